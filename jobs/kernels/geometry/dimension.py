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


def known_sums(estimates: Floats) -> Floats:
    """For each column: the count of its known values, their sum, and their inverses' sum."""
    with np.errstate(divide="ignore"):
        terms = ~np.isnan(estimates), estimates, 1 / estimates
    return np.array([np.nansum(each, axis=0) for each in terms])


def twonn(mean_log_ratio: float) -> float:
    return 1 / mean_log_ratio if mean_log_ratio > _ROUNDING else np.nan


def gride_columns(distances: Floats, ks: Sequence[int]) -> tuple[Floats, Floats]:
    """For each k, a column of log(r_2k / r_k), and the mean of r_k and r_2k."""
    inner, outer = distances[:, np.array(ks) - 1], distances[:, 2 * np.array(ks) - 1]
    return np.log(outer / inner), (inner / 2 + outer / 2).mean(axis=0)


def gride_limits(medians: Floats, highs: Floats) -> Floats:
    """The largest log(r_2k / r_k) that is no outlier, from their medians and 95th percentiles.

    It is NaN where most distances are equal, and so give no estimate.
    """
    medians, highs = np.expm1(medians), np.expm1(highs)
    limits = np.log1p(medians + 20 * (highs - medians)) + _ROUNDING
    return np.where(medians > _ROUNDING, limits, np.nan)


def gride_sums(columns: Floats, limits: Floats, dimensions: Floats) -> Floats:
    """For each k, what a step of `gride_step` needs from some rows of `gride_columns`."""
    sums = np.empty((4, len(limits)))
    for at, (limit, dimension) in enumerate(zip(limits, dimensions, strict=True)):
        logs = np.maximum(columns[columns[:, at] <= limit, at], _ROUNDING)
        odds = logs / np.expm1(np.minimum(dimension * logs, 700))
        sums[:, at] = len(logs), logs.sum(), odds.sum(), odds @ (odds + logs)
    return sums


def gride_step(sums: Floats, ks: Floats, dimensions: Floats) -> tuple[Floats, Floats]:
    """Newton's step towards the likeliest dimensions (Denti and others), and their errors."""
    n, logs, odds, curvature = sums
    score = (n - 1) / dimensions + (ks - 1) * odds - ks * logs
    information = (n - 1) / dimensions**2 + (ks - 1) * curvature
    return score / information, (information + dimensions**-2) ** -0.5
