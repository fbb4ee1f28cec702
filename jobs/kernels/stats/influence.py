"""Correlations of condensed matrices, and how far they move when units are left out."""

import math
from typing import Literal

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.stats.concordance import concordances
from embedgeom.jobs.kernels.ties import is_constant, mean_ranks
from embedgeom.jobs.kernels.types import Floats, Ints

Method = Literal["pearson", "spearman", "tau_a"]


def condensed(table: Floats) -> Floats:
    values: Floats = table[~np.tri(len(table), dtype=bool)]
    return values


def scores(values: Floats, method: Method) -> Floats:
    """What is correlated, and what subjects are pooled by: ranks, or standard scores."""
    if method != "pearson":
        return mean_ranks(values)
    return (
        np.zeros(len(values))
        if is_constant(values)
        else _standard(values / np.abs(values).max())[0]
    )


def _standard(values: Floats) -> tuple[Floats, float]:
    centred = values - values.mean()
    spread = math.sqrt(centred @ centred / len(centred))
    return centred / (spread or np.nan), spread


def correlation(x: Floats, y: Floats, method: Method) -> float:
    """Of two sets of `scores`. NaN if either is constant."""
    if method == "tau_a" and np.ptp(x) and np.ptp(y):
        return float(concordances(x, y).mean())
    return float(np.clip(_standard(x)[0] @ _standard(y)[0] / len(x), -1, 1))


def influences(x: Floats, y: Floats, method: Method) -> tuple[float, Floats]:
    """The `correlation`, and its derivative in each entry's weight, times their number."""
    if method == "tau_a" and np.ptp(x) and np.ptp(y):
        shares = concordances(x, y)
        return float(shares.mean()), 2 * (shares - shares.mean())
    (a, spread_a), (b, spread_b) = _standard(x), _standard(y)
    r = float(np.clip(a @ b / len(a), -1, 1))
    left_a, left_b = a - r * b, b - r * a
    found = (a * left_b + b * left_a) / 2
    if method == "spearman" and not math.isnan(r):
        found += _through_ranks(x, left_b) / spread_a + _through_ranks(y, left_a) / spread_b
    return r, found - found.mean()


def _through_ranks(ranks: Floats, slopes: Floats) -> Floats:
    """An entry raises the rank of each that lies above it, and by half that of each that ties."""
    levels = ranks.astype(np.intp)
    sums = np.bincount(levels, slopes)
    moved: Floats = (sums / 2 - np.cumsum(sums))[levels]
    return moved


def jackknife(influence: Floats, groups: Ints) -> Floats:
    """The change when each group of units is left out. The squares sum to the variance."""
    sizes, n = np.bincount(groups), len(groups)
    sums = np.zeros(len(sizes))
    _add_by_group(influence, np.array(groups, np.intp), sums)
    changes: Floats = -sums / ((n - sizes) * (n - sizes - 1) / 2)
    changes -= changes.mean()
    return changes * math.sqrt(1 - 1 / len(sizes))


@kernel
def _add_by_group(influence: Floats, groups: Ints, sums: Floats) -> None:
    at = 0
    for one in range(len(groups)):
        own = 0.0
        for other in range(one + 1, len(groups)):
            own += influence[at]
            if groups[other] != groups[one]:
                sums[groups[other]] += influence[at]
            at += 1
        sums[groups[one]] += own
