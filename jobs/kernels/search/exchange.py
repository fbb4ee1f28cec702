"""The exact neighbours that two blocks of rows, both in memory, find in each other."""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.search import tiles as tiles
from embedgeom.jobs.kernels.search.candidates import Candidates, bounds_at, empty_candidates, scan
from embedgeom.jobs.kernels.search.exact import (
    Lists,
    distance,
    empty_lists,
    insert,
    merge_lists,
    search_among,
)
from embedgeom.jobs.kernels.types import Floats, Ints


class Side(NamedTuple):
    values: Floats
    panel: tiles.Panel
    lists: Lists
    radii: Floats | float
    """How far each row looks at most. A row with a negative radius finds nothing."""


def side(
    rows: Ints, values: Floats, centre: Floats, scale: float, k: int, radii: Floats | float = np.inf
) -> Side:
    """For the rows with these rising numbers. Both sides need the same centre and scale."""
    panel = tiles.empty_panel(rows, values.shape[1])
    tiles.fill_panel(panel, 0, values, np.arange(len(rows), dtype=np.int32), centre, scale)
    return Side(values, panel, empty_lists(len(rows), k), radii)


def exchange(a: Side, b: Side, scale: float) -> None:
    """Add each side's rows to the other's lists. A row that is on both never lists itself."""
    k = a.lists.indices.shape[1]
    bounds_a, bounds_b = _bounds(a, scale), _bounds(b, scale)
    for_a, for_b = (empty_candidates(len(each), k, each) for each in (bounds_a, bounds_b))
    scan(a.panel, b.panel, for_a, for_b)
    _settle(a, b, for_a, bounds_a, scale)
    _settle(b, a, for_b, bounds_b, scale)


def links(own: Side) -> Floats:
    """One row for each listed neighbour: the row that lists it, its own, and their distance."""
    lines = np.flatnonzero(own.lists.indices[:, 0] >= 0)
    distances, indices = (each[lines] for each in own.lists)
    listed = indices >= 0
    rows = np.repeat(own.panel.rows[lines], np.count_nonzero(listed, axis=1))
    return np.column_stack([rows, indices[listed], distances[listed]])


@kernel
def add_links(lists: Lists, first: int, found: Floats) -> None:
    """Merge `links` into lists that start at row `first`."""
    for link in found:
        insert(lists.distances, lists.indices, int(link[0]) - first, link[2], int(link[1]))


def _bounds(own: Side, scale: float) -> Floats:
    return bounds_at(np.minimum(own.lists.distances[:, -1], own.radii), scale)


def _settle(own: Side, other: Side, found: Candidates, bounds: Floats, scale: float) -> None:
    # Only a list that overflowed, which lowers its bound, can have lost a neighbour.
    lines = np.flatnonzero(found.bounds[: len(bounds)] < bounds)
    before = Lists(*(each[lines] for each in own.lists))
    _add_candidates(
        own.values, own.panel.rows, other.values, other.panel.rows, found, scale, own.lists
    )
    unsure = ~((own.lists.distances[lines, -1] * scale) ** 2 < found.bounds[lines])
    if len(lines := lines[unsure]):
        own.lists.distances[lines], own.lists.indices[lines] = (each[unsure] for each in before)
        for start in range(0, len(lines), 256):
            some, k = lines[start : start + 256], own.lists.indices.shape[1]
            asking = own.values[some], own.panel.rows[some]
            fresh = search_among(*asking, other.values, other.panel.rows, k, scale)
            merge_lists(own.lists, some, fresh)


@kernel
def _add_candidates(
    values: Floats,
    rows: Ints,
    others: Floats,
    other_rows: Ints,
    found: Candidates,
    scale: float,
    lists: Lists,
) -> None:
    distances, indices = lists
    for i in range(len(rows)):
        for position in range(found.counts[i]):
            row, worst = found.rows[i, position], distances[i, -1] * scale
            if row != rows[i] and found.scores[i, position] <= min(worst * worst, found.bounds[i]):
                j = np.searchsorted(other_rows, row)
                insert(distances, indices, i, distance(values, i, others, j, scale), row)
