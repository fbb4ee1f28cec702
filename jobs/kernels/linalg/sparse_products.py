"""A sparse matrix times a block of vectors, on either device."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from embedgeom.jobs.kernels.arrays import sparse_on
from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.simd.instructions import aligned
from embedgeom.jobs.kernels.simd.lanes import write
from embedgeom.jobs.kernels.simd.strips import read_strip, strip_of
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Any]

STRIPS = (64, 32, 16)
"""The columns that one pass over a row of the matrix can serve. More is quicker."""

_ENTRIES_A_TASK = 2**18


class SparseOperator:
    def __init__(self, matrix: Any, xp: Any, map_in_parallel: Map) -> None:
        self.xp = xp
        self._matrix = matrix
        self._map = map_in_parallel
        self._by_dtype: dict[Any, Any] = {}
        n_tasks = 2 ** min((matrix.nnz // _ENTRIES_A_TASK).bit_length(), 5)
        cuts = np.searchsorted(matrix.indptr, np.arange(n_tasks) * matrix.nnz // n_tasks)
        self._ranges = list(pairwise([*cuts.tolist(), matrix.shape[0]]))

    def block(self, values: Tensor, dtype: Any) -> Tensor:
        """A copy that `update` can work on. Its width must be a multiple of one of `STRIPS`."""
        copy = aligned(values.shape, dtype) if self.xp is np else self.xp.empty(values.shape, dtype)
        copy[...] = values
        return copy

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
        like = (False,) * next(each for each in STRIPS if block.shape[1] % each == 0)
        self._map(lambda rows: _update_rows(*arrays, factors, like, *rows), self._ranges)


@kernel
def _update_rows(
    starts: Ints,
    columns: Ints,
    weights: Floats,
    block: Floats,
    out: Floats,
    factors: Floats,
    like: tuple[bool, ...],
    first: int,
    last: int,
) -> None:
    gain, shift = strip_of(factors[0], like), strip_of(-factors[1], like)
    keep = strip_of(factors[2], like)
    for row in range(first, last):
        for at in range(0, block.shape[1], len(like)):
            total = shift * read_strip(block, (row, at), like)
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                other = read_strip(block, (columns[entry], at), like)
                total += strip_of(weights[entry], like) * other
            write(out, (row, at), gain * total + keep * read_strip(out, (row, at), like))
