"""Nearest neighbours, the count of duplicates, and the recall of an approximate search."""

from embedgeom.jobs import duplicates, search
from embedgeom.jobs.duplicates import Groups
from embedgeom.jobs.job import Job, Outcome, check_k
from embedgeom.jobs.search import Neighbors, costs, recall
from embedgeom.jobs.search import NeighborsSettings as NeighborsSettings
from embedgeom.jobs.spaces import Prepared, Space
from embedgeom.jobs.steps import Context, Layout, Note, Rounds, Step, step
from embedgeom.schemas.tables import count, number

_GOOD_RECALL = 0.9


def of(space: Space) -> Step:
    k = check_k(space, space.config[NeighborsSettings])
    near = search.nearest(space, k)
    counted = _count_duplicates(near, duplicates.groups(space))
    if not search.is_approximate(space):
        return counted
    recalled = _add_recall(counted, space.rows, near, min(k, space.n - 1), search.aim_of(space))
    return recalled.costing(flops=costs.flops(recall.SAMPLED_ROWS, space.n, space.width or 0, k))


@step("duplicates", version=1)
def _count_duplicates(context: Context, near: Neighbors, groups: Groups) -> Outcome:
    return Outcome({"n_duplicates": len(near.indices) - groups.n_groups})


@step("neighbors", version=1, dense=True)
def _add_recall(
    layout: Layout, counted: Outcome, space: Prepared, near: Neighbors, k: int, aim: search.Aim
) -> Rounds[Outcome]:
    found = yield from recall.measure(layout, space, near, k, aim.seed)
    setting = "recall" if aim.probes is None else "probes"
    message = f"The search found {found:.0%} of the true neighbours. Raise neighbors.{setting}."
    notes = [Note("low_recall", message)] if found < _GOOD_RECALL else []
    return Outcome({**counted.values, "neighbors_recall": found}, notes=notes)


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
