"""Spaces derived from others: a subset of the rows, or the labels' centroids.

A derived space has its own key, so all pairs on the same units share what is computed from it.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs.kernels.rows import add_by_label, unit_rows
from embedgeom.jobs.spaces import (
    Kind,
    Labels,
    OnDemand,
    Prepared,
    Space,
    join_vectors,
    write_vectors,
)
from embedgeom.jobs.steps import (
    Context,
    Layout,
    NotApplicable,
    Rounds,
    Shard,
    positions_within,
    single_shard,
    split_range,
    step,
)
from embedgeom.schemas.records import Array

_BLOCK_BYTES = 2**24


def subset(space: Space, rows: NDArray[Any]) -> Space:
    """The space cut to these rows, in this order."""
    if is_whole(rows, space.n):
        return space
    return replace(
        space,
        n=len(rows),
        rows=_take(space.rows, rows.astype(np.int32)),
        stack=space.stack and space.stack.map(lambda own: _take(own, rows.astype(np.int32))),
        ids=None if space.ids is None else space.ids.take(rows),
        row_numbers=space.numbers[rows],
        labels=space.labels and Labels(space.labels.names, space.labels.codes[rows]),
        features=OnDemand(space.features.keys, lambda name: space.features[name][rows]),
        is_cut=True,
    )


def is_whole(rows: NDArray[Any], n: int) -> bool:
    return len(rows) == n and bool((np.diff(rows) > 0).all())


def are_dense(rows: NDArray[Any]) -> bool:
    """Whether reading the range that holds these rows wastes little."""
    return bool(np.ptp(rows) < 2 * len(rows))


def pick(context: Context, values: Array, rows: NDArray[Any]) -> NDArray[Any]:
    """`values[rows]` for one or more rising rows, without ever holding the whole array."""
    picked = []
    for part in values.ranges:
        if len(own := rows[positions_within(rows, part)]):
            picked.append(context.read(values, slice(own[0], own[-1] + 1))[own - own[0]])
    return np.concatenate(picked)


def centroids(space: Space) -> Space:
    """One row a label: the normalised mean of its vectors, or its items' mean distances."""
    space.require("vectors", "distance", "dissimilarity")
    if space.labels is None or not len(space.labels.names):
        raise NotApplicable("no_labels", f"Needs labels, and {space.name!r} has none.")
    names, codes = space.labels.names, space.labels.codes
    return replace(
        space,
        n=len(names),
        rows=_average(space.rows, codes, len(names)),
        stack=space.stack and space.stack.map(lambda own: _average(own, codes, len(names))),
        ids=names,
        row_numbers=None,
        labels=None,
        features=OnDemand(
            space.features.keys, lambda name: _label_means(space.features[name], codes, len(names))
        ),
        is_cut=True,
        is_by_label=True,
    )


def _label_means(values: NDArray[Any], codes: NDArray[Any], n_labels: int) -> NDArray[Any]:
    known = (codes >= 0) & ~np.isnan(values)
    counts = np.bincount(codes[known], minlength=n_labels)
    return np.bincount(codes[known], values[known], n_labels) / np.where(counts, counts, np.nan)


def moving_blocks(layout: Layout, n_rows: int, row_bytes: int) -> list[slice]:
    """Ranges for a shard that only moves rows."""
    return layout.blocks(n_rows, max(1, _BLOCK_BYTES // max(row_bytes, 1)), 4 * row_bytes)


def join_blocks(kind: Kind, blocks: list[Prepared]) -> Prepared:
    if kind == "vectors":
        return join_vectors(blocks)
    values = Array.concatenate(block.values for block in blocks)
    return Prepared("distance", len(values), values)


@step("units", version=1)
def _take(layout: Layout, space: Prepared, rows: NDArray[Any]) -> Rounds[Prepared]:
    return (yield from take_rounds(layout, space, rows))


def take_rounds(layout: Layout, space: Prepared, rows: NDArray[Any]) -> Rounds[Prepared]:
    if space.kind == "graph":
        return (yield from single_shard(_take_nodes, space, rows))
    blocks = moving_blocks(layout, len(rows), space.values.row_bytes)
    columns = rows if space.kind == "distance" else None
    taken = yield [Shard(take_rows, space.values, rows[block], columns) for block in blocks]
    return join_blocks(space.kind, taken)


def take_rows(
    context: Context, array: Array, rows: NDArray[Any], columns: NDArray[Any] | None
) -> Prepared:
    """A block of vectors or, given `columns`, of a distance matrix."""
    values = context.take(array, rows)
    if columns is None:
        return write_vectors(context, values)
    return Prepared("distance", len(rows), context.write(values[:, columns]))


def _take_nodes(context: Context, space: Prepared, rows: NDArray[Any]) -> Prepared:
    return subgraph(context, context.read(space.values), space.n, rows)


def subgraph(context: Context, edges: NDArray[Any], n: int, rows: NDArray[Any]) -> Prepared:
    """The edges among these of n nodes, which are renumbered from 0."""
    numbers = np.full(n, -1)
    numbers[rows] = np.arange(len(rows))
    one, other = (numbers[edges[:, end].astype(np.int64)] for end in (0, 1))
    low, high = np.minimum(one, other), np.maximum(one, other)
    order = np.argsort(low << 32 | high, kind="stable")[np.count_nonzero(low < 0) :]
    kept = np.column_stack([low[order], high[order], edges[order, 2]])
    return Prepared("graph", len(rows), context.write(kept))


@step("units", version=1)
def _average(layout: Layout, space: Prepared, codes: NDArray[Any], count: int) -> Rounds[Prepared]:
    # A shard owns whole labels, so that no partial sums of labels x width pile up.
    order = np.argsort(codes, kind="stable").astype(np.int32)
    starts = np.searchsorted(codes[order], np.arange(count + 1))
    rows_a_label = -(-space.n // count)
    shards = []
    for labels in moving_blocks(layout, count, space.values.row_bytes * rows_a_label):
        rows = order[starts[labels.start] : starts[labels.stop]]
        columns = codes if space.kind == "distance" else None
        shards.append(Shard(_average_labels, space.values, rows, codes[rows], columns))
    return join_blocks(space.kind, (yield shards))


def _average_labels(
    context: Context,
    array: Array,
    rows: NDArray[Any],
    codes: NDArray[Any],
    column_codes: NDArray[Any] | None,
) -> Prepared:
    first = codes[0]
    sums = np.zeros((codes[-1] - first + 1, array.shape[1]))
    order = np.argsort(rows, kind="stable")
    rows, lines = rows[order], codes[order] - first
    size = min(context.memory // 4, _BLOCK_BYTES) // array.row_bytes
    # Rows that lie together are read in place, which takes one stored part at a time.
    for stored in array.ranges if are_dense(rows) else [slice(0, len(array))]:
        for part in split_range(positions_within(rows, stored), size):
            add_by_label(context.take(array, rows[part]), lines[part], sums)
    if column_codes is None:
        return write_vectors(context, unit_rows(sums))
    sizes = np.bincount(column_codes[column_codes >= 0])
    labels = first + np.arange(len(sums))
    both_ways = np.zeros((len(sizes), len(sums)))
    add_by_label(np.ascontiguousarray(sums.T), column_codes, both_ways)
    means = both_ways.T / np.outer(sizes[labels], sizes)
    means[np.arange(len(sums)), labels] = 0
    return Prepared("distance", len(means), context.write(means))
