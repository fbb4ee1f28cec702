"""The eigensolver on several workers, none of which holds the whole block of vectors.

The filter treats each vector alone, so a shard takes a strip of columns through all of a filter's
products, and exchanges nothing meanwhile. The small dense problems are summed over blocks of rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from embedgeom.jobs.kernels.linalg import spectrum as kernels
from embedgeom.jobs.kernels.linalg.laplacian import Laplacian
from embedgeom.jobs.kernels.linalg.sparse_products import STRIPS, SparseOperator
from embedgeom.jobs.kernels.linalg.spectrum import Schedule, Spectrum
from embedgeom.jobs.kernels.types import Floats
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, discard
from embedgeom.schemas.records import Array, Record

FEWEST_ROWS = 2**16
"""Below this, sharing costs more than it saves."""

VALUE_BYTES = 24
"""What a worker needs for each value of the columns that it holds."""

Strips = Sequence[Array]


class StoredLaplacian(Record):
    matrix: Sequence[Array]
    """Its values, their columns, and where each row starts."""
    n_components: int
    components: Array
    null_vector: Array
    scale: tuple[float, float, float]

    @classmethod
    def write(cls, context: Context, graph: Laplacian) -> "StoredLaplacian":
        matrix = graph.matrix
        return cls(
            [context.write(each) for each in (matrix.data, matrix.indices, matrix.indptr)],
            graph.n_components,
            context.write(graph.components),
            context.write(graph.null_vector),
            kernels.scale_of(graph),
        )

    def load(self, context: Context) -> tuple[Laplacian, SparseOperator]:
        def make() -> tuple[Laplacian, SparseOperator]:
            from scipy.sparse import csr_array

            matrix = csr_array(tuple(map(context.read, self.matrix)), (len(self.components),) * 2)
            null_space = context.read(self.components), context.read(self.null_vector)
            graph = Laplacian(matrix, self.n_components, *null_space)
            return graph, SparseOperator(matrix, np, context.map)

        return context.keep(self, 2 * self.matrix[0].nbytes, make)


def strip_width(layout: Layout, n: int, width: int) -> int | None:
    """The columns that a shard takes. None if one shard does best with them all."""
    fitting = layout.kept_memory // (VALUE_BYTES * n)
    if layout.device == "gpu" or n < FEWEST_ROWS or (layout.workers == 1 and width <= fitting):
        return None
    return next(
        (each for each in STRIPS if each <= min(fitting, width / layout.workers)), STRIPS[-1]
    )


def smallest_eigenvalues(
    layout: Layout, graph: StoredLaplacian, count: int, seed: int, strip: int
) -> Rounds[Spectrum]:
    schedule = Schedule(count - graph.n_components, graph.n_components, *graph.scale)
    width = kernels.block_width(schedule.wanted)
    blocks = layout.blocks(len(graph.components), 2**16, 48 * width)
    started = yield [Shard(_start, rows, width, strip, seed) for rows in blocks]
    strips, spent = _joined(started), list[Array]()
    while True:
        recipe: Any = schedule.next_filter()
        for is_last in (False, True):
            multiplied = yield [Shard(_multiply, graph, each, recipe) for each in strips]
            vectors, images = zip(*multiplied, strict=True)
            _, *sums = yield [
                Shard(discard, [*spent, *strips]),
                *(Shard(_products, vectors, images, rows) for rows in blocks),
            ]
            gram, projected = np.sum(sums, axis=0)
            whitening, is_enough = kernels.whitening(gram)
            spent = [*vectors, *images]
            if is_enough or is_last:
                break
            whitened = yield [Shard(_whiten, vectors, whitening, rows) for rows in blocks]
            strips, recipe = _joined(whitened), None
        values, rotation = kernels.ritz_pairs(projected, whitening)
        rotated = yield [
            Shard(_rotate, vectors, images, rotation, values, schedule.dtype, rows)
            for rows in blocks
        ]
        strips = _joined([block for block, _ in rotated])
        if found := schedule.result(values, np.sqrt(sum(squares for _, squares in rotated))):
            return found


def _joined(blocks: Sequence[Strips]) -> list[Array]:
    return [Array.concatenate(strip) for strip in zip(*blocks, strict=True)]


def _write(context: Context, block: Floats, strip: int) -> Strips:
    return [context.write(each) for each in np.hsplit(block, block.shape[1] // strip)]


def _read(context: Context, strips: Strips, rows: slice) -> Floats:
    return np.hstack([context.read(each, rows) for each in strips], dtype=np.float64)


def _start(context: Context, rows: slice, width: int, strip: int, seed: int) -> Strips:
    return _write(context, kernels.first_vectors(rows, width, seed), strip)


def _multiply(context: Context, stored: StoredLaplacian, strip: Array, recipe: Any) -> Strips:
    """The strip after a filter, if there is one, and the matrix times that."""
    graph, operator = stored.load(context)
    block = operator.block(context.read(strip), np.float64 if recipe is None else recipe[0])
    if recipe is not None:
        block = kernels.filtered(graph, operator, block, *recipe[1:])
    vectors = context.write(block)
    block = operator.block(block, np.float64)
    return vectors, context.write(kernels.images_of(operator, block))


def _products(context: Context, vectors: Strips, images: Strips, rows: slice) -> Floats:
    block = _read(context, vectors, rows)
    return np.array([block.T @ block, block.T @ _read(context, images, rows)])


def _whiten(context: Context, vectors: Strips, whitening: Floats, rows: slice) -> Strips:
    return _write(context, _read(context, vectors, rows) @ whitening, vectors[0].shape[1])


def _rotate(
    context: Context,
    vectors: Strips,
    images: Strips,
    rotation: Floats,
    values: Floats,
    dtype: str,
    rows: slice,
) -> tuple[Strips, Floats]:
    given = _read(context, vectors, rows), _read(context, images, rows)
    squares = kernels.rotate(*given, rotation, values, block := np.empty(given[0].shape, dtype))
    return _write(context, block, vectors[0].shape[1]), squares
