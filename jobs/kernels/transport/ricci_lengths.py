"""Transport across edges of any positive lengths."""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.graphs.graph import Adjacency, degree
from embedgeom.jobs.kernels.graphs.hubs import Hubs
from embedgeom.jobs.kernels.graphs.paths import Search
from embedgeom.jobs.kernels.simd.instructions import inlined
from embedgeom.jobs.kernels.simd.lanes import padded
from embedgeom.jobs.kernels.transport.crowds import (
    Remainders,
    cancel_mass_around_hub,
    list_crowds,
    list_targets,
    shorten_through_hubs,
)
from embedgeom.jobs.kernels.transport.ground_costs import (
    Targets,
    exact_distances,
    three_hop_distances,
)
from embedgeom.jobs.kernels.transport.neighborhoods import (
    Imbalance,
    cancel_shared_mass,
    mark_places,
)
from embedgeom.jobs.kernels.transport.simplex import Simplex, least_cost
from embedgeom.jobs.kernels.types import Floats, Ints


class LengthsRoom(NamedTuple):
    imbalance: Imbalance
    search: Search
    targets: Targets
    simplex: Simplex
    near_place: Ints
    remainders: Remainders


@kernel
def transport_by_lengths(
    arcs: Adjacency,
    hubs: Hubs,
    owners: Ints,
    bounds: Ints,
    owned: Ints,
    alpha: float,
    exact: bool,
    room: LengthsRoom,
    cost: Floats,
    distance: Floats,
) -> None:
    """Write each edge's cost and distance. `owners[i]` has `owned[bounds[i]:bounds[i + 1]]`."""
    imbalance, search, targets, _, _, left = room
    for index, owner in enumerate(owners):
        own = owned[bounds[index] : bounds[index + 1]]
        n_targets = list_targets(arcs, hubs, search, targets, owner, own, exact)
        if exact:
            exact_distances(arcs, hubs.side, search, targets, owner, n_targets)
        else:
            three_hop_distances(arcs, hubs.side, search, targets, owner, n_targets)
        if len(hubs.radius):
            n_targets = list_crowds(arcs, hubs, targets, left, own, n_targets)
            shorten_through_hubs(arcs, hubs, targets, left, owner, n_targets)
        n_places = degree(arcs, owner) + 1
        mark_places(arcs, imbalance, owner, True)
        for edge in range(bounds[index], bounds[index + 1]):
            other = arcs.neighbor[owned[edge]]
            if hubs.number[other] < 0:
                n_far, mass = cancel_shared_mass(arcs, imbalance, owner, other, alpha)
            else:
                listed = targets.node[:n_targets]
                n_far, mass = cancel_mass_around_hub(
                    arcs, hubs, imbalance, left, listed, owner, other, alpha
                )
            cost[edge] = _transport(room, n_places, n_far) / mass
            distance[edge] = targets.distance[targets.slot[other] * padded(n_places) + n_places - 1]
        mark_places(arcs, imbalance, owner, False)


@inlined
def _transport(room: LengthsRoom, n_places: int, n_far: int) -> float:
    """Copy out the costs between the nodes with a surplus, the longer side as rows, and solve."""
    imbalance, _, targets, simplex, near_place, _ = room
    _, near_mass, far_node, far_mass, _, _ = imbalance
    n_near = 0
    for place in range(n_places):
        near_place[n_near], near_mass[n_near] = place, near_mass[place]
        n_near += near_mass[n_near] > 0
    if n_near >= n_far:
        supply, demand, near_step, far_step = near_mass, far_mass, padded(n_far), 1
    else:
        supply, demand, near_step, far_step = far_mass, near_mass, 1, padded(n_near)
    for far in range(n_far):
        row = targets.slot[far_node[far]] * padded(n_places)
        for near in range(n_near):
            cell = np.uint64(near * near_step + far * far_step)
            simplex.cost[cell] = targets.distance[np.uint64(row + near_place[near])]
    return least_cost(simplex, supply, demand, max(n_near, n_far), min(n_near, n_far))
