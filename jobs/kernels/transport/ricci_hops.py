"""Transport across edges when all lengths are 1.

Every cost is then 1, 2 or 3, and the primal-dual method needs only two maximum flows: a unit of
mass costs 1, plus 1 if the first flow leaves it behind, plus 1 if the second does too.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.graphs.graph import Adjacency, arcs_of, degree
from embedgeom.jobs.kernels.simd.instructions import bit, inlined, words_for
from embedgeom.jobs.kernels.transport.max_flow import FlowNetwork, maximize_flow
from embedgeom.jobs.kernels.transport.neighborhoods import (
    Imbalance,
    cancel_shared_mass,
    mark_places,
    node_at,
)
from embedgeom.jobs.kernels.transport.shipments import Shipments
from embedgeom.jobs.kernels.types import Floats, Ints

# Past this many far nodes, so many have the same costs that finding them saves time.
_MOST_UNMERGED = 256
_HASH_BITS = 14
_ODD = 0x2545F4914F6CDD1D


class Reach(NamedTuple):
    """For each node, the sets of the owner's places that lie within one hop and within two."""

    one_hop: Ints
    two_hops: Ints
    two_hops_owner: Ints
    """The owner for which each node's `two_hops` was last worked out."""
    row_by_hash: Ints
    """A row that may have these two sets. Stale entries do no harm."""


def empty_reach(n_nodes: int, n_places: int) -> Reach:
    one_hop, two_hops = np.zeros((2, n_nodes * (n_places // 64 + 1)), np.int64)
    return Reach(
        one_hop, two_hops, np.full(n_nodes, -1, np.int32), np.zeros(2**_HASH_BITS, np.uint32)
    )


@kernel
def transport_by_hops(
    arcs: Adjacency,
    owners: Ints,
    bounds: Ints,
    others: Ints,
    alpha: float,
    room: tuple[Imbalance, Reach, Shipments, FlowNetwork],
    cost: Floats,
) -> None:
    """Write each edge's cost. `owners[i]`'s edges lead to `others[bounds[i]:bounds[i + 1]]`."""
    imbalance, reach, _, _ = room
    for index, owner in enumerate(owners):
        words = words_for(degree(arcs, owner) + 1)
        _mark_one_hop(arcs, imbalance, reach, owner, words, True)
        for edge in range(bounds[index], bounds[index + 1]):
            n_rows, mass = cancel_shared_mass(arcs, imbalance, owner, others[edge], alpha)
            if n_rows > _MOST_UNMERGED:
                n_rows = _merge_equal_rows(arcs, imbalance, reach, owner, n_rows, words)
            moving = imbalance.far_mass[:n_rows].sum()
            row_words = words_for(n_rows)
            # Most sets fit one word, and with that as a constant the loops over words vanish.
            if row_words == words == 1:
                detours = _detours(arcs, room, owner, (n_rows, 1, 1))
            else:
                detours = _detours(arcs, room, owner, (n_rows, row_words, words))
            cost[edge] = moving / mass + detours / mass
        _mark_one_hop(arcs, imbalance, reach, owner, words, False)


@inlined
def _mark_one_hop(
    arcs: Adjacency, imbalance: Imbalance, reach: Reach, owner: int, words: int, marked: bool
) -> None:
    mark_places(arcs, imbalance, owner, marked)
    for place in range(degree(arcs, owner) + 1):
        for arc in arcs_of(arcs, node_at(arcs, owner, place)):
            reach.one_hop[arcs.neighbor[arc] * words + (place >> 6)] ^= bit(place)


@inlined
def _merge_equal_rows(
    arcs: Adjacency, imbalance: Imbalance, reach: Reach, owner: int, n_rows: int, words: int
) -> int:
    """Pool the mass of far nodes that reach the same places. Returns the new number of rows."""
    far_node, far_mass, count = imbalance.far_node, imbalance.far_mass, 0
    for row in range(n_rows):
        node, mass, mixed = far_node[row], far_mass[row], 0
        _find_two_hops(arcs, reach, owner, node, words)
        for at in range(node * words, (node + 1) * words):
            mixed = ((mixed + reach.one_hop[at]) * _ODD + reach.two_hops[at]) * _ODD
        key = (mixed >> (64 - _HASH_BITS)) & (2**_HASH_BITS - 1)
        earlier = reach.row_by_hash[key]
        if earlier < count and _reach_alike(reach, node, far_node[earlier], words):
            far_mass[earlier] += mass
        else:
            far_node[count], far_mass[count], reach.row_by_hash[key] = node, mass, count
            count += 1
    return count


@inlined
def _reach_alike(reach: Reach, a: int, b: int, words: int) -> bool:
    differences = 0
    for word in range(words):
        differences |= reach.one_hop[a * words + word] ^ reach.one_hop[b * words + word]
        differences |= reach.two_hops[a * words + word] ^ reach.two_hops[b * words + word]
    return differences == 0


@inlined
def _detours(
    arcs: Adjacency,
    room: tuple[Imbalance, Reach, Shipments, FlowNetwork],
    owner: int,
    shape: tuple[int, int, int],
) -> int:
    """The best plan's cost beyond one hop a unit. Rows are far nodes, columns places."""
    imbalance, reach, plan, network = room
    n_rows, row_words, words = shape
    n_columns = degree(arcs, owner) + 1
    for word in range(n_columns * row_words):
        plan.carriers[word] = 0
    for word in range(words):
        wanting = 0
        for column in range(64 * word, min(64 * word + 64, n_columns)):
            wanting |= bit(column) * (imbalance.near_mass[column] > 0)
        network.wanting[word] = network.columns[word] = wanting
        for row in range(n_rows):
            one_hop = reach.one_hop[imbalance.far_node[row] * words + word]
            network.allowed[row * words + word] = one_hop & wanting

    detours = 0
    for is_last in (False, True):
        left = maximize_flow(plan, network, imbalance.far_mass, imbalance.near_mass, shape)
        detours += left
        if is_last or left == 0:
            break
        # The dual step: two hops become worth taking across the cut, and no way leads back.
        for row in range(n_rows):
            if network.stuck_rows[row >> 6] & bit(row):
                node = imbalance.far_node[row]
                _find_two_hops(arcs, reach, owner, node, words)
                for word in range(words):
                    across = network.columns[word] & ~network.stuck_columns[word]
                    network.allowed[row * words + word] |= (
                        reach.two_hops[node * words + word] & across
                    )
            else:
                for word in range(words):
                    network.allowed[row * words + word] &= ~network.stuck_columns[word]
    return detours


@inlined
def _find_two_hops(arcs: Adjacency, reach: Reach, owner: int, node: int, words: int) -> None:
    if reach.two_hops_owner[node] == owner:
        return
    reach.two_hops_owner[node] = owner
    for word in range(words):
        places = 0
        for arc in arcs_of(arcs, node):
            places |= reach.one_hop[arcs.neighbor[arc] * words + word]
        reach.two_hops[node * words + word] = places
