"""Intervals for pair measures from half-samples of the units, and their values at chance."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from embedgeom.jobs import distances, registry
from embedgeom.jobs.batches import as_step
from embedgeom.jobs.graphs import graph
from embedgeom.jobs.job import Job, Outcome, Row, Settings
from embedgeom.jobs.kernels.stats import resampling
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.pairs import heat, rsa, similarity, similarity_chance
from embedgeom.jobs.pairs.heat import HeatModes
from embedgeom.jobs.spaces import Pair, Space
from embedgeom.jobs.steps import Context, NotApplicable, Step, step
from embedgeom.jobs.units import subset
from embedgeom.schemas.errors import InputError, check_known
from embedgeom.schemas.records import Array, Record
from embedgeom.schemas.tables import PAIR, VARIANT, Table, count, number, text

Tested = Literal[
    "cka",
    "cka_debiased",
    "rsa_direct",
    "rsa_geodesic",
    "rsa_curvature",
    "heat",
    similarity.Name,
    "imbalance_reverse",
]

# A half-sample's table is part of the whole one, so these need no job to run again.
_FROM_TABLES = ("cka_debiased", "rsa_direct")

# Tau-a must be counted anew for each shuffle.
_MOST_FOR_TAU = 150


class UncertaintySettings(Settings):
    intervals: tuple[str, ...] = _FROM_TABLES
    """Pair measures to give an interval. Any but these two runs its job on each half-sample."""
    half_samples: int = Field(40, ge=5)
    """Random halves of the units, drawn without replacement."""
    baselines: tuple[Tested, ...] = ("cka", "cka_debiased", "rsa_direct")
    """Measures to compare with chance."""
    permutations: int = Field(999, ge=19)
    """The fewest shuffles of the units."""
    max_units: int = Field(1500, ge=20)
    """Above this, the baselines and the two default intervals use a sample of this many units."""


class Resampling(Record):
    """What to draw for one measure. A count of 0 leaves that part out."""

    measure: str
    n_units: int
    half_samples: int
    permutations: int
    seed: int


def _measures(settings: UncertaintySettings) -> list[str]:
    known = registry.measures("pairs")
    check_known(settings.intervals, known, "uncertainty.intervals: {!r} is not a measure of pairs.")
    return [name for name in known if name in (*settings.intervals, *settings.baselines)]


def of(pair: Pair) -> Step:
    settings, seed = pair.config[UncertaintySettings], pair.config.seed
    names = _measures(settings)
    pair.require("vectors", "distance", "dissimilarity", "graph", units=20)
    sample = pair
    if pair.n > settings.max_units:
        rows = np.random.default_rng(seed).choice(pair.n, settings.max_units, replace=False)
        sample = _cut(pair, np.sort(rows))

    wholes: dict[str, Step] = {}
    draws: list[Step | None] = []
    reruns: list[Step | None] = []
    for name in names:
        measure = job_of(name)
        try:
            whole = measure(pair)
        except NotApplicable:
            continue  # Its own job leaves the note.
        if name.startswith("rsa_") and name not in rsa.measures(pair):
            continue
        if name in similarity.COLUMNS and name not in similarity.measures(pair):
            continue
        has_interval, is_cheap = name in settings.intervals, name in _FROM_TABLES
        half_samples = settings.half_samples * (has_interval and is_cheap)
        permutations = settings.permutations * (name in settings.baselines)
        drawn = halves = None
        if half_samples or permutations:
            drawn = _draw(sample, Resampling(name, sample.n, half_samples, permutations, seed))
        if has_interval and not is_cheap:
            each = (resampling.half_sample(pair.n, seed, at) for at in range(settings.half_samples))
            halves = on_halves(pair, name, whole, each, "uncertainty.intervals")
        wholes[name] = whole
        draws.append(drawn)
        reruns.append(halves)
    return _summarise(pair.n, [*wholes], [*wholes.values()], draws, reruns)


def job_of(name: str) -> Callable[[Pair], Step]:
    measure = registry.jobs()[registry.measures("pairs")[name]].pair
    assert measure is not None
    return lambda pair: as_step(measure(pair))


def _cut(pair: Pair, rows: Ints) -> Pair:
    return Pair(pair.whole_a, pair.whole_b, lambda: (subset(pair.a, rows), subset(pair.b, rows)))


def on_halves(
    pair: Pair, name: str, whole: Step, rows: Iterable[Ints], setting: str
) -> Step | None:
    """The step whose result is the measure on each half-sample."""
    try:
        halves = [job_of(name)(_cut(pair, each)) for each in rows]
    except NotApplicable:
        return None
    if halves[0].key == whole.key:
        raise InputError(
            f"{setting}: {name} compares the whole spaces, not their units. Remove it."
        )
    return _gather(halves, name)


@step("uncertainty", version=1)
def _gather(context: Context, halves: Sequence[Outcome], name: str) -> Floats:
    return np.array([half.values.get(name) for half in halves], np.float64)


class Draws(Record):
    """A measure on half-samples of `n_units` units, and its `Baseline` on all of those."""

    n_units: int
    estimates: Floats
    baseline: Row


def _draw(sample: Pair, how: Resampling) -> Step:
    if how.measure in similarity.COLUMNS:
        found = similarity_chance.baseline(sample, how.measure, how.permutations, how.seed)
        return _as_draws(found, how.n_units)

    def source(space: Space) -> Step:
        if how.measure == "heat":
            return heat.modes(space)
        if how.measure.startswith("cka"):
            return distances.gram(space)
        scoring = rsa.Scoring(space.n, space.n, 0, space.config[rsa.RsaSettings].method)
        return rsa.tables(space, scoring)[how.measure]

    resample = _resample_heat if how.measure == "heat" else _resample_tables
    if how.measure.startswith("rsa_") and sample.config[rsa.RsaSettings].method == "tau_a":
        resample = _resample_ranks
    cells = sample.n**2
    return resample(source(sample.a), source(sample.b), how).costing(
        memory=64 * cells, flops=4000 * cells
    )


@step("uncertainty", version=1)
def _as_draws(context: Context, baseline: Row, n_units: int) -> Draws:
    return Draws(n_units, np.empty(0), baseline)


@step("uncertainty", version=1)
def _resample_tables(context: Context, a: Array, b: Array, how: Resampling) -> Draws:
    def table(source: Array) -> Floats:
        values = context.read(source)
        return resampling.debiased(values) if how.measure == "cka_debiased" else values

    tables, estimates, baseline = (table(a), table(b)), np.empty(0), None
    if how.half_samples:
        members = resampling.memberships(how.n_units, how.half_samples, how.seed)
        by_unit = how.measure == "cka_debiased"
        estimates = resampling.half_sample_alignments(*tables, members, by_unit=by_unit)
    if how.permutations:
        baseline = resampling.alignment_baseline(*tables, how.permutations, how.seed)
    return Draws(how.n_units, estimates, baseline._asdict() if baseline else {})


@step("uncertainty", version=1)
def _resample_ranks(context: Context, a: Array, b: Array, how: Resampling) -> Draws:
    def tau(number: int) -> float:
        return resampling.concordance(x, y, resampling.half_sample(how.n_units, how.seed, number))

    x, y, baseline = context.read(a), context.read(b), {}
    rows = np.random.default_rng(how.seed).permutation(how.n_units)[:_MOST_FOR_TAU]
    if how.permutations and (
        found := resampling.concordance_baseline(x, y, rows, how.permutations, how.seed)
    ):
        baseline = {"n_tested": len(rows), **found._asdict()}
    return Draws(how.n_units, np.array(context.map(tau, range(how.half_samples))), baseline)


@step("uncertainty", version=1)
def _resample_heat(context: Context, a: HeatModes, b: HeatModes, how: Resampling) -> Draws:
    modes_a, modes_b = ((context.read(each.rates), context.read(each.shapes)) for each in (a, b))
    baseline = resampling.heat_baseline(modes_a, modes_b, how.permutations, how.seed)
    return Draws(how.n_units, np.empty(0), baseline._asdict())


@step("uncertainty", version=1)
def _summarise(
    context: Context,
    n_units: int,
    names: Sequence[str],
    wholes: Sequence[Outcome],
    draws: Sequence[Draws | None],
    halves: Sequence[Floats | None],
) -> Outcome:
    rows = []
    for name, whole, drawn, estimates in zip(names, wholes, draws, halves, strict=True):
        value = whole.values.get(name)
        if value is None or not np.isfinite(value):
            continue
        row = {"measure": name, "value": value}
        if drawn is not None:
            row |= _interval(value, drawn.estimates, drawn.n_units, n_units, limit=1)
            row |= {"n_tested": drawn.n_units, **drawn.baseline} if drawn.baseline else {}
        if estimates is not None:
            row |= _interval(value, estimates, n_units, n_units, limit=np.inf)
        rows.append(row)
    return Outcome(rows={"uncertainty": rows})


def _interval(
    value: float, estimates: Floats, n_drawn_from: int, n_units: int, limit: float
) -> dict[str, float]:
    """Nothing if any half-sample has no value, since the rest would look too alike."""
    if not len(estimates) or not np.isfinite(estimates).all():
        return {}
    error = resampling.standard_error(estimates, n_drawn_from, n_units)
    low, high = resampling.interval(value, error, len(estimates))
    return {"se": error, "ci_low": max(low, -limit), "ci_high": min(high, limit)}


JOB = Job(
    "uncertainty",
    "How far pair measures would move on other units, and what they read by chance.",
    UncertaintySettings,
    tables=[
        Table(
            "uncertainty",
            "Intervals and permutation baselines of pair measures.",
            {**PAIR, **VARIANT, "measure": text("A column of `pairs`.")},
            {
                "value": number("The measure, as in `pairs`."),
                "se": number("Its standard error, from half-samples of the units."),
                "ci_low": number("The 95% interval's lower end."),
                "ci_high": number("Its upper end."),
                "n_tested": count("Units in the permutation test."),
                "tested": number("The measure on those units: compare this with `chance`."),
                "chance": number("Its mean when one space's units are shuffled."),
                "chance_low": number("The 2.5th percentile of the shuffled values."),
                "chance_high": number("Their 97.5th percentile."),
                "p": number("The share of pairings, the true one included, that are as alike."),
            },
        )
    ],
    pair=of,
    reads=_measures,
    max_rows=graph.MAX_ROWS,
)
