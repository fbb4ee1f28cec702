"""The approximate search: each row joins its nearest few cells, and lists the nearest of the rows
that share one with it.

Rows are shuffled to bins of neighbouring cells, each bin is searched exactly, and the lists are
shuffled back to blocks of rows and merged. No shard holds more than a bin or a block.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from embedgeom.jobs.kernels.rows import fingerprints
from embedgeom.jobs.kernels.search import cells as kernels
from embedgeom.jobs.kernels.search import exact as exact
from embedgeom.jobs.kernels.search import meetings as meetings
from embedgeom.jobs.kernels.search.exact import Lists
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.search import cells, recall, shuffle
from embedgeom.jobs.search.growth import Growth
from embedgeom.jobs.search.lists import Neighbors, join_lists, write_lists
from embedgeom.jobs.search.queries import search_on_host
from embedgeom.jobs.spaces import Prepared
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, row_numbers
from embedgeom.schemas.records import Array, Record

# What finding a row's cells and moving it costs, and then each cell that it joins, in comparisons.
_COST_OF_A_ROW, _COST_OF_A_CELL = 12_000, 1000

# Cells near the middle of a space draw more than their share of the rows.
_IMBALANCE = 1.25

_FEWEST_CELLS, MOST_CELLS = 4, 512
_LARGEST_BLOCK = 2**18
_LARGEST_BIN = 2**31


class Aim(Record):
    recall: float
    probes: int | None
    seed: int


class ApproximateNeighbors(Neighbors):
    aim: Aim | None = None
    """Lists that were made for another aim cannot be built on."""


def comparisons(n_cells: int, share: float = 1) -> float:
    """The cost of a row that joins this many cells, if this share of the pairs is compared."""
    pairs = _IMBALANCE * cells.ROWS_A_CELL * n_cells**2 / 2
    return _COST_OF_A_ROW + _COST_OF_A_CELL * n_cells + share * pairs


def least_memory(n_rows: int, width: int, k: int) -> int:
    """For the rows that train a coarse cell or all coarse cells, or for those of one cell."""
    row_bytes = 3 * 8 * width + meetings.row_bytes(k, width)
    return min(n_rows, cells.largest_sample(n_rows)) * row_bytes


def search(
    layout: Layout, space: Prepared, k: int, aim: Aim, growth: Growth | None
) -> Rounds[Neighbors | None]:
    """None if an exact search is the quicker way to the aim, or the only one."""
    n_new = space.n if growth is None else len(growth.added)
    share = 1 - (1 - n_new / space.n) ** 2
    most = sum(comparisons(m, share) < share * space.n / 2 for m in range(1, MOST_CELLS + 1))
    if not n_new or (aim.probes is None and (most < _FEWEST_CELLS or aim.recall == 1)):
        return None
    found = yield from cells.train(layout, space, aim.seed)
    if aim.probes is not None:
        joining = recall.Joining.of(min(aim.probes, len(found.centres)))
    elif widened := (yield from recall.widen(layout, space, found, k, aim.recall, most, aim.seed)):
        joining = widened
    else:
        return None
    return (yield from _search_cells(layout, space, k, found, joining, growth))


def _search_cells(
    layout: Layout,
    space: Prepared,
    k: int,
    found: cells.Cells,
    joining: recall.Joining,
    growth: Growth | None,
) -> Rounds[Neighbors]:
    n_cells, moved = joining.n_cells, _moved(space, joining.n_cells).itemsize
    row_bytes = max(moved + cells.joining_bytes(space, n_cells), 3 * _listed(k).itemsize)
    blocks = layout.blocks(space.n, min(_LARGEST_BLOCK, -(-space.n // layout.slots)), row_bytes)
    capacity = _bin_memory(layout) // (moved + meetings.row_bytes(k, space.values.shape[1]))
    bins = yield from shuffle.shuffle(
        layout,
        lambda edges: [
            Shard(_send_rows, space, rows, k, found, *joining, growth, edges) for rows in blocks
        ],
        n_items=space.n,
        n_keys=len(found.centres),
        keys_an_item=n_cells,
        capacity=capacity,
    )
    searches = [(each.keys, part) for each in bins for part in _within_memory(each, capacity)]
    starts = np.array([rows.start for rows in blocks])
    returned = yield from shuffle.shuffle(
        layout,
        lambda edges: [
            Shard(_search_bin, space, *each, n_cells, k, starts, edges) for each in searches
        ],
        n_items=space.n,
        n_keys=len(blocks),
        keys_an_item=1,
        capacity=0,
    )
    yield from shuffle.discard(bins)
    pieces = {each.keys.start: each.pieces for each in returned}
    merges = [Shard(_merge, space, b, pieces.get(at, []), k, growth) for at, b in enumerate(blocks)]
    return join_lists((yield merges))


def _bin_memory(layout: Layout) -> int:
    """Fewer bins hold fewer copies of a row, so they also use the room that keeps a whole space."""
    kept = layout.kept_memory * layout.workers // layout.slots if layout.device == "cpu" else 0
    return min(max(layout.memory, kept), _LARGEST_BIN)


def _within_memory(cells_bin: shuffle.Bin, capacity: int) -> list[list[Array]]:
    """The pieces of each shard. One cell that is too large is searched by pairs of its parts."""
    parts = cells_bin.batches(capacity // 2)
    if cells_bin.n_items <= capacity or len(parts) == 1:
        return [cells_bin.pieces]
    return [a + b for a, b in combinations(parts, 2)]


def _moved(space: Prepared, n_cells: int) -> np.dtype[Any]:
    """A row on its way to its cells. The radius is infinite unless it has a list already."""
    values = ("values", space.values.dtype, space.values.shape[1:])
    return np.dtype([("keys", "i4", (n_cells,)), ("row", "i4"), ("radius", "f8"), values])


def _listed(k: int) -> np.dtype[Any]:
    """A list on its way to its row's block."""
    return np.dtype(
        [("keys", "i4", (1,)), ("row", "i4"), ("distances", "f8", (k,)), ("indices", "i4", (k,))]
    )


