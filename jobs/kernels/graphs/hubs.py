"""Hubs: nodes with so many edges that work done for each neighbour must not walk them all.

A path either avoids every hub, and a short search of the *side* graph finds it, or passes one, and
a table has both its halves. Neighbours of hubs whose rows of that table differ only by a constant
form a *crowd*: seen from afar, they are one node.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.graphs.graph import Adjacency, arcs_of
from embedgeom.jobs.kernels.graphs.paths import path_lengths
from embedgeom.jobs.kernels.types import Floats, Ints

# The table pays once walking the hubs would take this many steps for each edge of the graph.
_HUB_DEGREE = 256
_MOST_HUBS = 32

# Lengths this many floats apart, or 2e-13 of their size, may differ only by the order of a sum.
_ROUNDING = 2**10


class Hubs(NamedTuple):
    """Crowds are numbered after the nodes. A *gate* is one way to split a path at a hub."""

    number: Ints
    """For each node, its number among the hubs, which is also its first gate; or -1."""
    side: Adjacency
    """The arcs that touch no hub."""
    to_gate: Floats
    """For each node and gate, the length of a path's first half."""
    from_gate: Floats
    """The second half, to each node or crowd. A crowd's leaves out its members' `offset`."""
    radius: Floats
    """For each hub, the longest second half to one of its neighbours."""
    joined: Ints
    """For each node or crowd, the set of hubs that are its neighbours, as bits."""
    crowd: Ints
    """For each node that has such a neighbour, its crowd, counted from 0."""
    offset: Floats
    """For each node, its shortest second half."""
    weight: Ints
    """How many nodes each stands for."""
    crowd_weight: Ints
    crowd_offset: Floats
    """The members' offsets, summed by weight."""


def tabulate_hubs(arcs: Adjacency, hubs: Ints, weight: Ints, exact: bool) -> Hubs:
    """Unless `exact`, only paths of at most three hops count."""
    n_nodes = len(weight)
    number, joined = np.full(n_nodes, -1), np.zeros(n_nodes, np.int64)
    number[hubs] = np.arange(len(hubs))
    to_gate, from_gate = _gate_tables(arcs, hubs, exact)
    radius = np.empty(len(hubs))
    for gate, hub in enumerate(hubs):
        neighbors = arcs.neighbor[arcs.start[hub] : arcs.start[hub + 1]]
        joined[neighbors] |= 1 << gate
        radius[gate] = from_gate[neighbors, gate].max()

    members, offset = np.flatnonzero(joined), from_gate.min(axis=1, initial=np.inf)
    profiles = from_gate[members] - offset[members, None]
    rounded = (profiles.view(np.int64) + _ROUNDING // 2) // _ROUNDING
    keys = np.column_stack([joined[members], rounded])
    _, firsts, crowds = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    crowd = np.zeros(n_nodes, np.int64)
    crowd[members] = crowds
    return Hubs(
        number=number,
        side=arcs.among(number < 0),
        to_gate=to_gate,
        from_gate=np.vstack([from_gate, profiles[firsts]]),
        radius=radius,
        joined=np.concatenate([joined, joined[members[firsts]]]),
        crowd=crowd,
        offset=offset,
        weight=weight,
        crowd_weight=np.bincount(crowds, weight[members]).astype(np.int64),
        crowd_offset=np.bincount(crowds, weight[members] * offset[members]).astype(np.float64),
    )


def choose_hubs(arcs: Adjacency) -> Ints:
    """The nodes to treat as hubs. Any choice gives the same results."""
    degrees = np.diff(arcs.start)
    # A node whose neighbours make only a few pairs for each edge of the graph is cheaper to walk.
    busy = np.flatnonzero((degrees > _HUB_DEGREE) & (degrees**2 > 2 * len(arcs.edge)))
    busy = busy[np.argsort(-degrees[busy], kind="stable")[:_MOST_HUBS]]
    is_worthwhile = degrees[busy] @ degrees[busy] > _HUB_DEGREE * len(arcs.edge) / 2
    return busy if is_worthwhile else busy[:0]


def _gate_tables(arcs: Adjacency, hubs: Ints, exact: bool) -> tuple[Floats, Floats]:
    n_nodes = len(arcs.start) - 1
    if not len(hubs):
        return np.empty((n_nodes, 0)), np.empty((n_nodes, 0))
    if exact:
        paths = np.ascontiguousarray(path_lengths(arcs, hubs).T)
        return paths, paths
    within = np.full((4, n_nodes, len(hubs)), np.inf)
    within[:, hubs, np.arange(len(hubs))] = 0
    for hops in range(3):
        _add_a_hop(arcs, within[hops], within[hops + 1])
    hops_before = np.array([2, 1, 3, 0])
    return np.hstack(list(within[hops_before])), np.hstack(list(within[3 - hops_before]))


@kernel
def _add_a_hop(arcs: Adjacency, before: Floats, after: Floats) -> None:
    for node in range(len(before)):
        for arc in arcs_of(arcs, node):
            for hub in range(before.shape[1]):
                onward = before[arcs.neighbor[arc], hub] + arcs.length[arc]
                after[node, hub] = min(after[node, hub], onward)
