"""Counting trials in bins, so that the error rates at the bins' edges trace the whole curve.

No bin holds more than 1e-4 of the genuine trials, unless they are tied. Many genuine trials that
spread smoothly allow *even* edges, among which a square's float32 bits give its bin. Any others
get edges of their own, and a search. Bin b holds the squares in (edge b - 1, edge b].
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.simd.instructions import inlined
from embedgeom.jobs.kernels.types import Floats, Ints

_QUANTILES = 2**14
_TAIL = 2**10
_GRID = 2**14
_CELLS = 2**17
_MOST_EVEN_EDGES = 2**18
_LARGEST_SHARE = 1e-4

# Squares beyond the last even edge take turns among this many bins, so that none waits for another.
_SPILL = 8


class Bins(NamedTuple):
    """A square is in cell `(bits - origin) >> shift`."""

    edges: Floats
    """With infinity at the end."""
    firsts: Ints
    """The lowest bin that each cell reaches into. Empty if the cells are the bins."""
    origin: int
    shift: int


def _bits(values: Floats) -> Ints:
    return values.astype(np.float32).view(np.int32).astype(np.int64)


def _floats(bits: Ints) -> Floats:
    return bits.astype(np.int32).view(np.float32)


def even_edges(genuine: Floats) -> Floats | None:
    """The widest that part these sorted squares finely enough, if there are any."""
    most = int(_LARGEST_SHARE * len(genuine))
    bits = _bits(genuine[most // 2 :])
    bits, origin = bits - bits[0], bits[0]
    finest = int(bits[-1] // _MOST_EVEN_EDGES).bit_length()
    for shift in range(finest + 3, finest - 1, -1):
        if len(counts := np.bincount(bits >> shift)) > 1 and counts.max() <= most:
            tops = origin + (np.arange(1, len(counts) + 1) << shift) - 1
            return np.append(_floats(tops), np.full(_SPILL - 1, np.inf))
    return None


def levels(genuine: Floats) -> Floats:
    """Even quantiles of sorted squares, and both tails whole."""
    n, tail = len(genuine), np.arange(min(len(genuine), _TAIL))
    even = np.linspace(0, n - 1, min(n, _QUANTILES)).astype(np.int64)
    return np.unique(genuine[np.concatenate([tail, even, n - 1 - tail])])


def edges_around(middle: float, values: Floats, widths: Floats) -> Floats:
    """Each value gets a bin for its ties. A grid places the threshold where they are sparse."""
    low, high = values - widths, values + widths
    grid = np.geomspace(middle / 2, high[-1], _GRID)[:-1]
    is_free = grid < low[np.searchsorted(high, grid)]
    return np.sort(np.concatenate([low, high, grid[is_free]]))


def index(edges: Floats, precision: str) -> Bins:
    """Even edges are those that end in infinity."""
    is_even, edges = np.isinf(edges[-1]), np.append(edges, np.inf).astype(precision)
    if is_even:
        first, second = _bits(edges[:2]).tolist()
        shift = (second - first - 1).bit_length()
        return Bins(edges, np.empty(0, np.uint16), 2 * first - second + 1, shift)
    # Few trials lie far below the median edge.
    ends = np.array([max(edges[0], edges[len(edges) // 2] / 64), edges[-2]])
    origin, last = np.maximum(_bits(ends), 1).tolist()
    shift = ((last - origin) // _CELLS).bit_length()
    starts = origin + (np.arange(((last - origin) >> shift) + 2) << shift)
    # One float32 lower, since a float64 may have been rounded up into the cell.
    firsts = _below(edges, _floats(starts - 1))
    firsts[0], firsts[-1] = 0, len(edges) - 1
    return Bins(edges, firsts.astype(np.uint16), origin, shift)


@kernel
def _below(edges: Floats, rising: Floats) -> Ints:
    """As `np.searchsorted`, in one pass. The last edge is infinite."""
    counts, count = np.empty(len(rising), np.int64), 0
    for at in range(len(rising)):
        while edges[count] < rising[at]:
            count += 1
        counts[at] = count
    return counts


@kernel
def count_tile(
    tile: Floats, is_diagonal: bool, genuine_ends: Ints, bins: Bins, counts: Ints
) -> None:
    """Add a tile's trials to `counts`: a row for the impostors, and one for the genuine.

    Items are in order of label, so each row's genuine trials come first.
    """
    kept, cells = np.empty(tile.shape[1], tile.dtype), np.empty(tile.shape[1], np.uint32)
    for i in range(len(tile)):
        start = i + 1 if is_diagonal else 0
        end = max(start, genuine_ends[i])
        for is_genuine in range(1 + (end > start)):
            row = tile[i, start:end] if is_genuine else tile[i, end:]
            if len(bins.firsts):
                _search(row, bins, counts[is_genuine], kept, cells)
            else:
                _count_evenly(row, bins, counts[is_genuine], cells)


@inlined
def _cell(square: float, bins: Bins) -> np.int32:
    above = np.int32(max(np.int32(np.float32(square).view(np.int32) - bins.origin), np.int32(0)))
    return np.int32(np.uint32(above) >> np.uint32(bins.shift & 31))


@inlined
def _count_evenly(row: Floats, bins: Bins, counts: Ints, cells: Ints) -> None:
    beyond, n_zero = np.int32(len(counts) - _SPILL), np.int32(0)
    for j in range(len(row)):
        cells[j] = min(_cell(row[j], bins), np.int32(beyond + (j & (_SPILL - 1))))
        n_zero = np.int32(n_zero + (row[j] == 0))
    for j in range(len(row)):
        counts[cells[j]] += 1
    counts[0] -= n_zero


@inlined
def _search(whole: Floats, bins: Bins, counts: Ints, kept: Floats, cells: Ints) -> None:
    edges, firsts = bins.edges, bins.firsts
    last, one, size, n_beyond = edges[-2], np.uint64(1), np.uint64(0), 0
    for square in whole:
        kept[size] = square
        size += np.uint64((square <= last) & (square != 0))
        n_beyond += square > last
    counts[-1] += n_beyond
    row = kept[:size]
    for j in range(len(row)):
        cells[j] = _cell(row[j], bins)
    for j in range(len(row)):
        square, low = row[j], np.uint64(firsts[cells[j]])
        # Most cells hold two edges at most, and these steps have no branch to mispredict.
        low += np.uint64(square > edges[low])
        low += np.uint64(square > edges[low])
        if square > edges[low]:
            high = np.uint64(firsts[cells[j] + one])
            high = high if square <= edges[high] else np.uint64(len(edges) - 1)
            while low < high:
                middle = (low + high) >> one
                low, high = (middle + one, high) if square > edges[middle] else (low, middle)
        counts[low] += 1
