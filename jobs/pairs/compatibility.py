"""Whether b can replace a: as it is, or through a linear map (after Shen and others, 2020)."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from embedgeom.jobs import units
from embedgeom.jobs.job import Job, Outcome, Settings
from embedgeom.jobs.kernels.linalg.maps import cosines
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.pairs import fold_maps, held_out
from embedgeom.jobs.pairs.fold_maps import Mapped
from embedgeom.jobs.pairs.held_out import Copies
from embedgeom.jobs.spaces import Pair, Prepared
from embedgeom.jobs.steps import Context, Layout, Note, Rounds, Shard, Step, single_shard, step
from embedgeom.schemas.records import Array
from embedgeom.schemas.tables import count, measure


class CompatibilitySettings(Settings):
    folds: int = Field(5, ge=2, le=100)
    """Each unit is mapped by a map that was fitted on the other folds. `changes` uses them too."""
    max_queries: int = Field(10_000, ge=1)
    """Above this many units, a sample of this many is looked up among all of a's."""


def of(pair: Pair) -> Step:
    pair.require("vectors", units=3)
    a, b, settings = pair.a, pair.b, pair.config[CompatibilitySettings]
    n_queries, notes = min(pair.n, settings.max_queries), fold_maps.notes(pair, settings.folds)
    direct = None
    if a.width == b.width:
        direct = _look_up(a.rows, b.rows, held_out.copies(a), n_queries, a.config.seed)
        direct = direct.costing(flops=a.n * (n_queries + 100) * ((a.width or 0) + 40))
    return _report(direct, fold_maps.mapped(pair, settings.folds, n_queries), n_queries, notes)


@step("compatibility", version=1, dense=True)
def _look_up(
    layout: Layout, a: Prepared, b: Prepared, copies: Copies, n_queries: int, seed: int
) -> Rounds[Outcome]:
    blocks = layout.blocks_of(a.values, 48 * a.values.shape[1])
    totals = yield [Shard(_sum_cosines, a, b, rows) for rows in blocks]
    order = fold_maps.query_order(a.n, n_queries, seed)
    queries = b if n_queries == b.n else (yield from units.take_rounds(layout, b, np.sort(order)))
    hits = yield from fold_maps.hit_rounds(layout, a, copies, queries, order)
    share = yield from single_shard(_share, hits, n_queries)
    return Outcome({"same_item_cosine": sum(totals) / a.n, "cross_rank1": share})


def _sum_cosines(context: Context, a: Prepared, b: Prepared, rows: slice) -> float:
    x, y = (
        context.to_device(side.values, rows).astype(float, copy=False) * unit_scale(side.magnitude)
        for side in (a, b)
    )
    return float(cosines(x, y).sum())


def _share(context: Context, hits: Array, n_queries: int) -> float:
    return float(context.read(hits, slice(0, n_queries)).mean())


@step("compatibility", version=1)
def _report(
    context: Context, direct: Outcome | None, mapped: Mapped, n_queries: int, notes: Sequence[Note]
) -> Outcome:
    assert mapped.hits is not None
    values = {
        **(direct.values if direct else {"same_item_cosine": np.nan, "cross_rank1": np.nan}),
        "mapped_cosine": mapped.mean_cosine,
        "mapped_rank1": _share(context, mapped.hits, n_queries),
        "n_looked_up": n_queries,
    }
    return Outcome(values, notes=notes)


JOB = Job(
    "compatibility",
    "Whether the second space's vectors can be looked up among the first's, with or without a map.",
    CompatibilitySettings,
    columns={
        "pairs": {
            "same_item_cosine": measure(
                "Mean cosine of a unit's two vectors.", "the widths differ"
            ),
            "cross_rank1": measure(
                "Share of b's vectors that find their own first among a's.", "the widths differ"
            ),
            "mapped_cosine": measure("`same_item_cosine` of held-out units, after a map from b."),
            "mapped_rank1": measure("`cross_rank1` of held-out units, after that map."),
            "n_looked_up": count("Units behind `cross_rank1` and `mapped_rank1`."),
        }
    },
    pair=of,
    max_rank=fold_maps.MAX_RANK,
)
