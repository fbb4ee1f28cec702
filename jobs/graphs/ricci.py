"""Ollivier-Ricci curvature of every edge, by exact optimal transport."""

import numpy as np
from pydantic import Field

from embedgeom.jobs.graphs import graph
from embedgeom.jobs.graphs.graph import Edges
from embedgeom.jobs.job import Job, Outcome, Settings
from embedgeom.jobs.kernels.transport.ricci import Transports, edge_transports, transport_problems
from embedgeom.jobs.kernels.types import Floats
from embedgeom.jobs.spaces import Space, once_a_space
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, Step, single_shard, step
from embedgeom.schemas.records import Array, Record
from embedgeom.schemas.tables import measure, number

# Blocks differ in work, so each slot gets a few. Every block reads the whole graph, so no more.
_BLOCKS_A_SLOT = 3
_FEWEST_EDGES = 2000

# Work is counted in cells of transport problems. A block gets no more than the larger of these.
_CELLS_A_BLOCK = 2**27
_CELLS_AN_EDGE = 200

EDGE_FLOPS = 1e6
"""The time to solve one edge of real length, as `Step.costing` counts it."""


class RicciSettings(Settings):
    alpha: float = Field(0.5, ge=0, lt=1)
    """The share of its mass that a node keeps. The rest is spread evenly over its neighbours."""


class Curvatures(Record):
    """One value for each edge of a graph."""

    curvature: Array
    cost: Array
    """The Wasserstein distance between the two ends' measures."""


def curvatures(space: Space) -> Step:
    """The step whose result is the `Curvatures` of `graph.edges(space)`."""
    n_edges = graph.likely_edges(space)
    is_unit = space.kind != "graph" and space.config[graph.GraphSettings].lengths == "unit"
    solved = _solve(graph.edges(space), space.config[RicciSettings].alpha)
    return solved.costing(memory=64 * n_edges, flops=EDGE_FLOPS * n_edges / (10 if is_unit else 1))


@once_a_space
def of(space: Space) -> Step:
    return _publish(graph.edges(space), curvatures(space))


def solve_blocks(
    layout: Layout, edges: Edges, alpha: float, exact: bool
) -> Rounds[list[tuple[Array, Array]]]:
    """Shards that each give their edges' numbers and their (cost, curvature) rows."""
    cells = yield from single_shard(_count_cells, edges, exact)
    wanted = min(_BLOCKS_A_SLOT * layout.slots, len(edges) // _FEWEST_EDGES + 1)
    wanted = max(wanted, cells // max(_CELLS_A_BLOCK, _CELLS_AN_EDGE * len(edges)))
    count = len(layout.blocks(edges.n_nodes, -(-edges.n_nodes // wanted)))
    return (yield [Shard(_solve_edges, edges, alpha, exact, i, count) for i in range(count)])


def in_edge_order(context: Context, blocks: list[tuple[Array, Array]]) -> tuple[Floats, Floats]:
    """The costs and the curvatures, from the results of `solve_blocks`."""
    values = np.empty((2, sum(len(numbers) for numbers, _ in blocks)))
    for numbers, rows in blocks:
        values[:, context.read(numbers)] = context.read(rows).T
    return values[0], values[1]


def _count_cells(context: Context, edges: Edges, exact: bool) -> int:
    return int(transport_problems(edges.read_arcs(context), exact).work[-1])


def _solve_edges(
    context: Context, edges: Edges, alpha: float, exact: bool, block: int, n_blocks: int
) -> tuple[Array, Array]:
    problems = transport_problems(edges.read_arcs(context), exact)
    # A Dask-CUDA worker runs few shards at once, so each splits itself among the spare cores.
    n_parts = 1 + _BLOCKS_A_SLOT * (context.threads - 1)
    parts = context.map(
        lambda part: edge_transports(problems, alpha, part, n_blocks * n_parts),
        range(block * n_parts, (block + 1) * n_parts),
    )
    solved = Transports(*map(np.concatenate, zip(*parts, strict=True)))
    rows = np.column_stack([solved.cost, solved.curvature])
    return context.write(solved.edge), context.write(rows)


@step("ricci", version=1)
def _solve(layout: Layout, edges: Edges, alpha: float) -> Rounds[Curvatures]:
    blocks = yield from solve_blocks(layout, edges, alpha, exact=True)
    return (yield from single_shard(_merge, blocks))


def _merge(context: Context, blocks: list[tuple[Array, Array]]) -> Curvatures:
    cost, curvature = in_edge_order(context, blocks)
    return Curvatures(context.write(curvature), context.write(cost))


@step("ricci", version=1)
def _publish(context: Context, edges: Edges, solved: Curvatures) -> Outcome:
    curvature = context.read(solved.curvature)
    return Outcome(
        {"ricci_mean": float(curvature.mean()) if len(edges) else np.nan},
        points={"ricci": context.write(edges.read(context).node_means(curvature))},
        edges={**edges.ends, "ricci": solved.curvature},
    )


JOB = Job(
    "ricci",
    "Ollivier-Ricci curvature: positive inside clusters, negative on bridges.",
    RicciSettings,
    columns={
        "spaces": {
            "ricci_mean": measure(
                "Mean Ollivier-Ricci curvature of the edges.", "the graph has no edge"
            )
        },
        "points": {"ricci": number("Mean curvature of the item's edges.")},
        "edges": {"ricci": number("The edge's Ollivier-Ricci curvature.")},
    },
    space=of,
    needs=["graph"],
    max_rows=graph.MAX_ROWS,
)
