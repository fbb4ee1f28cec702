"""What two spaces have in common: their items, their labels, or only their rows' order."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.ingest.identity.joins import Join, check_positions, find_join
from embedgeom.ingest.identity.spelling import positions
from embedgeom.ingest.names import find, listing
from embedgeom.ingest.source import Items, Source
from embedgeom.schemas.errors import InputError

_BY_ROW = 'If they are in one order, set match = "row".'
AS_WHOLES = 'If they have nothing in common, match = "none" compares them as wholes.'


@dataclass(frozen=True, eq=False)
class Basis:
    """What a pair's units are."""

    unit: Literal["item", "label", "row"]
    join: Join | None = None
    is_assumed: bool = False
    """Whether rows are paired only for want of anything better."""

    def __str__(self) -> str:
        if self.join is not None:
            return f"by item, on {self.join}"
        return "by row, as nothing else pairs them" if self.is_assumed else f"by {self.unit}"


def choose_basis(a: Source, b: Source, names: tuple[str, str], match: str = "auto") -> Basis:
    both = f"{names[0]!r} and {names[1]!r}"
    ours, theirs = a.items, b.items
    has_labels = all(_has_labels(items) for items in (ours, theirs))
    if match in ("auto", "item"):
        join = find_join(ours, theirs, both)
        if join is None and match == "item":
            if ours.ids is None or theirs.ids is None:
                raise InputError(f'match = "item" needs ids for {both}. Give each an items file.')
            join = Join.of_ids(ours, theirs)
        if join is not None and (join.n_shared or match == "item" or not has_labels):
            if match == "auto" and has_labels:
                _check_labels_agree(ours, theirs, join, both)
            if match == "auto" and join.is_by_position and a.n_items == b.n_items:
                check_positions(ours, theirs, both, 'If their ids are right, set match = "item".')
            return Basis("item", join)
    if match == "label" or (match == "auto" and has_labels):
        if not has_labels:
            raise InputError(f'match = "label" needs labels for {both}. Add a label column.')
        return Basis("label")
    for named, other, items in ((*names, theirs), (*names[::-1], ours)):
        if (
            match == "auto"
            and items.ids is None
            and (ours.has_declared_ids or theirs.has_declared_ids)
        ):
            raise InputError(
                f"{named!r} has item ids and {other!r} has none, so they cannot be matched. "
                f'Give {other!r} an items file, or set match = "row".'
            )
    if a.n_items != b.n_items:
        raise InputError(
            f"{both} have {a.n_items} and {b.n_items} rows, so they cannot be matched by row. "
            f"Give each an items file with ids or labels. {AS_WHOLES}"
        )
    if match == "auto":
        if ours.has_declared_ids or theirs.has_declared_ids:
            raise InputError(
                f"{both} share no item: their ids start {listing(ours.ids or [], 2)}, and "
                f"{listing(theirs.ids or [], 2)}. Give them the same ids. {_BY_ROW} {AS_WHOLES}"
            )
        check_positions(ours, theirs, both, _BY_ROW)
    return Basis("row", is_assumed=match == "auto")


def describe_pairs(sources: Mapping[str, Source]) -> list[str]:
    """How every two of these would be matched by default, or why they cannot be."""
    ways = []
    for names in combinations(sources, 2):
        try:
            ways.append((names, str(choose_basis(sources[names[0]], sources[names[1]], names))))
        except InputError as error:
            ways.append((names, f"To fix: {error}"))
    problems = [way for _, way in ways if way.startswith("To fix")]
    return [*pair_lines(each for each in ways if each[1] not in problems), *problems[:5]]


def pair_lines(ways: Iterable[tuple[tuple[str, ...], str]]) -> list[str]:
    """A line for each way of matching, with the pairs that are matched so."""
    pairs: dict[str, list[str]] = defaultdict(list)
    for names, way in ways:
        pairs[way].append(" and ".join(names))
    return [f"Matched {way}: {listing(listed, 3)}" for way, listed in pairs.items()]


def _has_labels(items: Items) -> bool:
    return items.labels is not None and items.labels.null_count < len(items.labels)


def _check_labels_agree(a: Items, b: Items, join: Join, both: str) -> None:
    """Two sets that are each numbered from 0 share ids by accident. Their labels show it."""
    assert a.labels is not None
    assert b.labels is not None
    is_other_column = find([*b.texts, *b.features], a.label_column) is not None
    if (a.labels.equals(b.labels) and join.left.cells.equals(join.right.cells)) or is_other_column:
        return
    (our_names, ours), (their_names, theirs) = _coded(a.labels), _coded(b.labels)
    same_class = positions(our_names, their_names)
    if 2 * np.count_nonzero(same_class >= 0) < min(len(our_names), len(their_names)):
        return  # They label different things.
    rows = np.flatnonzero(join.positions >= 0)
    ours, theirs = ours[rows], theirs[join.positions[rows]]
    known = (ours >= 0) & (theirs >= 0)
    ours, theirs = same_class[ours[known]], theirs[known]
    if not len(ours):
        return
    shares = [np.bincount(x[x >= 0], minlength=len(their_names)) / len(x) for x in (ours, theirs)]
    chance, agreement = shares[0] @ shares[1], np.mean(ours == theirs)
    if agreement < (1 + chance) / 2:
        raise InputError(
            f"{both} share {len(rows):,} ids, but give {1 - agreement:.0%} of them different "
            'labels from one set. If each numbers its own items, set match = "label". If the '
            'items are the same, set match = "item".'
        )


def _coded(labels: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
    encoded = pc.dictionary_encode(labels)
    return encoded.dictionary, encoded.indices.fill_null(-1).to_numpy().astype(np.int64)
