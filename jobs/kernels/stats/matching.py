"""Matching held-out rows across two spaces, by PCA and CCA on the other rows.

Rows are centred on the whole space. So the training rows' sums are the whole space's, less the
held-out rows', and no split needs a pass over its training rows.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, to_host
from embedgeom.jobs.kernels.linalg.leading import leading_eigenpairs
from embedgeom.jobs.kernels.types import Floats, Tensor


class Projection(NamedTuple):
    basis: Tensor
    """The leading principal axes of the training rows, scaled to equal variance."""
    held_out: Tensor
    """The held-out rows on those axes."""


def principal_axes(
    scatter: Tensor, held_out: Iterable[Tensor], n_train: int, components: int
) -> Tensor:
    """A `Projection`'s basis, from all rows' X'X and the held-out rows, a block at a time."""
    xp = namespace(scatter)
    rest, total = scatter, xp.zeros(len(scatter))
    for rows in held_out:
        rest, total = rest - rows.T @ rows, total + rows.sum(axis=0)
    variances, axes = leading_eigenpairs(rest - xp.outer(total, total) / n_train, components)
    kept = slice(int((variances <= 1e-13 * xp.trace(scatter)).sum()), None)
    return axes[:, kept] / xp.sqrt(variances[kept])


def match_scores(
    cross: Tensor, a: Projection, b: Projection, n_train: int, n_scored: int
) -> Floats:
    """Cosines between the first held-out rows of a and of b, in canonical coordinates."""
    xp = namespace(cross)
    x, y = a.held_out, b.held_out
    whitened = a.basis.T @ cross @ b.basis - x.T @ y - xp.outer(x.sum(0), y.sum(0)) / n_train
    left, _, right = xp.linalg.svd(whitened, full_matrices=False)
    directions = []
    for rows, rotation in ((x, left), (y, right.T)):
        canonical = (rows[:n_scored] + rows.sum(axis=0) / n_train) @ rotation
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
