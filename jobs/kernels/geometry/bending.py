"""The second fundamental form of a noisy neighbourhood.

The offsets are regressed, as vectors, on a quadratic in their tangent coordinates. Noise adds to
the square of every fitted coefficient, and the residuals say how much, so that is taken off.
"""

import math
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, to_host
from embedgeom.jobs.kernels.geometry.soft_neighborhoods import (
    ROUNDING,
    Neighborhoods,
    Products,
    squared_lengths,
)
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor

# The share of the fourth-order correction that is taken to be wrong, when sizes are compared.
_DOUBT = 0.15


class Bend(NamedTuple):
    """One value for each anchor. The squares are unbiased, so they may be negative."""

    mean_square: Floats
    """|H|^2, of the mean curvature vector."""
    form_square: Floats
    """|II|^2. NaN if only its trace was fitted."""
    log10_gauss: Floats
    radius: Floats
    fit: Floats
    blur: Floats
    """The noise's variance along H, times the squared curvature. It flattens the fit."""
    error: Floats
    """A rough mean squared error of H, by which to compare sizes of neighbourhood."""
    influence: Floats
    """For each member too: what its noise adds to `mean_square`."""


class _Regression(NamedTuple):
    gram: Floats
    """Inner products of the second-order coefficients, less what noise adds to them."""
    across: Floats
    """Each member's residual along the fitted H."""
    pull: Floats
    """What a unit of that residual adds to |H|."""
    length: Floats
    """Of the fitted H, noise included."""
    held_out: Floats
    """The mean squared leave-one-out residual."""
    reach: Floats
    """Each member's |t|^2."""
    tilt: Floats
    """The squared slope of the fitted surface over the principal directions, along H."""


