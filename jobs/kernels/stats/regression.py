"""Least squares, and how well it predicts rows that it has not seen."""

import math
from collections.abc import Iterable

import numpy as np

from embedgeom.jobs.kernels.types import Floats, Ints, Mask


def design_matrix(predictors: Floats) -> Floats:
    """An intercept and the standardised predictors, so that their units do not affect the rank."""
    spreads = predictors.std(axis=0)
    scores = (predictors - predictors.mean(axis=0)) / np.where(spreads > 0, spreads, 1)
    return np.column_stack([np.ones(len(predictors)), scores])


def r_squared(target: Floats, predicted: Floats) -> float:
    return float(1 - np.mean((target - predicted) ** 2) / np.var(target))


def fit(design: Floats, target: Floats) -> tuple[float, float, float]:
    """R2, adjusted R2 and leave-one-out R2."""
    axes, sizes, _ = np.linalg.svd(design, full_matrices=False)
    axes = axes[:, sizes > 1e-10 * sizes[0]]
    fitted, leverage = axes @ (axes.T @ target), np.sum(axes**2, axis=1)
    r2, n = r_squared(target, fitted), len(target)
    left_out = (target - fitted) / np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
    return r2, 1 - (1 - r2) * (n - 1) / (n - axes.shape[1]), r_squared(target, target - left_out)


def held_out_predictions(
    design: Floats, target: Floats, folds: Iterable[tuple[Mask, Mask]]
) -> Floats:
    """Each fold's test rows, predicted from its training rows. NaN where those are too few."""
    predicted = np.full(len(target), math.nan)
    rank = np.linalg.matrix_rank(design)
    for train, test in folds:
        if train.any():
            weights, _, own_rank, _ = np.linalg.lstsq(design[train], target[train])
            if own_rank == rank:
                predicted[test] = design[test] @ weights
    return predicted


def sides(encoders: Ints) -> tuple[Ints, Ints]:
    """Which encoders to hold out for a new first, and for a new second encoder: a column a pair.

    Where every pair joins two camps, each camp is a side, however its members were listed.
    Otherwise first and second mean nothing, and each side holds out both ends of a pair in turn.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first, second = np.unique(encoders, return_inverse=True)[1].reshape(-1, 2).T
    # Each encoder is two nodes, one for each side. A pair links opposite sides.
    size = 2 * max(first.max(), second.max()) + 2
    ends = np.r_[2 * first, 2 * first + 1], np.r_[2 * second + 1, 2 * second]
    links = coo_array((np.ones(2 * len(first)), ends), shape=(size, size))
    camp = connected_components(links, directed=False)[1]
    as_listed, turned = camp[2 * first], camp[2 * first + 1]
    if (as_listed == turned).any():
        return encoders.T, encoders.T
    # The first of a connected set of pairs keeps its order, and the rest follow it.
    _, leader, group = np.unique_all(np.minimum(as_listed, turned))[:3]
    ordered = np.where(as_listed == as_listed[leader][group], encoders.T, encoders.T[::-1])
    return ordered[:1], ordered[1:]


def new_encoder_predictions(design: Floats, target: Floats, encoders: Ints, side: int) -> Floats:
    """Each pair, predicted without any pair that contains its encoder on this one of the `sides`.

    There is a row of predictions for each end that is held out.
    """

    def without(ends: Ints) -> Floats:
        folds = ((~(encoders == each).any(axis=1), ends == each) for each in np.unique(ends))
        return held_out_predictions(design, target, folds)

    return np.array([without(ends) for ends in sides(encoders)[side]])
