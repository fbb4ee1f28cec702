"""Graph Laplacians, with the null space that their components give them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from embedgeom.jobs.kernels.types import Floats, Ints

# An edge this light moves no eigenvalue by more than rounding, so it joins nothing.
_WEIGHTLESS = 1e-14


class Laplacian(NamedTuple):
    matrix: Any
    n_components: int
    components: Ints
    null_vector: Floats
    """Cut down to one component, it has length 1 and eigenvalue 0."""


def gaussian_weights(lengths: Floats) -> Floats:
    weights: Floats = np.exp(-0.5 * (lengths / np.median(lengths)) ** 2)
    return weights


def listed_weights(indices: Ints, weights: Floats) -> Any:
    """The sparse matrix in which row i weighs the nodes `indices[i]`."""
    n, k = indices.shape
    starts = np.arange(0, n * k + 1, k, dtype=np.int32 if n * k < 2**30 else np.int64)
    return sparse.csr_array((weights.ravel(), indices.ravel().copy(), starts), (n, n))


def laplacian(listed: Any, *, normalized: bool) -> Laplacian:
    """Of the graph that joins two nodes if either lists the other. `listed` is consumed."""
    listed.data[listed.data < _WEIGHTLESS] = 0
    listed.sort_indices()
    weights = listed.maximum(listed.T).tocsr()
    # Numbering close nodes together keeps products with the matrix in cache.
    order = csgraph.reverse_cuthill_mckee(weights, symmetric_mode=True)
    weights = weights[order]
    weights.indices = np.argsort(order).astype(weights.indices.dtype)[weights.indices]
    weights.has_sorted_indices = False
    n_components, components = csgraph.connected_components(weights, connection="strong")

    degrees = weights.sum(axis=1)
    null_vector = np.ones(len(degrees))
    if normalized:
        null_vector = np.sqrt(np.where(degrees > 0, degrees, 1))
        weights.data /= null_vector[weights.indices]
        weights.data /= np.repeat(null_vector, np.diff(weights.indptr))
        degrees = (degrees > 0).astype(np.float64)
    null_vector /= np.sqrt(np.bincount(components, null_vector**2))[components]
    weights.sort_indices()
    matrix = sparse.diags_array(degrees, format="csr") - weights
    return Laplacian(matrix, n_components, components, null_vector)
