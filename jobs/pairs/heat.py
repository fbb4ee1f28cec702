"""The heat diffusion distance between two graphs whose edges conduct by their curvature."""

from typing import Any

import numpy as np
from pydantic import Field

from embedgeom.jobs.batches import Call, batched
from embedgeom.jobs.graphs import graph, ricci
from embedgeom.jobs.graphs.graph import Edges
from embedgeom.jobs.graphs.ricci import Curvatures
from embedgeom.jobs.job import Job, Outcome, Settings
from embedgeom.jobs.kernels.graphs import heat as kernels
from embedgeom.jobs.kernels.graphs.heat import TIMES
from embedgeom.jobs.kernels.types import Floats
from embedgeom.jobs.spaces import Pair, Space, once_a_space
from embedgeom.jobs.steps import Context, Layout, Note, Rounds, Shard, Step, step
from embedgeom.schemas.records import Array, Record
from embedgeom.schemas.tables import measure, number

# Late times cost the most and seldom hold the peak, so the early ones are tried alone first.
_HORIZONS = (60, len(TIMES))
_PROBES_A_SHARD = 8


class HeatSettings(Settings):
    exact_units: int = Field(3000, ge=0)
    """Above this many units, the distance is estimated from random probes."""
    probes: int = Field(32, ge=2)
    """Random probes for an estimate. Four times as many halve `heat_se`."""


class HeatModes(Record):
    """The eigenvalues and eigenvectors of a graph's Laplacian."""

    rates: Array
    shapes: Array


def of(pair: Pair) -> Step | Call:
    pair.require("vectors", "distance", "graph", units=3)
    settings, n = pair.config[HeatSettings], pair.n
    if n <= settings.exact_units:
        return _exact(modes(pair.a), modes(pair.b)).costing(memory=32 * n**2, flops=1.5 * n**3)
    a, b = ((graph.edges(side), ricci.curvatures(side)) for side in (pair.a, pair.b))
    n_edges = graph.likely_edges(pair.a)
    return _estimate(*a, *b, settings.probes, pair.config.seed).costing(
        memory=8 * kernels.PROBE_VECTORS * n + 150 * n_edges,
        flops=1.2e4 * settings.probes * n_edges,
    )


@once_a_space
def modes(space: Space) -> Step:
    decomposed = _decompose(graph.edges(space), ricci.curvatures(space))
    return decomposed.costing(memory=40 * space.n**2, flops=5.5 * space.n**3)


def _laplacian(context: Context, edges: Edges, solved: Curvatures) -> Any:
    return kernels.curvature_laplacian(edges.read(context), context.read(solved.curvature))


@step("heat", version=2, dense=True)
def _decompose(context: Context, edges: Edges, solved: Curvatures) -> HeatModes:
    laplacian = _laplacian(context, edges, solved)
    context.use_idle_cores()
    return HeatModes(*map(context.write, kernels.modes(laplacian, context.xp)))


@batched("heat", version=1, dense=True)
def _exact(context: Context, a: HeatModes, b: HeatModes) -> Outcome:
    def on_device(modes: HeatModes) -> tuple[Any, Any]:
        return context.to_device(modes.rates), context.to_device(modes.shapes)

    context.use_idle_cores()
    distances = kernels.exact_distances(on_device(a), on_device(b))
    return _peak(distances, np.zeros(len(distances)))


@step("heat", version=1, dense=True)
def _estimate(
    layout: Layout,
    edges_a: Edges,
    solved_a: Curvatures,
    edges_b: Edges,
    solved_b: Curvatures,
    n_probes: int,
    seed: int,
) -> Rounds[Outcome]:
    sides = (edges_a, solved_a), (edges_b, solved_b)
    blocks = layout.blocks(n_probes, _PROBES_A_SHARD, 8 * kernels.PROBE_VECTORS * edges_a.n_nodes)
    for n_times in _HORIZONS:
        found = yield [Shard(_probe, sides, seed, numbers, n_times) for numbers in blocks]
        (distances, errors), (bound, bound_error) = (
            _mean_and_error(np.concatenate(samples)) for samples in zip(*found, strict=True)
        )
        if bound + 3 * bound_error < distances.max():
            break
    return _peak(distances, errors)


def _probe(
    context: Context,
    sides: tuple[tuple[Edges, Curvatures], ...],
    seed: int,
    numbers: slice,
    n_times: int,
) -> tuple[Floats, Floats]:
    a, b = (_laplacian(context, *side) for side in sides)
    probes = kernels.random_probes(a.shape[0], seed, np.arange(numbers.start, numbers.stop))
    return kernels.probed_distances(a, b, context.xp.asarray(probes), TIMES[:n_times])


def _mean_and_error(samples: Floats) -> tuple[Floats, Floats]:
    return samples.mean(axis=0), samples.std(axis=0, ddof=1) / np.sqrt(len(samples))


def _peak(distances: Floats, errors: Floats) -> Outcome:
    if not distances.any():
        return Outcome({"heat": 0.0, "heat_se": 0.0})
    at = int(distances.argmax())
    # A distance that levels off never quite peaks, and rounding would pick the time.
    if len(distances) == len(TIMES) and distances[-1] > (1 - 1e-5) * distances[at]:
        at = len(TIMES) - 1
    notes = []
    if at in (0, len(TIMES) - 1):
        end, counted = ("shortest", "edges") if at == 0 else ("longest", "components")
        message = f"The distance is greatest at the {end} time, so it mostly counts {counted}."
        notes.append(Note("peak_at_limit", message))
    values = {"heat": distances[at], "heat_time": TIMES[at], "heat_se": errors[at]}
    return Outcome({name: float(value) for name, value in values.items()}, notes=notes)


JOB = Job(
    "heat",
    "How differently heat spreads over two graphs weighted by their curvature.",
    HeatSettings,
    columns={
        "pairs": {
            "heat": measure("The heat diffusion distance at its peak. It grows with `n_units`."),
            "heat_time": number("The time of that peak."),
            "heat_se": number("The standard error of `heat`; 0 when it is exact."),
        }
    },
    pair=of,
    max_rows=graph.MAX_ROWS,
)
