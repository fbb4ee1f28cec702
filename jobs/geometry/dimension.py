"""Intrinsic dimension: from neighbours' distances, and from their principal directions."""

from typing import Literal

import numpy as np
from pydantic import Field

from embedgeom.jobs import columns, duplicates, units
from embedgeom.jobs.batches import Call, batched
from embedgeom.jobs.duplicates import Distinct
from embedgeom.jobs.geometry import tangents
from embedgeom.jobs.geometry.anchors import FEWEST_LABELS
from embedgeom.jobs.geometry.tangents import Tangents
from embedgeom.jobs.job import Job, Outcome, Settings, check_k, lowered_k
from embedgeom.jobs.kernels.geometry import dimension as kernels
from embedgeom.jobs.kernels.types import Floats
from embedgeom.jobs.spaces import Pair, Space, once_a_space
from embedgeom.jobs.steps import ALL, Context, Layout, Note, Rounds, Shard, Step, step
from embedgeom.schemas.records import Array
from embedgeom.schemas.tables import SPACE, VARIANT, Table, count, measure, number

_OTHER_KS = (10, 20, 50)

# Above this many rows, `scales` asks for no more neighbours than `dimensions` does.
_CHEAP_SEARCH_ROWS = 10_000

# The ratio of two estimates at which a note explains it.
_DISAGREEMENT = 1.5

_ROW_FLOPS = 6e4
_MOST_NEWTON_STEPS = 100


class DimensionSettings(Settings):
    k: int = Field(20, ge=2)
    """Neighbours for `id_mle`. The `dimensions` table also has k = 10, 20 and 50."""
    average: kernels.Average = "mean"
    """How the points' estimates become one. scikit-dimension's default is `harmonic`."""
    mismatch: Literal["mle", "twonn"] = "mle"
    """The estimate that `id_mismatch` compares."""
    scales_k: int | None = Field(None, ge=1)
    """The highest k in `scales`, which needs 2k neighbours. It is 32, or 16 above 10,000 rows."""


@once_a_space
def of(space: Space) -> Step:
    settings = space.config[DimensionSettings]
    own = by_distances(space)
    highest = settings.scales_k or (32 if space.n <= _CHEAP_SEARCH_ROWS else 16)
    ks = [2**power for power in range(highest.bit_length())]
    scales = _scales(duplicates.distinct(space, 2 * ks[-1]), ks).costing(flops=_ROW_FLOPS * space.n)
    tangent = tangents.of(space) if space.kind == "vectors" else None
    n_labels = 0 if space.labels is None else len(space.labels.names)
    centroids = None
    if n_labels >= FEWEST_LABELS:
        distinct = duplicates.distinct(units.centroids(space), settings.k)
        centroids = _estimate_labels(distinct, settings.k, settings.average)
        centroids = centroids.costing(memory=40 * n_labels)
    return _compare(own, scales, tangent, centroids, n_labels)


@once_a_space
def by_distances(space: Space) -> Step:
    """The step whose `Outcome` holds `id_mle` and `id_twonn`."""
    settings = space.config[DimensionSettings]
    space.require("vectors", "distance", rows=3)
    k = check_k(space, settings)
    distinct = duplicates.distinct(space, max(k, *_OTHER_KS))
    return _estimate(distinct, k, settings.average).costing(flops=_ROW_FLOPS * space.n)


def _of_pair(pair: Pair) -> Call:
    column = f"id_{pair.config[DimensionSettings].mismatch}"
    return _mismatch(by_distances(pair.whole_a), by_distances(pair.whole_b), column)


@step("dimension", version=1)
def _estimate(
    layout: Layout, distinct: Distinct, k: int, average: kernels.Average
) -> Rounds[Outcome]:
    distinct.require(3)
    k, notes = lowered_k(k, distinct.n)
    ks = sorted({k} | {other for other in _OTHER_KS if other < distinct.n})
    distances = distinct.neighbors.distances
    blocks = layout.blocks(distinct.n, 2**16, 3 * distances.row_bytes)
    found = yield [Shard(_estimate_block, distances, rows, ks, k) for rows in blocks]
    estimates, points = (Array.concatenate(column) for column in zip(*found, strict=True))
    return (
        yield from columns.at_once(
            distinct.n, _summarise, estimates, points, distinct.groups, k, ks, average, notes
        )
    )


