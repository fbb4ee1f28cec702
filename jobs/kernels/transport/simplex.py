"""Exact optimal transport on a small dense cost matrix, by the network simplex method.

A basis is a tree whose nodes are the columns and then the rows, and whose root is a column. Each
node holds its subtree's *totals*: the net supply, which is the flow to its parent, and the set of
columns. So a pivot walks only its cycle, and shifts potentials eight at a time.

Masses are integers, and costs are rounded so that their sums are exact: no error builds up.
The tree is strongly feasible (a column's arc to its parent is never empty), so it cannot cycle.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.simd.instructions import aligned, bit, inlined, lowest_bit, words_for
from embedgeom.jobs.kernels.simd.lanes import (
    LANES,
    below,
    choose,
    gather,
    maximum,
    minimum,
    padded,
    read,
    reread,
    smallest,
    splat,
    write,
)
from embedgeom.jobs.kernels.types import Floats, Ints

# The best arc of this many rows enters. More rows cost more time than the pivots that they save.
_PRICED_ROWS = 8

# With fewer rows, putting them in order costs more than the pivots that it saves.
_FEWEST_ORDERED = 24

# Paths share arcs, so many cycles cost nothing but their rounding. This much of the ceiling on
# reduced costs is a few such roundings, and is not worth a pivot.
_NEGLIGIBLE = 2.0**-50

_UNBOUNDED = np.uint64(2**63)


class Simplex(NamedTuple):
    row_at: Ints
    column_at: Ints
    """The caller's part: a cell's cost is `costs[row_at[row] + column_at[column]]`."""
    rounded: Floats
    """At `row * padded(n_columns) + column`."""
    potential: Floats
    """For each column; -inf in the padding. A row's follows from its parent's."""
    parent: Ints
    """The root is its own."""
    totals: Ints
    """From `node * n_totals`: the net supply, then the words of the set of columns."""
    spare: Ints
    """Room for two nodes' totals."""
    top_down: Ints
    """The columns of the first basis, each after those above it."""
    counts: Ints
    regret: Floats
    order: Ints


