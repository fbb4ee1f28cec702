"""Normals that principal directions cannot see.

No sample of a 20-sphere is local: around any point, the normal has about as much variance as a
tangent. The points are still thin about a quadric, which Taubin's method finds.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, to_host
from embedgeom.jobs.kernels.geometry.bending import (
    Bend,
    log10_gauss,
    pairs,
    second_order,
    symmetric,
)
from embedgeom.jobs.kernels.geometry.soft_neighborhoods import (
    ROUNDING,
    Neighborhoods,
    principal_directions,
)
from embedgeom.jobs.kernels.types import Floats, Tensor

_NEWTON_STEPS = 4


class _Terms(NamedTuple):
    directions: Tensor
    variances: Tensor
    values: Tensor
    """Each member's second-order and linear terms, centred and divided by `slopes`."""
    slopes: Tensor
    """The root-mean-square length of each term's gradient."""
    covariance: Tensor


def _terms(near: Neighborhoods, span: int, is_whole: bool) -> _Terms:
    xp, weights = namespace(near.offsets), near.weights[:, None, :]
    directions = principal_directions(near, span)
    t = near.offsets @ xp.swapaxes(directions, 1, 2)
    variances = xp.maximum((weights @ t**2)[:, 0], ROUNDING)
    first, second, _ = pairs(span)
    bent = (variances[:, first] + variances[:, second]) / 2
    bent = bent if is_whole else variances.mean(axis=1, keepdims=True)
    slopes = xp.sqrt(xp.concatenate([bent, xp.ones_like(variances)], axis=1))
    values = xp.concatenate([second_order(t, is_whole), t], axis=2) / slopes[:, None, :]
    values -= weights @ values
    covariance = (xp.swapaxes(values, 1, 2) * weights) @ values
    return _Terms(directions, variances, values, slopes, covariance)


def thicknesses(near: Neighborhoods, span: int, is_whole: bool) -> Floats:
    """The mean squared distances to the best quadrics, or spheres, in `span` principal directions.

    They rise, and are shares of the variance along an average one of those directions.
    """
    terms = _terms(near, span, is_whole)
    squares = namespace(near.offsets).linalg.eigvalsh(terms.covariance)
    return to_host(squares / terms.variances.mean(axis=1, keepdims=True))


def count_thin(thickness: Floats, span: int, noise: float) -> int:
    """How many quadrics hold the points as closely as noise allows. `noise` is a share, too."""
    # A solid ball is a shell of thickness 1 / span, so without noise a surface is far below that.
    count = int(np.sum(thickness <= min(0.25, max(1.5 * noise, 0.2 / span))))
    is_apart = 0 < count <= span / 2 and thickness[count] > 2.5 * thickness[count - 1]
    return count if is_apart else 0


def fit_quadrics(near: Neighborhoods, anchors: Tensor, span: int, m: int, is_whole: bool) -> Bend:
    """The bend of the surface where the span - m thinnest quadrics meet, nearest each anchor."""
    xp, count = namespace(near.offsets), span - m
    terms = _terms(near, span, is_whole)
    squares, mixes = xp.linalg.eigh(terms.covariance)
    start = terms.directions @ ((anchors - near.mean) / near.unit[:, None])[:, :, None]
    residuals = to_host(terms.values @ mixes[:, :, :count])
    coefficients = to_host(xp.swapaxes(mixes[:, :, :count], 1, 2) / terms.slopes[:, None, :])
    noise, variances = to_host(squares[:, :count]), to_host(terms.variances)
    weights, unit = to_host(near.weights), to_host(near.unit)

    linear, bent = coefficients[:, :, -span:], coefficients[:, :, :-span]
    hessians = symmetric(bent, span) if is_whole else bent[..., None] * np.eye(span) / span**0.5
    # The quadric's mean is 0 over the points as they were before the noise.
    constant = np.einsum("bcii,bci->bc", hessians, noise[:, :, None] - variances[:, None, :]) / 2
    foot = to_host(start)[:, :, 0]
    for _ in range(_NEWTON_STEPS):
        gradients = np.einsum("bcij,bj->bci", hessians, foot) + linear
        heights = np.einsum("bci,bi->bc", gradients + linear, foot) / 2 + constant
        foot = foot - np.einsum("bic,bc->bi", np.linalg.pinv(gradients), heights)
    turns, slopes, frame = np.linalg.svd(np.einsum("bcij,bj->bci", hessians, foot) + linear)
    # Row c of `to_normal` turns the quadrics' values into a height along the c-th normal.
    to_normal = np.swapaxes(turns, 1, 2) / np.maximum(slopes, ROUNDING)[:, :, None]
    tangents = frame[:, None, count:]
    forms = tangents @ np.einsum("bnc,bcij->bnij", to_normal, hessians) @ tangents.swapaxes(2, 3)
    forms /= unit[:, None, None, None]

    mean = np.einsum("bnii->bn", forms) / m
    mean_square = np.sum(mean**2, axis=1)
    # As on a sphere, where a point that lies further out lowers the curvature.
    outward = np.einsum("bic,bnc,bn->bi", residuals, to_normal, mean) * unit[:, None]
    influence = 2 * mean_square[:, None] * weights * outward
    leading = np.linalg.eigh(np.einsum("bnij,boij->bno", forms, forms))[1][:, :, -1]
    least = np.sqrt(np.maximum(noise[:, -1], ROUNDING)) / unit
    return Bend(
        mean_square,
        np.sum(forms**2, axis=(1, 2, 3)),
        log10_gauss(np.einsum("bn,bnij->bij", leading, forms), least),
        unit * np.sqrt(variances[:, :m].sum(axis=1)),
        1 - noise.sum(axis=1) / variances[:, m:].sum(axis=1),
        np.zeros(len(unit)),
        np.sum(influence**2, axis=1),
        influence,
    )
