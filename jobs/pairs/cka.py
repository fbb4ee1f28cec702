"""Linear centred kernel alignment (Kornblith et al., 2019)."""

from typing import Any

import numpy as np

from embedgeom.jobs import distances
from embedgeom.jobs.batches import Call, batched
from embedgeom.jobs.distances import Source
from embedgeom.jobs.job import Job, Outcome
from embedgeom.jobs.kernels.linalg.moments import KernelSums, cka
from embedgeom.jobs.kernels.stats.distance_sums import MEANS, centred_products, products
from embedgeom.jobs.pairs import kernel_sums
from embedgeom.jobs.pairs.kernel_sums import Kernel
from embedgeom.jobs.spaces import Pair
from embedgeom.jobs.steps import (
    Context,
    Layout,
    Rounds,
    Shard,
    Step,
    row_numbers,
    single_shard,
    step,
)
from embedgeom.schemas.records import Array
from embedgeom.schemas.tables import measure


def of(pair: Pair) -> Step | Call:
    pair.require("vectors", "distance", units=3)
    a, b = pair.a, pair.b
    if a.width is None or b.width is None:
        aligned = _align_distances(distances.source(a), distances.source(b))
        return aligned.costing(flops=distances.flops(pair.n, a, b))
    aligned_kernels = _align(kernel_sums.kernel(a), kernel_sums.kernel(b))
    return aligned_kernels.costing(**kernel_sums.costs(a.n, a.width, b.width))


@batched("cka", version=2, dense=True)
def _align(layout: Layout, calls: list[list[Kernel]]) -> Rounds[list[Outcome]]:
    places: dict[Kernel, int] = {}
    pairs = np.array([places.setdefault(each, len(places)) for call in calls for each in call])
    pairs = pairs.reshape(-1, 2)
    sums = yield from kernel_sums.pair_sums(layout, list(places), pairs)
    aa, bb = (KernelSums(*own.T) for own in np.array([each.own for each in places])[pairs.T])
    n = np.array([each.frame.n for each in places], float)[pairs[:, 0]]
    return _outcomes(n, KernelSums(sums[:, 0], sums[:, 1], aa.trace_a, bb.trace_a), aa, bb)


@step("cka", version=1, dense=True)
def _align_distances(layout: Layout, a: Source, b: Source) -> Rounds[Outcome]:
    """Squared distances, centred along both axes, are -2 times the inner products."""
    blocks = layout.blocks(len(a.values), 512, distances.row_bytes(a, b))
    sums = yield [Shard(_sum_squares, a, b, rows) for rows in blocks]
    return (yield from single_shard(_align_sums, Array.concatenate(sums)))


def _sum_squares(context: Context, a: Source, b: Source, rows: slice) -> Array:
    return context.write(distances.sum_rows(context, a, b, row_numbers(rows), squared=True).of_rows)


def _align_sums(context: Context, stored: Array) -> Outcome:
    sums, n = context.read(stored), len(stored)
    means = sums[:, MEANS] / n
    diagonals = means - means.mean(axis=0) / 2
    a, b = diagonals.sum(axis=0)
    totals = centred_products(sums, n) * n**2 / 4, products(*diagonals.T).sum(axis=0)
    each = np.column_stack([*totals, [a, a, b], [b, a, b]])
    return _outcomes(n, *(KernelSums(*row) for row in each[:, :, None]))[0]


def _outcomes(n: Any, ab: KernelSums, aa: KernelSums, bb: KernelSums) -> list[Outcome]:
    both = (cka(ab, aa, bb, n, debiased=each).tolist() for each in (False, True))
    return [Outcome({"cka": one, "cka_debiased": other}) for one, other in zip(*both, strict=True)]


JOB = Job(
    "cka",
    "How alike two spaces' inner products are.",
    columns={
        "pairs": {
            "cka": measure(
                "Linear centred kernel alignment, from 0 to 1.", "a space has no spread"
            ),
            "cka_debiased": measure(
                "CKA from unbiased HSIC: near 0 for unrelated spaces.",
                "it needs 4 or more units, which are not all equally far apart",
            ),
        }
    },
    pair=of,
)