def empty_simplex(side: int, cells: int) -> Simplex:
    """Room for any problem with at most `side` rows or columns and `cells` cells."""
    row_at, column_at, parent, top_down, counts, order = np.empty((6, 2 * side + LANES), np.uint32)
    rounded, potential, regret = map(aligned, (cells + LANES * side, side + LANES, side))
    totals, spare = np.empty(cells // 32 + 4 * side + 1, np.int64), np.empty(side + 4, np.int64)
    return Simplex(
        row_at,
        column_at,
        rounded,
        potential,
        parent,
        totals,
        spare,
        top_down,
        counts,
        regret,
        order,
    )


@inlined
def least_cost(
    room: Simplex, costs: Floats, supply: Ints, demand: Ints, shape: tuple[int, int], has_hint: bool
) -> float:
    """The cost of moving all `supply` to `demand`. Both are positive, and their sums are equal.

    The longer side must be the rows. With `has_hint`, `room.parent` may be a basis to start from.
    """
    n_rows, n_columns = shape
    negligible = _NEGLIGIBLE * _round_costs(room, costs, n_rows, n_columns)
    n_totals = 1 + words_for(n_columns)
    # Most sets fit one word, and with that as a constant the loops over totals vanish.
    if n_totals == 2:
        _optimize(room, supply, demand, shape, has_hint, negligible, 2)
    else:
        _optimize(room, supply, demand, shape, has_hint, negligible, n_totals)

    total = 0.0
    for node in range(n_columns + n_rows):
        column, row = min(node, room.parent[node]), max(node, room.parent[node]) - n_columns
        # The root has no row, and no flow.
        cell = room.row_at[max(row, 0)] + room.column_at[np.uint64(column)]
        total += abs(room.totals[np.uint64(node * n_totals)]) * costs[cell]
    return total


@inlined
def _optimize(
    room: Simplex,
    supply: Ints,
    demand: Ints,
    shape: tuple[int, int],
    has_hint: bool,
    negligible: float,
    n_totals: int,
) -> None:
    n_rows, n_columns = shape
    width = padded(n_columns)
    if not (has_hint and _adopt_basis(room, supply, demand, shape, n_totals)):
        _first_basis(room, supply, demand, shape, n_totals)
    _set_potentials(room, n_columns)

    first = n_optimal = 0
    while n_optimal < n_rows:
        last = min(first + _PRICED_ROWS, n_rows)
        row, reduced = _price(room, first, last, n_columns)
        n_optimal += last - first
        first = last if last < n_rows else 0
        if reduced < -negligible:
            n_optimal, column = 0, _cheapest_column(room, row, width)
            _pivot(room, n_columns + row, column, reduced, width, n_totals)


@inlined
def _round_costs(room: Simplex, costs: Floats, n_rows: int, n_columns: int) -> float:
    """Returns a ceiling on reduced costs. Multiples of its last place add up exactly."""
    width, lowest = padded(n_columns), splat(0.0)
    for column in range(n_columns, width):
        room.column_at[column] = room.column_at[0]
    for at in range(0, width, LANES):
        columns = read(room.column_at, at)
        for row in range(n_rows):
            lanes = gather(costs, room.row_at[row], columns)
            write(room.rounded, row * width + at, lanes)
            lowest = minimum(lowest, splat(0.0) - lanes)
    ceiling: float = -4 * n_columns * smallest(lowest)
    for at in range(0, n_rows * width, LANES):
        write(room.rounded, at, read(room.rounded, at) + splat(ceiling) - splat(ceiling))
    return ceiling


@inlined
def _start_totals(
    room: Simplex, supply: Ints, demand: Ints, shape: tuple[int, int], n_totals: int
) -> None:
    """Each node alone."""
    (n_rows, n_columns), totals = shape, room.totals
    for column in range(n_columns):
        totals[np.uint64(column * n_totals)] = -demand[column]
        for word in range(n_totals - 1):
            totals[np.uint64(column * n_totals + 1 + word)] = bit(column) * (word == column >> 6)
    for row in range(n_rows):
        for each in range(n_totals):
            totals[np.uint64((n_columns + row) * n_totals + each)] = supply[row] * (each == 0)


@inlined
def _adopt_basis(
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
def _first_basis(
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
    for place in range(n_rows):
        row = np.int64(room.order[place])
        node = n_columns + row
        while True:
            column = _cheapest_column(room, row, width)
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
        rank = np.uint32(regret[row])
        order[counts[rank]] = row
        counts[rank] += 1


@inlined
def _set_potentials(room: Simplex, n_columns: int) -> None:
    rounded, potential, parent, width = room.rounded, room.potential, room.parent, padded(n_columns)
    write(potential, width - LANES, splat(-np.inf))
    potential[room.top_down[0]] = 0
    for column in room.top_down[1:n_columns]:
        at, above = np.uint64((parent[column] - n_columns) * width), parent[parent[column]]
        potential[column] = rounded[at + column] - rounded[at + above] + potential[above]


@inlined
def _add_totals(room: Simplex, child: int, parent: int, n_totals: int) -> None:
    for each in range(n_totals):
        total = room.totals[np.uint64(child * n_totals + each)]
        room.totals[np.uint64(parent * n_totals + each)] += total


@inlined
def _price(room: Simplex, first: int, last: int, n_columns: int) -> tuple[int, float]:
    """The row with the lowest reduced cost, and that cost, or 0 if none is negative."""
    rounded, potential, parent = room.rounded, room.potential, room.parent
    width, chosen, best = padded(n_columns), first, 0.0
    for row in range(first, last):
        lanes = read(rounded, row * width) - read(potential, 0)
        for at in range(LANES, width, LANES):
            lanes = minimum(read(rounded, row * width + at) - read(potential, at), lanes)
        above = parent[np.uint64(n_columns + row)]
        reduced = smallest(lanes) - (rounded[np.uint64(row * width + above)] - potential[above])
        chosen, best = row if reduced < best else chosen, min(best, reduced)
    return chosen, best


@inlined
def _cheapest_column(room: Simplex, row: int, width: int) -> int:
    lanes = read(room.rounded, row * width) - read(room.potential, 0)
    if width == LANES:
        return int(lowest_bit(~below(splat(smallest(lanes)), lanes)))
    for at in range(LANES, width, LANES):
        lanes = minimum(lanes, read(room.rounded, row * width + at) - read(room.potential, at))
    lowest, column = splat(smallest(lanes)), 0
    for at in range(width - LANES, -1, -LANES):
        reduced = read(room.rounded, row * width + at) - read(room.potential, at)
        lane = lowest_bit(~below(lowest, reduced))
        column = at + lane if lane < LANES else column
    return column


@inlined
def _pivot(room: Simplex, row: int, column: int, reduced: float, width: int, n_totals: int) -> None:
    """Cut off the subtree under the leaving arc, and hang it by the arc between these two nodes."""
    potential, parent, totals, spare = room.potential, room.parent, room.totals, room.spare
    apex, leaving, is_above_row = _leaving_arc(room, row, column, n_totals)
    node, other = (row, column) if is_above_row else (column, row)
    for each in range(n_totals):
        spare[each], spare[n_totals + each] = totals[np.uint64(leaving * n_totals + each)], 0

    shift = splat(-reduced if is_above_row else reduced)
    for at in range(0, width, LANES):
        moved = spare[np.uint64(1 + (at >> 6))] >> (at & 63)
        write(potential, at, choose(moved, read(potential, at) + shift, reread(potential, at)))

    # Up to the leaving arc, each node becomes its child's child, and holds all that it did not.
    child = other
    while child != leaving:
        for each in range(n_totals):
            own, last = np.uint64(node * n_totals + each), n_totals + each
            totals[own], spare[last] = spare[each] - spare[last], totals[own]
        above, parent[np.uint64(node)] = parent[np.uint64(node)], child
        child, node = node, above
    _add_on_path(room, node, apex, -1, n_totals)
    _add_on_path(room, other, apex, 1, n_totals)


@inlined
def _leaving_arc(room: Simplex, row: int, column: int, n_totals: int) -> tuple[int, int, bool]:
    """The cycle's top, the node whose arc empties first, and whether that is on the row's side.

    Rows' arcs lose flow on the row's side, and columns' on the other; as unsigned numbers the rest
    are huge. Ties go to the highest column or else the lowest row, to stay strongly feasible.
    """
    parent, totals = room.parent, room.totals
    apex, leaving_row, row_flow = row, row, _UNBOUNDED
    while not totals[np.uint64(apex * n_totals + 1 + (column >> 6))] & bit(column):
        flow = np.uint64(totals[np.uint64(apex * n_totals)])
        leaving_row, row_flow = apex if flow < row_flow else leaving_row, min(row_flow, flow)
        apex = parent[np.uint64(apex)]
    node, leaving_column, column_flow = column, column, _UNBOUNDED
    while node != apex:
        flow = np.uint64(-totals[np.uint64(node * n_totals)] - 1)
        leaving_column = node if flow <= column_flow else leaving_column
        node, column_flow = parent[np.uint64(node)], min(column_flow, flow)
    is_above_row = bool(row_flow <= column_flow)
    return apex, leaving_row if is_above_row else leaving_column, is_above_row


@inlined
def _add_on_path(room: Simplex, node: int, apex: int, sign: int, n_totals: int) -> None:
    while node != apex:
        for each in range(n_totals):
            room.totals[np.uint64(node * n_totals + each)] += sign * room.spare[each]
        node = room.parent[np.uint64(node)]
