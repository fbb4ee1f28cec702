"""Graphs for tests, and slow, plain references for what is measured on them."""

import networkx as nx
import numpy as np
import ot
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import cKDTree

import embedgeom
from embedgeom.jobs.kernels.graphs.graph import Graph, adjacency
from embedgeom.jobs.kernels.transport.ricci import edge_transports, transport_problems


def from_networkx(network):
    """Nodes must be the integers from 0. An edge's `length` is 1 if it has none."""
    edges = np.array(list(network.edges(data="length", default=1.0))).reshape(-1, 3)
    return Graph(len(network), edges[:, 0].astype(int), edges[:, 1].astype(int), edges[:, 2])


def to_networkx(graph):
    network = nx.empty_graph(graph.n_nodes)
    edges = zip(graph.source.tolist(), graph.target.tolist(), graph.length, strict=True)
    network.add_weighted_edges_from(edges, weight="length")
    return network


def knn_graph(points, k):
    """Either end's listing makes an edge, whose length is the distance."""
    listed = cKDTree(points).query(points, k + 1)[1][:, 1:]
    ends = np.sort([np.repeat(np.arange(len(points)), k), listed.ravel()], axis=0)
    source, target = np.unique(ends, axis=1)
    length = np.linalg.norm(points[source] - points[target], axis=1)
    return Graph(len(points), source, target, length)


def dense(graph, values):
    matrix = np.zeros((graph.n_nodes, graph.n_nodes))
    matrix[graph.source, graph.target] = values
    return matrix + matrix.T


def all_paths(graph):
    return shortest_path(csr_array(dense(graph, graph.length)), method="D")


def three_hop_paths(graph):
    step = np.where(dense(graph, 1) > 0, dense(graph, graph.length), np.inf)
    np.fill_diagonal(step, 0)
    paths = step
    for _ in range(2):
        paths = np.array([(row[:, None] + step).min(axis=0) for row in paths])
    return paths


def pot_curvature(graph, alpha=0.5, paths=None, only=slice(None), cancel=False):
    """Equation 1 as written: POT's exact solver on the full matrix of shortest paths.

    `cancel` leaves shared mass in place, which matters only if `paths` is no metric.
    """
    paths = all_paths(graph) if paths is None else paths
    linked = dense(graph, 1)
    measures = alpha * np.eye(graph.n_nodes) + (1 - alpha) * linked / linked.sum(1).clip(1)[:, None]
    curvature = []
    for x, y in zip(graph.source[only], graph.target[only], strict=True):
        here, there = measures[[x, y]] - cancel * measures[[x, y]].min(axis=0)
        a, b = np.flatnonzero(here > 1e-15), np.flatnonzero(there > 1e-15)
        cost = ot.emd2(here[a], there[b], paths[np.ix_(a, b)] / paths[x, y]) if len(a) else 0
        curvature.append(1 - cost)
    return np.array(curvature)


def curvature(graph, alpha=0.5, exact=True, n_blocks=1):
    """The kernels' answer, in the order of the graph's edges."""
    problems = transport_problems(adjacency(graph), exact)
    parts = [edge_transports(problems, alpha, block, n_blocks) for block in range(n_blocks)]
    edges = np.concatenate([part.edge for part in parts])
    assert sorted(edges) == list(range(len(graph.source)))
    return np.concatenate([part.curvature for part in parts])[np.argsort(edges)]


def run_spaces(spaces, jobs, **study):
    """Run a study of these `[[space]]` tables, given by name. No step may fail."""
    listed = [{"name": name, **fields} for name, fields in spaces.items()]
    results = embedgeom.run(embedgeom.Study(space=listed, jobs=jobs, **study))
    assert not results.failed
    return results


def torus_and_roll():
    a, b = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, 400))
    torus = np.column_stack([(2 + np.cos(b)) * np.cos(a), (2 + np.cos(b)) * np.sin(a), np.sin(b)])
    t = 1.5 * (np.pi + a)
    return torus, np.column_stack([t * np.cos(t), 3 * b - 9, t * np.sin(t)]) / 5
