"""Ollivier-Ricci curvature of a block of edges, by exact transport and with no n x n array."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.graphs.graph import Adjacency, arcs_of, has_equal_lengths
from embedgeom.jobs.kernels.graphs.hubs import Hubs, choose_hubs, tabulate_hubs
from embedgeom.jobs.kernels.graphs.paths import all_path_lengths, empty_search
from embedgeom.jobs.kernels.graphs.twins import fold_twins
from embedgeom.jobs.kernels.simd.lanes import LANES
from embedgeom.jobs.kernels.transport.bases import Bases, hints_for, no_bases
from embedgeom.jobs.kernels.transport.crowds import count_targets, empty_remainders
from embedgeom.jobs.kernels.transport.ground_costs import empty_targets
from embedgeom.jobs.kernels.transport.max_flow import empty_network
from embedgeom.jobs.kernels.transport.neighborhoods import claims, empty_imbalance
from embedgeom.jobs.kernels.transport.ricci_hops import empty_reach, transport_by_hops
from embedgeom.jobs.kernels.transport.ricci_lengths import LengthsRoom, transport_by_lengths
from embedgeom.jobs.kernels.transport.shipments import empty_shipments
from embedgeom.jobs.kernels.transport.tableau import empty_simplex
from embedgeom.jobs.kernels.transport.three_hops import Hops, empty_hop_room, hops_of
from embedgeom.jobs.kernels.types import Floats, Ints, Mask

# A guess at how many of a hub's neighbours one edge lists apart from their crowds.
_LISTED_AT_A_HUB = 256

MOST_TABLED = 3000
"""Up to this many nodes, all shortest paths may be found at once and kept in a table."""


class Transports(NamedTuple):
    """For some of a graph's edges, the two distances whose ratio is the curvature."""

    edge: Ints
    cost: Floats
    """The Wasserstein distance between the two ends' measures."""
    distance: Floats
    """The shortest path between the two ends."""
    bases: Bases
    """If asked for. All the blocks' in a row are those of the whole graph."""

    @property
    def curvature(self) -> Floats:
        return 1 - self.cost / self.distance

    @staticmethod
    def concatenate(blocks: Sequence["Transports"]) -> "Transports":
        *columns, bases = zip(*blocks, strict=True)
        edge, cost, distance = map(np.concatenate, columns)
        return Transports(
            edge, cost, distance, Bases(*map(np.concatenate, zip(*bases, strict=True)))
        )


class Problems(NamedTuple):
    """A graph, ready for any block of its edges to be solved."""

    arcs: Adjacency
    """With twins folded."""
    n_neighbors: Ints
    stand_in: Ints
    hubs: Hubs
    hops: Hops
    """Empty if `exact`."""
    exact: bool
    is_tabled: bool
    """Whether a table of all paths is quicker than a search for each owner."""
    has_equal_lengths: bool
    is_owned: Mask
    """For each arc, whether its edge is solved, and by the node that the arc leaves."""
    work: Ints
    """About how many cells the transport problems have, of the nodes up to each one."""


class _Owned(NamedTuple):
    """`owners[i]` solves the edges of `arcs[bounds[i]:bounds[i + 1]]`."""

    owners: Ints
    bounds: Ints
    arcs: Ints

    def only(self, is_kept: Mask) -> "_Owned":
        counts = np.diff(self.bounds)
        bounds = np.concatenate([[0], np.cumsum(counts[is_kept])])
        return _Owned(self.owners[is_kept], bounds, self.arcs[np.repeat(is_kept, counts)])


