"""Reducing a graph to a size that can be drawn, and placing its nodes."""

import numpy as np

from embedgeom.jobs.kernels.graphs.graph import Graph, adjacency
from embedgeom.jobs.kernels.graphs.paths import path_lengths
from embedgeom.jobs.kernels.types import Floats, Ints

_LINKS_A_NODE = 12
_LINKS_A_REGION = 4
_STEPS = 60


def coarsen(graph: Graph, values: Floats, landmarks: Ints) -> tuple[Graph, Floats]:
    """The graph of regions, each the nodes nearest to one landmark, and its edges' mean values.

    With every node a landmark it is the graph itself, unless that has too many edges to draw.
    Otherwise each region keeps its links to the regions with which it shares the most edges.
    """
    m = len(landmarks)
    is_whole = m == graph.n_nodes
    region = np.arange(m) if is_whole else _regions(graph, landmarks)
    low, high = np.sort([region[graph.source], region[graph.target]], axis=0)
    is_link = (low >= 0) & (low != high)
    cells = low[is_link] * m + high[is_link]
    counts = np.bincount(cells, minlength=m * m).reshape(m, m)
    sums = np.bincount(cells, values[is_link], m * m).reshape(m, m)
    is_kept = counts > 0
    if not is_whole or len(cells) > _LINKS_A_NODE * m:
        most = _LINKS_A_NODE if is_whole else _LINKS_A_REGION
        is_strong = np.argsort(np.argsort(-(counts + counts.T), kind="stable")) < most
        is_kept &= is_strong | is_strong.T
    source, target = (ends.astype(np.int32) for ends in np.nonzero(is_kept))
    return Graph(m, source, target, np.ones(len(source))), sums[is_kept] / counts[is_kept]


def _regions(graph: Graph, landmarks: Ints) -> Ints:
    """Each node's nearest landmark, or -1 where none can be reached."""
    from scipy.sparse.csgraph import dijkstra

    lengths = graph.matrix(graph.length)
    nearest = dijkstra(
        lengths, directed=False, indices=landmarks, min_only=True, return_predecessors=True
    )[2]
    return np.where(nearest < 0, -1, np.searchsorted(landmarks, nearest))


def positions(graph: Graph, seed: int) -> Floats:
    """Points in the unit square whose distances follow the graph's: stress majorisation."""
    n = graph.n_nodes
    paths = path_lengths(adjacency(graph), np.arange(n))
    paths = np.minimum(paths, paths[np.isfinite(paths)].max() + 1)
    centring = np.eye(n) - 1 / n
    sizes, axes = np.linalg.eigh(-centring @ paths**2 @ centring / 2)
    # Nodes with the same neighbours would otherwise stay on one spot.
    points = np.random.default_rng(seed).normal(scale=0.05, size=(n, 2))
    points += axes[:, -2:] * np.sqrt(np.abs(sizes[-2:])) * np.sign(axes[0, -2:] + 1e-12)
    weights = 1 / np.where(paths > 0, paths, np.inf) ** 2
    solve = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, hermitian=True, rcond=1e-10)
    for _ in range(_STEPS):
        apart = np.hypot(*(axis[:, None] - axis for axis in points.T))
        pull = weights * paths / np.maximum(apart, 1e-9)
        points = solve @ (pull.sum(axis=1)[:, None] * points - pull @ points)
    points -= points.min(axis=0)
    placed: Floats = points / np.maximum(points.max(axis=0), 1e-9)
    return placed
