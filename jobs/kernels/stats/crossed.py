"""The error of a mean over subjects, when both subjects and units could have been others."""

import math
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.stats.resampling import half_sample
from embedgeom.jobs.kernels.stats.splits import ENOUGH_GROUPS
from embedgeom.jobs.kernels.types import Floats, Ints

_ROUNDING = 1e-12


class Estimate(NamedTuple):
    value: float
    se: float
    freedom: float

    @property
    def interval(self) -> tuple[float, float]:
        """95%."""
        from scipy.special import stdtrit

        reach = float(stdtrit(self.freedom, 0.975)) * self.se
        return self.value - reach, self.value + reach

    def p(self, sides: int) -> float:
        """Against 0. One side asks whether the value lies above it."""
        from scipy.special import stdtr

        t = self.value / max(self.se, _ROUNDING)
        return float(stdtr(self.freedom, -t) if sides == 1 else 2 * stdtr(self.freedom, -abs(t)))


def estimate(values: Floats, moves: Floats) -> Estimate:
    """`moves` has a row for each of the subjects' `values`, and a column for each resample of the
    units. A row's squares sum to the variance that the choice of units gives that value.

    A subject's noise on these units shows both among the subjects and among the resamples, so it
    is taken out of the second. The degrees of freedom are the two parts' harmonic mean, weighted
    by their variances. Satterthwaite's would trust too much a few subjects who happen to agree.
    """
    (n_subjects, n_resamples), mean = moves.shape, float(values.mean())
    if n_resamples < 2:
        return Estimate(mean, math.nan, math.nan)
    of_units = float(np.square(moves.mean(axis=0)).sum())
    if n_subjects == 1:
        return Estimate(mean, math.sqrt(of_units), n_resamples - 1)
    of_subjects = float(values.var(ddof=1)) / n_subjects
    of_both = float(moves.var(axis=0, ddof=1).sum()) / n_subjects
    of_units = max(of_units - of_both, 0)
    variance, doubt = of_subjects + of_units, of_subjects / (n_subjects - 1)
    doubt += of_units / (n_resamples - 1)
    return Estimate(mean, math.sqrt(variance), variance / doubt if doubt else math.inf)


def sampling_error(moves: Floats, n_used: int, n_units: int) -> float:
    """How far a value from a sample of the units lies from the one that all would give."""
    return math.sqrt(np.square(moves.mean(axis=0)).sum() * (1 - n_used / n_units))


def groups_of(n: int, labels: Ints | None) -> Ints:
    """What is resampled: whole labels if there are enough, and otherwise single units."""
    if labels is None or len(np.unique(labels[labels >= 0])) < ENOUGH_GROUPS:
        return np.arange(n)
    return np.unique(np.where(labels < 0, -1 - np.arange(n), labels), return_inverse=True)[1]


def half_of(groups: Ints, seed: int, number: int) -> Ints:
    """The units in a random half of the groups."""
    return np.flatnonzero(np.isin(groups, half_sample(groups.max() + 1, seed, number)))


def from_halves(values: Floats) -> Floats:
    """`moves`, from a column of values for each half-sample. Halves vary as whole samples would."""
    centred: Floats = values - values.mean(axis=1, keepdims=True)
    return centred / math.sqrt(values.shape[1] - 1)
