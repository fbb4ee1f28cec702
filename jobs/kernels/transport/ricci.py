"""Ollivier-Ricci curvature of a block of edges, by exact transport and with no n x n array."""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.graphs.graph import Adjacency, has_equal_lengths
from embedgeom.jobs.kernels.graphs.paths import empty_search
from embedgeom.jobs.kernels.simd.lanes import LANES
from embedgeom.jobs.kernels.transport.exact import empty_market
from embedgeom.jobs.kernels.transport.ground_costs import empty_targets
from embedgeom.jobs.kernels.transport.max_flow import empty_network
from embedgeom.jobs.kernels.transport.neighborhoods import empty_imbalance, owned_arcs
from embedgeom.jobs.kernels.transport.ricci_hops import empty_reach, transport_by_hops
from embedgeom.jobs.kernels.transport.ricci_lengths import LengthsRoom, transport_by_lengths
from embedgeom.jobs.kernels.transport.shipments import empty_plan
from embedgeom.jobs.kernels.types import Floats, Ints


class Transports(NamedTuple):
    """For some of a graph's edges, the two distances whose ratio is the curvature."""

    edge: Ints
    cost: Floats
    """The Wasserstein distance between the two ends' measures."""
    distance: Floats
    """The shortest path between the two ends."""

    @property
    def curvature(self) -> Floats:
        return 1 - self.cost / self.distance


def edge_transports(
    arcs: Adjacency, alpha: float, exact: bool = True, block: int = 0, n_blocks: int = 1
) -> Transports:
    """Solve one of `n_blocks` blocks of edges. A node keeps `alpha` (under 1) of its mass.

    Unless `exact`, distances are those of the shortest paths of at most three hops.
    """
    by_hops = has_equal_lengths(arcs.length)
    arcs = (arcs.shortest_first() if exact and not by_hops else arcs).read_only()
    first, last = _owners_of_block(arcs, block, n_blocks)
    tail, is_owned = owned_arcs(arcs, first, last)
    tail, owned = tail[is_owned], arcs.start[first] + np.flatnonzero(is_owned)
    cost, distance = np.empty(len(owned)), arcs.length[owned]
    if len(owned) == 0:
        return Transports(arcs.edge[owned], cost, distance)
    bounds = np.flatnonzero(np.diff(tail, prepend=-1, append=-1))
    owners, others = tail[bounds[:-1]], arcs.neighbor[owned]

    # All working memory is set aside here, for the largest problem in the block.
    n_nodes, size = len(arcs.start) - 1, np.diff(arcs.start) + 1
    n_near, n_far = size[tail], size[others]
    side, cells = int(max(n_near.max(), n_far.max())), int((n_near * n_far).max())
    imbalance, plan = empty_imbalance(n_nodes, side), empty_plan(side, cells)

    if by_hops:
        reach, network = empty_reach(n_nodes, int(n_near.max())), empty_network(side, cells)
        hops_room = imbalance, reach, plan, network
        transport_by_hops(arcs, owners, bounds, others, float(alpha), hops_room, cost)
        cost *= distance
    else:
        n_targets = np.minimum(np.add.reduceat(n_far, bounds[:-1]), n_nodes)
        targets = empty_targets(n_nodes, int((n_targets * (size[owners] + LANES)).max()))
        search, market = empty_search(n_nodes), empty_market(side, cells)
        room = LengthsRoom(imbalance, search, targets, plan, market, np.empty(side, np.uint32))
        transport_by_lengths(arcs, owners, bounds, owned, float(alpha), exact, room, cost, distance)
    return Transports(arcs.edge[owned], cost, distance)


def _owners_of_block(arcs: Adjacency, block: int, n_blocks: int) -> Ints:
    """The ends of a range of nodes. An owner's work grows about as its degree squared."""
    work = np.cumsum(np.diff(arcs.start) ** 2)
    ends: Ints = np.searchsorted(work, work[-1] * np.array([block, block + 1]) // n_blocks, "right")
    return ends
