"""Ricci flow, which stretches bridges and shrinks clusters, and the communities that it finds."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field

from embedgeom.jobs.graphs import graph, ricci
from embedgeom.jobs.graphs.graph import Edges
from embedgeom.jobs.graphs.ricci import Curvatures, RicciSettings, Workload
from embedgeom.jobs.job import Job, Outcome, Settings
from embedgeom.jobs.kernels.graphs import flow as kernels
from embedgeom.jobs.kernels.graphs.communities import measure_communities
from embedgeom.jobs.kernels.transport.bases import Bases, no_bases
from embedgeom.jobs.kernels.types import Floats
from embedgeom.jobs.spaces import Space, once_a_space
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, Step, single_shard, step
from embedgeom.schemas.records import Array, Record
from embedgeom.schemas.tables import SPACE, VARIANT, Table, count, flag, measure, number


class FlowSettings(Settings):
    steps: int = Field(10, ge=1)
    """Steps of the flow. Each is stored, so a longer flow continues from a shorter one."""
    min_size: int = Field(3, ge=1)
    """A smaller community is merged into a neighbouring one."""
    exact_nodes: int = Field(5000, ge=0)
    """Above this many nodes, steps after the first use paths of at most three hops."""


class Flowed(Record):
    """A graph after some steps, and what the next step starts from."""

    edges: Edges
    bases: Sequence[Array] = ()
    """The arrays of the last step's `Bases`."""
    workload: Workload | None = None


@once_a_space
def of(space: Space) -> Step:
    settings, alpha = space.config[FlowSettings], space.config[RicciSettings].alpha
    exact = space.n <= settings.exact_nodes or settings.steps == 1
    flowed = _first_step(graph.edges(space), ricci.curvatures(space))
    for _ in range(settings.steps - 1):
        flowed = ricci.costed(_next_step(flowed, alpha, exact), space, "flowed", exact)
    n_edges = graph.likely_edges(space)
    return _cut(flowed, settings.min_size, exact).costing(memory=100 * n_edges, flops=1e4 * n_edges)


@step("flow", version=2)
def _first_step(context: Context, edges: Edges, solved: Curvatures) -> Flowed:
    return Flowed(_with_costs(context, edges, context.read(solved.cost)))


@step("flow", version=2)
def _next_step(layout: Layout, last: Flowed, alpha: float, exact: bool) -> Rounds[Flowed]:
    workload = last.workload or (yield from single_shard(ricci.workload, last.edges, exact))
    count = workload.n_blocks(layout, last.edges)
    blocks = yield [Shard(_move, last, alpha, exact, (index, count)) for index in range(count)]
    numbers, costs, *bases = zip(*blocks, strict=True)
    edges = yield from single_shard(_merge, last.edges, numbers, costs)
    return Flowed(edges, [Array.concatenate(parts) for parts in bases], workload)


def _move(
    context: Context, last: Flowed, alpha: float, exact: bool, block: tuple[int, int]
) -> list[Array]:
    earlier = Bases(*map(context.read, last.bases)) if last.bases else no_bases(last.edges.n_nodes)
    solved = ricci.solve_block(context, last.edges, alpha, exact, block, earlier)
    return [context.write(each) for each in (solved.edge, solved.cost, *solved.bases)]


def _merge(
    context: Context, edges: Edges, numbers: Sequence[Array], costs: Sequence[Array]
) -> Edges:
    return _with_costs(context, edges, ricci.in_edge_order(context, numbers, costs))


def _with_costs(context: Context, edges: Edges, cost: Floats) -> Edges:
    return replace(edges, length=context.write(kernels.flowed(context.read(edges.length), cost)))


@step("flow", version=2)
def _cut(context: Context, last: Flowed, min_size: int, exact: bool) -> Outcome:
    edges = last.edges
    flowed = edges.read(context)
    community = kernels.communities(flowed, min_size)
    sizes, each, overall = measure_communities(flowed, community)
    rows = [
        {"community": index, "size": size, **{name: each[name][index] for name in each}}
        for index, size in enumerate(sizes.tolist())
    ]
    return Outcome(
        {"flow_exact": exact, "n_communities": len(sizes), **overall},
        rows={"communities": rows},
        points={"community": context.write(community)},
        edges={**edges.ends, "flow_length": edges.length},
    )


_EACH = {
    "conductance": "the share of a community's edge ends that lead out of it",
    "internal_edge_density": "the share of a community's pairs of items that are joined",
    "embeddedness": "the mean share of an item's edges that stay in its community",
    "shared_neighbors": "the mean number of neighbours common to two items of a community",
}

JOB = Job(
    "flow",
    "Communities found by Ricci flow, and how well they fit the graph.",
    FlowSettings,
    columns={
        "spaces": {
            "flow_exact": flag("Whether every step of the flow used true shortest paths."),
            "n_communities": count("Communities found by the flow."),
            "modularity": measure("Newman's modularity of the communities."),
            "modularity_density": measure("Sum of (2 inner - boundary edges) / items."),
            **{name: measure(f"Mean over communities of {what}.") for name, what in _EACH.items()},
        },
        "points": {"community": count("The item's community. They are numbered largest first.")},
        "edges": {"flow_length": number("The edge's length after the flow. The mean is 1.")},
    },
    tables=[
        Table(
            "communities",
            "Each community found by Ricci flow.",
            {**SPACE, **VARIANT, "community": count("Its number, as in `points`.")},
            {
                "size": count("Items in it."),
                **{name: measure(f"{what.capitalize()}.") for name, what in _EACH.items()},
            },
        )
    ],
    space=of,
    needs=["ricci"],
    max_rows=graph.MAX_ROWS,
)
