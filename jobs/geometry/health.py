"""Signs of a broken encoder: collapse, a narrow cone, hubs and outliers."""

from typing import Any

import numpy as np
from pydantic import Field

from embedgeom.jobs import covariance, search
from embedgeom.jobs.covariance import Gaussian
from embedgeom.jobs.job import Job, Outcome, Settings, check_k, lowered_k
from embedgeom.jobs.kernels.linalg.gaussians import ranks
from embedgeom.jobs.search import Neighbors
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, Step, single_shard, step
from embedgeom.schemas.records import Array
from embedgeom.schemas.tables import measure, number


class HealthSettings(Settings):
    k: int = Field(10, ge=1)
    """Neighbours for `hub_skewness` and `outlier`."""


def of(space: Space) -> Step:
    k = check_k(space, space.config[HealthSettings])
    near = search.nearest(space, k)
    local = _survey(near, k, space.duplicate_tolerance).costing(
        memory=32 * space.n, flops=5000 * k * space.n
    )
    if space.kind != "vectors":
        return local
    rank = covariance.rank(space)
    return _add_ranks(local, covariance.gaussian(space)).costing(
        memory=32 * rank * (space.width or 0), flops=10 * rank**3
    )


@step("health", version=1, dense=True)
def _add_ranks(context: Context, local: Outcome, fitted: Gaussian) -> Outcome:
    context.use_idle_cores()
    factor, mean = context.to_device(fitted.factor), context.to_device(fitted.mean)
    effective, ratio = ranks(factor, mean, fitted.n)
    values = {
        "effective_rank": effective,
        "participation_ratio": ratio,
        "mean_cosine": fitted.mean_cosine,
    }
    return Outcome({**values, **local.values}, points=local.points, notes=local.notes)


@step("health", version=1)
def _survey(layout: Layout, near: Neighbors, k: int, tolerance: float) -> Rounds[Outcome]:
    """The local outlier factor (Breunig and others, 2000) takes a round for each of its terms."""
    n = len(near.indices)
    k, notes = lowered_k(k, n)
    blocks = layout.blocks(n, 2**17, 2 * near.distances.row_bytes + 32 * k)
    skewness, *radii = yield [
        Shard(_hub_skewness, near.indices, blocks, k),
        *(Shard(_radii, near.distances, rows, k) for rows in blocks),
    ]
    reaches = yield [Shard(_reaches, near, Array.concatenate(radii), rows, k) for rows in blocks]
    densities = yield from single_shard(_densities, Array.concatenate(reaches), tolerance)
    factors = yield [Shard(_outlier_factors, near.indices, densities, rows, k) for rows in blocks]
    points = {"outlier": Array.concatenate(factors)}
    return Outcome({"hub_skewness": skewness}, points=points, notes=notes)


def _hub_skewness(context: Context, indices: Array, blocks: list[slice], k: int) -> float:
    excess: Any = np.full(len(indices), -float(k))
    for rows in blocks:
        np.add.at(excess, context.read(indices, rows)[:, :k].ravel(), 1.0)
    squares = excess * excess
    return float(np.mean(squares * excess) / squares.mean() ** 1.5) if squares.any() else 0.0


def _radii(context: Context, distances: Array, rows: slice, k: int) -> Array:
    return context.write(context.read(distances, rows)[:, k - 1])


def _reaches(context: Context, near: Neighbors, radii: Array, rows: slice, k: int) -> Array:
    distances, indices = near.read(context, rows, k)
    return context.write((np.maximum(distances, context.read(radii)[indices]) / k).sum(axis=1))


def _densities(context: Context, stored: Array, tolerance: float) -> Array:
    """A crowd of copies gets the usual density. Its own would make outliers of all near it."""
    reaches = context.read(stored)
    usual = np.median(reaches[reaches > 0]) if reaches.any() else 1.0
    return context.write(usual / np.where(reaches > tolerance * usual, reaches, usual))


def _outlier_factors(context: Context, indices: Array, stored: Array, rows: slice, k: int) -> Array:
    densities = context.read(stored)
    around = densities[context.read(indices, rows)[:, :k]].mean(axis=1)
    return context.write(around / densities[rows])


JOB = Job(
    "health",
    "Whether a space has collapsed, lies in a narrow cone, or has hubs and outliers.",
    HealthSettings,
    columns={
        "spaces": {
            "effective_rank": measure("Directions in use, by RankMe. It is 1 after a collapse."),
            "participation_ratio": measure(
                "Directions that share the variance about the mean.",
                "all the rows are the same point",
            ),
            "mean_cosine": measure("Mean cosine of two rows. Near 1 in a narrow cone."),
            "hub_skewness": measure("Skewness of how often each row is listed as a neighbour."),
        },
        "points": {"outlier": number("The local outlier factor: about 1 for an ordinary item.")},
    },
    space=of,
    max_rank=covariance.MAX_RANK,
)
