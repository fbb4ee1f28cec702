from itertools import combinations, permutations

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from embedgeom.jobs.kernels.stats.rank_correlation import bootstrap_interval, encoder_p, spearman


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=3, max_size=30))
def test_rho_and_p_equal_scipys_with_ties(rows):
    x, y = np.array(rows, float).T
    assume(np.ptp(x) and np.ptp(y))
    assert spearman(x, y) == pytest.approx(tuple(stats.spearmanr(x, y)), abs=1e-7)


def test_rounding_breaks_no_tie():
    x, y = np.array([0.3, 0.3, 0.5, 0.7]), np.arange(4.0)
    assert spearman(np.array([0.1 + 0.2, 0.3, 0.5, 0.7]), y) == spearman(x, y)


def test_the_interval_is_the_percentiles_of_resampled_pairs():
    rng = np.random.default_rng(0)
    x = rng.normal(size=25)
    y = np.round(x + rng.normal(size=25))
    picks = rng.integers(25, size=(20_000, 25))
    rhos = stats.pearsonr(*(stats.rankdata(each[picks], axis=1) for each in (x, y)), axis=1)[0]
    expected = np.percentile(rhos, [2.5, 97.5])
    assert bootstrap_interval(x, y, 20_000, 1) == pytest.approx(tuple(expected), abs=0.015)


def all_pairs(n):
    design = np.array([(0, a, b) for a, b in combinations(range(n), 2)])
    x, noise = np.random.default_rng(n).normal(size=(2, len(design)))
    return x, x + 2 * noise, design


def test_permuting_encoders_of_one_modality_is_mantels_test():
    x, y, design = all_pairs(5)
    square = np.zeros((5, 5))
    square[design[:, 1], design[:, 2]] = square[design[:, 2], design[:, 1]] = y
    rhos = [
        abs(stats.spearmanr(x, square[np.ix_(order, order)][np.triu_indices(5, 1)]).statistic)
        for order in permutations(range(5))
    ]
    expected = np.mean(np.array(rhos) >= rhos[0] - 1e-12)
    assert encoder_p(x, y, design, np.zeros(5, int), 0) == pytest.approx(expected)


def test_a_sampled_p_is_never_zero():
    x, _, design = all_pairs(12)
    assert encoder_p(x, x, design, np.zeros(12, int), 0) == 1e-4


def test_there_is_no_p_when_no_encoder_can_move():
    x, y, design = all_pairs(4)
    assert np.isnan(encoder_p(x, y, design, np.arange(4), 0))
