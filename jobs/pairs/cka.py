"""Linear centred kernel alignment (Kornblith et al., 2019)."""

import numpy as np

from embedgeom.jobs import distances, moments
from embedgeom.jobs.distances import Source
from embedgeom.jobs.job import Job, Outcome
from embedgeom.jobs.kernels.linalg.moments import KernelSums, cka, gram_sums
from embedgeom.jobs.kernels.stats.distance_sums import MEANS, centred_products, products
from embedgeom.jobs.moments import Moments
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


def of(pair: Pair) -> Step:
    pair.require("vectors", "distance", units=3)
    a, b = pair.a, pair.b
    if "distance" in (a.kind, b.kind):
        aligned = _align_distances(distances.source(a), distances.source(b))
        return aligned.costing(flops=distances.flops(pair.n, a, b))
    # Whichever takes fewer operations: the rows' products, or the columns'.
    if pair.n < (a.width or 0) + (b.width or 0):
        return _align_grams(moments.gram(a), moments.gram(b)).costing(memory=16 * pair.n**2)
    return _align(moments.between(a, b), moments.between(a, a), moments.between(b, b), pair.n)


@step("cka", version=1)
def _align(context: Context, ab: Moments, aa: Moments, bb: Moments, n: int) -> Outcome:
    sums = (KernelSums(m.products, m.diagonals, m.trace_a, m.trace_b) for m in (ab, aa, bb))
    return _outcome(n, *sums)


@step("cka", version=1, dense=True)
def _align_grams(context: Context, gram_a: Array, gram_b: Array) -> Outcome:
    a, b = context.to_device(gram_a), context.to_device(gram_b)
    return _outcome(len(a), gram_sums(a, b), gram_sums(a, a), gram_sums(b, b))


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
    each = np.column_stack([*totals, [a, a, b], [b, a, b]]).tolist()
    return _outcome(n, *(KernelSums(*row) for row in each))


def _outcome(n: int, ab: KernelSums, aa: KernelSums, bb: KernelSums) -> Outcome:
    plain, debiased = (cka(ab, aa, bb, n, debiased=each) for each in (False, True))
    return Outcome({"cka": plain, "cka_debiased": debiased})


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
