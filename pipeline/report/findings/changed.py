"""Whether a space has drifted as a whole, and which units changed."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from embedgeom.report.data import PAIR_KEYS, Data, Row, having, once, pair_key
from embedgeom.report.findings.replaces import PAIRS_IN_WORDS, place, versions
from embedgeom.report.findings.wording import ends, floor, listed, names, size

COLUMNS = ("unit", "residual", "neighbor_overlap", "ricci_change")

_LEVEL = 0.01
# A unit has changed if its residual is this many times the median, and not small.
_TIMES_THE_MEDIAN = 5
_SMALLEST_CHANGE = 0.01
_NAMED = 5
_LISTED, _LISTED_IN_ALL = 20, 20_000


class Changed(NamedTuple):
    by: str
    """`residual` or, for spaces with no vectors, `neighbor_overlap`."""
    n_units: int
    median: float
    n_changed: int
    worst: dict[str, list[object]]


@once
def changes(data: Data) -> dict[tuple[str, ...], Changed]:
    """The table is streamed, a pair at a time."""
    if "changes" not in data.results.tables:
        return {}
    found, count = {}, max(_NAMED, min(_LISTED, _LISTED_IN_ALL // max(len(data.pairs), 1)))
    batches = data.results.batches("changes", COLUMNS, PAIR_KEYS)
    for key, own in groupby(batches, lambda b: tuple(b[name][0].as_py() for name in PAIR_KEYS)):
        table = pa.Table.from_batches(own).select(COLUMNS)
        by = "residual" if table["residual"].null_count < len(table) else "neighbor_overlap"
        values = table[by].to_numpy()
        if not (n_units := len(table) - table[by].null_count):
            continue
        order = np.argsort(-values if by == "residual" else values, kind="stable")[:n_units]
        median = float(values[order[(n_units - 1) // 2]])
        limit = max(_TIMES_THE_MEDIAN * median, _SMALLEST_CHANGE)
        n_changed = int(np.count_nonzero(values > limit)) if by == "residual" else 0
        found[key] = Changed(by, n_units, median, n_changed, table.take(order[:count]).to_pydict())
    return found


def answer(data: Data) -> Iterator[str]:
    pairs, found = versions(data), changes(data)
    compared = [
        (pair, found[key])
        for pair in pairs
        if (key := pair_key(pair)) in found and found[key].by == "residual"
    ]
    if len(pairs) > PAIRS_IN_WORDS:
        yield from _counts(data, compared, having(pairs, "mmd_p"))
        return
    yield from (place(data, pair) + _units(pair, changed) for pair, changed in compared)
    for pair in pairs:
        if (own := found.get(pair_key(pair))) and own.by == "neighbor_overlap":
            yield (
                f"Between the spaces of {data.name(pair)}, the median {pair['matched_on']} keeps "
                f"{own.median:.0%} of its neighbours (neighbor_overlap)."
            )
    for pair in having(pairs, "mean_shift", "mmd_p"):
        yield place(data, pair) + _drift(pair, data.setting("drift.permutations"))


def _units(pair: Row, changed: Changed) -> str:
    unit, between = pair["matched_on"], f"between {pair['space_a']} and {pair['space_b']}"
    median = f"The median residual is {changed.median:z.3f}."
    if not (count := changed.n_changed):
        return f"No {unit} changed far more than the rest {between}. {median}"
    worst = listed(map(str, changed.worst["unit"][: min(count, _NAMED)]))
    return (
        f"{count:,} of {changed.n_units:,} {unit}s changed far more than the rest "
        f"{between}{', above all' if count > _NAMED else ':'} {worst}. {median}"
    )


def _drift(pair: Row, shuffles: int | None) -> str:
    verdict = "has drifted" if pair["mmd_p"] <= _LEVEL else "shows no drift"
    if _LEVEL < pair["mmd_p"] <= floor(shuffles):
        verdict = "may have drifted"
    test = size("mmd_p", pair["mmd_p"], shuffles)
    if pair["mmd_p"] <= floor(shuffles):
        test += f", the least that {shuffles:,} shuffles can show"
    return (
        f"As a whole, {pair['space_b']} {verdict} from {pair['space_a']} ({test}). Its mean has "
        f"moved by {pair['mean_shift']:.1%} of the spread."
    )


def _counts(data: Data, compared: list[tuple[Row, Changed]], tested: list[Row]) -> Iterator[str]:
    if some := [pair | {"count": each.n_changed} for pair, each in compared if each.n_changed]:
        most = ends(some, "count", ",")[1]
        yield (
            f"In {len(some):,} of {len(compared):,} pairs, some units changed far more than the "
            f"rest. The most is {most[0]['count']:,}, in {names(data, most)}."
        )
    elif compared:
        yield f"No unit changed far more than the rest, in any of {len(compared):,} pairs."
    if tested:
        level = max(_LEVEL, floor(data.setting("drift.permutations")))
        drifted = [row for row in tested if row["mmd_p"] <= level]
        which = f": {names(data, drifted)}" if 0 < len(drifted) < len(tested) else ""
        yield (
            f"The distributions differ in {len(drifted):,} of {len(tested):,} pairs of equal width "
            f"(mmd_p ≤ {level:.2g}){which}."
        )
