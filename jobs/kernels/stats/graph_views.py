"""The graph measures on small tables of distances, for the many graphs that resampling builds.

A *view* is one flat array with all that a measure needs to know of one space.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from embedgeom.jobs.kernels.graphs import adaptive_graph, heat
from embedgeom.jobs.kernels.graphs.flow import SHORTEST
from embedgeom.jobs.kernels.graphs.graph import Graph, adjacency
from embedgeom.jobs.kernels.graphs.paths import path_lengths
from embedgeom.jobs.kernels.stats import influence, rsa
from embedgeom.jobs.kernels.stats.agreement import curvature_correlation
from embedgeom.jobs.kernels.transport.ricci import edge_transports, transport_problems
from embedgeom.jobs.kernels.types import Floats

Measure = Literal["rsa_geodesic", "rsa_curvature", "heat", "node_curvature_r"]


class Recipe(NamedTuple):
    k_min: int
    k_max: int
    has_unit_lengths: bool
    alpha: float
    floor: float
    """The distance within which units are duplicates."""


def graph_of(table: Floats, recipe: Recipe) -> Graph:
    k_max = min(recipe.k_max, len(table) - 1)
    radii = np.partition(table, k_max)[:, k_max]
    counts = adaptive_graph.neighbor_counts(radii, recipe.floor, min(recipe.k_min, k_max), k_max)
    listed = adaptive_graph.listings_with_ties(table, counts, recipe.floor, 0)
    graph = adaptive_graph.undirected(len(table), listed)
    if recipe.has_unit_lengths:
        return graph.with_lengths(np.ones(len(graph.length)))
    return graph.with_lengths(
        np.where(graph.length, graph.length, SHORTEST * (graph.length.mean() or 1))
    )


def view(table: Floats, measure: Measure, method: influence.Method, recipe: Recipe) -> Floats:
    graph = graph_of(table, recipe)
    if measure != "rsa_geodesic":
        solved = edge_transports(transport_problems(adjacency(graph)), recipe.alpha)
        curvature = solved.curvature[np.argsort(solved.edge)]
        if measure == "node_curvature_r":
            return graph.node_means(curvature)
        if measure == "heat":
            laplacian = heat.curvature_laplacian(graph, curvature).toarray()
            return np.vstack(np.linalg.eigh(laplacian)).ravel()
        graph = graph.with_lengths(rsa.curvature_lengths(graph.length, curvature))
    paths = path_lengths(adjacency(graph), np.arange(len(table)))
    if (unreachable := np.isinf(paths)).any():
        paths[unreachable] = rsa.unreachable_length(graph, *rsa.farthest(paths))
    return influence.scores(influence.condensed(paths), method)


def compare(
    a: Floats, b: Floats, measure: Measure, method: influence.Method
) -> tuple[float, float]:
    """The measure of two views, and what it reads by chance."""
    if measure == "node_curvature_r":
        return curvature_correlation(a, b), 0.0
    if measure != "heat":
        return influence.correlation(a, b, method), 0.0
    n = math.isqrt(len(a))
    modes_a, modes_b = ((each[:n], each[n:].reshape(n, n)) for each in (a, b))
    by_chance = heat.shuffled_distances(modes_a[0], modes_b[0])
    return float(heat.exact_distances(modes_a, modes_b).max()), float(by_chance.max())
