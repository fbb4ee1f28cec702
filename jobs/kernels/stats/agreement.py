"""Comparing two graphs' curvatures and partitions."""

import numpy as np

from embedgeom.jobs.kernels.ties import is_constant
from embedgeom.jobs.kernels.types import Floats, Ints

_BINS = 30


def histogram_divergences(a: Floats, b: Floats) -> tuple[float, float]:
    """KL(a || b) and KL(b || a), on equal bins over the pooled range with half a count added."""
    if not len(a) or not len(b):
        return np.nan, np.nan
    pooled = np.concatenate([a, b])
    bins = np.zeros(len(pooled), np.int64)
    if not is_constant(pooled, scale=1.0):
        # Curvatures are often simple fractions, and rounding must not move one off a bin's edge.
        position = np.round((pooled - pooled.min()) / np.ptp(pooled) * _BINS, 9)
        bins = np.minimum(position.astype(np.int64), _BINS - 1)
    p, q = (
        (np.bincount(side, minlength=_BINS) + 0.5) / (len(side) + _BINS / 2)
        for side in np.split(bins, [len(a)])
    )
    return float(p @ np.log(p / q)), float(q @ np.log(q / p))


def curvature_correlation(a: Floats, b: Floats) -> float:
    """Pearson's r where both are known. NaN if either is constant."""
    known = ~(np.isnan(a) | np.isnan(b))
    if is_constant(a[known], scale=1.0) or is_constant(b[known], scale=1.0):
        return np.nan
    return float(np.corrcoef(a[known], b[known])[0, 1])


def adjusted_rand_index(a: Ints, b: Ints) -> float:
    """For two partitions, each numbered from 0."""

    def pairs_within(groups: Ints) -> int:
        sizes = np.unique_counts(groups).counts
        return int(sizes @ (sizes - 1)) // 2

    in_a, in_b = pairs_within(a), pairs_within(b)
    in_both = pairs_within(a.astype(np.int64) * (b.max() + 1) + b)
    if in_a == in_b == in_both:
        return 1.0
    by_chance = in_a * in_b / (len(a) * (len(a) - 1) // 2)
    return (in_both - by_chance) / ((in_a + in_b) / 2 - by_chance)
