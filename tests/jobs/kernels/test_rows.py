import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from embedgeom.jobs.kernels.rows import column_moments, merge_moments, standardise, unit_rows


@given(st.sets(st.integers(1, 39)), st.sampled_from([1e-200, 1, 1e200]))
def test_any_blocks_give_the_same_z_scores(cuts, scale):
    rows = np.random.default_rng(0).normal(size=(40, 3)) * [1, 1e-3, 0] + [0, 1e3, 0.1]
    moments = merge_moments([column_moments(x) for x in np.split(rows * scale, sorted(cuts))])
    scores = standardise(rows * scale, moments)
    varying = rows[:, :2]
    expected = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    np.testing.assert_allclose(scores[:, :2], expected, atol=1e-8)
    assert not scores[:, 2].any()


@pytest.mark.parametrize("scale", [1e-310, 1e-170, 1, 1e170, 1e307])
def test_rows_of_any_size_reach_unit_length(scale):
    found = unit_rows(scale * np.array([[3.0, -4], [0, 0]]))
    np.testing.assert_allclose(found, [[0.6, -0.8], [0, 0]])
