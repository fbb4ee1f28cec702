"""Whether two sets of vectors come from one distribution. They need no items in common."""

import math
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field

from embedgeom.jobs import covariance
from embedgeom.jobs.covariance import Gaussian
from embedgeom.jobs.job import Job, Outcome, Settings
from embedgeom.jobs.kernels.linalg.gaussians import bures
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.kernels.stats.mmd import shuffled_sides, squared_mmd
from embedgeom.jobs.kernels.stats.splits import ENOUGH_GROUPS
from embedgeom.jobs.spaces import Pair, Prepared, Space
from embedgeom.jobs.steps import Context, NotApplicable, Step, step
from embedgeom.jobs.units import pick
from embedgeom.schemas.tables import measure, number


class DriftSettings(Settings):
    max_items: int = Field(2000, ge=2)
    """The most rows of each space that `mmd` compares."""
    permutations: int = Field(199, ge=1)
    """Shuffles for `mmd_p`, which is at least 1 / (permutations + 1)."""


def of(pair: Pair) -> Step:
    a, b, settings = pair.whole_a, pair.whole_b, pair.config[DriftSettings]
    for space in (a, b):
        space.require("vectors", rows=2)
    if a.width != b.width:
        message = f"Needs equal widths, and {a.name!r} has {a.width} and {b.name!r} {b.width}."
        raise NotApplicable("no_common_width", message)
    rows_a, rows_b = (_sample(space, settings.max_items) for space in (a, b))
    groups, width = _groups(a, rows_a, b, rows_b), a.width or 0
    tested = _test(a.rows, rows_a, b.rows, rows_b, groups, settings.permutations, a.config.seed)
    tested = tested.costing(
        memory=len(groups) * (12 * len(groups) + 40 * width + 24 * settings.permutations),
        flops=len(groups) ** 2 * (width + settings.permutations + 200),
    )
    rank = max(covariance.rank(a), covariance.rank(b))
    compared = _compare(covariance.gaussian(a), covariance.gaussian(b), tested)
    return compared.costing(memory=48 * rank * width, flops=20 * rank**2 * width)


def _sample(space: Space, most: int) -> NDArray[Any]:
    """Spaces of one size get the same rows, so that a space has not drifted from its own copy."""
    rng = np.random.default_rng(space.config.seed)
    return np.sort(rng.choice(space.n, min(space.n, most), replace=False))


def _groups(a: Space, rows_a: NDArray[Any], b: Space, rows_b: NDArray[Any]) -> NDArray[Any]:
    """What a shuffle moves as one: a label that the other space lacks, or else a row."""
    alone = np.arange(len(rows_a) + len(rows_b))
    if a.labels is None or b.labels is None:
        return alone
    codes = []
    for own, other, rows in ((a.labels, b.labels, rows_a), (b.labels, a.labels, rows_b)):
        is_shared = pc.is_in(own.names, other.names).to_numpy(zero_copy_only=False)
        codes.append(np.where(is_shared[own.codes[rows]], -1, own.codes[rows]))
    labels = np.r_[codes[0], np.where(codes[1] < 0, -1, codes[1] + len(a.labels.names))]
    if len(np.unique(labels[labels >= 0])) < ENOUGH_GROUPS:
        return alone
    return np.where(labels < 0, alone, len(alone) + labels)


@step("drift", version=1, dense=True)
def _test(
    context: Context,
    a: Prepared,
    rows_a: NDArray[Any],
    b: Prepared,
    rows_b: NDArray[Any],
    groups: NDArray[Any],
    permutations: int,
    seed: int,
) -> Outcome:
    picked = pick(context, a.values, rows_a), pick(context, b.values, rows_b)
    pooled = context.xp.asarray(np.concatenate(picked, dtype=np.float64))
    pooled -= pooled.mean(axis=0)
    spread = max(float(pooled.max()), -float(pooled.min()))
    # Rows that differ only in their last bits are one point.
    pooled *= unit_scale(spread) if spread > 1e-14 * max(a.magnitude, b.magnitude) else 0
    sides = shuffled_sides(groups, len(rows_a), permutations, np.random.default_rng(seed))
    context.use_idle_cores()
    estimates = squared_mmd(pooled, sides)
    # A shuffle that gives the true sides again must tie with them, however it was rounded.
    is_smaller = estimates < estimates[0] - 1e-7 * (0.01 + abs(estimates[0]))
    return Outcome({"mmd": estimates[0], "mmd_p": 1 - is_smaller.mean()})


@step("drift", version=1, dense=True)
def _compare(context: Context, a: Gaussian, b: Gaussian, tested: Outcome) -> Outcome:
    scale = min(a.scale, b.scale)
    to_a, to_b = scale / a.scale, scale / b.scale
    gap = float(np.linalg.norm(context.read(a.mean) * to_a - context.read(b.mean) * to_b))
    variance = (a.n * a.variance * to_a**2 + b.n * b.variance * to_b**2) / (a.n + b.n)
    context.use_idle_cores()
    shapes = bures(context.to_device(a.factor) * to_a, context.to_device(b.factor) * to_b)
    values = {
        "mean_shift": gap / (math.sqrt(variance) or math.nan),
        "frechet": (gap**2 + shapes) / scale / scale,
        **tested.values,
    }
    return Outcome(values)


JOB = Job(
    "drift",
    "How far the distribution of one space's vectors lies from another's of the same width.",
    DriftSettings,
    columns={
        "pairs": {
            "mean_shift": measure(
                "The distance between the means, over that of a row to its own.",
                "the rows of each space are all one point",
            ),
            "frechet": measure("The squared Fréchet distance between the two Gaussians."),
            "mmd": measure("The unbiased squared maximum mean discrepancy. About 0 for no drift."),
            "mmd_p": number("Its permutation p."),
        }
    },
    pair=of,
    max_rank=covariance.MAX_RANK,
)
