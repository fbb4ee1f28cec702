"""Measures of a mean and a covariance. The covariance is held as a factor F, and equals F'F."""

import math

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, on_host, to_host
from embedgeom.jobs.kernels.compiled import vector_kernel
from embedgeom.jobs.kernels.types import Floats, Tensor

# A smaller share of the largest eigenvalue is rounding, and its square root would not be small.
_ROUNDING = 1e-14


def offsets_and_sums(rows: Tensor, origin: Tensor, scale: float) -> tuple[Tensor, Tensor, int]:
    """`(rows - origin) * scale`; its sum and that of the rows' directions; how many have one."""
    if on_host(rows):
        offsets, sums = np.empty(rows.shape), np.zeros((2, rows.shape[1]))
        return offsets, sums, _offset_and_sum(rows, origin, scale, offsets, sums[0], sums[1])
    xp, scaled = namespace(rows), rows.astype(float) * scale
    lengths, offsets = xp.linalg.norm(scaled, axis=1), scaled - origin * scale
    directions = (1 / xp.where(lengths > 0, lengths, xp.inf)) @ scaled
    return offsets, xp.stack([offsets.sum(axis=0), directions]), int(xp.count_nonzero(lengths))


@vector_kernel
def _offset_and_sum(
    rows: Floats, origin: Floats, scale: float, offsets: Floats, total: Floats, directions: Floats
) -> int:
    n_directed = 0
    for i in range(len(rows)):
        squares = 0.0
        for j in range(rows.shape[1]):
            offsets[i, j] = rows[i, j] * scale
        for j in range(rows.shape[1]):
            squares += offsets[i, j] * offsets[i, j]
        inverse = 1 / np.sqrt(squares) if squares > 0 else 0.0
        n_directed += squares > 0
        for j in range(rows.shape[1]):
            directions[j] += offsets[i, j] * inverse
            offsets[i, j] -= origin[j] * scale
            total[j] += offsets[i, j]
    return n_directed


def factorise(covariance: Floats) -> Floats:
    """A factor with as many rows as the covariance has rank, by Cholesky's method with pivots."""
    from scipy.linalg.lapack import dpstrf

    upper, pivots, rank, _ = dpstrf(covariance, _ROUNDING * covariance.diagonal().max())
    factor: Floats = np.triu(upper[: max(rank, 1)])[:, np.argsort(pivots)]
    return factor


def ranks(factor: Tensor, mean: Tensor, n: int) -> tuple[float, float]:
    """The effective rank of n rows with this mean and covariance, and the participation ratio."""
    xp = namespace(factor)
    # These few rows have the same singular values as all n, up to one factor.
    rows = xp.vstack([factor, mean * math.sqrt(n / (n - 1))])
    products = rows @ rows.T
    centred = products[:-1, :-1] / (float(xp.trace(products[:-1, :-1])) or math.nan)
    squares = to_host(xp.linalg.eigvalsh(products))
    values = np.sqrt(squares[squares > _ROUNDING * squares[-1]])
    shares = values / values.sum()
    effective = math.exp(-shares @ np.log(shares)) if len(shares) else 0.0
    return effective, 1 / float((centred * centred).sum())


def bures(a: Tensor, b: Tensor) -> float:
    """tr(A + B - 2 sqrt(AB)): the covariances' part of the squared Frechet distance."""
    xp = namespace(a)
    traces = float(xp.vdot(a, a) + xp.vdot(b, b))
    distance = traces - 2 * float(xp.linalg.svd(a @ b.T, compute_uv=False).sum())
    return distance if distance > 10 * _ROUNDING * traces else 0.0
