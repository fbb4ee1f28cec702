"""Candidate neighbours from low-precision products.

A pair's score is a lower bound on its squared distance, with all rounding allowed for. Each row
keeps a bound, and lists every row that scores below it. So a row whose k-th exact distance turns
out to be under its bound has missed nothing, and any other row knows that it may have.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.search.exact import holds
from embedgeom.jobs.kernels.search.tiles import SMALL_TILE, TILE, Panel, float_scores, tile_corners
from embedgeom.jobs.kernels.simd.instructions import (
    UNDERFLOW,
    WORD_BITS,
    inlined,
    lowest_bit,
    scores_below,
    without_lowest_bit,
)
from embedgeom.jobs.kernels.simd.integer_products import fill_tile
from embedgeom.jobs.kernels.types import Floats, Ints


class Candidates(NamedTuple):
    """Unordered lists for some rows. A list that fills up is trimmed, which lowers its bound."""

    scores: Floats
    rows: Ints
    counts: Ints
    bounds: Floats
    fewest: int
    most: int
    """Trimming leaves between `fewest` and `most`, unless scores are tied."""


def list_size(k: int) -> int:
    return k + 2 * _margin(k)


def _margin(k: int) -> int:
    return 3 + k // 12


def empty_candidates(n_rows: int, k: int, bounds: Floats | None = None) -> Candidates:
    capacity = 2 * list_size(k) + 16
    # Tiles are padded, and a padding row must accept nothing.
    padded = np.full(n_rows + SMALL_TILE, -np.inf, np.float32)
    padded[:n_rows] = np.inf if bounds is None else bounds
    return Candidates(
        np.empty((n_rows, capacity), np.float32),
        np.empty((n_rows, capacity), np.int32),
        np.zeros(n_rows, np.int32),
        padded,
        k + _margin(k),
        list_size(k),
    )


def bounds_at(radii: Floats, scale: float) -> Floats:
    """Bounds that take in every row within these distances, and none for a negative one."""
    reach = radii * scale
    return np.where(reach < 0, -np.inf, reach**2 * (1 + 1e-6) + UNDERFLOW).astype(np.float32)


def scan(a: Panel, b: Panel, for_a: Candidates, for_b: Candidates) -> None:
    """Offer every pair of a row of `a` and a row of `b` to both rows' lists, computing it once."""
    if a.steps is not None:
        _scan_integers(a, b, tile_corners(a, b), for_a, for_b, a is b)
        return
    buffer = np.empty(TILE * TILE, np.float32)
    for i, j in tile_corners(a, b).tolist():
        tile = float_scores(a, i, b, j, buffer)
        _offer(tile, i, j, a.rows, b.rows, for_a, for_b, a is b and i == j)


@kernel
def _scan_integers(
    a: Panel, b: Panel, corners: Ints, for_a: Candidates, for_b: Candidates, is_same: bool
) -> None:
    # Small enough to be compared while it is still in the cache.
    tile = np.empty((SMALL_TILE, SMALL_TILE), np.float32)
    for corner in corners:
        for i in range(corner[0], min(corner[0] + TILE, len(a.floors)), SMALL_TILE):
            for j in range(corner[1], min(corner[1] + TILE, len(b.floors)), SMALL_TILE):
                if i <= j or not is_same:
                    fill_tile(tile, a, i, b, j)
                    _offer(tile, i, j, a.rows, b.rows, for_a, for_b, is_same and i == j)


@kernel
def _offer(
    tile: Floats,
    first_a: int,
    first_b: int,
    rows_a: Ints,
    rows_b: Ints,
    for_a: Candidates,
    for_b: Candidates,
    is_mirrored: bool,
) -> None:
    scores_a, listed_a, counts_a, bounds_a = for_a[:4]
    scores_b, listed_b, counts_b, bounds_b = for_b[:4]
    capacity = scores_a.shape[1]
    for line in range(min(len(tile), len(rows_a) - first_a)):
        i = first_a + line
        if is_mirrored:
            tile[line, line] = np.inf
        for start in range(0, tile.shape[1], WORD_BITS):
            hits = scores_below(tile, (line, start), bounds_a[i], 0)
            while hits:
                column = start + lowest_bit(hits)
                hits = without_lowest_bit(hits)
                # The bound may have dropped since the comparison. Trimming clears such entries.
                scores_a[i, counts_a[i]] = tile[line, column]
                listed_a[i, counts_a[i]] = rows_b[first_b + column]
                counts_a[i] += 1
                if counts_a[i] == capacity:
                    trim(for_a, i)
            if is_mirrored:
                continue
            hits = scores_below(tile, (line, start), bounds_b, first_b + start)
            while hits:
                column = start + lowest_bit(hits)
                hits = without_lowest_bit(hits)
                j = first_b + column
                scores_b[j, counts_b[j]] = tile[line, column]
                listed_b[j, counts_b[j]] = rows_a[i]
                counts_b[j] += 1
                if counts_b[j] == capacity:
                    trim(for_b, j)


