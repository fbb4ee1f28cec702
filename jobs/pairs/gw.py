"""Gromov-Wasserstein distance: how unlike two spaces' distances are, however paired."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat

from embedgeom.jobs import distances, units
from embedgeom.jobs.distances import Source
from embedgeom.jobs.graphs import graph
from embedgeom.jobs.graphs.graph import Edges
from embedgeom.jobs.job import Job, Outcome, Settings
from embedgeom.jobs.kernels.graphs.graph import adjacency
from embedgeom.jobs.kernels.graphs.paths import path_lengths
from embedgeom.jobs.kernels.rows import unit_rows
from embedgeom.jobs.kernels.simd.lanes import LANES
from embedgeom.jobs.kernels.transport.costs import Factored, of_cosines, of_table
from embedgeom.jobs.kernels.transport.gw import Solution, solve
from embedgeom.jobs.kernels.types import Ints
from embedgeom.jobs.spaces import Pair, Prepared, Space
from embedgeom.jobs.steps import (
    Context,
    Layout,
    NotApplicable,
    Note,
    Rounds,
    Shard,
    Step,
    single_shard,
    step,
)
from embedgeom.schemas.records import Array, Record
from embedgeom.schemas.tables import flag, measure, number

Solved = tuple[float, float, bool]
"""A `Solution` without its coupling."""

# Costs whose means differ by more than this are hardly in the same units.
_LARGEST_RATIO = 5


class GwSettings(Settings):
    cost: Literal["cosine", "own", "geodesic"] = "cosine"
    """The distances to compare. A matrix has no cosines, so `cosine` takes its own."""
    epsilon: Literal["auto"] | PositiveFloat = "auto"
    """The entropy's weight. `auto` is 0.1 x the product of the costs' standard deviations."""
    max_units: int = Field(2000, ge=3)
    """Above this, the distance is the mean over samples of this many units."""
    samples: int = Field(3, ge=1)
    """How many such samples."""

    paper: ClassVar[Mapping[str, Any]] = {"epsilon": 0.05}


class Costs(Record):
    """A table of costs."""

    table: Array


class CostAxes(Record):
    """`Factored` costs, stored. They serve all the pairs of a space."""

    arrays: Sequence[Array]
    mean: float
    unit: float

    @classmethod
    def write(cls, context: Context, costs: Factored) -> "CostAxes":
        return cls([context.write(each) for each in costs[:3]], costs.mean, costs.unit)

    def read(self, context: Context) -> Factored:
        axes, weights, offsets = map(context.to_device, self.arrays)
        return Factored(axes, weights, offsets, self.mean, self.unit)


class Problem(NamedTuple):
    """Two spaces, or samples of them, and the steps that give their `CostAxes`."""

    spaces: Sequence[Space]
    costs: Sequence[Step]

    def solved_by(self, solver: Any) -> Step:
        a, b = self.spaces
        epsilon = a.config[GwSettings].epsilon
        solved: Step = solver(*self.costs, None if epsilon == "auto" else epsilon)
        is_thin = self.costs[0].kind is _factor_cosines
        narrow, wide = sorted(_rank(space) if is_thin else space.n for space in self.spaces)
        return solved.costing(
            memory=48 * a.n * b.n + 16 * (a.n + b.n + wide) * wide,
            flops=30 * narrow * max(a.n, b.n) * (min(a.n, b.n) + wide) + 4e4 * a.n * b.n,
        )


def _rank(space: Space) -> int:
    return min(space.n, space.width or space.n)


def of(pair: Pair) -> Step:
    every = problems(pair)
    return _outcome(every, [problem.solved_by(_solve) for problem in every])


def with_coupling(every: Sequence[Problem]) -> Step:
    """The step whose result is the `Outcome`, and the first problem's coupling as an `Array`."""
    coupled = every[0].solved_by(_couple)
    solutions = [_without_coupling(coupled), *(each.solved_by(_solve) for each in every[1:])]
    return _beside(_outcome(every, solutions), coupled)


def problems(pair: Pair) -> list[Problem]:
    """One for the pair's units or, if it has none, its whole spaces. Or one for each sample."""
    settings, spaces = pair.config[GwSettings], (pair.whole_a, pair.whole_b)
    for space in spaces:
        if space.kind == "graph" and settings.cost != "geodesic":
            message = f'{space.name!r} is a graph, which needs gw.cost = "geodesic".'
            raise NotApplicable("wrong_kind", message)
        space.require("vectors", "distance", "graph")
    try:
        pair.require("vectors", "distance", "graph", units=3)
        spaces, has_units = (pair.a, pair.b), True
    except NotApplicable as reason:
        if reason.note.code != "no_units":
            raise
        has_units = False
    for space in spaces:
        space.require(space.kind, rows=3)
    rng, most = np.random.default_rng(pair.config.seed), settings.max_units

    def draw(n: int) -> Ints:
        return np.sort(rng.choice(n, most, replace=False)) if n > most else np.arange(n)

    found = []
    for _ in range(settings.samples if max(space.n for space in spaces) > most else 1):
        rows = [draw(pair.n)] * 2 if has_units else [draw(space.n) for space in spaces]
        found.append(_problem(spaces, rows, settings.cost))
    return found


