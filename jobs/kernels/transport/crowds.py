"""The targets of an edge that leads to a hub, and the distances that lead through hubs.

Only the hub's neighbours that a side path may reach sooner than a path through the hub are listed
one by one. The others are listed as their crowds, so the problem stays small.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.graphs.graph import Adjacency, arcs_of, degree
from embedgeom.jobs.kernels.graphs.hubs import Hubs
from embedgeom.jobs.kernels.graphs.paths import Search, clear, enqueue, touch
from embedgeom.jobs.kernels.simd.instructions import aligned, inlined
from embedgeom.jobs.kernels.simd.lanes import LANES, minimum, padded, read, reread, splat, write
from embedgeom.jobs.kernels.transport.ground_costs import Targets, add_target, length_to
from embedgeom.jobs.kernels.transport.neighborhoods import (
    Imbalance,
    add_far_mass,
    node_at,
    spread_near_mass,
)
from embedgeom.jobs.kernels.types import Floats, Ints


class Remainders(NamedTuple):
    """Each crowd without the members that are targets themselves."""

    weight: Ints
    offset: Floats
    first_halves: Floats
    """At `gate * LANES + lane`, for eight places at a time."""


def empty_remainders(hubs: Hubs) -> Remainders:
    first_halves = aligned(hubs.to_gate.shape[1] * LANES)
    return Remainders(hubs.crowd_weight.copy(), hubs.crowd_offset.copy(), first_halves)


@kernel
def count_targets(
    arcs: Adjacency,
    hubs: Hubs,
    owners: Ints,
    bounds: Ints,
    owned: Ints,
    exact: bool,
    room: tuple[Search, Targets, Remainders],
    counts: Ints,
) -> None:
    """Write each owner's number of targets, crowds among them."""
    search, targets, left = room
    for index, owner in enumerate(owners):
        own = owned[bounds[index] : bounds[index + 1]]
        n_listed = list_targets(arcs, hubs, search, targets, owner, own, exact)
        counts[index] = list_crowds(arcs, hubs, targets, left, own, n_listed)


@inlined
def list_targets(
    arcs: Adjacency,
    hubs: Hubs,
    search: Search,
    targets: Targets,
    owner: int,
    owned: Ints,
    exact: bool,
) -> int:
    """List the nodes that are targets of an owner's `owned` arcs, and return their number."""
    count = 0
    for arc in owned:
        other, length = arcs.neighbor[arc], arcs.length[arc]
        gate = hubs.number[other]
        if gate < 0:
            for place in range(degree(arcs, other) + 1):
                node = node_at(arcs, other, place)
                count = add_target(targets, count, node, length + length_to(arcs, other, place))
            continue
        count = add_target(targets, count, other, length)
        n_touched = _race_the_hub(arcs, hubs, search, owner, gate, exact)
        for node in search.touched[:n_touched]:
            if hubs.joined[node] >> gate & 1:
                count = add_target(targets, count, node, length + hubs.from_gate[node, gate])
        clear(search, n_touched)
    return count


@inlined
def _race_the_hub(
    arcs: Adjacency, hubs: Hubs, search: Search, owner: int, gate: int, exact: bool
) -> int:
    """Touch the owner's places, and the nodes that side paths from them reach before the hub's.

    Each place starts at minus its distance to the hub, so one search serves for all of them.
    """
    side, labels = hubs.side, search.labels
    head = tail = n_touched = hops = 0
    for place in range(degree(arcs, owner) + 1):
        node = node_at(arcs, owner, place)
        labels[node * LANES] = -hubs.to_gate[node, gate]
        tail, n_touched = enqueue(search, tail, node, 1), touch(search, n_touched, node)
    last_of_hop = tail
    while head < tail:
        if head == last_of_hop:
            hops, last_of_hop = hops + 1, tail
        node = search.queue[head & (len(search.queue) - 1)]
        head += 1
        search.fresh[node] = 0
        for arc in arcs_of(side, node):
            end, label = side.neighbor[arc], labels[node * LANES] + side.length[arc]
            if label >= hubs.radius[gate] or (hops == 3 and not exact):
                break
            # A true path that has fallen behind the hub's stays behind it.
            if label < labels[end * LANES] and (label < hubs.from_gate[end, gate] or not exact):
                labels[end * LANES] = label
                tail, n_touched = enqueue(search, tail, end, 1), touch(search, n_touched, end)
    return n_touched


@inlined
def list_crowds(
    arcs: Adjacency,
    hubs: Hubs,
    targets: Targets,
    left: Remainders,
    owned: Ints,
    n_listed: int,
) -> int:
    """Add what is left of the crowds around the `owned` arcs' hubs. Returns the new count."""
    wanted, count = 0, n_listed
    for arc in owned:
        gate = hubs.number[arcs.neighbor[arc]]
        if gate >= 0:
            wanted |= 1 << gate
    if not wanted:
        return count
    for crowd in range(len(left.weight)):
        left.weight[crowd], left.offset[crowd] = hubs.crowd_weight[crowd], hubs.crowd_offset[crowd]
    for node in targets.node[:n_listed]:
        if hubs.joined[node]:
            left.weight[hubs.crowd[node]] -= hubs.weight[node]
            left.offset[hubs.crowd[node]] -= hubs.weight[node] * hubs.offset[node]
    for crowd in range(len(left.weight)):
        if left.weight[crowd] and hubs.joined[len(hubs.number) + crowd] & wanted:
            count = add_target(targets, count, len(hubs.number) + crowd, np.inf)
    return count


@inlined
def shorten_through_hubs(
    arcs: Adjacency, hubs: Hubs, targets: Targets, left: Remainders, owner: int, n_targets: int
) -> None:
    """Lower the nodes' distances to those through hubs, and write the crowds' mean distances."""
    n_places, (n_nodes, n_gates) = degree(arcs, owner) + 1, hubs.to_gate.shape
    for first in range(0, n_places, LANES):
        for lane in range(LANES):
            source = node_at(arcs, owner, min(first + lane, n_places - 1))
            for gate in range(n_gates):
                left.first_halves[gate * LANES + lane] = hubs.to_gate[source, gate]
        for slot in range(n_targets):
            node, at, best = targets.node[slot], slot * padded(n_places) + first, splat(np.inf)
            for gate in range(n_gates):
                path = read(left.first_halves, gate * LANES) + splat(hubs.from_gate[node, gate])
                best = minimum(path, best)
            if node < n_nodes:
                best = minimum(reread(targets.distance, at), best)
            else:
                best += splat(left.offset[node - n_nodes] / left.weight[node - n_nodes])
            write(targets.distance, at, best)


@inlined
def cancel_mass_around_hub(
    arcs: Adjacency,
    hubs: Hubs,
    imbalance: Imbalance,
    left: Remainders,
    listed: Ints,
    owner: int,
    hub: int,
    alpha: float,
) -> tuple[int, int]:
    """Like `cancel_shared_mass`, for an edge to a hub whose neighbours are all in `listed`."""
    share, kept, total = spread_near_mass(arcs, imbalance, owner, hub, alpha)
    count, n_nodes = 0, len(hubs.number)
    for node in listed:
        if hubs.joined[node] >> hubs.number[hub] & 1:
            weight = hubs.weight[node] if node < n_nodes else left.weight[node - n_nodes]
            count = add_far_mass(imbalance, count, node, share * weight)
    return add_far_mass(imbalance, count, hub, kept), total
