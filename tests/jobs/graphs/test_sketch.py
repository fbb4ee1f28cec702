import networkx as nx
import numpy as np
import pytest

import embedgeom


def sketched(n, **settings):
    x = np.random.default_rng(0).normal(size=(n, 4))
    x[: n // 2] += 50
    return x, embedgeom.run({"x": x}, jobs=["ricci"], normalize="none", settings=settings)


def test_distances_are_those_of_the_whole_space_and_its_graph():
    x, results = sketched(150, **{"sketch.items": 12})
    graph = nx.Graph()
    for edge in results.table("edges").itertuples():
        graph.add_edge(edge.source, edge.target, geodesic=1, curvature=1 - edge.ricci)
    distances = results.table("sketch_distances")
    assert len(distances) == 12 * 11 // 2
    assert 0 < distances.geodesic.isna().sum() < len(distances)
    for row in distances.itertuples():
        assert row.direct == pytest.approx(np.linalg.norm(x[int(row.item_a)] - x[int(row.item_b)]))
        for name in ("geodesic", "curvature"):
            reach = nx.single_source_dijkstra_path_length(graph, row.item_a, weight=name)
            assert getattr(row, name) == pytest.approx(reach.get(row.item_b, np.nan), nan_ok=True)


def test_a_small_graph_is_drawn_as_it_is():
    _, results = sketched(60)
    columns = ["source", "target", "ricci"]
    assert results.table("sketch_edges")[columns].equals(results.table("edges")[columns])


def test_a_large_graph_is_drawn_as_regions_that_keep_its_clusters_apart():
    _, results = sketched(600, **{"sketch.nodes": 30})
    nodes, links = results.table("sketch_nodes"), results.table("sketch_edges")
    assert len(nodes) == 30
    assert 30 <= len(links) <= 4 * 30
    assert ((links.source.astype(int) < 300) == (links.target.astype(int) < 300)).all()
    places, side = nodes[["x", "y"]].to_numpy(), nodes.item.astype(int).to_numpy() < 300
    apart = np.linalg.norm(places[:, None] - places, axis=2) + np.eye(30)
    assert (side[apart.argmin(axis=1)] == side).all()