def n_terms(m: int, is_whole: bool) -> int:
    """The coefficients of a quadratic in m variables: all, or with only |t|^2 of second order."""
    return 1 + m + (m * (m + 1) // 2 if is_whole else 1)


def pairs(m: int) -> tuple[Ints, Ints, Floats]:
    """The entries of a symmetric matrix, diagonal first, and weights that preserve its norm."""
    first, second = (np.concatenate([np.arange(m), each]) for each in np.triu_indices(m, 1))
    return first, second, np.where(first == second, 1, math.sqrt(2))


def second_order(t: Tensor, is_whole: bool) -> Tensor:
    """Terms whose coefficients hold the Hessian in an orthonormal basis."""
    xp, m = namespace(t), t.shape[2]
    if not is_whole:
        return squared_lengths(t)[:, :, None] / (2 * math.sqrt(m))
    first, second, weight = map(xp.asarray, pairs(m))
    return t[:, :, first] * t[:, :, second] * (weight / 2)


def trace_of(m: int, is_whole: bool) -> Floats:
    """What the coefficients of `second_order` are multiplied by to give the Hessian's trace."""
    return (np.arange(m * (m + 1) // 2) < m) * 1.0 if is_whole else np.array([math.sqrt(m)])


def symmetric(coefficients: Floats, m: int) -> Floats:
    """The Hessians that coefficients of the whole `second_order` stand for."""
    first, second, weight = pairs(m)
    matrices = np.empty((*coefficients.shape[:-1], m, m))
    matrices[..., first, second] = matrices[..., second, first] = coefficients / weight
    return matrices


def log10_gauss(shape: Floats, least: Floats) -> Floats:
    """Of shape operators. NaN if the size of a principal curvature is not above `least`."""
    sizes = np.abs(np.linalg.eigvalsh(shape))
    logs: Floats = np.log10(np.where(sizes > least[:, None], sizes, np.nan)).sum(axis=1)
    return logs


def fit_graph(near: Neighborhoods | Products, m: int, is_whole: bool, sphere: float) -> Bend:
    """`sphere` is the curvature of the sphere that the log map took out, or 0. It is put back."""
    gram, across, pull, length, held_out, reach, tilt = _regress(near, m, is_whole)
    weights, bandwidth, unit = map(to_host, (near.weights, near.bandwidth, near.unit))
    trace = trace_of(m, is_whole)
    radius_square = np.sum(weights * reach, axis=1)
    thickness = 1 - radius_square

    # The weights squeeze a noisy sheet towards the anchor's height, which flattens it.
    squeeze = np.minimum(np.sum(weights * across**2, axis=1) / bandwidth, 0.5)
    noise = bandwidth * squeeze / (1 - squeeze) * unit**2
    # A circle rises faster than its parabola, which steepens the fit.
    spread = weights * (reach - radius_square[:, None]) * reach
    lever = np.sum(spread * reach, axis=1) / np.maximum(2 * spread.sum(axis=1), ROUNDING)
    lever = np.maximum(lever, 0) / (1 - squeeze) ** 2
    steepening = lever * _fourth_order(gram, m, is_whole)
    # Where steepenings cancel, as on a saddle, the curvature still varies over the neighbourhood.
    doubt = _DOUBT * np.maximum(steepening, lever * np.einsum("bii->b", gram) / m)
    factor = 1 / ((1 - squeeze) ** 2 * (1 + steepening) * (1 + tilt) ** (1 + 2 / m) * unit**2)

    gram *= factor[:, None, None]
    variance = factor * np.sum((pull * across) ** 2, axis=1)
    bias_square = np.maximum(np.einsum("bii->b", gram), 0) / m * doubt**2
    blur = noise * _fourth_order(gram, m, is_whole)
    gram += sphere**2 * np.outer(trace, trace)
    least = np.maximum(2 * np.sqrt(m * variance), np.sqrt(ROUNDING) / unit)
    is_flat = thickness < 1e3 * ROUNDING
    return Bend(
        trace @ gram @ trace / m**2,
        np.where(is_whole | is_flat, np.einsum("bii->b", gram), np.nan),
        log10_gauss(_leading_shape(gram, m), least) if is_whole else np.full(len(gram), np.nan),
        unit * np.sqrt(radius_square),
        1 - held_out / np.where(is_flat, np.nan, thickness),
        blur,
        variance + bias_square,
        2 * (factor * length)[:, None] * pull * across,
    )


def _regress(near: Neighborhoods | Products, m: int, is_whole: bool) -> _Regression:
    xp, weights, t = namespace(near.weights), near.weights, near.coordinates(m)
    terms = xp.concatenate([second_order(t, is_whole), t, xp.ones_like(t[:, :, :1])], axis=2)
    weighted = xp.swapaxes(terms, 1, 2) * weights[:, None, :]
    solver = xp.linalg.inv(weighted @ terms + ROUNDING * xp.eye(terms.shape[2])) @ weighted
    average = trace_of(m, is_whole) / m
    form, blend = slice(0, len(average)), xp.asarray(np.append(average, np.zeros(m + 1)))
    gram, misses, along = near.regress(terms, solver, blend)
    free = xp.maximum(1 - xp.sum(terms * xp.swapaxes(solver, 1, 2), axis=2), 1e-6)
    # The share of a member's noise that stays in its residual.
    kept = 2 * free - 1 + xp.sum(terms @ (solver @ xp.swapaxes(solver, 1, 2)) * terms, axis=2)
    kept = xp.maximum(kept, 1e-6)

    noise = (solver[:, form] * (misses / kept)[:, None, :]) @ xp.swapaxes(solver[:, form], 1, 2)
    with_mean = xp.sum(gram * blend, axis=2)
    length = xp.sqrt(xp.maximum(xp.sum(with_mean * blend, axis=1), ROUNDING**2))
    found = (
        gram[:, form, form] - noise,
        along / (length[:, None] * xp.sqrt(kept)),
        (blend[None, :] @ solver)[:, 0],
        length,
        xp.sum(weights * misses / free**2, axis=1),
        squared_lengths(t),
        squared_lengths(with_mean[:, -m - 1 : -1] / length[:, None]),
    )
    return _Regression(*map(to_host, found))


def _fourth_order(gram: Floats, m: int, is_whole: bool) -> Floats:
    """The squared curvature that steepens a fit. It is exact for products of spheres and lines."""
    whole = np.maximum(np.einsum("bii->b", gram), ROUNDING)
    if not is_whole:
        return np.asarray(whole / m)
    products = symmetric(np.moveaxis(symmetric(gram, m), 1, 3), m)
    third_form = np.einsum("bijjk->bik", products)
    principal = np.minimum(np.sum(third_form**2, axis=(1, 2)) / whole, whole)
    bent_directions = np.clip(np.einsum("biijj->b", products) / whole, 0, m)
    return np.asarray(principal * (bent_directions + 2) / (m + 2))


def _leading_shape(gram: Floats, m: int) -> Floats:
    """The shape operator along the normal that bends most."""
    squares, forms = np.linalg.eigh(gram)
    return symmetric(forms[:, :, -1] * np.sqrt(np.maximum(squares[:, -1:], 0)), m)
