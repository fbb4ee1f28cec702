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


def gride_columns(distances: Floats, ks: Sequence[int]) -> Floats:
    """For each k, a column of log(r_2k / r_k), and then for each one of (r_k + r_2k) / 2."""
    inner, outer = distances[:, np.array(ks) - 1], distances[:, 2 * np.array(ks) - 1]
    return np.hstack([np.log(outer / inner), inner / 2 + outer / 2])


def gride(log_ratios: Floats, k: int) -> tuple[float, float]:
    """The dimension from log(r_2k / r_k), and its standard error (Denti and others)."""
    median, high = np.expm1(np.percentile(log_ratios, [50, 95]))
    if median <= _ROUNDING:
        return np.nan, np.nan
    logs = log_ratios[log_ratios <= np.log1p(median + 20 * (high - median)) + _ROUNDING]
    logs, n = np.maximum(logs, _ROUNDING), len(logs)
    # The score falls and is convex, so Newton's method rises to its root from below.
    dimension = (n - 1) / (k * logs.sum())
    for _ in range(100):
        odds = logs / np.expm1(np.minimum(dimension * logs, 700))
        score = (n - 1) / dimension + (k - 1) * odds.sum() - k * logs.sum()
        information = (n - 1) / dimension**2 + (k - 1) * np.sum(odds * (odds + logs))
        dimension += score / information
        if score / information < 1e-12 * dimension:
            break
    return float(dimension), float((information + dimension**-2) ** -0.5)
