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
from embedgeom.jobs.kernels.types import Floats, Ints, Mask

_GROUP = 4

# A node's arcs are asked of memory this many nodes before their turn.
_AHEAD = 3


class Hops(NamedTuple):
    """Each node's arcs, and then loops of length 0, so that a path may take fewer hops.

    The loops fill whole groups of four, whose loads need not wait for each other's stores.
    """

    start: Ints
    end: Ints
    length: Floats


class HopRoom(NamedTuple):
    labels: Floats
    """For each node, its distance in each lane. Only those of `gateways` mean anything."""
    gateways: Ints
    """The nodes within one hop of a target."""
    is_gateway: Mask


def hops_of(arcs: Adjacency) -> Hops:
    start = np.concatenate([[0], np.cumsum((np.diff(arcs.start) // _GROUP + 1) * _GROUP)])
    size = start[-1] + _AHEAD
    hops = Hops(start.astype(np.uint64), np.zeros(size, np.uint32), np.zeros(size))
    _copy_arcs(arcs, hops)
    return hops


def empty_hop_room(hops: Hops) -> HopRoom:
    n_nodes = len(hops.start) - 1
    labels = aligned(n_nodes * LANES)
    labels[:] = np.inf
    return HopRoom(labels, np.empty(_GROUP * n_nodes + 1, np.uint32), np.zeros(n_nodes, np.bool_))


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
        for node in room.gateways[:n_gateways]:
            write(room.labels, node * LANES, splat(np.inf))
        for lane in range(min(LANES, n_places - first)):
            _go_two_hops(hops, room.labels[lane:], node_at(arcs, owner, first + lane))
        for slot in range(n_targets):
            best = _best_last_hop(hops, room.labels, targets.node[slot])
            write(targets.distance, slot * width + first, best)


@inlined
def _list_gateways(hops: Hops, room: HopRoom, targets: Targets, n_targets: int) -> int:
    _, gateways, is_gateway = room
    count = np.uint64(0)
    for slot in range(n_targets):
        _prefetch_hops(hops, targets.node[min(slot + _AHEAD, n_targets - 1)])
        hop, stop = hops.start[targets.node[slot]], hops.start[targets.node[slot] + 1]
        while hop < stop:
            a, b, c, d = nodes = _group(hops.end, hop)
            were_listed = is_gateway[a], is_gateway[b], is_gateway[c], is_gateway[d]
            for each in range(_GROUP):
                gateways[count], is_gateway[nodes[each]] = nodes[each], True
                count += np.uint64(not were_listed[each])
            hop += np.uint64(_GROUP)
    for node in gateways[:count]:
        is_gateway[node] = False
    return np.int64(count)  # type: ignore[return-value]


@inlined
def _go_two_hops(hops: Hops, lane: Floats, source: int) -> None:
    for first_hop in range(hops.start[source], hops.start[source + 1]):
        _prefetch_hops(hops, hops.end[first_hop + np.uint64(_AHEAD)])
        middle, so_far = hops.end[first_hop], hops.length[first_hop]
        hop, stop = hops.start[middle], hops.start[middle + 1]
        while hop < stop:
            a, b, c, d = nodes = _group(hops.end, hop)
            lengths = _group(hops.length, hop)
            before = lane[a * LANES], lane[b * LANES], lane[c * LANES], lane[d * LANES]
            for each in range(_GROUP):
                lane[nodes[each] * LANES] = min(before[each], so_far + lengths[each])
            hop += np.uint64(_GROUP)
        if middle == source:
            break


@inlined
def _best_last_hop(hops: Hops, labels: Floats, target: int) -> Any:
    best, hop, stop = splat(np.inf), hops.start[target], hops.start[target + 1]
    while hop < stop:
        nodes, lengths = _group(hops.end, hop), _group(hops.length, hop)
        for each in range(_GROUP):
            best = minimum(best, read(labels, nodes[each] * LANES) + splat(lengths[each]))
        hop += np.uint64(_GROUP)
    return best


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
