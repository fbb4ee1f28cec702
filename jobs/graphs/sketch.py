"""What the report draws of a space: distances among a few items, and a small map of its graph."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from pydantic import Field

from embedgeom.jobs.graphs import graph, ricci
from embedgeom.jobs.graphs.graph import Edges
from embedgeom.jobs.graphs.ricci import Curvatures
from embedgeom.jobs.job import Job, Outcome, Row, Settings
from embedgeom.jobs.kernels.graphs import drawing
from embedgeom.jobs.kernels.graphs.graph import Graph, adjacency
from embedgeom.jobs.kernels.graphs.paths import path_lengths
from embedgeom.jobs.kernels.stats.rsa import curvature_lengths, euclidean
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.spaces import Prepared, Space
from embedgeom.jobs.steps import Context, Step, split, step
from embedgeom.schemas.records import Record
from embedgeom.schemas.tables import SPACE, Table, number, text


class SketchSettings(Settings):
    items: int = Field(40, ge=2, le=200)
    """Items in the report's distance matrices."""
    nodes: int = Field(120, ge=2, le=500)
    """Nodes in its drawing of a graph. A larger graph is drawn as this many regions."""
    images: bool = False
    """Put small copies of some items that are images in the report."""


class Picked(Record):
    """Some rows of a space, in order, with their ids."""

    rows: Ints
    names: Sequence[str]


def of(space: Space) -> Step:
    space.require("vectors", "distance", "graph", rows=2)
    settings, seed = space.config[SketchSettings], space.config.seed

    def pick(count: int) -> Picked:
        # Rows are in order of id, so spaces with the same items pick the same ones.
        rng = np.random.default_rng(seed)
        rows = np.sort(rng.choice(space.n, min(count, space.n), replace=False))
        return Picked(rows, space.names_of(rows).to_pylist())

    edges, n_edges = graph.edges(space), graph.likely_edges(space)
    picked = pick(settings.items), pick(settings.nodes)
    sketched = _sketch(space.rows, edges, ricci.curvatures(space), *picked, seed)
    return sketched.costing(memory=80 * n_edges, flops=400 * settings.items * n_edges)


@step("sketch", version=1)
def _sketch(
    context: Context,
    space: Prepared,
    edges: Edges,
    solved: Curvatures,
    items: Picked,
    nodes: Picked,
    seed: int,
) -> Outcome:
    whole, curvature = edges.read(context), context.read(solved.curvature)
    small, means = drawing.coarsen(whole, curvature, nodes.rows)
    places = drawing.positions(small, seed).tolist()
    links = zip(small.source, small.target, means.tolist(), strict=True)
    return Outcome(
        rows={
            "sketch_distances": _distances(context, space, whole, curvature, items),
            "sketch_nodes": [
                {"item": name, "x": x, "y": y}
                for name, (x, y) in zip(nodes.names, places, strict=True)
            ],
            "sketch_edges": [
                {"source": nodes.names[i], "target": nodes.names[j], "ricci": mean}
                for i, j, mean in links
            ],
        }
    )


def _distances(
    context: Context, space: Prepared, whole: Graph, curvature: Floats, items: Picked
) -> list[Row]:
    def paths(lengths: Floats) -> Floats:
        arcs = adjacency(whole.with_lengths(lengths))
        blocks = split(len(items.rows), context.memory // (32 * space.n))
        return np.vstack([path_lengths(arcs, items.rows[each])[:, items.rows] for each in blocks])

    tables = {
        "geodesic": paths(whole.length),
        "curvature": paths(curvature_lengths(whole.length, curvature)),
    }
    if space.kind != "graph":
        rows = context.take(space.values, items.rows).astype(np.float64)
        if space.kind == "distance":
            tables["direct"] = rows[:, items.rows]
        else:
            rows /= space.magnitude or 1
            tables["direct"] = euclidean(rows, rows) * space.magnitude
    return [
        {"item_a": items.names[i], "item_b": items.names[j]}
        | {name: float(table[i, j]) for name, table in tables.items()}
        for i, j in combinations(range(len(items.rows)), 2)
    ]


JOB = Job(
    "sketch",
    "Small samples of each space, from which the report draws distance matrices and graphs.",
    SketchSettings,
    tables=[
        Table(
            "sketch_distances",
            "Distances among a seeded sample of items, in the default variant.",
            {**SPACE, "item_a": text("One item."), "item_b": text("The other.")},
            {
                "direct": number("The space's own distance."),
                "geodesic": number("The shortest path on the whole graph. Null if there is none."),
                "curvature": number("The same, with each length times (1 - curvature)."),
            },
        ),
        Table(
            "sketch_nodes",
            "Where each node of a graph's drawing stands.",
            {**SPACE, "item": text("The item. In a large graph it stands for those nearest it.")},
            {"x": number("Across, from 0 to 1."), "y": number("Up, from 0 to 1.")},
        ),
        Table(
            "sketch_edges",
            "The links of a graph's drawing.",
            {**SPACE, "source": text("One end's item."), "target": text("The other end's item.")},
            {"ricci": number("The mean curvature of the edges that the link stands for.")},
        ),
    ],
    space=of,
    needs=["ricci"],
    follows=["ricci"],
    is_swept=False,
    max_rows=graph.MAX_ROWS,
)
