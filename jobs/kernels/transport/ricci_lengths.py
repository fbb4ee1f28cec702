"""Transport across edges of any positive lengths."""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.graphs.graph import Adjacency, degree
from embedgeom.jobs.kernels.graphs.hubs import Hubs
from embedgeom.jobs.kernels.graphs.paths import Search
from embedgeom.jobs.kernels.simd.instructions import WORD_BITS, inlined, words_for
from embedgeom.jobs.kernels.simd.lanes import padded
from embedgeom.jobs.kernels.transport.bases import MOST_ROWS, Hints, basis_bits, pack, unpack
from embedgeom.jobs.kernels.transport.crowds import (
    Remainders,
    cancel_mass_around_hub,
    list_crowds,
    list_targets,
    shorten_through_hubs,
)
from embedgeom.jobs.kernels.transport.ground_costs import Targets, exact_distances
from embedgeom.jobs.kernels.transport.neighborhoods import (
    Imbalance,
    cancel_shared_mass,
    mark_places,
    node_at,
)
from embedgeom.jobs.kernels.transport.simplex import least_cost
from embedgeom.jobs.kernels.transport.tableau import Simplex
from embedgeom.jobs.kernels.transport.three_hops import HopRoom, Hops, three_hop_distances
from embedgeom.jobs.kernels.types import Floats, Ints


class LengthsRoom(NamedTuple):
    imbalance: Imbalance
    search: Search
    targets: Targets
    simplex: Simplex
    remainders: Remainders
    hop_room: HopRoom
    place_at: Ints
    """What each place adds to a target's index in `targets.distance`."""


@kernel
def transport_by_lengths(
    arcs: Adjacency,
    hubs: Hubs,
    hops: Hops,
    owners: Ints,
    bounds: Ints,
    owned: Ints,
    alpha: float,
    exact: bool,
    is_tabled: bool,
    room: LengthsRoom,
    hints: Hints,
    cost: Floats,
    distance: Floats,
) -> None:
    """Write each edge's cost and distance. `owners[i]` has `owned[bounds[i]:bounds[i + 1]]`."""
    imbalance, _, targets, _, left, _, place_at = room
    n_written = 0
    for index, owner in enumerate(owners):
        n_places = degree(arcs, owner) + 1
        for place in range(n_places):
            place_at[place] = node_at(arcs, owner, place) * len(hubs.number) if is_tabled else place
        n_targets, stride = 0, 1
        if not is_tabled:
            own = owned[bounds[index] : bounds[index + 1]]
            n_targets = _find_distances(arcs, hubs, hops, room, owner, own, exact)
            stride = padded(n_places)

        mark_places(arcs, imbalance, owner, True)
        n_bits = 0
        for edge in range(bounds[index], bounds[index + 1]):
            other = arcs.neighbor[owned[edge]]
            distance[edge] = targets.distance[targets.slot[other] * stride + place_at[n_places - 1]]
            if hubs.number[other] < 0:
                n_far, mass = cancel_shared_mass(arcs, imbalance, owner, other, alpha)
            else:
                listed = targets.node[:n_targets]
                n_far, mass = cancel_mass_around_hub(
                    arcs, hubs, imbalance, left, listed, owner, other, alpha
                )
            # Around a hub, which nodes are listed changes with the lengths.
            is_kept = len(hints.later) > 0 and hubs.number[other] < 0
            sides = _pose(room, n_places, n_far, stride), n_far
            moved, n_bits = _solve(room, sides, hints, is_kept, owner, n_written, n_bits)
            cost[edge] = moved / mass
        mark_places(arcs, imbalance, owner, False)
        hints.n_later[index] = words_for(n_bits)
        n_written += words_for(n_bits)


@inlined
def _find_distances(
    arcs: Adjacency, hubs: Hubs, hops: Hops, room: LengthsRoom, owner: int, owned: Ints, exact: bool
) -> int:
    """Fill in `room.targets`, and return their number."""
    _, search, targets, _, left, hop_room, _ = room
    n_targets = list_targets(arcs, hubs, search, targets, owner, owned, exact)
    if exact:
        exact_distances(arcs, hubs.side, search, targets, owner, n_targets)
    else:
        three_hop_distances(arcs, hops, hop_room, targets, owner, n_targets)
    if len(hubs.radius):
        n_targets = list_crowds(arcs, hubs, targets, left, owned, n_targets)
        shorten_through_hubs(arcs, hubs, targets, left, owner, n_targets)
    return n_targets


@inlined
def _pose(room: LengthsRoom, n_places: int, n_far: int, stride: int) -> int:
    """Point the simplex at the nodes with a surplus, the longer side as rows. Returns `n_near`."""
    near_mass, far_node = room.imbalance.near_mass, room.imbalance.far_node
    n_near = 0
    for place in range(n_places):
        n_near += near_mass[place] > 0
    near_at, far_at = room.simplex.row_at, room.simplex.column_at
    if n_near < n_far:
        near_at, far_at = far_at, near_at
    near = np.uint64(0)
    for place in range(n_places):
        mass = near_mass[place]
        near_at[near], near_mass[near] = room.place_at[place], mass
        near += np.uint64(mass > 0)
    for far in range(n_far):
        far_at[far] = room.targets.slot[far_node[far]] * stride
    return n_near


@inlined
def _solve(
    room: LengthsRoom,
    sides: tuple[int, int],
    hints: Hints,
    is_kept: bool,
    owner: int,
    n_written: int,
    n_bits: int,
) -> tuple[float, int]:
    """The posed problem's cost, and the bits that the owner's bases take up with this one."""
    (n_near, n_far), simplex = sides, room.simplex
    if n_far == 0:
        return 0.0, n_bits
    supply, demand, shape = room.imbalance.near_mass, room.imbalance.far_mass, sides
    if n_near < n_far:
        supply, demand, shape = demand, supply, (n_far, n_near)
    is_kept &= shape[0] <= MOST_ROWS
    first, stop = WORD_BITS * hints.start[owner] + n_bits, WORD_BITS * hints.start[owner + 1]
    has_hint = is_kept and first + basis_bits(shape) <= stop
    if has_hint:
        unpack(hints.earlier, first, shape, simplex.parent)
    moved = least_cost(simplex, room.targets.distance, supply, demand, shape, has_hint)
    if is_kept:
        pack(simplex.parent, shape, hints.later, WORD_BITS * n_written + n_bits)
    return moved, n_bits + is_kept * basis_bits(shape)
