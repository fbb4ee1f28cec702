"""The search of a space that has only gained rows: the new ones against all, merged with the old.

The space is streamed once and never held whole, since loading it would cost more than the search.
"""

from collections.abc import Iterator

import numpy as np

from embedgeom.jobs.kernels.rows import find_in_order
from embedgeom.jobs.kernels.search import exact as exact
from embedgeom.jobs.kernels.search import exchange as exchange
from embedgeom.jobs.kernels.search.candidates import list_size
from embedgeom.jobs.kernels.search.tiles import centre_of, unit_scale
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.search.lists import Neighbors, join_lists, write_lists
from embedgeom.jobs.spaces import Prepared
from embedgeom.jobs.steps import (
    Context,
    Layout,
    Rounds,
    Shard,
    overlap,
    single_shard,
    split,
)
from embedgeom.jobs.units import pick
from embedgeom.schemas.records import Array, Record

_LARGEST_PANEL = 2**15
_LARGEST_PIECE = 2**13


class Growth(Record):
    earlier: Neighbors
    added: Ints
    """The new rows' numbers, rising. They may stand anywhere among the old ones."""

    def old_rows(self, block: slice) -> tuple[Ints, slice]:
        """The block's old rows, counted from its start, and their lines in the earlier result."""
        before, within = np.searchsorted(self.added, [block.start, block.stop])
        lines = np.delete(
            np.arange(block.stop - block.start), self.added[before:within] - block.start
        )
        return lines, slice(block.start - int(before), block.stop - int(within))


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
    added = growth.added
    panels = [added[part] for part in split(len(added), size) if len(added)]
    values = yield [Shard(_pick, space.values, rows) for rows in panels]
    blocks = layout.blocks(space.n, -(-space.n // layout.slots), 64 * k)
    compared = yield [
        Shard(_compare, space, growth, block, rows, picked, k)
        for rows, picked in zip(panels, values, strict=True)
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


def _added_rows(context: Context, earlier: Neighbors, space: Prepared) -> Ints | None:
    """The rows that are new, if all the earlier ones are still there in the same order."""
    if earlier.fingerprints is None or space.fingerprints is None:
        return None
    old = find_in_order(context.read(earlier.fingerprints), context.read(space.fingerprints))
    if len(old) < len(earlier.fingerprints):
        return None
    return np.delete(np.arange(space.n, dtype=np.int32), old)


def _pick(context: Context, values: Array, rows: Ints) -> Array:
    return context.write(pick(context, values, rows))


def pieces(
    context: Context, values: Array, block: slice, size: int
) -> Iterator[tuple[Ints, Floats]]:
    """A block's row numbers and values, a few at a time. Each chunk is read once."""
    for chunk in values.chunks:
        if shared := overlap(chunk, block):
            rows = np.arange(shared.start, shared.stop)
            held = context.read(values, slice(shared.start, shared.stop))
            yield from ((rows[piece], held[piece]) for piece in split(len(rows), size))


def _compare(
    context: Context,
    space: Prepared,
    growth: Growth,
    block: slice,
    added: Ints,
    picked: Array,
    k: int,
) -> _Compared:
    # A new row of the block wants nothing from the panel: its own panel meets every row.
    radii = np.full(block.stop - block.start, -np.inf)
    lines, earlier = growth.old_rows(block)
    radii[lines] = context.read(growth.earlier.distances, earlier)[:, k - 1]

    values, scale = context.read(picked), unit_scale(space.magnitude)
    centre = centre_of(values, np.arange(len(values)))
    new = exchange.side(added, values, centre, scale, k)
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
    lists = exact.empty_lists(block.stop - block.start, k)
    lines, earlier = growth.old_rows(block)
    distances, indices = growth.earlier.read(context, earlier, k)
    numbers = np.delete(np.arange(space.n, dtype=np.int32), growth.added)
    lists.distances[lines], lists.indices[lines] = distances, numbers[indices]
    for found in links:
        exchange.add_links(lists, block.start, context.read(found))
    new = slice(block.start - earlier.start, block.stop - earlier.stop)
    for each in partial:
        exchange.add_lists(lists, growth.added[new] - block.start, each.read(context, new, k))
    return write_lists(context, lists)
