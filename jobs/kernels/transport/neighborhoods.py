"""The two measures of an edge, as the transport problem that is left once shared mass cancels.

One end *owns* each edge, and all of an owner's edges share the work of finding distances. The
owner's side of the problem is its *places*: its neighbours in order, then itself.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.graphs.graph import Adjacency, degree
from embedgeom.jobs.kernels.simd.instructions import inlined
from embedgeom.jobs.kernels.types import Ints, Mask

# The busier end owns an edge, so that most work is shared; but an owner's memory grows with the
# square of its degree, so past this degree the other end does.
_BUSIEST_OWNER = 1023

# Every mass is a whole number that a float64 holds exactly.
_TOTAL_MASS = 2.0**52


class Imbalance(NamedTuple):
    place: Ints
    """Each node's place around the current owner, or -1."""
    near_mass: Ints
    """The owner's surplus at each place."""
    far_node: Ints
    """The nodes where the other end has a surplus."""
    far_mass: Ints


def empty_imbalance(n_nodes: int, side: int) -> Imbalance:
    near_mass, far_mass = np.empty((2, side), np.int64)
    return Imbalance(np.full(n_nodes, -1, np.int32), near_mass, np.empty(side, np.uint32), far_mass)


def owned_arcs(arcs: Adjacency, first: int, last: int) -> tuple[Ints, Mask]:
    """For the arcs that leave nodes `first:last`: that node, and whether it owns the edge."""
    degrees = np.diff(arcs.start)
    rank = np.where(degrees > _BUSIEST_OWNER, -degrees, degrees)
    claim = rank * len(degrees) + np.arange(len(degrees))
    tail = np.repeat(np.arange(first, last), degrees[first:last])
    return tail, claim[tail] > claim[arcs.neighbor[arcs.start[first] : arcs.start[last]]]


@inlined
def node_at(arcs: Adjacency, center: int, place: int) -> int:
    if place == degree(arcs, center):
        return center
    return int(arcs.neighbor[arcs.start[center] + place])


@inlined
def mark_places(arcs: Adjacency, imbalance: Imbalance, owner: int, marked: bool) -> None:
    for place in range(degree(arcs, owner) + 1):
        imbalance.place[node_at(arcs, owner, place)] = place if marked else -1


@inlined
def cancel_shared_mass(
    arcs: Adjacency, imbalance: Imbalance, owner: int, other: int, alpha: float
) -> tuple[int, int, int]:
    """Fill in `imbalance`. Returns the number of far nodes, the mass to move and a measure's mass.

    Costs are a metric, so mass that both measures put on a node need not move.
    """
    place, near_mass, far_node, far_mass = imbalance
    n_near, n_far = degree(arcs, owner), degree(arcs, other)
    grain = max(1, int((1 - alpha) * _TOTAL_MASS / (n_near * n_far)))
    spread = grain * n_near * n_far
    kept = int(min(alpha / (1 - alpha) * spread + 0.5, 2.0**62))
    for index in range(n_near):
        near_mass[index] = grain * n_far
    near_mass[n_near] = kept

    count = moving = 0
    for index in range(n_far + 1):
        node = node_at(arcs, other, index)
        mass = kept if index == n_far else grain * n_near
        if place[node] >= 0:
            shared = min(mass, near_mass[place[node]])
            near_mass[place[node]] -= shared
            mass -= shared
        far_node[count], far_mass[count] = node, mass
        count += mass > 0
        moving += mass
    return count, moving, kept + spread
