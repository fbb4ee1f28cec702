"""Ricci flow's update, and the communities that its lengths reveal."""

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.graphs.graph import Graph
from embedgeom.jobs.kernels.simd.instructions import inlined
from embedgeom.jobs.kernels.ties import levels
from embedgeom.jobs.kernels.types import Floats, Ints

SHORTEST = 1e-6


def flowed(length: Floats, transport_cost: Floats) -> Floats:
    """The next lengths, with mean 1. Distance times (1 - curvature) is just the transport cost."""
    if not len(length):
        return length
    floored: Floats = np.maximum(transport_cost / length.mean(), SHORTEST)
    floored /= floored.mean()
    return floored


def communities(graph: Graph, min_size: int) -> Ints:
    """Each node's community, numbered from the largest.

    Edges are cut above the length that gives the highest modularity. Then, shortest first, each
    cut edge that touches a community under `min_size` joins its two sides.
    """
    level = levels(graph.length)
    order = np.argsort(level, kind="stable")
    source, target = (ends[order].astype(np.int64) for ends in (graph.source, graph.target))
    degree = graph.node_sums().astype(np.int64)

    n_kept = 0
    if len(order):
        parent, joined_at, expected = _join(source, target, degree, len(order), 0)
        inner = np.zeros(len(order), np.int64)
        _count_enclosed(source, target, parent, joined_at, inner)
        # Modularity times 4 m^2, less a constant: whole numbers, so that equal scores are equal.
        score = np.cumsum(4 * len(order) * inner - expected)
        cuts = np.cumsum(np.bincount(level))
        n_kept = int(cuts[np.argmax(score[cuts - 1])])

    root = _join(source, target, degree, n_kept, min_size)[0]
    while (root[root] != root).any():
        root = root[root]
    _, first, community, size = np.unique_all(root)
    numbered: Ints = np.argsort(np.lexsort((first, -size)))[community]
    return numbered


def _join(
    source: Ints, target: Ints, degree: Ints, n_kept: int, min_size: int
) -> tuple[Ints, Ints, Ints]:
    """Union-find over the first `n_kept` edges, and later ones that touch a small community.

    Returns each node's parent, the edge that gave it that parent, and for each edge the rise in
    the communities' sum of squared degree totals. Paths are not compressed: they are the history.
    """
    parent, size = np.arange(len(degree)), np.ones(len(degree), np.int64)
    joined_at, expected = np.full(len(degree), len(source)), np.zeros(len(source), np.int64)
    _sweep(source, target, n_kept, min_size, parent, size, degree.copy(), joined_at, expected)
    return parent, joined_at, expected


@inlined
def _root(parent: Ints, node: int) -> int:
    while parent[node] != node:
        node = parent[node]
    return node


@kernel
def _sweep(
    source: Ints,
    target: Ints,
    n_kept: int,
    min_size: int,
    parent: Ints,
    size: Ints,
    volume: Ints,
    joined_at: Ints,
    expected: Ints,
) -> None:
    for edge in range(len(source)):
        small, large = _root(parent, source[edge]), _root(parent, target[edge])
        if size[small] > size[large]:
            small, large = large, small
        if small != large and (edge < n_kept or size[small] < min_size):
            parent[small], joined_at[small] = large, edge
            expected[edge] = 2 * volume[small] * volume[large]
            size[large] += size[small]
            volume[large] += volume[small]


@kernel
def _count_enclosed(source: Ints, target: Ints, parent: Ints, joined_at: Ints, inner: Ints) -> None:
    """For each edge that joins two communities, count all the edges between them."""
    for edge in range(len(source)):
        a, b, last_join = source[edge], target[edge], 0
        while a != b:
            if joined_at[a] > joined_at[b]:
                a, b = b, a
            a, last_join = parent[a], joined_at[a]
        inner[last_join] += 1