def _problem(spaces: Sequence[Space], rows: Sequence[Ints], cost: str) -> Problem:
    samples = [units.subset(*each) for each in zip(spaces, rows, strict=True)]
    if cost == "cosine" and all(space.kind == "vectors" for space in spaces):
        return Problem(
            samples, [_factored(_factor_cosines(s.rows), s.n, _rank(s)) for s in samples]
        )
    if cost == "geodesic":
        tables = [_paths(*each) for each in zip(spaces, rows, strict=True)]
    else:
        tables = [_table(sample, cost) for sample in samples]
    both = zip(tables, samples, strict=True)
    return Problem(samples, [_factored(_factor_table(table), s.n, s.n) for table, s in both])


def _factored(costs: Step, n: int, rank: int) -> Step:
    return costs.costing(memory=48 * n * rank, flops=(12 * rank + 3 * n) * rank**2)


def _table(space: Space, cost: str) -> Step:
    is_cosine = cost == "cosine" and space.kind == "vectors"
    table = _cosines(space.rows) if is_cosine else _own(distances.source(space))
    return table.costing(memory=24 * space.n**2, flops=distances.flops(space.n, space))


def _paths(space: Space, rows: Ints) -> Step:
    """Along the graph of the whole space, which a sample's own graph would only resemble."""
    found = _geodesics(graph.edges(space), rows)
    return found.costing(
        memory=24 * len(rows) ** 2, flops=200 * len(rows) * graph.likely_edges(space)
    )


def _outcome(every: Sequence[Problem], solutions: list[Step]) -> Step:
    average, costs = _average(solutions), every[0].costs
    return average if costs[0].kind is _factor_cosines else _check_scales(average, *costs)


@step("gw", version=1)
def _cosines(context: Context, space: Prepared) -> Costs:
    rows = unit_rows(context.read(space.values))
    return Costs(context.write(1 - rows @ rows.T))


@step("gw", version=1, dense=True)
def _own(context: Context, source: Source) -> Costs:
    return Costs(context.write(distances.table(context, source) / source.scale))


@step("gw", version=1)
def _geodesics(layout: Layout, edges: Edges, rows: Ints) -> Rounds[Costs]:
    size = max(LANES, 2**24 // max(len(edges), edges.n_nodes))
    blocks = layout.blocks(len(rows), size, 16 * edges.n_nodes)
    found = yield [Shard(_path_rows, edges, rows[block], rows) for block in blocks]
    return (yield from single_shard(_scale_paths, edges, Array.concatenate(found)))


def _path_rows(context: Context, edges: Edges, sources: Ints, targets: Ints) -> Array:
    return context.write(path_lengths(adjacency(edges.read(context)), sources)[:, targets])


def _scale_paths(context: Context, edges: Edges, paths: Array) -> Costs:
    """The longest is 1. Where no path leads, the cost is the longest path plus a mean edge."""
    table, lengths = context.read(paths), context.read(edges.length)
    is_joined = np.isfinite(table)
    table = np.where(
        is_joined, table, table[is_joined].max() + (lengths.mean() if len(lengths) else 1)
    )
    return Costs(context.write(table / table.max()))


@step("gw", version=1, dense=True)
def _factor_cosines(context: Context, space: Prepared) -> CostAxes:
    context.use_idle_cores()
    rows = context.xp.asarray(unit_rows(context.read(space.values)))
    return CostAxes.write(context, of_cosines(rows))


@step("gw", version=1, dense=True)
def _factor_table(context: Context, costs: Costs) -> CostAxes:
    context.use_idle_cores()
    return CostAxes.write(context, of_table(context.to_device(costs.table)))


def _solution(context: Context, a: CostAxes, b: CostAxes, epsilon: float | None) -> Solution:
    context.use_idle_cores()
    return solve(a.read(context), b.read(context), epsilon)


@step("gw", version=2, dense=True)
def _solve(context: Context, a: CostAxes, b: CostAxes, epsilon: float | None) -> Solved:
    return _solution(context, a, b, epsilon)[:3]


@step("gw", version=2, dense=True)
def _couple(
    context: Context, a: CostAxes, b: CostAxes, epsilon: float | None
) -> tuple[Solved, Array]:
    found = _solution(context, a, b, epsilon)
    return found[:3], context.write(found.coupling)


@step("gw", version=1)
def _without_coupling(context: Context, coupled: tuple[Solved, Array]) -> Solved:
    return coupled[0]


@step("gw", version=1)
def _beside(
    context: Context, outcome: Outcome, coupled: tuple[Solved, Array]
) -> tuple[Outcome, Array]:
    return outcome, coupled[1]


@step("gw", version=1)
def _check_scales(context: Context, outcome: Outcome, a: CostAxes, b: CostAxes) -> Outcome:
    low, high = sorted(costs.mean * costs.unit for costs in (a, b))
    if high <= _LARGEST_RATIO * low:
        return outcome
    message = (
        f"The spaces' mean costs are {low:.3g} and {high:.3g}, so gw mostly measures their units. "
        'Rescale one, or set gw.cost = "geodesic".'
    )
    # The two values are then close whether or not the coupling moved.
    kept = [note for note in outcome.notes if note.code != "near_independent"]
    return Outcome(outcome.values, notes=[*kept, Note("unequal_scales", message)])


@step("gw", version=1)
def _average(context: Context, solutions: list[Solved]) -> Outcome:
    values, starts, flags = zip(*solutions, strict=True)
    distance, independent = float(np.mean(values)), float(np.mean(starts))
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
            "gw_sd": float(np.std(values, ddof=1)) if len(values) > 1 else None,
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
