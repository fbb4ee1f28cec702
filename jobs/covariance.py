"""A space's mean and covariance, from one pass over its rows. `health` and `drift` share them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.linalg import gaussians as kernels
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.spaces import Prepared, Space, once_a_space
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, Step, single_shard, split, step
from embedgeom.schemas.records import Array, Record

MAX_RANK = 8192
"""With more rows and more columns than this, jobs that decompose a covariance must be named."""

_ORIGIN_ROWS = 256


class Gaussian(Record):
    """Of the rows times `scale`, which brings them near 1."""

    n: int
    scale: float
    mean: Array
    factor: Array
    """F'F is the covariance, dividing by n - 1. F is no taller than the space, or than wide."""
    variance: float
    """The mean squared distance of a row to the mean."""
    mean_cosine: float
    """Over distinct pairs of rows. A row of zeros has cosine 0 with every other."""


class _OffsetSums(Record):
    sums: NDArray[Any]
    """Of the offsets from an origin, and of the rows' directions."""
    n_directed: int
    products: Array
    """O'O for the offsets O, or O itself for a space that is wider than tall."""


@once_a_space
def gaussian(space: Space) -> Step:
    """The step whose result is the `Gaussian` of a space of two or more vectors."""
    width = space.width or 0
    size = rank(space) * width
    return _fit(space.rows).costing(memory=32 * size, flops=space.n * (size + 100 * width))


def rank(space: Space) -> int:
    """The most rows that a space's factor can have."""
    return min(space.n, space.width or 0)


@step("moments", version=1, dense=True)
def _fit(layout: Layout, space: Prepared) -> Rounds[Gaussian]:
    origin = yield from single_shard(_origin, space.values)
    blocks = layout.blocks_of(space.values, 3 * space.values.row_bytes)
    # Each shard leaves a width x width sum, so there are only enough to fill the slots.
    runs = split(len(blocks), -(-len(blocks) // layout.slots))
    parts = yield [Shard(_sum_rows, space, origin, blocks[run]) for run in runs]
    return (yield from single_shard(_finish, space, origin, parts))


def _origin(context: Context, values: Array) -> NDArray[Any]:
    """A point among the rows. Products about it lose nothing when the rows have collapsed."""
    first = context.read(values, slice(0, _ORIGIN_ROWS))
    return np.asarray(first.mean(axis=0, dtype=np.float64))


def _sum_rows(
    context: Context, space: Prepared, origin: NDArray[Any], blocks: list[slice]
) -> _OffsetSums:
    xp, width, scale = context.xp, len(origin), unit_scale(space.magnitude)
    is_wide, centre = width > space.n, xp.asarray(origin)
    sums, n_directed, kept = xp.zeros((2, width)), 0, []
    products = xp.zeros((0, 0) if is_wide else (width, width))
    size = space.n if context.device == "gpu" else max(2**17 // width, 4 * width)
    for rows in blocks:
        values = context.to_device(space.values, rows)
        for tile in split(len(values), size):
            offsets, added, count = kernels.offsets_and_sums(values[tile], centre, scale)
            sums, n_directed = sums + added, n_directed + count
            if is_wide:
                kept.append(offsets)
            else:
                products += offsets.T @ offsets
    stored = context.write(xp.concatenate(kept) if is_wide else products)
    return _OffsetSums(to_host(sums), n_directed, stored)


def _finish(
    context: Context, space: Prepared, origin: NDArray[Any], parts: list[_OffsetSums]
) -> Gaussian:
    n, scale = space.n, unit_scale(space.magnitude)
    total, directions = np.sum([part.sums for part in parts], axis=0)
    if len(origin) > n:
        offsets = context.read(Array.concatenate(part.products for part in parts))
        factor = (offsets - total / n) / math.sqrt(n - 1)
    else:
        scatter = np.outer(total, total / -n)
        for part in parts:
            scatter += context.read(part.products)
        factor = kernels.factorise(scatter) / math.sqrt(n - 1)
    variance = float(np.vdot(factor, factor)) * (n - 1) / n
    if variance <= 1e-28 * len(origin):  # The rows differ by their last bits at most.
        factor, variance = np.zeros((1, len(origin))), 0.0
    cosines = float(directions @ directions) - sum(part.n_directed for part in parts)
    mean = context.write(origin * scale + total / n)
    return Gaussian(n, scale, mean, context.write(factor), variance, min(cosines / n / (n - 1), 1))
