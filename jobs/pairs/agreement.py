"""Whether two graphs agree: in their curvature, their communities and what explains those."""

from embedgeom.jobs.batches import Call, batched
from embedgeom.jobs.graphs import features, flow, graph, ricci
from embedgeom.jobs.job import Job, Outcome
from embedgeom.jobs.kernels.stats import agreement as kernels
from embedgeom.jobs.spaces import Pair, once_a_space
from embedgeom.jobs.steps import Context
from embedgeom.schemas.tables import count, measure

_NO_EDGE = "no edge of a graph joins two of the units"


def of(pair: Pair) -> Call:
    pair.require("vectors", "distance", "graph", units=3)
    (ricci_a, flow_a), (ricci_b, flow_b) = _findings(pair.a), _findings(pair.b)
    is_tested = pair.a.features and pair.b.features
    tested = (_tested(side) if is_tested else None for side in (pair.a, pair.b))
    return _compare(ricci_a, ricci_b, flow_a, flow_b, *tested).costing(flops=1e5 * pair.n)


_findings = once_a_space(lambda space: (ricci.of(space), flow.of(space)))
_tested = once_a_space(features.of)


@batched("agreement", version=1)
def _compare(
    context: Context,
    ricci_a: Outcome,
    ricci_b: Outcome,
    flow_a: Outcome,
    flow_b: Outcome,
    features_a: Outcome | None,
    features_b: Outcome | None,
) -> Outcome:
    of_edges = (context.read(side.edges["ricci"]) for side in (ricci_a, ricci_b))
    of_nodes = (context.read(side.points["ricci"]) for side in (ricci_a, ricci_b))
    partitions = (context.read(side.points["community"]) for side in (flow_a, flow_b))
    forward, reverse = kernels.histogram_divergences(*of_edges)
    values = {
        "curvature_kl": forward,
        "curvature_kl_reverse": reverse,
        "node_curvature_r": kernels.curvature_correlation(*of_nodes),
        "community_ari": kernels.adjusted_rand_index(*partitions),
    }
    if features_a is not None and features_b is not None:
        shared = features.selected(features_a) & features.selected(features_b)
        values["shared_features"] = len(shared)
    return Outcome(values)


JOB = Job(
    "agreement",
    "How far two graphs agree in curvature, communities and selected features.",
    columns={
        "pairs": {
            "curvature_kl": measure(
                "KL(a || b) between the histograms of edge curvature.", _NO_EDGE
            ),
            "curvature_kl_reverse": measure("KL(b || a) between the same histograms.", _NO_EDGE),
            "node_curvature_r": measure(
                "Pearson's r between the units' curvatures.",
                "every unit of a graph has the same curvature",
            ),
            "community_ari": measure("Adjusted Rand index of the two sets of communities."),
            "shared_features": count("How many features both spaces select."),
        }
    },
    pair=of,
    max_rows=graph.MAX_ROWS,
)
