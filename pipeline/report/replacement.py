"""Whether a space is sound, whether one can replace another, and which items changed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from embedgeom.report.blocks import Block, first_of, grid
from embedgeom.report.data import Data, Row, having

_HEALTH = ("width", "effective_rank", "participation_ratio", "mean_cosine", "hub_skewness")
_COMPATIBILITY = ("same_item_cosine", "cross_rank1", "mapped_cosine", "mapped_rank1")
_DRIFT = ("mean_shift", "frechet", "mmd", "mmd_p")
_CHANGES = ("residual", "neighbor_overlap", "ricci_change")

_FOUND = 0.99
"""The share of items that must find their own vector."""
_ONE_DIRECTION = 0.99
_RANK_KEPT = 0.5
_LEVEL = 0.01

# An item has changed if its residual is this many times the median, and not small.
_TIMES_THE_MEDIAN = 5
_SMALLEST_CHANGE = 0.01

_PAIRS_IN_WORDS = 3
_PAIRS_IN_TABLES = 6
_NAMED = 5
_LISTED = 10


class _Changed(NamedTuple):
    n_changed: int
    worst: list[Row]


def findings(data: Data) -> Iterator[str]:
    pairs = _versions(data)
    if len(pairs) > _PAIRS_IN_WORDS:
        yield from _counts(pairs)
        return
    for pair in pairs:
        where = f"In {pair['dataset']}: " if len(data.datasets) > 1 else ""
        parts = (_verdict(pair), _rank_lost(data, pair), _drift(pair), _changed_items(data, pair))
        yield from (where + sentence for part in parts for sentence in part)


def blocks(data: Data) -> Iterator[Block]:
    spaces = having(data.rows("spaces"), "hub_skewness")
    caption = "A collapsed space has an effective_rank and a mean_cosine near 1."
    yield from grid("Health of each space", caption, spaces, _HEALTH, data.name)
    caption = "Whether the second can replace the first: as it is, or mapped. Drift needs no items."
    columns = (*_COMPATIBILITY, *_DRIFT)
    yield from grid("Compatibility and drift", caption, data.pairs, columns, data.name)
    pairs = _versions(data)
    shown = pairs[:_PAIRS_IN_TABLES]
    rows = [row for pair in shown for row in _changes(data, pair).worst]
    caption = f"The {_LISTED} of each pair with the largest residual."
    caption += first_of(len(shown), len(pairs), "pairs")
    yield from grid("Units that changed most", caption, rows, ("unit", *_CHANGES), data.name)


def _sides(data: Data, pair: Row) -> list[Row]:
    return [data.spaces[pair["dataset"], pair[side]] for side in ("space_a", "space_b")]


def _versions(data: Data) -> list[Row]:
    """The pairs that could be two encodings of the same kind of thing."""
    return [
        pair
        for pair in data.pairs
        if pair["matched_on"] != "label" and len({s["modality"] for s in _sides(data, pair)}) == 1
    ]


def collapses(data: Data) -> Iterator[str]:
    spaces = having(data.rows("spaces"), "mean_cosine")
    if collapsed := [row for row in spaces if row["mean_cosine"] > _ONE_DIRECTION]:
        worst = max(collapsed, key=lambda row: row["mean_cosine"])
        others = f" So may {len(collapsed) - 1} more." if len(collapsed) > 1 else ""
        yield (
            f"{data.name(worst)} may have collapsed: its vectors all point nearly one way "
            f"(mean_cosine {worst['mean_cosine']:.4f}).{others}"
        )


def _share(value: float) -> str:
    """Rounded down, so that no miss reads as 100%."""
    return f"{np.floor(1000 * value + 1e-9) / 10:g}%"


def _verdict(pair: Row) -> Iterator[str]:
    old, new = pair["space_a"], pair["space_b"]
    if (mapped := pair.get("mapped_rank1")) is None:
        return
    direct = pair["cross_rank1"]
    found = "their widths differ"
    if direct is not None:
        found = (
            f"{_share(direct)} of its vectors find their own item first among those of {old} "
            f"(cross_rank1), at a mean cosine of {pair['same_item_cosine']:.3f}"
        )
    if (direct or 0) >= _FOUND:
        yield f"{new} can replace {old} without re-indexing: {found}."
        return
    advice = "Re-index, or apply the map from fit_map"
    if mapped < _FOUND:
        advice = "So the map will not do: mend the items that changed, or re-index"
    yield (
        f"{new} cannot replace {old} as it is: {found}. Through a fitted map, {_share(mapped)} "
        f"of held-out items are found first (mapped_rank1). {advice}."
    )


def _counts(pairs: list[Row]) -> Iterator[str]:
    if known := having(pairs, "mapped_rank1"):
        others = [row for row in known if (row["cross_rank1"] or 0) < _FOUND]
        n_mapped = sum(row["mapped_rank1"] >= _FOUND for row in others)
        yield (
            f"The second space can replace the first without re-indexing in "
            f"{len(known) - len(others)} of {len(known)} pairs, and through a fitted map in "
            f"{n_mapped} more ({_FOUND:.0%} of items found first)."
        )
    if known := having(pairs, "mmd_p"):
        n_drifted = sum(row["mmd_p"] <= _LEVEL for row in known)
        yield (
            f"The distributions differ in {n_drifted} of {len(known)} pairs of equal width "
            f"(mmd_p at most {_LEVEL})."
        )


def _rank_lost(data: Data, pair: Row) -> Iterator[str]:
    old, new = _sides(data, pair)
    before, after = old.get("effective_rank"), new.get("effective_rank")
    if old["width"] == new["width"] and before and after and after < _RANK_KEPT * before:
        yield (
            f"{new['space']} uses far fewer directions than {old['space']}: its effective_rank is "
            f"{after:.1f}, against {before:.1f}."
        )


def _drift(pair: Row) -> Iterator[str]:
    for row in having([pair], "mean_shift", "mmd_p"):
        verdict = "has drifted" if row["mmd_p"] <= _LEVEL else "shows no drift"
        yield (
            f"As a whole, {row['space_b']} {verdict} from {row['space_a']} (mmd_p "
            f"{row['mmd_p']:.2g}). Its mean has moved by {row['mean_shift']:.1%} of the spread."
        )


def _changed_items(data: Data, pair: Row) -> Iterator[str]:
    n_changed, worst = _changes(data, pair)
    between = f"between {pair['space_a']} and {pair['space_b']}"
    if n_changed:
        names = ", ".join(row["unit"] for row in worst[: min(n_changed, _NAMED)])
        yield (
            f"{n_changed:,} of {pair['n_units']:,} {pair['matched_on']}s changed far more than the "
            f"rest {between}{', above all' if n_changed > _NAMED else ':'} {names}."
        )
    elif worst:
        yield f"No {pair['matched_on']} changed far more than the rest {between}."


def _changes(data: Data, pair: Row) -> _Changed:
    """Only the residuals are read whole."""
    if "changes" not in data.results.tables:
        return _Changed(0, [])
    own = [(key, "==", pair[key]) for key in ("dataset", "space_a", "space_b")]
    column = data.results.arrow("changes", columns=["residual"], filters=own)["residual"]
    if not len(residuals := np.sort(column.drop_null().to_numpy())):
        return _Changed(0, [])
    limit = max(_TIMES_THE_MEDIAN * residuals[len(residuals) // 2], _SMALLEST_CHANGE)
    largest = data.results.arrow(
        "changes", filters=[*own, ("residual", ">=", residuals[-_LISTED:][0])]
    )
    worst = largest.sort_by([("residual", "descending")])[:_LISTED].to_pylist()
    return _Changed(int(np.count_nonzero(residuals > limit)), worst)
