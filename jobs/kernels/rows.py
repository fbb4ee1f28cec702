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


def invalid_rows(rows: Floats) -> tuple[Mask, Mask]:
    """Which rows hold NaN or what counts as infinity, and which are all zero."""
    high, low = rows.max(axis=1), rows.min(axis=1)
    return ~((high < _INFINITE) & (low > -_INFINITE)), (high == 0) & (low == 0)


def unit_rows(rows: Floats) -> Floats:
    """Rows scaled to length 1, in float64. A zero row stays zero."""
    scaled = rows.astype(np.float64)
    _scale_to_unit(scaled)
    return scaled


@vector_kernel
def _scale_to_unit(rows: Floats) -> None:
    for row in rows:
        squares = 0.0
        for j in range(len(row)):
            squares += row[j] * row[j]
        if not 1e-280 < squares < 1e280:
            # The squares have overflowed or underflowed.
            largest = np.abs(row).max()
            if largest == 0:
                continue
            squares = 0.0
            for j in range(len(row)):
                row[j] /= largest
                squares += row[j] * row[j]
        length = np.sqrt(squares)
        for j in range(len(row)):
            row[j] /= length


def fingerprints(rows: Floats) -> tuple[Ints, float]:
    """A 64-bit hash of each row, and the largest size of any value."""
    words = rows.view(f"u{rows.itemsize}")
    return _hash_rows(words), float(max(rows.max(initial=0), -rows.min(initial=0)))


@kernel
def _hash_rows(words: Ints) -> Ints:
    # SplitMix64's mixer on each word and its position. Summing the mixed words vectorises.
    hashes = np.empty(len(words), np.uint64)
    for i in range(len(words)):
        total = np.uint64(0)
        for j in range(words.shape[1]):
            z = np.uint64(words[i, j]) + np.uint64(j + 1) * np.uint64(0x9E3779B97F4A7C15)
            z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            total += z ^ (z >> np.uint64(31))
        hashes[i] = total
    return hashes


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


def sums_by_label(rows: Floats, codes: Ints) -> tuple[Ints, Floats]:
    """The labels that occur, and the float64 sum of each one's rows. Code -1 is no label."""
    from scipy.sparse import csr_array

    labelled = np.flatnonzero(codes >= 0)
    present, position = np.unique(codes[labelled], return_inverse=True)
    members = csr_array((np.ones(len(labelled)), (position, labelled)), (len(present), len(rows)))
    return present, members @ rows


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
