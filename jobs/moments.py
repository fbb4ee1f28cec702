"""Centred second moments of a pair's units, which CKA, Procrustes and matching share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.moments import thin
from embedgeom.jobs.kernels.search_tiles import unit_scale
from embedgeom.jobs.spaces import Prepared, Space, once_a_space
from embedgeom.jobs.steps import Context, Layout, NotApplicable, Rounds, Shard, Step, alone, step
from embedgeom.schemas.records import Array, Record

# Enough shards to share out, and few enough that their width x width sums stay small.
_MOST_SHARDS = 64


class Frame(Record):
    """A space's rows as `(values - mean) * scale`: centred, near 1, and no wider than tall."""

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
        return (values - context.to_device(self.mean)) * self.scale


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
    n, width = space.n, space.width or 0
    wide = 8 * n * width * 3 * (width > n)
    return _frame(space.rows).costing(memory=wide, flops=wide * n)


def between(a: Space, b: Space) -> Step:
    """The step whose result is the `Moments` of two spaces with the same rows, or of one."""
    size = min(a.n, a.width or 0) * min(b.n, b.width or 0)
    return _sum_moments(frame(a), frame(b)).costing(memory=32 * size, flops=2 * a.n * size)


def _spread(layout: Layout, n: int, row_bytes: int) -> list[list[slice]]:
    """Blocks that fit in memory, in runs that each make one shard."""
    blocks = layout.blocks(n, 4096, row_bytes)
    size = -(-len(blocks) // _MOST_SHARDS)
    return [blocks[start : start + size] for start in range(0, len(blocks), size)]


@step("moments", version=1)
def _frame(layout: Layout, space: Prepared) -> Rounds[Frame]:
    runs = _spread(layout, space.n, 4 * space.values.row_bytes)
    sums = yield [Shard(_sum_offsets, space.values, run) for run in runs]
    return (yield from alone(_centre, space, sums))


def _sum_offsets(context: Context, values: Array, blocks: list[slice]) -> tuple[Any, float]:
    """The sum and the largest size of the rows' offsets from the first, which round less."""
    origin = context.read(values, slice(0, 1))[0].astype(np.float64)
    total, largest = np.zeros_like(origin), 0.0
    for rows in blocks:
        offsets = context.read(values, rows) - origin
        total += offsets.sum(axis=0)
        largest = max(largest, offsets.max(), -offsets.min())
    return total, float(largest)


def _centre(context: Context, space: Prepared, sums: list[tuple[Any, float]]) -> Frame:
    totals, sizes = zip(*sums, strict=True)
    if max(sizes) <= 1e-14 * space.magnitude:
        raise NotApplicable("no_spread", "All the units of one space are the same point.")
    mean = context.read(space.values, slice(0, 1))[0] + np.sum(totals, axis=0) / space.n
    centred = Frame(space.values, context.write(mean), unit_scale(max(sizes)))
    if centred.width <= centred.n:
        return centred
    context.use_idle_cores()
    narrow = thin(centred.read(context, slice(0, space.n)))
    return Frame(context.write(narrow), context.write(np.zeros(space.n)), 1.0)


@step("moments", version=1)
def _sum_moments(layout: Layout, a: Frame, b: Frame) -> Rounds[Moments]:
    runs = _spread(layout, a.n, 32 * (a.width + b.width))
    parts: list[Moments] = yield [Shard(_sum_blocks, a, b, run) for run in runs]
    return parts[0] if len(parts) == 1 else (yield from alone(_add_parts, parts))


def _sum_blocks(context: Context, a: Frame, b: Frame, blocks: list[slice]) -> Moments:
    xp = context.xp
    cross, sums = xp.zeros((a.width, b.width)), np.zeros(3)
    for rows in blocks:
        x = a.read(context, rows)
        y = x if a.values is b.values else b.read(context, rows)
        cross += x.T @ y
        squares_x, squares_y = xp.einsum("ij,ij->i", x, x), xp.einsum("ij,ij->i", y, y)
        sums += [float(squares_x @ squares_y), float(squares_x.sum()), float(squares_y.sum())]
    return _moments(context, to_host(cross), sums)


def _add_parts(context: Context, parts: list[Moments]) -> Moments:
    cross = np.zeros(parts[0].cross.shape)
    for part in parts:
        cross += context.read(part.cross)
    sums = np.sum([[part.diagonals, part.trace_a, part.trace_b] for part in parts], axis=0)
    return _moments(context, cross, sums)


def _moments(context: Context, cross: NDArray[Any], sums: NDArray[Any]) -> Moments:
    return Moments(context.write(cross), float(np.vdot(cross, cross)), *sums.tolist())