def _fingerprints(context: Context, space: Prepared, block: slice) -> Ints:
    assert space.fingerprints is not None
    return context.read(space.fingerprints, block)


def _needless(hashes: Ints, radii: Floats, k: int) -> Ints:
    """Copies that need join no cell. Old copies cannot stand in for new ones: they meet fewer."""
    return kernels.surplus_copies(hashes + (radii == np.inf), k)[0]


def _send_rows(
    context: Context,
    space: Prepared,
    block: slice,
    k: int,
    found: cells.Cells,
    n_cells: int,
    n_coarse: int,
    growth: Growth | None,
    edges: Ints,
) -> shuffle.Sent:
    values = context.read(space.values, block)
    joined = cells.join(context, space, found, values, n_cells, n_coarse)
    items = np.empty(len(values), _moved(space, n_cells))
    items["keys"], items["row"], items["values"] = joined, row_numbers(block), values
    items["radius"] = np.inf if growth is None else growth.radii(context, block, k, np.inf)
    items["keys"][_needless(_fingerprints(context, space, block), items["radius"], k)] = -1
    return shuffle.send(context, items, edges)


def _search_bin(
    context: Context,
    space: Prepared,
    keys: slice,
    pieces: list[Array],
    n_cells: int,
    k: int,
    starts: Ints,
    edges: Ints,
) -> shuffle.Sent:
    rows, joined, radii, values = _load(context, pieces, _moved(space, n_cells))
    hashes, held = fingerprints(values)[0], []
    joined[_needless(hashes, radii, k)] = -1
    for own in kernels.members(joined, np.arange(keys.start, keys.stop + 1)):
        new, old = own[radii[own] == np.inf], own[radii[own] < np.inf]
        held += [(new, new), (new, old)]
    is_here = (joined >= keys.start) & (joined < keys.stop)
    order = np.argsort(joined[np.arange(len(rows)), is_here.argmax(axis=1)]).astype(np.int32)
    lists = cells.searcher(context, space).nearest(values, held, radii, order, k)
    del values
    surplus, copies = kernels.surplus_copies(hashes, k)
    lists.distances[surplus], lists.indices[surplus] = 0, copies

    items = np.empty(len(rows), _listed(k))
    items["row"], (items["distances"], items["indices"]) = rows, exact.renumbered(lists, rows)
    has_found = (lists.indices[:, 0] >= 0) & (lists.distances[:, 0] <= radii)
    items["keys"][:, 0] = np.where(has_found, np.searchsorted(starts, rows, "right") - 1, -1)
    return shuffle.send(context, items, edges)


def _load(
    context: Context, pieces: list[Array], dtype: np.dtype[Any]
) -> tuple[Ints, Ints, Floats, Floats]:
    """A bin's row numbers, which rise as its pieces' do, and their cells, radii and values."""
    names, first = ("row", "keys", "radius", "values"), 0
    rows, joined, radii, values = (np.empty(sum(map(len, pieces)), dtype[name]) for name in names)
    for piece in pieces:
        items = shuffle.receive(context, [piece], dtype)
        for name, column in zip(names, (rows, joined, radii, values), strict=True):
            column[first : first + len(items)] = items[name]
        first += len(items)
    return rows, joined, radii, values


def _merge(
    context: Context,
    space: Prepared,
    block: slice,
    pieces: Sequence[Array],
    k: int,
    growth: Growth | None,
) -> Neighbors:
    rows = row_numbers(block)
    lists = exact.empty_lists(len(rows), k) if growth is None else growth.lists(context, block, k)
    for piece in pieces:
        items = shuffle.receive(context, [piece], _listed(k))
        found = Lists(*(np.ascontiguousarray(items[name]) for name in Lists._fields))
        exact.merge_lists(lists, items["row"] - np.int32(block.start), found)
    surplus, copies = kernels.surplus_copies(_fingerprints(context, space, block), k)
    is_short = lists.indices[:, -1] < 0
    is_short[surplus] = False
    if len(short := np.flatnonzero(is_short)):
        values, scale = context.read(space.values, block)[short], unit_scale(space.magnitude)
        whole = search_on_host(context, space, slice(0, space.n), rows[short], values, scale, k)
        lists.distances[short], lists.indices[short] = whole
    # These may never have been sent, but their first copy in the block has found the earliest.
    earliest = np.sort(np.column_stack([rows[copies[:, 0]], lists.indices[copies[:, 0]]]))
    lists.distances[surplus], lists.indices[surplus] = 0, earliest[:, :k]
    return write_lists(context, lists)
