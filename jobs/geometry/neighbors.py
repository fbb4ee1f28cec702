"""Nearest neighbours, the count of duplicates, and the recall of an approximate search."""

import numpy as np

from embedgeom.jobs import duplicates, search
from embedgeom.jobs.duplicates import Groups
from embedgeom.jobs.job import Job, Outcome, check_k
from embedgeom.jobs.search import Neighbors
from embedgeom.jobs.search import NeighborsSettings as NeighborsSettings
from embedgeom.jobs.spaces import Prepared, Space
from embedgeom.jobs.steps import Context, Layout, Note, Rounds, Shard, Step, step
from embedgeom.schemas.tables import count, number

_RECALL_ROWS = 1000
_GOOD_RECALL = 0.9


def of(space: Space) -> Step:
    k = check_k(space, space.config[NeighborsSettings])
    near = search.nearest(space, k)
    counted = _count_duplicates(near, duplicates.groups(space))
    if not search.is_approximate(space):
        return counted
    recalled = _add_recall(counted, space.rows, near, min(k, space.n - 1), space.config.seed)
    return recalled.costing(flops=2 * _RECALL_ROWS * space.n * (space.width or 0))


@step("duplicates", version=1)
def _count_duplicates(context: Context, near: Neighbors, groups: Groups) -> Outcome:
    return Outcome({"n_duplicates": len(near.indices) - groups.n_groups})


@step("neighbors", version=1, dense=True)
def _add_recall(
    layout: Layout, counted: Outcome, space: Prepared, near: Neighbors, k: int, seed: int
) -> Rounds[Outcome]:
    drawn = np.random.default_rng(seed).choice(space.n, min(space.n, _RECALL_ROWS), replace=False)
    sample = np.sort(drawn).astype(np.int32)
    parts = layout.blocks(len(sample), 256)
    hits = yield [Shard(_count_hits, space, near, sample[part], k) for part in parts]
    recall = sum(hits) / (len(sample) * k)
    message = f"The search found {recall:.0%} of the true neighbours. Raise neighbors.probes."
    notes = [Note("low_recall", message)] if recall < _GOOD_RECALL else []
    return Outcome({**counted.values, "neighbors_recall": recall}, notes=notes)


def _count_hits(
    context: Context, space: Prepared, near: Neighbors, rows: search.Rows, k: int
) -> int:
    """Listed neighbours that are as near as the true k-th, so that a tie counts either way."""
    farthest = search.search_rows(context, space, rows, k).distances[:, -1:]
    listed = context.take(near.distances, rows)[:, :k]
    return int(np.count_nonzero(listed <= farthest * (1 + 1e-12)))


JOB = Job(
    "neighbors",
    "Nearest neighbours, which most other jobs start from.",
    NeighborsSettings,
    columns={
        "spaces": {
            "n_duplicates": count("Rows that repeat another, exactly or nearly."),
            "neighbors_recall": number(
                "For an approximate search: the share of 1,000 rows' true neighbours that it found."
            ),
        }
    },
    space=of,
)
