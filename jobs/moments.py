"""Centred second moments of a pair's units, which CKA, Procrustes and matching share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.linalg import moments as kernels
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.spaces import Prepared, Space, once_a_space
from embedgeom.jobs.steps import (
    Context,
    Layout,
    NotApplicable,
    Rounds,
    Shard,
    Step,
    single_shard,
    split,
    step,
)
from embedgeom.schemas.records import Array, Record

# Enough shards to share out, and few enough that their width x width sums stay small.
_MOST_SHARDS = 64

# A read begins and ends inside stored chunks, so it should span several.
_READ_BYTES = 2**24

VALUE_FLOPS = 300
"""What it costs to read a stored value and centre it."""


class Frame(Record):
    """A space's rows as `(values - mean) * scale`: centred, and near 1."""

    values: Array
    mean: Array
    scale: float

    @property
    def n(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def read(self, context: Context, rows: slice | NDArray[Any]) -> Any:
        """These rows, centred, on the device."""
        if isinstance(rows, slice):
            values = context.to_device(self.values, rows)
        else:
            stored, where = context.gather_to_device(self.values, rows)
            values = stored[where]
        return kernels.centred(values, context.to_device(self.mean), self.scale)[0]

    def whole(self, context: Context, dtype: str) -> tuple[Any, Any]:
        """All the rows and their squared lengths, with no second copy on the way."""
        rows, squares = context.xp.empty((self.n, self.width), dtype), context.xp.empty(self.n)
        for chunk in self.values.chunks:
            rows[chunk], squares[chunk] = next(self.tiles(context, chunk, self.n, dtype))
        return rows, squares

    def tiles(
        self, context: Context, rows: slice, size: int, dtype: str = "float64"
    ) -> Iterator[tuple[Any, Any]]:
        """The same `size` rows at a time, with their squared lengths."""
        mean, (first, last, _) = context.to_device(self.mean), rows.indices(self.n)
        span = size * max(1, _READ_BYTES // (size * self.values.row_bytes))
        while first < last:
            # A read that spans stored parts is copied, so only the tile on their border does.
            _, piece = next(self.values.pieces(first, last))
            count = piece.stop - piece.start
            count = min(span, count if first + count == last else count - count % size or size)
            values = context.to_device(self.values, slice(first, min(first + count, last)))
            for at in range(0, len(values), size):
                yield kernels.centred(values[at : at + size], mean, self.scale, dtype)
            first += count


class Moments(Record):
    """Sums over the rows of two frames X and Y."""

    cross: Array
    """X'Y."""
    products: float
    diagonals: float
    trace_a: float
    trace_b: float


@once_a_space
def frame(space: Space) -> Step:
    """The step whose result is a `Frame` that is no wider than tall."""
    return _no_wider_than_tall(space, _centred(space))


def frame_at_zero(space: Space) -> Step:
    """The same, without centring."""
    return _no_wider_than_tall(space, _frame_at_zero(space.rows))


def _centred(space: Space) -> Step:
    return _frame(space.rows).costing(flops=0.7 * VALUE_FLOPS * space.n * (space.width or 0))


def _no_wider_than_tall(space: Space, whole: Step) -> Step:
    if (space.width or 0) <= space.n:
        return whole
    size = 24 * space.n * (space.width or 0)
    return _narrow(whole).costing(memory=size, flops=size * space.n)


def frame_in_own_columns(space: Space, *, centred: bool) -> Step:
    """The step whose result is a `Frame` of the space's own width, about its mean or about 0."""
    return _centred(space) if centred else _frame_at_zero(space.rows)


@once_a_space
def gram(space: Space) -> Step:
    """The step whose result is the n x n `Array` of the centred rows' inner products."""
    n, width = space.n, space.width or 0
    return _gram(_centred(space)).costing(memory=8 * n * (n + 2 * width), flops=n * n * width)


def between(a: Space, b: Space) -> Step:
    """The step whose result is the `Moments` of two spaces with the same rows, or of one."""
    size = min(a.n, a.width or 0) * min(b.n, b.width or 0)
    return of_frames(frame(a), frame(b), a.n, size)


def of_frames(a: Step, b: Step, n: int, size: int) -> Step:
    """The same for two frames of n rows, whose widths multiply to `size`."""
    flops = 2 * n * (size + VALUE_FLOPS * size**0.5)
    return _sum_moments(a, b).costing(memory=32 * size, flops=flops)


def _runs(blocks: list[slice]) -> list[list[slice]]:
    """Consecutive blocks that each make one shard."""
    return [blocks[run] for run in split(len(blocks), -(-len(blocks) // _MOST_SHARDS))]


@step("moments", version=1)
def _frame(layout: Layout, space: Prepared) -> Rounds[Frame]:
    runs = _runs(layout.blocks_of(space.values, 2 * space.values.row_bytes))
    if len(runs) == 1:
        return (yield from single_shard(_frame_at_once, space, runs[0]))
    origin = yield from single_shard(_first_row, space.values)
    sums = yield [Shard(_sum_offsets, space.values, origin, run) for run in runs]
    return (yield from single_shard(_centre, space, origin, sums))


@step("moments", version=1)
def _frame_at_zero(context: Context, space: Prepared) -> Frame:
    zero = context.write(np.zeros(space.values.shape[1]))
    return Frame(space.values, zero, unit_scale(space.magnitude))


def _frame_at_once(context: Context, space: Prepared, blocks: list[slice]) -> Frame:
    origin = _first_row(context, space.values)
    return _centre(context, space, origin, [_sum_offsets(context, space.values, origin, blocks)])


def _first_row(context: Context, values: Array) -> NDArray[Any]:
    return np.array(context.read(values, slice(0, 1))[0], np.float64)


def _sum_offsets(
    context: Context, values: Array, origin: NDArray[Any], blocks: list[slice]
) -> tuple[Any, float]:
    """The sum and the largest size of the rows' offsets from the first, which round less."""
    totals, sizes = np.zeros((2, len(origin)))
    for rows in blocks:
        kernels.sum_offsets(context.read(values, rows), origin, totals, sizes)
    return totals, float(sizes.max())


def _centre(
    context: Context, space: Prepared, origin: NDArray[Any], sums: list[tuple[Any, float]]
) -> Frame:
    totals, sizes = zip(*sums, strict=True)
    if max(sizes) <= 1e-14 * space.magnitude:
        raise NotApplicable("no_spread", "All the units of one space are the same point.")
    mean = origin + np.sum(totals, axis=0) / space.n
    return Frame(space.values, context.write(mean), unit_scale(max(sizes)))


@step("moments", version=1, dense=True)
def _narrow(context: Context, wide: Frame) -> Frame:
    context.use_idle_cores()
    narrow = kernels.thin(wide.read(context, slice(0, wide.n)))
    return Frame(context.write(narrow), context.write(np.zeros(wide.n)), 1.0)


@step("moments", version=1, dense=True)
def _gram(context: Context, frame: Frame) -> Array:
    rows = frame.read(context, slice(0, frame.n))
    context.use_idle_cores()
    return context.write(rows @ rows.T)


@step("moments", version=1, dense=True)
def _sum_moments(layout: Layout, a: Frame, b: Frame) -> Rounds[Moments]:
    wider, row_bytes = a if a.width > b.width else b, 24 * (a.width + b.width)
    blocks = layout.blocks_of(wider.values, row_bytes)
    # The stored parts of a wide space have too few rows to repay a width x width sum each.
    runs = _runs(blocks if wider.width <= 512 else layout.blocks(a.n, 4096, row_bytes))
    parts: list[Moments] = yield [Shard(_sum_blocks, a, b, run) for run in runs]
    return parts[0] if len(parts) == 1 else (yield from single_shard(_add_parts, parts))


def _sum_blocks(context: Context, a: Frame, b: Frame, blocks: list[slice]) -> Moments:
    cross, sums = sum_products(context, a, b, blocks)
    return _moments(context, to_host(cross), sums)


def sum_products(
    context: Context, a: Frame, b: Frame, blocks: list[slice]
) -> tuple[Any, NDArray[Any]]:
    """X'Y on the device, and the last three fields of `Moments`."""
    cross, sums = context.xp.zeros((a.width, b.width)), np.zeros(3)
    width = max(a.width, b.width)
    # A core is fastest on a tile that stays in its cache, unless that makes the product too flat.
    size = a.n if context.device == "gpu" else max(2**17 // width, 4 * width)
    for rows in blocks:
        tiles_a = a.tiles(context, rows, size)
        both = (
            ((tile, tile) for tile in tiles_a)
            if a.values is b.values
            else zip(tiles_a, b.tiles(context, rows, size), strict=True)
        )
        for (x, squares_x), (y, squares_y) in both:
            cross += x.T @ y
            sums += [float(squares_x @ squares_y), float(squares_x.sum()), float(squares_y.sum())]
    return cross, sums


def _add_parts(context: Context, parts: list[Moments]) -> Moments:
    cross = np.zeros(parts[0].cross.shape)
    for part in parts:
        cross += context.read(part.cross)
    sums = np.sum([[part.diagonals, part.trace_a, part.trace_b] for part in parts], axis=0)
    return _moments(context, cross, sums)


def _moments(context: Context, cross: NDArray[Any], sums: NDArray[Any]) -> Moments:
    return Moments(context.write(cross), float(np.vdot(cross, cross)), *sums.tolist())
