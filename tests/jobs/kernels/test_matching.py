import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from embedgeom.jobs.kernels.stats.matching import error_rates
from support.vectors import roc_rates

scores = st.lists(st.integers(0, 12), min_size=1, max_size=30).map(lambda x: np.array(x, float))


def test_known_error_rates():
    assert error_rates(np.array([0.4, 0.8]), np.array([0.1, 0.2, 0.6]))[0] == pytest.approx(1 / 3)
    assert error_rates(np.ones(4), np.ones(9)) == (0.5, 0.5)


@given(scores, scores)
def test_tied_scores_follow_scikit_learns_curve(genuine, impostor):
    assert error_rates(genuine, impostor) == pytest.approx(roc_rates(genuine, impostor), abs=1e-9)
