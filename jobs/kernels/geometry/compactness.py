"""Cosine distances within and between labels, in linear time."""

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, on_host
from embedgeom.jobs.kernels.compiled import vector_kernel
from embedgeom.jobs.kernels.rows import copy_measurably
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor


def summed_cosine_distance(rows: Tensor, centroids: Tensor, codes: Tensor) -> float:
    """The sum of 1 - cos between each row and the centroid that its code names, unless that is -1.

    Centroids have length 1 or 0.
    """
    if on_host(rows):
        return _summed_in_one_pass(rows, centroids, codes)
    xp = namespace(rows)
    # Each row at its own scale, so that no square overflows or underflows.
    sizes = xp.abs(rows).max(axis=1, keepdims=True).astype(np.float64)
    rows = rows / xp.where(sizes > 0, sizes, 1)
    lengths = xp.sqrt(xp.einsum("ij,ij->i", rows, rows))
    cosines = xp.einsum("ij,ij->i", rows, centroids[codes]) / xp.where(lengths > 0, lengths, 1)
    return float(xp.sum(xp.maximum(1 - cosines, 0) * (codes >= 0)))


@vector_kernel
def _summed_in_one_pass(rows: Floats, centroids: Floats, codes: Ints) -> float:
    total, row = 0.0, np.empty((1, rows.shape[1]))
    for i in range(len(rows)):
        code = codes[i]
        if code >= 0:
            length, product = copy_measurably(rows, i, row, 0), 0.0
            for j in range(rows.shape[1]):
                product += row[0, j] * centroids[code, j]
            total += max(1 - product / length, 0.0)
    return total


def mean_cosine_distance(total: Tensor, squares: float, count: int) -> float:
    """The mean of 1 - cos over pairs of unit rows, from their sum and summed squared lengths."""
    return max(1 - (float(total @ total) - squares) / (count * (count - 1)), 0.0)
