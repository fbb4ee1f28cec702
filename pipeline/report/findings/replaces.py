"""Whether the second space of a pair can replace the first."""

import math
from collections.abc import Iterator

from embedgeom.report.data import Data, Row, having, once
from embedgeom.report.findings.wording import ends, names

PAIRS_IN_WORDS = 3
"""More than these are counted, and only those that stand out are named."""

_FOUND = 0.99
"""The share of items that must find their own vector."""
_RANK_KEPT = 0.5


@once
def versions(data: Data) -> list[Row]:
    """The pairs that could be two encodings of the same kind of thing."""
    return [
        pair
        for pair in data.pairs
        if pair["matched_on"] != "label" and len({s["modality"] for s in data.sides(pair)}) == 1
    ]


def place(data: Data, pair: Row) -> str:
    return f"In {pair['dataset']}: " if len(data.datasets) > 1 else ""


def answer(data: Data) -> Iterator[str]:
    pairs = having(versions(data), "mapped_rank1")
    if len(pairs) > PAIRS_IN_WORDS:
        yield _counts(data, pairs)
    else:
        yield from (place(data, pair) + _verdict(pair) for pair in pairs)
    if len(versions(data)) <= PAIRS_IN_WORDS:
        yield from (place(data, p) + said for p in versions(data) for said in _rank_lost(data, p))


def _share(value: float) -> str:
    """Rounded down, so that no miss reads as 100%."""
    return f"{math.floor(1000 * value + 1e-9) / 10:g}%"


def _verdict(pair: Row) -> str:
    old, new = pair["space_a"], pair["space_b"]
    direct, mapped = pair["cross_rank1"], pair["mapped_rank1"]
    found, sample = "their widths differ", ""
    if (pair["n_looked_up"] or math.inf) < pair["n_units"]:
        sample = f" The shares are of a sample of {pair['n_looked_up']:,} of {pair['n_units']:,}."
    if direct is not None:
        found = (
            f"{_share(direct)} of its vectors find their own item first among those of {old} "
            f"(cross_rank1), at a mean cosine of {pair['same_item_cosine']:.3f}"
        )
    if (direct or 0) >= _FOUND:
        return f"{new} can replace {old} without re-indexing: {found}.{sample}"
    advice = "Re-index, or apply the map from fit_map"
    if mapped < _FOUND:
        advice = "So the map will not do: re-index, or mend any items that changed"
    return (
        f"{new} cannot replace {old} as it is: {found}. Through a fitted map, {_share(mapped)} "
        f"of held-out items are found first (mapped_rank1). {advice}.{sample}"
    )


def _counts(data: Data, pairs: list[Row]) -> str:
    direct = [row for row in pairs if (row["cross_rank1"] or 0) >= _FOUND]
    mapped = [r for r in pairs if (r["cross_rank1"] or 0) < _FOUND <= r["mapped_rank1"]]
    test = f"Replacing takes {_FOUND:.0%} of items found first."
    if not direct and not mapped:
        nearest = ends(pairs, "mapped_rank1", ".3f")[1]
        return (
            f"In none of the {len(pairs):,} pairs can the second space replace the first, even "
            f"through a fitted map. {test} The highest mapped_rank1 is "
            f"{_share(nearest[0]['mapped_rank1'])}, for {names(data, nearest)}."
        )
    as_it_is, by_map = (names(data, rows) if rows else "none" for rows in (direct, mapped))
    return (
        f"Of {len(pairs):,} pairs, the second space can replace the first without re-indexing in "
        f"{as_it_is}; and only through a fitted map in {by_map}. {test}"
    )


def _rank_lost(data: Data, pair: Row) -> Iterator[str]:
    old, new = data.sides(pair)
    before, after = old["effective_rank"], new["effective_rank"]
    if old["width"] == new["width"] and before and after and after < _RANK_KEPT * before:
        yield (
            f"{new['space']} uses far fewer directions than {old['space']}: its effective_rank is "
            f"{after:.1f}, against {before:.1f}."
        )
