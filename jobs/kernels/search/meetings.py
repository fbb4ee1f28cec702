"""Each row's nearest among the rows that it meets. The result is exact, and so is the same however
the meetings are ordered or cut up, and on either device.

A meeting is two rising sets of rows, each of which meets all of the other. They may be one set, and
two rows may meet many times.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace
from embedgeom.jobs.kernels.search import candidates as candidates
from embedgeom.jobs.kernels.search import cuda as cuda
from embedgeom.jobs.kernels.search import exact as exact
from embedgeom.jobs.kernels.search import tiles as tiles
from embedgeom.jobs.kernels.search.exact import Lists
from embedgeom.jobs.kernels.search.meetings_cuda import gpu_candidates
from embedgeom.jobs.kernels.types import Floats, Ints, Mask

type Meeting = tuple[Ints, Ints]

_LARGEST_SET = 32 * tiles.SMALL_TILE
_RANKED_ROWS = 2**12


class Searcher(NamedTuple):
    scale: float
    xp: Any
    device_memory: int

    def nearest(
        self, values: Floats, meetings: Sequence[Meeting], radii: Floats, order: Ints, k: int
    ) -> Lists:
        """Lists that are right as far as each row's radius, for the rows in `order`.

        They are ranked in that order, which is quickest if it keeps near rows together.
        """
        lists, reach = exact.empty_lists(len(values), k), candidates.bounds_at(radii, self.scale)
        pieces = [piece for meeting in meetings for piece in _cut_up(meeting)]
        unsure = np.zeros(len(values), bool)
        unsure[order] = True
        if self.xp is not np:
            self._settle_on_gpu(values, pieces, order, lists, unsure)
        if unsure.any():
            bounds = np.where(unsure, reach, np.float32(-np.inf))
            self._settle(values, pieces, bounds, order[unsure[order]], lists, unsure)
        if unsure.any():
            self._search_in_float64(values, pieces, unsure, lists)
        return lists

    def _settle(
        self,
        values: Floats,
        meetings: list[Meeting],
        reach: Floats,
        rows: Ints,
        lists: Lists,
        unsure: Mask,
    ) -> None:
        k, width = lists.indices.shape[1], values.shape[1]
        sought = tiles.with_spares(k, width)
        packed = candidates.empty_packed(sought, reach)
        listers = np.full(len(values), -1, np.int32)
        for a, b in meetings:
            if unsure[a].any() or unsure[b].any():
                sides = [a] if a is b else [a, b]
                centre, panels = tiles.centre_of(values, b), []
                for side in sides:
                    panels.append(tiles.empty_panel(side, width))
                    tiles.fill_panel(panels[-1], 0, values, side, centre, self.scale)
                found = [candidates.empty_candidates(len(s), sought, packed[s, 0]) for s in sides]
                candidates.scan(panels[0], panels[-1], found[0], found[-1])
                for side, each in zip(sides, found, strict=True):
                    candidates.keep_distinct(packed, side, each, listers)
        for batch in _batches(rows, _RANKED_ROWS):
            listed, bounds = candidates.unpack(packed[batch])
            is_within = self._rank(exact.rerank, values, batch, listed, bounds, lists)
            unsure[batch] = ~is_within & (bounds < reach[batch])

    def _settle_on_gpu(
        self, values: Floats, meetings: list[Meeting], rows: Ints, lists: Lists, unsure: Mask
    ) -> None:
        k, on_gpu = lists.indices.shape[1], self.xp.asarray(values)
        asked = list(_one_way(meetings, unsure))
        for batch, listed, bounds in gpu_candidates(
            on_gpu, asked, rows, k, self.scale, self.device_memory
        ):
            is_within = self._rank(cuda.rerank, on_gpu, batch, listed, bounds, lists)
            unsure[batch] = ~is_within & (bounds < np.inf)

    def _rank(
        self, rerank: Any, values: Any, rows: Ints, listed: Ints, bounds: Floats, lists: Lists
    ) -> Mask:
        """Fill these rows' lists from their candidates. Returns which end within their bounds."""
        ranked = exact.empty_lists(len(rows), lists.indices.shape[1])
        where = namespace(values).asarray(np.column_stack([rows, listed]))
        rerank(values, where, listed, self.scale, ranked)
        lists.distances[rows], lists.indices[rows] = ranked
        is_within: Mask = (ranked.distances[:, -1] * self.scale) ** 2 < bounds
        return is_within

    def _search_in_float64(
        self, values: Floats, meetings: list[Meeting], unsure: Mask, lists: Lists
    ) -> None:
        k = lists.indices.shape[1]
        for asking, others in _one_way(meetings, unsure):
            held = values[others]
            for rows in _batches(asking, 256):
                found = exact.search_among(values[rows], rows, held, others, k, self.scale)
                exact.merge_lists(lists, rows, found)


def row_bytes(k: int, width: int) -> int:
    """The memory that `nearest` takes for each row, besides its values."""
    return 8 * candidates.list_size(tiles.with_spares(k, width)) + 12 * k + 40


def _batches(rows: Ints, size: int) -> list[Ints]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _cut_up(meeting: Meeting) -> Iterator[Meeting]:
    a, b = meeting
    parts = _batches(a, _LARGEST_SET)
    if a is b:
        return combinations_with_replacement(parts, 2)
    return product(parts, _batches(b, _LARGEST_SET))


def _one_way(meetings: list[Meeting], is_asking: Mask) -> Iterator[Meeting]:
    """The rows that ask, with those that they meet."""
    for a, b in meetings:
        for own, others in [(a, b)] if a is b else [(a, b), (b, a)]:
            if len(asking := own[is_asking[own]]):
                yield asking, others
