"""Cutting the two spaces of a pair to the units that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embedgeom.ingest.identity.pairs import AS_WHOLES, Basis, choose_basis
from embedgeom.ingest.identity.spelling import positions
from embedgeom.ingest.source import Source
from embedgeom.jobs import units
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import NotApplicable, Note
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import digest

Shared = tuple[tuple[NDArray[Any], str], tuple[NDArray[Any], str]] | None
"""For each of two spaces, the rows of their shared units, and a hash of those rows.

None if every row goes with the same row of the other.
"""

_LOW_OVERLAP = 0.9


class Member(NamedTuple):
    """One space of a pair."""

    space: Space
    source: Source


@dataclass(frozen=True)
class Match:
    basis: Basis
    a: Space
    b: Space
    notes: Sequence[Note]


class Matcher:
    """Spaces with the same items share the work of comparing them."""

    def __init__(self, match: str) -> None:
        self._match = match
        self._centroids: dict[Space, Space] = {}
        self._distinct: list[Member] = []
        self._twin_of: dict[Space, int] = {}
        self._shared: dict[tuple[int, int], tuple[Basis, Shared]] = {}
        self._cuts: dict[tuple[Space, str], Space] = {}

    def __call__(self, first: Member, second: Member) -> Match:
        if self._match == "none":
            raise NotApplicable("no_units", 'Needs shared units, and match = "none".')
        a, b = first.space, second.space
        if (twins := (self._twin(first), self._twin(second))) not in self._shared:
            self._shared[twins] = self._share(first, second, are_twins=twins[0] == twins[1])
        basis, shared = self._shared[twins]
        if basis.unit == "label":
            a, b = self._by_label(a), self._by_label(b)
        unit, n = basis.unit, a.n if shared is None else len(shared[0][0])
        if not n:
            raise InputError(
                f"{a.name!r} and {b.name!r} share no {unit}: one has {a.n}, such as "
                f"{a.item_names[0].as_py()!r}, and the other {b.n}, such as "
                f"{b.item_names[0].as_py()!r}. Give them the same {unit} names. {AS_WHOLES}"
            )
        notes = []
        if n < _LOW_OVERLAP * max(a.n, b.n):
            message = (
                f"Only {n} {unit}s are shared, of {a.n} in {a.name!r} and {b.n} in {b.name!r}."
            )
            notes.append(Note("low_overlap", message))
        if basis.is_assumed and (first.source.is_file or second.source.is_file):
            message = (
                "No ids pair these files, so their rows are matched by position. If they are in "
                'one order, match = "row" says so. If not, give each an items file.'
            )
            notes.append(Note("matched_by_row", message))
        if shared is not None:
            a, b = self._cut(a, *shared[0]), self._cut(b, *shared[1])
        return Match(basis, a, b, notes)

    def _share(self, first: Member, second: Member, *, are_twins: bool) -> tuple[Basis, Shared]:
        # Twins' ids are the same, and so their first few show how they join.
        is_alike = are_twins and first.space.ids is not None and self._match in ("auto", "item")
        a, b = (
            source if is_alike else replace(source, items=source.all_items)
            for source in (first.source, second.source)
        )
        basis = choose_basis(a, b, (first.space.name, second.space.name), self._match)
        is_whole = is_alike and basis.unit == "item"
        return basis, None if is_whole else _shared_rows(basis, first, second)

    def _twin(self, member: Member) -> int:
        """The number of the first space that has the same items in the same rows."""
        if member.space not in self._twin_of:
            same = (at for at, other in enumerate(self._distinct) if _are_twins(member, other))
            self._twin_of[member.space] = next(same, len(self._distinct))
            if self._twin_of[member.space] == len(self._distinct):
                self._distinct.append(member)
        return self._twin_of[member.space]

    def _by_label(self, space: Space) -> Space:
        if space not in self._centroids:
            self._centroids[space] = units.centroids(space)
        return self._centroids[space]

    def _cut(self, space: Space, rows: NDArray[Any], rows_hash: str) -> Space:
        if (space, rows_hash) not in self._cuts:
            self._cuts[space, rows_hash] = units.subset(space, rows)
        return self._cuts[space, rows_hash]


def _shared_rows(basis: Basis, first: Member, second: Member) -> Shared:
    a, b = first.space, second.space
    if basis.unit == "row" and a.row_numbers is None and b.row_numbers is None:
        return None
    if basis.unit == "label":
        for space in (a, b):
            space.require("vectors", "distance", "dissimilarity")
        if a.labels is None or b.labels is None:
            raise InputError(f"All the labelled rows of {a.name!r} or {b.name!r} were left out.")
        partners = positions(a.labels.names, b.labels.names)
    else:
        # From the source's rows to the space's, which are in order of id. -1 stays -1.
        places = np.full(second.source.n_items + 1, -1)
        places[b.numbers] = np.arange(b.n)
        partners = places[a.numbers if basis.join is None else basis.join.positions[a.numbers]]
    rows = np.flatnonzero(partners >= 0)
    if basis.unit == "row":
        rows = rows[np.argsort(a.numbers[rows], kind="stable")]
    return (rows, digest(rows)), (partners[rows], digest(partners[rows]))


def _are_twins(one: Member, other: Member) -> bool:
    return (
        one.source.n_items == other.source.n_items
        and one.source.many is other.source.many
        and _are_equal(one.space.row_numbers, other.space.row_numbers)
        and _are_equal(vars(one.source.items), vars(other.source.items))
    )


def _are_equal(one: Any, other: Any) -> bool:
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(_are_equal(one[k], other[k]) for k in one)
    if isinstance(one, np.ndarray) and other is not None:
        return bool(np.array_equal(one, other, equal_nan=True))
    return type(one) is type(other) and bool(one == other)