@inlined
def trim(lists: Candidates, i: int) -> None:
    """Cut list i down to size, and lower its bound to match."""
    scores, rows = lists.scores[i, : lists.counts[i]], lists.rows[i]
    bound = lists.bounds[i]
    if _count_below(scores, bound) > lists.most:
        bound = _cut(scores, lists.fewest, lists.most)
    kept = 0
    for position in range(len(scores)):
        score = scores[position]
        scores[kept], rows[kept] = score, rows[position]
        kept += score < bound
    lists.counts[i], lists.bounds[i] = kept, min(bound, lists.bounds[i])


@inlined
def _cut(scores: Floats, fewest: int, most: int) -> np.float32:
    """A value that at most `most` scores are below and, ties permitting, at least `fewest`."""
    low, high = scores[0], scores[0]
    for score in scores:
        low, high = min(low, score), max(high, score)
    if _count_below(scores, high) <= most:
        return np.float32(high)
    while True:
        middle = np.float32(low + (high - low) / 2)
        if not low < middle < high:
            return np.float32(low)
        below = _count_below(scores, middle)
        if below > most:
            high = middle
        elif below < fewest:
            low = middle
        else:
            return middle


@inlined
def _count_below(scores: Floats, bound: np.float32) -> int:
    count = np.int32(0)
    for position in range(len(scores)):
        count += np.int32(scores[position] < bound)
    return int(count)


@kernel
def pack(lists: Candidates) -> Floats:
    """Trimmed lists as one array. A row is its bound, its scores, and the bits of its rows."""
    packed = np.full((len(lists.counts), 1 + 2 * lists.most), np.inf, np.float32)
    bits = packed.view(np.int32)
    for i in range(len(packed)):
        trim(lists, i)
        packed[i, 0] = lists.bounds[i]
        for position in range(lists.counts[i]):
            packed[i, 1 + position] = lists.scores[i, position]
            bits[i, 1 + lists.most + position] = lists.rows[i, position]
    return packed


@kernel
def absorb(lists: Candidates, first: int, packed: Floats) -> None:
    """Merge packed lists, found among other rows, into the lists from `first` on."""
    bits = packed.view(np.int32)
    for line in range(len(packed)):
        i = first + line
        lists.bounds[i] = min(lists.bounds[i], packed[line, 0])
        for position in range(lists.most):
            score = packed[line, 1 + position]
            lists.scores[i, lists.counts[i]] = score
            lists.rows[i, lists.counts[i]] = bits[line, 1 + lists.most + position]
            lists.counts[i] += score < lists.bounds[i]
        if lists.counts[i] > lists.most:
            trim(lists, i)


def empty_packed(k: int, bounds: Floats) -> Floats:
    packed = np.full((len(bounds), 1 + 2 * list_size(k)), np.inf, np.float32)
    packed[:, 0] = bounds
    return packed


@kernel
def keep_distinct(packed: Floats, lines: Ints, found: Candidates) -> None:
    """Merge lists into the packed ones at these lines, which may hold some of the same rows."""
    bits, most = packed.view(np.int32), found.most
    scores, rows, counts = found[:3]
    for i, line in enumerate(lines):
        if counts[i] > scores.shape[1] - most:
            trim(found, i)
        kept, count = bits[line, 1 + most :], 0
        n_kept = _count_below(packed[line, 1 : 1 + most], np.float32(np.inf))
        for position in range(counts[i]):
            row = rows[i, position]
            scores[i, count], rows[i, count] = scores[i, position], row
            count += not holds(kept[:n_kept], row)
        if count == 0 and found.bounds[i] == packed[line, 0]:
            continue
        for position in range(n_kept):
            scores[i, count + position] = packed[line, 1 + position]
            rows[i, count + position] = kept[position]
        counts[i] = count + n_kept
        trim(found, i)
        packed[line, 0] = found.bounds[i]
        for position in range(most):
            packed[line, 1 + position] = scores[i, position] if position < counts[i] else np.inf
            kept[position] = rows[i, position]


def unpack(packed: Floats) -> tuple[Ints, Floats]:
    """Each row's candidates, padded with -1, and its bound."""
    size = packed.shape[1] // 2
    listed = packed[:, 1 : 1 + size] < np.inf
    return np.where(listed, packed.view(np.int32)[:, 1 + size :], np.int32(-1)), packed[:, 0]
