"""Exact distances and their ranking. Ties go to the lower row."""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel, vector_kernel
from embedgeom.jobs.kernels.search.selection import count_below
from embedgeom.jobs.kernels.search.tiles import centre_rows
from embedgeom.jobs.kernels.simd.instructions import UNDERFLOW, WORD_BITS, inlined
from embedgeom.jobs.kernels.simd.lanes import prefetch
from embedgeom.jobs.kernels.types import Floats, Ints, Mask

_LONGEST_COUNTED = 512

# Candidates lie anywhere in memory, so the start of each is asked for this many turns before.
_AHEAD, _PREFETCHED_BYTES = 8, 1024


class Lists(NamedTuple):
    """Each row's nearest rows so far, nearest first. An empty place is at infinity."""

    distances: Floats
    indices: Ints


def empty_lists(n_rows: int, k: int) -> Lists:
    return Lists(np.full((n_rows, k), np.inf), np.full((n_rows, k), -1, np.int32))


@vector_kernel
def distance(a: Floats, i: int, b: Floats, j: int, scale: float) -> float:
    total = 0.0
    for column in range(a.shape[1]):
        difference = _scaled(np.float64(a[i, column]) - np.float64(b[j, column]), scale)
        total += difference * difference
    return float(np.sqrt(total) / scale)


@kernel
def _scaled(difference: float, scale: float) -> float:
    # Kept out of the reordered sum, which could square first and overflow.
    return difference * scale


@kernel
def distances_from(point: Floats, others: Floats, scale: float) -> Floats:
    lengths = np.empty(len(others))
    for j in range(len(others)):
        lengths[j] = distance(point, 0, others, j, scale)
    return lengths


@kernel
def insert(distances: Floats, indices: Ints, i: int, length: float, row: int) -> None:
    """Put a row in list i, if it is near enough."""
    place = distances.shape[1]
    while place > 0 and (
        length < distances[i, place - 1]
        or (length == distances[i, place - 1] and row < indices[i, place - 1])
    ):
        if place < distances.shape[1]:
            distances[i, place] = distances[i, place - 1]
            indices[i, place] = indices[i, place - 1]
        place -= 1
    if place < distances.shape[1]:
        distances[i, place], indices[i, place] = length, row


@inlined
def _holds(rows: Ints, row: int) -> bool:
    count = np.int32(0)
    for position in range(len(rows)):
        count += np.int32(rows[position] == row)
    return bool(count)


@kernel
def merge_lists(lists: Lists, lines: Ints, found: Lists) -> None:
    """Merge lists into those at these lines. A row that is in both is listed once."""
    k = lists.indices.shape[1]
    lengths, rows = np.empty(k), np.empty(k, np.int32)
    for i, line in enumerate(lines):
        distances, indices, count = lists.distances[line], lists.indices[line], 0
        while count < found.indices.shape[1] and found.distances[i, count] <= distances[-1]:
            count += 1
        n_new = 0
        for place in range(min(count, k)):
            lengths[n_new], rows[n_new] = found.distances[i, place], found.indices[i, place]
            n_new += rows[n_new] >= 0 and not _holds(indices, rows[n_new])
        # From the far end, so that nothing is overwritten before it has moved.
        old = k - 1
        for new in range(n_new - 1, -1, -1):
            while old >= 0 and (
                lengths[new] < distances[old]
                or (lengths[new] == distances[old] and rows[new] < indices[old])
            ):
                if old + new + 1 < k:
                    distances[old + new + 1], indices[old + new + 1] = distances[old], indices[old]
                old -= 1
            if old + new + 1 < k:
                distances[old + new + 1], indices[old + new + 1] = lengths[new], rows[new]


