"""Which units changed between two spaces: in their neighbours, their place and their curvature."""

from collections.abc import Sequence

from embedgeom.jobs.graphs import graph, ricci
from embedgeom.jobs.job import Job, Outcome, Settings, check_k, lowered_k
from embedgeom.jobs.pairs import fold_maps
from embedgeom.jobs.pairs.compatibility import CompatibilitySettings
from embedgeom.jobs.pairs.fold_maps import Mapped
from embedgeom.jobs.pairs.mutual_knn import MutualKnnSettings, count_shared, nearest
from embedgeom.jobs.search import Neighbors
from embedgeom.jobs.spaces import Pair
from embedgeom.jobs.steps import Context, Layout, Note, Rounds, Shard, Step, step
from embedgeom.schemas.records import Array
from embedgeom.schemas.tables import number


class ChangesSettings(Settings):
    ricci: bool | None = None
    """Whether to compute `ricci_change`. The default does so up to 1,000,000 units."""


def of(pair: Pair) -> Step:
    pair.require("vectors", "distance", "dissimilarity", "graph", units=3)
    a, b, kinds = pair.a, pair.b, {pair.a.kind, pair.b.kind}
    k, near, mapped, curvatures, notes = 0, [], None, [], []
    if "graph" in kinds:
        notes.append(Note("wrong_kind", "A graph has no nearest units for neighbor_overlap."))
    else:
        k = check_k(a, pair.config[MutualKnnSettings])
        near = [nearest(a, k), nearest(b, k)]
        k, notes = lowered_k(k, pair.n)
    if kinds == {"vectors"}:
        n_folds = pair.config[CompatibilitySettings].folds
        mapped = fold_maps.mapped(pair, n_folds, 0)
        notes += fold_maps.notes(pair, n_folds)
    else:
        notes.append(Note("wrong_kind", "residual needs vectors in both spaces."))
    wanted = pair.config[ChangesSettings].ricci
    if "dissimilarity" in kinds:
        notes.append(Note("wrong_kind", "ricci_change needs values that are not negative."))
    elif wanted or (wanted is None and pair.n <= graph.MAX_ROWS):
        curvatures = [ricci.of(a), ricci.of(b)]
    elif wanted is None:
        message = f"Above {graph.MAX_ROWS:,} units, ricci_change needs changes.ricci = true."
        notes.append(Note("not_by_default", message))
    return _compare(pair.n, near, k, mapped, curvatures, notes).costing(flops=2000 * k * pair.n)


@step("changes", version=1)
def _compare(
    layout: Layout,
    n: int,
    near: list[Neighbors],
    k: int,
    mapped: Mapped | None,
    curvatures: list[Outcome],
    notes: Sequence[Note],
) -> Rounds[Outcome]:
    blocks = layout.blocks(n, 2**16, 64 + 16 * sum(each.k for each in near))
    means = [each.points["ricci"] for each in curvatures]
    cosines = None if mapped is None else mapped.cosines
    parts = yield [Shard(_compare_block, near, k, cosines, means, rows) for rows in blocks]
    columns = {name: Array.concatenate(part[name] for part in parts) for name in parts[0]}
    return Outcome(changes=columns, notes=notes)


def _compare_block(
    context: Context,
    near: list[Neighbors],
    k: int,
    cosines: Array | None,
    means: list[Array],
    rows: slice,
) -> dict[str, Array]:
    columns = {}
    if near:
        columns["neighbor_overlap"] = count_shared(context, near[0], near[1], rows, k) / k
    if cosines is not None:
        columns["residual"] = 1 - context.read(cosines, rows)
    if means:
        columns["ricci_change"] = context.read(means[1], rows) - context.read(means[0], rows)
    return {name: context.write(values) for name, values in columns.items()}


JOB = Job(
    "changes",
    "Which units changed most between two spaces.",
    ChangesSettings,
    columns={
        "changes": {
            "neighbor_overlap": number("Share of its `mutual_knn.k` neighbours that both list."),
            "residual": number("1 - the cosine of its two vectors, after a map fitted on others."),
            "ricci_change": number("The mean curvature of its edges in b, less that in a."),
        }
    },
    pair=of,
    is_swept=False,
    max_rank=fold_maps.MAX_RANK,
    max_pairs=100,
)
