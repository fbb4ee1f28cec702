"""Giving each row of a space the values of the anchor nearest to it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs import columns
from embedgeom.jobs.duplicates import Distinct
from embedgeom.jobs.geometry.anchors import Shuffled
from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.geometry.soft_neighborhoods import squared_lengths
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, row_numbers, split
from embedgeom.schemas.records import Array

# Anchors whose squared distances differ by this share are equally near.
_TIE = 1e-9

# A core is fastest on a tile of products that stays in its cache.
_TILE_PAIRS = {"cpu": 2**18, "gpu": 2**26}
_FEWEST_TILE_ROWS = 128


def spread(
    layout: Layout, order: Shuffled, distinct: Distinct, values: Sequence[Array]
) -> Rounds[list[Array]]:
    """From columns with a value for each anchor, columns with one for each row."""
    if len(values[0]) == distinct.n:
        found = yield [Shard(_in_row_order, order, values)]
    else:
        blocks = layout.blocks(distinct.n, 2**16, 4 * order.space.values.row_bytes)
        found = yield [Shard(_from_nearest, order, distinct, values, rows) for rows in blocks]
    joined = [Array.concatenate(column) for column in zip(*found, strict=True)]
    return (yield from columns.looked_up(joined, distinct.groups))


def _in_row_order(context: Context, order: Shuffled, values: Sequence[Array]) -> list[Array]:
    places = np.argsort(context.read(order.rows))
    return [context.write(context.read(each)[places]) for each in values]


def _from_nearest(
    context: Context, order: Shuffled, distinct: Distinct, values: Sequence[Array], rows: slice
) -> list[Array]:
    anchors = context.read(order.rows, slice(0, len(values[0])))
    own = row_numbers(rows) if distinct.rows is None else context.read(distinct.rows, rows)
    nearest, is_sure = _screen(context, order, anchors, own)
    unsure = np.flatnonzero(~is_sure)
    for some in split(len(unsure), context.device_memory // (24 * len(anchors))):
        if len(lines := unsure[some]):
            squares = order.squared_distances(context, anchors, own[lines])
            # Of anchors that are equally near but for rounding, the first.
            is_nearest = squares <= squares.min(axis=0) * (1 + _TIE)
            nearest[lines] = to_host(context.xp.argmax(is_nearest, axis=0))
    return [context.write(context.read(each)[nearest]) for each in values]


def _screen(
    context: Context, order: Shuffled, anchors: NDArray[Any], rows: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Each row's nearest anchor in float32, and whether the next is too far off to be it."""
    xp, targets = context.xp, order.read(context, anchors)
    targets -= (centre := targets.mean(axis=0))
    points = order.read(context, rows)
    points -= centre
    lengths = squared_lengths(targets)
    rounding = 4 * (points.shape[1] + 4) * float(np.finfo(np.float32).eps)
    slack = rounding * (squared_lengths(points) + lengths.max()) + 1e-30
    # With one more column, the product is the squared distance less the row's own length.
    right = xp.concatenate([-2 * targets.T, lengths[None, :]]).astype(np.float32)
    left = xp.ones((len(rows), len(right)), np.float32)
    left[:, :-1] = points
    nearest, margins = xp.empty(len(rows), np.int64), xp.empty(len(rows), np.float32)
    pairs = min(_TILE_PAIRS[context.device], context.device_memory // 16)
    for tile in split(len(rows), max(_FEWEST_TILE_ROWS, pairs // len(anchors))):
        squares = left[tile] @ right
        nearest[tile] = best = xp.argmin(squares, axis=1)
        lines = xp.arange(len(best))
        least = squares[lines, best]
        squares[lines, best] = np.inf
        margins[tile] = squares.min(axis=1) - least
    return to_host(nearest), to_host(margins > slack)
