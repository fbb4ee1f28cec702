"""Exact nearest neighbours, and the count of duplicates."""

from pydantic import Field

from embedgeom.jobs import duplicates, search
from embedgeom.jobs.duplicates import Groups
from embedgeom.jobs.job import Job, Outcome, Settings, check_k
from embedgeom.jobs.search import Neighbors
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import Context, Step, step
from embedgeom.schemas.tables import count


class NeighborsSettings(Settings):
    k: int = Field(20, ge=1)
    """The fewest neighbours to store. The search also covers whatever other jobs need."""


def of(space: Space) -> Step:
    k = check_k(space, space.config[NeighborsSettings])
    return _count_duplicates(search.nearest(space, k), duplicates.groups(space))


@step("duplicates", version=1)
def _count_duplicates(context: Context, near: Neighbors, groups: Groups) -> Outcome:
    return Outcome({"n_duplicates": len(near.indices) - groups.n_groups})


JOB = Job(
    "neighbors",
    "Exact nearest neighbours, which most other jobs start from.",
    NeighborsSettings,
    columns={"spaces": {"n_duplicates": count("Rows that repeat another, exactly or nearly.")}},
    space=of,
)
