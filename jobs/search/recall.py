"""The share of a sample's true neighbours that a search has found, or that cells would find."""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.search.cells import cells_to_meet
from embedgeom.jobs.kernels.types import Ints
from embedgeom.jobs.search import cells
from embedgeom.jobs.search.lists import Neighbors
from embedgeom.jobs.search.queries import query_rounds
from embedgeom.jobs.search.streams import pick_rounds
from embedgeom.jobs.spaces import Prepared
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, single_shard
from embedgeom.schemas.records import Array

SAMPLED_ROWS = 1000

# Rows differ far more than one row's neighbours do, so more of those would add little.
_SAMPLED_NEIGHBORS = 32

# So that another sample, or the whole space, seldom falls short of the aim.
_STANDARD_ERRORS = 3

_FIRST_TRIED = 8


class Joining(NamedTuple):
    """How many cells a row joins, and in how many coarse cells it looks for them."""

    n_cells: int
    n_coarse: int

    @classmethod
    def of(cls, count: int) -> "Joining":
        return cls(count, max(count, _FIRST_TRIED) // 2)


def measure(layout: Layout, space: Prepared, near: Neighbors, k: int, seed: int) -> Rounds[float]:
    """On other rows than those that chose the cells."""
    rows, true = yield from _true_lists(layout, space, k, np.random.default_rng(seed))
    listed = yield from pick_rounds(layout, near.distances, rows)
    return (yield from single_shard(_share_found, true, listed, k))


def widen(
    layout: Layout, space: Prepared, found: cells.Cells, k: int, aim: float, most: int, seed: int
) -> Rounds[Joining | None]:
    """The fewest cells that give this recall. None if `most` do not.

    A true neighbour is listed if and only if it shares a cell with the row, so this measures the
    search without running it.
    """
    rows, true = yield from _true_lists(layout, space, k, np.random.default_rng([seed, 2]))
    wanted, where = yield from single_shard(_rows_involved, rows, true)
    values = yield from pick_rounds(layout, space.values, wanted)
    tried = 0
    while tried < most:
        widest = Joining.of(tried := min(max(2 * tried, _FIRST_TRIED), most))
        blocks = layout.blocks(len(values), 2**14, cells.joining_bytes(space, tried))
        joined = yield [Shard(_join, space, found, values, part, *widest) for part in blocks]
        if count := (yield from single_shard(_fewest, Array.concatenate(joined), where, aim)):
            return widest._replace(n_cells=count)
    return None


def _true_lists(
    layout: Layout, space: Prepared, k: int, rng: np.random.Generator
) -> Rounds[tuple[Ints, Neighbors]]:
    """Some rows, and their nearest k + 1. The first is the row itself, or a copy."""
    rows = np.sort(rng.choice(space.n, min(space.n, SAMPLED_ROWS), replace=False))
    values = yield from pick_rounds(layout, space.values, rows)
    queries = Prepared("vectors", len(rows), values, space.magnitude)
    return rows, (yield from query_rounds(layout, space, queries, k + 1))


def _share_found(context: Context, true: Neighbors, listed: Array, k: int) -> float:
    """A listed neighbour counts if it is as near as the true k-th, so a tie goes either way."""
    farthest = context.read(true.distances)[:, -1:]
    return float(np.mean(context.read(listed)[:, :k] <= farthest * (1 + 1e-12)))


def _rows_involved(context: Context, rows: Ints, true: Neighbors) -> tuple[Ints, Array]:
    """The rows and their neighbours, sorted, and where each row and then its neighbours stand."""
    k = true.k - 1
    count = min(k, _SAMPLED_NEIGHBORS)
    ranks = 1 + (2 * np.arange(count) + 1) * k // (2 * count)
    involved = np.column_stack([rows, context.read(true.indices)[:, ranks]])
    wanted, where = np.unique(involved, return_inverse=True)
    return wanted.astype(np.int32), context.write(where)


def _join(
    context: Context,
    space: Prepared,
    found: cells.Cells,
    values: Array,
    rows: slice,
    count: int,
    n_coarse: int,
) -> Array:
    joined = cells.join(context, space, found, context.read(values, rows), count, n_coarse)
    return context.write(joined)


def _fewest(context: Context, joined: Array, where: Array, aim: float) -> int | None:
    places = context.read(where)
    needed = cells_to_meet(context.read(joined), places[:, 0], places[:, 1:])
    for count in range(1, joined.shape[1] + 1):
        recalls = (needed <= count).mean(axis=1)
        if recalls.mean() - _STANDARD_ERRORS * recalls.std() / np.sqrt(len(recalls)) >= aim:
            return count
    return None
