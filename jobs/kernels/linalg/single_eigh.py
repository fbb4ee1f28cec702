"""All the eigenvectors of a symmetric matrix in float32, while other threads run.

NumPy would work in float64, and SciPy's wrapper holds the GIL.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from embedgeom.jobs.kernels.types import Floats

MOST_ROWS = 32_000
"""LAPACK counts its workspace in 32 bits."""


@cache
def _ssyevd() -> Any:
    address = get_cython_function_address("scipy.linalg.cython_lapack", "ssyevd")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 11)(address)


def eigenvectors(matrix: Floats) -> Floats:
    """One a row, in the place of a contiguous float32 matrix."""
    assert matrix.dtype == np.float32
    assert matrix.flags.c_contiguous
    n = len(matrix)
    values = np.empty(n, np.float32)
    work, integers = np.empty(2 * n * (n + 32) + 1, np.float32), np.empty(5 * n + 3, np.intc)
    size, n_work, n_integers, status = np.array([[n], [len(work)], [len(integers)], [0]], np.intc)
    arrays = size, matrix, size, values, work, n_work, integers, n_integers, status
    _ssyevd()(b"V", b"L", *(each.ctypes.data for each in arrays))
    if status[0]:
        raise np.linalg.LinAlgError("Eigenvalues did not converge")
    return matrix
