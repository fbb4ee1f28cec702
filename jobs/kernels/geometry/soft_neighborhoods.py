"""Neighbourhoods with Gaussian weights, and their principal directions.

A hard cut at the k-th neighbour keeps a far point only if its noise is small. That ties noise to
place, which reads as curvature. A Gaussian weight is a product of one factor for each direction.
"""

import itertools
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, on_host, to_host
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor

# A variance below this share of a neighbourhood's whole variance is rounding.
ROUNDING = 1e-12

_RANK_BINS = 256

# Spare directions speed the iteration. Dropping them again is an eigenproblem, and a GPU solves
# those all at once only up to 32 x 32.
_SPARE_DIRECTIONS, _MOST_WITH_SPARES = 6, 32

_POWER_STEPS = 3
_BISECTIONS = 16
_SPACING_K = 30


class Members(NamedTuple):
    """For each anchor, a sample of the rows around it."""

    places: Tensor
    weights: Tensor
    """Each line sums to 1."""
    bandwidth: Tensor
    """The Gaussian's variance along one direction."""


class Neighborhoods(NamedTuple):
    offsets: Tensor
    """Anchors x members x width: about the weighted mean, with a weighted mean square of 1."""
    weights: Tensor
    bandwidth: Tensor
    """In the offsets' units."""
    unit: Tensor
    """The length that is 1 in the offsets."""
    mean: Tensor


class RankBins(NamedTuple):
    """Each anchor's sorted squared distances, in bins that widen with the rank."""

    squares: Floats
    counts: Ints


