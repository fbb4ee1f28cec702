"""Measures of two spaces' likeness, and their errors when only some units are measured."""

import math

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, to_host
from embedgeom.jobs.kernels.compiled import vector_kernel
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor

# A smaller cosine distance is rounding.
_ROUNDING = 1e-13


def mean_and_error(values: Floats, share: float) -> tuple[float, float]:
    """The mean of those that are not NaN, and its error if they are this share of all."""
    known = values[~np.isnan(values)]
    if not len(known):
        return math.nan, math.nan
    variance = 0.0 if share == 1 else known.var(ddof=1) if len(known) > 1 else math.nan
    return float(known.mean()), math.sqrt(variance / len(known) * (1 - share))


def distance_correlation(groups: Floats, share: float) -> tuple[float, float]:
    """From each random group's estimate of the centred products ab, aa and bb; and its error."""
    ab, aa, bb = groups.mean(axis=0)
    if min(aa, bb) <= 0:
        return math.nan, math.nan
    square = float(np.clip(ab / math.sqrt(aa * bb), 0, 1))
    influence = groups @ [1 / math.sqrt(aa * bb), -square / aa / 2, -square / bb / 2]
    error = mean_and_error(influence, share)[1]
    # Unlike the root's slope, this stays finite near 0.
    spread = math.sqrt(square + error) - math.sqrt(max(square - error, 0))
    return math.sqrt(square), spread / 2


@vector_kernel
def cosine_distances(values: Floats, where: Ints, scale: float) -> Floats:
    """From the row in each line's first column to those in its others. A zero row is 1 from all."""
    distances = np.empty((len(where), where.shape[1] - 1))
    for i in range(len(where)):
        own = values[where[i, 0]].astype(np.float64) * scale
        length = math.sqrt((own * own).sum())
        for at in range(distances.shape[1]):
            other, product, squares = values[where[i, at + 1]], 0.0, 0.0
            for j in range(len(own)):
                value = other[j] * scale
                product += own[j] * value
                squares += value * value
            lengths = length * math.sqrt(squares)
            distances[i, at] = 1 - product / lengths if lengths > 0 else 1.0
    return distances


def second_order_cosines(a: Floats, b: Floats, listed: Ints) -> Floats:
    """The cosine of each unit's distances in a and b to the sorted units `listed`, each once.

    NaN where all of one space's are 0.
    """
    is_new = np.diff(listed, axis=1, prepend=-1) != 0
    a, b = (np.where(is_new & (each > _ROUNDING), each, 0) for each in (a, b))
    ab, aa, bb = (np.einsum("ij,ij->i", x, y) for x, y in ((a, b), (a, a), (b, b)))
    cosines: Floats = np.minimum(ab / np.sqrt(np.where(aa * bb > 0, aa * bb, np.nan)), 1)
    return cosines


def leading_axes(xx: Tensor, variance: float) -> Tensor:
    """The fewest principal axes with this share of the variance, scaled to sums of squares of 1."""
    xp = namespace(xx)
    values, axes = xp.linalg.eigh(xx)
    held = np.cumsum(to_host(values)[::-1])
    first = len(held) - 1 - int(np.argmax(held >= (variance - 1e-12) * held[-1]))
    return axes[:, first:] / xp.sqrt(values[first:])


def mean_correlation(cross: Tensor) -> float:
    """The mean canonical correlation, from the products of two sets of orthonormal columns."""
    return min(float(namespace(cross).linalg.svd(cross, compute_uv=False).mean()), 1.0)
