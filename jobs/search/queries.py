"""The exact search of one space for the rows of another.

A shard takes a block of queries and streams a block of the space, which is never held whole.
"""

import numpy as np

from embedgeom.jobs.kernels.search import cuda as cuda
from embedgeom.jobs.kernels.search import exact as exact
from embedgeom.jobs.kernels.search import exchange as exchange
from embedgeom.jobs.kernels.search.candidates import list_size
from embedgeom.jobs.kernels.search.exact import Lists
from embedgeom.jobs.kernels.search.tiles import centre_of, unit_scale
from embedgeom.jobs.kernels.types import Floats, Ints, Mask
from embedgeom.jobs.search import costs
from embedgeom.jobs.search.lists import Neighbors, join_lists, write_lists
from embedgeom.jobs.search.streams import pieces
from embedgeom.jobs.spaces import Prepared, Space
from embedgeom.jobs.steps import (
    Context,
    Layout,
    NotApplicable,
    Rounds,
    Shard,
    Step,
    split,
    split_range,
    step,
)

_LARGEST_BLOCK = 2**13
_SMALLEST_BLOCK = 2**11


def nearest_to(space: Space, queries: Space, k: int) -> Step:
    """The step whose result is `Neighbors`: for each query, its k nearest rows of the space."""
    space.require("vectors", rows=k)
    queries.require("vectors")
    if space.width != queries.width:
        widths = f"{queries.title} has width {queries.width}, and {space.title} {space.width}"
        raise NotApplicable("no_common_width", f"{widths}. Give one row a query, of that width.")
    flops = costs.flops(queries.n, space.n, space.width or 0, k)
    return _query(space.rows, queries.rows, k).costing(flops=flops)


@step("neighbors", version=1, dense=True)
def _query(layout: Layout, space: Prepared, queries: Prepared, k: int) -> Rounds[Neighbors]:
    return (yield from query_rounds(layout, space, queries, k))


def query_rounds(layout: Layout, space: Prepared, queries: Prepared, k: int) -> Rounds[Neighbors]:
    """The spaces have one width, and k is at most `space.n`."""
    asked = layout.blocks(queries.n, _LARGEST_BLOCK, 4 * _row_bytes(space, k))
    # The space is cut up only to find work for slots that the queries leave idle.
    size = max(-(-space.n * len(asked) // layout.slots), layout.block_rows(_SMALLEST_BLOCK))
    blocks = split(space.n, size)
    found = yield [Shard(_search, space, queries, own, b, k) for own in asked for b in blocks]
    if len(blocks) > 1:
        found = yield [Shard(_merge, found[part]) for part in split(len(found), len(blocks))]
    return join_lists(found)


def _row_bytes(space: Prepared, k: int) -> int:
    return 16 * space.values.shape[1] + 32 * list_size(k) + 160


def _search(
    context: Context, space: Prepared, queries: Prepared, own: slice, block: slice, k: int
) -> Neighbors:
    values = context.read(queries.values, own)
    scale = unit_scale(max(space.magnitude, queries.magnitude))
    lists, unsure = exact.empty_lists(len(values), k), np.ones(len(values), bool)
    if context.device == "gpu":
        unsure = _search_on_gpu(context, space, block, values, scale, lists)
    if unsure.any():
        # Numbered after the space's rows, so that none is taken for the query itself.
        numbers = space.n + np.flatnonzero(unsure)
        found = search_on_host(context, space, block, numbers, values[unsure], scale, k)
        lists.distances[unsure], lists.indices[unsure] = found
    return write_lists(context, lists)


def search_on_host(
    context: Context, space: Prepared, block: slice, own: Ints, values: Floats, scale: float, k: int
) -> Lists:
    """The nearest in a block to some rows, whose numbers are `own`."""
    centre = centre_of(values, np.arange(len(values)))
    asking = exchange.side(own, values, centre, scale, k)
    size = min(_LARGEST_BLOCK, context.memory // (4 * _row_bytes(space, k)))
    for rows, others in pieces(context, space.values, block, size):
        exchange.exchange(asking, exchange.side(rows, others, centre, scale, k, -np.inf), scale)
    return asking.lists


def _search_on_gpu(
    context: Context, space: Prepared, block: slice, values: Floats, scale: float, lists: Lists
) -> Mask:
    """Fill the lists from float16 products. Returns which queries may have missed a row."""
    xp, (n, width), k = context.xp, values.shape, lists.indices.shape[1]
    centre = xp.asarray(centre_of(values, np.arange(n)))
    asking = cuda.make_panel(xp.asarray(values), centre, scale, np.float16)
    numbers, found = xp.full(n, -1, np.int32), cuda.empty_candidates(xp, n, 2 * k + 8)
    for rows in split_range(block, context.device_memory // (8 * n + 64 * (width + 8))):
        panel = cuda.make_panel(context.to_device(space.values, rows), centre, scale, np.float16)
        cuda.scan(asking, numbers, panel, rows.start, found)
    listed, bounds = cuda.unpack(asking, found, scale)

    for lines in split(n, context.memory // (24 * width * listed.shape[1])):
        wanted = np.maximum(listed[lines], block.start)
        both = np.concatenate([values[lines], context.take(space.values, wanted.ravel())])
        places = len(wanted) + np.arange(wanted.size).reshape(wanted.shape)
        where = np.column_stack([np.arange(len(wanted)), places])
        exact.rerank(both, where, listed[lines], scale, Lists(*(each[lines] for each in lists)))
    unsure: Mask = ~((lists.distances[:, -1] * scale) ** 2 < bounds)
    return unsure


def _merge(context: Context, parts: list[Neighbors]) -> Neighbors:
    n, k = parts[0].indices.shape
    lists = exact.empty_lists(n, k)
    for part in parts:
        exact.merge_lists(lists, np.arange(n), part.read(context, slice(0, n), k))
    return write_lists(context, lists)
