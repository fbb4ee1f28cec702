"""Gromov-Wasserstein distance: how unlike two spaces' cosine distances are, however paired."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from embedgeom.jobs import units
from embedgeom.jobs.job import Job, Outcome, Settings
from embedgeom.jobs.kernels.linalg.moments import thin
from embedgeom.jobs.kernels.rows import unit_rows
from embedgeom.jobs.kernels.transport.gw import solve
from embedgeom.jobs.spaces import Pair, Prepared
from embedgeom.jobs.steps import Context, Note, Step, step
from embedgeom.schemas.records import Array
from embedgeom.schemas.tables import flag, measure, number


class GwSettings(Settings):
    epsilon: Literal["auto"] | PositiveFloat = "auto"
    """The entropy's weight. `auto` is 0.1 x the product of the costs' standard deviations."""
    max_units: int = Field(2000, ge=3)
    """Above this, the distance is the mean over samples of this many units."""
    samples: int = Field(3, ge=1)
    """How many such samples."""

    paper: ClassVar[Mapping[str, Any]] = {"epsilon": 0.05}


def of(pair: Pair) -> Step:
    settings = pair.config[GwSettings]
    pair.require("vectors", units=3)
    n = min(pair.n, settings.max_units)
    rng = np.random.default_rng(pair.config.seed)
    width = min(n, max(pair.a.width or 0, pair.b.width or 0))
    solutions = []
    for _ in range(settings.samples if n < pair.n else 1):
        rows = np.sort(rng.choice(pair.n, n, replace=False)) if n < pair.n else np.arange(n)
        a, b = (_directions(units.subset(space, rows).rows) for space in (pair.a, pair.b))
        solved = _solve(a, b, None if settings.epsilon == "auto" else settings.epsilon)
        solutions.append(solved.costing(memory=56 * n * n, flops=100 * n * n * (3 * width + 500)))
    return _average(solutions)


@step("gw", version=1, dense=True)
def _directions(context: Context, space: Prepared) -> Array:
    rows = unit_rows(context.read(space.values))
    return context.write(thin(context.xp.asarray(rows)) if rows.shape[1] > len(rows) else rows)


@step("gw", version=1, dense=True)
def _solve(
    context: Context, a: Array, b: Array, epsilon: float | None
) -> tuple[float, float, bool]:
    context.use_idle_cores()
    return solve(context.to_device(a), context.to_device(b), epsilon)[:3]


@step("gw", version=1)
def _average(context: Context, solutions: list[tuple[float, float, bool]]) -> Outcome:
    distances, starts, flags = zip(*solutions, strict=True)
    distance, independent = float(np.mean(distances)), float(np.mean(starts))
    notes = []
    if not all(flags):
        state = "lost its marginals" if math.isnan(distance) else "was still moving"
        notes.append(Note("not_converged", f"The coupling {state}. Raise gw.epsilon."))
    if abs(distance - independent) < 0.01 * independent:
        message = "The coupling never left its start, so gw compares only the costs' spreads."
        notes.append(Note("near_independent", message))
    return Outcome(
        {
            "gw": distance,
            "gw_sd": float(np.std(distances, ddof=1)) if len(distances) > 1 else None,
            "gw_independent": independent,
            "gw_converged": all(flags),
        },
        notes=notes,
    )


JOB = Job(
    "gw",
    "How unlike two spaces' distances are under the best soft pairing of their units.",
    GwSettings,
    columns={
        "pairs": {
            "gw": measure("Entropic Gromov-Wasserstein distance, without the entropy term."),
            "gw_sd": number("Its standard deviation over samples, above `max_units`."),
            "gw_independent": number("The distance at the start, with no pairing at all."),
            "gw_converged": flag("Whether the coupling stopped moving."),
        }
    },
    pair=of,
)
