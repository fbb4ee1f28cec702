import numpy as np
import pytest
from scipy import stats

from embedgeom.jobs.kernels.stats.anova import benjamini_hochberg, one_way


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-200, 0), (1, 1e6)])
def test_anova_matches_scipy_without_the_missing_values(scale, offset):
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 5, 80)
    values = rng.normal(size=80) + 0.3 * groups
    values[groups == 2] = values[::7] = np.nan
    expected = stats.f_oneway(*(values[groups == g] for g in (0, 1, 3, 4)), nan_policy="omit")
    assert one_way(values * scale + offset, groups) == pytest.approx(tuple(expected), rel=1e-7)


def test_a_feature_that_names_the_groups_is_certain():
    assert one_way(np.repeat([0.1, 0.7, 0.3], 3), np.repeat([0, 1, 2], 3)) == (np.inf, 0)


@pytest.mark.parametrize(
    ("values", "groups"),
    [([0.1] * 4, [0, 0, 1, 1]), ([1, 2, 3], [0, 0, 0]), ([1, 2], [0, 1]), ([np.nan] * 2, [0, 1])],
)
def test_an_undefined_test_has_no_value(values, groups):
    assert np.isnan(one_way(np.array(values, float), np.array(groups))).all()


def test_q_values_match_scipy_and_skip_missing_tests():
    p = np.random.default_rng(0).uniform(size=30) ** 3
    q = benjamini_hochberg(np.append(np.nan, p))
    np.testing.assert_allclose(q, np.append(np.nan, stats.false_discovery_control(p)))
