"""The network simplex method's working memory.

A basis is a tree whose nodes are the columns and then the rows, and whose root is a column. Each
node holds its subtree's *totals*: the net supply, which is the flow to its parent, and the set of
columns. So a pivot walks only its cycle, and shifts potentials eight at a time.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.simd.instructions import aligned, inlined, lowest_bit
from embedgeom.jobs.kernels.simd.lanes import (
    LANES,
    below,
    minimum,
    read,
    smallest,
    splat,
)
from embedgeom.jobs.kernels.types import Floats, Ints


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
    """The rows, in the order in which a fresh start takes them."""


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
def cheapest_column(room: Simplex, row: int, width: int) -> int:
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
