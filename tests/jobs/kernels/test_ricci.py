from itertools import combinations
from unittest import mock

import networkx as nx
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from embedgeom.jobs.kernels.graphs import twins
from embedgeom.jobs.kernels.graphs.graph import Graph, adjacency, renumbered_for_locality
from embedgeom.jobs.kernels.transport import neighborhoods, ricci
from embedgeom.jobs.kernels.transport.bases import Bases, no_bases
from support.graphs import (
    curvature,
    dense,
    from_networkx,
    knn_graph,
    pot_curvature,
    three_hop_paths,
)

LENGTHS = {
    "unit": lambda rng, n: np.ones(n),
    "real": lambda rng, n: rng.uniform(0.5, 2, n),
    "tied": lambda rng, n: rng.integers(1, 4, n).astype(float),
    "six orders": lambda rng, n: 10 ** rng.uniform(-3, 3, n),
}
each_kind_of_length = pytest.mark.parametrize("lengths", LENGTHS)
alphas = st.sampled_from([0.0, 0.1, 1 / 3, 0.5, 0.99])
seeds = st.integers(0, 2**31)


@pytest.fixture(autouse=True, scope="module")
def searching():
    """These graphs are small enough for a table, and the search is the harder part."""
    with mock.patch.object(ricci, "MOST_TABLED", 0):
        yield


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


@pytest.mark.parametrize("lengths", ["real", "tied", "six orders"])
@given(n=st.integers(5, 30), alpha=alphas, seed=seeds)
def test_a_table_of_all_paths_matches_pot(lengths, n, alpha, seed):
    parts = [nx.gnm_random_graph(n, 2 * n, seed), nx.path_graph(3)]
    graph = with_lengths(nx.disjoint_union_all(parts), lengths, seed)
    if n < 8:
        graph = with_twins(graph, np.random.default_rng(seed))
    with mock.patch.object(ricci, "MOST_TABLED", 100):
        assume(ricci.transport_problems(adjacency(graph)).is_tabled)
        assert_matches_pot(graph, alpha, True, 1 + seed % 3)


def solve_from(earlier, arcs, length, alpha=0.5, exact=True, n_blocks=1):
    problems = ricci.transport_problems(arcs._replace(length=length[arcs.edge]), exact)
    blocks = [ricci.edge_transports(problems, alpha, i, n_blocks, earlier) for i in range(n_blocks)]
    solved = ricci.Transports.concatenate(blocks)
    return solved.curvature[np.argsort(solved.edge)], solved.bases


@pytest.mark.parametrize("lengths", ["real", "tied", "six orders"])
@given(n=st.integers(5, 40), alpha=alphas, exact=st.booleans(), seed=seeds)
def test_any_earlier_bases_give_the_same_curvatures(lengths, n, alpha, exact, seed):
    network, rng = nx.gnm_random_graph(n, n * (1 + seed % 4), seed), np.random.default_rng(seed)
    before, graph = (with_lengths(network, lengths, seed + step) for step in range(2))
    arcs, expected = adjacency(before), curvature(graph, alpha, exact)
    n_words, words = solve_from(no_bases(n), arcs, before.length, alpha, exact)[1]
    flips = (rng.random((len(words), 64)) < 0.02) @ (1 << np.arange(64, dtype=np.uint64))
    for earlier in (words, words ^ flips, 0 * words):
        found = solve_from(Bases(n_words, earlier), arcs, graph.length, alpha, exact)[0]
        assert_close(found, expected)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(("n", "density"), [(40, 0.2), (150, 0.9)])
