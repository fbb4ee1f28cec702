"""Distances from an owner's places to its targets, over paths of at most three hops.

Two hops lead out from eight places at a time, one in each lane, and one leads back from each
target. Nothing is pruned: in a neighbour graph most such paths are short enough to matter, and a
test would cost as much as following one.
"""

from typing import Any, NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.graphs.graph import Adjacency, arcs_of, degree
from embedgeom.jobs.kernels.simd.instructions import aligned, inlined
from embedgeom.jobs.kernels.simd.lanes import LANES, minimum, padded, prefetch, read, splat, write
from embedgeom.jobs.kernels.transport.ground_costs import Targets
from embedgeom.jobs.kernels.transport.neighborhoods import node_at
from embedgeom.jobs.kernels.types import Floats, Ints

_GROUP = 4

# A node's arcs are asked of memory this many nodes before their turn.
_AHEAD = 3

# With only one set of labels for all that are no gateways, each store would wait for the last.
_N_SHARED = 32


class Hops(NamedTuple):
    """Each node's arcs, and then loops of length 0, so that a path may take fewer hops.

    The loops fill whole groups of four, whose loads need not wait for each other's stores.
    """

    start: Ints
    end: Ints
    length: Floats


class HopRoom(NamedTuple):
    """A *gateway* is a node within one hop of a target. Only gateways get labels of their own."""

    labels: Floats
    label_at: Ints
    """For each node, where its eight labels are. The others share the first few, unread."""
    gateways: Ints
    last_hops: Ints
    """`label_at` for the ends of each target's hops in turn."""


def hops_of(arcs: Adjacency) -> Hops:
    start = np.concatenate([[0], np.cumsum((np.diff(arcs.start) // _GROUP + 1) * _GROUP)])
    size = start[-1] + _AHEAD
    hops = Hops(start.astype(np.uint64), np.zeros(size, np.uint32), np.zeros(size))
    _copy_arcs(arcs, hops)
    return hops


def empty_hop_room(hops: Hops) -> HopRoom:
    n_nodes = len(hops.start) - 1
    # Each of a target's loops may list it again.
    labels = aligned((_N_SHARED + _GROUP * n_nodes) * LANES)
    labels[: _N_SHARED * LANES] = np.inf
    label_at = np.arange(n_nodes, dtype=np.uint32) % _N_SHARED * LANES
    gateways = np.empty(_GROUP * n_nodes + 1, np.uint32)
    return HopRoom(labels, label_at, gateways, np.empty_like(hops.end))


@kernel
def _copy_arcs(arcs: Adjacency, hops: Hops) -> None:
    for node in range(len(hops.start) - 1):
        hop = hops.start[node]
        for arc in arcs_of(arcs, node):
            hops.end[hop], hops.length[hop] = arcs.neighbor[arc], arcs.length[arc]
            hop += np.uint64(1)
        for loop in range(hop, hops.start[node + 1]):
            hops.end[loop] = node


@inlined
def three_hop_distances(
    arcs: Adjacency, hops: Hops, room: HopRoom, targets: Targets, owner: int, n_targets: int
) -> None:
    """The shortest paths of at most three `hops`."""
    n_gateways = _list_gateways(hops, room, targets, n_targets)
    n_places = degree(arcs, owner) + 1
    width = padded(n_places)
    for first in range(0, n_places, LANES):
        for gateway in range(n_gateways):
            write(room.labels, (_N_SHARED + gateway) * LANES, splat(np.inf))
        for lane in range(min(LANES, n_places - first)):
            source = node_at(arcs, owner, first + lane)
            _go_two_hops(hops, room.label_at, room.labels[lane:], source)
        listed = np.uint64(0)
        for slot in range(n_targets):
            node, best = targets.node[slot], splat(np.inf)
            hop, stop = hops.start[node], hops.start[node + 1]
            while hop < stop:
                at, lengths = _group(room.last_hops, listed), _group(hops.length, hop)
                for each in range(_GROUP):
                    best = minimum(best, read(room.labels, at[each]) + splat(lengths[each]))
                hop, listed = hop + np.uint64(_GROUP), listed + np.uint64(_GROUP)
            write(targets.distance, slot * width + first, best)
    for node in room.gateways[:n_gateways]:
        room.label_at[node] = node % _N_SHARED * LANES


@inlined
def _list_gateways(hops: Hops, room: HopRoom, targets: Targets, n_targets: int) -> int:
    _, label_at, gateways, last_hops = room
    count = listed = 0
    for slot in range(n_targets):
        _prefetch_hops(hops, targets.node[min(slot + _AHEAD, n_targets - 1)])
        hop, stop = hops.start[targets.node[slot]], hops.start[targets.node[slot] + 1]
        while hop < stop:
            a, b, c, d = nodes = _group(hops.end, hop)
            before = label_at[a], label_at[b], label_at[c], label_at[d]
            for each in range(_GROUP):
                is_new = before[each] < _N_SHARED * LANES
                at = max(before[each], is_new * (_N_SHARED + count) * LANES)
                label_at[nodes[each]] = last_hops[np.uint64(listed + each)] = at
                gateways[np.uint64(count)] = nodes[each]
                count += is_new
            hop, listed = hop + np.uint64(_GROUP), listed + _GROUP
    return count


@inlined
def _go_two_hops(hops: Hops, label_at: Ints, lane: Floats, source: int) -> None:
    for first_hop in range(hops.start[source], hops.start[source + 1]):
        _prefetch_hops(hops, hops.end[first_hop + np.uint64(_AHEAD)])
        middle, so_far = hops.end[first_hop], hops.length[first_hop]
        hop, stop = hops.start[middle], hops.start[middle + 1]
        while hop < stop:
            a, b, c, d = _group(hops.end, hop)
            a, b, c, d = at = label_at[a], label_at[b], label_at[c], label_at[d]
            before, lengths = (lane[a], lane[b], lane[c], lane[d]), _group(hops.length, hop)
            for each in range(_GROUP):
                lane[at[each]] = min(before[each], so_far + lengths[each])
            hop += np.uint64(_GROUP)
        if middle == source:
            break


@inlined
def _group(values: Any, at: np.uint64) -> tuple[Any, Any, Any, Any]:
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    return values[at], values[at + one], values[at + two], values[at + three]


@inlined
def _prefetch_hops(hops: Hops, node: int) -> None:
    first = np.int64(hops.start[node])
    for line in range(2):
        prefetch(hops.end, first + 16 * line)
    for line in range(3):
        prefetch(hops.length, first + 8 * line)
