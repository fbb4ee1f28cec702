"""Duplicate rows, and the neighbours of the rows that remain without them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs import search, units
from embedgeom.jobs.kernels.search import duplicates as kernels
from embedgeom.jobs.kernels.search.exact import Lists, empty_lists, keep_allowed, search_vectors
from embedgeom.jobs.kernels.search.tiles import unit_scale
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
        return rows if self.rows is None else context.read(self.rows)[rows]

    def for_every_row(self, context: Context, values: NDArray[Any]) -> Array:
        """Store one value a group as one value a row."""
        return context.write(values if self.groups is None else values[context.read(self.groups)])


def groups(space: Space) -> Step:
    """The step whose result is the space's `Groups`."""
    neighbors = search.nearest(space, _SCALE_NEIGHBOR + _SPARE)
    return _group(space.rows, neighbors, space.duplicate_tolerance).costing(memory=64 * space.n)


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
        spacings = yield [Shard(_spacing, space, near, is_original, rows, k) for rows in blocks]
    threshold = tolerance * (yield from single_shard(_median, Array.concatenate(spacings)))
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
    context: Context, space: Prepared, near: Neighbors, is_original: Array, rows: slice, k: int
) -> Array:
    lists = _among(context, space, near, context.read(is_original), rows, k)
    return context.write(lists.distances[:, -1])


def _median(context: Context, values: Array) -> float:
    return float(np.median(context.read(values)))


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
    # With this many duplicates most lists would fall short, and a new search is quicker.
    if k and grouped.n_groups * (k + _SPARE) < space.n * k:
        rows, numbers = yield from single_shard(_renumber, grouped.firsts)
        kept = yield from units.take_rounds(layout, space, (yield from single_shard(_read, rows)))
        found = yield from search_anew(layout, kept, k)
        return Distinct(kept.n, Neighbors(found.distances, found.indices), rows, numbers)
    blocks = layout.blocks(space.n, 4096, 4 * near.distances.row_bytes)
    *lists, (rows, numbers) = yield [
        *(Shard(_distinct_lists, space, near, grouped.firsts, rows, k) for rows in blocks),
        Shard(_renumber, grouped.firsts),
    ]
    return Distinct(grouped.n_groups, join_lists(lists), rows, numbers)


def _read(context: Context, array: Array) -> NDArray[Any]:
    return context.read(array)


def _renumber(context: Context, firsts: Array) -> tuple[Array, Array]:
    rows, numbers = np.unique(context.read(firsts), return_inverse=True)
    return context.write(rows), context.write(numbers)


def _distinct_lists(
    context: Context, space: Prepared, near: Neighbors, firsts: Array, rows: slice, k: int
) -> Neighbors:
    is_first = context.read(firsts) == np.arange(len(firsts))
    distances, indices = _among(context, space, near, is_first, rows, k)
    numbers = np.cumsum(is_first, dtype=np.int32) - 1
    return write_lists(context, Lists(distances, numbers[indices]))


def _among(
    context: Context,
    space: Prepared,
    near: Neighbors,
    allowed: NDArray[np.bool_],
    block: slice,
    k: int,
) -> Lists:
    """The k nearest allowed rows of each allowed row in the block."""
    lines = np.flatnonzero(allowed[block])
    distances, indices = near.read(context, block, near.k)
    lists = empty_lists(len(lines), k)
    keep_allowed(distances[lines], indices[lines], allowed, lists)
    rows = (lines + block.start).astype(np.int32)
    search_again(
        context, space, rows, np.count_nonzero(lists.indices < 0, axis=1) > 0, allowed, lists
    )
    return lists
