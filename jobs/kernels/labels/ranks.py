"""Where each query's own label stands in its ranking, found without sorting the ranking.

A query's *marks* are the squares to the other items of its label, in rising order. Counting the
impostors up to each mark gives every rank that a measure of retrieval needs.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.simd.instructions import inlined
from embedgeom.jobs.kernels.types import Floats, Ints

# Up to here a vectorised pass for each mark beats a binary search for each impostor.
_FEW_MARKS = 160

MEASURES = ("rank1", "map_at_r", "average_precision", "label_agreement")


class Marks(NamedTuple):
    """Query i has the entries `starts[i]` to `starts[i + 1]` of the other two."""

    starts: Ints
    limits: Floats
    """Each mark, raised by its rounding so that it takes in its ties."""
    counts: Ints
    """The impostors above the limit before, and up to this one."""

    def cut(self, lines: slice) -> "Marks":
        return Marks(self.starts[lines.start : lines.stop + 1], self.limits, self.counts)


@kernel
def collect(tile: Floats, spans: Ints, selves: Ints, ends: Ints, marks: Floats) -> None:
    """Append each row's span of columns, but for the query itself, at its place in `ends`."""
    for i in range(len(tile)):
        for j in range(spans[i, 0], spans[i, 1]):
            if j != selves[i]:
                marks[ends[i]] = tile[i, j]
                ends[i] += 1


def sort_each(marks: Floats, starts: Ints) -> None:
    sizes = np.diff(starts)
    runs = np.flatnonzero(np.diff(sizes, prepend=-1, append=-1))
    for first, stop in pairwise(runs):
        marks[starts[first] : starts[stop]].reshape(stop - first, sizes[first]).sort()


@kernel
def count_rows(tile: Floats, spans: Ints, marks: Marks) -> None:
    """Count each row's impostors. Its span of genuine columns is left at infinity."""
    kept, places = np.empty(tile.shape[1], tile.dtype), np.empty(tile.shape[1], np.uint32)
    for i in range(len(tile)):
        tile[i, spans[i, 0] : spans[i, 1]] = np.inf
        own = slice(marks.starts[i], marks.starts[i + 1])
        if own.stop - own.start > _FEW_MARKS:
            _search(tile[i], marks.limits[own], marks.counts[own], kept, places)
        else:
            _compare(tile[i], marks.limits[own], marks.counts[own])


@kernel
def count_columns(tile: Floats, marks: Marks) -> None:
    """After `count_rows`: the same, with the columns as queries. The rows are a multiple of 8."""
    firsts = marks.starts[:-1]
    sizes = marks.starts[1:] - firsts
    limits = np.zeros((sizes.max(), len(sizes)), tile.dtype)
    within = np.zeros(limits.shape, np.int32)
    for j, first in enumerate(firsts):
        for mark in range(sizes[j]):
            limits[mark, j] = marks.limits[first + mark]
    for i in range(0, len(tile), 8):
        for mark in range(len(limits)):
            _compare_columns(tile[i : i + 8], limits[mark], within[mark])
    for j, first in enumerate(firsts):
        for mark in range(sizes[j]):
            marks.counts[first + mark] += within[mark, j] - (within[mark - 1, j] if mark else 0)


@inlined
def _compare_columns(lines: Floats, limits: Floats, within: Ints) -> None:
    for j in range(len(limits)):
        total, limit = within[j], limits[j]
        for line in range(8):
            total = np.int32(total + (lines[line, j] <= limit))
        within[j] = total


@inlined
def _compare(row: Floats, limits: Floats, counts: Ints) -> None:
    """Four marks a pass, from the highest down until one has no impostor before it."""
    for top in range(len(limits) - 1, -1, -4):
        first, second = limits[top], limits[max(top - 1, 0)]
        third, fourth = limits[max(top - 2, 0)], limits[max(top - 3, 0)]
        a = b = c = d = np.int32(0)
        for j in range(len(row)):
            a, b = np.int32(a + (row[j] <= first)), np.int32(b + (row[j] <= second))
            c, d = np.int32(c + (row[j] <= third)), np.int32(d + (row[j] <= fourth))
        for mark in range(top, max(top - 4, -1), -1):
            within = (a, b, c, d)[top - mark]
            counts[mark] += within
            if mark + 1 < len(limits):
                counts[mark + 1] -= within
        if d == 0:
            return


@inlined
def _search(whole: Floats, limits: Floats, counts: Ints, kept: Floats, places: Ints) -> None:
    size, last = np.uint64(0), limits[-1]
    for square in whole:
        kept[size] = square
        size += np.uint64(square <= last)
    row = kept[:size]
    # All the searches take each step together, so that none waits for its own last load.
    places[: len(row)] = 0
    remaining = len(limits)
    while remaining > 1:
        half = np.uint32(remaining // 2)
        lasts = limits[half - 1 :]
        for j in range(len(row)):
            places[j] += half * np.uint32(lasts[places[j]] < row[j])
        remaining -= remaining // 2
    for j in range(len(row)):
        counts[places[j]] += 1


@kernel
def measures(starts: Ints, marks: Floats, limits: Floats, counts: Ints, k: int) -> Floats:
    """`MEASURES` for each query, or NaN if it has no marks. A tied impostor ranks first."""
    found = np.full((len(starts) - 1, 4), np.nan)
    for i in range(len(found)):
        first, size = starts[i], starts[i + 1] - starts[i]
        impostors = tied = agreeing = 0
        at_r = precision = 0.0
        for hit in range(1, size + 1):
            impostors += counts[first + hit - 1]
            tied = max(tied, hit)
            while tied < size and marks[first + tied] <= limits[first + hit - 1]:
                tied += 1
            precision += tied / (tied + impostors)
            at_r += hit / (hit + impostors) * (hit + impostors <= size)
            agreeing += hit + impostors <= min(k, size)
        if size:
            found[i, 0], found[i, 1] = counts[first] == 0, at_r / size
            found[i, 2], found[i, 3] = precision / size, agreeing / min(k, size)
    return found
