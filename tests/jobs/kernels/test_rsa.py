import networkx as nx
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist, pdist, squareform

from embedgeom.jobs.kernels.stats import rsa
from support.graphs import all_paths, from_networkx

REFERENCES = {"pearson": stats.pearsonr, "spearman": stats.spearmanr}


def correlate(a, b, sample, method):
    cells = np.ix_(sample.sources, sample.columns)
    scores = (rsa.standard_scores(table[cells], sample, method) for table in (a, b))
    return rsa.correlation(*scores, sample.n_units)


def related_distances(n):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(n, 4))
    return pdist(points).round(1), pdist(points + rng.normal(size=(n, 4)))


@pytest.mark.parametrize("method", REFERENCES)
def test_all_sources_give_scipys_correlation_and_no_error(method):
    a, b = related_distances(60)
    found = correlate(squareform(a), squareform(b), rsa.sample_units(60, 60, 0), method)
    assert found == pytest.approx((REFERENCES[method](a, b).statistic, 0))


@pytest.mark.parametrize("most_columns", [2**15, 100])
@pytest.mark.parametrize("method", REFERENCES)
def test_the_standard_error_is_the_spread_over_samples(method, most_columns, monkeypatch):
    monkeypatch.setattr(rsa, "_MOST_COLUMNS", most_columns)
    a, b = related_distances(400)
    exact, tables = REFERENCES[method](a, b).statistic, (squareform(a), squareform(b))
    samples = (rsa.sample_units(400, 64, seed) for seed in range(100))
    estimates, errors = np.array([correlate(*tables, sample, method) for sample in samples]).T
    assert np.sqrt(np.mean((estimates - exact) ** 2)) == pytest.approx(errors.mean(), rel=0.25)


def test_equal_distances_have_no_correlation():
    tables = 1 - np.eye(5), squareform(np.arange(10.0))
    assert np.isnan(correlate(*tables, rsa.sample_units(5, 5, 0), "pearson")).all()


def test_euclidean_distances_hold_far_from_the_origin_and_equal_rows_are_at_zero():
    points = np.random.default_rng(0).normal(size=(30, 50)) + 1e6
    np.testing.assert_allclose(rsa.euclidean(points[:9], points), cdist(points[:9], points))


def test_the_unreachable_length_is_found_from_a_source_in_the_middle():
    graph = from_networkx(nx.disjoint_union(nx.path_graph(9), nx.path_graph(2)))
    assert rsa.unreachable_length(graph, *rsa.farthest(all_paths(graph)[[4]])) == 8 + 1
