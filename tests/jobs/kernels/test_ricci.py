import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from embedgeom.jobs.kernels.graphs.graph import Graph, renumbered_for_locality
from embedgeom.jobs.kernels.transport import neighborhoods
from support.graphs import curvature, from_networkx, knn_graph, pot_curvature, three_hop_paths

LENGTHS = {
    "unit": lambda rng, n: np.ones(n),
    "real": lambda rng, n: rng.uniform(0.5, 2, n),
    "tied": lambda rng, n: rng.integers(1, 4, n).astype(float),
    "six orders": lambda rng, n: 10 ** rng.uniform(-3, 3, n),
}
each_kind_of_length = pytest.mark.parametrize("lengths", LENGTHS)
alphas = st.sampled_from([0.0, 0.1, 1 / 3, 0.5, 0.99])
seeds = st.integers(0, 2**31)


def with_lengths(network, lengths, seed=0):
    graph = from_networkx(network)
    return graph.with_lengths(LENGTHS[lengths](np.random.default_rng(seed), len(graph.source)))


def assert_close(actual, expected):
    # Curvature reaches -1e5 when lengths are spread, and there 1e-9 can only be relative.
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-9)


@pytest.mark.parametrize(
    ("network", "expected"),
    [(nx.complete_graph(5), 0.625), (nx.cycle_graph(6), 0), (nx.star_graph(5), 0.2)],
)
def test_symmetric_graphs_have_their_known_curvature(network, expected):
    assert_close(curvature(from_networkx(network)), expected)


@each_kind_of_length
@given(n=st.integers(2, 40), density=st.floats(0.02, 0.6), alpha=alphas, seed=seeds)
def test_random_graphs_match_pot(lengths, n, density, alpha, seed):
    parts = [nx.gnp_random_graph(n, density, seed), nx.path_graph(2), nx.empty_graph(1)]
    graph = with_lengths(nx.disjoint_union_all(parts), lengths, seed)
    assert_close(curvature(graph, alpha, n_blocks=1 + seed % 5), pot_curvature(graph, alpha))


@pytest.mark.parametrize("width", [1, 2, 5, 40])
def test_neighbour_graphs_match_pot(width):
    graph = knn_graph(np.random.default_rng(width).normal(size=(300, width)), k=6)
    assert_close(curvature(graph), pot_curvature(graph))


@each_kind_of_length
@pytest.mark.parametrize("busiest_owner", [1023, 100])
def test_hubs_of_degree_500_match_pot(lengths, busiest_owner, monkeypatch):
    monkeypatch.setattr(neighborhoods, "_BUSIEST_OWNER", busiest_owner)
    network = nx.gnm_random_graph(700, 700, seed=1)
    network.add_edges_from((0, node) for node in range(1, 501))
    network.add_edges_from((1, node) for node in range(400, 700))
    graph = with_lengths(network, lengths)
    assert_close(curvature(graph), pot_curvature(graph))


@pytest.mark.parametrize("degree", [62, 63, 64, 65])
def test_neighbourhoods_at_the_edge_of_a_word_match_pot(degree):
    graph = from_networkx(nx.random_regular_graph(degree, 400, seed=degree))
    sample = graph.source < 2
    assert_close(curvature(graph, 0.0)[sample], pot_curvature(graph, 0.0, only=sample))


@each_kind_of_length
@given(n=st.integers(5, 40), alpha=alphas, seed=seeds)
def test_three_hop_form_matches_pot_on_three_hop_paths(lengths, n, alpha, seed):
    graph = with_lengths(nx.gnm_random_graph(n, 2 * n, seed), lengths, seed)
    expected = pot_curvature(graph, alpha, three_hop_paths(graph), cancel=True)
    assert_close(curvature(graph, alpha, exact=False), expected)


def test_a_shortest_path_of_many_hops_is_found():
    ring = nx.cycle_graph(30)
    ring.edges[0, 1]["length"] = 100.0
    graph = from_networkx(ring)
    assert_close(curvature(graph), pot_curvature(graph))
    # Along the 29 hops, the two ends' measures have their means 0.25 + 0.25 * 29 from each end.
    assert curvature(graph)[0] == pytest.approx(1 - (29 - 2 * 7.5) / 29)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_scale_changes_nothing(scale):
    graph = with_lengths(nx.karate_club_graph(), "real")
    assert_close(curvature(graph.with_lengths(graph.length * scale)), curvature(graph))


def test_renumbering_a_large_graph_changes_nothing():
    graph = knn_graph(np.random.default_rng(0).normal(size=(21_000, 2)), k=3)
    renumbered = renumbered_for_locality(graph)
    assert np.abs(renumbered.source - renumbered.target).mean() < 500
    assert_close(curvature(renumbered), curvature(graph))


def test_a_graph_without_edges_has_no_curvatures():
    none = np.empty(0, int)
    assert curvature(Graph(3, none, none, np.empty(0))).shape == (0,)
