"""The neighbour search: candidates, ranked by exact distance. This module chooses the route.

On GPUs, and for narrow spaces, which suit a tree, there is one round: each shard takes a block of
rows. `panels`, `growth` and `approximate` hold the other routes.
"""

from dataclasses import replace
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
from embedgeom.jobs.search import approximate, costs, device, growth, panels
from embedgeom.jobs.search.approximate import Aim as Aim
from embedgeom.jobs.search.approximate import ApproximateNeighbors
from embedgeom.jobs.search.fallback import search_again, search_clumps
from embedgeom.jobs.search.lists import Neighbors as Neighbors
from embedgeom.jobs.search.lists import join_lists, write_lists
from embedgeom.jobs.search.ranking import rerank, settle
from embedgeom.jobs.spaces import Prepared, Space
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, Step, row_numbers, step
from embedgeom.schemas.records import describe

Rows = NDArray[np.int32]

_TREE_ROWS_A_NEIGHBOR = 100

# The cells that a row joins, for planning. The data decide: about 7 to 15 for a recall of 0.95.
_USUAL_CELLS = 12


class NeighborsSettings(Settings):
    k: int = Field(20, ge=1)
    """The fewest neighbours to store. The search also covers whatever other jobs need."""
    method: Literal["exact", "approximate"] = "exact"
    """`approximate` is for very large spaces. It may miss neighbours: see `neighbors_recall`."""
    recall: float = Field(0.95, gt=0, le=1)
    """For `approximate`: the share of the true neighbours to find."""
    probes: int | None = Field(None, ge=1, le=approximate.MOST_CELLS)
    """For `approximate`: the cells that each row joins. By default, enough to reach `recall`."""


def nearest(space: Space, k: int) -> Step:
    """The step whose result is `Neighbors` with at least min(k, n - 1) columns."""
    space.require("vectors", "distance", rows=2)
    k = min(k, space.n - 1)
    if is_approximate(space):
        return _search_cells(space.rows, k, aim_of(space)).costing(
            memory=approximate.least_memory(space.n, space.width or 0, k),
            flops=approximate_flops(space, k),
        )
    return _search(space.rows, k).costing(flops=search_flops(space, k))


def search_flops(space: Space, k: int) -> float:
    width = space.width or 0
    compared = min(space.n, 10**5) if 0 < width <= tree.WIDEST else space.n
    return costs.flops(space.n, compared / 2, width, k)


def approximate_flops(space: Space, k: int) -> float:
    """What `method = "approximate"` would cost, whichever method the space has."""
    settings, width = space.config[NeighborsSettings], space.width or 0
    compared = approximate.comparisons(settings.probes or _USUAL_CELLS)
    if settings.probes is None and (compared > space.n / 2 or settings.recall == 1):
        return search_flops(space, k)
    return costs.flops(space.n, compared, width, k)


def aim_of(space: Space) -> Aim:
    settings = space.config[NeighborsSettings]
    return Aim(settings.recall, settings.probes, space.config.seed)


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


@step("neighbors", version=1, capacity="k", incremental=True, dense=True)
def _search_cells(layout: Layout, space: Prepared, k: int, aim: Aim) -> Rounds[Neighbors]:
    found = yield from approximate_rounds(layout, space, k, aim)
    return ApproximateNeighbors(found.distances, found.indices, space.fingerprints, aim)


def approximate_rounds(layout: Layout, space: Prepared, k: int, aim: Aim) -> Rounds[Neighbors]:
    has_same_aim = layout.earlier is not None and describe(layout.earlier.aim) == describe(aim)
    grown = (yield from growth.find_growth(layout, space, k)) if has_same_aim else None
    if found := (yield from approximate.search(layout, space, k, aim, grown)):
        return found
    if grown is not None:
        return (yield from growth.grow(layout, space, grown, k))
    return (yield from search_rounds(replace(layout, earlier=None), space, k))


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


def _matrix_block(context: Context, space: Prepared, block: slice, k: int) -> Neighbors:
    rows = row_numbers(block)
    lists = exact.empty_lists(len(rows), k)
    exact.search_matrix(context.read(space.values, block), rows, np.ones(space.n, bool), lists)
    return write_lists(context, lists)
