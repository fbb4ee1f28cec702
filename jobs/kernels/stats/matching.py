"""Matching held-out rows across two spaces, by PCA and CCA on the other rows.

Rows are centred on the whole space. So the training rows' sums are the whole space's, less the
held-out rows', and no split needs a pass over its training rows.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, to_host
from embedgeom.jobs.kernels.types import Floats, Tensor


class Projection(NamedTuple):
    basis: Tensor
    """The leading principal axes of the training rows, scaled to equal variance."""
    held_out: Tensor
    """The held-out rows on those axes."""


def _training_part(whole: Tensor, x: Tensor, y: Tensor, n_train: int) -> Tensor:
    """The training rows' centred X'Y, from all rows' and the held-out rows x and y."""
    return whole - x.T @ y - namespace(x).outer(x.sum(axis=0), y.sum(axis=0)) / n_train


def project(scatter: Tensor, held_out: Tensor, n_train: int, components: int) -> Projection:
    xp = namespace(scatter)
    variances, axes = xp.linalg.eigh(_training_part(scatter, held_out, held_out, n_train))
    rank = int((variances > 1e-13 * xp.trace(scatter)).sum())
    kept = slice(len(variances) - min(components, rank), None)
    basis = axes[:, kept] / xp.sqrt(variances[kept])
    return Projection(basis, held_out @ basis)


def match_scores(cross: Tensor, a: Projection, b: Projection, n_train: int) -> Floats:
    """Cosines between all held-out rows of a and of b, in canonical coordinates."""
    xp = namespace(cross)
    whitened = _training_part(a.basis.T @ cross @ b.basis, a.held_out, b.held_out, n_train)
    left, _, right = xp.linalg.svd(whitened, full_matrices=False)
    directions = []
    for rows, rotation in ((a.held_out, left), (b.held_out, right.T)):
        canonical = (rows + rows.sum(axis=0) / n_train) @ rotation
        lengths = xp.linalg.norm(canonical, axis=1, keepdims=True)
        directions.append(canonical / xp.where(lengths > 0, lengths, 1))
    # Equal rows must tie, whatever order their products were summed in.
    return to_host(xp.round(directions[0] @ directions[1].T, 12))


def error_rates(genuine: Floats, impostor: Floats) -> tuple[float, float]:
    """The equal error rate, interpolated along the ROC curve, and the area under that curve."""
    impostor = np.sort(impostor)
    scores, counts = np.unique(genuine, return_counts=True)
    # The curve's corners lie just below and just above each genuine score.
    beaten = np.stack([np.searchsorted(impostor, scores, side) for side in ("left", "right")], 1)
    passed = np.cumsum(counts)
    rejected = np.r_[0, np.stack([passed - counts, passed], 1).ravel() / len(genuine), 1]
    accepted = np.r_[1, 1 - beaten.ravel() / len(impostor), 0]
    eer = np.interp(0, rejected - accepted, rejected)
    return float(eer), float(counts @ beaten.mean(axis=1)) / len(genuine) / len(impostor)
