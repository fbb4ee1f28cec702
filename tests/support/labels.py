"""Plain references for verification and retrieval, from scikit-learn and whole matrices.

PYTEST_DONT_REWRITE: tests import this module before they name it as a plug-in.
"""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_curve

from embedgeom.jobs.labels import gauge, marks
from support.vectors import roc_rates


@pytest.fixture
def small_tiles(monkeypatch):
    """So that a few hundred rows have several panels of several tiles."""
    monkeypatch.setattr(gauge, "TILE", 24)
    monkeypatch.setattr(marks, "PANEL", 50)


@pytest.fixture
def lfw(data):
    folder = data / "lfw_facenet"
    return np.load(folder / "embeddings.npy"), pd.read_csv(folder / "labels.csv").label


def uneven(n, width=6, spread=0.7, rate=0.08, seed=0):
    """Rows in no order, whose labels have from one item to dozens."""
    rng = np.random.default_rng(seed)
    labels = rng.geometric(rate, n)
    return rng.normal(size=(labels.max() + 1, width))[labels] + spread * rng.normal(
        size=(n, width)
    ), labels


def all_trials(distances, labels):
    """The distance of each pair that is no pair of copies, and whether it is genuine."""
    upper = np.triu(distances > 0, 1)
    return distances[upper], (labels[:, None] == labels)[upper]


def verified(distances, same, prior=0.01):
    far, tar, _ = roc_curve(same, -distances, drop_intermediate=False)
    eer, auc = roc_rates(-distances[same], -distances[~same])
    cost = (prior * (1 - tar) + (1 - prior) * far).min() / min(prior, 1 - prior)
    found = {"verification_eer": eer, "verification_auc": auc, "min_dcf": cost}
    rates = [power for power in (2, 3, 4) if np.sum(~same) >= 10 ** (power + 1)]
    return found | {f"tar_1e{power}": tar[far <= 10.0**-power].max() for power in rates}


def retrieved(distances, labels, queries=None, k=10):
    """Each query's measures. Among tied items, those of other labels rank first."""
    rows = {}
    for query in range(len(labels)) if queries is None else queries:
        away, hits = np.delete(distances[query], query), np.delete(labels == labels[query], query)
        if size := hits.sum():
            ranked = hits[np.lexsort((hits, away))]
            precision = np.cumsum(ranked) / np.arange(1, len(ranked) + 1)
            rows[query] = {
                "rank1": float(ranked[0]),
                "map_at_r": (precision * ranked)[:size].mean(),
                "mean_ap": average_precision_score(hits, -away),
                "label_agreement": ranked[: min(k, size)].mean(),
            }
    return pd.DataFrame.from_dict(rows, "index")


def assert_close(found, expected, tolerance=1e-12):
    values = {name: found.values[name] for name in expected}
    assert values == pytest.approx(dict(expected), abs=tolerance)