def _estimate_block(
    context: Context, distances: Array, rows: slice, ks: list[int], k: int
) -> tuple[Array, Array]:
    estimates = kernels.point_estimates(context.read(distances, rows), ks)
    return context.write(estimates), context.write(estimates[:, ks.index(k)])


def _summarise(
    estimates: Array,
    points: Array,
    groups: Array | None,
    k: int,
    ks: list[int],
    average: kernels.Average,
    notes: list[Note],
) -> Rounds[Outcome]:
    counts, totals, inverses = yield from columns.sums(estimates, kernels.known_sums)
    with np.errstate(invalid="ignore"):
        averages = {"mean": totals / counts, "harmonic": counts / inverses}
    if average == "median":
        (averages["median"],) = yield from columns.quantiles(estimates, [0.5], slice(len(ks)))
    by_k = dict(zip(ks, averages[average].tolist(), strict=False))
    mean, median = averages["mean"][ks.index(k)], (yield from columns.median(points))
    (points,) = yield from columns.looked_up([points], groups)
    return Outcome(
        {"id_mle": by_k[k], "id_twonn": kernels.twonn(float(averages["mean"][-1]))},
        rows={"dimensions": [{"k": each, "id_mle": value} for each, value in by_k.items()]},
        points={"id_mle": points},
        notes=[*notes, *_doubts(by_k, mean, median)],
    )


def _doubts(by_k: dict[int, float], mean: float, median: float) -> list[Note]:
    notes = []
    known = [value for value in by_k.values() if np.isfinite(value)]
    if known and max(known) > 2 * min(known):
        listed = ", ".join(f"{value:.3g} at k = {k}" for k, value in by_k.items())
        message = f"The estimate depends on k ({listed}). Labels of about k rows each cause this."
        notes.append(Note("depends_on_k", message))
    if np.isnan(mean):
        notes.append(Note("no_estimate", "Every point is equally far from all its k neighbours."))
    elif mean > 2 * median:
        message = (
            f"A few points dominate: the mean estimate is {mean:.3g}, the median {median:.3g}."
        )
        notes.append(Note("skewed", message))
    return notes


@step("dimension", version=1)
def _scales(layout: Layout, distinct: Distinct, ks: list[int]) -> Rounds[Outcome]:
    distinct.require(3)
    ks, distances = [k for k in ks if 2 * k < distinct.n], distinct.neighbors.distances
    blocks = layout.blocks(distinct.n, 2**16, 2 * distances.row_bytes)
    logs, radii = zip(*(yield [Shard(_gride_block, distances, b, ks) for b in blocks]), strict=True)
    shares = np.array([len(block) for block in logs]) / distinct.n
    found = yield from columns.at_once(distinct.n, _solve_gride, Array.concatenate(logs), ks)
    rows = [
        {"k": k, "radius": radius, "id_gride": estimate, "id_gride_se": error}
        for k, radius, estimate, error in zip(ks, shares @ np.array(radii), *found, strict=True)
    ]
    return Outcome(rows={"scales": rows})


def _gride_block(
    context: Context, distances: Array, rows: slice, ks: list[int]
) -> tuple[Array, Floats]:
    logs, radii = kernels.gride_columns(context.read(distances, rows), ks)
    return context.write(logs), radii


def _solve_gride(logs: Array, ks: list[int]) -> Rounds[tuple[Floats, Floats]]:
    """The dimension at each k, and its standard error."""
    limits = kernels.gride_limits(*(yield from columns.quantiles(logs, [0.5, 0.95], ALL)))
    n, totals, *_ = yield from columns.sums(logs, kernels.gride_sums, limits, np.ones(len(ks)))
    # The score falls and is convex, so Newton's method rises to its root from below.
    dimensions = (n - 1) / np.where(n > 0, totals * ks, np.nan)
    for _ in range(_MOST_NEWTON_STEPS):
        sums = yield from columns.sums(logs, kernels.gride_sums, limits, dimensions)
        rises, errors = kernels.gride_step(sums, np.array(ks), dimensions)
        dimensions = dimensions + rises
        if not (rises >= 1e-12 * dimensions).any():
            break
    return dimensions, errors


