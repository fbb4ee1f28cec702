"""Neighbourhoods with Gaussian weights, and their principal directions.

A hard cut at the k-th neighbour keeps a far point only if its noise is small. That ties noise to
place, which reads as curvature. A Gaussian weight is a product of one factor for each direction.
"""

import itertools
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, on_host, to_host
from embedgeom.jobs.kernels.compiled import kernel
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


class Residuals(NamedTuple):
    """Of a regression whose coefficients are vectors."""

    gram: Tensor
    """The coefficients' inner products."""
    squares: Tensor
    """Each member's squared residual."""
    along: Tensor
    """Its product with a blend of the coefficients."""


class Neighborhoods(NamedTuple):
    offsets: Tensor
    """Anchors x members x width: about the weighted mean, with a weighted mean square of 1."""
    weights: Tensor
    bandwidth: Tensor
    """In the offsets' units."""
    unit: Tensor
    """The length that is 1 in the offsets."""
    mean: Tensor

    def coordinates(self, count: int) -> Tensor:
        """Anchors x members x count, along the leading principal directions."""
        return self.offsets @ principal_directions(self, count).swapaxes(1, 2)

    def regress(self, terms: Tensor, solver: Tensor, blend: Tensor) -> Residuals:
        """Fit the offsets as `terms @ coefficients`, which are `solver @ offsets`."""
        coefficients = solver @ self.offsets
        residuals = terms @ coefficients
        residuals -= self.offsets
        return Residuals(
            coefficients @ coefficients.swapaxes(1, 2),
            squared_lengths(residuals),
            (residuals @ (blend[None, :] @ coefficients).swapaxes(1, 2))[:, :, 0],
        )


class Products(NamedTuple):
    """`Neighborhoods` known only by the inner products of their offsets, at a cost free of width.

    Products round as squares do, so they suit only rows that are far from lying on a thin sheet.
    """

    gram: Floats
    weights: Floats
    bandwidth: Floats
    unit: Floats

    def coordinates(self, count: int) -> Floats:
        """The steps of `principal_directions`, where a direction is a mix of the members."""
        roots, scores = np.sqrt(self.weights)[:, None, :], self.gram[:, : _with_spares(count)]
        for _ in range(_POWER_STEPS):
            mixes = _orthonormal(scores * roots) * roots
            scores = mixes @ self.gram
        coordinates: Floats = _leading(scores @ mixes.swapaxes(1, 2), count) @ scores
        return coordinates.swapaxes(1, 2)

    def regress(self, terms: Floats, solver: Floats, blend: Floats) -> Residuals:
        with_offsets = (solver @ self.gram).swapaxes(1, 2)
        gram = solver @ with_offsets
        with_residuals = terms @ gram - with_offsets
        squares = np.einsum("bii->bi", self.gram) + np.vecdot(terms, with_residuals - with_offsets)
        return Residuals(gram, np.maximum(squares, 0), with_residuals @ blend)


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
        points *= _unrolling(xp.sqrt(squared_lengths(points))[:, :, None], along + reach)
        points -= weights[:, None, :] @ points
    variance = xp.maximum(xp.sum(weights * squared_lengths(points), axis=1), 1e-100)
    unit = xp.sqrt(variance)
    points *= 1 / unit[:, None, None]
    return Neighborhoods(points, weights, members.bandwidth / variance, unit, mean[:, 0])


def _unrolling(across: Tensor, height: Tensor) -> Tensor:
    """The arc from the pole to a point, over the point's distance from the axis."""
    xp = namespace(across)
    return xp.arctan2(across, height) * xp.hypot(across, height) / xp.maximum(across, 1e-100)


