"""Ollivier-Ricci curvature of every edge, by exact optimal transport."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from embedgeom.jobs.graphs import graph
from embedgeom.jobs.graphs.graph import Edges
from embedgeom.jobs.job import Job, Outcome, Settings
from embedgeom.jobs.kernels.graphs.paths import all_path_lengths
from embedgeom.jobs.kernels.transport.bases import Bases
from embedgeom.jobs.kernels.transport.ricci import (
    MOST_TABLED,
    Transports,
    edge_transports,
    transport_problems,
)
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

# With fewer, starting threads takes longer than they save.
_FEWEST_CELLS = 2**19

# A step's time for each of `graph.likely_edges` at the usual `k_max`, as `Step.costing` counts it.
_USUAL_K = 20
_UNIT_FLOPS = 5.5e4
_SIMPLEX_FLOPS = 7e4
_THREE_HOP_FLOPS = 1.1e5
_TABLE_FLOPS_A_NODE = 45
_SEARCH_FLOPS = 1e5
_FLOWED_SEARCH_FLOPS_A_NODE = 150


class RicciSettings(Settings):
    alpha: float = Field(0.5, ge=0, lt=1)
    """The share of its mass that a node keeps. The rest is spread evenly over its neighbours."""


class Curvatures(Record):
    """One value for each edge of a graph."""

    curvature: Array
    cost: Array
    """The Wasserstein distance between the two ends' measures."""


class Workload(Record):
    """What decides the number of blocks."""

    n_cells: int
    is_tabled: bool

    def n_blocks(self, layout: Layout, edges: Edges) -> int:
        wanted = min(_BLOCKS_A_SLOT * layout.slots, len(edges) // _FEWEST_EDGES + 1)
        needed = self.n_cells // max(_CELLS_A_BLOCK, _CELLS_AN_EDGE * len(edges))
        # Each block would make its own table, so threads share one instead.
        wanted = max(1 if self.is_tabled else wanted, needed)
        return len(layout.blocks(edges.n_nodes, -(-edges.n_nodes // wanted)))


def workload(context: Context, edges: Edges, exact: bool) -> Workload:
    problems = transport_problems(edges.read_arcs(context), exact)
    return Workload(int(problems.work[-1]), problems.is_tabled)


def costed(
    solving: Step, space: Space, lengths: Literal["unit", "real", "flowed"], exact: bool = True
) -> Step:
    """A step that solves every edge of the space's graph, with its estimates."""
    n_edges = graph.likely_edges(space)
    memory, flops = (160 if lengths == "flowed" else 64) * n_edges, _SIMPLEX_FLOPS
    if lengths == "unit":
        flops = _UNIT_FLOPS
    elif not exact:
        flops += _THREE_HOP_FLOPS
    elif space.n <= MOST_TABLED:
        memory, flops = memory + 8 * space.n**2, flops + _TABLE_FLOPS_A_NODE * space.n
    else:
        flops += _FLOWED_SEARCH_FLOPS_A_NODE * space.n if lengths == "flowed" else _SEARCH_FLOPS
    # An edge's problem has a cell for each pair of its ends' neighbours.
    return solving.costing(
        memory=memory, flops=flops * n_edges * (n_edges / space.n / _USUAL_K) ** 2
    )


def curvatures(space: Space) -> Step:
    """The step whose result is the `Curvatures` of `graph.edges(space)`."""
    is_unit = space.kind != "graph" and space.config[graph.GraphSettings].lengths == "unit"
    solved = _solve(graph.edges(space), space.config[RicciSettings].alpha)
    return costed(solved, space, "unit" if is_unit else "real")


@once_a_space
def of(space: Space) -> Step:
    return _publish(graph.edges(space), curvatures(space))


def solve_block(
    context: Context,
    edges: Edges,
    alpha: float,
    exact: bool,
    block: tuple[int, int],
    earlier: Bases | None = None,
) -> Transports:
    """`block` is its number, and how many there are."""
    (index, n_blocks), problems = block, transport_problems(edges.read_arcs(context), exact)
    is_small = len(edges) < _FEWEST_EDGES and problems.work[-1] < _FEWEST_CELLS
    spread: Callable[..., Any] = map if is_small else context.map
    paths = all_path_lengths(problems.arcs, spread) if problems.is_tabled else None
    # A tabled graph has few blocks, and a Dask-CUDA worker few shards: each uses the spare cores.
    n_parts = 1 if is_small else 1 + _BLOCKS_A_SLOT * (context.threads - 1)
    parts = spread(
        lambda part: edge_transports(problems, alpha, part, n_blocks * n_parts, earlier, paths),
        range(index * n_parts, (index + 1) * n_parts),
    )
    return Transports.concatenate(list(parts))


def in_edge_order(context: Context, numbers: Sequence[Array], values: Sequence[Array]) -> Floats:
    """The blocks' values, given the numbers of their edges."""
    ordered = np.empty(sum(map(len, numbers)))
    for some_numbers, some_values in zip(numbers, values, strict=True):
        ordered[context.read(some_numbers)] = context.read(some_values)
    return ordered


@step("ricci", version=1)
def _solve(layout: Layout, edges: Edges, alpha: float) -> Rounds[Curvatures]:
    count = (yield from single_shard(workload, edges, True)).n_blocks(layout, edges)
    blocks = yield [Shard(_curve, edges, alpha, (index, count)) for index in range(count)]
    return (yield from single_shard(_merge, *zip(*blocks, strict=True)))


def _curve(context: Context, edges: Edges, alpha: float, block: tuple[int, int]) -> list[Array]:
    solved = solve_block(context, edges, alpha, True, block)
    return [context.write(each) for each in (solved.edge, solved.curvature, solved.cost)]


def _merge(context: Context, numbers: Sequence[Array], *columns: Sequence[Array]) -> Curvatures:
    return Curvatures(*(context.write(in_edge_order(context, numbers, each)) for each in columns))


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
