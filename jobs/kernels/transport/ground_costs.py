"""Distances from an owner's places to the *targets*: its edges' other ends and their neighbours.

In a neighbour graph of wide vectors three hops cover most nodes, so a search from each place would
cost as much as all pairs. Instead the two sides meet in the middle.

Each place starts at minus its distance to the owner. The path through the owner then bounds a
target's label alike for all places, and only paths that beat this bound are looked for. Such a
path is cut at a `middle` label: arcs before it are followed from the places, and the arcs after
it are found once for all places, by searching back from the targets.
"""

from typing import Any, NamedTuple

import numpy as np

from embedgeom.jobs.kernels.graphs.graph import Adjacency, arcs_of, degree
from embedgeom.jobs.kernels.graphs.paths import Search, clear, enqueue, offer, spread, start_lane
from embedgeom.jobs.kernels.simd.instructions import aligned, inlined
from embedgeom.jobs.kernels.simd.lanes import LANES, minimum, padded, read, splat, write
from embedgeom.jobs.kernels.transport.neighborhoods import node_at
from embedgeom.jobs.kernels.types import Floats, Ints


class Targets(NamedTuple):
    distance: Floats
    """At `slot * padded(n_places) + place`."""
    slot: Ints
    """Each node's position in `node`. Stale for a node that is no target now."""
    node: Ints
    through_owner: Floats
    """For each slot, the length of a path from the owner."""
    bound: Floats
    """For each node of `approach`, the label under which it may help a target; else -inf."""
    approach: Ints
    """The nodes that arcs after the middle lead to."""


def empty_targets(n_nodes: int, cells: int) -> Targets:
    slot, node, approach = np.zeros((3, n_nodes), np.uint32)
    bound = np.full(n_nodes, -np.inf)
    return Targets(aligned(cells), slot, node, np.empty(n_nodes), bound, approach)


@inlined
def length_to(arcs: Adjacency, center: int, place: int) -> float:
    if place == degree(arcs, center):
        return 0.0
    return float(arcs.length[arcs.start[center] + place])


@inlined
def add_target(targets: Targets, count: int, node: int, through_owner: float) -> int:
    """List a node unless it is among the first `count`. Returns the new count."""
    slot = targets.slot[node]
    if slot < count and targets.node[slot] == node:
        targets.through_owner[slot] = min(targets.through_owner[slot], through_owner)
        return count
    targets.slot[node], targets.node[count] = count, node
    targets.through_owner[count] = through_owner
    return count + 1


@inlined
def exact_distances(
    arcs: Adjacency, side: Adjacency, search: Search, targets: Targets, owner: int, n_targets: int
) -> None:
    """The shortest paths that lead through the owner, or follow only `side` arcs."""
    farthest = total = 0.0
    for length in targets.through_owner[:n_targets]:
        farthest, total = max(farthest, length), total + length
    # Any middle is right. This one leaves about two hops before it and one after.
    middle = total / n_targets / 2
    n_approach = _search_back(side, search, targets, n_targets, middle)

    n_places = degree(arcs, owner) + 1
    width = padded(n_places)
    for first in range(0, n_places, LANES):
        n_queued = 0
        for place in range(first, min(first + LANES, n_places)):
            source, head_start = node_at(arcs, owner, place), length_to(arcs, owner, place)
            n_queued = start_lane(search, n_queued, place - first, source, -head_start)
            # Until the labels are final, the table's first row holds the head starts.
            targets.distance[place] = head_start
        n_touched = spread(side, search, n_queued, 0, middle, None)

        n_queued = 0
        for index in range(n_approach - 1, -1, -1):
            node = targets.approach[index]
            arrival = _best_arrival(side, search, node, 2 * (targets.bound[node] - middle))
            n_queued = offer(search, n_queued, node, arrival, targets.bound)
        n_touched = spread(side, search, n_queued, n_touched, farthest, targets.bound)

        head_starts = read(targets.distance, first)
        for slot in range(n_targets):
            found = read(search.labels, targets.node[slot] * LANES)
            label = minimum(found, splat(targets.through_owner[slot]))
            write(targets.distance, slot * width + first, label + head_starts)
        clear(search, n_touched)
    for node in targets.approach[:n_approach]:
        targets.bound[node] = -np.inf


@inlined
def _best_arrival(arcs: Adjacency, search: Search, node: int, longest: float) -> Any:
    """In each lane, the best label on offer over the node's arcs shorter than `longest`."""
    best = splat(np.inf)
    for arc in arcs_of(arcs, node):
        if arcs.length[arc] >= longest:
            break
        there = read(search.labels, arcs.neighbor[arc] * LANES)
        best = minimum(there + splat(arcs.length[arc]), best)
    return best


@inlined
def _search_back(
    arcs: Adjacency, search: Search, targets: Targets, n_targets: int, middle: float
) -> int:
    """Fill in `bound` and `approach`, and return the number of nodes in it."""
    bound, approach = targets.bound, targets.approach
    head = tail = 0
    for slot in range(n_targets):
        node = approach[slot] = targets.node[slot]
        bound[node] = targets.through_owner[slot]
        tail = enqueue(search, tail, node, 1)
    count = n_targets
    while head < tail:
        node = search.queue[head & (len(search.queue) - 1)]
        head += 1
        search.fresh[node] = 0
        for arc in arcs_of(arcs, node):
            end, left = arcs.neighbor[arc], bound[node] - arcs.length[arc]
            if left <= middle:
                break
            if left > bound[end] and left - arcs.length[arcs.start[end]] / 2 > middle:
                if bound[end] == -np.inf:
                    approach[count] = end
                    count += 1
                bound[end] = left
                tail = enqueue(search, tail, end, 1)
    return count
