"""Maximum mean discrepancy with a Gaussian kernel (Gretton and others, 2012)."""

from itertools import pairwise

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, to_host
from embedgeom.jobs.kernels.types import Floats, Ints, Mask, Tensor

_STRIP_ROWS = 256

# Float32 resolves the median squared distance only if it is this share of the usual squared length.
_RESOLVED = 1e-2
_ROUNDING = 1e-13


def shuffled_sides(groups: Ints, n_first: int, count: int, rng: np.random.Generator) -> Mask:
    """Which rows are on the first side: a column for the truth, and one for each shuffle.

    Rows of one group stay together.
    """
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    truth = firsts < n_first
    shuffles = rng.permuted(np.tile(truth, (count, 1)), axis=1)
    return np.vstack([truth, shuffles]).T[places]


def squared_mmd(rows: Tensor, sides: Mask) -> Floats:
    """The unbiased estimate for each column of `sides`. `rows` are centred, and near 1."""
    xp = namespace(rows)
    strips = _kernel_strips(rows)
    if not strips:
        return np.zeros(sides.shape[1])
    m = sides.sum(axis=0)
    n = len(sides) - m
    # Weights that sum to 0 make the terms cancel before they round.
    weights = np.where(sides, 1 / m, -1 / n)
    rounded = xp.asarray(weights, strips[0].dtype)
    quadratic, row_sums, start = xp.zeros(len(m)), xp.zeros(len(sides)), 0
    for strip in strips:
        own = slice(start, start + len(strip))
        quadratic += (rounded[own] * (strip @ rounded[start:])).sum(axis=0, dtype=float)
        row_sums[own] += strip.sum(axis=1)
        row_sums[start:] += strip.sum(axis=0)
        start = own.stop
    # The three sums of kernels within and across the sides follow from these.
    sums = to_host(row_sums)
    first = sums @ sides
    second = sums.sum() - first
    across = (first / m**2 + second / n**2 - 2 * to_host(quadratic)) / (1 / m + 1 / n) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        within = (first - across) / (m * (m - 1)) + (second - across) / (n * (n - 1))
    return np.asarray(within - 2 * across / (m * n))


def _kernel_strips(rows: Tensor) -> list[Tensor]:
    """The kernel matrix above its diagonal, less a constant. None if all rows are one point."""
    xp = namespace(rows)
    size = float(xp.vdot(rows, rows)) / len(rows)
    strips = _squared_distances(rows.astype(np.float32))
    if (median := _median_above(strips, -np.inf)) < _RESOLVED * size:
        del strips
        strips = _squared_distances(rows)
        median = _median_above(strips, -np.inf)
        if median < _ROUNDING * size:  # Most pairs are copies, and the rest set the scale.
            median = _median_above(strips, _ROUNDING * size)
    if not median > 0:
        return []
    for strip in strips:
        strip *= -0.5 / median
        xp.exp(strip, out=strip)
        # No estimate changes, and sums of values near 0 round less.
        strip -= 0.6
        strip[:, : len(strip)] *= xp.asarray(~np.tri(len(strip), dtype=bool))
    return strips


def _squared_distances(rows: Tensor) -> list[Tensor]:
    """Strips of the matrix of squared distances, each from the diagonal to the right."""
    xp = namespace(rows)
    squares, ones = xp.einsum("ij,ij->i", rows, rows)[:, None], xp.ones((len(rows), 1), rows.dtype)
    left, right = xp.hstack([-2 * rows, squares, ones]), xp.hstack([rows, ones, squares])
    bounds = pairwise([*range(0, len(rows), _STRIP_ROWS), len(rows)])
    return [left[start:stop] @ right[start:].T for start, stop in bounds]


def _median_above(strips: list[Tensor], least: float) -> float:
    """The square of the median distance, among pairs whose square is above `least`."""
    xp, parts = namespace(strips[0]), []
    for strip in strips:
        above = xp.asarray(~np.tri(len(strip), dtype=bool))
        parts += [strip[:, : len(strip)][above], strip[:, len(strip) :].ravel()]
    values = xp.concatenate(parts)
    values = values if least == -np.inf else values[values > least]
    if not len(values):
        return 0.0
    values.partition(middle := len(values) // 2)
    upper, lower = float(values[middle]), float(values[: middle + len(values) % 2].max())
    return float(np.sqrt(np.maximum([lower, upper], 0)).mean() ** 2)
