import networkx as nx
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from embedgeom import InputError
from embedgeom.api.graph_measures import neighbor_graph
from support.graphs import run_spaces


def plain_graph(distances, k_min, k_max):
    """The definition, for distances without ties."""
    order = np.argsort(distances)[:, 1:]
    density = 1 / np.sort(distances)[:, k_max]
    counts = np.round(k_min + (k_max - k_min) * (density - density.min()) / np.ptp(density))
    return nx.Graph((i, j) for i, count in enumerate(counts) for j in order[i, : int(count)])


@pytest.mark.parametrize("chunk_rows", [None, 7])
@pytest.mark.parametrize("kind", ["vectors", "distance"])
def test_vectors_and_their_matrix_give_the_defined_graph(kind, chunk_rows):
    points = np.random.default_rng(0).normal(size=(80, 3))
    distances = cdist(points, points)
    source = points if kind == "vectors" else distances
    settings = {"k_min": 3, "k_max": 9, "lengths": "distance", "chunk_rows": chunk_rows}
    found = neighbor_graph(source, kind=kind, normalize="none", **settings)
    assert nx.utils.edges_equal(found.edges, plain_graph(distances, 3, 9).edges)
    a, b, lengths = zip(*found.edges(data="length"), strict=True)
    np.testing.assert_allclose(lengths, distances[a, b])


def test_tied_distances_list_a_whole_category():
    category = np.repeat([0, 1], [30, 40])
    found = neighbor_graph(1.0 * (category[:, None] != category), kind="distance")
    cliques = nx.disjoint_union(nx.complete_graph(30), nx.complete_graph(40))
    assert nx.utils.edges_equal(found.edges, cliques.edges)


@pytest.mark.parametrize("tolerance", [0.005, 0])
@pytest.mark.parametrize("n_copies", [60, 120])
def test_duplicates_stay_as_nodes_and_give_finite_results(n_copies, tolerance):
    points = np.random.default_rng(0).normal(size=(120, 4))
    points[:n_copies] = points[0]
    spaces = {"x": {"source": points, "duplicate_tolerance": tolerance}}
    results = run_spaces(spaces, ["flow"], graph={"lengths": "distance"})
    edges, items = results.table("edges"), results.table("points")
    assert (edges[["length", "flow_length"]] > 0).all(axis=None)
    assert edges.ricci.notna().all()
    assert items.degree.min() >= 10
    assert len(items) == 120


def test_a_default_k_is_lowered_with_a_note_but_the_users_is_refused():
    spaces = {"x": {"source": np.random.default_rng(0).normal(size=(8, 3))}}
    results = run_spaces(spaces, ["graph"])
    assert results.table("spaces").n_edges[0] == 28
    assert "k_lowered" in set(results.table("notes").code)
    with pytest.raises(InputError, match=r"graph.k_max = 20 .* has 8"):
        run_spaces(spaces, ["graph"], graph={"k_max": 20})


def test_k_min_above_k_max_is_refused():
    with pytest.raises(InputError, match="k_min = 25 is above k_max = 20"):
        neighbor_graph(np.eye(40, 50), k_min=25)
