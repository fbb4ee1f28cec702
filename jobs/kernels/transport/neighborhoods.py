"""The two measures of an edge, as the transport problem that is left once shared mass cancels.

One end *owns* each edge, and all of an owner's edges share the work of finding distances. The
owner's side of the problem is its *places*: its neighbours in order, then itself.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.graphs.graph import Adjacency, arcs_of, degree
from embedgeom.jobs.kernels.graphs.hubs import Hubs
from embedgeom.jobs.kernels.simd.instructions import inlined
from embedgeom.jobs.kernels.types import Ints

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
    weight: Ints
    """How many twins each node stands for."""
    n_neighbors: Ints
    """Each node's degree, with all those twins counted."""


def empty_imbalance(weight: Ints, n_neighbors: Ints, n_targets: int, side: int) -> Imbalance:
    place, far_node = np.full(n_targets, -1, np.int32), np.empty(side, np.uint32)
    near_mass, far_mass = np.empty((2, side), np.int64)
    return Imbalance(place, near_mass, far_node, far_mass, weight, n_neighbors)


def claims(arcs: Adjacency, hubs: Hubs) -> Ints:
    """A different number for each node. Of an edge's ends, the one with the higher owns it."""
    degrees = np.diff(arcs.start)
    # Only a hub's neighbours are given the means to avoid walking it.
    rank = degrees + _BUSIEST_OWNER * (hubs.joined[: len(degrees)] != 0)
    rank = np.where((degrees > _BUSIEST_OWNER) | (hubs.number >= 0), -degrees, rank)
    claim: Ints = rank * len(degrees) + np.arange(len(degrees))
    return claim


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
) -> tuple[int, int]:
    """Fill in `imbalance`. Returns the number of far nodes, and a measure's whole mass.

    Costs are a metric, so mass that both measures put on a node need not move.
    """
    share, kept, total = spread_near_mass(arcs, imbalance, owner, other, alpha)
    count = 0
    for arc in arcs_of(arcs, other):
        node = arcs.neighbor[arc]
        count = add_far_mass(imbalance, count, node, share * imbalance.weight[node])
    return add_far_mass(imbalance, count, other, kept), total


@inlined
def spread_near_mass(
    arcs: Adjacency, imbalance: Imbalance, owner: int, other: int, alpha: float
) -> tuple[int, int, int]:
    """Write the owner's measure. Returns the other's mass on a neighbour, on itself and in all."""
    n_near, n_far = imbalance.n_neighbors[owner], imbalance.n_neighbors[other]
    grain = max(1, int((1 - alpha) * _TOTAL_MASS / (n_near * n_far)))
    spread = grain * n_near * n_far
    kept = int(min(alpha / (1 - alpha) * spread + 0.5, 2.0**62))
    for place, arc in enumerate(arcs_of(arcs, owner)):
        imbalance.near_mass[place] = grain * n_far * imbalance.weight[arcs.neighbor[arc]]
    imbalance.near_mass[degree(arcs, owner)] = kept
    return grain * n_near, kept, kept + spread


@inlined
def add_far_mass(imbalance: Imbalance, count: int, node: int, mass: int) -> int:
    """List what the owner's own mass at `node` leaves of `mass`. Returns the new count."""
    place = imbalance.place[node]
    if place >= 0:
        shared = min(mass, imbalance.near_mass[place])
        imbalance.near_mass[place] -= shared
        mass -= shared
    imbalance.far_node[count], imbalance.far_mass[count] = node, mass
    return count + (mass > 0)