def test_a_basis_that_is_still_the_best_is_kept_whatever_the_blocks(exact, n, density):
    # With ties there are many best bases, and a fresh start would end in another.
    network = nx.bipartite.random_graph(n // 2, n // 2, density, seed=0)
    before, graph = (with_lengths(network, "tied", seed) for seed in range(2))
    arcs, none = adjacency(before), no_bases(n)
    fresh = solve_from(none, arcs, graph.length, exact=exact)[1]
    started = solve_from(none, arcs, before.length, exact=exact)[1]
    best = solve_from(started, arcs, graph.length, exact=exact)[1]
    assert (best.words != fresh.words).any()
    again = solve_from(best, arcs, graph.length, exact=exact, n_blocks=5)[1]
    np.testing.assert_equal(tuple(again), tuple(best))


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


def with_twins(graph, rng):
    """Some nodes become sets of twins, joined to each other or not. All are then renumbered."""
    n = graph.n_nodes
    origin = rng.permutation(np.repeat(np.arange(n), rng.choice([1, 1, 2, 3, 4, 7], n)))
    lengths = dense(graph, graph.length)
    np.fill_diagonal(lengths, rng.choice(graph.length, n) * rng.integers(0, 2, n))
    lengths = np.triu(lengths[np.ix_(origin, origin)], 1)
    return Graph(len(origin), *np.nonzero(lengths), lengths[lengths > 0])


def assert_matches_pot(graph, alpha, exact, n_blocks):
    paths = None if exact else three_hop_paths(graph)
    expected = pot_curvature(graph, alpha, paths, cancel=not exact)
    assert_close(curvature(graph, alpha, exact, n_blocks), expected)


@each_kind_of_length
@given(n=st.integers(3, 9), alpha=alphas, exact=st.booleans(), seed=seeds)
def test_graphs_with_twins_match_pot(lengths, n, alpha, exact, seed):
    graph = with_lengths(nx.gnm_random_graph(n, n + 1, seed), lengths, seed)
    assert_matches_pot(with_twins(graph, np.random.default_rng(seed)), alpha, exact, 1 + seed % 3)


@given(n=st.integers(3, 9), seed=seeds)
def test_twins_are_the_nodes_that_can_swap_places(n, seed):
    graph = with_lengths(nx.gnm_random_graph(n, n, seed), "tied", seed)
    graph = with_twins(graph, np.random.default_rng(seed))
    lengths, first = dense(graph, graph.length), twins.first_twins(adjacency(graph).read_only())
    for a, b in combinations(range(graph.n_nodes), 2):
        assert (first[a] == first[b]) == (not np.delete(lengths[a] - lengths[b], [a, b]).any())


def test_equal_hashes_alone_make_no_twins():
    graph = with_lengths(nx.karate_club_graph(), "unit")
    with mock.patch.object(twins, "_hash_neighborhoods"):
        assert_close(curvature(graph), pot_curvature(graph))


@each_kind_of_length
@given(n=st.integers(4, 50), alpha=alphas, exact=st.booleans(), seed=seeds)
def test_any_choice_of_hubs_matches_pot(lengths, n, alpha, exact, seed):
    rng = np.random.default_rng(seed)
    network = nx.gnm_random_graph(n, rng.integers(1, n), seed)
    chosen = np.arange(rng.integers(1, 4))
    for hub in chosen.tolist():
        others = rng.choice(np.delete(np.arange(n), hub), rng.integers(1, n), replace=False)
        network.add_edges_from((hub, node) for node in others.tolist())
    graph = with_lengths(network, lengths, seed)
    if n < 12:
        graph = with_twins(graph, rng)

    def busiest(arcs):
        return np.argsort(-np.diff(arcs.start))[: len(chosen)]

    with mock.patch.object(ricci, "choose_hubs", busiest):
        assert_matches_pot(graph, alpha, exact, 1 + seed % 3)


@pytest.mark.parametrize("n_edges", [600, 2500, 14_000])
def test_a_hubs_neighbours_with_equal_costs_are_pooled_rightly(n_edges, monkeypatch):
    monkeypatch.setattr(neighborhoods, "_BUSIEST_OWNER", 100)
    network = nx.gnm_random_graph(450, n_edges, seed=n_edges)
    network.add_edges_from((0, node) for node in range(1, 400))
    graph = from_networkx(network)
    sample = (graph.source == 0) & (graph.target % 10 == 0)
    assert_close(curvature(graph)[sample], pot_curvature(graph, only=sample))
