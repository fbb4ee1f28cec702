"""A symmetric table of costs, by its principal axes."""

from typing import NamedTuple

from embedgeom.jobs.kernels.arrays import namespace
from embedgeom.jobs.kernels.types import Tensor


class Factored(NamedTuple):
    """Cost (i, j) is `unit * (mean + offsets[i] + offsets[j] + weights @ (axes[i] * axes[j]))`.

    The offsets and the orthonormal axes are centred, and the heaviest axes come first.
    """

    axes: Tensor
    weights: Tensor
    offsets: Tensor
    mean: float
    unit: float
    """Keeps the other numbers in float32's range."""

    @property
    def variance(self) -> float:
        n = len(self.offsets)
        return float(self.weights @ self.weights / n + 2 * self.offsets @ self.offsets) / n


def of_table(table: Tensor) -> Factored:
    xp = namespace(table)
    unit = float(xp.abs(table).max()) or 1.0
    table = table / unit
    mean = float(table.mean())
    offsets = table.mean(axis=0) - mean
    weights, axes = xp.linalg.eigh(table - offsets - (offsets + mean)[:, None])
    kept = _heaviest(weights)
    return Factored(axes[:, kept], weights[kept], offsets, mean, unit)


def of_cosines(rows: Tensor) -> Factored:
    """The cosine distances between unit rows."""
    xp, (n, width) = namespace(rows), rows.shape
    centre = rows.mean(axis=0)
    rows = rows - centre
    weights, axes = xp.linalg.eigh(rows.T @ rows if width < n else rows @ rows.T)
    kept = _heaviest(xp.maximum(weights, 0))
    weights, axes = weights[kept], axes[:, kept]
    if width < n:
        axes = rows @ (axes / xp.sqrt(weights))
    return Factored(axes, -weights, -(rows @ centre), 1 - float(centre @ centre), 1.0)


def _heaviest(weights: Tensor) -> Tensor:
    """The weights that are more than rounding, in order."""
    xp, sizes = namespace(weights), abs(weights)
    return xp.argsort(-sizes)[: int((sizes > 1e-14 * sizes.max()).sum())]
