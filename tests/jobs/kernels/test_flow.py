import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from embedgeom.jobs.kernels.graphs.communities import measure_communities
from embedgeom.jobs.kernels.graphs.flow import communities, flowed
from support.graphs import from_networkx, to_networkx

seeds = st.integers(0, 2**31)


def as_sets(community):
    return [set(np.flatnonzero(community == c).tolist()) for c in range(community.max() + 1)]


def random_graph(seed):
    graph = from_networkx(nx.planted_partition_graph(4, 8, 0.4, 0.03, seed))
    return graph.with_lengths(np.random.default_rng(seed).integers(1, 9, len(graph.source)) / 7)


def test_an_update_is_floored_and_has_mean_one_at_any_scale():
    for scale in (1e-12, 1, 1e12):
        lengths = flowed(np.full(3, scale), np.array([0, 1, 2]) * scale)
        np.testing.assert_allclose(lengths, np.array([1e-6, 1, 2]) / (1 + 1e-6 / 3))


@given(seed=seeds)
def test_the_cut_is_the_best_of_all_thresholds(seed):
    graph = random_graph(seed)
    network = to_networkx(graph)

    def modularity_up_to(threshold):
        kept = nx.empty_graph(graph.n_nodes)
        kept.add_edges_from((a, b) for a, b, w in network.edges(data="length") if w <= threshold)
        return nx.community.modularity(network, nx.connected_components(kept))

    found = nx.community.modularity(network, as_sets(communities(graph, min_size=1)))
    assert found == pytest.approx(max(map(modularity_up_to, set(graph.length))))


@given(seed=seeds, min_size=st.integers(2, 6))
def test_only_whole_components_stay_under_the_least_size(seed, min_size):
    graph = random_graph(seed)
    merged = as_sets(communities(graph, min_size))
    components = list(nx.connected_components(to_networkx(graph)))
    assert all(len(members) >= min_size or members in components for members in merged)
    assert all(any(part <= whole for whole in merged) for part in as_sets(communities(graph, 1)))
    assert [len(members) for members in merged] == sorted(map(len, merged), reverse=True)


def test_a_straggler_joins_by_its_shortest_edge():
    network = nx.disjoint_union(nx.complete_graph(4), nx.complete_graph(4))
    network.add_weighted_edges_from([(8, 0, 6), (8, 4, 5), (0, 4, 4)], weight="length")
    assert communities(from_networkx(network), 3).tolist() == [1] * 4 + [0] * 5


def test_rounding_does_not_split_equal_lengths():
    graph = from_networkx(nx.cycle_graph(12))
    noisy = graph.with_lengths(1 + 1e-15 * (np.arange(12) % 4 == 0))
    assert communities(noisy, 1).tolist() == [0] * 12


@given(seed=seeds)
def test_measures_match_networkx(seed):
    graph = from_networkx(nx.connected_watts_strogatz_graph(30, 6, 0.3, seed=seed))
    network, community = to_networkx(graph), np.random.default_rng(seed).permutation(30) % 4
    parts = as_sets(community)
    _, each, overall = measure_communities(graph, community)

    def shared(part):
        pairs = nx.complete_graph(part).edges
        return np.mean([len(nx.common_neighbors(network, a, b)) for a, b in pairs])

    def inside(part):
        return np.mean([len(part & set(network[node])) / network.degree(node) for node in part])

    expected = {
        "conductance": [nx.conductance(network, part) for part in parts],
        "internal_edge_density": [nx.density(network.subgraph(part)) for part in parts],
        "embeddedness": [inside(part) for part in parts],
        "shared_neighbors": [shared(part) for part in parts],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(each[name], values)
        assert overall[name] == pytest.approx(np.mean(values))
    assert overall["modularity"] == pytest.approx(nx.community.modularity(network, parts))
    surplus = [2 * network.subgraph(p).size() - nx.cut_size(network, p) for p in parts]
    assert overall["modularity_density"] == pytest.approx(np.sum(surplus / np.bincount(community)))


def test_a_lone_node_has_no_measures_and_spoils_no_mean():
    graph = from_networkx(nx.disjoint_union(nx.complete_graph(3), nx.empty_graph(1)))
    _, each, overall = measure_communities(graph, np.array([0, 0, 0, 1]))
    assert all(np.isnan(values[1]) for values in each.values())
    assert [overall[name] for name in each] == [0, 1, 1, 1]
