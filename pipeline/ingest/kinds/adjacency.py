"""Adjacency matrices, sparse or dense, in which 0 means no edge."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from embedgeom.schemas.errors import InputError


def adjacency_edges(matrix: Any, origin: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each edge's two ends, and its value."""
    adjacency = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    adjacency.sum_duplicates()
    adjacency.eliminate_zeros()
    entries = adjacency.tocoo()
    kept = entries.row < entries.col
    if not kept.any() or not (entries.row > entries.col).any():
        kept[:] = True  # One triangle only.
    elif (adjacency != adjacency.T).nnz:
        _check_symmetric(adjacency, origin)
        kept[:] = True
    ends = np.column_stack([entries.row[kept], entries.col[kept]])
    return ends, entries.data[kept]


def _check_symmetric(adjacency: Any, origin: str) -> None:
    apart = abs(adjacency - adjacency.T) > 1e-5 * abs(adjacency)
    if apart.nnz:
        row, column = (int(axis[0]) for axis in apart.nonzero())
        raise InputError(
            f"{origin} is not symmetric: ({row}, {column}) is {adjacency[row, column]:g}, "
            f"and the reverse {adjacency[column, row]:g}. Make it so, with a.maximum(a.T)."
        )
