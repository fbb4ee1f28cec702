"""Trials within random blocks of items: a sample in which every item takes part.

Impostor trials come from blocks dealt at random. Genuine ones come from blocks of whole labels, so
all are counted unless a label is larger than a block.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from embedgeom.jobs.kernels.labels import bins
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.labels.all_pairs import add_up, empty_bins
from embedgeom.jobs.labels.gauge import Gauge, Place, spans, tiles, triangle
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, single_shard, split
from embedgeom.schemas.records import Array, Record

IMPOSTOR, GENUINE = 0, 1

# Small labels share a block of about this many items.
_PACKED = 96
_ROWS_A_SHARD = 2**13


class Dealt(Record):
    """Blocks for one kind of trial."""

    kind: int
    positions: Array
    """Rising within each block."""
    starts: Ints
    weights: Floats
    """How many trials each of a block's stands for."""


def count(layout: Layout, gauge: Gauge, size: int, seed: int) -> Rounds[Array]:
    """As `Counted.trials`, from blocks of at most `size` items."""
    parts = yield from _deal_out(layout, gauge, size, seed)
    counted = yield [Shard(_count, gauge, part) for part in parts]
    return (yield from single_shard(add_up, counted))


def tally(layout: Layout, gauge: Gauge, size: int, limit: float, seed: int) -> Rounds[list[Array]]:
    """Each item's errors when squares up to `limit` are accepted. `tallies` reads them."""
    parts = yield from _deal_out(layout, gauge, size, seed)
    return (yield [Shard(_tally, gauge, part, limit) for part in parts])


def tallies(context: Context, gauge: Gauge, parts: list[Array]) -> Floats:
    """For each kind of trial: each position's errors, and its trials."""
    found = np.zeros((2, 2, gauge.n))
    for part in map(context.read, parts):
        kinds, positions = part[:, :2].T.astype(np.int64)
        found[kinds, :, positions] = part[:, 2:]
    return found


def _deal_out(layout: Layout, gauge: Gauge, size: int, seed: int) -> Rounds[list[Dealt]]:
    rows = layout.block_rows(_ROWS_A_SHARD, 32 * len(gauge.centre))
    return (yield from single_shard(_deal, gauge, size, rows, seed))


def _deal(context: Context, gauge: Gauge, size: int, rows_a_shard: int, seed: int) -> list[Dealt]:
    codes, shuffled = context.read(gauge.codes), np.random.default_rng(seed).permutation(gauge.n)
    even = np.array([block.start for block in split(gauge.n, size)])
    by_label = shuffled[np.argsort(codes[shuffled], kind="stable")]
    kinds = {
        IMPOSTOR: (shuffled, even, np.ones(len(even))),
        GENUINE: (by_label, *_label_blocks(np.unique(codes, return_counts=True)[1], size)),
    }
    parts = []
    for kind, (order, firsts, weights) in kinds.items():
        starts = np.r_[firsts, gauge.n]
        order = order[np.lexsort((order, np.repeat(firsts, np.diff(starts))))].astype(np.int32)
        cuts = np.flatnonzero(np.diff(firsts // rows_a_shard, prepend=-1, append=-1))
        for first, stop in pairwise(cuts):
            own = context.write(order[starts[first] : starts[stop]])
            offsets = starts[first : stop + 1] - starts[first]
            parts.append(Dealt(kind, own, offsets, weights[first:stop]))
    return parts


def _label_blocks(sizes: Ints, size: int) -> tuple[Ints, Floats]:
    """Where the blocks start, and their weights. A large label is cut into even pieces."""
    counts = -(-sizes // size)
    labels = np.repeat(np.arange(len(sizes)), counts)
    within = np.arange(len(labels)) - (np.cumsum(counts) - counts)[labels]
    firsts = (np.cumsum(sizes) - sizes)[labels] + sizes[labels] * within // counts[labels]
    pieces = np.diff(firsts, append=sizes.sum())
    sampled = np.bincount(labels, pieces * (pieces - 1))
    weights = (np.maximum(sizes * (sizes - 1), 1) / np.maximum(sampled, 1))[labels]
    is_apart = (counts > 1)[labels] | (pieces > _PACKED)
    is_first = is_apart | np.roll(is_apart, 1) | (np.diff(firsts // _PACKED, prepend=-1) > 0)
    return firsts[is_first], weights[is_first]


def _tiles(
    context: Context, gauge: Gauge, dealt: Dealt
) -> Iterator[tuple[Place, Floats, Ints, float]]:
    """Each tile's place, its squares, its rows' genuine spans, and its weight."""
    positions = context.read(dealt.positions)
    rows, codes = context.read(gauge.rows)[positions], context.read(gauge.codes)[positions]
    places = [place for ends in pairwise(dealt.starts.tolist()) for place in triangle(slice(*ends))]
    for place, tile in tiles(context, gauge, rows, places):
        block = np.searchsorted(dealt.starts, place[0].start, "right") - 1
        yield place, tile, spans(codes, place), dealt.weights[block]


def _count(context: Context, gauge: Gauge, dealt: Dealt) -> Array:
    index, empty = empty_bins(context, gauge)
    by_weight: dict[float, Ints] = {}
    for (a, b), tile, genuine, weight in _tiles(context, gauge, dealt):
        if weight not in by_weight:
            by_weight[weight] = empty.copy()
        bins.count_tile(tile, a == b, genuine[:, 1].copy(), index, by_weight[weight])
    trials = np.zeros(empty.shape)
    trials[dealt.kind] = sum(weight * counts[dealt.kind] for weight, counts in by_weight.items())
    return context.write(trials)


def _tally(context: Context, gauge: Gauge, dealt: Dealt, limit: float) -> Array:
    """A row for each item: the kind of trial, its position, its errors and its trials."""
    found = np.zeros((2, len(dealt.positions)))
    for (a, b), tile, genuine, weight in _tiles(context, gauge, dealt):
        columns = np.arange(tile.shape[1])
        is_genuine = (genuine[:, :1] <= columns) & (columns < genuine[:, 1:])
        is_trial = (is_genuine if dealt.kind == GENUINE else ~is_genuine) & (tile != 0)
        is_error = is_trial & (tile > limit if dealt.kind == GENUINE else tile <= limit)
        for counts, mask in zip(found, (is_error, is_trial), strict=True):
            counts[a] += weight * mask.sum(axis=1, dtype=np.int16)
            if a != b:
                counts[b] += weight * mask.sum(axis=0, dtype=np.int16)
    kinds = np.full(len(dealt.positions), dealt.kind)
    return context.write(np.column_stack([kinds, context.read(dealt.positions), *found]))
