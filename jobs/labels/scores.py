"""A set of verification trials, scored: its curve, its error, and the measures read from it."""

import math
from collections.abc import Sequence

import numpy as np

from embedgeom.jobs.job import Outcome, Row
from embedgeom.jobs.kernels.labels import errors, rates
from embedgeom.jobs.kernels.labels.rates import Curve
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.steps import Context, Note
from embedgeom.schemas.records import Array, Record


class Scored(Record):
    points: Array
    """The first three fields of its `Curve`."""
    error: float = math.nan
    """The equal error rate's standard error."""
    moves: Array | None = None
    """What each label or item adds to that, by which two spaces are contrasted."""

    def curve(self, context: Context) -> Curve:
        thresholds, accepts, rejects = context.read(self.points)
        return Curve(thresholds, accepts, rejects, accepts[-1], rejects[0])


def store(context: Context, curve: Curve) -> Scored:
    return Scored(context.write(np.array(curve[:3])))


def with_error(context: Context, found: Scored, tallies: Floats, codes: Ints) -> Scored:
    """From each item's `tallies` at the crossing, and its label."""
    weight = rates.weight_of_rejects(found.curve(context))
    moves = errors.moves_of(errors.eer_influences(tallies, codes, weight), codes)
    return Scored(found.points, float(np.linalg.norm(moves)), context.write(moves))


def sizes(curve: Curve) -> Row:
    return {"n_genuine": round(curve.n_genuine), "n_impostor": round(curve.n_impostor)}


def describe(curve: Curve, costs: Sequence[float]) -> Outcome:
    """The measures of a curve that has both kinds of trial, and the rows of `det`."""
    tars = {name: rates.true_accept_rate(curve, n) for name, n in rates.TAR_RATES.items()}
    values = {
        "eer": rates.equal_error_rate(curve),
        "auc": rates.area(curve),
        "threshold": curve.threshold,
        **tars,
        "min_dcf": rates.least_cost(curve, *costs),
        **sizes(curve),
    }
    drawn = curve.cut(rates.det_points(curve))
    points = np.column_stack([drawn.thresholds, drawn.far, drawn.frr])
    det = [
        {"point": at, "threshold": threshold, "far": far, "frr": frr}
        for at, (threshold, far, frr) in enumerate(points.tolist())
    ]
    notes = []
    if missing := [name for name, value in tars.items() if value is None]:
        needed = rates.FEWEST_FALSE_ACCEPTS * rates.TAR_RATES[missing[0]]
        message = (
            f"With {curve.n_impostor:,.0f} impostor trials, there is no {' or '.join(missing)}. "
            f"{missing[0]} needs {needed:,}."
        )
        notes.append(Note("too_few_impostors", message))
    return Outcome(values, {"det": det}, notes=notes)
