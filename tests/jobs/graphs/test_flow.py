from unittest import mock

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from embedgeom.api.graph_measures import ricci_flow
from embedgeom.jobs.kernels.graphs import flow as kernels
from support.graphs import all_paths, from_networkx, pot_curvature, run_spaces


def graph_files(data, name):
    folder = data / "graphs" / name
    return {"source": folder / "edges.csv", "items": folder / "nodes.csv", "kind": "graph"}


def test_lengths_follow_the_flow_equation():
    graph = from_networkx(nx.karate_club_graph())
    for _ in range(4):
        distance = all_paths(graph)[graph.source, graph.target]
        length = np.maximum(distance * (1 - pot_curvature(graph, 0.3)), 1e-6)
        graph = graph.with_lengths(length / length.mean())
    flowed = ricci_flow(nx.karate_club_graph(), steps=4, alpha=0.3)
    found = [flowed.edges[ends]["flow_length"] for ends in zip(*graph[1:3], strict=True)]
    np.testing.assert_allclose(found, graph.length, atol=1e-9)


@pytest.mark.parametrize("steps", [1, 10, 300])
def test_two_joined_cliques_are_two_communities(steps):
    flowed = ricci_flow(nx.barbell_graph(4, 0), steps=steps)
    assert [flowed.nodes[node]["community"] for node in range(8)] == [0] * 4 + [1] * 4
    assert flowed.graph["communities"]["size"].tolist() == [4, 4]


def test_every_component_and_lone_node_gets_a_community():
    edges = pd.DataFrame({"source": list("abcxyz"), "target": list("bcayzx")})
    items = pd.DataFrame({"item": [*"abcxyz", "lone"]})
    results = run_spaces({"g": {"source": edges, "items": items, "kind": "graph"}}, ["flow"])
    points = results.table("points").set_index("item")
    assert points.community.to_dict() == dict(zip(items.item, [0, 0, 0, 1, 1, 1, 2], strict=True))
    assert points.ricci.isna().sum() == 1
    assert results.table("communities")["size"].tolist() == [3, 3, 1]


def test_a_longer_flow_continues_from_a_shorter_one(tmp_path):
    spaces = {"g": {"source": nx.karate_club_graph()}}
    run_spaces(spaces, ["flow"], flow={"steps": 5}, out=tmp_path)
    with mock.patch.object(kernels, "flowed", wraps=kernels.flowed) as update:
        longer = run_spaces(spaces, ["flow"], flow={"steps": 7}, out=tmp_path)
    assert update.call_count == 2
    afresh = run_spaces(spaces, ["flow"], flow={"steps": 7})
    pd.testing.assert_frame_equal(longer.table("edges"), afresh.table("edges"))


@pytest.mark.parametrize("exact_nodes", [0, 5000])
def test_stored_bases_serve_any_split_of_the_rows(tmp_path, exact_nodes):
    spaces = {"g": {"source": nx.gnm_random_graph(60, 400, seed=0)}}
    shorter, longer = ({"steps": steps, "exact_nodes": exact_nodes} for steps in (2, 4))
    run_spaces(spaces, ["flow"], flow=shorter, out=tmp_path, chunk_rows=25)
    split = run_spaces(spaces, ["flow"], flow=longer, out=tmp_path, chunk_rows=13)
    whole = run_spaces(spaces, ["flow"], flow=longer)
    pd.testing.assert_frame_equal(split.table("edges"), whole.table("edges"), check_exact=True)


@pytest.mark.parametrize(("name", "expected"), [("football", 0.82), ("polbooks", 0.67)])
def test_known_communities_are_found(data, name, expected):
    points = run_spaces({name: graph_files(data, name)}, ["flow"]).table("points")
    assert adjusted_rand_score(points.label, points.community) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("name", "n_nodes", "n_edges"),
    [("karate", 34, 78), ("polblogs", 1490, 16715), ("email_eu_core", 1005, 16064)],
)
def test_public_graphs_get_networkxs_modularity(data, name, n_nodes, n_edges):
    results = run_spaces({name: graph_files(data, name)}, ["flow"], flow={"steps": 2})
    points, edges = results.table("points"), results.table("edges")
    assert (len(points), len(edges)) == (n_nodes, n_edges)
    network = nx.from_pandas_edgelist(edges)
    network.add_nodes_from(points.item)
    expected = nx.community.modularity(network, points.groupby("community").item.agg(set))
    assert results.table("spaces").modularity[0] == pytest.approx(expected)


def test_human_face_similarities_have_their_known_values(data):
    faces = {"source": data / "facesim3d" / "similarity_2d.csv", "kind": "similarity"}
    found = run_spaces({"2d": faces}, ["flow"]).table("spaces").iloc[0]
    assert (found.n_edges, found.n_communities, found.flow_exact) == (918, 3, True)
    assert found.ricci_mean == pytest.approx(0.14501, abs=5e-6)
    assert found.modularity_density == pytest.approx(31, abs=0.5)
    measures = found[["conductance", "internal_edge_density", "embeddedness"]].tolist()
    assert measures == pytest.approx([0.23, 0.53, 0.77], abs=0.01)


def test_the_three_hop_flow_agrees_with_the_exact_one(data):
    digits = np.load(data / "mfeat" / "pix.npy")[::2]
    exact, quick = (ricci_flow(digits, exact_nodes=nodes) for nodes in (5000, 0))
    assert (exact.graph["flow_exact"], quick.graph["flow_exact"]) == (True, False)
    found = [list(nx.get_node_attributes(each, "community").values()) for each in (exact, quick)]
    assert adjusted_rand_score(*found) >= 0.97
    lengths = pd.DataFrame(nx.get_edge_attributes(each, "flow_length") for each in (exact, quick))
    assert lengths.T.corr("spearman").iloc[0, 1] > 0.999
