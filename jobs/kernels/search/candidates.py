"""Candidate neighbours from low-precision products.

A pair's score is a lower bound on its squared distance, with all rounding allowed for. Each row
keeps a bound, and lists every row that scores below it. So a row whose k-th exact distance turns
out to be under its bound has missed nothing, and any other row knows that it may have.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.search.selection import (
    bit_count,
    count_below,
    cut,
    empty_scores,
    word_below,
)
from embedgeom.jobs.kernels.search.tiles import SMALL_TILE, TILE, Panel, float_scores, tile_corners
from embedgeom.jobs.kernels.simd.instructions import (
    UNDERFLOW,
    WORD_BITS,
    bit,
    inlined,
    lowest_bit,
    scores_below,
    without_lowest_bit,
)
from embedgeom.jobs.kernels.simd.integer_products import fill_tile
from embedgeom.jobs.kernels.simd.lanes import prefetch
from embedgeom.jobs.kernels.types import Floats, Ints

# Hits are gathered and then listed, in two loops with few branches to mispredict.
_HITS_AT_ONCE = 512
_COLUMN_BITS = 16

# How many lists ahead to ask memory for.
_AHEAD = 4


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
        empty_scores(n_rows, capacity),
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
    buffer, hits = np.empty(TILE * TILE, np.float32), _room_for_hits()
    for i, j in tile_corners(a, b).tolist():
        tile = float_scores(a, i, b, j, buffer)
        shape = _shape(len(a.rows) - i, len(b.rows) - j, TILE)
        _offer(tile, shape, i, j, a.rows, b.rows, for_a, for_b, a is b and i == j, hits)


@kernel
def _scan_integers(
    a: Panel, b: Panel, corners: Ints, for_a: Candidates, for_b: Candidates, is_same: bool
) -> None:
    # Small enough to be compared while it is still in the cache.
    tile, hits = np.empty((SMALL_TILE, SMALL_TILE), np.float32), _room_for_hits()
    for corner in corners:
        for i in range(corner[0], min(corner[0] + TILE, len(a.floors)), SMALL_TILE):
            for j in range(corner[1], min(corner[1] + TILE, len(b.floors)), SMALL_TILE):
                if i <= j or not is_same:
                    shape = _shape(len(a.rows) - i, len(b.rows) - j, SMALL_TILE)
                    fill_tile(tile, shape, a, i, b, j)
                    is_mirrored = is_same and i == j
                    _offer(tile, shape, i, j, a.rows, b.rows, for_a, for_b, is_mirrored, hits)


@kernel
def _shape(n_lines: int, n_columns: int, size: int) -> tuple[int, int]:
    """The part of a tile that holds these, in whole words of columns."""
    return min(n_lines, size), min((n_columns + WORD_BITS - 1) & -WORD_BITS, size)


@kernel
def _room_for_hits() -> Ints:
    return np.empty((2, _HITS_AT_ONCE + TILE + WORD_BITS), np.uint32)


@kernel
def _offer(
    tile: Floats,
    shape: tuple[int, int],
    first_a: int,
    first_b: int,
    rows_a: Ints,
    rows_b: Ints,
    for_a: Candidates,
    for_b: Candidates,
    is_mirrored: bool,
    hits: Ints,
) -> None:
    bounds_a, bounds_b, hits_a, hits_b = for_a.bounds, for_b.bounds, hits[0], hits[1]
    n_a = n_b = 0
    for line in range(shape[0]):
        if is_mirrored:
            tile[line, line] = np.inf
        for start in range(0, shape[1], WORD_BITS):
            place = line << _COLUMN_BITS | start
            word_a = scores_below(tile, (line, start), bounds_a[first_a + line], 0)
            word_b = scores_below(tile, (line, start), bounds_b, first_b + start)
            if word_a:
                n_a = _gather(hits_a, n_a, word_a, place)
            if word_b and not is_mirrored:
                n_b = _gather(hits_b, n_b, word_b, place)
        if n_a + n_b > _HITS_AT_ONCE or line == shape[0] - 1:
            _list(tile, hits_a[:n_a], False, for_a, first_a, rows_b[first_b:])
            _list(tile, hits_b[:n_b], True, for_b, first_b, rows_a[first_a:])
            n_a = n_b = 0


@inlined
def _gather(hits: Ints, count: int, word: int, place: int) -> int:
    """Append the place of each bit. What is written past the last is overwritten later."""
    end: int = count + bit_count(word)
    while count < end:
        for offset in range(4):
            hits[np.uint64(count + offset)] = place + lowest_bit(word | bit(-1))
            word = without_lowest_bit(word)
        count += 4
    return end


@inlined
def _list(
    tile: Floats, hits: Ints, is_by_column: bool, lists: Candidates, first: int, others: Ints
) -> None:
    scores, rows, counts, bounds = lists[:4]
    for at in range(len(hits)):
        line = np.uint64(hits[at] >> _COLUMN_BITS)
        column = np.uint64(hits[at] & ((1 << _COLUMN_BITS) - 1))
        own, other = (column, line) if is_by_column else (line, column)
        i, score = np.uint64(first) + own, tile[line, column]
        count = np.uint64(counts[i])
        scores[i, count], rows[i, count] = score, others[other]
        # The bound may have dropped since the comparison.
        counts[i] += score < bounds[i]
        if counts[i] == scores.shape[1]:
            trim(lists, int(i))


@inlined
def trim(lists: Candidates, i: int) -> None:
    """Cut list i down to size, and lower its bound to match."""
    scores, rows = lists.scores[i, : lists.counts[i]], lists.rows[i]
    bound = lists.bounds[i]
    if count_below(scores, bound) > lists.most:
        bound = min(bound, cut(scores, lists.fewest, lists.most))
    kept = np.uint64(0)
    for start in range(0, len(scores), WORD_BITS):
        word = word_below(scores, start, bound)
        while word:
            position = np.uint64(start + lowest_bit(word))
            scores[kept], rows[kept] = scores[position], rows[position]
            word, kept = without_lowest_bit(word), kept + np.uint64(1)
    lists.counts[i], lists.bounds[i] = kept, bound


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
def keep_distinct(packed: Floats, lines: Ints, found: Candidates, listers: Ints) -> None:
    """Merge lists into the packed ones at these lines, which may hold some of the same rows.

    `listers` has, for each row, a line that lists it or has dropped it. It starts at -1.
    """
    bits, most = packed.view(np.int32), found.most
    scores, rows, counts, bounds = found[:4]
    for i, line in enumerate(lines):
        if i + _AHEAD < len(lines) and counts[i + _AHEAD]:
            for column in range(0, packed.shape[1], 16):
                prefetch(packed, (lines[i + _AHEAD], column))
        if counts[i] == 0 and bounds[i] == packed[line, 0]:
            continue
        if counts[i] > scores.shape[1] - most:
            trim(found, i)
        kept_scores, kept_rows = packed[line, 1 : 1 + most], bits[line, 1 + most :]
        n_kept = count = 0
        while n_kept < most and kept_scores[n_kept] < np.inf:
            listers[np.uint32(kept_rows[n_kept])] = line
            n_kept += 1
        for position in range(counts[i]):
            row = rows[i, position]
            scores[i, np.uint64(count)], rows[i, np.uint64(count)] = scores[i, position], row
            count += listers[np.uint32(row)] != line
        if n_kept + count > most or bounds[i] < packed[line, 0]:
            _copy(kept_scores, kept_rows, scores[i, count:], rows[i, count:], n_kept)
            counts[i] = count + n_kept
            trim(found, i)
            packed[line, 0], n_kept, count = bounds[i], 0, counts[i]
            kept_scores[count:] = np.inf
        _copy(scores[i], rows[i], kept_scores[n_kept:], kept_rows[n_kept:], count)


@inlined
def _copy(scores: Floats, rows: Ints, to_scores: Floats, to_rows: Ints, count: int) -> None:
    for position in range(count):
        to_scores[position] = scores[position]
    for position in range(count):
        to_rows[position] = rows[position]


def unpack(packed: Floats) -> tuple[Ints, Floats]:
    """Each row's candidates, padded with -1, and its bound."""
    size = packed.shape[1] // 2
    listed = packed[:, 1 : 1 + size] < np.inf
    return np.where(listed, packed.view(np.int32)[:, 1 + size :], np.int32(-1)), packed[:, 0]
