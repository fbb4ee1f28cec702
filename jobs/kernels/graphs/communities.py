"""How well a partition fits a graph, ignoring lengths. A measure with no meaning is NaN."""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.graphs.graph import Graph
from embedgeom.jobs.kernels.types import Floats, Ints


class CommunityMeasures(NamedTuple):
    size: Ints
    each: dict[str, Floats]
    """Measures with one value a community."""
    overall: dict[str, float]
    """Their means over the communities that have a value, and the two modularities."""


def measure_communities(graph: Graph, community: Ints) -> CommunityMeasures:
    """`community` numbers each node's community from 0, with no gaps."""
    size = np.bincount(community)
    degree = graph.node_sums()
    inner_degree = graph.node_sums(1.0 * (community[graph.source] == community[graph.target]))
    volume, inner_volume = (np.bincount(community, values) for values in (degree, inner_degree))
    n_pairs = size * (size - 1) / 2
    with np.errstate(invalid="ignore"):
        each = {
            "conductance": (volume - inner_volume) / volume,
            "internal_edge_density": inner_volume / 2 / n_pairs,
            "embeddedness": np.bincount(community, inner_degree / degree.clip(1))
            / np.bincount(community, degree > 0),
            "shared_neighbors": _common_neighbors(graph, community, len(size)) / n_pairs,
        }
        overall = {name: np.nansum(v) / np.isfinite(v).sum() for name, v in each.items()}
        overall["modularity"] = np.sum(inner_volume / volume.sum() - (volume / volume.sum()) ** 2)
    overall["modularity_density"] = np.sum((2 * inner_volume - volume) / size)
    return CommunityMeasures(size, each, {name: float(value) for name, value in overall.items()})


def _common_neighbors(graph: Graph, community: Ints, count: int) -> Floats:
    """Summed over each community's pairs: a node with c neighbours in it is common to c(c-1)/2."""
    sides = (graph.source, graph.target), (graph.target, graph.source)
    keys = np.concatenate([node.astype(np.int64) * count + community[to] for node, to in sides])
    keys, inside = np.unique_counts(keys)
    return np.bincount(keys % count, inside * (inside - 1) / 2, count)
