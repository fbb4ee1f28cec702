"""A job: whether a few items, the hubs, are among the nearest neighbours of very many."""

import numpy as np
from pydantic import Field

from embedgeom.jobs import search
from embedgeom.jobs.job import Job, Outcome, Settings, check_k, lowered_k
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import Context, Step, step
from embedgeom.schemas.tables import count, measure


class HubnessSettings(Settings):
    k: int = Field(10, ge=1)
    """Neighbours that each item lists."""


def of(space: Space) -> Step:
    k = check_k(space, space.config[HubnessSettings])
    return _count_listings(search.nearest(space, k), space.n, k)


@step("hubness", version=1)
def _count_listings(context: Context, near: search.Neighbors, n: int, k: int) -> Outcome:
    k, notes = lowered_k(k, n)
    listed = np.bincount(context.read(near.indices)[:, :k].ravel(), minlength=n)
    skewness = np.mean((listed - k) ** 3) / listed.std() ** 3 if listed.std() else 0.0
    return Outcome({"hubness": skewness}, points={"listed": context.write(listed)}, notes=notes)


JOB = Job(
    "hubness",
    "How unevenly items occur among the neighbours of others.",
    HubnessSettings,
    columns={
        "spaces": {"hubness": measure("The skewness of `listed`.")},
        "points": {"listed": count("Items that list this one as a neighbour.")},
    },
    space=of,
)
