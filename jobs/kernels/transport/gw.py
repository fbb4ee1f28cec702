"""Entropic Gromov-Wasserstein distance, by mirror descent. Epsilon is on POT's scale.

A step's logits are the product A T B of the coupling and the two centred costs. The costs' leading
axes, the head, make nearly all of it cheaply. The tail is brought up to date only when its lag
would show.
"""

import math
from functools import reduce
from operator import matmul
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace
from embedgeom.jobs.kernels.transport.anderson import Anderson
from embedgeom.jobs.kernels.transport.costs import Factored
from embedgeom.jobs.kernels.transport.sinkhorn import Balanced, balance, exact_coupling
from embedgeom.jobs.kernels.types import Tensor

# The relative change at which each precision stops. Float32 does the long part.
_TOLERANCES = {"float32": 2e-6, "float64": 3e-7}

# As shares of a step. Before the descent has settled, more would change which optimum it finds.
_MOST_LAG, _MOST_SETTLED_LAG = 0.003, 0.1
_TAIL_ROUNDING = 1e-6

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


def solve(a: Factored, b: Factored, epsilon: float | None = None) -> Solution:
    """By default, epsilon follows the spread of the costs."""
    if len(a.weights) > len(b.weights):  # The products of size n x m use the first side's axes.
        turned = solve(b, a, epsilon)
        return turned._replace(coupling=turned.coupling.T)
    xp, n, m = namespace(a.offsets), len(a.offsets), len(b.offsets)
    largest = max(a.unit, b.unit)
    share_a, share_b = a.unit / largest, b.unit / largest
    squares = (share_a * a.mean - share_b * b.mean) ** 2
    squares += share_a**2 * a.variance + share_b**2 * b.variance

    def distance(covariance: Tensor) -> float:
        return largest * math.sqrt(max(squares - 2 * share_a * share_b * float(covariance), 0))

    if min(a.variance, b.variance) <= 1e-14:
        return Solution(distance(0), distance(0), True, xp.full((n, m), 1 / (n * m)))
    epsilon = epsilon / a.unit / b.unit if epsilon else 0.1 * math.sqrt(a.variance * b.variance)
    balanced, converged = _descend(a, b, 4 / epsilon)
    coupling = exact_coupling(balanced)
    core = a.axes.T @ coupling @ b.axes
    value = distance(a.weights @ core**2 @ b.weights + 2 * a.offsets @ coupling @ b.offsets)
    value = value if balanced.error <= _WORST_MARGINAL else math.nan
    return Solution(value, distance(0), converged, coupling)


def _descend(a: Factored, b: Factored, gain: float) -> tuple[Balanced, bool]:
    """Iterate the head's core to a fixed point, from the independent coupling.

    The logits leave out the costs' means, which Sinkhorn would absorb.
    """
    xp, n, m = namespace(a.offsets), len(a.offsets), len(b.offsets)
    tail = _Tail(a, b, gain)
    core, potential, trend = tail.anchor, np.zeros(m), np.zeros(m)
    floor = 1e-9 * gain * math.sqrt(n * m * a.variance * b.variance)
    steps, scalings, change = 0, 0, 1.0
    for dtype, tolerance in _TOLERANCES.items():
        head = _Head(a, b, gain, dtype)
        core, potential, trend = (each.astype(dtype) for each in (core, potential, trend))
        logits, kernel = xp.empty((n, m), dtype), xp.empty((n, m), dtype)
        hastener = _Hastener(core, is_settled=steps > 0)
        while True:
            head.expand(core, logits)
            logits += tail.logits
            slack = max(min(change, 0.1) / 100, tolerance / 2)
            balanced = balance(logits, kernel, potential + trend, slack, 300)
            image = head.core(balanced)
            residual = image - core
            size, stride = max(_norm(image), floor), _norm(residual)
            most_lag = stride * (_MOST_SETTLED_LAG if hastener.is_mixing else _MOST_LAG)
            is_still = not tail.follow(balanced, image, max(most_lag, _TAIL_ROUNDING * size))
            before, change = change, stride / size
            steps, scalings = steps + 1, scalings + balanced.iterations

            core = hastener.next_point(image, residual, change, before)
            is_steady = core is image and steps > 3 and before / 2 < change < 2 * before
            trend = (balanced.potential - potential) * (0.9 if is_steady else 0.0)
            potential = balanced.potential

            converged = is_still and change <= tolerance and balanced.error <= _GOOD_MARGINAL
            rounding = float(np.finfo(dtype).eps) * float(xp.abs(logits[:16]).max()) / 4
            if converged or change < rounding or steps >= _MOST_STEPS or scalings >= _MOST_SCALINGS:
                break
        if dtype == "float32":
            tail.follow(balanced, image, 0)
    return balanced, converged


