import networkx as nx
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

import embedgeom
from embedgeom.api.graph_measures import neighbor_graph, rsa
from embedgeom.api.one_call import MeasureWarning
from support.graphs import all_paths, from_networkx, pot_curvature, torus_and_roll
from support.subjects import correlate

NAMES = "rsa_direct", "rsa_geodesic", "rsa_curvature"


def plain_distances(points):
    def paths(graph):
        found = all_paths(graph)[np.triu_indices(graph.n_nodes, 1)]
        assert np.isinf(found).any()
        longest = found[np.isfinite(found)].max()
        return np.where(np.isinf(found), longest + graph.length.mean(), found).round(10)

    graph = from_networkx(neighbor_graph(points, normalize="none", k_max=6))
    stretched = graph.with_lengths(np.maximum(1 - pot_curvature(graph), 1e-6))
    return pdist(points), paths(graph), paths(stretched)


@pytest.mark.parametrize("chunk_rows", [None, 13])
@pytest.mark.parametrize(
    ("method", "plain"), [("pearson", stats.pearsonr), ("spearman", stats.spearmanr)]
)
def test_all_three_follow_their_definitions_with_unreachable_pairs(method, plain, chunk_rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(70, 3)) + 20 * (np.arange(70) < 30)[:, None]
    y = x + rng.normal(size=x.shape)
    found = rsa(x, y, method=method, normalize="none", k_max=6, chunk_rows=chunk_rows)
    for name, a, b in zip(NAMES, plain_distances(x), plain_distances(y), strict=True):
        assert found.values[name] == pytest.approx(plain(a, b).statistic, abs=1e-6)
        assert found.values[f"{name}_se"] == 0


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_estimates_are_within_three_standard_errors(method):
    options = {"method": method, "normalize": "none"}
    exact = rsa(*torus_and_roll(), **options).values
    estimate = rsa(*torus_and_roll(), exact_units=0, sources=80, **options).values
    for name in NAMES:
        assert abs(estimate[name] - exact[name]) < 3 * estimate[f"{name}_se"] < 0.1


def test_a_model_of_nothing_but_ties_still_correlates(data):
    folder = data / "kriegeskorte92"
    found = rsa(folder / "human_it.npy", folder / "model_animacy.npy", kind="distance")
    assert found.rsa_direct == pytest.approx(0.58, abs=0.005)
    assert found.rsa_geodesic > 0.3


def test_face_similarities_give_their_authors_correlation(data):
    files = (data / "facesim3d" / f"similarity_{view}.csv" for view in ("2d", "3d"))
    found = rsa(*files, kind="similarity", method="spearman")
    assert found.rsa_direct == pytest.approx(0.932512, abs=1e-6)


def test_graphs_have_no_direct_distances():
    with pytest.warns(MeasureWarning, match="no rsa_direct"):
        found = rsa(nx.path_graph(9), nx.path_graph(9))
    assert "rsa_direct" not in found.values
    assert found.rsa_geodesic == pytest.approx(1)


def test_tau_a_is_exact_or_sampled_with_its_error():
    rng = np.random.default_rng(0)
    x = rng.integers(3, size=(60, 3)).astype(float)
    y, options = x + rng.normal(size=x.shape), {"method": "tau_a", "normalize": "none"}
    exact = embedgeom.rsa(x, y, **options)
    assert exact.rsa_direct == pytest.approx(correlate(pdist(x), pdist(y), "tau_a"))
    assert exact.rsa_direct_se == 0
    sampled = embedgeom.rsa(x, y, exact_units=0, sources=20, **options)
    assert 0 < abs(sampled.rsa_direct - exact.rsa_direct) < 3 * sampled.rsa_direct_se < 0.1


def test_tau_a_has_its_own_interval_and_baseline():
    x, noise = np.random.default_rng(0).normal(size=(2, 40, 3))
    settings = {"rsa.method": "tau_a", "uncertainty.permutations": 99}
    results = embedgeom.run({"x": x, "y": x + noise / 2}, jobs=["uncertainty"], settings=settings)
    row = results.table("uncertainty").set_index("measure").loc["rsa_direct"]
    assert row.tested == pytest.approx(row.value)
    assert row.chance_low < 0 < row.chance_high < row.ci_low < row.value
    assert row.p == 0.01
