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
from embedgeom.jobs.kernels.linalg.sparse_products import STRIPS, Map, SparseOperator
from embedgeom.jobs.kernels.types import Floats, Tensor

DENSE_NODES = 700

_RELATIVE_ERROR = 1e-8
_ZERO = 1e-12
_MOST_PRODUCTS = 50_000


class Spectrum(NamedTuple):
    values: Floats
    converged: bool


def block_width(count: int) -> int:
    return STRIPS[0] * math.ceil((1.2 * count + 2) / STRIPS[0])


def is_iterated(graph: Laplacian, count: int) -> bool:
    """Whether the first `count` eigenvalues take more than a dense solve."""
    n, wanted = graph.matrix.shape[0], count - graph.n_components
    return bool(
        wanted > 0 and n > DENSE_NODES and 4 * block_width(wanted) <= n - graph.n_components
    )


def smallest_eigenvalues(
    graph: Laplacian,
    count: int,
    seed: int,
    xp: Any = np,
    map_in_parallel: Map = lambda f, items: [*map(f, items)],
) -> Spectrum:
    """The first `count` eigenvalues, from the first zero on."""
    n, n_zeros = graph.matrix.shape[0], graph.n_components
    if min(count, n) <= n_zeros:
        return Spectrum(np.zeros(min(count, n)), True)
    if not is_iterated(graph, count):
        every = to_host(xp.linalg.eigvalsh(xp.asarray(graph.matrix.toarray())))
        return Spectrum(
            _with_zeros(every[n_zeros:count], n_zeros, graph.matrix.diagonal().max()), True
        )
    operator = SparseOperator(graph.matrix, xp, map_in_parallel)
    schedule = Schedule(count - n_zeros, n_zeros, *scale_of(graph))
    block = xp.asarray(first_vectors(slice(0, n), block_width(schedule.wanted), seed))
    block = operator.block(block, block.dtype)
    while True:
        dtype, degree, points = schedule.next_filter()
        block = block if block.dtype == dtype else operator.block(block, dtype)
        block = filtered(graph, operator, block, degree, points)
        if found := schedule.result(*_rayleigh_ritz(operator, block)):
            return found


def first_vectors(rows: slice, width: int, seed: int) -> Floats:
    """Some rows of one seeded block. A draw gives two values."""
    draws = np.random.PCG64(seed).advance(rows.start * width // 2)
    values = np.random.Generator(draws).random((rows.stop - rows.start, width), np.float32)
    values -= np.float32(0.5)
    return values


def scale_of(graph: Laplacian) -> tuple[float, float, float]:
    """A bound on the eigenvalues, and the median and the largest of the diagonal."""
    diagonal = graph.matrix.diagonal()
    return _upper_bound(graph.matrix), float(np.median(diagonal)), float(diagonal.max())


def _with_zeros(values: Floats, n_zeros: int, largest_degree: float) -> Floats:
    return np.concatenate([np.zeros(n_zeros), np.where(values > _ZERO * largest_degree, values, 0)])


class Schedule:
    """Which filter to apply next, and when to stop."""

    def __init__(
        self, wanted: int, n_zeros: int, top: float, usual_degree: float, largest_degree: float
    ) -> None:
        self.wanted, self.dtype = wanted, "float32"
        self._n_zeros, self._top, self._largest_degree = n_zeros, top, largest_degree
        self._values, self._edge = np.zeros(wanted), usual_degree / 2
        self._products, self._shortfall = 0, math.inf

    def next_filter(self) -> tuple[str, int, tuple[float, float, float]]:
        """Its precision, and the degree and points for `filtered`."""
        values, top = self._values, self._top
        edge = min(max(self._edge, _ZERO * top), 0.9 * top)
        # Beyond this gain on the lowest vector, rounding would swamp the highest.
        safe = _degree(1e6 if self.dtype == "float32" else 1e12, values[0], edge, top)
        enough = _degree(2 * math.sqrt(self._shortfall), values[self.wanted - 1], edge, top)
        degree = max(4, int(min(safe, enough, 2 * self._products + 30, 2000)))
        self._products += degree
        return self.dtype, degree, (values[0], edge, top)

    def result(self, values: Floats, residuals: Floats) -> Spectrum | None:
        """Given the block's values and residuals' lengths: the spectrum, or None to go on."""
        wanted, top = self.wanted, self._top
        gaps = np.maximum(values[-1] - values, residuals) + np.finfo(float).tiny
        allowed = np.maximum(_RELATIVE_ERROR * values[:wanted], _ZERO * top)
        shortfalls = (residuals**2 / gaps)[:wanted] / allowed
        before, self._shortfall = self._shortfall, shortfalls.max()
        if self._shortfall <= 1 or self._products > _MOST_PRODUCTS:
            found = _with_zeros(values[:wanted], self._n_zeros, self._largest_degree)
            return Spectrum(found, bool(self._shortfall <= 1))
        left = residuals[:wanted][shortfalls > 1].max() / top
        if left < (1e-4 if self._shortfall > before / 2 else 3e-7):
            self.dtype = "float64"
        # If the block ends inside a cluster of equal values, damp only what lies above it.
        self._values, self._edge = values, max(values[-1], 1.005 * values[wanted - 1])
        return None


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


def filtered(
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
    vectors = operator.block(block, np.float64)
    white, is_enough = whitening(vectors.T @ vectors)
    if not is_enough:
        for rows in _chunks(block):
            vectors[rows] = vectors[rows] @ white
        white, _ = whitening(vectors.T @ vectors)
    images = images_of(operator, vectors)
    values, rotation = ritz_pairs(vectors.T @ images, white)
    return to_host(values), np.sqrt(to_host(rotate(vectors, images, rotation, values, block)))


def images_of(operator: SparseOperator, vectors: Tensor) -> Tensor:
    images = operator.block(vectors, np.float64)
    operator.update(vectors, images, 1, 0, 0)
    return images


def whitening(gram: Tensor) -> tuple[Tensor, bool]:
    """What makes vectors with these products orthonormal, and whether once will be enough."""
    xp = namespace(gram)
    lengths = xp.sqrt(xp.diag(gram))
    sizes, axes = xp.linalg.eigh(gram / lengths[:, None] / lengths)
    sizes = xp.maximum(sizes, 1e-15 * sizes[-1])
    return axes / lengths[:, None] / xp.sqrt(sizes), float(sizes[-1] / sizes[0]) <= 1e4


def ritz_pairs(projected: Tensor, white: Tensor) -> tuple[Tensor, Tensor]:
    """From the vectors' products with their images: the best eigenvalues, and the rotation."""
    values, rotation = namespace(white).linalg.eigh(white.T @ projected @ white)
    return values, white @ rotation


def rotate(
    vectors: Tensor, images: Tensor, rotation: Tensor, values: Tensor, out: Tensor
) -> Tensor:
    """Put the rotated vectors in `out`, and return their residuals' squared lengths."""
    xp = namespace(vectors)
    squares = xp.zeros(len(values))
    for rows in _chunks(vectors):
        out[rows] = rotated = vectors[rows] @ rotation
        residuals = images[rows] @ rotation - rotated * values
        squares += xp.einsum("ij,ij->j", residuals, residuals)
    return squares
