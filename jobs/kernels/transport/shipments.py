"""A partial transport plan, and the step that augments it. Sets of rows are bitsets."""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.simd.instructions import bit, inlined
from embedgeom.jobs.kernels.types import Ints


class Shipments(NamedTuple):
    shipped: Ints
    """At `column * n_rows + row`. Only the cells named in `carriers` mean anything."""
    carriers: Ints
    """For each column, the set of rows that ship to it."""
    via_row: Ints
    """The row from which the current search reached each column."""
    via_column: Ints
    """The column from which the current search reached each row."""
    seen_rows: Ints


def empty_shipments(side: int, cells: int) -> Shipments:
    """Room for any problem with at most `side` rows or columns and `cells` cells."""
    return Shipments(
        shipped=np.empty(cells, np.int64),
        carriers=np.empty(cells // 64 + side + 1, np.int64),
        via_row=np.empty(side, np.uint32),
        via_column=np.empty(side, np.uint32),
        seen_rows=np.empty(side // 64 + 1, np.int64),
    )


@inlined
def augment(
    plan: Shipments, supply: Ints, demand: Ints, n_rows: int, row_words: int, source: int, sink: int
) -> bool:
    """Ship all that the search's path from row `source` to column `sink` can take.

    Returns whether the search may go on: the source has more, and no path found so far is cut.
    """
    shipped, carriers, via_row, via_column, _ = plan
    amount = min(supply[source], demand[sink])
    row = via_row[sink]
    while row != source:
        column = via_column[row]
        amount = min(amount, shipped[column * n_rows + row])
        row = via_row[column]
    supply[source] -= amount
    demand[sink] -= amount

    intact: bool = supply[source] > 0
    column = sink
    while True:
        row = via_row[column]
        cell, word = column * n_rows + row, column * row_words + (row >> 6)
        shipped[cell] = amount + shipped[cell] * ((carriers[word] >> (row & 63)) & 1)
        carriers[word] |= bit(row)
        if row == source:
            return intact
        column = via_column[row]
        shipped[column * n_rows + row] -= amount
        if shipped[column * n_rows + row] == 0:
            carriers[column * row_words + (row >> 6)] ^= bit(row)
            intact = False
