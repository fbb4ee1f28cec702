"""Each unit's vector in b, sent into a by a map that was fitted without the unit's fold.

One pass sums each fold's products, so a fold's map costs only a solve. A second pass applies them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.linalg import maps as kernels
from embedgeom.jobs.kernels.linalg.moments import thin
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.kernels.stats import splits
from embedgeom.jobs.pairs import held_out
from embedgeom.jobs.pairs.held_out import Copies
from embedgeom.jobs.search.queries import query_rounds
from embedgeom.jobs.spaces import Pair, Prepared, Space, join_vectors, write_vectors
from embedgeom.jobs.steps import (
    Context,
    Layout,
    Note,
    Rounds,
    Shard,
    Step,
    positions_within,
    single_shard,
    split,
    step,
)
from embedgeom.schemas.records import Array, Record

MAX_RANK = 4096
"""With more units and more columns than this, the jobs that fit these maps must be named."""

_BLOCK_ROWS = 2**14


class Mapped(Record):
    cosines: Array
    """For each unit, between its mapped vector and its vector in a."""
    mean_cosine: float
    hits: Array | None
    """For the first few of `query_order`: whether the mapped vector finds its own in a."""


class _Sides(Record):
    a: Prepared
    b: Prepared
    folds: Array
    is_orthogonal: bool

    @property
    def widths(self) -> tuple[int, int]:
        return self.a.values.shape[1], self.b.values.shape[1]

    @property
    def scales(self) -> tuple[float, float]:
        return unit_scale(self.a.magnitude), unit_scale(self.b.magnitude)

    def by_fold(
        self, context: Context, rows: slice, wanted: range
    ) -> Iterator[tuple[int, NDArray[Any], Any, Any]]:
        """Each fold's lines within the block, and their rows of a and of b, brought near 1."""
        folds = context.read(self.folds, rows)
        both = [context.to_device(side.values, rows) for side in (self.a, self.b)]
        for fold in wanted:
            if len(lines := np.flatnonzero(folds == fold)):
                a, b = (
                    values[lines].astype(float, copy=False) * scale
                    for values, scale in zip(both, self.scales, strict=True)
                )
                yield fold, lines, a, b


def mapped(pair: Pair, n_folds: int, n_queries: int) -> Step:
    """The step whose result is `Mapped`, with at least `n_queries` hits."""
    a, b, is_orthogonal = pair.a, pair.b, pair.a.width == pair.b.width
    # Spaces of one width turn together, which keeps the identity between them.
    groups = [[a, b]] if is_orthogonal else [[a], [b]]
    sides = [side for group in groups for side in _no_wider_than_tall(group)]
    width_a, width_b = (min((1 + is_orthogonal) * pair.n, each.width or 0) for each in (a, b))
    size = width_b * (width_a if is_orthogonal else width_a + width_b)
    copies, labels = held_out.copies(a), held_out.labels(pair, "auto")
    planned = _map(*sides, is_orthogonal, copies, labels, n_folds, a.config.seed, n_queries)
    return planned.costing(
        memory=64 * size + 40 * a.n,
        flops=size * (4 * a.n + 25 * n_folds * width_b) + n_queries * a.n * (width_a + 40),
    )


