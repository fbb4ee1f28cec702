"""The neighbour search: candidates, ranked by exact distance.

On CPUs it is sharded by pairs of panels. Round one searches each panel against itself, which gives
every row a bound. Round two searches each pair of panels once, for both sides. Round three merges
each row's lists, ranks them by exact distance, and searches again for any row where rounding could
have hidden a neighbour.

On GPUs, and for approximate candidates, there is one round: each shard takes a block of rows.
"""

from itertools import chain, combinations
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from embedgeom.jobs import search_approximate, search_device, search_growth
from embedgeom.jobs.job import Settings
from embedgeom.jobs.kernels import search_candidates as candidates
from embedgeom.jobs.kernels import search_cuda as cuda
from embedgeom.jobs.kernels import search_exact as exact
from embedgeom.jobs.kernels import search_tiles as tiles
from embedgeom.jobs.kernels.search_exact import Lists
from embedgeom.jobs.neighbor_lists import Neighbors as Neighbors
from embedgeom.jobs.neighbor_lists import join_lists, write_lists
from embedgeom.jobs.search_fallback import search_again, search_clumps
from embedgeom.jobs.spaces import Prepared, Space
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, Step, overlap, split, step
from embedgeom.schemas.records import Array, Record

Rows = NDArray[np.int32]

_PANELS = 16
_SMALLEST_PANEL = 8192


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
    if is_approximate(space):
        probes, width = space.config[NeighborsSettings].probes, space.width or 0
        return _search_index(space.rows, k, probes, space.config.seed).costing(
            memory=search_approximate.host_bytes(space.n, width),
            flops=5 * probes * space.n**1.5 * width,
        )
    flops = space.n**2 * ((space.width or 0) / 2 + 20) + 40 * space.n * k * (space.width or 0)
    return _search(space.rows, k).costing(flops=flops)


def is_approximate(space: Space) -> bool:
    return space.kind == "vectors" and space.config[NeighborsSettings].method == "approximate"


class _Found(Record):
    """Packed candidates for consecutive rows."""

    first: int
    lists: Array

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + len(self.lists))


@step("neighbors", version=1, capacity="k", incremental=True)
def _search(layout: Layout, space: Prepared, k: int) -> Rounds[Neighbors]:
    return (yield from search_rounds(layout, space, k))


