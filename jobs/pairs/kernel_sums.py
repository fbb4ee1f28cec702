"""Sums over the products of two spaces' Gram matrices, for a block of pairs at a time.

A pair's sum is the squared norm of X'Y, which takes 2 n w^2 operations. It is also the inner
product of the two Gram matrices: n^2 w for each space, and then only n^2 for each pair, in one
matrix product for the whole block. Each block goes the way that costs less.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from embedgeom.jobs import moments
from embedgeom.jobs.batches import Recent, blocks_of_pairs, shard_count
from embedgeom.jobs.kernels.linalg import alignment as kernels
from embedgeom.jobs.kernels.linalg.moments import KernelSums, hsic
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor
from embedgeom.jobs.moments import VALUE_FLOPS, Frame
from embedgeom.jobs.spaces import Space, once_a_space
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, Step, single_shard, split, step
from embedgeom.schemas.records import Array, Record

# From this many operations for its own sums, a space's products are in float32.
_SINGLE_FLOPS = 2**24

# Unless unbiased HSIC is under this share of the plain one: that difference magnifies rounding.
_SINGLE_SHARE = 0.05

_BLOCK_SPACES = 384

# The operations that take as long as reading a byte.
_BYTE_FLOPS = 30

_CHUNK_BYTES = 2**22

Tile = tuple[slice, slice]


class Kernel(Record):
    """A space's centred Gram matrix, and the sums of it that all its pairs need."""

    frame: Frame
    dtype: str
    """That of its products."""
    gram: Array | None = None
    """Stored only if it is about as small as the space."""
    products: float = 0
    diagonals: float = 0
    trace: float = 0

    @property
    def own(self) -> KernelSums:
        return KernelSums(self.products, self.diagonals, self.trace, self.trace)


@once_a_space
def kernel(space: Space) -> Step:
    """The step whose result is a space's `Kernel`."""
    n, width = space.n, space.width or 0
    side = n if _is_wide(n, width) else width
    found = _measure(moments.frame_in_own_columns(space, centred=True))
    memory = 8 * n * (n + 2 * width) if side == n else 32 * width**2
    return found.costing(memory=memory, flops=n * width * (side / 2 + VALUE_FLOPS))


@lru_cache(maxsize=256)
def costs(n: int, a: int, b: int) -> dict[str, Any]:
    """The `costing` of a pair of these widths."""
    if _is_wide(n, min(a, b)):
        return {"flops": n * n * 8 * _BYTE_FLOPS, "in_bulk": (n * n, n * n * 8 * _BYTE_FLOPS)}
    return {
        "memory": 32 * a * b,
        "flops": n * (a * b + (a + b) * VALUE_FLOPS),
        "in_bulk": (0.7 * n * n, n * (a + b) * (0.4 * n + 2 * VALUE_FLOPS)),
    }


def _is_wide(n: int, width: int) -> bool:
    return n < 2 * width


@step("cka", version=1, dense=True)
def _measure(layout: Layout, frame: Frame) -> Rounds[Kernel]:
    n, width = frame.n, frame.width
    for dtype in ("float32", "float64")[n * width * min(n, width) < _SINGLE_FLOPS :]:
        found = Kernel(frame, dtype)
        if _is_wide(n, width):
            found = yield from single_shard(_store_gram, found)
        else:
            (own,) = yield from _by_columns(layout, [found], np.zeros((1, 2), np.int64))
            found = Kernel(frame, dtype, None, *own.tolist())
        if n > 3 and hsic(found.own, n, debiased=True) > _SINGLE_SHARE * found.products:
            break
    return found


def _store_gram(context: Context, of: Kernel) -> Kernel:
    rows, squares = of.frame.whole(context, of.dtype)
    context.use_idle_cores()
    gram = rows @ rows.T
    sums = kernels.squared_norm(gram), float(squares @ squares), float(squares.sum())
    return Kernel(of.frame, of.dtype, context.write(gram), *sums)


