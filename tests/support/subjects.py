"""Simulated subjects, and correlations by their definitions."""

import numpy as np
from scipy import stats
from scipy.spatial.distance import pdist


def correlate(x, y, method):
    if method == "tau_a":
        signs = np.sign(x[:, None] - x) * np.sign(y[:, None] - y)
        return signs.sum() / (len(x) * (len(x) - 1))
    return (stats.spearmanr if method == "spearman" else stats.pearsonr)(x, y).statistic


def simulate(n_items=40, n_subjects=6, seed=0):
    """A stack of condensed matrices, and models that see all, half and none of what it shows."""
    rng = np.random.default_rng(seed)
    traits = rng.normal(size=(n_items, 4))
    stack = [pdist(traits + rng.normal(size=traits.shape) / 3) for _ in range(n_subjects)]
    models = {"all": traits, "half": traits[:, :2], "none": rng.normal(size=traits.shape)}
    return np.array(stack), models
