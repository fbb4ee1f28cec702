"""The neighbour graph in which points in denser regions list more neighbours."""

import numpy as np

from embedgeom.jobs.kernels.graphs.graph import Graph
from embedgeom.jobs.kernels.ties import is_constant
from embedgeom.jobs.kernels.types import Floats, Ints

Listings = tuple[Ints, Ints, Floats]
"""Who lists whom, and at what distance."""


def neighbor_counts(radii: Floats, floor: float, k_min: int, k_max: int) -> Ints:
    """How many neighbours each point lists, given its distance to the `k_max`-th.

    Points at the `floor` sit among duplicates. They count as densest, but do not set the scale.
    """
    apart = radii > floor
    density = 1 / radii[apart]
    share = np.full(len(radii), 0.5)
    if not is_constant(density):
        share[~apart] = 1
        share[apart] = (density - density.min()) / np.ptp(density)
    counts: Ints = np.rint(k_min + (k_max - k_min) * share).astype(np.int32)
    return counts


def listings(distances: Floats, indices: Ints, counts: Ints, first_row: int) -> Listings:
    """The first `counts` neighbours of each of a block of rows."""
    lines, places = np.nonzero(np.arange(indices.shape[1]) < counts[:, None])
    return lines + first_row, indices[lines, places], distances[lines, places]


def listings_with_ties(matrix_rows: Floats, counts: Ints, floor: float, first_row: int) -> Listings:
    """Like `listings`, for rows of a distance matrix: all that tie with the last are listed too."""
    lines = np.arange(len(matrix_rows))
    distances = np.maximum(matrix_rows, floor, dtype=np.float64)
    distances[lines, lines + first_row] = np.inf
    last = np.sort(distances)[lines, counts - 1]
    lines, columns = np.nonzero(distances <= last[:, None])
    return lines + first_row, columns, distances[lines, columns]


def undirected(n_nodes: int, listed: Listings) -> Graph:
    """One edge wherever either end lists the other, sorted, with source < target."""
    lister, other, distance = listed
    keys = np.minimum(lister, other).astype(np.int64) * n_nodes + np.maximum(lister, other)
    keys, first = np.unique(keys, return_index=True)
    source, target = np.divmod(keys, n_nodes)
    return Graph(n_nodes, source.astype(np.int32), target.astype(np.int32), distance[first])
