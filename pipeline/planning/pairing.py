"""Which spaces are compared, and on which units."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.jobs import units
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import Note
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.schemas.records import digest
from embedgeom.schemas.space import SpaceSpec
from embedgeom.schemas.study import PairRule, Study

Unit = Literal["item", "label", "row"]

Shared = tuple[tuple[NDArray[Any], str], tuple[NDArray[Any], str]]
"""For each of two spaces, the rows of their shared units, and a hash of those rows."""

_LOW_OVERLAP = 0.9


def choose_pairs(study: Study, is_graph: Sequence[bool]) -> list[tuple[int, int]]:
    """Pairs of positions in the study's spaces."""
    specs, rule = study.space, study.pairs
    every = [
        (a, b)
        for a, b in combinations(range(len(specs)), 2)
        if specs[a].dataset == specs[b].dataset
    ]
    if rule == "all":
        return every
    if isinstance(rule, tuple):
        return _listed(specs, rule)
    if isinstance(rule, PairRule):
        if rule.against is not None:
            _check_known(specs, rule.against)
            every = [(a, b) for a, b in every if rule.against in (specs[a].name, specs[b].name)]
        if (tag := rule.same) is not None:
            tags = {name for spec in specs for name in spec.tags}
            if tag not in tags:
                hint = suggestion(tag, tags) if tags else "Add it under `tags`."
                raise InputError(f"pairs: no space has the tag {tag!r}. {hint}")
            every = [
                (a, b)
                for a, b in every
                if tag in specs[a].tags and specs[a].tags[tag] == specs[b].tags.get(tag)
            ]
        return every
    every = [(a, b) for a, b in every if not (is_graph[a] or is_graph[b])]
    across = [(a, b) for a, b in every if specs[a].modality != specs[b].modality]
    multimodal = {specs[a].dataset for a, b in across if specs[a].modality and specs[b].modality}
    return sorted({*across, *((a, b) for a, b in every if specs[a].dataset not in multimodal)})


def _same_rows(a: Space, b: Space) -> Shared:
    if a.row_numbers is None and b.row_numbers is None:
        return (np.arange(a.n), "all"), (np.arange(b.n), "all")
    _, rows_a, rows_b = np.intersect1d(a.numbers, b.numbers, True, return_indices=True)
    return (rows_a, digest(rows_a)), (rows_b, digest(rows_b))


def _check_known(specs: Sequence[SpaceSpec], name: str) -> None:
    if name not in (names := {spec.name for spec in specs}):
        raise InputError(f"pairs: there is no space named {name!r}. {suggestion(name, names)}")


def _listed(specs: Sequence[SpaceSpec], listed: Sequence[tuple[str, str]]) -> list[tuple[int, int]]:
    position = {(spec.dataset, spec.name): index for index, spec in enumerate(specs)}
    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for first, second in listed:
        _check_known(specs, first)
        _check_known(specs, second)
        found = [
            (a, position[dataset, second])
            for (dataset, name), a in position.items()
            if name == first and (dataset, second) in position
        ]
        if not found:
            raise InputError(
                f"pairs: {first!r} and {second!r} are in different datasets, which never pair."
            )
        for pair in found:
            pairs.setdefault(frozenset(pair), pair)
    return list(pairs.values())


@dataclass(frozen=True)
class Match:
    unit: Unit
    a: Space
    b: Space
    notes: Sequence[Note]


class Matcher:
    """Cuts spaces to shared units. Spaces with the same ids share the work of comparing them."""

    def __init__(self, match: str) -> None:
        self._match = match
        self._centroids: dict[Space, Space] = {}
        self._distinct_names: list[pa.Array] = []
        self._names_of: dict[Space, int] = {}
        self._shared: dict[tuple[int, int], Shared] = {}
        self._cuts: dict[tuple[Space, str], Space] = {}

    def __call__(self, a: Space, b: Space) -> Match:
        unit = self._choose(a, b)
        if unit == "label":
            a, b = self._by_label(a), self._by_label(b)
        shared = _same_rows(a, b) if unit == "row" else self._common(a, b)
        n = len(shared[0][0])
        if not n:
            raise InputError(
                f"{a.name!r} and {b.name!r} share no {unit}: one has {a.n}, such as "
                f"{a.item_names[0].as_py()!r}, and the other {b.n}, such as "
                f"{b.item_names[0].as_py()!r}. Give them the same {unit} names."
            )
        notes = []
        if n < _LOW_OVERLAP * max(a.n, b.n):
            message = (
                f"Only {n} {unit}s are shared, of {a.n} in {a.name!r} and {b.n} in {b.name!r}."
            )
            notes.append(Note("low_overlap", message))
        return Match(unit, self._cut(a, *shared[0]), self._cut(b, *shared[1]), notes)

    def _choose(self, a: Space, b: Space) -> Unit:
        has_ids = a.ids is not None and b.ids is not None
        has_labels = a.labels is not None and b.labels is not None
        names = f"{a.name!r} and {b.name!r}"
        if self._match == "item" or (self._match == "auto" and has_ids and not has_labels):
            if not has_ids:
                raise InputError(f'match = "item" needs ids for {names}. Give each an items file.')
            return "item"
        if self._match == "auto" and has_ids and len(self._common(a, b)[0][0]):
            return "item"
        if self._match == "label" or (self._match == "auto" and has_labels):
            if not has_labels:
                raise InputError(f'match = "label" needs labels for {names}. Add a label column.')
            return "label"
        if self._match == "auto" and (a.ids is not None or b.ids is not None):
            named, other = (a, b) if a.ids is not None else (b, a)
            raise InputError(
                f"{named.name!r} has item ids and {other.name!r} has none, so they cannot be "
                f'matched. Give {other.name!r} an items file, or set match = "row".'
            )
        count_a, count_b = a.n + a.n_dropped, b.n + b.n_dropped
        if count_a != count_b:
            raise InputError(
                f"{names} have {count_a} and {count_b} rows, so they cannot be matched by "
                "row. Give each an items file with ids or labels."
            )
        return "row"

    def _by_label(self, space: Space) -> Space:
        if space not in self._centroids:
            self._centroids[space] = units.centroids(space)
        return self._centroids[space]

    def _common(self, a: Space, b: Space) -> Shared:
        names = self._names(a), self._names(b)
        if names not in self._shared:
            rows_a = rows_b = np.arange(a.n)
            if names[0] != names[1]:
                places = pc.index_in(a.item_names, b.item_names.cast(a.item_names.type))
                rows_a = np.flatnonzero(places.is_valid().to_numpy(zero_copy_only=False))
                rows_b = places.drop_null().to_numpy()
            self._shared[names] = (rows_a, digest(rows_a)), (rows_b, digest(rows_b))
        return self._shared[names]

    def _names(self, space: Space) -> int:
        if space not in self._names_of:
            seen = self._distinct_names
            same = (i for i, names in enumerate(seen) if names.equals(space.item_names))
            self._names_of[space] = next(same, len(seen))
            if self._names_of[space] == len(seen):
                seen.append(space.item_names)
        return self._names_of[space]

    def _cut(self, space: Space, rows: NDArray[Any], rows_hash: str) -> Space:
        if (space, rows_hash) not in self._cuts:
            self._cuts[space, rows_hash] = units.subset(space, rows)
        return self._cuts[space, rows_hash]
