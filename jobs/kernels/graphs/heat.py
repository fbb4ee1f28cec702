"""The heat diffusion distance: the squared Frobenius norm of exp(-t La) - exp(-t Lb)."""

from typing import Any

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, sparse_on, to_host
from embedgeom.jobs.kernels.graphs.graph import Graph
from embedgeom.jobs.kernels.linalg import lapack
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor

TIMES = np.logspace(-2, 2, 100)

# How far a polynomial may stray from exp(-t x), which is at most 1.
_TOLERANCE = 1e-7
_TERMS_A_PRODUCT = 16

_FEWEST_FOR_FLOAT32 = 1000
_VECTORS_A_PRODUCT = 64

PROBE_VECTORS = 128
"""At most this many vectors of working memory go with each probe."""


def curvature_laplacian(graph: Graph, curvature: Floats) -> Any:
    """D - W as a SciPy sparse array, where an edge conducts max(1 + curvature, 0)."""
    from scipy.sparse import diags_array

    conductance = np.maximum(1 + curvature, 0)
    half = graph.matrix(conductance)
    return (diags_array(graph.node_sums(conductance), dtype=float) - half - half.T).tocsr()


def modes(laplacian: Any, xp: Any) -> tuple[Tensor, Tensor]:
    """The eigenvalues of a sparse Laplacian, and its eigenvectors as columns."""
    n = laplacian.shape[0]
    if xp is not np or not _FEWEST_FOR_FLOAT32 <= n <= lapack.MOST_ROWS:
        rates, shapes = xp.linalg.eigh(xp.asarray(laplacian.toarray()))
        return rates, shapes
    shapes = lapack.single_eigenvectors(laplacian.astype(np.float32).toarray("C")).T
    # Late times magnify an eigenvalue's error. A Rayleigh quotient has the square of its vector's.
    rates = np.empty(n)
    for at in range(0, n, _VECTORS_A_PRODUCT):
        some = np.ascontiguousarray(shapes[:, at : at + _VECTORS_A_PRODUCT], np.float64)
        squares = np.einsum("ij,ij->j", some, some)
        rates[at : at + _VECTORS_A_PRODUCT] = (
            np.einsum("ij,ij->j", some, laplacian @ some) / squares
        )
    return rates, shapes


def exact_distances(a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor]) -> Floats:
    """The distance at each of `TIMES`, from each Laplacian's eigenvalues and eigenvectors.

    It sums (decay_a[i] - decay_b[j])^2 * overlap[i, j]. Every term is positive, so the
    eigenvectors' rounding shrinks with the distance, however alike the graphs are.
    """
    xp = namespace(a[1])
    decay_a, decay_b = (xp.exp(-xp.asarray(TIMES)[:, None] * values) for values, _ in (a, b))
    overlap = (a[1].T @ b[1]).astype(np.float64, copy=False)
    overlap *= overlap
    own = to_host(decay_a**2 @ overlap.sum(axis=1) + decay_b**2 @ overlap.sum(axis=0))
    distances = own - 2 * to_host(((decay_a @ overlap) * decay_b).sum(axis=1))
    # What is left of equal terms is rounding.
    return np.where(distances > 1e-10 * own, distances, 0.0)


def shuffled_distances(rates_a: Floats, rates_b: Floats) -> Floats:
    """The mean of the distance at each of `TIMES`, over every pairing of the graphs' nodes."""
    a, b = (np.exp(-TIMES[:, None] * rates) for rates in (rates_a, rates_b))
    shared = 1 + (a.sum(axis=1) - 1) * (b.sum(axis=1) - 1) / (len(rates_a) - 1)
    distances: Floats = (a**2 + b**2).sum(axis=1) - 2 * shared
    return distances


def random_probes(n_nodes: int, seed: int, numbers: Ints) -> Floats:
    """One column of random signs for each probe. A probe depends on its number alone."""
    signs = [np.random.default_rng([seed, number]).integers(0, 2, n_nodes) for number in numbers]
    return 2.0 * np.column_stack(signs) - 1


def probed_distances(a: Any, b: Any, probes: Tensor, times: Floats) -> tuple[Floats, Floats]:
    """Each probe's unbiased estimates: of the distance at each time, and of a bound after the last.

    `a` and `b` are SciPy's sparse Laplacians. Heat kernels have no negative entry, so the
    distance never exceeds the sum of their own squared norms, and that only falls with time.
    """
    xp = namespace(probes)
    # Gershgorin: no eigenvalue is above twice the largest degree.
    top = 2 * max(float(a.diagonal().max()), float(b.diagonal().max())) or 1.0
    by_time, polynomials = _decay_polynomials(times * top)
    operators = (sparse_on(xp, side / top) for side in (a, b))
    heat_a, heat_b = (_apply(xp.asarray(polynomials), each, probes) for each in operators)
    last = xp.asarray(by_time[-1])
    bound = sum((xp.tensordot(last, heat, 1) ** 2).sum(axis=0) for heat in (heat_a, heat_b))
    heat_a -= heat_b
    gaps = (xp.ascontiguousarray(heat_a[:, :, probe]) for probe in range(probes.shape[1]))
    grams = np.array([to_host(gap @ gap.T) for gap in gaps])
    return ((by_time @ grams) * by_time).sum(axis=2), to_host(bound)


def _decay_polynomials(rates: Floats) -> tuple[Floats, Floats]:
    """Two factors of the Chebyshev coefficients of exp(-rate x) on [0, 1], one row a rate.

    The curves are so alike that some twenty polynomials span them all, so one pass over the
    Chebyshev terms serves every time.
    """
    from scipy.special import ive

    order = np.arange(int(np.sqrt(-2 * np.log(_TOLERANCE) * rates.max())) + 20)
    coefficients = np.where(order, 2, 1) * (-1.0) ** order * ive(order, rates[:, None] / 2)
    tails = np.cumsum(np.abs(coefficients[:, ::-1]), axis=1).max(axis=0)
    n_terms = max(2, int(np.count_nonzero(tails > _TOLERANCE)))
    left, sizes, right = np.linalg.svd(coefficients[:, :n_terms], full_matrices=False)
    kept = sizes > _TOLERANCE
    return left[:, kept] * sizes[kept], right[kept]


def _apply(polynomials: Tensor, operator: Any, probes: Tensor) -> Tensor:
    """Each Chebyshev series of an operator with eigenvalues in [0, 1], applied to the probes."""
    xp = namespace(probes)
    n_series, n_terms = polynomials.shape
    results = xp.zeros((n_series, probes.size))
    terms = xp.empty((_TERMS_A_PRODUCT, *probes.shape))
    terms[0] = probes
    terms[1] = 2 * (operator @ probes) - probes
    for first in range(0, n_terms, _TERMS_A_PRODUCT):
        count = min(_TERMS_A_PRODUCT, n_terms - first)
        # Indices -1 and -2 wrap around to the last product's terms.
        for at in range(0 if first else 2, count):
            terms[at] = 4 * (operator @ terms[at - 1]) - 2 * terms[at - 1] - terms[at - 2]
        results += polynomials[:, first : first + count] @ terms[:count].reshape(count, -1)
    return results.reshape(n_series, *probes.shape)
