"""The share of a unit's nearest neighbours that two spaces agree on."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from embedgeom.jobs import search
from embedgeom.jobs.batches import Call, batched
from embedgeom.jobs.job import Job, Outcome, Settings, check_k, lowered_k
from embedgeom.jobs.kernels.types import Ints
from embedgeom.jobs.search import Neighbors
from embedgeom.jobs.spaces import Pair, Space, once_a_space
from embedgeom.jobs.steps import Context, Step, split
from embedgeom.schemas.tables import measure


class MutualKnnSettings(Settings):
    k: int = Field(10, ge=1)
    """Neighbours of each unit to compare."""


def of(pair: Pair) -> Call:
    pair.require("vectors", "distance", "dissimilarity", units=3)
    k = check_k(pair.a, pair.config[MutualKnnSettings])
    return _overlap(_listed(pair.a), _listed(pair.b), pair.n, k).costing(flops=700 * pair.n * k)


@once_a_space
def _listed(space: Space) -> Step:
    return nearest(space, space.config[MutualKnnSettings].k)


def nearest(space: Space, k: int) -> Step:
    """Only the order of the neighbours is used, which dissimilarities have too."""
    return search.nearest(space if space.kind == "vectors" else replace(space, kind="distance"), k)


@batched("mutual_knn", version=1)
def _overlap(context: Context, a: Neighbors, b: Neighbors, n: int, k: int) -> Outcome:
    k, notes = lowered_k(k, n)
    blocks = split(n, min(2**18, context.memory // (32 * (a.k + b.k))))
    shared = sum(int(count_shared(context, a, b, rows, k).sum()) for rows in blocks)
    return Outcome({"mutual_knn": shared / (n * k)}, notes=notes)


def count_shared(context: Context, a: Neighbors, b: Neighbors, rows: slice, k: int) -> Ints:
    """For each row, how many of its k nearest are the same in both."""
    both = np.sort(np.hstack([context.read(near.indices, rows)[:, :k] for near in (a, b)]))
    return np.asarray(np.count_nonzero(both[:, 1:] == both[:, :-1], axis=1))


JOB = Job(
    "mutual_knn",
    "How many nearest neighbours two spaces have in common.",
    MutualKnnSettings,
    columns={"pairs": {"mutual_knn": measure("Mean share of neighbours common to both spaces.")}},
    pair=of,
)
