"""The stand-in's `errstate` and sparse matrices."""

import sys
from contextlib import nullcontext
from types import ModuleType

import cupy
from scipy.sparse import issparse


def errstate(*, linalg):
    return nullcontext()


class csr_matrix:
    def __init__(self, matrix):
        assert issparse(matrix)
        assert matrix.dtype.kind == "f"
        self._matrix = matrix.copy()

    def __matmul__(self, block):
        # cuSPARSE's products come back in column order.
        return cupy.ndarray((self._matrix @ block.get()).copy(order="F"))


for _name in ("cupyx.scipy", "cupyx.scipy.sparse"):
    sys.modules[_name] = ModuleType(_name)
sys.modules["cupyx.scipy.sparse"].csr_matrix = csr_matrix
