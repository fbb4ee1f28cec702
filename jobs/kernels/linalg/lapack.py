"""LAPACK's routines, called so that other threads can run. SciPy's wrappers hold the GIL."""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address

from embedgeom.jobs.kernels.types import Floats

MOST_ROWS = 32_000
"""For `single_eigenvectors`: LAPACK counts its workspace in 32 bits."""


def call(name: str, *arguments: object) -> None:
    held = [np.asarray(each, np.intc if isinstance(each, int) else None) for each in arguments]
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(held))(address)
    routine(*(each.ctypes.data for each in held))


def single_eigenvectors(matrix: Floats) -> Floats:
    """Those of a symmetric matrix, one a row, in float32. It may be overwritten."""
    n, rows = len(matrix), np.ascontiguousarray(matrix, np.float32)
    values, status = np.empty(n, np.float32), np.zeros(1, np.intc)
    work, integers = np.empty(2 * n * (n + 32) + 1, np.float32), np.empty(5 * n + 3, np.intc)
    call("ssyevd", b"V", b"L", n, rows, n, values, work, len(work), integers, len(integers), status)
    if status[0]:
        raise np.linalg.LinAlgError("Eigenvalues did not converge")
    return rows
