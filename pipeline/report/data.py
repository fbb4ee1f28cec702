"""A run's tables as the report needs them: small ones whole, large ones as samples."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, wraps
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from embedgeom.jobs import registry
from embedgeom.jobs.kernels.types import Floats
from embedgeom.report.names import shortened
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.tables.results import RunTables

Row = dict[str, Any]
Key = tuple[str, str]
"""A dataset and one of its spaces."""

PAIR_KEYS = ("dataset", "space_a", "space_b")
SAMPLE_ROWS = 20_000
"""Enough for a histogram whose bars are right to about a hundredth."""


class Data:
    def __init__(self, results: RunTables) -> None:
        self.results = results
        self.manifest = results.manifest
        self._every_variant: dict[str, list[Row]] = {}
        self._rows: dict[str, list[Row]] = {}
        self.worked_out: dict[Any, Any] = {}

    def every_variant(self, table: str) -> list[Row]:
        """A small table's rows. A column that is empty, or that an older run lacks, reads None."""
        if table not in self._every_variant:
            is_there = table in self.results.tables
            whole = self.results.arrow(table) if is_there else pa.table({})
            kept = [name for name in whole.column_names if whole[name].null_count < len(whole)]
            self._every_variant[table] = [
                defaultdict(NoneType, row) for row in whole.select(kept).to_pylist()
            ]
        return self._every_variant[table]

    def rows(self, table: str) -> list[Row]:
        if table not in self._rows:
            every = self.every_variant(table)
            self._rows[table] = [row for row in every if row["variant"] == DEFAULT_VARIANT]
        return self._rows[table]

    def setting(self, name: str) -> Any:
        value: Any = self.manifest["settings"]
        for part in name.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def of_space(self, table: str, key: Key, columns: Sequence[str] | None = None) -> pa.Table:
        filters = [("dataset", "==", key[0]), ("space", "==", key[1])]
        return self.results.arrow(table, filters=filters, columns=columns)

    def points(self, key: Key, columns: Sequence[str]) -> pa.Table:
        return self.of_space("points", key, ["item", *columns])

    def stream(self, table: str, columns: Sequence[str]) -> Iterator[tuple[Key, pa.RecordBatch]]:
        """A table of spaces, in batches that each hold one."""
        for batch in self.results.batches(table, columns) if table in self.results.tables else ():
            yield (batch["dataset"][0].as_py(), batch["space"][0].as_py()), batch

    def sides(self, pair: Row) -> list[Row]:
        return [self.spaces[pair["dataset"], pair[side]] for side in ("space_a", "space_b")]

    def pair_of(self, row: Row) -> Row:
        return self._pairs_by_key[pair_key(row)]

    @cached_property
    def _pairs_by_key(self) -> dict[tuple[str, ...], Row]:
        return {pair_key(row): row for row in self.pairs}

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
        return filled(
            self.rows("spaces"), [n for n in next(iter(self.spaces.values()), ()) if n not in ours]
        )

    @cached_property
    def short_names(self) -> dict[str, str]:
        return shortened(name for key in self.spaces for name in key)

    def name(self, row: Row) -> str:
        """What sentences call a row's space or pair."""
        return self._named(row, str)

    def label(self, row: Row) -> str:
        """What charts call it."""
        return self._named(row, lambda name: self.short_names.get(name, name))

    def _named(self, row: Row, spell: Callable[[str], str]) -> str:
        names = (row.get(column) for column in ("space", "space_a", "space_b"))
        name = " / ".join(map(spell, filter(None, names)))
        return f"{name} ({spell(row['dataset'])})" if name and len(self.datasets) > 1 else name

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
        for key, batch in self.stream(table, columns):
            share = min(1, SAMPLE_ROWS / self.spaces[key][size])
            rows = rng.choice(len(batch), int(np.ceil(share * len(batch))), replace=False)
            for name in columns:
                if len(values := batch[name].take(rows).drop_null()):
                    parts[name].setdefault(key, []).append(values.to_numpy())
        return {
            name: {key: np.concatenate(found[key]) for key in self.spaces if key in found}
            for name, found in parts.items()
        }


def once[T](work: Callable[[Data], T]) -> Callable[[Data], T]:
    """For what more than one finding, figure or command needs."""

    @wraps(work)
    def remembered(data: Data) -> T:
        if remembered not in data.worked_out:
            data.worked_out[remembered] = work(data)
        found: T = data.worked_out[remembered]
        return found

    return remembered


def key_of(space: Row) -> Key:
    return space["dataset"], space["space"]


def pair_key(row: Row) -> tuple[str, ...]:
    return row["dataset"], row["space_a"], row["space_b"]


def filled(rows: Sequence[Row], columns: Iterable[str]) -> list[str]:
    """The columns that hold a value. The rows are of one table, so all have the first one's."""
    present = (name for name in columns if rows and name in rows[0])
    return [name for name in present if any(row.get(name) is not None for row in rows)]


def having(rows: Iterable[Row], *columns: str) -> list[Row]:
    kept = list(rows)
    for name in columns:
        kept = [row for row in kept if row.get(name) is not None]
    return kept


def grouped(rows: Iterable[Row], *columns: str) -> dict[tuple[Any, ...], list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in columns), []).append(row)
    return groups
