"""Exact optimal transport on a small dense cost matrix, by the network simplex method.

Masses are integers, and costs are rounded so that their sums are exact: no error builds up.
The tree is strongly feasible (a column's arc to its parent is never empty), so it cannot cycle.
"""

import numpy as np

from embedgeom.jobs.kernels.simd.instructions import bit, inlined, words_for
from embedgeom.jobs.kernels.simd.lanes import (
    LANES,
    choose,
    gather,
    minimum,
    padded,
    read,
    reread,
    smallest,
    splat,
    write,
)
from embedgeom.jobs.kernels.transport.first_basis import adopt_basis, first_basis, set_potentials
from embedgeom.jobs.kernels.transport.tableau import Simplex, cheapest_column
from embedgeom.jobs.kernels.types import Floats, Ints

# The best arc of this many rows enters. More rows cost more time than the pivots that they save.
_PRICED_ROWS = 8

# Paths share arcs, so many cycles cost nothing but their rounding. This much of the ceiling on
# reduced costs is a few such roundings, and is not worth a pivot.
_NEGLIGIBLE = 2.0**-50

_UNBOUNDED = np.uint64(2**63)


@inlined
def least_cost(
    room: Simplex, costs: Floats, supply: Ints, demand: Ints, shape: tuple[int, int], has_hint: bool
) -> float:
    """The cost of moving all `supply` to `demand`. Both are positive, and their sums are equal.

    The longer side must be the rows. With `has_hint`, `room.parent` may be a basis to start from.
    """
    n_rows, n_columns = shape
    negligible = _NEGLIGIBLE * _round_costs(room, costs, n_rows, n_columns)
    width, n_totals = padded(n_columns), 1 + words_for(n_columns)
    if not (has_hint and adopt_basis(room, supply, demand, shape, n_totals)):
        first_basis(room, supply, demand, shape, n_totals)
    set_potentials(room, n_columns)

    first = n_optimal = 0
    while n_optimal < n_rows:
        last = min(first + _PRICED_ROWS, n_rows)
        row, reduced = _price(room, first, last, n_columns)
        n_optimal += last - first
        first = last if last < n_rows else 0
        if reduced < -negligible:
            n_optimal, column = 0, cheapest_column(room, row, width)
            # Most sets fit one word, and with that as a constant the loops over totals vanish.
            if n_totals == 2:
                _pivot(room, n_columns + row, column, reduced, width, 2)
            else:
                _pivot(room, n_columns + row, column, reduced, width, n_totals)

    total = 0.0
    for node in range(n_columns + n_rows):
        column, row = min(node, room.parent[node]), max(node, room.parent[node]) - n_columns
        # The root has no row, and no flow.
        cell = room.row_at[max(row, 0)] + room.column_at[np.uint64(column)]
        total += abs(room.totals[np.uint64(node * n_totals)]) * costs[cell]
    return total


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
