"""The adaptive neighbour graph on which curvature, flow and heat are measured."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from embedgeom.jobs import columns, duplicates, search
from embedgeom.jobs.duplicates import Groups
from embedgeom.jobs.job import Job, Outcome, Settings, check_k, lowered_k
from embedgeom.jobs.kernels.graphs import adaptive_graph as kernels
from embedgeom.jobs.kernels.graphs.flow import SHORTEST
from embedgeom.jobs.kernels.graphs.graph import Adjacency, Graph, adjacency, renumbered_for_locality
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.search import Neighbors
from embedgeom.jobs.spaces import Prepared, Space, once_a_space
from embedgeom.jobs.steps import (
    Context,
    Layout,
    Note,
    Rounds,
    Shard,
    Step,
    single_shard,
    split,
    step,
)
from embedgeom.schemas.records import Array, Record
from embedgeom.schemas.tables import count, number

MAX_ROWS = 1_000_000
"""Above this, the jobs on graphs run only when named."""

Lengths = Literal["unit", "distance"]


class GraphSettings(Settings):
    k_min: int = Field(10, ge=1)
    """Neighbours that the point in the sparsest region lists."""
    k_max: int = Field(20, ge=1)
    """Neighbours that the point in the densest region lists."""
    lengths: Lengths = "unit"
    """Each edge's length: 1, or the distance between its ends. A given graph keeps its own."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.k_min > self.k_max and "k_min" in self.model_fields_set:
            raise ValueError(f"k_min = {self.k_min} is above k_max = {self.k_max}. Raise k_max")
        return self


class Edges(Record):
    """A stored graph on a space's rows."""

    n_nodes: int
    source: Array
    target: Array
    length: Array
    links: Sequence[Array]
    """An `Adjacency` without its lengths, whose nodes are renumbered but whose edges are not.

    Above `MAX_ROWS` nodes it is empty, and a shard that needs it makes it.
    """
    notes: Sequence[Note] = ()

    def __len__(self) -> int:
        return len(self.length)

    @property
    def ends(self) -> dict[str, Array]:
        """The columns that name the rows of `edges`."""
        return {"source": self.source, "target": self.target}

    def read(self, context: Context) -> Graph:
        return Graph(self.n_nodes, *map(context.read, (self.source, self.target, self.length)))

    def read_arcs(self, context: Context) -> Adjacency:
        def make() -> list[Ints]:
            return _links(self.read(context))

        links = map(context.read, self.links)
        start, neighbor, edge = links if self.links else context.keep(self, 24 * len(self), make)
        return Adjacency(start, neighbor, context.read(self.length)[edge], edge)


def edges(space: Space) -> Step:
    """The step whose result is the space's `Edges`."""
    if space.kind == "graph":
        return _as_given(space.rows)
    settings = space.config[GraphSettings]
    k_min, k_max = (check_k(space, settings, name) for name in ("k_min", "k_max"))
    near, groups = search.nearest(space, k_max), duplicates.groups(space)
    built = _build(space.rows, near, groups, k_min, k_max, settings.lengths)
    memory = 80 * likely_edges(space) if space.n <= MAX_ROWS else 0
    return built.costing(memory=memory, flops=2e4 * likely_edges(space))


