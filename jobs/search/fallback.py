"""Further searches, for the rows whose neighbours low precision could not settle."""

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs.kernels.search import exact as exact
from embedgeom.jobs.kernels.search import meetings as meetings
from embedgeom.jobs.kernels.search.exact import Lists
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.spaces import Prepared
from embedgeom.jobs.steps import Context, split

# Fewer rows than this do not repay the pass over the space that finds their clump.
_SMALLEST_CLUMP = 16
_MOST_MISSES = 3


def search_clumps(
    context: Context,
    space: Prepared,
    rows: NDArray[np.int32],
    unsure: NDArray[np.bool_],
    lists: Lists,
) -> None:
    """Settle the unsure rows that lie in tight clumps, and clear them from `unsure`.

    By the triangle inequality, the neighbours of all the rows near a pivot lie in one small ball,
    and nothing outside it need be searched.
    """
    scale, k = unit_scale(space.magnitude), lists.indices.shape[1]
    row_bytes = 8 * space.values.shape[1]
    blocks = split(space.n, context.memory // (2 * row_bytes))
    is_open, misses = unsure.copy(), 0
    while np.count_nonzero(is_open) >= _SMALLEST_CLUMP and misses < _MOST_MISSES:
        first = rows[is_open.argmax()]
        pivot = context.read(space.values, slice(first, first + 1))
        away = np.concatenate(
            [exact.distances_from(pivot, context.read(space.values, b), scale) for b in blocks]
        )
        radius = np.partition(away, k)[k]
        lines = np.flatnonzero(is_open & (away[rows] <= 4 * radius))
        is_open[lines] = False
        if radius == 0:
            # The pivot has k copies or more, and ties go to the first of them.
            copies = np.flatnonzero(away == 0)[: k + 1]
            listed = np.where(copies[:k] < rows[lines, None], copies[:k], copies[1:])
            lists.distances[lines], lists.indices[lines], unsure[lines] = 0, listed, False
            continue
        offsets = away[rows[lines]]
        reach = np.minimum(lists.distances[lines, -1], offsets + radius)
        ball = np.flatnonzero(away <= np.max(offsets + reach) * (1 + 1e-9))
        needed = len(ball) * (2 * row_bytes + meetings.row_bytes(k, space.values.shape[1]))
        if len(lines) < _SMALLEST_CLUMP or 2 * len(ball) > space.n or needed > context.memory:
            misses += 1
            continue
        others = context.take(space.values, ball)
        own = np.searchsorted(ball, rows[lines]).astype(np.int32)
        rest = np.delete(np.arange(len(ball), dtype=np.int32), own)
        # About the clump's own centre, low precision can rank its rows after all.
        held, radii = [(own, own), (own, rest)], np.full(len(ball), np.inf)
        fresh = meetings.Searcher(scale, np, context.memory).nearest(others, held, radii, own, k)
        lists.distances[lines] = fresh.distances[own]
        lists.indices[lines] = ball[fresh.indices[own]]
        unsure[lines] = False


def search_again(
    context: Context,
    space: Prepared,
    rows: NDArray[np.int32],
    chosen: NDArray[np.bool_],
    allowed: NDArray[np.bool_],
    lists: Lists,
) -> None:
    """Replace the lists of the chosen rows by a float64 search among the allowed rows."""
    chosen_lines = np.flatnonzero(chosen)
    if not len(chosen_lines):
        return
    size = max(1, min(2048, context.memory // (8 * space.values.row_bytes + 2**15)))
    for part in split(len(chosen_lines), size):
        lines = chosen_lines[part]
        queries = context.take(space.values, rows[lines])
        fresh = exact.empty_lists(len(lines), lists.indices.shape[1])
        if space.kind == "distance":
            exact.search_matrix(queries, rows[lines], allowed, fresh)
        else:
            scale = unit_scale(space.magnitude)
            for block in split(space.n, size):
                others = context.read(space.values, block)
                exact.search_vectors(
                    queries, rows[lines], others, block.start, allowed[block], scale, fresh
                )
        lists.distances[lines], lists.indices[lines] = fresh
