"""Linear maps from the rows X to the rows Y, from their products X'Y, X'X and Y'Y."""

from typing import NamedTuple

from embedgeom.jobs.kernels.arrays import namespace
from embedgeom.jobs.kernels.types import Tensor

# A smaller share of the largest eigenvalue or singular value of a product is rounding.
_ROUNDING = 1e-13


class Canonical(NamedTuple):
    """Axes along which X and Y have sums of squares of 1, and correlate only in pairs."""

    x_axes: Tensor
    y_axes: Tensor
    correlations: Tensor


def orthogonal(xy: Tensor, *, is_complete: bool) -> Tensor:
    """The rotation or reflection that brings X nearest to Y (Schönemann, 1966).

    Where the rows leave a square map open, it stays as near the identity as it can, so a space
    maps onto its copy however few its rows. What is open even then goes wherever the solver sends
    it if the map must be complete, and otherwise to 0.
    """
    svd = namespace(xy).linalg.svd
    left, values, right = svd(xy, full_matrices=False)
    rank = int((values > _ROUNDING * values[0]).sum())
    if rank == len(values) or xy.shape[0] != xy.shape[1]:
        return left @ right
    inner_left, overlaps, inner_right = svd(left[:, rank:].T @ right[rank:].T)
    kept = len(overlaps) if is_complete else int((overlaps > _ROUNDING**0.5).sum())
    rest = left[:, rank:] @ (inner_left[:, :kept] @ inner_right[:kept]) @ right[rank:]
    return left[:, :rank] @ right[:rank] + rest


def least_squares(xy: Tensor, xx: Tensor) -> Tensor:
    """The smallest of the maps that bring X nearest to Y."""
    axes = _whitening(xx)
    return axes @ (axes.T @ xy)


def canonical(xy: Tensor, xx: Tensor, yy: Tensor, components: int | None) -> Canonical:
    """The leading pairs of canonical axes (Hotelling, 1936), for centred rows."""
    xp, x_axes, y_axes = namespace(xy), _whitening(xx), _whitening(yy)
    left, values, right = xp.linalg.svd(x_axes.T @ xy @ y_axes, full_matrices=False)
    kept = slice(components)
    return Canonical(x_axes @ left[:, kept], y_axes @ right[kept].T, xp.minimum(values[kept], 1))


def cosines(x: Tensor, y: Tensor) -> Tensor:
    """Of matching rows, whose values are near 1. It is 0 where a row is all zeros."""
    xp = namespace(x)
    lengths = xp.sqrt(xp.einsum("ij,ij->i", x, x) * xp.einsum("ij,ij->i", y, y))
    return xp.clip(xp.einsum("ij,ij->i", x, y) / xp.where(lengths > 0, lengths, 1), -1, 1)


def _whitening(xx: Tensor) -> Tensor:
    xp = namespace(xx)
    values, axes = xp.linalg.eigh(xx)
    first = int((values <= _ROUNDING * values[-1]).sum())
    return axes[:, first:] / xp.sqrt(values[first:])