def transport_problems(whole: Adjacency, exact: bool = True) -> Problems:
    """Unless `exact`, distances are those of the shortest paths of at most three hops."""
    is_equal = has_equal_lengths(whole.length)
    exact = exact or is_equal
    arcs, weight, stand_in = fold_twins(whole.read_only())
    n_nodes, mean_degree = len(weight), len(arcs.edge) / max(len(weight), 1)
    is_tabled = exact and not is_equal and n_nodes <= min(MOST_TABLED, 16 * mean_degree**2)
    busiest = np.empty(0, np.int64) if is_tabled else choose_hubs(arcs)
    hubs = tabulate_hubs(arcs, busiest, weight, exact)
    if not (is_equal or is_tabled) and (exact or len(busiest)):
        # Only these are sorted. The owners' places keep their order, which earlier bases rely on.
        hubs = hubs._replace(side=hubs.side.shortest_first().read_only())
    hops = hops_of(hubs.side._replace(start=hubs.side.start[:1]) if exact else hubs.side)
    size = np.diff(arcs.start) + 1
    far_size = size.copy()
    for hub in np.flatnonzero(hubs.number >= 0):
        n_crowds = np.count_nonzero(hubs.joined[len(size) :] >> hubs.number[hub] & 1)
        far_size[hub] = n_crowds + _LISTED_AT_A_HUB
    is_owned, far_cells = np.empty(len(arcs.edge), np.bool_), np.zeros_like(size)
    _own_edges(arcs, stand_in, claims(arcs, hubs), far_size, is_owned, far_cells)
    work = np.cumsum(size * far_cells)
    return Problems(
        arcs, np.diff(whole.start), stand_in, hubs, hops, exact, is_tabled, is_equal, is_owned, work
    )


@kernel
def _own_edges(
    arcs: Adjacency, stand_in: Ints, claim: Ints, far_size: Ints, is_owned: Mask, far_cells: Ints
) -> None:
    for node in range(len(claim)):
        for arc in arcs_of(arcs, node):
            other, edge = arcs.neighbor[arc], arcs.edge[arc]
            is_owned[arc] = (claim[node] > claim[other]) & (stand_in[edge] == edge)
            far_cells[node] += is_owned[arc] * far_size[other]


