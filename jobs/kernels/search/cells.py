"""Cells: their centres, the rows that join them, and how many a row must join."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.rows import add_by_label
from embedgeom.jobs.kernels.search.exact import Lists
from embedgeom.jobs.kernels.search.meetings import Meeting, Searcher
from embedgeom.jobs.kernels.types import Floats, Ints

# More rounds of k-means, like more rows to train on, save under a tenth of the comparisons.
_ROUNDS = 5


def nearest_centres(
    searcher: Searcher,
    rows: Floats,
    centres: Floats,
    count: int,
    visits: Sequence[Meeting] | None = None,
) -> Lists:
    """Among all centres or, given `visits`, among those that each set of rows visits."""
    if visits is None:
        visits = [(np.arange(len(rows), dtype=np.int32), np.arange(len(centres), dtype=np.int32))]
    meetings = [(own + np.int32(len(centres)), visited) for own, visited in visits]
    values = np.concatenate([centres, rows])
    asking = np.arange(len(centres), len(values), dtype=np.int32)
    found = searcher.nearest(values, meetings, np.full(len(values), np.inf), asking, count)
    return Lists(*(each[len(centres) :] for each in found))


def k_means(searcher: Searcher, sample: Floats, count: int) -> Floats:
    """At most `count` centres, starting from the first rows. Near ones get near numbers."""
    centres = sample[:count]
    for _ in range(_ROUNDS):
        codes = nearest_centres(searcher, sample, centres, 1).indices[:, 0]
        sums, sizes = np.zeros(centres.shape), np.bincount(codes, minlength=len(centres))
        add_by_label(sample, codes, sums)
        centres = (sums[sizes > 0] / sizes[sizes > 0, None]).astype(sample.dtype)
    return centres[_by_halves(centres.astype(np.float64) * searcher.scale)]


def _by_halves(points: Floats) -> Ints:
    """An order that halves the points along their widest direction, and then each half."""
    if len(points) <= 2:
        return np.arange(len(points))
    offsets = points - points.mean(axis=0)
    along = offsets @ offsets[np.argmax((offsets**2).sum(axis=1))]
    for _ in range(4):
        along = offsets @ (along / (np.abs(along).max() or 1) @ offsets)
    halves = np.array_split(np.argsort(along, kind="stable"), 2)
    return np.concatenate([half[_by_halves(points[half])] for half in halves])


def members(keys: Ints, edges: Ints) -> list[Ints]:
    """For each range between rising edges, the rows that have a key in it."""
    bins = np.repeat(np.arange(len(edges) - 1, dtype=np.int32), np.diff(edges))
    places = np.zeros(len(edges) - 1, np.int64)
    keys = np.ascontiguousarray(keys)
    _place(keys, int(edges[0]), bins, places, np.empty(0, np.int32))
    starts = np.append(0, np.cumsum(places))
    rows = np.empty(starts[-1], np.int32)
    _place(keys, int(edges[0]), bins, starts[:-1].copy(), rows)
    return [rows[start:stop] for start, stop in pairwise(starts.tolist())]


@kernel
def _place(keys: Ints, first: int, bins: Ints, places: Ints, rows: Ints) -> None:
    """Put each row once at the next place of each of its bins. With no room, only count them."""
    latest = np.full(len(places), -1)
    for row in range(len(keys)):
        for column in range(keys.shape[1]):
            key = keys[row, column] - first
            if 0 <= key < len(bins) and latest[bins[key]] != row:
                latest[bins[key]] = row
                if len(rows):
                    rows[places[bins[key]]] = row
                places[bins[key]] += 1


@kernel
def cells_to_meet(joined: Ints, rows: Ints, others: Ints) -> Ints:
    """How many of its nearest cells every row must join, for `rows[i]` to meet `others[i, j]`.

    `joined` lists each row's cells, nearest first. One more than it has means that they never do.
    """
    needed = np.full(others.shape, joined.shape[1] + 1)
    for i, j in np.ndindex(others.shape):
        for a, cell in enumerate(joined[rows[i]]):
            for b in range(min(needed[i, j], joined.shape[1]) if cell >= 0 else 0):
                if joined[others[i, j], b] == cell:
                    needed[i, j] = min(needed[i, j], max(a, b) + 1)
    return needed


def surplus_copies(fingerprints: Ints, k: int) -> tuple[Ints, Ints]:
    """The rows with more than k copies before them, which no list takes, and their first k."""
    in_order = np.sort(fingerprints)
    places = np.flatnonzero(in_order[k + 1 :] == in_order[: -k - 1]) + k + 1
    order = np.argsort(fingerprints, kind="stable") if len(places) else places
    firsts = np.searchsorted(in_order, in_order[places])
    return order[places], order.astype(np.int32)[firsts[:, None] + np.arange(k)]
