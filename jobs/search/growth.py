"""The search of a space that has only gained rows: the new ones against all, merged with the old.

The space is streamed once and never held whole, since loading it would cost more than the search.
"""

import numpy as np

from embedgeom.jobs.kernels.rows import find_in_order
from embedgeom.jobs.kernels.search import exact as exact
from embedgeom.jobs.kernels.search import exchange as exchange
from embedgeom.jobs.kernels.search.candidates import list_size
from embedgeom.jobs.kernels.search.tiles import centre_of, unit_scale
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.search.lists import Neighbors, join_lists, write_lists
from embedgeom.jobs.search.streams import pieces, store_rows
from embedgeom.jobs.spaces import Prepared
from embedgeom.jobs.steps import (
    Context,
    Layout,
    Rounds,
    Shard,
    positions_within,
    row_numbers,
    single_shard,
    split,
)
from embedgeom.schemas.records import Array, Record

_LARGEST_PANEL = 2**15
_LARGEST_PIECE = 2**13


class Growth(Record):
    earlier: Neighbors
    added: Array
    """The new rows' numbers, rising. They may stand anywhere among the old ones."""

    def old_rows(self, context: Context, block: slice) -> tuple[Ints, slice]:
        """The block's old rows, counted from its start, and their lines in the earlier result."""
        added = context.read(self.added)
        new = positions_within(added, block)
        lines = np.delete(np.arange(block.stop - block.start), added[new] - block.start)
        return lines, slice(block.start - new.start, block.stop - new.stop)

    def radii(self, context: Context, block: slice, k: int, of_new_rows: float) -> Floats:
        """How near a new row must be to enter each old row's list."""
        radii = np.full(block.stop - block.start, of_new_rows)
        lines, earlier = self.old_rows(context, block)
        radii[lines] = context.read(self.earlier.distances, earlier)[:, k - 1]
        return radii

    def lists(self, context: Context, block: slice, k: int) -> exact.Lists:
        """The earlier lists, in the space's new numbers. Those of new rows are empty."""
        lists = exact.empty_lists(block.stop - block.start, k)
        lines, earlier = self.old_rows(context, block)
        distances, indices = self.earlier.read(context, earlier, k)
        n_old_before = context.read(self.added) - row_numbers(slice(0, len(self.added)))
        shifts = np.searchsorted(n_old_before, indices, "right")
        lists.distances[lines], lists.indices[lines] = distances, indices + shifts
        return lists


class _Compared(Record):
    """What a panel of new rows and a block of the space found in each other."""

    panel: Neighbors
    links: Array
    """For each new neighbour of an old row: the two rows, and their distance."""


def find_growth(layout: Layout, space: Prepared, k: int) -> Rounds[Growth | None]:
    """None unless building on the step's earlier result is both right and quicker."""
    earlier: Neighbors | None = layout.earlier
    if earlier is None or earlier.k < k or space.n > 2 * len(earlier.indices):
        return None
    added = yield from single_shard(_added_rows, earlier, space)
    return None if added is None else Growth(earlier, added)


def grow(layout: Layout, space: Prepared, growth: Growth, k: int) -> Rounds[Neighbors]:
    size = layout.block_rows(_LARGEST_PANEL, 4 * _row_bytes(space, k))
    panels = [part for part in split(len(growth.added), size) if len(growth.added)]
    values = yield [Shard(_pick, space.values, growth.added, part) for part in panels]
    blocks = layout.blocks(space.n, -(-space.n // layout.slots), 64 * k)
    compared = yield [
        Shard(_compare, space, growth, block, part, picked, k)
        for part, picked in zip(panels, values, strict=True)
        for block in blocks
    ]
    by_panel = [compared[at : at + len(blocks)] for at in range(0, len(compared), len(blocks))]
    partial = [join_lists([each.panel for each in side]) for side in zip(*by_panel, strict=True)]
    merges = [
        Shard(_merge, space, growth, block, [found[at].links for found in by_panel], partial, k)
        for at, block in enumerate(blocks)
    ]
    return join_lists((yield merges), space.fingerprints)


def _row_bytes(space: Prepared, k: int) -> int:
    return 2 * space.values.row_bytes + 32 * list_size(k) + 160


def _added_rows(context: Context, earlier: Neighbors, space: Prepared) -> Array | None:
    """The rows that are new, if all the earlier ones are still there in the same order."""
    if earlier.fingerprints is None or space.fingerprints is None:
        return None
    added, n_found = [], 0
    for block in split(space.n, context.memory // 64):
        sought = slice(n_found, n_found + block.stop - block.start)
        hashes = context.read(space.fingerprints, block)
        old = find_in_order(context.read(earlier.fingerprints, sought), hashes)
        added.append(np.delete(row_numbers(block), old))
        n_found += len(old)
    return context.write(np.concatenate(added)) if n_found == len(earlier.fingerprints) else None


def _pick(context: Context, values: Array, added: Array, part: slice) -> Array:
    return store_rows(context, values, context.read(added, part))


def _compare(
    context: Context,
    space: Prepared,
    growth: Growth,
    block: slice,
    part: slice,
    picked: Array,
    k: int,
) -> _Compared:
    # A new row of the block wants nothing from the panel: its own panel meets every row.
    radii = growth.radii(context, block, k, -np.inf)
    values, scale = context.read(picked), unit_scale(space.magnitude)
    centre = centre_of(values, np.arange(len(values)))
    new = exchange.side(context.read(growth.added, part), values, centre, scale, k)
    links = []
    size = min(_LARGEST_PIECE, context.memory // (4 * _row_bytes(space, k)))
    for rows, values in pieces(context, space.values, block, size):
        piece = exchange.side(rows, values, centre, scale, k, radii[rows - block.start])
        exchange.exchange(new, piece, scale)
        links.append(exchange.links(piece))
    return _Compared(write_lists(context, new.lists), context.write(np.concatenate(links)))


def _merge(
    context: Context,
    space: Prepared,
    growth: Growth,
    block: slice,
    links: list[Array],
    partial: list[Neighbors],
    k: int,
) -> Neighbors:
    """Each of `partial` lists, for all the new rows, their nearest within one block."""
    lists, added = growth.lists(context, block, k), context.read(growth.added)
    for found in links:
        exchange.add_links(lists, block.start, context.read(found))
    new = positions_within(added, block)
    for each in partial:
        exact.merge_lists(lists, added[new] - block.start, each.read(context, new, k))
    return write_lists(context, lists)
