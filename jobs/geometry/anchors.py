"""Anchors: the seeded rows around which a space is examined, and their soft neighbourhoods."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs import duplicates
from embedgeom.jobs.duplicates import Distinct
from embedgeom.jobs.kernels import ties
from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.geometry import soft_neighborhoods as kernels
from embedgeom.jobs.kernels.geometry.soft_neighborhoods import Members, Neighborhoods, Products
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.spaces import Prepared, Space, once_a_space
from embedgeom.jobs.steps import (
    Context,
    Layout,
    Rounds,
    Shard,
    Step,
    positions_within,
    single_shard,
    split,
    step,
)
from embedgeom.schemas.records import Array, Record

# Neighbourhoods are drawn from at most this many rows, which keeps the cost of each one bounded.
POOL_ROWS = 2**16
_COPIED_ABOVE = 4 * POOL_ROWS

# What an anchor needs for each row of the pool: its distance, its draw, and room to sort them.
PAIR_BYTES = 40

FEWEST_LABELS = 20

# Items crowd if this share of them are nearest to their own label, and labels have fewer rows
# than a neighbourhood. With enough labels, one item then stands for each.
_CROWDED_SHARE, _LARGEST_CROWD, _FEWEST_CROWDS = 0.25, 120, 150

_KEY_NEIGHBORS = 10
_HOLLOW = 1.3
_STRIDE = 40507
_BLOCK_BYTES = 2**22

# The pool's products lose too many digits of a variance under this share of the rows' squares.
_FINEST = 1e-5

# Rows that were scaled to unit length, and then stored as float16, are this close to it.
_UNIT_LENGTH, _CHECKED_ROWS = 1e-3, 1024


class Shuffled(Record):
    """A space's distinct rows in a seeded order. The first are the anchors, and the pool."""

    space: Prepared
    rows: Array
    is_unit: bool
    """Whether they have unit length."""
    seed: int
    n_candidates: int
    """The rows that may be neighbours come first: all, or one for each crowd."""
    firsts: Array | None = None
    """With enough labels: for each row, the place of the first one with its label."""
    is_crowded: bool = False
    copied: tuple[Array, Array] | None = None
    """For a large space: the numbers of the first `POOL_ROWS` rows, sorted, and their values."""

    @property
    def n_pool(self) -> int:
        return min(self.n_candidates, POOL_ROWS)

    @property
    def is_thinned(self) -> bool:
        return self.n_candidates < len(self.rows)

    @property
    def scale(self) -> float:
        """What the rows are multiplied by, to bring them near 1."""
        return unit_scale(self.space.magnitude)

    def read(self, context: Context, rows: NDArray[Any]) -> Any:
        """A scaled copy of these rows of the space, on the device."""
        source = self.space.values
        if self.copied is not None:
            stored, source = self.copied
            numbers = context.keep(
                ["on the host", stored], stored.nbytes, lambda: context.read(stored)
            )
            places = np.searchsorted(numbers, rows).clip(max=len(numbers) - 1)
            if (numbers[places] != rows).any():
                taken = context.take(self.space.values, rows.ravel()).reshape(*rows.shape, -1)
                return context.xp.asarray(np.multiply(taken, self.scale, dtype=np.float64))
            rows = places
        values, where = context.gather_to_device(source, rows)
        taken = values[where].astype(np.float64, copy=False)
        taken *= self.scale
        return taken

    def squared_distances(self, context: Context, rows: NDArray[Any], others: NDArray[Any]) -> Any:
        """Rows x others, on the device."""
        # Products about one of the rows lose less than products about the origin.
        centre = self.read(context, context.read(self.rows, slice(0, 1)))
        own = self.read(context, rows) - centre
        squares = context.xp.empty((len(rows), len(others)))
        for block in split(len(others), _block_bytes(context) // (8 * centre.shape[1])):
            other = self.read(context, others[block])
            other -= centre
            squares[:, block] = (-2 * own) @ other.T + kernels.squared_lengths(other)
        squares += kernels.squared_lengths(own)[:, None]
        return context.xp.maximum(squares, 0, out=squares)


def _block_bytes(context: Context) -> int:
    """A core is fastest on a block that stays near its cache, and a GPU on a large one."""
    return min(context.device_memory // 4, _BLOCK_BYTES << 8 * (context.device == "gpu"))


@once_a_space
def shuffled(space: Space) -> Step:
    distinct = duplicates.distinct(space, _KEY_NEIGHBORS)
    labels = space.labels
    codes = labels.codes if labels and len(labels.names) >= FEWEST_LABELS else None
    return _shuffle(space.rows, distinct, codes, space.config.seed).costing(
        memory=(64 if codes is None else 100) * space.n, flops=6e4 * space.n
    )


@step("dimension", version=2)
def _shuffle(
    layout: Layout, space: Prepared, distinct: Distinct, codes: NDArray[Any] | None, seed: int
) -> Rounds[Shuffled]:
    distinct.require(3)
    blocks = layout.blocks(distinct.n, 2**16, 2 * distinct.neighbors.distances.row_bytes)
    spacing = yield [Shard(_spacing, distinct.neighbors.distances, rows) for rows in blocks]
    order = yield from single_shard(
        _order, space, distinct, Array.concatenate(spacing), codes, seed
    )
    if space.n <= _COPIED_ABOVE:
        return order
    # Each block gives up its share of the pool once, so that no later shard visits the space.
    numbers = yield from single_shard(_leading, order.rows)
    spans = split(space.n, max(1, min(space.n // 64, 2**28 // space.values.row_bytes)))
    values = yield [Shard(_copy, space.values, numbers, rows) for rows in spans]
    return replace(order, copied=(numbers, Array.concatenate(values)))


def _spacing(context: Context, distances: Array, rows: slice) -> Array:
    nearest = np.ascontiguousarray(context.read(distances, rows)[:, :_KEY_NEIGHBORS])
    return context.write(nearest.mean(axis=1))


def _leading(context: Context, rows: Array) -> Array:
    return context.write(np.sort(context.read(rows, slice(0, POOL_ROWS))))


def _copy(context: Context, values: Array, numbers: Array, block: slice) -> Array:
    rows = context.read(numbers)
    return context.write(context.take(values, rows[positions_within(rows, block)]))


def _order(
    context: Context,
    space: Prepared,
    distinct: Distinct,
    spacing: Array,
    codes: NDArray[Any] | None,
    seed: int,
) -> Shuffled:
    """Rows are first sorted by their spacing, which neither their order nor a rotation changes."""
    levels = ties.levels(context.read(spacing))
    own = np.arange(distinct.n, dtype=np.int32)
    own = own if distinct.rows is None else context.read(distinct.rows).astype(np.int32)
    hashes = own if space.fingerprints is None else context.read(space.fingerprints)[own]
    rows = own[np.lexsort((hashes, levels))]
    del hashes, levels
    np.random.default_rng(seed).shuffle(rows)
    is_unit = _are_unit(context, space, rows[:_CHECKED_ROWS])
    if codes is None:
        return Shuffled(space, context.write(rows), is_unit, seed, len(rows))

    is_first = _firsts(codes[rows]) == np.arange(len(rows))
    indices = distinct.neighbors.indices
    nearest = np.concatenate([context.read(indices, each)[:, 0].copy() for each in indices.chunks])
    count, agree = int(is_first.sum()), codes[own] == codes[own[nearest]]
    share = np.mean(agree & (codes[own] >= 0))
    is_crowded = bool(share >= _CROWDED_SHARE and len(rows) < _LARGEST_CROWD * count)
    if is_crowded and count >= _FEWEST_CROWDS:
        rows = rows[np.argsort(~is_first, kind="stable")]
    else:
        count = len(rows)
    firsts = context.write(_firsts(codes[rows]))
    return Shuffled(space, context.write(rows), is_unit, seed, count, firsts, is_crowded)


def _are_unit(context: Context, space: Prepared, rows: NDArray[Any]) -> bool:
    if space.magnitude > 1 + _UNIT_LENGTH:
        return False
    lengths = np.linalg.norm(context.take(space.values, rows), axis=1)
    return bool(np.abs(lengths - 1).max() <= _UNIT_LENGTH)


def _firsts(codes: NDArray[Any]) -> NDArray[Any]:
    _, firsts, labels = np.unique(codes, return_index=True, return_inverse=True)
    return np.where(codes < 0, np.arange(len(codes)), firsts[labels])


class Anchors:
    """A range of anchors on a worker, with their distances to the pool."""

    def __init__(self, context: Context, order: Shuffled, places: slice) -> None:
        self.context, self.order = context, order
        self.rows = context.read(order.rows, places)
        self.pool = context.read(order.rows, slice(0, order.n_pool))
        self._squares = order.squared_distances(context, self.rows, self.pool)
        xp, n = context.xp, order.n_pool
        own = xp.arange(places.start, places.stop)
        left_out = own
        if order.firsts is not None and order.is_thinned:
            left_out = xp.asarray(context.read(order.firsts, places))
        # An anchor from beyond the pool leaves out some other row, so that all have as many.
        self._squares[own - places.start, left_out % n] = np.inf
        self._ranked = kernels.rank(self._squares)
        # Each anchor reads the one list of draws from a place of its own.
        draws = -np.random.default_rng([order.seed, 1]).exponential(size=n)
        self._draws = xp.asarray(np.tile(draws, 2))[(own * _STRIDE % n)[:, None] + xp.arange(n)]

    def is_hollow(self) -> bool:
        """For the first anchors of all: whether rows thin out between them."""
        return kernels.hollowness(to_host(self._squares)) > _HOLLOW

    def neighborhoods(
        self, k: int, size: int, log_map: bool, n_terms: int = 0, count: int | None = None
    ) -> Iterator[tuple[slice, Members, Neighborhoods]]:
        """Batches of the first `count` anchors' neighbourhoods, of effective size k.

        `size` rows stand for each, and `n_terms` numbers will be derived from every one of those.
        """
        width = self.order.space.values.shape[1]
        for batch, members in self._members(k, size, width + 2 * n_terms, count):
            points = self.order.read(self.context, self.pool[to_host(members.places)])
            yield batch, members, kernels.around(points, members, log_map)

    def products(
        self, k: int, size: int, log_map: bool, m: int
    ) -> Iterator[tuple[Members, Products]] | None:
        """As `neighborhoods`, from the pool's products. None if that is slower or too coarse."""
        context, n, width = self.context, self.order.n_pool, self.order.space.values.shape[1]
        saves_time = 2 * width > min(size, n) and n**2 < 5 * len(self.rows) * size * m
        if context.device != "cpu" or not saves_time or 32 * n * (n + width) > context.memory:
            return None
        rows = self.order.read(context, self.pool)
        rows -= 0 if log_map else rows.mean(axis=0)
        if (
            kernels.bandwidths(self._ranked, k).min()
            < _FINEST * kernels.squared_lengths(rows).max()
        ):
            return None
        pool = rows @ rows.T
        return (
            (members, kernels.products_around(pool, members, log_map))
            for _, members in self._members(k, size, size + 2 * m, None)
        )

    def _members(
        self, k: int, size: int, values_each: int, count: int | None
    ) -> Iterator[tuple[slice, Members]]:
        size = min(size, self.order.n_pool - 1)
        bandwidths = self.context.xp.asarray(kernels.bandwidths(self._ranked, k)[:count])
        anchor_bytes = 8 * (size * values_each + self.order.n_pool)
        for batch in split(len(bandwidths), _block_bytes(self.context) // anchor_bytes):
            squares, draws = self._squares[batch], self._draws[batch]
            yield batch, kernels.sample(squares, bandwidths[batch], size, draws)