def notes(pair: Pair, n_folds: int) -> list[Note]:
    n_training, width = pair.n - -(-pair.n // n_folds), pair.b.width or 0
    message = (
        f"The map is fitted on {n_training} units of width {width}. With under two a column, it "
        "may fit worse than a map on more units would."
    )
    return [Note("few_units", message)] if n_training < 2 * width else []


def query_order(n: int, count: int, seed: int) -> NDArray[Any]:
    """A sample of the units. A smaller one is the start of a larger one."""
    return np.random.default_rng([seed, n]).permutation(n)[:count]


def hit_rounds(
    layout: Layout, a: Prepared, copies: Copies, queries: Prepared, order: NDArray[Any]
) -> Rounds[Array]:
    """For each unit of `order`, whether its query is nearest to its own row of a, or to a copy.

    The queries stand in the order of the units' numbers.
    """
    nearest = yield from query_rounds(layout, a, queries, 1)
    return (yield from single_shard(_hits, nearest.indices, copies.firsts, order))


def _hits(context: Context, nearest: Array, firsts: Array, order: NDArray[Any]) -> Array:
    groups, found = context.read(firsts), context.read(nearest)[:, 0]
    return context.write(groups[found[np.argsort(np.argsort(order))]] == groups[order])


def _no_wider_than_tall(spaces: list[Space]) -> list[Step]:
    """The spaces' rows, in common coordinates that are no more than all their rows."""
    rows, n, width = [each.rows for each in spaces], len(spaces) * spaces[0].n, spaces[0].width or 0
    if width <= n:
        return rows
    turned = _turn(rows).costing(memory=32 * n * width, flops=24 * n * n * width)
    return [_one_of(turned, position) for position in range(len(spaces))]


@step("compatibility", version=2, dense=True)
def _turn(context: Context, spaces: list[Prepared]) -> list[Prepared]:
    context.use_idle_cores()
    rows = context.xp.concatenate([context.to_device(each.values) for each in spaces])
    turned = to_host(thin(rows.astype(float, copy=False)))
    return [write_vectors(context, own) for own in np.split(turned, len(spaces))]


@step("compatibility", version=1)
def _one_of(context: Context, spaces: Sequence[Prepared], position: int) -> Prepared:
    return spaces[position]


@step("compatibility", version=2, capacity="n_queries", dense=True)
def _map(
    layout: Layout,
    a: Prepared,
    b: Prepared,
    is_orthogonal: bool,
    copies: Copies,
    labels: NDArray[Any] | None,
    n_folds: int,
    seed: int,
    n_queries: int,
) -> Rounds[Mapped]:
    folds, order = yield from single_shard(_draw, copies, labels, n_folds, seed, n_queries)
    sides = _Sides(a, b, folds, is_orthogonal)
    width_a, width_b = sides.widths
    blocks = layout.blocks(a.n, _BLOCK_ROWS, 32 * (width_a + width_b))
    runs = split(len(blocks), -(-len(blocks) // layout.slots))
    batches = split(n_folds, layout.memory // (16 * width_b * (width_a + width_b)))
    summed = yield [
        Shard(_sum_folds, sides, blocks[run], batch) for batch in batches for run in runs
    ]
    parts = [part for own in summed for part in own]
    matrices = yield [
        Shard(_solve, sides, [sums for other, sums in parts if other != fold])
        for fold in range(n_folds)
    ]
    asked = np.sort(order)
    applied = yield [
        Shard(_apply, sides, matrices, rows, asked[positions_within(asked, rows)])
        for rows in blocks
    ]
    cosines, totals, queries = zip(*applied, strict=True)
    hits = None
    if n_queries:
        joined = join_vectors([each for each in queries if each is not None])
        hits = yield from hit_rounds(layout, a, copies, joined, order)
    return Mapped(Array.concatenate(cosines), sum(totals) / a.n, hits)


def _draw(
    context: Context,
    copies: Copies,
    labels: NDArray[Any] | None,
    n_folds: int,
    seed: int,
    n_queries: int,
) -> tuple[Array, NDArray[Any]]:
    copied = context.read(copies.firsts)
    folds = splits.folds(copied if labels is None else labels, copied, n_folds, seed)
    return context.write(folds), query_order(len(copied), n_queries, seed)


def _sum_folds(
    context: Context, sides: _Sides, blocks: list[slice], batch: slice
) -> list[tuple[int, Array]]:
    """For each fold of the batch B'A and, for least squares, B'B beside it."""
    sums: dict[int, Any] = {}
    for rows in blocks:
        for fold, _, a, b in sides.by_fold(context, rows, range(batch.start, batch.stop)):
            added = b.T @ a if sides.is_orthogonal else context.xp.hstack([b.T @ a, b.T @ b])
            sums[fold] = sums.get(fold, 0) + added
    return [(fold, context.write(products)) for fold, products in sums.items()]


def _solve(context: Context, sides: _Sides, parts: list[Array]) -> Array:
    """The map between the rows as `by_fold` gives them."""
    context.use_idle_cores()
    width_a, width_b = sides.widths
    total = np.zeros((width_b, width_a + (0 if sides.is_orthogonal else width_b)))
    for part in parts:
        total += context.read(part)
    sums = context.xp.asarray(total)
    if sides.is_orthogonal:
        return context.write(kernels.orthogonal(sums, is_complete=False))
    return context.write(kernels.least_squares(sums[:, :width_a], sums[:, width_a:]))


def _apply(
    context: Context, sides: _Sides, matrices: list[Array], rows: slice, asked: NDArray[Any]
) -> tuple[Array, float, Prepared | None]:
    """The block's cosines, their sum, and the mapped vectors of the units `asked`."""
    cosines, asked = np.empty(rows.stop - rows.start), asked - rows.start
    queries = np.empty((len(asked), sides.widths[0]))
    scale_a, scale_b = sides.scales
    for fold, lines, a, b in sides.by_fold(context, rows, range(len(matrices))):
        sent = b @ context.to_device(matrices[fold])
        cosines[lines] = to_host(kernels.cosines(sent, a))
        _, places, own = np.intersect1d(asked, lines, assume_unique=True, return_indices=True)
        queries[places] = to_host(sent[own]) / (scale_b if sides.is_orthogonal else scale_a)
    written = write_vectors(context, queries) if len(asked) else None
    return context.write(cosines), float(cosines.sum()), written
