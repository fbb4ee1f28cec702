"""Entropic transport between uniform masses, warm-started and stable at any epsilon."""

from typing import NamedTuple

from embedgeom.jobs.kernels.arrays import namespace
from embedgeom.jobs.kernels.types import Tensor

# Scalings are folded back into the logarithms before they grow past this.
_LARGEST_SCALING = 1e6

# Keeps the kernel clear of denormal numbers, which are slow, at no cost in accuracy.
_SMALLEST_LOG = -60.0


class Balanced(NamedTuple):
    coupling: Tensor
    """Its rows and columns each sum to 1, not to 1 / n."""
    potential: Tensor
    """The columns' log scalings, which start the next call."""
    error: float
    """The mean error of the columns' sums. The rows' are exact."""
    iterations: int


def balance(logits: Tensor, potential: Tensor, tolerance: float, budget: int) -> Balanced:
    """Scale the rows and columns of exp(logits), which is square, until they all sum to 1."""
    xp = namespace(logits)
    iterations = 0
    while True:
        kernel = logits + potential
        kernel -= kernel.max(axis=1, keepdims=True)
        peaks = kernel.max(axis=0)
        # Only a column that would vanish is lifted: lifting the rest would spoil the warm start.
        lift = xp.maximum(-10 - peaks, 0)
        if bool(lift.any()):
            kernel += lift
        xp.exp(xp.maximum(kernel, _SMALLEST_LOG, out=kernel), out=kernel)
        columns = xp.ones_like(potential)
        while True:
            rows = 1 / (kernel @ columns)
            sums = rows @ kernel
            error = float(xp.mean(xp.abs(sums * columns - 1)))
            iterations += 1
            is_done = error <= tolerance or iterations >= budget
            if is_done or float(columns.max() / columns.min()) > _LARGEST_SCALING:
                break
            columns = 1 / sums
        potential = potential + lift + xp.log(columns)
        if is_done:
            kernel *= rows[:, None]
            kernel *= columns
            return Balanced(kernel, potential - potential.mean(), error, iterations)


def make_exact(coupling: Tensor) -> Tensor:
    """The nearby coupling whose sums are exactly 1 (Altschuler, Weed and Rigollet, 2017)."""
    xp = namespace(coupling)
    coupling = coupling / xp.maximum(coupling.sum(axis=1, keepdims=True), 1)
    coupling /= xp.maximum(coupling.sum(axis=0), 1)
    rows, columns = xp.maximum(1 - coupling.sum(axis=1), 0), xp.maximum(1 - coupling.sum(axis=0), 0)
    coupling += xp.outer(rows, columns / max(float(columns.sum()), 1e-300))
    return coupling
