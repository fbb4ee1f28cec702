"""Intrinsic dimension from sorted neighbour distances."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from embedgeom.jobs.kernels.types import Floats

Average = Literal["mean", "median", "harmonic"]

# Distances that agree this closely are equal but for rounding, as on a rotated lattice.
_ROUNDING = 1e-12


def point_estimates(distances: Floats, ks: Sequence[int]) -> Floats:
    """A column of maximum-likelihood estimates for each k, and a last one of log(r2 / r1).

    A point whose k distances are all equal has no estimate: NaN.
    """
    logs = np.log(distances[:, : max(ks)] / distances[:, :1])
    gaps = np.stack([logs[:, k - 1] - logs[:, : k - 1].mean(axis=1) for k in ks], axis=1)
    return np.column_stack([1 / np.where(gaps > _ROUNDING, gaps, np.nan), logs[:, 1]])


def combine(estimates: Floats, average: Average) -> float:
    known = estimates[~np.isnan(estimates)]
    if not len(known):
        return np.nan
    if average == "harmonic":
        return float(1 / np.mean(1 / known))
    return float(np.median(known) if average == "median" else np.mean(known))


def twonn(log_ratios: Floats) -> float:
    mean = float(log_ratios.mean())
    return 1 / mean if mean > _ROUNDING else np.nan
