"""Curvature from a quadratic fit to each point's neighbours.

Everything follows from the k x k Gram matrix of a point's offsets, so the width of the space
costs one matrix product and no more.
"""

import math
from typing import Literal

from embedgeom.jobs.kernels.arrays import namespace
from embedgeom.jobs.kernels.linalg.small_matrices import eigen, offset_grams, solve_with_diagonal
from embedgeom.jobs.kernels.types import Tensor

Tangent = Literal["centered", "point"]
Form = Literal["shape", "paper"]

# A Gram matrix of unit-sized offsets cannot tell a smaller variance from rounding.
_ROUNDING = 1e-13


def point_curvatures(
    values: Tensor, where: Tensor, scale: float, m: int, ridge: float, tangent: Tangent, form: Form
) -> Tensor:
    """Three columns: mean curvature, log10 of the Gaussian curvature's size, and the fit's R2.

    `where[i]` holds the rows of `values` that are point i and then its k neighbours. `scale`
    brings the values near 1. A flat neighbourhood has mean curvature 0, and NaN for the rest.
    """
    xp = namespace(values)
    grams = offset_grams(values, where, scale)
    mean_squares = xp.einsum("bii->b", grams) / grams.shape[1]
    grams *= 1 / mean_squares[:, None, None]
    frame = _frame_about_mean if tangent == "centered" else _frame_about_point
    coordinates, heights = frame(grams, m)
    is_flat = xp.mean(heights**2, axis=1) < _ROUNDING
    shape, misses = _fit_quadratic(coordinates, heights, ridge, form)

    curvature_unit = scale / xp.sqrt(mean_squares)
    mean = xp.abs(xp.einsum("bii->b", shape)) / m * curvature_unit
    gauss = xp.linalg.slogdet(shape)[1] / math.log(10) + m * xp.log10(curvature_unit)
    fit = 1 - xp.mean(misses**2, axis=1) / xp.maximum(xp.var(heights, axis=1), _ROUNDING)
    flat = xp.asarray([0.0, math.nan, math.nan])
    return xp.where(is_flat[:, None], flat, xp.stack([mean, gauss, fit], axis=1))


def _frame_about_point(grams: Tensor, m: int) -> tuple[Tensor, Tensor]:
    xp = namespace(grams)
    variances, directions = eigen(grams)
    scaled = directions[:, : m + 1] * xp.sqrt(xp.maximum(variances[:, : m + 1, None], 0))
    return scaled[:, :m], scaled[:, m]


def _frame_about_mean(grams: Tensor, m: int) -> tuple[Tensor, Tensor]:
    """The offsets' m x k tangent coordinates, and their heights along the leading normal."""
    xp = namespace(grams)
    k = grams.shape[1]
    row_means = grams @ xp.full(k, 1 / k)
    grand_mean = row_means.mean(axis=1)
    # Centring, less a constant that puts the all-ones direction last, apart from other zeros.
    shifts = row_means - (grand_mean[:, None] - 1 / k) / 2
    grams -= shifts[:, :, None]
    grams -= shifts[:, None, :]
    variances, directions = eigen(grams)
    variances, directions = xp.maximum(variances[:, :-1], 0), directions[:, :-1]
    overlaps = (directions @ row_means[:, :, None])[:, :, 0]

    spreads = xp.sqrt(variances[:, :m])
    mean_offset = overlaps[:, :m] / xp.where(variances[:, :m] > _ROUNDING * k, spreads, math.inf)
    coordinates = directions[:, :m] * spreads[:, :, None] + mean_offset[:, :, None]

    # Among the other directions and the all-ones one, the residuals' Gram matrix is an arrowhead.
    corner = k * (grand_mean - xp.sum(mean_offset**2, axis=1))
    weights, ones = _leading_axis(variances[:, m:], math.sqrt(k) * overlaps[:, m:], corner)
    heights = (weights[:, None, :] @ directions[:, m:])[:, 0] + ones[:, None] / math.sqrt(k)
    return coordinates, heights


def _leading_axis(diagonal: Tensor, arrow: Tensor, corner: Tensor) -> tuple[Tensor, Tensor]:
    """The top eigenvector of [[diag(diagonal), arrow], [arrow', corner]], times its value's root.

    The value exceeds diagonal[0] by the root of a rising, concave function, which Newton's method
    approaches from below. It starts at the best of the 2 x 2 submatrices' values.
    """
    xp = namespace(diagonal)
    arrow = xp.copysign(xp.maximum(xp.abs(arrow), 1e-30), arrow)
    gaps = diagonal[:, :1] - diagonal
    lead = (diagonal - corner[:, None]) / 2
    reach = xp.sqrt(lead**2 + arrow**2) + xp.abs(lead)
    excess = xp.max(xp.where(lead > 0, arrow**2 / reach, reach) - gaps, axis=1)
    for _ in range(60):
        ratios = arrow / (excess[:, None] + gaps)
        norms = 1 + xp.sum(ratios**2, axis=1)
        advance = (xp.sum(ratios * arrow, axis=1) - (diagonal[:, 0] - corner) - excess) / norms
        if not bool(xp.any(advance > 1e-13 * excess)):
            break
        excess = excess + xp.maximum(advance, 0)
    length = xp.sqrt((diagonal[:, 0] + excess) / norms)
    return ratios * length[:, None], length


def _fit_quadratic(
    coordinates: Tensor, heights: Tensor, ridge: float, form: Form
) -> tuple[Tensor, Tensor]:
    """The shape operator and the leave-one-out errors, by ridge regression in its dual form."""
    xp = namespace(coordinates)
    by_neighbor = xp.swapaxes(coordinates, 1, 2)
    similarity = by_neighbor @ coordinates
    similarity *= similarity
    if form == "paper":
        # One coefficient for each product t_a t_b with a <= b.
        similarity = (similarity + by_neighbor**2 @ coordinates**2) / 2
    weights, inverse_diagonal = solve_with_diagonal(similarity, ridge, heights)
    shape = (coordinates * weights[:, None, :]) @ by_neighbor
    return shape if form == "paper" else 2 * shape, weights / inverse_diagonal
