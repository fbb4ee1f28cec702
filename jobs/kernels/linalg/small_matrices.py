"""Batches of small symmetric matrices, on either device."""

from embedgeom.jobs.kernels.arrays import namespace, on_host
from embedgeom.jobs.kernels.linalg import small_matrices_cpu
from embedgeom.jobs.kernels.types import Tensor


def offset_grams(values: Tensor, where: Tensor, scale: float) -> Tensor:
    """For each i, the Gram matrix of `(values[where[i, 1:]] - values[where[i, 0]]) * scale`."""
    if on_host(values):
        return small_matrices_cpu.offset_grams(values, where, scale)
    xp = namespace(values)
    offsets = values[where[:, 1:]].astype(xp.float64, copy=False)
    offsets -= values[where[:, :1]]
    offsets *= scale
    return offsets @ xp.swapaxes(offsets, 1, 2)


def eigen(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues in falling order, and eigenvectors as rows."""
    if on_host(matrices):
        return small_matrices_cpu.eigen(matrices)
    xp = namespace(matrices)
    values, vectors = xp.linalg.eigh(matrices)
    return values[:, ::-1], xp.ascontiguousarray(xp.swapaxes(vectors, 1, 2)[:, ::-1])


def solve_with_diagonal(matrices: Tensor, ridge: float, targets: Tensor) -> tuple[Tensor, Tensor]:
    """With A = matrix + ridge I: the solution of A x = target, and the diagonal of A's inverse."""
    if on_host(matrices):
        return small_matrices_cpu.solve_with_diagonal(matrices, ridge, targets)
    xp = namespace(matrices)
    inverses = xp.linalg.inv(matrices + ridge * xp.eye(matrices.shape[1]))
    return (inverses @ targets[:, :, None])[:, :, 0], xp.einsum("bii->bi", inverses)
