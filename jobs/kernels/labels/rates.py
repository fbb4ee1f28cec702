"""The error rates of a verifier, from its trials in order of likeness."""

from typing import NamedTuple

import numpy as np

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
        accepts, rejects = self.false_accepts * self.n_genuine, self.false_rejects * self.n_impostor
        return int(np.argmax(accepts >= rejects))


def from_counts(edges: Floats, impostor: Floats, genuine: Floats) -> Curve:
    """From the trials up to each rising edge and beyond the one before."""
    accepted, found = (np.cumsum(np.r_[0.0, counts]) for counts in (impostor, genuine))
    return Curve(np.r_[-np.inf, edges], accepted, found[-1] - found, accepted[-1], found[-1])


def from_trials(distances: Floats, same: Mask, rounding: float = 0.0) -> Curve:
    """Distances that differ by no more than this share of their size are tied."""
    ordered = np.sort(distances)
    with np.errstate(invalid="ignore"):
        is_last = ordered[1:] > ordered[:-1] + np.nan_to_num(rounding * np.abs(ordered[:-1]))
    ends = np.flatnonzero(np.r_[is_last, True][: len(ordered)])
    genuine = np.searchsorted(np.sort(distances[same]), ordered[ends], "right")
    counts = np.diff([ends + 1 - genuine, genuine], prepend=0)
    return from_counts(ordered[ends], *counts)


def equal_error_rate(curve: Curve) -> float:
    ends = slice(curve.crossing - 1, curve.crossing + 1)
    far, frr = curve.far[ends], curve.frr[ends]
    return float(np.interp(0, far - frr, far))


def area(curve: Curve) -> float:
    return float(np.trapezoid(1 - curve.frr, curve.far))


def true_accept_rate(curve: Curve, one_in: int) -> float | None:
    """None where the rate rests on too few impostors."""
    if round(curve.n_impostor / one_in) < FEWEST_FALSE_ACCEPTS:
        return None
    return 1 - float(curve.frr[curve.false_accepts * one_in <= curve.n_impostor].min())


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
    far, frr = curve.far, curve.frr
    moves = np.flatnonzero((np.diff(far) != 0) | (np.diff(frr) != 0)) + 1
    moves = moves[np.isfinite(curve.thresholds[moves])]
    if len(moves) <= _DET_POINTS:
        return moves

    def stretched(rates: Floats, n: float) -> Floats:
        log_odds: Floats = np.log((rates + 1 / n) / (1 - rates + 1 / n))
        return log_odds

    along = stretched(far[moves], curve.n_impostor) - stretched(frr[moves], curve.n_genuine)
    steps = np.floor((along - along[0]) / (along[-1] - along[0]) * (_DET_POINTS - 1) + 0.5)
    return np.union1d(moves[np.unique(steps, return_index=True)[1]], moves[-1:])
