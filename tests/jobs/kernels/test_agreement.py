import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from embedgeom.jobs.kernels.stats.agreement import (
    adjusted_rand_index,
    curvature_correlation,
    histogram_divergences,
)


def test_divergences_match_scipy():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=300), rng.uniform(-1, 4, 500)
    edges = np.histogram_bin_edges(np.concatenate([a, b]), 30)
    p, q = (np.histogram(side, edges)[0] + 0.5 for side in (a, b))
    assert histogram_divergences(a, b) == pytest.approx((stats.entropy(p, q), stats.entropy(q, p)))


def test_rounding_is_no_difference_in_curvature():
    flat, noisy = np.zeros(4), np.array([0, 1e-16, -2e-16, 0])
    assert histogram_divergences(flat, noisy) == (0, 0)
    assert np.isnan(curvature_correlation(noisy, np.arange(4.0)))


def test_correlation_skips_nodes_without_edges():
    a, b = np.array([1, 2, 3, np.nan, 5]), np.array([3, 2, 1, 9, np.nan])
    assert curvature_correlation(a, b) == pytest.approx(-1)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), min_size=1, max_size=30))
def test_adjusted_rand_index_matches_scikit_learn(pairs):
    a, b = np.array(pairs).T
    assert adjusted_rand_index(a, b) == pytest.approx(adjusted_rand_score(a, b))