def rank(squares: Tensor) -> RankBins:
    """`squares` has a line for each anchor, which is infinite at the anchor itself."""
    xp = namespace(squares)
    edges = np.unique(np.geomspace(1, squares.shape[1], _RANK_BINS).round().astype(int)) - 1
    middles = xp.asarray((edges[:-1] + edges[1:] - 1) // 2)
    return RankBins(to_host(xp.sort(squares, axis=1)[:, middles]), np.diff(edges))


def bandwidths(ranked: RankBins, k: float) -> Floats:
    """The variances at which the weights' effective size, (sum w)^2 / sum w^2, is k."""
    gaps = ranked.squares - ranked.squares[:, :1]
    farthest = ranked.squares[:, -1]
    kth = ranked.squares[:, np.searchsorted(np.cumsum(ranked.counts), k)]
    low, high = np.log(1e-4 * np.maximum(kth, ROUNDING * farthest)), np.log(1e2 * farthest)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        weights = np.exp(np.maximum(gaps * (-0.5 * np.exp(-middle))[:, None], -300))
        is_wide = (weights @ ranked.counts) ** 2 > k * (weights**2 @ ranked.counts)
        low, high = np.where(is_wide, low, middle), np.where(is_wide, middle, high)
    variances: Floats = np.exp(high)
    return variances


def hollowness(squares: Floats) -> float:
    """How much wider the spacing gets midway between two anchors than at them.

    It is at most about 1 in a convex solid or a Gaussian. Anchor i must be row i.
    """
    k = min(_SPACING_K, squares.shape[1] // 4)
    spacing = np.partition(squares, k, axis=1)[:, k]
    ratios = []
    for first, second in itertools.combinations(range(len(squares)), 2):
        from_midpoint = (squares[first] + squares[second]) / 2 - squares[first, second] / 4
        ratios.append(np.partition(from_midpoint, k)[k] / np.sqrt(spacing[first] * spacing[second]))
    return float(np.sqrt(np.quantile(ratios, 0.95)))


def sample(squares: Tensor, bandwidth: Tensor, size: int, log_uniforms: Tensor) -> Members:
    """Priority sampling (Duffield, Lund and Thorup): sums over the sample are unbiased."""
    xp = namespace(squares)
    costs = squares * (0.5 / bandwidth[:, None])
    keys = costs + log_uniforms
    lines = xp.arange(len(keys))[:, None]
    best = xp.argpartition(keys, size, axis=1)[:, : size + 1]
    best = best[lines, xp.argsort(keys[lines, best], axis=1)]
    costs = xp.minimum(costs[lines, best[:, :-1]], keys[lines, best[:, -1:]])
    weights = xp.exp(xp.maximum(costs.min(axis=1, keepdims=True) - costs, -300))
    return Members(best[:, :-1], weights / weights.sum(axis=1, keepdims=True), bandwidth)


def around(points: Tensor, members: Members, log_map: bool) -> Neighborhoods:
    """`points` holds the members' rows, and is overwritten.

    Under `log_map` they lie on a sphere about the origin, and are laid out in its tangent plane.
    """
    xp, weights = namespace(points), members.weights
    mean = weights[:, None, :] @ points
    points -= mean
    if log_map:
        reach = xp.sqrt(xp.maximum(squared_lengths(mean), ROUNDING))[:, :, None]
        pole = mean / reach
        along = points @ xp.swapaxes(pole, 1, 2)
        points -= along * pole
        across, height = xp.sqrt(squared_lengths(points))[:, :, None], along + reach
        points *= xp.arctan2(across, height) * xp.hypot(across, height) / xp.maximum(across, 1e-100)
        points -= weights[:, None, :] @ points
    variance = xp.maximum(xp.sum(weights * squared_lengths(points), axis=1), 1e-100)
    unit = xp.sqrt(variance)
    points *= 1 / unit[:, None, None]
    return Neighborhoods(points, weights, members.bandwidth / variance, unit, mean[:, 0])


def squared_lengths(vectors: Tensor) -> Tensor:
    # CuPy's einsum would make a matrix product of each vector.
    if on_host(vectors):
        return np.einsum("...i,...i->...", vectors, vectors)
    return (vectors * vectors).sum(axis=-1)


def scatter(near: Neighborhoods) -> Tensor:
    """The smallest matrices whose eigenvalues are the neighbourhoods' variances."""
    xp = namespace(near.offsets)
    scaled = near.offsets * xp.sqrt(near.weights)[:, :, None]
    if scaled.shape[1] > scaled.shape[2]:
        scaled = xp.swapaxes(scaled, 1, 2)
    return scaled @ xp.swapaxes(scaled, 1, 2)


def participation_ratios(near: Neighborhoods, scatters: Tensor) -> Tensor:
    """(sum l)^2 / sum l^2 of the spectra, less what a finite sample adds to the second sum."""
    xp = namespace(scatters)
    repeats = xp.sum(near.weights**2, axis=1)
    own = xp.sum((near.weights * squared_lengths(near.offsets)) ** 2, axis=1) + repeats**2
    return (1 - repeats) / xp.maximum(xp.sum(scatters**2, axis=(1, 2)) - own, ROUNDING)


def unimodality(near: Neighborhoods) -> Tensor:
    """Kurtosis less squared skewness, along the first direction: 3 if Gaussian, 1 if two points."""
    xp = namespace(near.offsets)
    t = (principal_directions(near, 1) @ xp.swapaxes(near.offsets, 1, 2))[:, 0]
    second, third, fourth = (xp.sum(near.weights * t**power, axis=1) for power in (2, 3, 4))
    return (fourth * second - third**2) / xp.maximum(second, ROUNDING) ** 3


def principal_directions(near: Neighborhoods, count: int) -> Tensor:
    """Anchors x count x width, by subspace iteration. A direction with no variance is zero.

    It starts from the members themselves, so the result turns with the rows.
    """
    xp = namespace(near.offsets)
    roots = xp.sqrt(near.weights)[:, None, :]
    has_spares = count + _SPARE_DIRECTIONS <= _MOST_WITH_SPARES
    directions = near.offsets[:, : count + has_spares * _SPARE_DIRECTIONS]
    for _ in range(_POWER_STEPS):
        scores = directions @ xp.swapaxes(near.offsets, 1, 2) * roots
        directions = (_orthonormal(scores) * roots) @ near.offsets
    if not has_spares:
        return _orthonormal(directions)
    squares, turns = xp.linalg.eigh(directions @ xp.swapaxes(directions, 1, 2))
    turns = turns / xp.sqrt(xp.where(squares > ROUNDING, squares, np.inf))[:, None, :]
    return xp.ascontiguousarray(xp.swapaxes(turns, 1, 2)[:, ::-1][:, :count]) @ directions


def _orthonormal(rows: Tensor) -> Tensor:
    """Rows with the same span, by Cholesky's factor. One that adds nothing to it fades."""
    xp = namespace(rows)
    gram = rows @ xp.swapaxes(rows, 1, 2)
    ridge = ROUNDING * xp.maximum(gram.max(axis=(1, 2), keepdims=True), ROUNDING)
    return xp.linalg.inv(xp.linalg.cholesky(gram + ridge * xp.eye(gram.shape[1]))) @ rows
