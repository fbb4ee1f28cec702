"""Signs of a broken encoder: collapse, a narrow cone, hubs and outliers."""

from typing import Any

import numpy as np
from pydantic import Field

from embedgeom.jobs import columns, covariance, search
from embedgeom.jobs.covariance import Gaussian
from embedgeom.jobs.job import Job, Outcome, Settings, check_k, lowered_k
from embedgeom.jobs.kernels.linalg.gaussians import ranks
from embedgeom.jobs.search import Neighbors
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, Step, split, step
from embedgeom.schemas.records import Array
from embedgeom.schemas.tables import measure, number


class HealthSettings(Settings):
    k: int = Field(10, ge=1)
    """Neighbours for `hub_skewness` and `outlier`."""


def of(space: Space) -> Step:
    k = check_k(space, space.config[HealthSettings])
    near = search.nearest(space, k)
    local = _survey(near, k, space.duplicate_tolerance).costing(flops=5000 * k * space.n)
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
    listed = split(n, layout.memory // 32)
    found = yield [
        *(Shard(_hub_moments, near.indices, rows, k) for rows in listed),
        *(Shard(_radii, near.distances, rows, k) for rows in blocks),
    ]
    squares, cubes = np.sum(found[: len(listed)], axis=0) / n
    radii = Array.concatenate(found[len(listed) :])
    reaches = Array.concatenate((yield [Shard(_reaches, near, radii, rows, k) for rows in blocks]))
    usual = yield from columns.at_once(n, columns.median, reaches)
    usual = 1.0 if np.isnan(usual) else usual
    factors = yield [
        Shard(_outlier_factors, near.indices, reaches, usual, tolerance, rows, k) for rows in blocks
    ]
    values = {"hub_skewness": float(cubes / squares**1.5) if squares else 0.0}
    return Outcome(values, points={"outlier": Array.concatenate(factors)}, notes=notes)


def _hub_moments(context: Context, indices: Array, rows: slice, k: int) -> tuple[float, float]:
    """For some rows, the summed squares and cubes of how much more often than k each is listed."""
    excess = columns.tally(context, [indices], rows, k) - float(k)
    squares = excess * excess
    return float(squares.sum()), float(squares @ excess)


def _radii(context: Context, distances: Array, rows: slice, k: int) -> Array:
    return context.write(context.read(distances, rows)[:, k - 1])


def _reaches(context: Context, near: Neighbors, radii: Array, rows: slice, k: int) -> Array:
    """NaN among copies, whose reach of 0 says nothing of the usual one."""
    distances, indices = near.read(context, rows, k)
    values, where = context.gather(radii, indices)
    reaches = (np.maximum(distances, values[where]) / k).sum(axis=1)
    return context.write(np.where(reaches > 0, reaches, np.nan))


def _outlier_factors(
    context: Context,
    indices: Array,
    reaches: Array,
    usual: float,
    tolerance: float,
    rows: slice,
    k: int,
) -> Array:
    def densities(found: Any) -> Any:
        """A crowd of copies gets the usual density. Its own would make outliers of all near it."""
        return usual / np.where(found > tolerance * usual, found, usual)

    values, where = context.gather(reaches, context.read(indices, rows)[:, :k])
    around = densities(values[where]).mean(axis=1)
    return context.write(around / densities(context.read(reaches, rows)))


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
