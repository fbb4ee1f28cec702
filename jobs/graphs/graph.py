"""The adaptive neighbour graph on which curvature, flow and heat are measured."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from embedgeom.jobs import duplicates, search
from embedgeom.jobs.duplicates import Groups
from embedgeom.jobs.job import Job, Outcome, Settings, check_k, lowered_k
from embedgeom.jobs.kernels.graphs import adaptive_graph as kernels
from embedgeom.jobs.kernels.graphs.flow import SHORTEST
from embedgeom.jobs.kernels.graphs.graph import Adjacency, Graph, adjacency, renumbered_for_locality
from embedgeom.jobs.search import Neighbors
from embedgeom.jobs.spaces import Prepared, Space, once_a_space
from embedgeom.jobs.steps import Context, Layout, Note, Rounds, Shard, Step, single_shard, step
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
    """An `Adjacency` without its lengths, whose nodes are renumbered but whose edges are not."""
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
        start, neighbor, edge = map(context.read, self.links)
        return Adjacency(start, neighbor, context.read(self.length)[edge], edge)


def edges(space: Space) -> Step:
    """The step whose result is the space's `Edges`."""
    if space.kind == "graph":
        return _as_given(space.rows)
    settings = space.config[GraphSettings]
    k_min, k_max = (check_k(space, settings, name) for name in ("k_min", "k_max"))
    near, groups = search.nearest(space, k_max), duplicates.groups(space)
    built = _build(space.rows, near, groups, k_min, k_max, settings.lengths)
    return built.costing(memory=80 * likely_edges(space), flops=2e4 * likely_edges(space))


def likely_edges(space: Space) -> int:
    """For estimates made before the graph exists."""
    return space.n * min(space.config[GraphSettings].k_max, space.n // 2)


@once_a_space
def of(space: Space) -> Step:
    return _publish(edges(space))


@step("graph", version=1)
def _as_given(context: Context, space: Prepared) -> Edges:
    source, target, length = context.read(space.values).T
    return _write(context, Graph(space.n, source.astype(np.int32), target.astype(np.int32), length))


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
    row_bytes = 4 * space.values.row_bytes if space.kind == "distance" else 64 * near.k
    blocks = layout.blocks(space.n, 2**17, row_bytes)
    counts = yield from single_shard(_count, near, blocks, floor, min(k_min, k_max), k_max)
    listed = yield [Shard(_list, space, near, counts, rows, floor) for rows in blocks]
    columns = [Array.concatenate(column) for column in zip(*listed, strict=True)]
    return (yield from single_shard(_join, space.n, columns, floor, lengths, notes))


def _count(
    context: Context, near: Neighbors, blocks: list[slice], floor: float, k_min: int, k_max: int
) -> Array:
    radii = [context.read(near.distances, rows)[:, k_max - 1].copy() for rows in blocks]
    return context.write(kernels.neighbor_counts(np.concatenate(radii), floor, k_min, k_max))


def _list(
    context: Context, space: Prepared, near: Neighbors, counts: Array, rows: slice, floor: float
) -> list[Array]:
    wanted = context.read(counts, rows)
    if space.kind == "distance":
        matrix_rows = context.read(space.values, rows)
        listed = kernels.listings_with_ties(matrix_rows, wanted, floor, rows.start)
    else:
        listed = kernels.listings(*near.read(context, rows, wanted.max()), wanted, rows.start)
    return [context.write(column) for column in listed]


def _join(
    context: Context, n: int, listed: list[Array], floor: float, lengths: Lengths, notes: list[Note]
) -> Edges:
    lister, other, distance = map(context.read, listed)
    graph = kernels.undirected(n, (lister, other, distance))
    length = np.maximum(graph.length, floor)
    if lengths == "unit":
        length[:] = 1
    elif not length.all():
        # No threshold marks the duplicates, but an edge needs some length.
        length[length == 0] = SHORTEST * (length.mean() or 1)
    return _write(context, graph.with_lengths(length), notes)


def _write(context: Context, graph: Graph, notes: Sequence[Note] = ()) -> Edges:
    arcs = adjacency(renumbered_for_locality(graph))
    links = [context.write(array) for array in (arcs.start, arcs.neighbor, arcs.edge)]
    source, target, length = (context.write(np.ascontiguousarray(array)) for array in graph[1:])
    return Edges(graph.n_nodes, source, target, length, links, notes)


@step("graph", version=1)
def _publish(context: Context, graph: Edges) -> Outcome:
    return Outcome(
        {"n_edges": len(graph)},
        points={"degree": context.write(graph.read(context).node_sums())},
        edges={**graph.ends, "length": graph.length},
        notes=graph.notes,
    )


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