@kernel
def rerank(values: Floats, where: Ints, candidates: Ints, scale: float, lists: Lists) -> None:
    """Fill empty lists with the nearest candidates (-1 for none), by exact distance.

    `where[i]` holds the positions in `values` of row i and then of its candidates.
    """
    distances, indices = lists
    lengths = np.empty(candidates.shape[1])
    rounded = np.empty(len(lengths) + WORD_BITS, np.float32)
    places, step = where.ravel(), 64 // values.itemsize
    for i in range(len(candidates)):
        count = 0
        while count < len(lengths) and candidates[i, count] >= 0:
            ahead = places[min(i * where.shape[1] + 1 + count + _AHEAD, len(places) - 1)]
            for column in range(
                0, min(values.shape[1], _PREFETCHED_BYTES // values.itemsize), step
            ):
                prefetch(values, (ahead, column))
            lengths[count] = distance(values, where[i, 0], values, where[i, 1 + count], scale)
            rounded[count] = lengths[count] * scale
            count += 1
        if count > _LONGEST_COUNTED:
            # Nearest first, so that each goes at the end of its list.
            for position in np.argsort(lengths[:count]):
                insert(distances, indices, i, lengths[position], candidates[i, position])
        elif not _place_by_rounded(
            rounded[:count], lengths, candidates[i], distances[i], indices[i]
        ):
            _place_by_rank(lengths[:count], candidates[i], distances[i], indices[i])


@inlined
def _place_by_rounded(
    rounded: Floats, lengths: Floats, rows: Ints, distances: Floats, indices: Ints
) -> bool:
    """`_place_by_rank`, eight at a time. False if it failed, because two round alike."""
    total = 0
    for position in range(len(rounded)):
        rank = count_below(rounded, rounded[position])
        total += rank
        if rank < len(distances):
            distances[rank], indices[rank] = lengths[position], rows[position]
    return 2 * total == len(rounded) * (len(rounded) - 1)


@vector_kernel
def _place_by_rank(lengths: Floats, rows: Ints, distances: Floats, indices: Ints) -> None:
    # For lists this short, counting beats a sort: it has no branches to mispredict.
    for position in range(len(lengths)):
        length, row, rank = lengths[position], rows[position], 0
        for other in range(len(lengths)):
            rank += (lengths[other] < length) | ((lengths[other] == length) & (rows[other] < row))
        if rank < len(distances):
            distances[rank], indices[rank] = length, row


def search_vectors(
    queries: Floats,
    rows: Ints,
    others: Floats,
    first: int,
    allowed: Mask,
    scale: float,
    lists: Lists,
) -> None:
    """Add the allowed rows of `others`, which start at row `first`, to the queries' lists.

    This is the slow search that is always right. Call it on blocks in rising order.
    """
    if len(queries) <= 8:
        floors = np.zeros((len(queries), len(others)))
    else:
        centre = queries.mean(axis=0, dtype=np.float64)
        left, right = np.empty(queries.shape), np.empty(others.shape)
        left_floors = centre_rows(queries, np.arange(len(queries)), centre, scale, left)
        right_floors = centre_rows(others, np.arange(len(others)), centre, scale, right)
        floors = (-2 * left) @ right.T
        floors += left_floors[:, None]
        floors += right_floors
        if first == 0:
            k, width = lists.indices.shape[1], queries.shape[1]
            _skip_far_rows(floors, allowed, k, left_floors, right_floors, width)
    _add_possible(floors, queries, rows, others, first, allowed, scale, lists)


def search_among(
    queries: Floats, rows: Ints, others: Floats, other_rows: Ints, k: int, scale: float
) -> Lists:
    """`search_vectors` afresh, among rows whose numbers rise but need not be consecutive."""
    itself = np.where(np.isin(rows, other_rows), np.searchsorted(other_rows, rows), -1)
    found, allowed = empty_lists(len(rows), k), np.ones(len(others), bool)
    search_vectors(queries, itself.astype(np.int32), others, 0, allowed, scale, found)
    return renumbered(found, other_rows)


def renumbered(lists: Lists, numbers: Ints) -> Lists:
    """With each listed position replaced by its number. An empty place stays empty."""
    return Lists(lists.distances, np.append(numbers, -1).astype(np.int32)[lists.indices])


def _skip_far_rows(
    floors: Floats, allowed: Mask, k: int, left: Floats, right: Floats, width: int
) -> None:
    """Rule out what lies beyond k + 1 allowed rows, rather than let empty lists take it all in."""
    if np.count_nonzero(allowed) > k:
        rounding = 2 * (width + 16) * np.finfo(float).eps * (np.abs(left) + np.abs(right).max())
        ceilings = np.partition(floors[:, allowed], k, axis=1)[:, k] + rounding + 10 * UNDERFLOW
        np.putmask(floors, floors > ceilings[:, None], np.inf)


@kernel
def _add_possible(
    floors: Floats,
    queries: Floats,
    rows: Ints,
    others: Floats,
    first: int,
    allowed: Mask,
    scale: float,
    lists: Lists,
) -> None:
    distances, indices = lists
    for i in range(len(queries)):
        for j in range(len(others)):
            worst = distances[i, -1] * scale
            if max(floors[i, j], 0.0) < worst * worst and allowed[j] and first + j != rows[i]:
                insert(distances, indices, i, distance(queries, i, others, j, scale), first + j)


@kernel
def search_matrix(matrix_rows: Floats, rows: Ints, allowed: Mask, lists: Lists) -> None:
    """Fill the lists of `rows` from their rows of a distance matrix."""
    distances, indices = lists
    for i in range(len(rows)):
        for j in range(matrix_rows.shape[1]):
            if matrix_rows[i, j] < distances[i, -1] and allowed[j] and j != rows[i]:
                insert(distances, indices, i, matrix_rows[i, j], j)


@kernel
def keep_allowed(distances: Floats, indices: Ints, allowed: Mask, lists: Lists) -> None:
    """Fill the lists with the allowed entries of longer ones, as far as those go."""
    for i in range(len(indices)):
        kept = 0
        for position in range(indices.shape[1]):
            if kept < lists.indices.shape[1] and allowed[i, position]:
                lists.distances[i, kept] = distances[i, position]
                lists.indices[i, kept] = indices[i, position]
                kept += 1
