import networkx as nx
import numpy as np
import pytest
from scipy.linalg import expm

from embedgeom.jobs.kernels.graphs import heat
from embedgeom.jobs.kernels.graphs.heat import (
    TIMES,
    curvature_laplacian,
    exact_distances,
    probed_distances,
)
from support.graphs import curvature, from_networkx


@pytest.fixture(scope="module")
def laplacians():
    networks = nx.barabasi_albert_graph(40, 3, seed=0), nx.gnm_random_graph(40, 45, seed=0)
    graphs = map(from_networkx, networks)
    return [curvature_laplacian(graph, curvature(graph)) for graph in graphs]


@pytest.fixture(scope="module")
def by_expm(laplacians):
    a, b = (laplacian.toarray() for laplacian in laplacians)
    return np.array([np.sum((expm(-t * a) - expm(-t * b)) ** 2) for t in TIMES])


def test_an_edge_conducts_one_plus_its_curvature_but_never_less_than_nothing():
    laplacian = curvature_laplacian(from_networkx(nx.path_graph(3)), np.array([0.5, -3]))
    assert laplacian.toarray().tolist() == [[1.5, -1.5, 0], [-1.5, 1.5, 0], [0, 0, 0]]


def test_exact_distances_match_matrix_exponentials(laplacians, by_expm):
    a, b = (np.linalg.eigh(laplacian.toarray()) for laplacian in laplacians)
    np.testing.assert_allclose(exact_distances(a, b), by_expm, rtol=1e-9)
    assert not exact_distances(a, a).any()


@pytest.mark.parametrize("n_times", [1, 60, 100])
def test_a_full_basis_of_probes_gives_the_exact_distances(laplacians, by_expm, n_times):
    distances, bounds = probed_distances(*laplacians, np.eye(40), TIMES[:n_times])
    np.testing.assert_allclose(distances.sum(axis=0), by_expm[:n_times], rtol=1e-5)
    assert bounds.sum() >= by_expm[n_times - 1 :].max()


@pytest.mark.parametrize("n_changed", [0, 1, 300])
def test_float32_eigenvectors_keep_the_distance_however_small_it_is(monkeypatch, n_changed):
    monkeypatch.setattr(heat, "_FEWEST_FOR_FLOAT32", 0)
    parts = nx.barabasi_albert_graph(200, 5, seed=0), nx.path_graph(60)
    networks = [nx.disjoint_union_all(parts) for _ in range(2)]
    networks[1].remove_edges_from(list(networks[1].edges)[:n_changed])
    graphs = map(from_networkx, networks)
    both = [curvature_laplacian(graph, np.zeros(len(graph.length))) for graph in graphs]
    a, b = (heat.modes(each, np) for each in both)
    assert a[1].dtype == np.float32
    found = exact_distances(a, b)
    expected = exact_distances(*(np.linalg.eigh(each.toarray()) for each in both))
    assert found.argmax() == expected.argmax()
    assert abs(found - expected).max() <= 2e-6 * np.sqrt(expected.max())