def likely_edges(space: Space) -> int:
    """For estimates made before the graph exists."""
    return space.n * min(space.config[GraphSettings].k_max, space.n // 2)


@once_a_space
def of(space: Space) -> Step:
    return _publish(edges(space))


@step("graph", version=1)
def _as_given(context: Context, space: Prepared) -> Edges:
    source, target, length = context.read(space.values).T
    ends = (context.write(each.astype(np.int32)) for each in (source, target))
    return _link(context, Edges(space.n, next(ends), next(ends), context.write(length), ()))


@step("graph", version=1)
def _build(
    layout: Layout,
    space: Prepared,
    near: Neighbors,
    groups: Groups,
    k_min: int,
    k_max: int,
    lengths: Lengths,
) -> Rounds[Edges]:
    k_max, notes = lowered_k(k_max, space.n, "k_max")
    # Identical rows have no scale, and then any positive length will do.
    floor = groups.threshold or (1.0 if groups.n_groups == 1 else 0.0)
    row_bytes = 4 * space.values.row_bytes if space.kind == "distance" else 24 * near.k + 80 * k_max
    blocks = layout.blocks(space.n, columns.BLOCK_ROWS, row_bytes)
    extremes = np.concatenate((yield [Shard(_extremes, near, b, floor, k_max) for b in blocks]))
    counting = np.sort(extremes)[[0, -1][: len(extremes)]], min(k_min, k_max), k_max
    # A block of rows owns the edges whose lower end it holds.
    starts = np.array([rows.start for rows in blocks] + [space.n])
    listed = yield [Shard(_list, space, near, rows, floor, *counting, starts) for rows in blocks]
    tables, cuts = [table for table, _ in listed], np.array([cut for _, cut in listed])
    joined = yield [
        Shard(_join, space.n, tables, cuts[:, at : at + 2], floor, lengths)
        for at in range(len(blocks))
    ]
    *written, totals, shortest = zip(*joined, strict=True)
    source, target, length = map(Array.concatenate, written)
    if not min(shortest):
        # No threshold marks the duplicates, but an edge needs some length.
        least = SHORTEST * (sum(totals) / len(length) or 1)
        length = Array.concatenate((yield [Shard(_lengthen, each, least) for each in written[2]]))
    built = Edges(space.n, source, target, length, (), notes)
    return built if space.n > MAX_ROWS else (yield from single_shard(_link, built))


def _extremes(context: Context, near: Neighbors, rows: slice, floor: float, k_max: int) -> Floats:
    """The least and the greatest radius that is above the floor, if any is."""
    radii = context.read(near.distances, rows)[:, k_max - 1]
    apart = radii[radii > floor]
    return np.array([apart.min(), apart.max()] if len(apart) else [])


def _list(
    context: Context,
    space: Prepared,
    near: Neighbors,
    rows: slice,
    floor: float,
    extremes: Floats,
    k_min: int,
    k_max: int,
    starts: Ints,
) -> tuple[list[Array], Ints]:
    """The edges that a block's rows list, sorted, and where each owner's begin."""
    distances, indices = near.read(context, rows, k_max)
    radii = np.concatenate([distances[:, -1], extremes])
    wanted = kernels.neighbor_counts(radii, floor, k_min, k_max)[: len(distances)]
    if space.kind == "distance":
        matrix_rows = context.read(space.values, rows)
        listed = kernels.listings_with_ties(matrix_rows, wanted, floor, rows.start)
    else:
        listed = kernels.listings(distances, indices, wanted, rows.start)
    graph = kernels.undirected(space.n, listed)
    return [context.write(column) for column in graph[1:]], np.searchsorted(graph.source, starts)


def _join(
    context: Context, n: int, tables: list[list[Array]], cuts: Ints, floor: float, lengths: Lengths
) -> tuple[Array, Array, Array, float, float]:
    """One owner's edges, and the sum and the least of their lengths."""
    spans = [slice(*cut) for cut in cuts.tolist()]
    source, target, distance = (
        np.concatenate([*map(context.read, column, spans)]) for column in zip(*tables, strict=True)
    )
    graph = kernels.undirected(n, (source, target, distance))
    length = np.ones(len(graph.length)) if lengths == "unit" else np.maximum(graph.length, floor)
    ends = context.write(graph.source), context.write(graph.target)
    return *ends, context.write(length), float(length.sum()), float(length.min(initial=1))


def _lengthen(context: Context, lengths: Array, least: float) -> Array:
    length = context.read(lengths)
    return context.write(np.where(length == 0, least, length))


def _link(context: Context, graph: Edges) -> Edges:
    return replace(graph, links=[context.write(each) for each in _links(graph.read(context))])


def _links(graph: Graph) -> list[Ints]:
    arcs = adjacency(renumbered_for_locality(graph))
    return [arcs.start, arcs.neighbor, arcs.edge]


@step("graph", version=1)
def _publish(layout: Layout, graph: Edges) -> Rounds[Outcome]:
    blocks = split(graph.n_nodes, layout.memory // 16)
    degrees = Array.concatenate((yield [Shard(_degrees, graph, rows) for rows in blocks]))
    return Outcome(
        {"n_edges": len(graph)},
        points={"degree": degrees},
        edges={**graph.ends, "length": graph.length},
        notes=graph.notes,
    )


def _degrees(context: Context, graph: Edges, nodes: slice) -> Array:
    return context.write(columns.tally(context, [graph.source, graph.target], nodes))


JOB = Job(
    "graph",
    "A neighbour graph in which points in denser regions list more neighbours.",
    GraphSettings,
    columns={
        "spaces": {"n_edges": count("Edges of the space's graph.")},
        "points": {"degree": count("The item's edges in the graph.")},
        "edges": {"length": number("The edge's length before any flow.")},
    },
    space=of,
    max_rows=MAX_ROWS,
)