def edge_transports(
    problems: Problems,
    alpha: float,
    block: int = 0,
    n_blocks: int = 1,
    earlier: Bases | None = None,
    paths: Floats | None = None,
) -> Transports:
    """Solve one of `n_blocks` blocks of about equal work. A node keeps `alpha` (under 1).

    Given the `earlier` bases of the same graph with other lengths, or `no_bases`, it starts from
    those and returns its own. Blocks that are `is_tabled` may share the `paths` between all nodes.
    """
    arcs, hubs, work = problems.arcs, problems.hubs, problems.work
    shares = [int(work[-1]) * end // n_blocks for end in (block, block + 1)]
    first, last = np.searchsorted(work, shares, "right") * [block > 0, 1]
    mine = arcs.start[first] + np.flatnonzero(problems.is_owned[slice(*arcs.start[[first, last]])])
    bounds = np.searchsorted(mine, arcs.start[first : last + 1])
    owned = _Owned(np.arange(first, last), bounds, mine).only(np.diff(bounds) > 0)

    n_targets = _count_targets(problems, owned)
    by_hops = np.full(len(n_targets), problems.has_equal_lengths)
    if problems.has_equal_lengths and len(hubs.radius):
        # Counting hops is the quicker way, but it walks every hub beside the owner.
        degrees = np.diff(arcs.start)
        walked = np.zeros(len(n_targets), np.int64)
        for hub in np.flatnonzero(hubs.number >= 0):
            walked += degrees[hub] * (hubs.joined[owned.owners] >> hubs.number[hub] & 1)
        by_hops = walked < n_targets * degrees[owned.owners]

    cost, distance = np.full((2, len(problems.stand_in)), np.nan)
    n_words, words = no_bases(last - first)
    if by_hops.any():
        edge, *solved = _by_hops(problems, owned.only(by_hops), float(alpha))
        cost[edge], distance[edge] = solved
    if not by_hops.all():
        if problems.is_tabled and paths is None:
            paths = all_path_lengths(arcs)
        owned, n_targets = owned.only(~by_hops), n_targets[~by_hops]
        found = _by_lengths(problems, owned, n_targets, float(alpha), earlier, paths)
        cost[found.edge], distance[found.edge] = found.cost, found.distance
        n_words[owned.owners - first], words = found.bases
    edge = np.flatnonzero(~np.isnan(distance)[problems.stand_in])
    solved_as = problems.stand_in[edge]
    return Transports(edge, cost[solved_as], distance[solved_as], Bases(n_words, words))


def _count_targets(problems: Problems, owned: _Owned) -> Ints:
    """For each owner, its number of targets or more."""
    arcs, hubs = problems.arcs, problems.hubs
    if not len(hubs.radius):
        n_far = np.diff(arcs.start)[arcs.neighbor[owned.arcs]] + 1
        return np.minimum(np.add.reduceat(n_far, owned.bounds[:-1]), len(hubs.number))
    counts = np.empty(len(owned.owners), np.int64)
    room = (
        empty_search(len(hubs.number)),
        empty_targets(len(hubs.joined), 0),
        empty_remainders(hubs),
    )
    count_targets(arcs, hubs, *owned, problems.exact, room, counts)
    return counts


def _largest_problem(arcs: Adjacency, owned: _Owned, most_far: Ints) -> tuple[int, int]:
    """The most rows or columns, and the most cells, for which working memory is set aside."""
    size = np.diff(arcs.start) + 1
    n_near = size[owned.owners]
    n_far = np.maximum.reduceat(size[arcs.neighbor[owned.arcs]], owned.bounds[:-1])
    n_far = np.minimum(n_far, most_far)
    return int(max(n_near.max(), n_far.max())), int((n_near * n_far).max())


def _by_hops(problems: Problems, owned: _Owned, alpha: float) -> tuple[Ints, Floats, Floats]:
    arcs, n_nodes = problems.arcs, len(problems.work)
    side, cells = _largest_problem(arcs, owned, np.array(n_nodes))
    room = (
        empty_imbalance(problems.hubs.weight, problems.n_neighbors, n_nodes, side),
        empty_reach(n_nodes, int(np.diff(arcs.start)[owned.owners].max()) + 1),
        empty_shipments(side, cells),
        empty_network(side, cells),
    )
    hops, length = np.empty(len(owned.arcs)), arcs.length[owned.arcs]
    transport_by_hops(
        arcs, owned.owners, owned.bounds, arcs.neighbor[owned.arcs], alpha, room, hops
    )
    return arcs.edge[owned.arcs], hops * length, length


def _by_lengths(
    problems: Problems,
    owned: _Owned,
    n_targets: Ints,
    alpha: float,
    earlier: Bases | None,
    paths: Floats | None,
) -> Transports:
    arcs, hubs, size = problems.arcs, problems.hubs, np.diff(problems.arcs.start) + 1
    side, cells = _largest_problem(arcs, owned, n_targets)
    targets = empty_targets(len(hubs.joined), int((n_targets * (size[owned.owners] + LANES)).max()))
    if paths is not None:
        targets = targets._replace(distance=paths.ravel(), slot=np.arange(len(size), dtype="u4"))
    room = LengthsRoom(
        empty_imbalance(hubs.weight, problems.n_neighbors, len(hubs.joined), side),
        empty_search(len(size) if problems.exact or len(hubs.radius) else 0),
        targets,
        empty_simplex(side, cells),
        empty_remainders(hubs),
        empty_hop_room(problems.hops),
        np.empty(side, np.uint32),
    )
    sides = np.repeat(size[owned.owners], np.diff(owned.bounds)) + size[arcs.neighbor[owned.arcs]]
    hints = hints_for(earlier, len(size), owned.owners, sides)
    cost, distance = np.empty((2, len(owned.arcs)))
    route = problems.exact, paths is not None
    transport_by_lengths(
        arcs, hubs, problems.hops, *owned, alpha, *route, room, hints, cost, distance
    )
    return Transports(arcs.edge[owned.arcs], cost, distance, hints.kept)
