"""What moved between two runs, and whether it moved too far."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from embedgeom.jobs import registry
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.tables import Table
from embedgeom.storage.runs import CURRENT, read_manifest
from embedgeom.storage.urls import locate, parent, redacted
from embedgeom.tables.large_tables import LARGE_TABLES
from embedgeom.tables.metrics import columns_named
from embedgeom.tables.results import RunTables

Limits = Mapping[tuple[str, str], float]
"""For a table and one of its columns, how far a value may move."""


@dataclass(frozen=True)
class Change:
    table: str
    keys: Mapping[str, Any]
    what: str
    """`moved`, `now null`, `was null`, `row missing` or `row added`."""
    metric: str | None = None
    old: Any = None
    new: Any = None
    delta: float | None = None
    trips_gate: bool = False


def open_runs(old: str, new: str | None) -> tuple[RunTables, RunTables] | None:
    """Two folders' runs, or one folder's last two. None if it has had only one.

    `OUT/runs/.current` against `OUT` means the last two as well: a script names it before a run.
    """
    earlier, later = RunTables.open(old), RunTables.open(new or old)
    is_same_run = earlier.manifest["id"] == later.manifest["id"]
    if new is not None and not (is_same_run and locate(old)[1].endswith(f"/{CURRENT}")):
        return earlier, later
    if (previous := later.manifest.get("previous", "")) is None:
        return None
    folder = f"{parent(later.folder)}{previous}"
    if not previous or read_manifest(folder) is None:
        raise InputError(
            f"The run before the one in {redacted(new or old)} cannot be found. Compare before "
            "`gc` frees it, or name two folders."
        )
    return RunTables.open(folder), later


def parse_limits(gates: Sequence[str], old: RunTables, new: RunTables) -> Limits:
    """From `METRIC=DELTA`. A gate that no value could trip is refused."""
    limits: dict[tuple[str, str], float] = {}
    for gate in gates:
        metric, _, text = gate.partition("=")
        try:
            delta = float(text)
        except ValueError:
            delta = math.nan
        if not 0 <= delta < math.inf:
            raise InputError(f"--fail-above {gate} needs a limit of 0 or more, as in cka=0.02.")
        columns = columns_named(metric.strip())
        if not any(_has_values(results, *column) for results in (old, new) for column in columns):
            raise InputError(
                f"--fail-above {gate}: neither run has a value of {metric}. Add its job to the "
                "study, or gate on another metric."
            )
        limits |= {column: min(delta, limits.get(column, delta)) for column in columns}
    return limits


def compare(old: RunTables, new: RunTables, limits: Limits, rounding: float) -> list[Change]:
    """Every change, with those that trip a gate first. Large tables count only if gated."""
    changes: list[Change] = []
    for name, table in registry.tables().items():
        gated = {metric: delta for (where, metric), delta in limits.items() if where == name}
        metrics = list(table.values if table.measures and name not in LARGE_TABLES else gated)
        if table.keys and metrics:
            changes += _compare_table(
                table, _rows(old, table, metrics), _rows(new, table, metrics), gated, rounding
            )
    return sorted(changes, key=lambda change: not change.trips_gate)


def causes(old: RunTables, new: RunTables) -> Iterator[str]:
    """The inputs, settings and versions that differ between two runs."""
    before, after = _circumstances(old), _circumstances(new)
    for name in {**before, **after}:
        if name not in before or name not in after:
            yield f"{name}: {'added' if name in after else 'removed'}"
        elif before[name] != after[name]:
            yield f"{name}: {before[name]} -> {after[name]}"


def _circumstances(results: RunTables) -> dict[str, Any]:
    manifest = results.manifest
    found = {f"version of {name}": version for name, version in manifest["versions"].items()}
    for each in manifest.get("inputs", ()):
        shape = " x ".join(map(str, each["shape"]))
        found[f"source of {each['dataset']}/{each['space']}"] = f"{shape}, hash {each['hash'][:8]}"
    settings = manifest["settings"]
    for spec in settings.get("space", ()):
        found[f"normalize of {spec['dataset']}/{spec['name']}"] = spec["normalize"]
    for name in settings.keys() - {"space", "out", "store", "source"}:
        if isinstance(value := settings[name], dict):
            found |= {f"{name}.{key}": each for key, each in value.items()}
        else:
            found[name] = value
    return dict(sorted(found.items()))


def _has_values(results: RunTables, table: str, metric: str) -> bool:
    return bool(_rows(results, registry.tables()[table], [metric])[metric].notna().any())


def _rows(results: RunTables, table: Table, metrics: Sequence[str]) -> pd.DataFrame:
    """The keys and these columns. What another version or plug-in did not write is null."""
    is_there = table.name in results.tables
    rows = results.arrow(table.name) if is_there else table.schema().empty_table()
    wanted = [*table.keys, *metrics]
    present = rows.select([name for name in wanted if name in rows.column_names])
    frame: pd.DataFrame = present.to_pandas(integer_object_nulls=True).reindex(columns=wanted)
    return frame


def _compare_table(
    table: Table, old: pd.DataFrame, new: pd.DataFrame, limits: Mapping[str, float], rounding: float
) -> Iterator[Change]:
    if old.empty and new.empty:
        return
    keys = list(table.keys)
    both = old.merge(new, "outer", keys, suffixes=(" old", " new"), indicator="side")
    for row in both[both["side"] != "both"].to_dict("records"):
        is_missing = row["side"] == "left_only"
        what = "row missing" if is_missing else "row added"
        yield Change(table.name, _keys(row, keys), what, trips_gate=is_missing and bool(limits))
    both = both[both["side"] == "both"]
    for metric in old.columns.drop(keys):
        before, after = both[f"{metric} old"], both[f"{metric} new"]
        is_text, limit = table.values[metric].type == "string", limits.get(metric, math.inf)
        if is_text:
            differs = (before != after) & (before.notna() | after.notna())
        else:
            a, b = before.to_numpy(float, na_value=np.nan), after.to_numpy(float, na_value=np.nan)
            slack = rounding if table.values[metric].type == "float64" else 0
            differs = ~np.isclose(b, a, slack, slack, equal_nan=True) | (np.abs(b - a) > limit)
        for row in both[differs].to_dict("records"):
            was, now = _known(row[f"{metric} old"]), _known(row[f"{metric} new"])
            what = "now null" if now is None else "was null" if was is None else "moved"
            delta = now - was if what == "moved" and not is_text else None
            trips = metric in limits and (now is None or abs(delta or 0) > limit)
            yield Change(table.name, _keys(row, keys), what, metric, was, now, delta, trips)


def _keys(row: Mapping[Any, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: _known(row[name]) for name in names}


def _known(value: Any) -> Any:
    return None if pd.isna(value) else value
