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


def new_encoder_predictions(design: Floats, target: Floats, encoders: Ints, side: int) -> Floats:
    """Each pair, predicted without any pair that contains its first (0) or second (1) encoder."""
    folds = (
        (~(encoders == encoder).any(axis=1), encoders[:, side] == encoder)
        for encoder in np.unique(encoders[:, side])
    )
    return held_out_predictions(design, target, folds)
