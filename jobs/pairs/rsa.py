"""Representational similarity: the correlation of two spaces' distances, direct and along graphs.

Each space's table of distances is a step of its own, which all its pairs share.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from embedgeom.jobs.batches import Call, batched
from embedgeom.jobs.graphs import graph, ricci
from embedgeom.jobs.graphs.graph import Edges
from embedgeom.jobs.graphs.ricci import Curvatures
from embedgeom.jobs.job import Job, Outcome, Settings
from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.graphs.graph import Graph, adjacency
from embedgeom.jobs.kernels.graphs.paths import path_lengths
from embedgeom.jobs.kernels.simd.lanes import LANES
from embedgeom.jobs.kernels.stats import rsa as kernels
from embedgeom.jobs.kernels.stats.influence import Method
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.spaces import Pair, Prepared, Space, once_a_space
from embedgeom.jobs.steps import (
    Context,
    Layout,
    NotApplicable,
    Note,
    Rounds,
    Shard,
    Step,
    single_shard,
    split,
    step,
)
from embedgeom.schemas.records import Array, Record
from embedgeom.schemas.tables import measure, number

_DISTANCES = {
    "rsa_direct": "the spaces' own distances",
    "rsa_geodesic": "shortest paths on the graphs",
    "rsa_curvature": "shortest paths with each length times (1 - curvature)",
}


class RsaSettings(Settings):
    method: Method = "pearson"
    """The kind of correlation."""
    exact_units: int = Field(3000, ge=0)
    """Above this many units, only distances from a sample of sources are compared."""
    sources: int = Field(256, ge=2)
    """Sources in that sample. Four times as many halve the standard errors."""


class Scoring(Record):
    """Which distances are compared, and how."""

    n_units: int
    n_sources: int
    seed: int
    method: Method

    def sample(self) -> kernels.Sample:
        return kernels.sample_units(self.n_units, self.n_sources, self.seed)


def of(pair: Pair) -> Step | Call:
    pair.require("vectors", "distance", "dissimilarity", "graph", units=3)
    if not measures(pair):
        raise NotApplicable("wrong_kind", "A graph has only paths, and negative values make none.")
    scoring, n = _scoring(pair.a), pair.n
    a, b = _own_tables(pair.a), _own_tables(pair.b)
    sides = [side.get(name) for name in _DISTANCES for side in (a, b)]
    cells = scoring.n_sources * kernels.column_count(n, scoring.n_sources)
    if scoring.method != "tau_a":
        return _correlate(n, *sides).costing(flops=1000 * cells)
    return _concord(scoring, sides).costing(memory=100 * cells, flops=3e4 * cells)


def _scoring(space: Space) -> Scoring:
    settings, n = space.config[RsaSettings], space.n
    if n <= max(settings.exact_units, settings.sources):
        return Scoring(n, n, 0, settings.method)
    return Scoring(n, settings.sources, space.config.seed, settings.method)


@once_a_space
def _own_tables(space: Space) -> dict[str, Step]:
    return tables(space, _scoring(space))


def measures(pair: Pair) -> list[str]:
    """Those that the pair's kinds allow."""
    kinds = {pair.whole_a.kind, pair.whole_b.kind}
    return [
        n for n in _DISTANCES if ("graph" if n == "rsa_direct" else "dissimilarity") not in kinds
    ]


def tables(space: Space, scoring: Scoring) -> dict[str, Step]:
    found = {}
    if scoring.method == "tau_a":
        scoring = replace(scoring, method="spearman")
    if space.kind != "dissimilarity":
        edges = graph.edges(space)
        found["rsa_geodesic"] = _along_graph(edges, None, scoring)
        found["rsa_curvature"] = _along_graph(edges, ricci.curvatures(space), scoring)
    if space.kind != "graph":
        found["rsa_direct"] = _direct(space.rows, scoring)
    cells = scoring.n_sources * kernels.column_count(space.n, scoring.n_sources)
    memory = cells * (72 if scoring.method == "spearman" else 40)
    flops = 200 * scoring.n_sources * graph.likely_edges(space)
    return {name: table.costing(memory=memory, flops=flops) for name, table in found.items()}


def distances(space: Space) -> Step:
    """The step whose result is all of a small space's distances, on some scale, as `Prepared`."""
    if space.kind != "vectors":
        return space.rows
    return _as_matrix(space.rows).costing(flops=2 * space.n**2 * (space.width or 0))


@step("rsa", version=1, dense=True)
def _as_matrix(layout: Layout, space: Prepared) -> Rounds[Prepared]:
    table = yield from _table(layout, space, Scoring(space.n, space.n, 0, "pearson"))
    return Prepared("distance", space.n, table)


@step("rsa", version=1, dense=True)
def _direct(layout: Layout, space: Prepared, scoring: Scoring) -> Rounds[Array]:
    table = yield from _table(layout, space, scoring)
    return (yield from single_shard(_score_direct, table, scoring))