@step("dimension", version=1)
def _estimate_labels(
    context: Context, centroids: Distinct, k: int, average: kernels.Average
) -> float:
    if centroids.n < FEWEST_LABELS:
        return np.nan
    distances, ks = centroids.neighbors.distances, [min(k, centroids.n - 1)]
    blocks = [
        kernels.point_estimates(context.read(distances, rows), ks) for rows in distances.chunks
    ]
    return kernels.combine(np.concatenate(blocks)[:, 0], average)


@step("dimension", version=2)
def _compare(
    context: Context,
    own: Outcome,
    scales: Outcome,
    tangent: Tangents | None,
    id_labels: float | None,
    n_labels: int,
) -> Outcome:
    """All the estimates, and why they differ."""
    id_mle = own.values["id_mle"]
    id_pca = np.nan if tangent is None or tangent.m is None else tangent.m
    id_labels = np.nan if id_labels is None else id_labels
    is_crowded = id_labels > _DISAGREEMENT * id_mle
    reasons = {
        "no_directions": tangent is None and "id_pca needs vectors, and this is a matrix.",
        "few_labels": n_labels > 0
        and np.isnan(id_labels)
        and f"id_labels needs {FEWEST_LABELS} or more labels, whose centroids differ and are not "
        "all equally far apart.",
        "noise_dimension": tangent is not None
        and tangent.has_gap
        and id_mle > _DISAGREEMENT * id_pca
        and f"id_mle is {id_mle:.3g}, but the neighbourhoods spread in only {id_pca} directions "
        "(id_pca). At the distance of the nearest neighbours, it counts noise as dimension.",
        "crowded_labels": is_crowded
        and f"id_mle is {id_mle:.3g}, but the labels' centroids have {id_labels:.3g} (id_labels). "
        "Items crowd by label, and the step from one label to the next lowers id_mle.",
        "low_mle": not is_crowded
        and id_pca > _DISAGREEMENT * id_mle
        and f"id_mle is {id_mle:.3g}, but the neighbourhoods spread in {id_pca} directions "
        "(id_pca). id_mle reads low where rows come in crowds, or are few for their dimension.",
    }
    of_labels = id_labels if n_labels else None
    return Outcome(
        {**own.values, "id_pca": id_pca, "id_labels": of_labels},
        rows={**own.rows, **scales.rows},
        points=own.points,
        notes=[
            *own.notes,
            *(() if tangent is None else tangent.notes),
            *(Note(code, message) for code, message in reasons.items() if message),
        ],
    )


@batched("dimension", version=1)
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
            "id_pca": measure("Intrinsic dimension from local principal directions."),
            "id_labels": measure("`id_mle` of the labels' centroids."),
        },
        "pairs": {
            "id_mismatch": measure(
                "The size of the difference in intrinsic dimension.", "a space has no estimate"
            )
        },
        "points": {"id_mle": number("The maximum-likelihood dimension around the item.")},
    },
    tables=[
        Table(
            "dimensions",
            "Intrinsic dimension against the size of the neighbourhood.",
            {**SPACE, **VARIANT, "k": count("Neighbours used.")},
            {"id_mle": measure("Intrinsic dimension by maximum likelihood.")},
        ),
        Table(
            "scales",
            "Intrinsic dimension against distance, by GRIDE.",
            {**SPACE, **VARIANT, "k": count("It compares the k-th neighbour with the 2k-th.")},
            {
                "radius": number("The mean distance to those two."),
                "id_gride": measure("Intrinsic dimension at that distance."),
                "id_gride_se": number("Its standard error, if the points were independent."),
            },
        ),
    ],
    space=of,
    pair=_of_pair,
    needs=["neighbors"],
)
