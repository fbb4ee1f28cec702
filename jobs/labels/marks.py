"""Queries' distances to the other items of their labels, against which impostors are counted."""

from collections.abc import Iterator

import numpy as np

from embedgeom.jobs.kernels.labels import ranks
from embedgeom.jobs.kernels.labels.ranks import Marks
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.labels.gauge import Gauge, grid, spans, tiles
from embedgeom.jobs.steps import Context

PANEL = 4096
"""The rows that queries meet at a time."""

# Few, since the products of a query with other labels' items are wasted.
_QUERIES_A_TILE = 64


def starts_of(codes: Ints, queries: Ints | slice) -> Ints:
    """Where each query's marks begin, and where the last one's end."""
    return np.append(0, np.cumsum(np.bincount(codes)[codes[queries]] - 1))


def measure(context: Context, gauge: Gauge, queries: Ints) -> Floats:
    """The marks of the items at these rising positions, one query after another."""
    rows, codes = context.read(gauge.rows), context.read(gauge.codes)
    starts = starts_of(codes, queries)
    marks, ends = np.empty(starts[-1]), starts[:-1].copy()
    members = np.flatnonzero(np.isin(codes, codes[queries]))
    for panel in grid(slice(0, len(members)), PANEL):
        first, last = codes[members[panel][[0, -1]]]
        own = slice(*np.searchsorted(codes[queries], [first, last + 1]))
        positions = np.r_[queries[own], members[panel]]
        labels, places = codes[positions], _near_diagonal(codes[positions], own.stop - own.start)
        for (a, b), tile in tiles(context, gauge, rows[positions], places, "float64"):
            selves = np.searchsorted(positions[b], positions[a])
            selves[positions[b].take(selves, mode="clip") != positions[a]] = -1
            ranks.collect(tile, spans(labels, (a, b)), selves, ends[own][a], marks)
    ranks.sort_each(marks, starts)
    return marks


def _near_diagonal(codes: Ints, n_queries: int) -> Iterator[tuple[slice, slice]]:
    for a in grid(slice(0, n_queries), _QUERIES_A_TILE):
        labels = [codes[a.start], codes[a.stop - 1] + 1]
        yield a, slice(*n_queries + np.searchsorted(codes[n_queries:], labels))


def uncounted(gauge: Gauge, starts: Ints, marks: Floats) -> Marks:
    limits = (marks + gauge.tie_width(marks)).astype(gauge.precision)
    return Marks(starts, limits, np.zeros(len(marks), np.int32))


def score(gauge: Gauge, starts: Ints, marks: Floats, counts: Ints, k: int) -> Floats:
    """`ranks.MEASURES` for each query."""
    return ranks.measures(starts, marks, marks + gauge.tie_width(marks), counts, k)
