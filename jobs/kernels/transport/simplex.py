"""Exact optimal transport on a small dense cost matrix, by the network simplex method.

A basis is a tree whose nodes are the columns and then the rows, and whose root is a column. Each
node holds its subtree's *totals*: the net supply, which is the flow to its parent, and the set of
columns. So a pivot walks only its cycle, and shifts potentials eight at a time.

Masses are integers, and costs are rounded so that their sums are exact: no tolerance is needed.
The tree is strongly feasible (a column's arc to its parent is never empty), so it cannot cycle.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.simd.instructions import aligned, bit, inlined, lowest_bit, words_for
from embedgeom.jobs.kernels.simd.lanes import (
    LANES,
    below,
    choose,
    minimum,
    padded,
    read,
    smallest,
    splat,
    write,
)
from embedgeom.jobs.kernels.types import Floats, Ints

# The best arc of this many rows enters. More rows cost more time than the pivots that they save.
_PRICED_ROWS = 8

_UNBOUNDED = np.uint64(2**63)


class Simplex(NamedTuple):
    cost: Floats
    """At `row * padded(n_columns) + column`. The padding must be finite."""
    rounded: Floats
    potential: Floats
    """For each column; -inf in the padding. A row's follows from its parent's."""
    parent: Ints
    totals: Ints
    """From `node * n_totals`: the net supply, then the words of the set of columns."""
    spare: Ints
    """Room for two nodes' totals."""
    filled: Ints
    """The columns, in the reverse of the order in which the first basis filled them."""


def empty_simplex(side: int, cells: int) -> Simplex:
    """Room for any problem with at most `side` rows or columns and `cells` cells."""
    cost, rounded = (aligned(cells + LANES * side) for _ in range(2))
    cost[:] = 0
    parent, filled = np.empty((2, 2 * side), np.uint32)
    totals, spare = np.empty(cells // 32 + 4 * side + 1, np.int64), np.empty(side + 4, np.int64)
    return Simplex(cost, rounded, aligned(side + LANES), parent, totals, spare, filled)


@inlined
def least_cost(room: Simplex, supply: Ints, demand: Ints, n_rows: int, n_columns: int) -> float:
    """The cost of moving all `supply` to `demand`. Both are positive, and their sums are equal.

    The longer side must be the rows.
    """
    if n_rows == 0:
        return 0.0
    width, n_totals = padded(n_columns), 1 + words_for(n_columns)
    _round_costs(room, n_rows, n_columns)
    root = _first_basis(room, supply, demand, n_rows, n_columns)

    first = n_optimal = 0
    while n_optimal < n_rows:
        last = min(first + _PRICED_ROWS, n_rows)
        row, reduced = _price(room, first, last, n_columns)
        n_optimal += last - first
        first = last if last < n_rows else 0
        if reduced < 0:
            n_optimal, column = 0, _cheapest_column(room, row, width)
            # Most sets fit one word, and with that as a constant the loops over totals vanish.
            if n_totals == 2:
                _pivot(room, n_columns + row, column, reduced, width, 2)
            else:
                _pivot(room, n_columns + row, column, reduced, width, n_totals)

    total = 0.0
    for node in range(n_columns + n_rows):
        if node != root:
            column, row = min(node, room.parent[node]), max(node, room.parent[node]) - n_columns
            total += abs(room.totals[node * n_totals]) * room.cost[row * width + column]
    return total


@inlined
def _round_costs(room: Simplex, n_rows: int, n_columns: int) -> None:
    """Also set each column's potential to its mean cost, so that few rows prefer the same."""
    cost, rounded, potential, _, _, _, _ = room
    width, lowest = padded(n_columns), splat(0.0)
    for column in range(width):
        potential[column] = 0 if column < n_columns else -np.inf
    for at in range(0, width, LANES):
        padding = splat(0.0) - read(potential, at)
        for row in range(n_rows):
            lowest = minimum(padding - read(cost, row * width + at), lowest)
    # No reduced cost exceeds this, so multiples of its last place add up exactly.
    ceiling = splat(-4 * n_columns * smallest(lowest))
    for at in range(0, width, LANES):
        sums = read(potential, at)
        for row in range(n_rows):
            costs = read(cost, row * width + at) + ceiling - ceiling
            write(rounded, row * width + at, costs)
            sums += costs
        write(potential, at, sums / splat(n_rows))


@inlined
def _first_basis(room: Simplex, supply: Ints, demand: Ints, n_rows: int, n_columns: int) -> int:
    """Each row in turn fills the cheapest columns that are left. Returns the last: the root."""
    _, rounded, potential, parent, totals, _, filled = room
    width, n_totals = padded(n_columns), 1 + words_for(n_columns)
    for at in range((n_columns + n_rows) * n_totals):
        totals[at] = 0
    for column in range(n_columns):
        totals[column * n_totals] = -demand[column]
        totals[column * n_totals + 1 + (column >> 6)] = bit(column)

    n_open = n_columns
    for row in range(n_rows):
        node = n_columns + row
        totals[node * n_totals] = supply[row]
        while True:
            column = _cheapest_column(room, row, width)
            if totals[node * n_totals] + totals[column * n_totals] < 0 or n_open == 1:
                break
            _attach(room, column, node, n_totals)
            # Whole lanes are written, because a read of them would stall on a single write.
            at, lane = column & -LANES, 1 << (column & (LANES - 1))
            write(potential, at, choose(lane, splat(-np.inf), read(potential, at)))
            n_open -= 1
            filled[n_open] = column
        _attach(room, node, column, n_totals)

    root = column
    potential[root] = 0
    for column in filled[1:n_columns]:
        at, above = (parent[column] - n_columns) * width, parent[parent[column]]
        potential[column] = rounded[at + column] - rounded[at + above] + potential[above]
    return root


@inlined
def _attach(room: Simplex, child: int, parent: int, n_totals: int) -> None:
    room.parent[child] = parent
    for each in range(n_totals):
        total = room.totals[np.uint64(child * n_totals + each)]
        room.totals[np.uint64(parent * n_totals + each)] += total


@inlined
def _price(room: Simplex, first: int, last: int, n_columns: int) -> tuple[int, float]:
    """The row with the lowest reduced cost, and that cost, or 0 if none is negative."""
    _, rounded, potential, parent, _, _, _ = room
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
    lanes, groups = read(room.rounded, row * width) - read(room.potential, 0), splat(0.0)
    for at in range(LANES, width, LANES):
        reduced = read(room.rounded, row * width + at) - read(room.potential, at)
        groups, lanes = choose(below(reduced, lanes), splat(at), groups), minimum(reduced, lanes)
    lane: int = lowest_bit(~below(splat(smallest(lanes)), lanes))
    return int(smallest(choose(1 << lane, groups, splat(np.inf)))) + lane


@inlined
def _pivot(room: Simplex, row: int, column: int, reduced: float, width: int, n_totals: int) -> None:
    """Cut off the subtree under the leaving arc, and hang it by the arc between these two nodes."""
    _, _, potential, parent, totals, spare, _ = room
    apex, leaving, is_above_row = _leaving_arc(room, row, column, n_totals)
    node, other = (row, column) if is_above_row else (column, row)
    for each in range(n_totals):
        spare[each], spare[n_totals + each] = totals[np.uint64(leaving * n_totals + each)], 0

    shift = splat(-reduced if is_above_row else reduced)
    for at in range(0, width, LANES):
        moved, old = spare[np.uint64(1 + (at >> 6))] >> (at & 63), read(potential, at)
        write(potential, at, choose(moved, old + shift, old))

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
