"""Entropic Gromov-Wasserstein distance under cosine costs, by mirror descent.

With unit rows the costs are 1 - XX' and 1 - YY', so a coupling T matters only through the small
matrix X'TY, and no cost matrix is ever formed. Epsilon is on POT's scale.
"""

import math
from typing import NamedTuple

from embedgeom.jobs.kernels.arrays import namespace
from embedgeom.jobs.kernels.sinkhorn import balance, make_exact
from embedgeom.jobs.kernels.types import Tensor

# The share of the mass that may still move in a step, by precision. Float32 does the long part.
_TOLERANCES = {"float32": 1e-4, "float64": 1e-6}
_MOST_STEPS = 1000
_MOST_SCALINGS = 30_000
_WORST_MARGINAL = 1e-3


class Solution(NamedTuple):
    distance: float
    """NaN if the coupling's marginals could not be made to hold."""
    independent: float
    converged: bool
    coupling: Tensor


def cost_moments(rows: Tensor) -> tuple[float, float]:
    """The mean square and the standard deviation of the cosines between unit rows."""
    mean = rows.mean(axis=0)
    mean_square = float(((rows.T @ rows) ** 2).sum()) / len(rows) ** 2
    variance = mean_square - float(mean @ mean) ** 2
    return mean_square, math.sqrt(variance) if variance > 1e-14 else 0.0


def solve(x: Tensor, y: Tensor, epsilon: float | None = None) -> Solution:
    """For two sets of n unit rows. By default, epsilon follows the spread of the costs."""
    xp, n = namespace(x), len(x)
    (square_x, spread_x), (square_y, spread_y) = cost_moments(x), cost_moments(y)
    start = xp.outer(x.mean(axis=0), y.mean(axis=0))

    def distance(overlap: Tensor) -> float:
        return math.sqrt(max(square_x + square_y - 2 * float((overlap**2).sum()), 0))

    if not spread_x * spread_y:
        return Solution(distance(start), distance(start), True, xp.full((n, n), 1 / n**2))
    epsilon = epsilon or 0.1 * spread_x * spread_y
    coupling, error, converged = _descend(x - x.mean(axis=0), y - y.mean(axis=0), start, epsilon)
    coupling = make_exact(coupling) / n
    value = distance(x.T @ coupling @ y) if error <= _WORST_MARGINAL else math.nan
    return Solution(value, distance(start), converged, coupling)


def _descend(x: Tensor, y: Tensor, start: Tensor, epsilon: float) -> tuple[Tensor, float, bool]:
    """On centred rows: Sinkhorn absorbs the means' part of the gradient, which is the largest."""
    xp, n = namespace(x), len(x)
    coupling, potential = xp.full((n, n), 1 / n), xp.zeros(n)
    steps = scalings = 0
    moved, error, converged = 0.0, 0.0, False
    for dtype, tolerance in _TOLERANCES.items():
        left, right, means = x.astype(dtype), y.astype(dtype), start.astype(dtype)
        coupling, potential = coupling.astype(dtype), potential.astype(dtype)
        converged = False
        while not converged and steps < _MOST_STEPS and scalings < _MOST_SCALINGS:
            logits = _gradient(left, right, coupling, means, 4 / epsilon)
            slack = max(tolerance / 4, min(moved, 1) / 1000)
            balanced, potential, error, count = balance(logits, potential, slack, 1000)
            coupling -= balanced
            before, moved = moved, float(xp.abs(coupling, out=coupling).sum(axis=1).mean())
            coupling, steps, scalings = balanced, steps + 1, scalings + count
            # A small step that is larger than the last is leaving a saddle, not arriving.
            converged = steps > 2 and moved <= min(tolerance, before) and error <= 10 * tolerance
            if dtype == "float32" and moved < 1e-7 * float(xp.abs(potential).max() + 10):
                break
    return coupling, error, converged


def _gradient(x: Tensor, y: Tensor, coupling: Tensor, means: Tensor, gain: float) -> Tensor:
    """gain X (X'TY) Y', with the narrower space in both products of size n x n."""
    if x.shape[1] <= y.shape[1]:
        return x @ ((((x.T @ coupling) @ y / len(x) + means) * gain) @ y.T)
    return (x @ ((x.T @ (coupling @ y) / len(x) + means) * gain)) @ y.T
