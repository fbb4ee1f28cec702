"""Linear similarity measures, from sums over blocks of centred rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, on_host
from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.rows import offset_rows
from embedgeom.jobs.kernels.types import Floats, Tensor


class KernelSums(NamedTuple):
    """For the Gram matrices K and L of two centred spaces. Each is a number, or one a pair."""

    products: Any
    """The sum of K * L, which is the squared Frobenius norm of X'Y."""
    diagonals: Any
    """The sum of diag(K) * diag(L)."""
    trace_a: Any
    trace_b: Any


@kernel
def sum_offsets(rows: Floats, origin: Floats, totals: Floats, sizes: Floats) -> None:
    """Add the rows' offsets from `origin` to each column's total, and to its largest size."""
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            offset = rows[i, j] - origin[j]
            totals[j] += offset
            sizes[j] = abs(offset) if abs(offset) > sizes[j] else sizes[j]


def centred(
    rows: Tensor, mean: Tensor, scale: float, dtype: str = "float64"
) -> tuple[Tensor, Tensor]:
    """`(rows - mean) * scale`, rounded to `dtype` only at the end, and their squared lengths."""
    if on_host(rows):
        offsets = np.empty(rows.shape, dtype)
        return offsets, offset_rows(rows, np.arange(len(rows)), mean, scale, offsets)
    offsets = (rows - mean) * scale
    return offsets.astype(dtype, copy=False), namespace(rows).einsum("ij,ij->i", offsets, offsets)


def thin(rows: Tensor) -> Tensor:
    """Coordinates with the same inner products, and no more columns than rows."""
    return namespace(rows).linalg.qr(rows.T, mode="r").T


def hsic(sums: KernelSums, n: Any, *, debiased: bool) -> Any:
    """HSIC up to a factor that depends only on n. The unbiased form is Song et al.'s (2012)."""
    if not debiased:
        return sums.products
    return (
        sums.products
        - n / (n - 2) * sums.diagonals
        + sums.trace_a * sums.trace_b / ((n - 1) * (n - 2))
    )


def cka(ab: KernelSums, aa: KernelSums, bb: KernelSums, n: Any, *, debiased: bool) -> Floats:
    """NaN where it is undefined: for a space with no spread, or debiased on under 4 rows."""
    cross, own_a, own_b = (hsic(sums, n, debiased=debiased) for sums in (ab, aa, bb))
    is_defined = (own_a > 1e-12 * aa.products) & (own_b > 1e-12 * bb.products) & (n > 3 * debiased)
    scale_a, scale_b = (np.sqrt(np.where(is_defined, own, np.nan)) for own in (own_a, own_b))
    values: Floats = np.minimum(cross / scale_a / scale_b, 1.0)
    return values


def shape_distance(cross: Tensor, trace_a: float, trace_b: float) -> float:
    """The angle between two centred spaces after the best rotation, from X'Y."""
    nuclear = float(namespace(cross).linalg.svd(cross, compute_uv=False).sum())
    return math.acos(min(nuclear / math.sqrt(trace_a) / math.sqrt(trace_b), 1.0))
