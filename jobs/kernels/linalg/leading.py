"""The leading eigenvectors of one dense symmetric matrix, for a third of the cost of them all."""

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, on_host
from embedgeom.jobs.kernels.linalg import lapack
from embedgeom.jobs.kernels.types import Tensor


def leading_eigenpairs(matrix: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The last `count` values and columns of `eigh`."""
    n = len(matrix)
    if on_host(matrix) and 0 < 4 * count < n:
        values, vectors = np.empty(n), np.empty((count, n))
        found, status = np.zeros((2, 1), np.intc)
        work, integers = np.empty(70 * n), np.empty(10 * n, np.intc)
        lapack.call(
            "dsyevr",
            *(b"V", b"I", b"U", n, np.array(matrix, float), n, 0.0, 0.0, n - count + 1, n, 0.0),
            *(found, values, vectors, n, np.empty(2 * n, np.intc)),
            *(work, len(work), integers, len(integers), status),
        )
        # Bisection can lose count among values that are equal to rounding.
        if found[0] == count and not status[0]:
            return values[:count], vectors.T
    values, vectors = namespace(matrix).linalg.eigh(matrix)
    return values[max(n - count, 0) :], vectors[:, max(n - count, 0) :]
