import numpy as np
import pytest

from embedgeom.api.one_call import session
from embedgeom.jobs.labels import retrieval, verification

NAMES = ["verification_eer", "rank1", "map_at_r", "mean_ap"]


def estimates(seed, n_labels, per_label):
    """With 20 labels or more, each seed draws new labels. Otherwise it draws only new items."""
    rng, labels = np.random.default_rng(seed), np.arange(n_labels * per_label) // per_label
    population = rng if n_labels >= 20 else np.random.default_rng(999)
    centres, spreads = (
        population.normal(size=(n_labels, 12)),
        population.lognormal(0, 0.25, n_labels),
    )
    x = centres[labels] + spreads[labels, None] * rng.normal(size=(len(labels), 12))
    with session("retrieval", {"x": x}, {"labels": labels}) as active:
        (space,) = active.spaces
        values = active.compute(lambda: verification.of(space)).values
        values |= active.compute(lambda: retrieval.of(space)).values
    return [(values[name], values[f"{name}_se"]) for name in NAMES]


@pytest.mark.parametrize(("n_labels", "per_label"), [(30, 8), (5, 40)])
def test_they_match_the_spread_over_new_samples(n_labels, per_label):
    values, errors = np.array([estimates(seed, n_labels, per_label) for seed in range(60)]).T
    ratios = np.sqrt(np.mean(errors**2, axis=1)) / values.std(axis=1, ddof=1)
    np.testing.assert_array_less(np.abs(np.log(ratios)), np.log(1.35))
