"""The smallest eigenvalues of a Laplacian, by Chebyshev-filtered subspace iteration.

A block method cannot skip a repeated eigenvalue, as Lanczos on one vector can. The filter runs in
float32 for as long as that helps: an eigenvalue's error is the square of its vector's.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.laplacian import Laplacian
from embedgeom.jobs.kernels.sparse_products import Map, SparseOperator
from embedgeom.jobs.kernels.types import Floats, Tensor

DENSE_NODES = 700

_RELATIVE_ERROR = 1e-8
_ZERO = 1e-12
_MOST_PRODUCTS = 50_000


class Spectrum(NamedTuple):
    values: Floats
    converged: bool


def block_width(count: int) -> int:
    return 16 * math.ceil((1.2 * count + 4) / 16)


def smallest_eigenvalues(
    graph: Laplacian,
    count: int,
    seed: int,
    xp: Any = np,
    map_in_parallel: Map = lambda f, items: [*map(f, items)],
) -> Spectrum:
    """The first `count` eigenvalues, from the first zero on."""
    n = graph.matrix.shape[0]
    wanted = min(count, n) - graph.n_components
    if wanted <= 0:
        return Spectrum(np.zeros(min(count, n)), True)
    if n <= DENSE_NODES or 4 * block_width(wanted) > n - graph.n_components:
        every = to_host(xp.linalg.eigvalsh(xp.asarray(graph.matrix.toarray())))
        values, converged = every[graph.n_components :][:wanted], True
    else:
        operator = SparseOperator(graph.matrix, xp, map_in_parallel)
        values, converged = _iterate(graph, operator, wanted, seed)
    values = np.where(values > _ZERO * graph.matrix.diagonal().max(), values, 0)
    return Spectrum(np.concatenate([np.zeros(graph.n_components), values]), converged)


def _iterate(graph: Laplacian, operator: SparseOperator, wanted: int, seed: int) -> Spectrum:
    xp, rng = operator.xp, np.random.default_rng(seed)
    n, top = graph.matrix.shape[0], _upper_bound(graph.matrix)
    block = xp.asarray(rng.random((n, block_width(wanted)), np.float32) - np.float32(0.5))
    lowest, edge, products = 0.0, top / 8, 0
    while True:
        # Beyond this gain on the lowest vector, rounding would swamp the highest.
        gain = 1e5 if block.dtype == np.float32 else 1e10
        degree = math.acosh(gain) / math.acosh(1 + 2 * (edge - lowest) / (top - edge))
        degree = max(2, min(int(degree), 2 * products + 20, 2000))
        block = _filter(operator, block, degree, lowest, edge, top)
        products += degree
        _remove_null_space(graph, block, xp)
        values, residuals = _rayleigh_ritz(operator, block)

        gaps = np.maximum(values[-1] - values, residuals) + np.finfo(float).tiny
        errors = (residuals**2 / gaps)[:wanted]
        is_open = errors > np.maximum(_RELATIVE_ERROR * values[:wanted], _ZERO * top)
        if not is_open.any() or products > _MOST_PRODUCTS:
            return Spectrum(values[:wanted], not is_open.any())
        if residuals[:wanted][is_open].max() < 3e-7 * top:
            block = block.astype(np.float64, copy=False)
        # If the block ends inside a cluster of equal values, damp only what lies above it.
        edge = min(max(values[-1], 1.02 * values[wanted - 1], _ZERO * top), 0.9 * top)


def _upper_bound(matrix: Any) -> float:
    """A bound on the largest eigenvalue: Collatz and Wielandt's, on the entries' sizes."""
    diagonal = matrix.diagonal()
    vector, bound = diagonal + 1e-3 * diagonal.max(), math.inf
    for _ in range(8):
        image = 2 * diagonal * vector - matrix @ vector
        bound = min(bound, float(np.max(image / vector)))
        vector = image / bound + 1e-3 * vector
    return 1.001 * bound


def _filter(
    operator: SparseOperator, block: Tensor, degree: int, lowest: float, edge: float, top: float
) -> Tensor:
    """Apply the polynomial that is 1 at `lowest` and as small as can be from `edge` to `top`."""
    centre, radius = (top + edge) / 2, (top - edge) / 2
    ratio = first_ratio = radius / (lowest - centre)
    previous, current = block, operator.xp.zeros_like(block)
    operator.update(previous, current, ratio / radius, centre, 0)
    for _ in range(degree - 1):
        next_ratio = 1 / (2 / first_ratio - ratio)
        operator.update(current, previous, 2 * next_ratio / radius, centre, -ratio * next_ratio)
        previous, current, ratio = current, previous, next_ratio
    return current


def _chunks(block: Tensor) -> Iterator[slice]:
    return (slice(start, start + 2**14) for start in range(0, len(block), 2**14))


def _remove_null_space(graph: Laplacian, block: Tensor, xp: Any) -> None:
    def basis(rows: slice) -> Tensor:
        members = xp.asarray(graph.components[rows, None]) == xp.arange(graph.n_components)
        return members * xp.asarray(graph.null_vector[rows, None])

    overlaps = sum(basis(rows).T @ block[rows] for rows in _chunks(block))
    for rows in _chunks(block):
        block[rows] -= basis(rows) @ overlaps


def _rayleigh_ritz(operator: SparseOperator, block: Tensor) -> tuple[Floats, Floats]:
    """Rotate the block into its best eigenvectors. Returns their values and residuals' lengths."""
    xp = operator.xp
    vectors = block.astype(np.float64)
    gram = vectors.T @ vectors
    lengths = xp.sqrt(xp.diag(gram))
    sizes, axes = xp.linalg.eigh(gram / lengths[:, None] / lengths)
    whitening = axes / lengths[:, None] / xp.sqrt(xp.maximum(sizes, 1e-15 * sizes[-1]))
    for rows in _chunks(block):
        vectors[rows] = vectors[rows] @ whitening
    images = xp.zeros_like(vectors)
    operator.update(vectors, images, 1, 0, 0)
    # A second pass removes what the first left of the block's poor conditioning.
    sizes, axes = xp.linalg.eigh(vectors.T @ vectors)
    whitening = axes / xp.sqrt(xp.maximum(sizes, 1e-15))
    values, rotation = xp.linalg.eigh(whitening.T @ (vectors.T @ images) @ whitening)
    rotation = whitening @ rotation
    squares = xp.zeros(len(values))
    for rows in _chunks(block):
        block[rows] = rotated = vectors[rows] @ rotation
        squares += xp.sum((images[rows] @ rotation - rotated * values) ** 2, axis=0)
    return to_host(values), np.sqrt(to_host(squares))
