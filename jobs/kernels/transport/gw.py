"""Entropic Gromov-Wasserstein distance, by mirror descent. Epsilon is on POT's scale.

With unit rows the cosine costs are 1 - XX' and 1 - YY', so a coupling T matters only through the
small matrix X'TY, and no cost matrix is ever formed. Other costs come as tables.
"""

import math
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace
from embedgeom.jobs.kernels.transport.anderson import Anderson
from embedgeom.jobs.kernels.transport.sinkhorn import Balanced, balance, exact_coupling
from embedgeom.jobs.kernels.types import Tensor

# The relative change at which each precision stops. Float32 does the long part.
_TOLERANCES = {"float32": 1e-5, "float64": 3e-7}

_SETTLED_CHANGE = 2e-3
_SETTLED_STEPS = 4

_MOST_STEPS = 1000
_MOST_SCALINGS = 30_000
_GOOD_MARGINAL, _WORST_MARGINAL = 1e-5, 1e-3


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
    """For two sets of unit rows. By default, epsilon follows the spread of the costs."""
    if x.shape[1] > y.shape[1]:  # Both products of size n x n use the first space's width.
        turned = solve(y, x, epsilon)
        return turned._replace(coupling=turned.coupling.T)
    xp, n, m = namespace(x), len(x), len(y)
    (square_x, spread_x), (square_y, spread_y) = cost_moments(x), cost_moments(y)
    start = xp.outer(x.mean(axis=0), y.mean(axis=0))

    def distance(overlap: Tensor) -> float:
        return math.sqrt(max(square_x + square_y - 2 * float((overlap**2).sum()), 0))

    if not spread_x * spread_y:
        return Solution(distance(start), distance(start), True, xp.full((n, m), 1 / (n * m)))
    epsilon = epsilon or 0.1 * spread_x * spread_y
    left, right = x - x.mean(axis=0), y - y.mean(axis=0)
    floor = 1e-9 * _norm(left) * _norm(right) ** 2 / n
    # One product with the Gram matrix costs less than two with a wide factor.
    factors = [right @ right.T] if 2 * y.shape[1] > m else [right, right.T]
    balanced, converged = _descend(left, factors, start @ right.T, 4 / epsilon, floor)
    coupling = exact_coupling(balanced)
    value = distance(x.T @ coupling @ y) if balanced.error <= _WORST_MARGINAL else math.nan
    return Solution(value, distance(start), converged, coupling)


def solve_tables(a: Tensor, b: Tensor, epsilon: float | None = None) -> Solution:
    """For two symmetric tables of costs, of any sizes."""
    xp, n, m = namespace(a), len(a), len(b)
    size_a, size_b = (float(xp.abs(table).max()) or 1.0 for table in (a, b))
    # The coupling is found at a scale that suits float32.
    a, b, largest = a / size_a, b / size_b, max(size_a, size_b)
    share_a, share_b = size_a / largest, size_b / largest
    squares = float((a * a).mean()) * share_a**2 + float((b * b).mean()) * share_b**2

    def distance(products: Tensor) -> float:
        return largest * math.sqrt(max(squares - 2 * share_a * share_b * float(products), 0))

    start, spreads = distance(a.mean() * b.mean()), float(a.std() * b.std())
    if not spreads:
        return Solution(start, start, True, xp.full((n, m), 1 / (n * m)))
    epsilon = epsilon / size_a / size_b if epsilon else 0.1 * spreads
    left, right = a - a.mean(axis=0), b - b.mean(axis=1, keepdims=True)
    means = right.mean(axis=0)
    right -= means
    offsets, floor = xp.outer(xp.full(n, 1 / n), means), 1e-9 * _norm(right) / n
    balanced, converged = _descend(left, [right], offsets, 4 / epsilon, floor, is_factor=False)
    coupling = exact_coupling(balanced)
    value = distance(xp.vdot(a @ coupling, coupling @ b))
    value = value if balanced.error <= _WORST_MARGINAL else math.nan
    return Solution(value, start, converged, coupling)


def _descend(
    x: Tensor,
    factors: list[Tensor],
    means: Tensor,
    gain: float,
    floor: float,
    *,
    is_factor: bool = True,
) -> tuple[Balanced, bool]:
    """Iterate X'TB to a fixed point, or TB if `x` is a table. B is the product of `factors`.

    Both sides are centred: Sinkhorn absorbs the means' share.
    """
    xp, n, m = namespace(x), len(x), means.shape[1]
    state = xp.zeros_like(means), np.zeros(m), np.zeros(m)
    steps, scalings, change = 0, 0, 1.0
    for dtype, tolerance in _TOLERANCES.items():
        left, offset, overlap, potential, trend, *right = (
            each.astype(dtype) for each in (x, means, *state, *factors)
        )
        logits, kernel = xp.empty((n, m), dtype), xp.empty((n, m), dtype)
        hastener = _Hastener(overlap, is_settled=steps > 0)
        while True:
            xp.matmul(left, (overlap + offset) * gain, out=logits)
            slack = max(min(change, 0.1) / 100, tolerance / 2)
            balanced = balance(logits, kernel, potential + trend, slack, 300)
            rows = balanced.rows
            image = (left.T * rows) @ kernel if is_factor else rows[:, None] * kernel
            image *= balanced.columns / n
            for factor in right:
                image = image @ factor
            residual = image - overlap
            before, change = change, _norm(residual) / max(_norm(image), floor)
            steps, scalings = steps + 1, scalings + balanced.iterations

            overlap = hastener.next_point(image, residual, change, before)
            is_steady = overlap is image and steps > 3 and before / 2 < change < 2 * before
            trend = (balanced.potential - potential) * (0.9 if is_steady else 0.0)
            potential = balanced.potential

            converged = change <= tolerance and balanced.error <= _GOOD_MARGINAL
            rounding = float(np.finfo(dtype).eps) * float(xp.abs(logits[:16]).max()) / 4
            if converged or change < rounding or steps >= _MOST_STEPS or scalings >= _MOST_SCALINGS:
                break
        state = overlap, potential, trend
    return balanced, converged


class _Hastener:
    """The problem is not convex, so the descent is hastened only once it is in a basin."""

    def __init__(self, like: Tensor, *, is_settled: bool) -> None:
        self._mixer = Anderson(like, 6)
        self._falls = _SETTLED_STEPS * is_settled

    def next_point(self, image: Tensor, residual: Tensor, change: float, before: float) -> Tensor:
        is_settled = self._falls >= _SETTLED_STEPS
        self._falls = self._falls + 1 if change < (2 if is_settled else 1) * before else 0
        if self._falls >= _SETTLED_STEPS and change < _SETTLED_CHANGE:
            point = self._mixer.propose(image, residual)
            # A leap against the descent would be aimed at a saddle.
            if float((point - image + residual).ravel() @ residual.ravel()) >= 0:
                return point
            self._falls = 0
        self._mixer.forget()
        return image


def _norm(array: Tensor) -> float:
    return float(namespace(array).linalg.norm(array))
