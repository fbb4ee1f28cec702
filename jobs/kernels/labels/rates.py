"""The error rates of a verifier, from its trials in order of likeness."""

import math
from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.types import Floats, Ints, Mask

TAR_RATES = {"tar_1e2": 100, "tar_1e3": 1000, "tar_1e4": 10_000}
"""Each name, and the impostors for each one that may be accepted."""

FEWEST_FALSE_ACCEPTS = 10

_DET_POINTS = 300


class Curve(NamedTuple):
    """Operating points, from accepting nothing to accepting all, joined by straight lines."""

    thresholds: Floats
    """The largest distance accepted. The first is -inf."""
    false_accepts: Floats
    false_rejects: Floats
    n_impostor: float
    n_genuine: float

    @property
    def far(self) -> Floats:
        return self.false_accepts / self.n_impostor

    @property
    def frr(self) -> Floats:
        return self.false_rejects / self.n_genuine

    @property
    def has_both_kinds(self) -> bool:
        return bool(self.n_impostor and self.n_genuine)

    @property
    def threshold(self) -> float:
        return float(self.thresholds[self.crossing])

    @property
    def crossing(self) -> int:
        """The first point at which false accepts are as common as false rejects."""

        def is_past(at: int) -> bool:
            accepts, rejects = self.false_accepts[at], self.false_rejects[at]
            return bool(accepts * self.n_genuine >= rejects * self.n_impostor)

        return bisect_left(range(len(self.thresholds)), True, key=is_past)

    def cut(self, points: slice | Ints) -> "Curve":
        thresholds, accepts, rejects = (each[points] for each in self[:3])
        return Curve(thresholds, accepts, rejects, self.n_impostor, self.n_genuine)


def from_counts(edges: Floats, impostor: Floats, genuine: Floats) -> Curve:
    """From the trials up to each rising edge and beyond the one before."""
    accepted, found = (np.cumsum(np.r_[0.0, counts]) for counts in (impostor, genuine))
    return Curve(np.r_[-np.inf, edges], accepted, found[-1] - found, accepted[-1], found[-1])


def from_trials(distances: Floats, same: Mask, rounding: float = 0.0) -> Curve:
    """Distances that differ by no more than this share of their size are tied."""
    impostor, genuine = np.sort(distances[~same]), np.sort(distances[same])
    thresholds, accepted, found = _merge(impostor, genuine, float(rounding))
    return Curve(thresholds, accepted, found[-1] - found, accepted[-1], found[-1])


@kernel
def _merge(impostor: Floats, genuine: Floats, rounding: float) -> Floats:
    """From sorted distances: each threshold, and the trials of either kind up to it."""
    points = np.zeros((3, len(impostor) + len(genuine) + 1))
    points[0, 0], at, n_impostor, n_genuine = -np.inf, 0, 0, 0
    for _ in range(len(impostor) + len(genuine)):
        if n_genuine == len(genuine) or (
            n_impostor < len(impostor) and impostor[n_impostor] <= genuine[n_genuine]
        ):
            distance, n_impostor = impostor[n_impostor], n_impostor + 1
        else:
            distance, n_genuine = genuine[n_genuine], n_genuine + 1
        last = points[0, at]
        at += at == 0 or distance > last + (rounding * abs(last) if np.isfinite(last) else 0.0)
        points[0, at], points[1, at], points[2, at] = distance, n_impostor, n_genuine
    return points[:, : at + 1]


def equal_error_rate(curve: Curve) -> float:
    ends = curve.cut(slice(curve.crossing - 1, curve.crossing + 1))
    return float(np.interp(0, ends.far - ends.frr, ends.far))


def area(curve: Curve) -> float:
    rejects = curve.false_rejects
    missed = np.diff(curve.false_accepts) @ (rejects[1:] + rejects[:-1]) / 2
    return 1 - float(missed / curve.n_impostor / curve.n_genuine)


def true_accept_rate(curve: Curve, one_in: int) -> float | None:
    """None where the rate rests on too few impostors."""
    if round(curve.n_impostor / one_in) < FEWEST_FALSE_ACCEPTS:
        return None
    last = bisect_right(curve.false_accepts, curve.n_impostor, key=lambda n: n * one_in) - 1
    return 1 - float(curve.false_rejects[last] / curve.n_genuine)


def least_cost(curve: Curve, prior: float, miss_cost: float, false_accept_cost: float) -> float:
    """The detection cost, over that of the better of accepting all and rejecting all."""
    miss, false_accept = prior * miss_cost, (1 - prior) * false_accept_cost
    return float(np.min(miss * curve.frr + false_accept * curve.far) / min(miss, false_accept))


def weight_of_rejects(curve: Curve) -> float:
    """How much of a change in the false reject rate reaches the equal error rate.

    The rest comes from the false accept rate. The curve's slope near the crossing decides.
    """
    reach = equal_error_rate(curve) / 2
    low, high = np.interp([-reach, reach], curve.far - curve.frr, curve.far)
    return float((high - low) / (2 * reach)) if reach else 0.5


def det_points(curve: Curve) -> Ints:
    """Points at even steps along the curve, as it is drawn with stretched tails."""
    accepts, rejects = curve.false_accepts, curve.false_rejects
    has_moved = (accepts[1:] != accepts[:-1]) | (rejects[1:] != rejects[:-1])
    moves = np.flatnonzero(has_moved & np.isfinite(curve.thresholds[1:])) + 1
    if len(moves) <= _DET_POINTS:
        return moves
    steps = _steps_along(np.array(accepts), np.array(rejects), moves, _DET_POINTS)
    return np.union1d(moves[steps], moves[-1:])


@kernel
def _steps_along(accepts: Floats, rejects: Floats, moves: Ints, count: int) -> Ints:
    """The first of `moves` within half a step of each even step, by bisection."""

    def along(place: int) -> float:
        """The log odds of a false accept, less those of a false reject. It only rises."""
        accepted, rejected = accepts[moves[place]], rejects[moves[place]]
        odds = (accepted + 1) / (accepts[-1] - accepted + 1)
        return math.log(odds * (rejects[0] - rejected + 1) / (rejected + 1))

    places, step = np.zeros(count, np.int64), (along(len(moves) - 1) - along(0)) / (count - 1)
    for number in range(1, count):
        low, high, target = places[number - 1], len(moves) - 1, along(0) + (number - 0.5) * step
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if along(middle) < target else (low, middle)
        places[number] = low
    return places
