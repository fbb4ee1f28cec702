"""How tight each label's items are, against how far apart the labels are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs import units
from embedgeom.jobs.job import Job, Outcome
from embedgeom.jobs.kernels.geometry.compactness import mean_cosine_distance, summed_cosine_distance
from embedgeom.jobs.labels.gauge import NO_LABELS
from embedgeom.jobs.spaces import Prepared, Space
from embedgeom.jobs.steps import Context, Layout, NotApplicable, Note, Rounds, Shard, Step, step
from embedgeom.schemas.tables import measure


def of(space: Space) -> Step:
    space.require("vectors")
    if space.labels is None or len(space.labels.names) < 2:
        raise NotApplicable("no_labels", NO_LABELS)
    codes = space.labels.codes
    # The only item of a label is its own centroid, which says nothing of how tight labels are.
    codes = np.where(np.bincount(codes + 1)[codes + 1] > 1, codes, -1)
    measured = _measure(space.rows, units.centroids(space).rows, codes)
    return measured.costing(flops=500 * space.n * (space.width or 0))


@step("compactness", version=1, dense=True)
def _measure(
    layout: Layout, space: Prepared, centroids: Prepared, codes: NDArray[Any]
) -> Rounds[Outcome]:
    row_bytes = centroids.values.row_bytes
    blocks = layout.blocks_of(space.values, 4 * row_bytes)
    within = yield [Shard(_within, space, centroids, rows, codes[rows]) for rows in blocks]
    blocks = layout.blocks_of(centroids.values, row_bytes)
    totals, squares = zip(*(yield [Shard(_add, centroids, rows) for rows in blocks]), strict=True)
    inter = mean_cosine_distance(np.sum(totals, axis=0), sum(squares), centroids.n)
    if not (n_items := np.count_nonzero(codes >= 0)):
        note = Note("lone_items", "No label has two items, so there is no spread within labels.")
        return Outcome({"intra": None, "inter": inter, "compactness_gap": None}, notes=[note])
    intra = sum(within) / n_items
    return Outcome({"intra": intra, "inter": inter, "compactness_gap": inter - intra})


def _within(
    context: Context, space: Prepared, centroids: Prepared, rows: slice, codes: NDArray[Any]
) -> float:
    values, where = context.gather_to_device(centroids.values, np.maximum(codes, 0))
    where = context.xp.where(context.xp.asarray(codes >= 0), where, -1)
    return summed_cosine_distance(context.to_device(space.values, rows), values, where)


def _add(context: Context, centroids: Prepared, rows: slice) -> tuple[NDArray[Any], float]:
    values = context.read(centroids.values, rows)
    return values.sum(axis=0), float(np.vdot(values, values))


JOB = Job(
    "compactness",
    "How well each space separates its labels.",
    columns={
        "spaces": {
            "intra": measure("The mean cosine distance from an item to its label's centroid."),
            "inter": measure("The mean cosine distance between two centroids."),
            "compactness_gap": measure("`inter` minus `intra`."),
        }
    },
    space=of,
)
