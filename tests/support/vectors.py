"""Vectors for tests, and slow, plain references for what is measured on them."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group

import embedgeom

ignore_notes = pytest.mark.filterwarnings("ignore::embedgeom.MeasureWarning")


def clustered(n_labels, per_label, width, seed=0, spread=0.6):
    """Anisotropic rows around their labels' centres, and the labels."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(n_labels), per_label)
    rows = rng.normal(size=(n_labels, width))[labels] + spread * rng.normal(
        size=(len(labels), width)
    )
    return rows / np.sqrt(np.arange(1, width + 1)), labels


def views(n, widths, noise=0.5, seed=0):
    """Noisy linear views of the same n points."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(n, 4))
    return [latent @ rng.normal(size=(4, w)) + noise * rng.normal(size=(n, w)) for w in widths]


def unit(rows):
    rows = np.asarray(rows, float)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def sphere(n, dimension, seed=0):
    return unit(np.random.default_rng(seed).normal(size=(n, dimension + 1)))


def rotated(rows, width=None, seed=0):
    """The same shape, turned at random within `width` columns."""
    return rows @ ortho_group.rvs(width or rows.shape[1], random_state=seed)[: rows.shape[1]]


def cells(spaces, table="spaces", **options):
    """The first row of a table, from a run on arrays."""
    return embedgeom.run(spaces, **options).arrow(table).to_pylist()[0]


def brute_force(rows, k):
    distances = cdist(rows, rows)
    np.fill_diagonal(distances, np.inf)
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, indices, axis=1), indices


def mle(rows, k):
    distances = brute_force(rows, k)[0]
    return 1 / np.log(distances[:, -1:] / distances[:, :-1]).mean(axis=1)


def curvatures(rows, k, m, tangent="centered", form="shape", ridge=1e-6):
    """Each point's mean and log Gaussian curvature, by two SVDs and a fit in its primal form."""
    found = []
    first, second = np.transpose(list(combinations_with_replacement(range(m), 2)))
    # The Frobenius norm counts each off-diagonal entry twice. The paper has one coefficient each.
    weight = np.where((first != second) & (form == "shape"), np.sqrt(2), 1)
    for point, near in zip(rows, brute_force(rows, k)[1], strict=True):
        radius = np.sqrt(np.mean(np.sum((rows[near] - point) ** 2, axis=1)))
        offsets = (rows[near] - point) / radius
        origin = offsets.mean(axis=0) if tangent == "centered" else 0
        basis = np.linalg.svd(offsets - origin, full_matrices=False)[2][:m]
        t = offsets @ basis.T
        residuals = offsets - t @ basis
        heights = residuals @ np.linalg.svd(residuals, full_matrices=False)[2][0]
        left, sizes, right = np.linalg.svd(t[:, first] * t[:, second] * weight, full_matrices=False)
        fitted = right.T @ (sizes / (sizes**2 + ridge) * (left.T @ heights)) / weight
        shape = np.zeros((m, m))
        shape[first, second] = shape[second, first] = 2 * fitted if form == "shape" else fitted
        principal = np.linalg.eigvalsh(shape) / radius
        found.append([abs(principal.mean()), np.log10(np.abs(principal)).sum()])
    return np.array(found)


def laplacian_spectrum(rows, k, laplacian="unnormalized", weights="gaussian"):
    distances, indices = brute_force(rows, k)
    listed = np.exp(-(distances**2) / (2 * np.median(distances) ** 2))
    matrix = np.zeros((len(rows), len(rows)))
    np.put_along_axis(matrix, indices, listed if weights == "gaussian" else 1, axis=1)
    matrix = np.maximum(matrix, matrix.T)
    degrees = matrix.sum(axis=1)
    scale = np.sqrt(np.outer(degrees, degrees)) if laplacian == "normalized" else 1
    return np.linalg.eigvalsh((np.diag(degrees) - matrix) / scale)


def roc_rates(genuine, impostor):
    """EER and AUC from scikit-learn's ROC curve."""
    from sklearn.metrics import auc, roc_curve

    truth = np.r_[np.ones(len(genuine)), np.zeros(len(impostor))]
    false, true, _ = roc_curve(truth, np.r_[genuine, impostor])
    # Along the curve's own length, so that its vertical parts can be crossed too.
    steps = np.arange(len(false))
    crossing = brentq(lambda at: np.interp(at, steps, false + true - 1), 0, steps[-1], xtol=1e-13)
    return np.interp(crossing, steps, false), auc(false, true)
