import networkx as nx
import numpy as np
import pytest
from scipy.linalg import expm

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
