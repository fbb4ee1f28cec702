import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist, squareform

from embedgeom.jobs.kernels.stats import crossed, influence
from support.subjects import correlate


def scored(x, y, method):
    return influence.scores(x, method), influence.scores(y, method), method


@pytest.mark.parametrize("method", ["pearson", "spearman", "tau_a"])
@pytest.mark.parametrize("n_values", [2, 5, 40, 10**6])
def test_correlations_follow_their_definitions_with_any_ties(method, n_values):
    rng = np.random.default_rng(n_values)
    x = rng.integers(n_values, size=300).astype(float)
    y = x + rng.integers(n_values, size=300)
    expected = pytest.approx(correlate(x, y, method), abs=1e-12)
    assert influence.correlation(*scored(x, y, method)) == expected
    assert influence.influences(*scored(x, y, method))[0] == expected
    assert np.isnan(influence.influences(*scored(x, np.ones(300), method))[0])


@pytest.mark.parametrize("method", ["pearson", "spearman", "tau_a"])
@pytest.mark.parametrize("size", [1, 2])
def test_the_jackknife_is_that_of_leaving_units_out(method, size):
    rng = np.random.default_rng(0)
    points, groups = rng.normal(size=(40, 3)), np.arange(40) // size
    x, y = np.round(pdist(points)), pdist(points + rng.normal(size=(40, 3)) / 2)
    left = np.array(
        [
            correlate(*(squareform(squareform(z)[kept][:, kept]) for z in (x, y)), method)
            for kept in (groups != group for group in range(40 // size))
        ]
    )
    expected = (left - left.mean()) * np.sqrt(1 - 1 / len(left))
    found = influence.jackknife(influence.influences(*scored(x, y, method))[1], groups)
    assert np.linalg.norm(found - expected) < 0.12 * np.linalg.norm(expected)


def test_with_fixed_units_it_is_students_test():
    values = np.random.default_rng(0).normal(0.5, size=9)
    found, expected = crossed.estimate(values, np.zeros((9, 30))), stats.ttest_1samp(values, 0)
    assert found.p(sides=2) == pytest.approx(expected.pvalue)
    assert found.p(sides=1) == pytest.approx(expected.pvalue / 2)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()))


def test_the_variance_of_a_crossed_design_is_unbiased():
    rng, variances = np.random.default_rng(0), []
    for _ in range(1000):
        cells = rng.normal(size=(6, 1)) / 2 + rng.normal(size=20) + 2 * rng.normal(size=(6, 20))
        moves = (cells - cells.mean(axis=1, keepdims=True)) / np.sqrt(20 * 19)
        variances.append(crossed.estimate(cells.mean(axis=1), moves).se ** 2)
    assert np.mean(variances) == pytest.approx(0.25 / 6 + 1 / 20 + 4 / 120, rel=0.05)


def test_equally_good_models_seldom_differ_and_intervals_cover():
    rng, values, gaps = np.random.default_rng(0), [], []
    for _ in range(400):
        a, b = rng.normal(size=(2, 24, 3))
        seen = [pdist(np.hstack([a * x, b * y])) for x, y in rng.lognormal(0, 0.25, (6, 2))]
        subjects = [influence.scores(s + rng.normal(size=276), "spearman") for s in seen]
        found = []
        for model in (influence.scores(pdist(each), "spearman") for each in (a, b)):
            each = [influence.influences(model, subject, "spearman") for subject in subjects]
            found.append(np.array([[r, *influence.jackknife(e, np.arange(24))] for r, e in each]))
        for kept, table in ((values, found[0]), (gaps, found[0] - found[1])):
            kept.append(crossed.estimate(table[:, 0], table[:, 1:]))
    assert 0.015 <= np.mean([gap.p(sides=2) < 0.05 for gap in gaps]) <= 0.07
    low, high = np.array([each.interval for each in values]).T
    truth = np.mean([each.value for each in values])
    assert 0.92 <= np.mean((low <= truth) & (truth <= high)) <= 0.985
