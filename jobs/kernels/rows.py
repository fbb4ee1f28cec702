"""Preparing rows: checks, normalisation, fingerprints and sums by label."""

from collections.abc import Sequence

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel, vector_kernel
from embedgeom.jobs.kernels.types import Floats, Ints, Mask

ColumnMoments = tuple[int, Floats, Floats]
"""The count of rows, and each column's mean and standard deviation."""

# Sums of larger values could overflow. In practice they are a marker for "missing".
_INFINITE = np.float64(1e290)


def as_floats(rows: Floats) -> Floats:
    """Contiguous float32 where the dtype always fits in it, and float64 otherwise."""
    return np.ascontiguousarray(rows, np.float32 if np.can_cast(rows.dtype, "f4") else np.float64)


@kernel
def invalid_rows(rows: Floats) -> tuple[Mask, Mask]:
    """Which rows hold NaN or what counts as infinity, and which are all zero."""
    not_finite, zero = np.empty(len(rows), np.bool_), np.empty(len(rows), np.bool_)
    for i in range(len(rows)):
        all_finite, all_zero = True, True
        for j in range(rows.shape[1]):
            all_finite &= abs(rows[i, j]) < _INFINITE
            all_zero &= rows[i, j] == 0
        not_finite[i], zero[i] = not all_finite, all_zero
    return not_finite, zero


def unit_rows(rows: Floats) -> Floats:
    """Rows scaled to length 1, in float64. A zero row stays zero."""
    scaled = np.empty(rows.shape)
    _scale_to_unit(as_floats(rows), scaled)
    return scaled


@vector_kernel
def _scale_to_unit(rows: Floats, out: Floats) -> None:
    for i in range(len(rows)):
        length = copy_measurably(rows, i, out, i)
        for j in range(rows.shape[1]):
            out[i, j] /= length


@vector_kernel
def copy_measurably(rows: Floats, i: int, out: Floats, line: int) -> float:
    """Copy a row in float64, at a scale at which it has a length. Returns that, or 1 for zeros."""
    squares = 0.0
    for j in range(rows.shape[1]):
        out[line, j] = value = np.float64(rows[i, j])
        squares += value * value
    if not 1e-280 < squares < 1e280:
        # The squares have overflowed or underflowed.
        largest = squares = 0.0
        for j in range(rows.shape[1]):
            largest = max(largest, abs(out[line, j]))
        if largest == 0:
            return 1.0
        for j in range(rows.shape[1]):
            out[line, j] /= largest
            squares += out[line, j] * out[line, j]
    return float(np.sqrt(squares))


@vector_kernel
def offset_rows(values: Floats, where: Ints, centre: Floats, scale: float, out: Floats) -> Floats:
    """Fill `out` with `(values[where] - centre) * scale`, and return their squared lengths."""
    squares = np.empty(len(where))
    for i, row in enumerate(where):
        total = 0.0
        for j in range(values.shape[1]):
            value = (values[row, j] - centre[j]) * scale
            out[i, j] = value
            total += value * value
        squares[i] = total
    return squares


def fingerprints(rows: Floats) -> tuple[Ints, float]:
    """A 64-bit hash of each row, and the largest size of any value."""
    words = rows.view(f"u{rows.itemsize}")
    # Without their signs, floats sort as their bits do, and only an integer maximum vectorises.
    hashes, largest = _hash_rows(words, np.uint64(np.iinfo(words.dtype).max >> 1))
    return hashes, float(words.dtype.type(largest).view(rows.dtype))


@kernel
def _hash_rows(words: Ints, unsigned: np.uint64) -> tuple[Ints, np.uint64]:
    # SplitMix64's mixer on each word and its position. Summing the mixed words vectorises.
    hashes, largest = np.empty(len(words), np.uint64), np.uint64(0)
    for i in range(len(words)):
        total = np.uint64(0)
        for j in range(words.shape[1]):
            word = np.uint64(words[i, j])
            largest = max(largest, word & unsigned)
            z = word + np.uint64(j + 1) * np.uint64(0x9E3779B97F4A7C15)
            z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            total += z ^ (z >> np.uint64(31))
        hashes[i] = total
    return hashes, largest


@kernel
def find_in_order(old: Ints, new: Ints) -> Ints:
    """Rising positions at which `new` holds all of `old`. Shorter than `old` if there are none."""
    positions = np.empty(len(old), np.int64)
    found = 0
    for position in range(len(new)):
        if found < len(old) and new[position] == old[found]:
            positions[found] = position
            found += 1
    return positions[:found]


@kernel
def add_by_label(rows: Floats, codes: Ints, sums: Floats) -> None:
    """Add each row to the line of `sums` that its code names. Code -1 is no label."""
    for i in range(len(rows)):
        code = codes[i]
        if code >= 0:
            for j in range(rows.shape[1]):
                sums[code, j] += rows[i, j]


def column_moments(rows: Floats) -> ColumnMoments:
    # Offsets from the first row make a constant column's spread exactly zero.
    offsets = rows.astype(np.float64) - rows[0]
    shift = offsets.mean(axis=0)
    offsets -= shift
    size = np.abs(offsets).max(axis=0)
    spread = size * np.sqrt(np.mean((offsets / np.where(size > 0, size, 1)) ** 2, axis=0))
    return len(rows), rows[0] + shift, spread


def merge_moments(blocks: Sequence[ColumnMoments]) -> ColumnMoments:
    count, mean, spread = blocks[0]
    for added, other_mean, other_spread in blocks[1:]:
        share, gap = added / (count + added), other_mean - mean
        within = np.hypot(spread * np.sqrt(1 - share), other_spread * np.sqrt(share))
        spread = np.hypot(within, gap * np.sqrt(share * (1 - share)))
        count, mean = count + added, mean + share * gap
    return count, mean, spread


def standardise(rows: Floats, moments: ColumnMoments) -> Floats:
    """Columns of mean 0 and spread 1. One that is constant but for rounding becomes 0."""
    _, mean, spread = moments
    scores: Floats = (rows - mean) / np.where(spread > 1e-15 * np.abs(mean), spread, np.inf)
    return scores
