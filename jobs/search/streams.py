"""Reading a stored array that is never held whole."""

from collections.abc import Iterator

import numpy as np

from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, overlap, positions_within, split
from embedgeom.schemas.records import Array


def pieces(
    context: Context, values: Array, block: slice, size: int
) -> Iterator[tuple[Ints, Floats]]:
    """A block's row numbers and values, a few at a time. Each chunk is read once."""
    for chunk in values.chunks:
        if shared := overlap(chunk, block):
            rows = np.arange(shared.start, shared.stop)
            held = context.read(values, slice(shared.start, shared.stop))
            yield from ((rows[piece], held[piece]) for piece in split(len(rows), size))


def pick_rounds(layout: Layout, array: Array, rows: Ints) -> Rounds[Array]:
    """`array[rows]`, stored, for one or more rising rows."""
    parts = layout.blocks(len(rows), -(-len(rows) // layout.slots), 2 * array.row_bytes)
    return Array.concatenate((yield [Shard(store_rows, array, rows[part]) for part in parts]))


def store_rows(context: Context, array: Array, rows: Ints) -> Array:
    picked = []
    for chunk in array.chunks:
        if len(own := rows[positions_within(rows, chunk)]):
            picked.append(context.read(array, slice(own[0], own[-1] + 1))[own - own[0]])
    return context.write(np.concatenate(picked))