def _table(layout: Layout, space: Prepared, scoring: Scoring) -> Rounds[Array]:
    n_columns = kernels.column_count(space.n, scoring.n_sources)
    blocks = layout.blocks(scoring.n_sources, 1024, 4 * space.values.row_bytes + 48 * n_columns)
    return Array.concatenate((yield [Shard(_direct_rows, space, scoring, b) for b in blocks]))


def _direct_rows(context: Context, space: Prepared, scoring: Scoring, block: slice) -> Array:
    def rows_of(units: Ints) -> Floats:
        return np.asarray(context.take(space.values, units), np.float64) / (space.magnitude or 1)

    _, sources, columns = scoring.sample()
    if space.kind == "distance":
        return context.write(rows_of(sources[block])[:, columns])
    starts = context.xp.asarray(rows_of(sources[block]))
    parts = [
        to_host(kernels.euclidean(starts, context.xp.asarray(rows_of(columns[part]))))
        for part in split(len(columns), min(4096, context.memory // (16 * space.values.row_bytes)))
    ]
    return context.write(np.hstack(parts))


def _score_direct(context: Context, table: Array, scoring: Scoring) -> Array:
    return context.write(
        kernels.standard_scores(context.read(table), scoring.sample(), scoring.method)
    )


@step("rsa", version=1)
def _along_graph(
    layout: Layout, edges: Edges, solved: Curvatures | None, scoring: Scoring
) -> Rounds[Array]:
    size = max(LANES, 2**24 // max(len(edges), edges.n_nodes))
    blocks = layout.blocks(scoring.n_sources, size, 32 * edges.n_nodes)
    found = yield [Shard(_path_rows, edges, solved, scoring, block) for block in blocks]
    rows, far_nodes, far_lengths = (Array.concatenate(each) for each in zip(*found, strict=True))
    return (
        yield from single_shard(_score_paths, edges, solved, scoring, rows, far_nodes, far_lengths)
    )


def _read_graph(context: Context, edges: Edges, solved: Curvatures | None) -> Graph:
    plain = edges.read(context)
    if solved is None:
        return plain
    curvature = context.read(solved.curvature)
    return plain.with_lengths(kernels.curvature_lengths(plain.length, curvature))


def _path_rows(
    context: Context, edges: Edges, solved: Curvatures | None, scoring: Scoring, block: slice
) -> list[Array]:
    _, sources, columns = scoring.sample()
    paths = path_lengths(adjacency(_read_graph(context, edges, solved)), sources[block])
    return [context.write(each) for each in (paths.take(columns, axis=1), *kernels.farthest(paths))]


def _score_paths(
    context: Context,
    edges: Edges,
    solved: Curvatures | None,
    scoring: Scoring,
    rows: Array,
    far_nodes: Array,
    far_lengths: Array,
) -> Array:
    table = context.read(rows)
    if (unreachable := np.isinf(table)).any():
        far = context.read(far_nodes), context.read(far_lengths)
        length = kernels.unreachable_length(_read_graph(context, edges, solved), *far)
        table = np.where(unreachable, length, table)
    return context.write(kernels.standard_scores(table, scoring.sample(), scoring.method))


@batched("rsa", version=1)
def _correlate(
    context: Context,
    n_units: int,
    direct_a: Array | None,
    direct_b: Array | None,
    geodesic_a: Array | None,
    geodesic_b: Array | None,
    curvature_a: Array | None,
    curvature_b: Array | None,
) -> Outcome:
    sides = direct_a, direct_b, geodesic_a, geodesic_b, curvature_a, curvature_b
    return _outcome(context, sides, partial(kernels.correlation, n_units=n_units))


@step("rsa", version=1)
def _concord(context: Context, scoring: Scoring, sides: Sequence[Array | None]) -> Outcome:
    return _outcome(context, sides, partial(kernels.concordance, sample=scoring.sample()))


def _outcome(
    context: Context,
    sides: Sequence[Array | None],
    correlate: Callable[[Floats, Floats], tuple[float, float]],
) -> Outcome:
    values: dict[str, float] = {}
    notes = []
    for name, a, b in zip(_DISTANCES, sides[::2], sides[1::2], strict=True):
        if a is None or b is None:
            why = (
                "A graph has only paths"
                if name == "rsa_direct"
                else "Negative values make no graph"
            )
            notes.append(Note("wrong_kind", f"{why}, so there is no {name}."))
            continue
        r, error = correlate(context.read(a), context.read(b))
        values |= {name: r, f"{name}_se": error}
        if np.isnan(r):
            message = f"There is no {name}, because all of one space's distances are equal."
            notes.append(Note("equal_distances", message))
    return Outcome(values, notes=notes)


JOB = Job(
    "rsa",
    "The correlation of two spaces' distances: direct, along their graphs, and by curvature.",
    RsaSettings,
    columns={
        "pairs": {
            **{name: measure(f"Correlation of {what}.") for name, what in _DISTANCES.items()},
            **{
                f"{name}_se": number(f"The standard error of `{name}`; 0 when it is exact.")
                for name in _DISTANCES
            },
        }
    },
    pair=of,
    max_rows=graph.MAX_ROWS,
)
