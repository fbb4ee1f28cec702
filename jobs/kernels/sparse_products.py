"""A sparse matrix times a block of vectors, on either device."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from embedgeom.jobs.kernels.arrays import sparse_on
from embedgeom.jobs.kernels.compiled import vector_kernel
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Any]

_ENTRIES_A_TASK = 2**17


class SparseOperator:
    def __init__(self, matrix: Any, xp: Any, map_in_parallel: Map) -> None:
        self.xp = xp
        self._matrix = matrix
        self._map = map_in_parallel
        self._by_dtype: dict[Any, Any] = {}
        cuts = np.linspace(0, matrix.shape[0], min(matrix.nnz // _ENTRIES_A_TASK, 16) + 2).astype(
            int
        )
        self._ranges = list(zip(cuts[:-1].tolist(), cuts[1:].tolist(), strict=True))

    def update(self, block: Tensor, out: Tensor, gain: float, shift: float, keep: float) -> None:
        """Set `out` to `gain * (matrix - shift) @ block + keep * out`, in the block's precision."""
        if block.dtype not in self._by_dtype:
            matrix = self._matrix.astype(block.dtype, copy=False)
            self._by_dtype[block.dtype] = sparse_on(self.xp, matrix)
        matrix = self._by_dtype[block.dtype]
        if self.xp is not np:
            out *= keep
            out += gain * (matrix @ block - shift * block)
            return
        arrays = (matrix.indptr, matrix.indices, matrix.data, block, out)
        factors = np.array([gain, shift, keep], block.dtype)
        self._map(lambda rows: _update_rows(*arrays, factors, *rows), self._ranges)


@vector_kernel
def _update_rows(
    starts: Ints,
    columns: Ints,
    weights: Floats,
    block: Floats,
    out: Floats,
    factors: Floats,
    first: int,
    last: int,
) -> None:
    gain, shift, keep = factors
    width = block.shape[1]
    total = np.empty(width, block.dtype)
    for row in range(first, last):
        for j in range(width):
            total[j] = -shift * block[row, j]
        for entry in range(starts[row], starts[row + 1]):
            weight, column = weights[entry], np.uint32(columns[entry])
            for j in range(width):
                total[j] += weight * block[column, j]
        for j in range(width):
            out[row, j] = gain * total[j] + keep * out[row, j]
