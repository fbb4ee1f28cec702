import networkx as nx
import numpy as np
import pytest
from scipy import sparse

ADJACENCY = np.array([[0, 2, 0, 0], [2, 0, 3, 0], [0, 3, 0, 0], [0, 0, 0, 0]])
EDGES = [[0, 1, 2], [1, 2, 3]]


def lone_node_graph():
    graph = nx.Graph([("a", "b", {"km": 2}), ("b", "c", {"km": 3})])
    graph.add_node("d", age=4)
    return graph


@pytest.mark.parametrize("header", ["source,target,length\n", "u,v,Distance\n", ""])
def test_repeats_reversals_and_loops(load, write, header):
    edges = write(header + "a,b,5\nb,a,2\nc,c,0\nc,b,3\nb,c,3\n")
    nodes = write("item,label\nd,x\nb,y\n", "nodes.csv")
    opened = load(edges, kind="graph", items=nodes, values=None if header else "length")
    assert opened.values.tolist() == EDGES
    assert (opened.ids, opened.labels) == (list("abcd"), [None, "y", None, "x"])


def test_a_weight_is_a_length_only_when_named(load, write):
    path = write("source,target,weight\na,b,2\n")
    assert load(path, kind="graph").values.tolist() == [[0, 1, 1]]
    assert load(path, kind="graph", key="weight").values.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(
    "source", [ADJACENCY, np.triu(ADJACENCY), sparse.csr_array(ADJACENCY), np.array(EDGES)]
)
def test_arrays_number_their_nodes_by_the_rows_of_items(load, write, source):
    opened = load(source, kind="graph", values="length", items=write("item\na\nb\nc\nd\n"))
    assert (opened.values.tolist(), opened.ids) == (EDGES, list("abcd"))


def test_a_saved_sparse_array_is_a_graph(load, tmp_path):
    sparse.save_npz(tmp_path / "g.npz", sparse.csr_array(ADJACENCY))
    source = load(tmp_path / "g.npz", values="length").source
    assert (source.kind, source.n_items) == ("graph", 4)


@pytest.mark.parametrize("ending", [None, "gml", "graphml"])
def test_networkx_and_its_files(load, tmp_path, ending):
    source = lone_node_graph()
    if ending:
        getattr(nx, f"write_{ending}")(source, source := tmp_path / f"g.{ending}")
    opened = load(source, key="km")
    assert (opened.values.tolist(), opened.ids, opened.labels) == (EDGES, list("abcd"), None)
    assert opened.features["age"][3] == 4


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        (nx.Graph([(1, "1")]), {}, "nodes 1 and '1'"),
        (nx.empty_graph(3), {}, "no edge"),
        (lone_node_graph(), {"key": "kms"}, "Did you mean 'km'?"),
        (lone_node_graph(), {"kind": "distance"}, 'kind = "graph"'),
        (sparse.csr_array(ADJACENCY + np.triu(ADJACENCY)), {}, "not symmetric"),
        (sparse.csr_array(-ADJACENCY), {"values": "length"}, "length -2"),
        (np.array([[0, 1.5], [1, 2], [2, 3]]), {"kind": "graph"}, "row 0: 1.5"),
        (np.ones((2, 9)), {"kind": "graph"}, "shape (2, 9)"),
    ],
)
def test_bad_graphs(refusal, source, settings, cause):
    assert cause in refusal(source, **settings)


def test_bad_edge_files(refusal, write):
    assert "header or an edge" in refusal(write("p,q\na,b\n"), kind="graph")
    assert "'a' and 'b' has length nan" in refusal(
        write("source,target,length\na,b,\nb,c,1\n"), kind="graph"
    )
    edges = write("source,target\na,b\n")
    assert "none of the nodes" in refusal(
        edges, kind="graph", items=write("item,label\nA,x\n", "n.csv")
    )
    assert "no column `item`" in refusal(edges, kind="graph", items=write("label\nx\ny\n", "n.csv"))


def test_real_graphs(load, data):
    blogs = data / "graphs" / "polblogs"
    opened = load(blogs / "edges.csv", kind="graph", items=blogs / "nodes.csv")
    assert (opened.source.n_items, len(opened.values)) == (1490, 16715)
    books = load(data / "graphs" / "polbooks" / "polbooks.gml", label="value")
    assert (len(books.values), set(books.labels)) == (441, set("lcn"))
    assert books.ids[0] == "1000 Years for Revenge"
