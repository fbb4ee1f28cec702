"""The cells of an approximate search: k-means in two levels, on a sample, and each row's nearest.

Coarse cells only shorten the search for a row's fine ones. Every choice here rests on exact
distances and on rows drawn by their numbers, so none depends on the shards or the device.
"""

from typing import Any

import numpy as np

from embedgeom.jobs.kernels.rows import fingerprints
from embedgeom.jobs.kernels.search import cells as kernels
from embedgeom.jobs.kernels.search import exact as exact
from embedgeom.jobs.kernels.search import meetings as meetings
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.search import shuffle
from embedgeom.jobs.search.streams import pick_rounds
from embedgeom.jobs.spaces import Prepared
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, row_numbers, single_shard, split
from embedgeom.schemas.records import Array, Record

ROWS_A_CELL = 256
_CELLS_A_COARSE_CELL = 256
_SAMPLED_A_CELL = 32
_SAMPLED_A_COARSE_CELL = 128

# A coarse cell that holds many times its share of the rows gets larger cells, not more.
_MOST_SAMPLED = 4 * _CELLS_A_COARSE_CELL * _SAMPLED_A_CELL


class Cells(Record):
    coarse: Array
    centres: Array
    starts: Ints
    """Where each coarse cell's centres begin, and then where the last one's end."""


def searcher(context: Context, space: Prepared) -> meetings.Searcher:
    return meetings.Searcher(unit_scale(space.magnitude), context.xp, context.device_memory)


def joining_bytes(space: Prepared, count: int) -> int:
    """The memory that `join` takes for each row."""
    return 2 * space.values.row_bytes + 2 * meetings.row_bytes(count, space.values.shape[1])


def largest_sample(n_rows: int) -> int:
    """The most rows that one k-means holds."""
    return max(
        _MOST_SAMPLED, n_rows * _SAMPLED_A_COARSE_CELL // (ROWS_A_CELL * _CELLS_A_COARSE_CELL)
    )


def train(layout: Layout, space: Prepared, seed: int) -> Rounds[Cells]:
    count = -(-space.n // (ROWS_A_CELL * _CELLS_A_COARSE_CELL))
    size = min(space.n, count * _SAMPLED_A_COARSE_CELL)
    rows = np.random.default_rng([seed, 1]).choice(space.n, size, replace=False)
    sample = yield from pick_rounds(layout, space.values, np.sort(rows))
    coarse = yield from single_shard(_train_coarse, space, sample, count, seed)

    blocks = layout.blocks(space.n, 2**20, 2 * space.values.row_bytes)
    bins = yield from shuffle.shuffle(
        layout,
        lambda edges: [Shard(_send_sample, space, rows, coarse, seed, edges) for rows in blocks],
        n_items=space.n * _SAMPLED_A_CELL // ROWS_A_CELL,
        n_keys=len(coarse),
        keys_an_item=1,
        capacity=layout.memory // (2 * joining_bytes(space, 1)),
    )
    trained = yield [Shard(_train_fine, space, each.keys, each.pieces) for each in bins]
    yield from shuffle.discard(bins)
    counts = np.zeros(1 + len(coarse), np.int64)
    for each, (_, own) in zip(bins, trained, strict=True):
        counts[1:][each.keys] = own
    return Cells(coarse, Array.concatenate(own for own, _ in trained), np.cumsum(counts))


def join(
    context: Context, space: Prepared, cells: Cells, values: Floats, count: int, n_coarse: int
) -> Ints:
    """Each row's nearest `count` cells within its nearest `n_coarse` coarse ones; -1 for none."""
    search, coarse = searcher(context, space), context.read(cells.coarse)
    near = kernels.nearest_centres(search, values, coarse, min(n_coarse, len(coarse))).indices
    # The nearest coarse cell goes first, since its centres rule out most of the others.
    turns = [kernels.members(own, np.arange(len(coarse) + 1)) for own in np.hsplit(near, [1])]
    lists = exact.empty_lists(len(values), count)
    size = context.memory // (4 * _CELLS_A_COARSE_CELL * joining_bytes(space, count))
    for batch in split(len(coarse), size):
        first, end = cells.starts[[batch.start, batch.stop]].tolist()
        visits = [
            (visitors[at], row_numbers(slice(*cells.starts[at : at + 2] - first)))
            for visitors in turns
            for at in range(batch.start, batch.stop)
        ]
        centres = context.read(cells.centres, slice(first, end))
        found = kernels.nearest_centres(search, values, centres, count, visits)
        found = exact.renumbered(found, row_numbers(slice(first, end)))
        exact.merge_lists(lists, row_numbers(slice(0, len(values))), found)
    return lists.indices


def _sampled(space: Prepared) -> np.dtype[Any]:
    values = ("values", space.values.dtype, space.values.shape[1:])
    return np.dtype([("keys", np.int32, (1,)), ("draw", np.uint64), values])


def _draws(rows: Ints, seed: int) -> Ints:
    """A random number for each row, which no other row affects."""
    return fingerprints(np.column_stack([rows, np.full(len(rows), seed % 2**53, np.float64)]))[0]


def _distinct(values: Floats, draws: Ints) -> Ints:
    """The lines of the distinct rows, by their lowest draws."""
    order = np.argsort(draws)
    hashes = fingerprints(np.ascontiguousarray(values))[0]
    return order[np.sort(np.unique(hashes[order], return_index=True)[1])]


def _train_coarse(context: Context, space: Prepared, sample: Array, count: int, seed: int) -> Array:
    values = context.read(sample)
    values = values[_distinct(values, _draws(np.arange(len(values)), seed))]
    return context.write(kernels.k_means(searcher(context, space), values, count))


def _send_sample(
    context: Context, space: Prepared, block: slice, coarse: Array, seed: int, edges: Ints
) -> shuffle.Sent:
    rows = row_numbers(block)
    draws = _draws(rows, seed)
    # With the first row, so that no sample is empty.
    lines = np.flatnonzero((draws % ROWS_A_CELL < _SAMPLED_A_CELL) | (rows == 0))
    values = context.read(space.values, block)[lines]
    kept = _distinct(values, draws[lines])
    items = np.empty(len(kept), _sampled(space))
    items["draw"], items["values"] = draws[lines[kept]], values[kept]
    search = searcher(context, space)
    items["keys"] = kernels.nearest_centres(search, values[kept], context.read(coarse), 1).indices
    return shuffle.send(context, items, edges)


def _train_fine(
    context: Context, space: Prepared, keys: slice, pieces: list[Array]
) -> tuple[Array, Ints]:
    """The centres within these coarse cells, and how many each has."""
    items, edges = np.empty(0, _sampled(space)), np.arange(keys.start, keys.stop + 1)
    for batch in shuffle.Bin(keys, pieces).batches(_MOST_SAMPLED):
        items = np.concatenate([items, shuffle.receive(context, batch, items.dtype)])
        order = _distinct(items["values"], items["draw"])
        by_cell = [
            order[own[:_MOST_SAMPLED]] for own in kernels.members(items["keys"][order], edges)
        ]
        items = items[np.concatenate(by_cell)]
    search, centres = searcher(context, space), []
    for own in kernels.members(items["keys"], edges):
        sample, count = items["values"][own], -(-len(own) // _SAMPLED_A_CELL)
        centres.append(kernels.k_means(search, sample, count) if count else sample)
    return context.write(np.concatenate(centres)), np.array([len(each) for each in centres])
