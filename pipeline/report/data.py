"""A run's tables as the report needs them: small ones whole, large ones as samples."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from embedgeom.jobs import registry
from embedgeom.jobs.kernels.types import Floats
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.tables.results import RunTables

Row = dict[str, Any]
Key = tuple[str, str]
"""A dataset and one of its spaces."""

# Enough for a histogram whose bars are right to about a hundredth.
_SAMPLE_ROWS = 20_000


class Data:
    def __init__(self, results: RunTables) -> None:
        self.results = results
        self.manifest = results.manifest
        self._rows: dict[str, list[Row]] = {}
        self._points: dict[Key, pa.Table] = {}

    def every_variant(self, table: str) -> list[Row]:
        """A small table's rows, or none if the results lack it."""
        if table not in self._rows:
            is_there = table in self.results.tables
            self._rows[table] = self.results.arrow(table).to_pylist() if is_there else []
        return self._rows[table]

    def rows(self, table: str) -> list[Row]:
        return [row for row in self.every_variant(table) if row["variant"] == DEFAULT_VARIANT]

    def of_space(self, table: str, key: Key, columns: Sequence[str] | None = None) -> pa.Table:
        filters = [("dataset", "==", key[0]), ("space", "==", key[1])]
        return self.results.arrow(table, filters=filters, columns=columns)

    def points(self, key: Key) -> pa.Table:
        """One space's items, for the few spaces that are drawn item by item."""
        if key not in self._points:
            columns = ["item", "label", "ricci", "mean_curvature", "community"]
            self._points[key] = self.of_space("points", key, columns)
        return self._points[key]

    @cached_property
    def spaces(self) -> dict[Key, Row]:
        return {(row["dataset"], row["space"]): row for row in self.rows("spaces")}

    @cached_property
    def pairs(self) -> list[Row]:
        return self.rows("pairs")

    @cached_property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(row["dataset"] for row in self.rows("spaces")))

    @cached_property
    def tags(self) -> list[str]:
        ours = registry.tables()["spaces"].columns
        return [name for name in next(iter(self.spaces.values()), ()) if name not in ours]

    def name(self, row: Row) -> str:
        """What the report calls a row's space or pair."""
        names = [row.get(column) for column in ("space", "space_a", "space_b")]
        name = " / ".join(filter(None, names))
        return f"{name} ({row['dataset']})" if name and len(self.datasets) > 1 else name

    def measures(self, table: str) -> list[str]:
        """The measures of `spaces` or `pairs` that have a value."""
        return filled(self.rows(table), registry.measures(table))

    @cached_property
    def point_samples(self) -> dict[str, dict[Key, Floats]]:
        return self._samples("points", "n_items", ["mean_curvature", "ricci"])

    @cached_property
    def edge_samples(self) -> dict[str, dict[Key, Floats]]:
        return self._samples("edges", "n_edges", ["ricci"])

    def _samples(self, table: str, size: str, columns: list[str]) -> dict[str, dict[Key, Floats]]:
        """For each column and space, a seeded sample of the values. The table is streamed."""
        parts: dict[str, dict[Key, list[Floats]]] = {name: {} for name in columns}
        rng = np.random.default_rng(0)
        for batch in self.results.batches(table, columns) if table in self.results.tables else ():
            key = batch["dataset"][0].as_py(), batch["space"][0].as_py()
            share = min(1, _SAMPLE_ROWS / self.spaces[key][size])
            rows = rng.choice(len(batch), int(np.ceil(share * len(batch))), replace=False)
            for name in columns:
                if len(values := batch[name].take(rows).drop_null()):
                    parts[name].setdefault(key, []).append(values.to_numpy())
        return {
            name: {key: np.concatenate(found[key]) for key in self.spaces if key in found}
            for name, found in parts.items()
        }


def filled(rows: Sequence[Row], columns: Iterable[str]) -> list[str]:
    return [name for name in columns if any(row.get(name) is not None for row in rows)]


def having(rows: Iterable[Row], *columns: str) -> list[Row]:
    return [row for row in rows if all(row.get(name) is not None for name in columns)]


def grouped(rows: Iterable[Row], *columns: str) -> dict[tuple[Any, ...], list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in columns), []).append(row)
    return groups
