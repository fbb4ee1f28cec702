import networkx as nx
import numpy as np
import pytest

from embedgeom import InputError
from embedgeom.api.graph_measures import ollivier_ricci
from support.graphs import from_networkx, knn_graph, pot_curvature, run_spaces, to_networkx


def by_edge(network, **options):
    return ollivier_ricci(network, **options).set_index(["source", "target"]).ricci


def test_the_first_karate_edge_has_its_known_curvature():
    assert by_edge(nx.karate_club_graph())[0, 1] == pytest.approx(1 / 9)


def test_a_bridge_between_cliques_is_negative():
    assert by_edge(nx.barbell_graph(4, 0))[3, 4] == pytest.approx(-0.5)


@pytest.mark.parametrize("lengths", [(10, 1, 1), (100, 100, 100)])
def test_the_denominator_is_the_shortest_path_and_not_the_edge(lengths):
    triangle = nx.Graph()
    triangle.add_weighted_edges_from(zip("aab", "bcc", lengths, strict=True), weight="km")
    found = by_edge(triangle, length="km")
    assert found["a", "b"] == pytest.approx(0.75)
    if lengths[1] == 100:
        np.testing.assert_allclose(found, 0.75)


@pytest.mark.parametrize("chunk_rows", [None, 40])
def test_networkx_and_sparse_input_match_pot_however_the_edges_are_split(chunk_rows):
    graph = knn_graph(np.random.default_rng(0).normal(size=(120, 3)), k=5)
    half = graph.matrix(graph.length)
    options = {"alpha": 0.2, "chunk_rows": chunk_rows}
    for found in (
        ollivier_ricci(to_networkx(graph), length="length", **options),
        ollivier_ricci(half + half.T, **options),
    ):
        assert list(found) == ["source", "target", "ricci"]
        np.testing.assert_array_equal(found[["source", "target"]].T, [graph.source, graph.target])
        np.testing.assert_allclose(found.ricci, pot_curvature(graph, 0.2), atol=1e-9)


def test_any_kind_of_node_comes_back_as_itself():
    grid = nx.grid_2d_graph(3, 4)
    found = ollivier_ricci(grid)
    assert nx.utils.edges_equal(list(zip(found.source, found.target, strict=True)), grid.edges)


def test_a_nodes_curvature_is_the_mean_over_its_edges():
    network = nx.karate_club_graph()
    graph, results = from_networkx(network), run_spaces({"x": {"source": network}}, ["ricci"])
    expected = pot_curvature(graph)
    assert results.table("spaces").ricci_mean[0] == pytest.approx(expected.mean())
    for item, found in results.table("points").set_index("item").ricci.items():
        own = (graph.source == int(item)) | (graph.target == int(item))
        assert found == pytest.approx(expected[own].mean())


def test_alpha_of_one_is_refused():
    with pytest.raises(InputError, match="alpha"):
        ollivier_ricci(nx.path_graph(3), alpha=1)
