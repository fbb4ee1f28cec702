"""Duplicate rows, and the neighbours of the rows that remain without them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs import columns, search, units
from embedgeom.jobs.kernels.search import duplicates as kernels
from embedgeom.jobs.kernels.search.exact import Lists, empty_lists, keep_allowed, search_vectors
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.search.approximate import ApproximateNeighbors
from embedgeom.jobs.search.fallback import search_again
from embedgeom.jobs.search.lists import Neighbors, join_lists, write_lists
from embedgeom.jobs.spaces import Prepared, Space
from embedgeom.jobs.steps import (
    Context,
    Layout,
    NotApplicable,
    Rounds,
    Shard,
    Step,
    positions_within,
    single_shard,
    split_range,
    step,
)
from embedgeom.schemas.records import Array, Record

# The neighbour whose median distance sets the scale of "nearly the same".
_SCALE_NEIGHBOR = 10

# Extra neighbours, so that a list which loses a few duplicates needs no second search.
_SPARE = 6

_BLOCK_ROWS = 2**15

# A list that loses more is searched again, against every row. For approximate lists that would
# be quadratic again, so this many rows estimate the spacing, and more call for a new search.
_MOST_MENDED = 4096

# Above this many rows, a few of them estimate the median spacing to within a few percent.
_SEARCHED_ROWS = 4096
_PROBES = 64


class Groups(Record):
    threshold: float
    """Rows closer than this are duplicates. It is 0 if all rows are identical."""
    n_groups: int
    firsts: Array | None = None
    """The first row of each row's group. None if there are no duplicates."""


class Distinct(Record):
    """The first row of each group, renumbered from 0, and its neighbours among those."""

    n: int
    neighbors: Neighbors
    rows: Array | None = None
    """Their numbers in the space. None if there are no duplicates."""
    groups: Array | None = None
    """For each of the space's rows, its group's number."""

    def require(self, rows: int) -> None:
        if self.n < rows:
            message = f"Needs at least {rows} distinct rows, and there are {self.n}."
            raise NotApplicable("too_few_rows", message)

    def in_space(self, context: Context, rows: NDArray[Any]) -> NDArray[Any]:
        return rows if self.rows is None else _at(context, self.rows, rows)


class _Mended(Record):
    """The rows whose lists hold too few allowed rows, and whole lists for all or some of them."""

    rows: Array
    lists: Neighbors


def groups(space: Space) -> Step:
    """The step whose result is the space's `Groups`."""
    neighbors = search.nearest(space, _SCALE_NEIGHBOR + _SPARE)
    return _group(space.rows, neighbors, space.duplicate_tolerance).costing(memory=32 * space.n)


def radius(space: Space) -> Step:
    """The step whose result is `Groups.threshold`, or for many rows an estimate with no search."""
    if space.kind != "vectors" or space.n <= _SEARCHED_ROWS:
        return _threshold(groups(space))
    probed = _probe(space.rows, space.duplicate_tolerance, space.config.seed)
    return probed.costing(memory=64 * space.n, flops=8 * _PROBES * space.n * (space.width or 0))


@step("duplicates", version=1)
def _threshold(context: Context, grouped: Groups) -> float:
    return grouped.threshold


