"""Standard errors from each item's influence: its share of an estimate's deviation."""

import math

import numpy as np

from embedgeom.jobs.kernels.stats.splits import ENOUGH_GROUPS
from embedgeom.jobs.kernels.types import Floats, Ints


def moves_labels(codes: Ints) -> bool:
    """Whether there are enough labels to treat them, and not the items, as what was drawn."""
    return int(np.count_nonzero(np.bincount(codes))) >= ENOUGH_GROUPS


def moves_of(influences: Floats, codes: Ints) -> Floats:
    """What each label, or each item, adds to an estimate. The norm is its standard error."""
    codes = np.unique(codes, return_inverse=True)[1]
    sums, sizes = np.bincount(codes, influences), np.bincount(codes)
    if moves_labels(codes):
        return sums * math.sqrt(len(sums) / (len(sums) - 1))
    # The labels stay as they are, so what sets one apart from another is no error.
    own: Floats = influences - (sums / sizes)[codes]
    return own * math.sqrt(len(codes) / (len(codes) - len(sums) or math.nan))


def query_moves(values: Floats, codes: Ints, n_items: int, reach: float) -> Floats:
    """For the mean over queries, which are drawn from the items that they also rank.

    A label's queries find each other, so their sum holds both roles. A single item that is hard to
    find also lowers other queries' values, which adds `reach` times its own variance.
    """
    moves = moves_of((values - values.mean()) / len(values), codes)
    return moves if moves_labels(codes) else moves * math.sqrt(1 + reach * len(values) / n_items)


def query_error(values: Floats, codes: Ints, n_items: int, reach: float) -> float:
    return float(np.linalg.norm(query_moves(values, codes, n_items, reach)))


def rate_influences(errors: Floats, trials: Floats) -> Floats:
    """On a rate of errors, from each item's errors and trials. Two items count each trial."""
    total = trials.sum()
    influences: Floats = (errors - trials * errors.sum() / total) / (total / 2) if total else trials
    return influences


def eer_influences(tallies: Floats, codes: Ints, weight_of_rejects: float) -> Floats:
    """`tallies[kind]` is each item's errors and its trials: impostor ones, then genuine."""
    accepts, rejects = (rate_influences(*each) for each in tallies)
    # A label holds both ends of its genuine trials, which must then count once.
    ends = 2 if moves_labels(codes) else 1
    return weight_of_rejects * rejects / ends + (1 - weight_of_rejects) * accepts


def query_chance(measure: str, others: int, mates: float) -> float:
    """`rank1` or `mean_ap` of a random order of `others` items, `mates` of which are sought."""
    if measure != "mean_ap":
        return mates / others
    at_random = float(np.reciprocal(np.arange(1.0, others + 1)).mean())
    return at_random + (1 - at_random) * (mates - 1) / max(others - 1, 1)
