"""Intrinsic dimension, by maximum likelihood (Levina and Bickel) and by TwoNN (Facco et al.)."""

from typing import Literal

import numpy as np
from pydantic import Field

from embedgeom.jobs import duplicates
from embedgeom.jobs.duplicates import Distinct
from embedgeom.jobs.job import Job, Outcome, Settings, check_k, lowered_k
from embedgeom.jobs.kernels.geometry import dimension as kernels
from embedgeom.jobs.spaces import Pair, Space, once_a_space
from embedgeom.jobs.steps import Context, Layout, Note, Rounds, Shard, Step, single_shard, step
from embedgeom.schemas.records import Array
from embedgeom.schemas.tables import SPACE, VARIANT, Table, count, measure, number

_OTHER_KS = (10, 20, 50)


class DimensionSettings(Settings):
    k: int = Field(20, ge=2)
    """Neighbours for `id_mle`. The `dimensions` table also has k = 10, 20 and 50."""
    average: kernels.Average = "mean"
    """How the points' estimates become one. scikit-dimension's default is `harmonic`."""
    mismatch: Literal["mle", "twonn"] = "mle"
    """The estimate that `id_mismatch` compares."""


@once_a_space
def of(space: Space) -> Step:
    settings = space.config[DimensionSettings]
    space.require("vectors", "distance", rows=3)
    k = check_k(space, settings)
    distinct = duplicates.distinct(space, max(k, *_OTHER_KS))
    return _estimate(distinct, k, settings.average).costing(memory=64 * space.n)


def _of_pair(pair: Pair) -> Step:
    column = f"id_{pair.config[DimensionSettings].mismatch}"
    return _mismatch(of(pair.whole_a), of(pair.whole_b), column)


@step("dimension", version=1)
def _estimate(
    layout: Layout, distinct: Distinct, k: int, average: kernels.Average
) -> Rounds[Outcome]:
    distinct.require(3)
    k, notes = lowered_k(k, distinct.n)
    ks = sorted({k} | {other for other in _OTHER_KS if other < distinct.n})
    distances = distinct.neighbors.distances
    blocks = layout.blocks(distinct.n, 2**16, 3 * distances.row_bytes)
    estimates = yield [Shard(_estimate_block, distances, rows, ks) for rows in blocks]
    return (
        yield from single_shard(
            _summarise, Array.concatenate(estimates), distinct, k, ks, average, notes
        )
    )


def _estimate_block(context: Context, distances: Array, rows: slice, ks: list[int]) -> Array:
    return context.write(kernels.point_estimates(context.read(distances, rows), ks))


def _summarise(
    context: Context,
    estimates: Array,
    distinct: Distinct,
    k: int,
    ks: list[int],
    average: kernels.Average,
    notes: list[Note],
) -> Outcome:
    *mle, log_ratios = context.read(estimates).T
    by_k = {each: kernels.combine(values, average) for each, values in zip(ks, mle, strict=True)}
    points = mle[ks.index(k)]
    return Outcome(
        {"id_mle": by_k[k], "id_twonn": kernels.twonn(log_ratios)},
        rows={"dimensions": [{"k": each, "id_mle": value} for each, value in by_k.items()]},
        points={"id_mle": distinct.for_every_row(context, points)},
        notes=[*notes, *_doubts(by_k, points)],
    )


def _doubts(by_k: dict[int, float], points: np.ndarray) -> list[Note]:
    notes = []
    known = [value for value in by_k.values() if np.isfinite(value)]
    if known and max(known) > 2 * min(known):
        listed = ", ".join(f"{value:.3g} at k = {k}" for k, value in by_k.items())
        message = f"The estimate depends on k ({listed}). Labels of about k rows each cause this."
        notes.append(Note("depends_on_k", message))
    mean, median = kernels.combine(points, "mean"), kernels.combine(points, "median")
    if np.isnan(mean):
        notes.append(Note("no_estimate", "Every point is equally far from all its k neighbours."))
    elif mean > 2 * median:
        message = (
            f"A few points dominate: the mean estimate is {mean:.3g}, the median {median:.3g}."
        )
        notes.append(Note("skewed", message))
    return notes


@step("dimension", version=1)
def _mismatch(context: Context, a: Outcome, b: Outcome, column: str) -> Outcome:
    return Outcome({"id_mismatch": abs(a.values[column] - b.values[column])})


JOB = Job(
    "dimension",
    "Intrinsic dimension of each space, and its difference across a pair.",
    DimensionSettings,
    columns={
        "spaces": {
            "id_mle": measure("Intrinsic dimension by maximum likelihood."),
            "id_twonn": measure("Intrinsic dimension from the two nearest neighbours."),
        },
        "pairs": {"id_mismatch": measure("The size of the difference in intrinsic dimension.")},
        "points": {"id_mle": number("The maximum-likelihood dimension around the item.")},
    },
    tables=[
        Table(
            "dimensions",
            "Intrinsic dimension against the size of the neighbourhood.",
            {**SPACE, **VARIANT, "k": count("Neighbours used.")},
            {"id_mle": measure("Intrinsic dimension by maximum likelihood.")},
        )
    ],
    space=of,
    pair=_of_pair,
    needs=["neighbors"],
)
