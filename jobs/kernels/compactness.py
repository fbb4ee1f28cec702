"""Cosine distances within and between labels, in linear time."""

from embedgeom.jobs.kernels.arrays import namespace
from embedgeom.jobs.kernels.types import Tensor


def summed_cosine_distance(rows: Tensor, centroids: Tensor) -> float:
    """The sum of 1 - cos between each row and its centroid, which has length 1 or 0."""
    xp = namespace(rows)
    # Each row at its own scale, so that no square overflows or underflows.
    sizes = xp.abs(rows).max(axis=1, keepdims=True)
    rows = rows / xp.where(sizes > 0, sizes, 1)
    lengths = xp.sqrt(xp.einsum("ij,ij->i", rows, rows))
    cosines = xp.einsum("ij,ij->i", rows, centroids) / xp.where(lengths > 0, lengths, 1)
    return float(xp.sum(xp.maximum(1 - cosines, 0)))


def mean_cosine_distance(total: Tensor, squares: float, count: int) -> float:
    """The mean of 1 - cos over pairs of unit rows, from their sum and summed squared lengths."""
    return max(1 - (float(total @ total) - squares) / (count * (count - 1)), 0.0)
