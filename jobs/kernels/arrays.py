"""The little that dense kernels need to know about devices."""

import importlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs.kernels.types import Tensor


def namespace(array: Tensor) -> Any:
    """The module whose functions work on `array`: NumPy, CuPy or anything shaped like them."""
    return sys.modules[type(array).__module__]


def on_host(array: Tensor) -> bool:
    return isinstance(array, np.ndarray | np.generic)


def to_host(array: Tensor) -> NDArray[Any]:
    values: NDArray[Any] = np.asarray(array) if on_host(array) else array.get()
    return values


def sparse_on(xp: Any, matrix: Any) -> Any:
    """A SciPy CSR array, as a matrix that multiplies the arrays of `xp`."""
    return matrix if xp is np else importlib.import_module("cupyx.scipy.sparse").csr_matrix(matrix)
