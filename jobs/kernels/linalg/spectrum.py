"""The smallest eigenvalues of a Laplacian, by Chebyshev-filtered subspace iteration.

A block method cannot skip a repeated eigenvalue, as Lanczos on one vector can. The filter runs in
float32 for as long as that helps: an eigenvalue's error is the square of its vector's.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, on_host, to_host
from embedgeom.jobs.kernels.linalg.laplacian import Laplacian
from embedgeom.jobs.kernels.linalg.sparse_products import Map, SparseOperator
from embedgeom.jobs.kernels.simd.lanes import STRIP
from embedgeom.jobs.kernels.types import Floats, Tensor

DENSE_NODES = 700

_RELATIVE_ERROR = 1e-8
_ZERO = 1e-12
_MOST_PRODUCTS = 50_000


class Spectrum(NamedTuple):
    values: Floats
    converged: bool


def block_width(count: int) -> int:
    return STRIP * math.ceil((1.2 * count + 2) / STRIP)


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
    start = rng.random((n, block_width(wanted)), np.float32) - np.float32(0.5)
    block = operator.block(xp.asarray(start), np.float32)
    del start
    values, edge, products = np.zeros(wanted), float(np.median(graph.matrix.diagonal())) / 2, 0
    shortfall = math.inf
    while True:
        edge = min(max(edge, _ZERO * top), 0.9 * top)
        # Beyond this gain on the lowest vector, rounding would swamp the highest.
        safe = _degree(1e6 if block.dtype == np.float32 else 1e12, values[0], edge, top)
        enough = _degree(2 * math.sqrt(shortfall), values[wanted - 1], edge, top)
        degree = max(4, int(min(safe, enough, 2 * products + 30, 2000)))
        block = _filter(graph, operator, block, degree, (values[0], edge, top))
        products += degree
        values, residuals = _rayleigh_ritz(operator, block)

        gaps = np.maximum(values[-1] - values, residuals) + np.finfo(float).tiny
        allowed = np.maximum(_RELATIVE_ERROR * values[:wanted], _ZERO * top)
        shortfalls = (residuals**2 / gaps)[:wanted] / allowed
        before, shortfall = shortfall, shortfalls.max()
        if shortfall <= 1 or products > _MOST_PRODUCTS:
            return Spectrum(values[:wanted], bool(shortfall <= 1))
        left = residuals[:wanted][shortfalls > 1].max() / top
        if block.dtype == np.float32 and left < (1e-4 if shortfall > before / 2 else 3e-7):
            block = operator.block(block, np.float64)
        # If the block ends inside a cluster of equal values, damp only what lies above it.
        edge = max(values[-1], 1.005 * values[wanted - 1])


def _degree(gain: float, value: float, edge: float, top: float) -> float:
    """The degree at which the filter favours `value` this much over all from `edge` up."""
    return math.acosh(gain) / max(math.acosh(1 + 2 * max(edge - value, 0) / (top - edge)), 1e-9)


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
    graph: Laplacian,
    operator: SparseOperator,
    block: Tensor,
    degree: int,
    points: tuple[float, float, float],
) -> Tensor:
    """Apply the polynomial that is 1 at the first point, and least between the other two."""
    lowest, edge, top = points
    centre, radius = (top + edge) / 2, (top - edge) / 2
    ratio = first_ratio = radius / (min(lowest, edge) - centre)
    # Rounding lets the null space back in, and the filter favours it most of all.
    between_removals = max(1, int(_degree(1e7, 0, edge, top)))
    _remove_null_space(graph, block)
    previous, current = block, operator.block(block, block.dtype)
    operator.update(previous, current, ratio / radius, centre, 0)
    for done in range(2, degree + 1):
        next_ratio = 1 / (2 / first_ratio - ratio)
        operator.update(current, previous, 2 * next_ratio / radius, centre, -ratio * next_ratio)
        previous, current, ratio = current, previous, next_ratio
        if done % between_removals == 0:
            _remove_null_space(graph, previous, current)
    _remove_null_space(graph, current)
    return current


def _chunks(block: Tensor) -> Iterator[slice]:
    size = 2**11 if on_host(block) else 2**18
    return (slice(start, start + size) for start in range(0, len(block), size))


def _remove_null_space(graph: Laplacian, *blocks: Tensor) -> None:
    xp = namespace(blocks[0])

    def basis(rows: slice) -> Tensor:
        members = xp.asarray(graph.components[rows, None]) == xp.arange(graph.n_components)
        return (members * xp.asarray(graph.null_vector[rows, None])).astype(blocks[0].dtype)

    for block in blocks:
        overlaps = sum(basis(rows).T @ block[rows] for rows in _chunks(block))
        for rows in _chunks(block):
            block[rows] -= xp.dot(basis(rows), overlaps)


def _rayleigh_ritz(operator: SparseOperator, block: Tensor) -> tuple[Floats, Floats]:
    """Rotate the block into its best eigenvectors. Returns their values and residuals' lengths."""
    xp = operator.xp
    vectors = operator.block(block, np.float64)
    whitening, condition = _whitening(vectors)
    if condition > 1e4:
        for rows in _chunks(block):
            vectors[rows] = vectors[rows] @ whitening
        whitening, _ = _whitening(vectors)
    images = operator.block(vectors, np.float64)
    operator.update(vectors, images, 1, 0, 0)
    values, rotation = xp.linalg.eigh(whitening.T @ (vectors.T @ images) @ whitening)
    rotation = whitening @ rotation
    squares = xp.zeros(len(values))
    for rows in _chunks(block):
        block[rows] = rotated = vectors[rows] @ rotation
        residuals = images[rows] @ rotation - rotated * values
        squares += xp.einsum("ij,ij->j", residuals, residuals)
    return to_host(values), np.sqrt(to_host(squares))


def _whitening(vectors: Tensor) -> tuple[Tensor, float]:
    """What makes the vectors orthonormal, and the condition number that limits how well."""
    xp = namespace(vectors)
    gram = vectors.T @ vectors
    lengths = xp.sqrt(xp.diag(gram))
    sizes, axes = xp.linalg.eigh(gram / lengths[:, None] / lengths)
    sizes = xp.maximum(sizes, 1e-15 * sizes[-1])
    return axes / lengths[:, None] / xp.sqrt(sizes), float(sizes[-1] / sizes[0])