class _Head:
    """The costs' leading axes U and V. A coupling's core is U'TV, weighted as in the logits."""

    def __init__(self, a: Factored, b: Factored, gain: float, dtype: str) -> None:
        count = max(32, min(len(a.axes), len(b.axes)) // 12)
        self.is_whole = len(b.weights) <= 2 * count
        kept = slice(None if self.is_whole else count)
        self._left, self._right = (side.axes[:, kept].astype(dtype) for side in (a, b))
        weights = a.weights[kept, None] * b.weights[kept]
        self.weights = (gain / len(a.axes) * weights).astype(dtype)

    def core(self, plan: Balanced) -> Tensor:
        return (self._left.T * plan.rows) @ plan.kernel * plan.columns @ self._right * self.weights

    def expand(self, core: Tensor, out: Tensor) -> Tensor:
        return namespace(core).matmul(self._left, core @ self._right.T, out=out)


class _Tail:
    """What the offsets and the other axes add to the logits. Float32's errors average out.

    Between updates it is extrapolated along the core's last move.
    """

    def __init__(self, a: Factored, b: Factored, gain: float) -> None:
        xp = namespace(a.offsets)
        self._head = _Head(a, b, gain, "float32")
        self._left, self._right = _factors(a, gain / len(a.axes), 2 / 3), _factors(b, 1, 1 / 2)
        self._offsets = (gain * xp.outer(a.offsets, b.offsets)).astype(np.float32)
        self.logits = self._known = self._offsets
        self.anchor = self._move = xp.zeros_like(self._head.weights)
        self._shift = xp.zeros_like(self._offsets)
        # The lag that the last update found, and how far the core had moved.
        self._lag, self._span = math.inf, 1.0

    def follow(self, plan: Balanced, core: Tensor, most_lag: float) -> bool:
        """Update, and say so, if its lag seems to be over `most_lag`."""
        move = core - self.anchor
        if self._head.is_whole or not (moved := _norm(move)):
            return False
        along = float(move.ravel() @ self._move.ravel()) / self._span**2
        self.logits = self._shift * along
        self.logits += self._known
        spans = moved / self._span
        if self._lag * spans * max(spans, 1) <= most_lag:
            return False
        exact = self._at(plan, core)
        self._lag, self._span = _norm(exact - self.logits), moved
        self._shift, self._move = exact - self._known, move.astype(np.float32)
        self.logits, self._known, self.anchor = exact, exact, core
        return True

    def _at(self, plan: Balanced, core: Tensor) -> Tensor:
        rows, kernel, columns = (each.astype(np.float32, copy=False) for each in plan[:3])
        product = (self._left[-1] * rows) @ kernel * columns
        product = reduce(matmul, [*self._left[:-1], reduce(matmul, self._right, product)])
        product += self._offsets
        product -= self._head.expand(core.astype(np.float32), namespace(core).empty_like(product))
        return product


def _factors(costs: Factored, gain: float, widest: float) -> list[Tensor]:
    """Of the centred table. Over the `widest` share of its size, the table itself costs less."""
    left, right = (each.astype(np.float32) for each in (costs.axes * costs.weights, costs.axes.T))
    left *= gain
    return [left @ right] if len(right) > widest * len(left) else [left, right]


class _Hastener:
    """The problem is not convex, so the descent is hastened only once it is in a basin."""

    def __init__(self, like: Tensor, *, is_settled: bool) -> None:
        self._mixer = Anderson(like, 6)
        self._falls, self.is_mixing = _SETTLED_STEPS * is_settled, is_settled

    def next_point(self, image: Tensor, residual: Tensor, change: float, before: float) -> Tensor:
        is_settled = self._falls >= _SETTLED_STEPS
        self._falls = self._falls + 1 if change < (2 if is_settled else 1) * before else 0
        self.is_mixing = self._falls >= _SETTLED_STEPS and change < _SETTLED_CHANGE
        if self.is_mixing:
            point = self._mixer.propose(image, residual)
            # A leap against the descent would be aimed at a saddle.
            if float((point - image + residual).ravel() @ residual.ravel()) >= 0:
                return point
            self._falls = 0
        self._mixer.forget()
        return image


def _norm(array: Tensor) -> float:
    return float(namespace(array).linalg.norm(array))