def pair_sums(layout: Layout, spaces: Sequence[Kernel], pairs: Ints) -> Rounds[Floats]:
    """For each pair of positions in `spaces`: the `products` and `diagonals` of `KernelSums`."""
    sizes = np.array([each.frame.n for each in spaces])
    is_single = np.array([each.dtype == "float32" for each in spaces])[pairs].all(axis=1)
    low, high = np.sort(pairs // _BLOCK_SPACES).T
    groups = ((sizes[pairs[:, 0]] * 2 + is_single) * len(spaces) + low) * len(spaces) + high
    order = np.argsort(groups, kind="stable")
    shards, owners, rest = [], [], []
    for block in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        own = _by_rows(layout, *_narrowed(spaces, pairs[block]))
        shards += own
        owners += [block] * len(own)
        rest += [block] * (not own)
    sums = np.zeros((len(pairs), 2))
    for block, part in zip(owners, (yield shards), strict=True):
        sums[block] += part
    if rest:
        block = np.concatenate(rest)
        sums[block] = (yield from _by_columns(layout, spaces, pairs[block]))[:, :2]
    return sums


def _narrowed(spaces: Sequence[Kernel], pairs: Ints) -> tuple[list[Kernel], Ints]:
    """Only the spaces of these pairs, those with the most pairs first, here and in each pair."""
    counts = np.bincount(pairs.ravel())
    used = np.argsort(-counts, kind="stable")
    places = np.argsort(used).astype(np.int32)
    return [spaces[at] for at in used[: np.count_nonzero(counts)]], np.sort(places[pairs])


def _dtype(spaces: Iterable[Kernel]) -> str:
    return max(each.dtype for each in spaces)


def _column_flops(spaces: Sequence[Kernel], pairs: Ints) -> float:
    n, widths = np.array([(each.frame.n, each.frame.width) for each in spaces], float).T
    return float(2 * n[pairs[:, 0]] @ widths[pairs].prod(axis=1))


def _by_rows(layout: Layout, spaces: list[Kernel], pairs: Ints) -> list[Shard]:
    """Shards whose results add up to the pairs' sums, or none if the columns are quicker."""
    n, count = spaces[0].frame.n, len(spaces)
    stored = [each.gram for each in spaces if each.gram is not None]
    made = [each.frame.values for each in spaces if each.gram is None]
    cell_flops = count * (min(count, 2 * (pairs[:, 0].max() + 1)) + 4 * _BYTE_FLOPS)
    cell_flops += 2 * sum(values.shape[1] for values in made)
    side = math.isqrt(layout.memory // (2 * count * np.dtype(_dtype(spaces)).itemsize))
    if made and layout.slots > 1:
        side = min(side, max(256, int(n / math.sqrt(2 * layout.slots)) // 64 * 64 + 64))
    side = layout.block_rows(max(side, 1), 8 * max(a.row_bytes for a in [*stored, *made]))
    n_panels = -(-n // side)
    read = sum(min(a.nbytes, a.nbytes / n_panels + _CHUNK_BYTES) for a in [*stored, *made, *made])
    flops = n_panels * (n_panels + 1) / 2 * ((n / n_panels) ** 2 * cell_flops + _BYTE_FLOPS * read)
    if made and flops > _column_flops(spaces, pairs):
        return []
    tiles = list(combinations_with_replacement(split(n, side), 2))
    runs = split(len(tiles), len(tiles) // shard_count(layout, flops))
    return [Shard(_sum_tiles, spaces, pairs, tiles[run]) for run in runs]


def _sum_tiles(context: Context, spaces: list[Kernel], pairs: Ints, tiles: list[Tile]) -> Floats:
    sums, dtype = np.zeros((len(pairs), 2)), _dtype(spaces)
    for rows, columns in tiles:
        shape = len(spaces), rows.stop - rows.start, columns.stop - columns.start
        stack = context.xp.empty(shape, dtype)
        for at, space in enumerate(spaces):
            stack[at] = _gram_tile(context, space, rows, columns, dtype)
        products = kernels.row_products(stack.reshape(len(spaces), -1), pairs)
        sums[:, 0] += products if rows == columns else 2 * products
        if rows == columns:
            lengths = stack.diagonal(axis1=1, axis2=2).astype(np.float64)
            sums[:, 1] += kernels.row_products(lengths, pairs)
        del stack  # Before the next is made.
    return sums


def _gram_tile(context: Context, space: Kernel, rows: slice, columns: slice, dtype: str) -> Tensor:
    if space.gram is not None:
        return context.to_device(space.gram, rows)[:, columns]
    frame = space.frame
    x = y = next(frame.tiles(context, rows, frame.n, dtype))[0]
    if columns != rows:
        y = next(frame.tiles(context, columns, frame.n, dtype))[0]
    return x @ y.T


def _by_columns(layout: Layout, spaces: Sequence[Kernel], pairs: Ints) -> Rounds[Floats]:
    """A row for each pair: its products, its diagonals and the trace of its first space."""
    flops = _column_flops(spaces, pairs)
    flops += sum(VALUE_FLOPS * spaces[at].frame.values.nbytes / 8 for at in np.unique(pairs))
    n_runs = shard_count(layout, flops) // len(pairs)
    # The rows of a pair are shared out only when there are too few pairs for the workers.
    if n_runs < 2:
        blocks = blocks_of_pairs(layout, pairs, flops)
        found = yield [Shard(_sum_pairs, *_narrowed(spaces, pairs[block])) for block in blocks]
        return np.concatenate(found)[np.argsort(np.concatenate(blocks))]
    runs = [_runs(spaces[a].frame, spaces[b].frame, min(n_runs, 64)) for a, b in pairs]
    both = ((spaces[a], spaces[b]) for a, b in pairs)
    shards = [
        Shard(_sum_run, *two, run) for two, own in zip(both, runs, strict=True) for run in own
    ]
    parts = iter((yield shards))
    return np.array((yield [Shard(_add_runs, [next(parts) for _ in own]) for own in runs]))


def _runs(a: Frame, b: Frame, count: int) -> list[slice]:
    """Each has enough rows to repay a width x width sum of its own."""
    return split(a.n, max(-(-a.n // count), 4 * max(a.width, b.width)))


def _sum_pairs(context: Context, spaces: list[Kernel], pairs: Ints) -> Floats:
    recent = Recent(context.device_memory // 2)
    is_shared = np.bincount(pairs[pairs[:, 0] != pairs[:, 1]].ravel(), minlength=len(spaces)) > 1

    def tiles(at: int, size: int, dtype: str) -> Iterable[tuple[Tensor, Tensor]]:
        frame = spaces[at].frame
        fresh = frame.tiles(context, slice(0, frame.n), size, dtype)
        nbytes = frame.n * frame.width * np.dtype(dtype).itemsize
        if is_shared[at] and nbytes < context.device_memory // 4:
            return recent.get((at, size, dtype), nbytes, partial(list, fresh))
        return fresh

    found = []
    for a, b in pairs.tolist():
        shape = _tile_shape(context, spaces[a], spaces[b])
        cross, sums = kernels.cross_product(tiles(a, *shape), None if a == b else tiles(b, *shape))
        found.append([kernels.squared_norm(cross), *sums])
    return np.array(found)


def _tile_shape(context: Context, a: Kernel, b: Kernel) -> tuple[int, str]:
    """A core is fastest on a tile that stays in its cache, unless that makes the product flat."""
    width = max(a.frame.width, b.frame.width)
    size = kernels.SHORT_SUM if context.device == "gpu" else max(2**17 // width, 1024)
    return min(size, kernels.SHORT_SUM), _dtype((a, b))


def _sum_run(context: Context, a: Kernel, b: Kernel, rows: slice) -> tuple[Array, list[float]]:
    x, y = (each.frame.tiles(context, rows, *_tile_shape(context, a, b)) for each in (a, b))
    cross, sums = kernels.cross_product(x, None if a is b else y)
    return context.write(cross), sums


def _add_runs(context: Context, parts: list[tuple[Array, list[float]]]) -> list[float]:
    cross = np.zeros(parts[0][0].shape)
    for part, _ in parts:
        cross += context.read(part)
    return [kernels.squared_norm(cross), *np.sum([sums for _, sums in parts], axis=0).tolist()]
