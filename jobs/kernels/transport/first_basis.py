"""Where the simplex method starts: from a basis that it is given, or else from a greedy one."""

import numpy as np

from embedgeom.jobs.kernels.simd.instructions import bit, inlined, lowest_bit
from embedgeom.jobs.kernels.simd.lanes import (
    LANES,
    below,
    choose,
    maximum,
    minimum,
    padded,
    read,
    reread,
    smallest,
    splat,
    write,
)
from embedgeom.jobs.kernels.transport.tableau import Simplex, cheapest_column
from embedgeom.jobs.kernels.types import Ints

# With fewer rows, putting them in order costs more than the pivots that it saves.
_FEWEST_ORDERED = 24


@inlined
def adopt_basis(
    room: Simplex, supply: Ints, demand: Ints, shape: tuple[int, int], n_totals: int
) -> bool:
    """Add up the totals for `room.parent`. Returns whether it is a strongly feasible tree."""
    (n_rows, n_columns), parent, totals = shape, room.parent, room.totals
    top_down, n_children = room.top_down, room.counts
    _start_totals(room, supply, demand, shape, n_totals)
    for row in range(n_rows):
        totals[np.uint64(parent[np.uint64(n_columns + row)] * n_totals)] += supply[row]
    for column in range(n_columns):
        n_children[column] = 0
    for column in range(n_columns):
        n_children[parent[parent[column]]] += parent[column] != column
    # Filled from its end, with each column once those below it have been added up.
    free = n_columns - 1
    for column in range(n_columns):
        top_down[np.uint64(free)] = column
        free -= n_children[column] == 0

    is_feasible = True
    for place in range(n_columns - 1, 0, -1):
        column = top_down[np.uint64(place)]
        if place <= free or parent[column] == column:
            return False
        is_feasible &= totals[np.uint64(column * n_totals)] < 0
        above = parent[parent[column]]
        _add_totals(room, column, parent[column], n_totals)
        _add_totals(room, column, above, n_totals)
        n_children[above] -= 1
        top_down[np.uint64(free)] = above
        free -= n_children[above] == 0
    for node in range(n_columns, n_columns + n_rows):
        is_feasible &= totals[np.uint64(node * n_totals)] >= 0
    return bool(is_feasible and free < 0 and parent[top_down[0]] == top_down[0])


@inlined
def first_basis(
    room: Simplex, supply: Ints, demand: Ints, shape: tuple[int, int], n_totals: int
) -> None:
    """Each row in turn fills the cheapest columns that are left. The last of those is the root."""
    (n_rows, n_columns), potential, totals = shape, room.potential, room.totals
    width = padded(n_columns)
    _start_totals(room, supply, demand, shape, n_totals)
    # With its mean cost as each column's potential, few rows prefer the same.
    for at in range(0, width, LANES):
        sums = splat(0.0)
        for row in range(n_rows):
            sums += read(room.rounded, row * width + at)
        is_real = (1 << min(n_columns - at, LANES)) - 1
        write(potential, at, choose(is_real, sums / splat(n_rows), splat(-np.inf)))
    _order_rows(room, n_rows, width)

    n_open = n_columns
    for row in room.order[:n_rows]:
        node = n_columns + row
        while True:
            column = cheapest_column(room, row, width)
            if totals[node * n_totals] + totals[column * n_totals] < 0 or n_open == 1:
                break
            room.parent[column] = node
            _add_totals(room, column, node, n_totals)
            # Whole lanes are written, because a read of them would stall on a single write.
            at, lane = column & -LANES, 1 << (column & (LANES - 1))
            write(potential, at, choose(lane, splat(-np.inf), reread(potential, at)))
            n_open -= 1
            room.top_down[n_open] = column
        room.parent[node] = column
        _add_totals(room, node, column, n_totals)
    room.parent[column] = room.top_down[0] = column


@inlined
def set_potentials(room: Simplex, n_columns: int) -> None:
    rounded, potential, parent, width = room.rounded, room.potential, room.parent, padded(n_columns)
    write(potential, width - LANES, splat(-np.inf))
    potential[room.top_down[0]] = 0
    for column in room.top_down[1:n_columns]:
        at, above = np.uint64((parent[column] - n_columns) * width), parent[parent[column]]
        potential[column] = rounded[at + column] - rounded[at + above] + potential[above]


@inlined
def _order_rows(room: Simplex, n_rows: int, width: int) -> None:
    """Roughly by regret: the rows that would lose most by their second choice come first.

    The last row stays last. It is usually an edge's end, whose large mass fills what is left.
    """
    regret, order, counts = room.regret, room.order, room.counts
    for row in range(n_rows):
        order[row], counts[row] = row, 0
    if n_rows < _FEWEST_ORDERED:
        return
    n_ordered, largest = n_rows - 1, 0.0
    for row in range(n_ordered):
        first = second = splat(np.inf)
        for at in range(0, width, LANES):
            reduced = read(room.rounded, row * width + at) - read(room.potential, at)
            first, second = minimum(first, reduced), minimum(second, maximum(first, reduced))
        best = smallest(first)
        lane = 1 << lowest_bit(~below(splat(best), first))
        regret[row] = np.sqrt(smallest(choose(lane, second, first)) - best)
        largest = max(largest, regret[row])
    if not 0 < largest < np.inf:
        return
    for row in range(n_ordered):
        regret[row] = (1 - regret[row] / largest) * (n_ordered - 1)
        counts[np.uint32(regret[row]) + 1] += 1
    for rank in range(n_ordered):
        counts[rank + 1] += counts[rank]
    for row in range(n_ordered):
        place = counts[np.uint32(regret[row])]
        order[place], counts[np.uint32(regret[row])] = row, place + 1


@inlined
def _start_totals(
    room: Simplex, supply: Ints, demand: Ints, shape: tuple[int, int], n_totals: int
) -> None:
    """Each node alone."""
    (n_rows, n_columns), totals = shape, room.totals
    for at in range((n_columns + n_rows) * n_totals):
        totals[at] = 0
    for column in range(n_columns):
        totals[np.uint64(column * n_totals)] = -demand[column]
        totals[np.uint64(column * n_totals + 1 + (column >> 6))] = bit(column)
    for row in range(n_rows):
        totals[np.uint64((n_columns + row) * n_totals)] = supply[row]


@inlined
def _add_totals(room: Simplex, child: int, parent: int, n_totals: int) -> None:
    for each in range(n_totals):
        total = room.totals[np.uint64(child * n_totals + each)]
        room.totals[np.uint64(parent * n_totals + each)] += total