def products_around(pool: Floats, members: Members, log_map: bool) -> Products:
    """As `around`, from the inner products of all the rows that members are drawn from."""
    weights, gram = members.weights, _among(pool, members.places)
    squares = np.einsum("bii->bi", gram)
    along, stretch = np.zeros(weights.shape), np.ones(weights.shape)
    if log_map:
        along = (gram @ weights[:, :, None])[:, :, 0]
        along /= np.sqrt(np.maximum(np.vecdot(along, weights), ROUNDING))[:, None]
        stretch = _unrolling(np.sqrt(np.maximum(squares - along**2, ROUNDING**2)), along)
    masses = weights * stretch
    pulls = (gram @ masses[:, :, None])[:, :, 0]
    to_mean = stretch * (pulls - along * np.vecdot(along, masses)[:, None])
    mean_square = np.vecdot(to_mean, weights)
    variance = np.vecdot(masses * stretch, squares - along**2) - mean_square
    unit = np.sqrt(variance)
    shifts = (to_mean - mean_square[:, None] / 2) / variance[:, None]
    _lay_out(gram, along, stretch / unit[:, None], shifts)
    return Products(gram, weights, members.bandwidth / variance, unit)


@kernel
def _among(pool: Floats, places: Ints) -> Floats:
    grams = np.empty((len(places), places.shape[1], places.shape[1]))
    for at, own in enumerate(places.astype(np.uint32)):
        for i in range(len(own)):
            line, out = pool[own[i]], grams[at, i]
            for j in range(len(own)):
                out[j] = line[own[j]]
    return grams


@kernel
def _lay_out(grams: Floats, alongs: Floats, stretches: Floats, shifts: Floats) -> None:
    for at in range(len(grams)):
        along, stretch, shift = alongs[at], stretches[at], shifts[at]
        for i in range(len(along)):
            line, height, factor, own = grams[at, i], along[i], stretch[i], shift[i]
            for j in range(len(line)):
                line[j] = (line[j] - height * along[j]) * factor * stretch[j] - own - shift[j]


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
    t = near.coordinates(1)[:, :, 0]
    second, third, fourth = (xp.sum(near.weights * t**power, axis=1) for power in (2, 3, 4))
    return (fourth * second - third**2) / xp.maximum(second, ROUNDING) ** 3


def principal_directions(near: Neighborhoods, count: int) -> Tensor:
    """Anchors x count x width, by subspace iteration. A direction with no variance is zero.

    It starts from the members themselves, so the result turns with the rows.
    """
    xp = namespace(near.offsets)
    roots = xp.sqrt(near.weights)[:, None, :]
    directions = near.offsets[:, : _with_spares(count)]
    for _ in range(_POWER_STEPS):
        scores = directions @ xp.swapaxes(near.offsets, 1, 2) * roots
        directions = (_orthonormal(scores) * roots) @ near.offsets
    if _with_spares(count) == count:
        return _orthonormal(directions)
    return _leading(directions @ xp.swapaxes(directions, 1, 2), count) @ directions


def _with_spares(count: int) -> int:
    return count + _SPARE_DIRECTIONS * (count + _SPARE_DIRECTIONS <= _MOST_WITH_SPARES)


def _leading(gram: Tensor, count: int) -> Tensor:
    """What turns vectors with these inner products into their leading orthonormal directions."""
    xp = namespace(gram)
    squares, turns = xp.linalg.eigh(gram)
    turns = turns / xp.sqrt(xp.where(squares > ROUNDING, squares, np.inf))[:, None, :]
    return xp.ascontiguousarray(xp.swapaxes(turns, 1, 2)[:, ::-1][:, :count])


def _orthonormal(rows: Tensor) -> Tensor:
    """Rows with the same span, by Cholesky's factor. One that adds nothing to it fades."""
    xp = namespace(rows)
    gram = rows @ xp.swapaxes(rows, 1, 2)
    ridge = ROUNDING * xp.maximum(gram.max(axis=(1, 2), keepdims=True), ROUNDING)
    return xp.linalg.inv(xp.linalg.cholesky(gram + ridge * xp.eye(gram.shape[1]))) @ rows
