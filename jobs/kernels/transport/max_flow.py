"""Maximum flow from rows to columns, with each row's allowed columns as a bitset.

Rows supply and columns demand. Masses are integers, so it ends exactly, with no tolerance.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.simd.instructions import bit, inlined, lowest_bit, without_lowest_bit
from embedgeom.jobs.kernels.transport.shipments import Shipments, augment
from embedgeom.jobs.kernels.types import Ints


class FlowNetwork(NamedTuple):
    allowed: Ints
    """For each row, the set of columns it may ship to."""
    columns: Ints
    """The columns that had demand at the start."""
    wanting: Ints
    """The columns that have demand left."""
    stuck_rows: Ints
    """With `stuck_columns`, all that leftover supply can reach: one side of a minimum cut."""
    stuck_columns: Ints
    seen_columns: Ints
    queue: Ints


def empty_network(side: int, cells: int) -> FlowNetwork:
    columns, wanting, stuck_rows, stuck_columns, seen = np.empty((5, side // 64 + 1), np.int64)
    allowed = np.empty(cells // 64 + side + 1, np.int64)
    queue = np.empty(side, np.uint32)
    return FlowNetwork(allowed, columns, wanting, stuck_rows, stuck_columns, seen, queue)


@inlined
def maximize_flow(
    plan: Shipments, network: FlowNetwork, supply: Ints, demand: Ints, shape: tuple[int, int, int]
) -> int:
    """Extend `plan` to a maximum flow, and return the supply that is left.

    `shape` is the number of rows, and the words in a set of rows and in a set of columns.
    """
    n_rows, row_words, column_words = shape
    for word in range(row_words):
        network.stuck_rows[word] = 0
    for word in range(column_words):
        network.stuck_columns[word] = 0
    for row in range(n_rows):
        if supply[row] > 0:
            _ship_through(plan, network, supply, demand, shape, row, row)
    left = 0
    for row in range(n_rows):
        while supply[row] > 0 and not network.stuck_rows[row >> 6] & bit(row):
            _search(plan, network, supply, demand, shape, row)
        left += supply[row]
    return left


@inlined
def _ship_through(
    plan: Shipments,
    network: FlowNetwork,
    supply: Ints,
    demand: Ints,
    shape: tuple[int, int, int],
    source: int,
    row: int,
) -> bool:
    """Serve the wanting columns of `row` from `source`. Returns whether the search may go on."""
    n_rows, row_words, column_words = shape
    for word in range(column_words):
        columns = network.allowed[row * column_words + word] & network.wanting[word]
        while columns:
            column = 64 * word + lowest_bit(columns)
            columns = without_lowest_bit(columns)
            plan.via_row[column] = row
            intact = augment(plan, supply, demand, n_rows, row_words, source, column)
            network.wanting[word] ^= bit(column) * (demand[column] == 0)
            if not intact:
                return False
    return True


@inlined
def _search(
    plan: Shipments,
    network: FlowNetwork,
    supply: Ints,
    demand: Ints,
    shape: tuple[int, int, int],
    source: int,
) -> None:
    """Search breadth first from `source`, shipping until a path is cut or all is seen."""
    row_words, column_words = shape[1:]
    allowed, _, _, stuck_rows, stuck_columns, seen_columns, queue = network
    _copy(stuck_rows, plan.seen_rows, row_words)
    _copy(stuck_columns, seen_columns, column_words)
    plan.seen_rows[source >> 6] |= bit(source)
    queue[0] = source
    head, tail = 0, 1
    while head < tail:
        row = queue[head]
        head += 1
        for word in range(column_words):
            columns = allowed[row * column_words + word] & ~seen_columns[word]
            seen_columns[word] |= columns
            while columns:
                column = 64 * word + lowest_bit(columns)
                columns = without_lowest_bit(columns)
                plan.via_row[column] = row
                for row_word in range(row_words):
                    rows = plan.carriers[column * row_words + row_word] & ~plan.seen_rows[row_word]
                    plan.seen_rows[row_word] |= rows
                    while rows:
                        carrier = 64 * row_word + lowest_bit(rows)
                        rows = without_lowest_bit(rows)
                        plan.via_column[carrier] = column
                        if not _ship_through(plan, network, supply, demand, shape, source, carrier):
                            return
                        queue[tail] = carrier
                        tail += 1
    # Nothing seen leads to a wanting column, so later searches skip it all.
    _copy(plan.seen_rows, stuck_rows, row_words)
    _copy(seen_columns, stuck_columns, column_words)


@inlined
def _copy(source: Ints, destination: Ints, words: int) -> None:
    for word in range(words):
        destination[word] = source[word]