@step("duplicates", version=1)
def _probe(layout: Layout, space: Prepared, tolerance: float, seed: int) -> Rounds[float]:
    is_original, probes = yield from single_shard(_draw_probes, space, seed)
    if len(probes) == 1:
        return 0.0
    k = min(_SCALE_NEIGHBOR, len(probes) - 1)
    blocks = layout.blocks(space.n, -(-space.n // layout.slots))
    nearest = yield [Shard(_search_block, space, is_original, probes, rows, k) for rows in blocks]
    return tolerance * float(np.median(np.sort(np.hstack(nearest))[:, k - 1]))


def _draw_probes(context: Context, space: Prepared, seed: int) -> tuple[Array, NDArray[Any]]:
    assert space.fingerprints is not None
    originals = np.unique(context.read(space.fingerprints), return_index=True)[1]
    probes = np.sort(np.random.default_rng(seed).permutation(originals)[:_PROBES])
    return context.write(np.isin(np.arange(space.n), originals)), probes.astype(np.int32)


def _search_block(
    context: Context, space: Prepared, allowed: Array, probes: NDArray[Any], block: slice, k: int
) -> NDArray[Any]:
    queries, lists = context.take(space.values, probes), empty_lists(len(probes), k)
    scale, is_allowed = unit_scale(space.magnitude), context.read(allowed)
    for rows in split_range(block, min(1024, context.memory // (8 * space.values.row_bytes))):
        others = context.read(space.values, rows)
        search_vectors(queries, probes, others, rows.start, is_allowed[rows], scale, lists)
    return lists.distances


def distinct(space: Space, k: int) -> Step:
    """The step whose result is `Distinct`, with k neighbours a row or as many as there are."""
    k = min(k, space.n - 1)
    arguments = space.rows, search.nearest(space, k + _SPARE), groups(space), k
    if search.is_approximate(space):
        return _keep_distinct_roughly(*arguments, search.aim_of(space))
    return _keep_distinct(*arguments)


@step("duplicates", version=1)
def _group(layout: Layout, space: Prepared, near: Neighbors, tolerance: float) -> Rounds[Groups]:
    blocks = layout.blocks(space.n, _BLOCK_ROWS, 4 * near.distances.row_bytes)
    surveys = yield [Shard(_survey, near, rows) for rows in blocks]
    masks, spacings, counts, closest = map(list, zip(*surveys, strict=True))
    is_original, n_originals = Array.concatenate(masks), sum(counts)
    if n_originals == 1:
        return (yield from single_shard(_all_identical, space.n))
    if n_originals < space.n:
        k = min(_SCALE_NEIGHBOR, n_originals - 1)
        short = yield from _short_rows(near, is_original, blocks, k)
        most = _MOST_MENDED if isinstance(near, ApproximateNeighbors) else space.n
        mended = yield from _mend(layout, space, is_original, short, min(len(short), most), k)
        spacings = yield [Shard(_spacing, near, is_original, mended, rows, k) for rows in blocks]
    threshold = tolerance * (yield from columns.median(Array.concatenate(spacings)))
    if n_originals == space.n and min(closest) >= threshold:
        return Groups(threshold, space.n)
    found = yield [Shard(_close_pairs, near, is_original, rows, threshold) for rows in blocks]
    links, crowded = (Array.concatenate(arrays) for arrays in zip(*found, strict=True))
    return (yield from single_shard(_connect, space, links, crowded, threshold))


def _survey(context: Context, near: Neighbors, rows: slice) -> tuple[Array, Array, int, float]:
    """Which rows copy no earlier row exactly, and their spacing if none does."""
    distances, indices = near.read(context, rows, _SCALE_NEIGHBOR)
    is_original = (distances[:, 0] > 0) | (indices[:, 0] > np.arange(rows.start, rows.stop))
    return (
        context.write(is_original),
        context.write(distances[:, -1]),
        int(is_original.sum()),
        float(distances[:, 0].min()),
    )


def _all_identical(context: Context, n: int) -> Groups:
    return Groups(0.0, 1, context.write(np.zeros(n, np.int64)))


def _spacing(
    context: Context, near: Neighbors, allowed: Array, mended: _Mended | None, rows: slice, k: int
) -> Array:
    return context.write(_among(context, near, allowed, mended, rows, k).distances[:, -1])


def _close_pairs(
    context: Context, near: Neighbors, is_original: Array, rows: slice, threshold: float
) -> tuple[Array, Array]:
    """The listed pairs of duplicates, and the rows that may have more than they list."""
    distances, indices = near.read(context, rows, near.k)
    is_close = (distances < threshold) | (distances == 0)
    originals = context.read(is_original, rows)
    is_close[~originals, 1:] = False
    lines, places = np.nonzero(is_close)
    links = np.column_stack([lines + rows.start, indices[lines, places]])
    crowded = np.flatnonzero(is_close[:, -1] & originals) + rows.start
    return context.write(links), context.write(crowded)


def _connect(
    context: Context, space: Prepared, links: Array, crowded: Array, threshold: float
) -> Groups:
    firsts = np.arange(space.n)
    kernels.join(firsts, context.read(links))
    # A pair that neither row lists has a full list at both ends.
    if len(rows := context.read(crowded)) > 1:
        values = context.take(space.values, rows)
        if space.kind == "distance":
            unlisted = np.argwhere(values[:, rows] < threshold)
        else:
            unlisted = kernels.close_links(values, threshold, unit_scale(space.magnitude))
        kernels.join(firsts, rows[unlisted])
    n_groups = int(np.count_nonzero(firsts == np.arange(space.n)))
    return Groups(threshold, n_groups, context.write(firsts))


@step("duplicates", version=1, capacity="k", dense=True)
def _keep_distinct(
    layout: Layout, space: Prepared, near: Neighbors, grouped: Groups, k: int
) -> Rounds[Distinct]:
    return (yield from _distinct_rounds(layout, space, near, grouped, k, search.search_rounds))


@step("duplicates", version=1, capacity="k", dense=True)
def _keep_distinct_roughly(
    layout: Layout,
    space: Prepared,
    near: Neighbors,
    grouped: Groups,
    k: int,
    aim: search.Aim,
) -> Rounds[Distinct]:
    by_cells = partial(search.approximate_rounds, aim=aim)
    return (yield from _distinct_rounds(layout, space, near, grouped, k, by_cells))


def _distinct_rounds(
    layout: Layout,
    space: Prepared,
    near: Neighbors,
    grouped: Groups,
    k: int,
    search_anew: Callable[[Layout, Prepared, int], Rounds[Neighbors]],
) -> Rounds[Distinct]:
    if grouped.firsts is None:
        return Distinct(space.n, near)
    k = min(k, grouped.n_groups - 1)
    is_first, rows, numbers = yield from single_shard(_renumber, grouped.firsts)
    blocks = layout.blocks(space.n, _BLOCK_ROWS, 4 * near.distances.row_bytes)
    # With this many duplicates most lists would fall short, and a new search is quicker.
    if not k or grouped.n_groups * (k + _SPARE) >= space.n * k:
        short = yield from _short_rows(near, is_first, blocks, k)
        if len(short) <= _MOST_MENDED or not isinstance(near, ApproximateNeighbors):
            mended = yield from _mend(layout, space, is_first, short, len(short), k)
            lists = yield [
                Shard(_distinct_lists, near, is_first, mended, numbers, own, k) for own in blocks
            ]
            return Distinct(grouped.n_groups, join_lists(lists), rows, numbers)
    parts = units.moving_blocks(layout, len(rows), space.values.row_bytes)
    taken = yield [Shard(_take_firsts, space, rows, part) for part in parts]
    found = yield from search_anew(layout, units.join_blocks(space.kind, taken), k)
    return Distinct(len(rows), Neighbors(found.distances, found.indices), rows, numbers)


def _renumber(context: Context, firsts: Array) -> tuple[Array, Array, Array]:
    """Which rows are first in their groups, those rows, and each row's group."""
    is_first = (own := context.read(firsts)) == np.arange(len(firsts))
    numbers = (np.cumsum(is_first) - 1)[own]
    return context.write(is_first), context.write(np.flatnonzero(is_first)), context.write(numbers)


def _take_firsts(context: Context, space: Prepared, rows: Array, part: slice) -> Prepared:
    kept = context.read(rows) if space.kind == "distance" else None
    return units.take_rows(context, space.values, context.read(rows, part), kept)


def _distinct_lists(
    context: Context,
    near: Neighbors,
    is_first: Array,
    mended: _Mended | None,
    numbers: Array,
    rows: slice,
    k: int,
) -> Neighbors:
    distances, indices = _among(context, near, is_first, mended, rows, k)
    return write_lists(context, Lists(distances, _at(context, numbers, indices).astype(np.int32)))


def _at(context: Context, column: Array, indices: NDArray[Any]) -> NDArray[Any]:
    return context.take(column, indices.ravel()).reshape(indices.shape)


def _short_rows(near: Neighbors, allowed: Array, blocks: list[slice], k: int) -> Rounds[Array]:
    """The allowed rows that list fewer than k allowed rows."""
    return Array.concatenate((yield [Shard(_find_short, near, allowed, b, k) for b in blocks]))


def _find_short(context: Context, near: Neighbors, allowed: Array, block: slice, k: int) -> Array:
    lines = np.flatnonzero(context.read(allowed, block))
    counts = _at(context, allowed, context.read(near.indices, block)[lines]).sum(axis=1)
    return context.write((lines[counts < k] + block.start).astype(np.int32))


def _mend(
    layout: Layout, space: Prepared, allowed: Array, short: Array, count: int, k: int
) -> Rounds[_Mended | None]:
    """Search again for `count` of the short rows, evenly spread."""
    if not count:
        return None
    parts = layout.blocks(count, 1024)
    lists = yield [Shard(_search_short, space, allowed, short, count, part, k) for part in parts]
    return _Mended(short, join_lists(lists))


def _search_short(
    context: Context, space: Prepared, allowed: Array, short: Array, count: int, part: slice, k: int
) -> Neighbors:
    rows = context.take(short, np.arange(part.start, part.stop) * len(short) // count)
    lists = empty_lists(len(rows), k)
    search_again(context, space, rows, np.ones(len(rows), bool), context.read(allowed), lists)
    return write_lists(context, lists)


def _among(
    context: Context, near: Neighbors, allowed: Array, mended: _Mended | None, block: slice, k: int
) -> Lists:
    """The k nearest allowed rows of each allowed row in the block.

    Where only some short rows were mended, each of those stands for the ones after it.
    """
    lines = np.flatnonzero(context.read(allowed, block))
    distances, indices = (each[lines] for each in near.read(context, block, near.k))
    lists = empty_lists(len(lines), k)
    keep_allowed(distances, indices, _at(context, allowed, indices), lists)
    if mended is not None:
        short = context.read(mended.rows)
        own = positions_within(short, block)
        places = np.arange(own.start, own.stop) * len(mended.lists.indices) // len(short)
        at = np.searchsorted(lines, short[own] - block.start)
        lists.distances[at] = context.take(mended.lists.distances, places)
        lists.indices[at] = context.take(mended.lists.indices, places)
    return lists
