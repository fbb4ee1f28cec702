"""The neighbour search: candidates, ranked by exact distance. This module chooses the route.

On GPUs, for approximate candidates, and for narrow spaces, which suit a tree, there is one round:
each shard takes a block of rows. `panels` and `growth` hold the other routes.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from embedgeom.jobs.job import Settings
from embedgeom.jobs.kernels.search import candidates as candidates
from embedgeom.jobs.kernels.search import exact as exact
from embedgeom.jobs.kernels.search import tiles as tiles
from embedgeom.jobs.kernels.search import tree as tree
from embedgeom.jobs.kernels.search.exact import Lists
from embedgeom.jobs.search import approximate, device, growth, panels
from embedgeom.jobs.search.fallback import search_again, search_clumps
from embedgeom.jobs.search.lists import Neighbors as Neighbors
from embedgeom.jobs.search.lists import join_lists, write_lists
from embedgeom.jobs.search.ranking import rerank, settle
from embedgeom.jobs.spaces import Prepared, Space
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, Step, row_numbers, step

Rows = NDArray[np.int32]

_TREE_ROWS_A_NEIGHBOR = 100


class NeighborsSettings(Settings):
    k: int = Field(20, ge=1)
    """The fewest neighbours to store. The search also covers whatever other jobs need."""
    method: Literal["exact", "approximate"] = "exact"
    """`approximate` is for very large spaces. It may miss neighbours: see `neighbors_recall`."""
    probes: int = Field(32, ge=1)
    """For `approximate`: the index's cells to look in. More find more, and take longer."""


def nearest(space: Space, k: int) -> Step:
    """The step whose result is `Neighbors` with at least min(k, n - 1) columns."""
    space.require("vectors", "distance", rows=2)
    k = min(k, space.n - 1)
    width = space.width or 0
    if is_approximate(space):
        probes = space.config[NeighborsSettings].probes
        return _search_index(space.rows, k, probes, space.config.seed).costing(
            memory=approximate.host_bytes(space.n, width),
            flops=5 * probes * space.n**1.5 * width,
        )
    return _search(space.rows, k).costing(flops=search_flops(space, k))


def search_flops(space: Space, k: int) -> float:
    width = space.width or 0
    compared = min(space.n, 10**5) if 0 < width <= tree.WIDEST else space.n
    return space.n * (compared * (width / 2 + 20) + 40 * k * width)


def is_approximate(space: Space) -> bool:
    return space.kind == "vectors" and space.config[NeighborsSettings].method == "approximate"


@step("neighbors", version=1, capacity="k", incremental=True, dense=True)
def _search(layout: Layout, space: Prepared, k: int) -> Rounds[Neighbors]:
    return (yield from search_rounds(layout, space, k))


def search_rounds(layout: Layout, space: Prepared, k: int) -> Rounds[Neighbors]:
    if space.kind == "distance":
        search_block, blocks = _matrix_block, layout.blocks(space.n, 1024, space.values.row_bytes)
    elif layout.device == "gpu":
        search_block, blocks = _card_block, _row_blocks(layout, space, k)
    elif grown := (yield from growth.find_growth(layout, space, k)):
        return (yield from growth.grow(layout, space, grown, k))
    elif _suits_a_tree(layout, space, k):
        size, row_bytes = max(2**13, space.n // 256), 64 * candidates.list_size(k)
        search_block, blocks = _tree_block, layout.blocks(space.n, size, row_bytes)
    else:
        return (yield from panels.search(layout, space, k))
    lists = yield [Shard(search_block, space, rows, k) for rows in blocks]
    return join_lists(lists, space.fingerprints)


@step("neighbors", version=1, capacity="k", dense=True)
def _search_index(
    layout: Layout, space: Prepared, k: int, probes: int, seed: int
) -> Rounds[Neighbors]:
    return (yield from index_rounds(layout, space, k, probes, seed))


def index_rounds(
    layout: Layout, space: Prepared, k: int, probes: int, seed: int
) -> Rounds[Neighbors]:
    first, *rest = (
        Shard(_approximate_block, space, rows, k, probes, seed)
        for rows in _row_blocks(layout, space, k)
    )
    if layout.device == "gpu":
        return join_lists((yield [first, *rest]))
    # The first block goes alone, so that it has all the cores to build the index with.
    return join_lists((yield [first]) + (yield rest))


def _row_blocks(layout: Layout, space: Prepared, k: int) -> list[slice]:
    rows = max(1024, min(2**15, -(-space.n // layout.slots)))
    return layout.blocks(space.n, rows, 32 * _generous(k) + 4 * space.values.row_bytes)


def _generous(k: int) -> int:
    """Enough candidates that the k nearest are among them, when their order is only rough."""
    return k + k // 2 + 8


def _card_block(context: Context, space: Prepared, block: slice, k: int) -> Neighbors:
    return write_lists(context, search_rows(context, space, row_numbers(block), k))


def _suits_a_tree(layout: Layout, space: Prepared, k: int) -> bool:
    fits = space.n * tree.ROW_BYTES <= layout.kept_memory
    return fits and space.values.shape[1] <= tree.WIDEST and space.n >= _TREE_ROWS_A_NEIGHBOR * k


def _tree_block(context: Context, space: Prepared, block: slice, k: int) -> Neighbors:
    def build() -> tree.Tree:
        return tree.build(context.read(space.values), tiles.unit_scale(space.magnitude))

    built = context.keep(["tree", space.values], space.n * tree.ROW_BYTES, build)
    found = candidates.empty_candidates(block.stop - block.start, k)
    tree.search(built, block.start, found)
    return settle(context, space, row_numbers(block), found, k)


def search_rows(context: Context, space: Prepared, rows: Rows, k: int) -> Lists:
    """The exact lists of some rows of a space of vectors, in one shard."""
    lists, unsure = exact.empty_lists(len(rows), k), np.ones(len(rows), bool)
    # The second pass is for very tight clusters, and for lists that end among a row's k + 1 copies.
    passes = (np.float16, _generous(k)), (np.float64, _generous(k) + k)
    for precision, fewest in passes if context.device == "gpu" else ():
        if len(lines := np.flatnonzero(unsure)):
            listed, bounds = device.candidates(context, space, rows[lines], k, fewest, precision)
            ranked = exact.empty_lists(len(lines), k)
            unsure[lines] = rerank(context, space, rows[lines], listed, bounds, ranked)
            lists.distances[lines], lists.indices[lines] = ranked
    search_clumps(context, space, rows, unsure, lists)
    search_again(context, space, rows, unsure, np.ones(space.n, bool), lists)
    return lists


def _approximate_block(
    context: Context, space: Prepared, block: slice, k: int, probes: int, seed: int
) -> Neighbors:
    rows = row_numbers(block)
    listed = approximate.candidates(context, space, block, _generous(k), probes, seed)
    lists = exact.empty_lists(len(rows), k)
    if (is_short := rerank(context, space, rows, listed, np.inf, lists)).any():
        whole = search_rows(context, space, rows[is_short], k)
        lists.distances[is_short], lists.indices[is_short] = whole
    return write_lists(context, lists)


def _matrix_block(context: Context, space: Prepared, block: slice, k: int) -> Neighbors:
    rows = row_numbers(block)
    lists = exact.empty_lists(len(rows), k)
    exact.search_matrix(context.read(space.values, block), rows, np.ones(space.n, bool), lists)
    return write_lists(context, lists)