def search_rounds(layout: Layout, space: Prepared, k: int) -> Rounds[Neighbors]:
    if space.kind == "distance":
        blocks = layout.blocks(space.n, 1024, space.values.row_bytes)
        return join_lists((yield [Shard(_search_block, space, rows, k) for rows in blocks]))
    if layout.device == "gpu":
        blocks = _row_blocks(layout, space, k)
        return join_lists(
            (yield [Shard(_exact_block, space, rows, k) for rows in blocks]), space.fingerprints
        )

    if growth := (yield from search_growth.find_growth(layout, space, k)):
        return (yield from search_growth.grow(layout, space, growth, k))

    width = space.values.shape[1]
    row_bytes = 2 * (tiles.panel_row_bytes(width) + 24 * candidates.list_size(k) + 160)
    # Each panel adds a partial list for every row, so there are only enough to fill the slots.
    n_panels = min(_PANELS, 2 * layout.slots)
    size = layout.block_rows(max(_SMALLEST_PANEL, -(-space.n // n_panels)), row_bytes)
    found: list[_Found] = yield [
        Shard(_search_within, space, rows, k) for rows in split(space.n, size)
    ]
    across = yield [Shard(_search_across, space, a, b, k) for a, b in combinations(found, 2)]
    found = [*found, *chain.from_iterable(across)]

    merges = []
    block_rows = max(min(4096, space.n // layout.slots + 1), space.n // 256, 512)
    for block in layout.blocks(space.n, block_rows, 64 * candidates.list_size(k)):
        parts = [each for each in found if overlap(each.rows, block)]
        merges.append(Shard(_merge, space, block, parts, k))
    return join_lists((yield merges), space.fingerprints)


@step("neighbors", version=1, capacity="k")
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


def _numbers(block: slice) -> Rows:
    return np.arange(block.start, block.stop, dtype=np.int32)


def _generous(k: int) -> int:
    """Enough candidates that the k nearest are among them, when their order is only rough."""
    return k + k // 2 + 8


def _exact_block(context: Context, space: Prepared, block: slice, k: int) -> Neighbors:
    rows = _numbers(block)
    return write_lists(context, search_rows(context, space, rows, k))


def search_rows(context: Context, space: Prepared, rows: Rows, k: int) -> Lists:
    """The exact lists of some rows of a space of vectors, in one shard."""
    lists, unsure = exact.empty_lists(len(rows), k), np.ones(len(rows), bool)
    for precision in search_device.PRECISIONS if context.device == "gpu" else ():
        if len(lines := np.flatnonzero(unsure)):
            listed, bounds = search_device.candidates(
                context, space, rows[lines], _generous(k), precision
            )
            ranked = exact.empty_lists(len(lines), k)
            unsure[lines] = _rerank(context, space, rows[lines], listed, bounds, ranked)
            lists.distances[lines], lists.indices[lines] = ranked
    search_again(context, space, rows, unsure, np.ones(space.n, bool), lists)
    return lists


def _approximate_block(
    context: Context, space: Prepared, block: slice, k: int, probes: int, seed: int
) -> Neighbors:
    rows = _numbers(block)
    listed = search_approximate.candidates(context, space, block, _generous(k), probes, seed)
    lists = exact.empty_lists(len(rows), k)
    if (is_short := _rerank(context, space, rows, listed, np.inf, lists)).any():
        whole = search_rows(context, space, rows[is_short], k)
        lists.distances[is_short], lists.indices[is_short] = whole
    return write_lists(context, lists)


def _search_within(context: Context, space: Prepared, rows: slice, k: int) -> _Found:
    context.use_idle_cores()
    (panel,) = _load_panels(context, space, rows)
    lists = candidates.empty_candidates(len(panel.rows), k)
    candidates.scan(panel, panel, lists, lists)
    return _Found(rows.start, context.write(candidates.pack(lists)))


def _search_across(context: Context, space: Prepared, a: _Found, b: _Found, k: int) -> list[_Found]:
    for_a, for_b = (
        candidates.empty_candidates(len(side.lists), k, context.read(side.lists)[:, 0])
        for side in (a, b)
    )
    panel_a, panel_b = _load_panels(context, space, a.rows, b.rows)
    candidates.scan(panel_a, panel_b, for_a, for_b)
    sides = (a, for_a), (b, for_b)
    return [_Found(side.first, context.write(candidates.pack(lists))) for side, lists in sides]


def _load_panels(context: Context, space: Prepared, *sides: slice) -> list[tiles.Panel]:
    scale, centre = tiles.unit_scale(space.magnitude), None
    panels = [tiles.empty_panel(_numbers(rows), space.values.shape[1]) for rows in sides]
    for panel in panels:
        for lines in split(len(panel.rows), context.memory // (8 * space.values.row_bytes)):
            values, where = context.gather(space.values, panel.rows[lines])
            centre = tiles.centre_of(values, where) if centre is None else centre
            tiles.fill_panel(panel, lines.start, values, where, centre, scale)
    return panels


def _merge(
    context: Context, space: Prepared, block: slice, parts: list[_Found], k: int
) -> Neighbors:
    rows = _numbers(block)
    merged = candidates.empty_candidates(len(rows), k)
    for part in parts:
        shared = overlap(part.rows, block)
        packed = context.read(
            part.lists, slice(shared.start - part.first, shared.stop - part.first)
        )
        candidates.absorb(merged, shared.start - block.start, packed)
    listed, bounds = candidates.unpack(candidates.pack(merged))
    lists = exact.empty_lists(len(rows), k)
    unsure = _rerank(context, space, rows, listed, bounds, lists)
    search_clumps(context, space, rows, unsure, lists)
    search_again(context, space, rows, unsure, np.ones(space.n, bool), lists)
    return write_lists(context, lists)


def _rerank(
    context: Context,
    space: Prepared,
    rows: Rows,
    listed: Rows,
    bounds: NDArray[Any] | float,
    lists: Lists,
) -> NDArray[np.bool_]:
    """Put candidates in the lists by exact distance. Returns which rows may have missed some."""
    rerank = cuda.rerank if context.device == "gpu" else exact.rerank
    scale = tiles.unit_scale(space.magnitude)
    wanted = np.column_stack([rows, np.where(listed < 0, rows[:, None], listed)])
    row_bytes = wanted.shape[1] * (space.values.row_bytes + 24)
    for lines in split(len(rows), min(context.memory, context.device_memory) // row_bytes):
        values, where = context.gather_to_device(space.values, wanted[lines])
        rerank(values, where, listed[lines], scale, Lists(*(each[lines] for each in lists)))
    return ~((lists.distances[:, -1] * scale) ** 2 < bounds)


def _search_block(context: Context, space: Prepared, block: slice, k: int) -> Neighbors:
    rows = _numbers(block)
    lists = exact.empty_lists(len(rows), k)
    exact.search_matrix(context.read(space.values, block), rows, np.ones(space.n, bool), lists)
    return write_lists(context, lists)
