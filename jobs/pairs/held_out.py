"""What must be held out together, or a fitted map would match it from memory: copies and labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs import moments
from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.stats import splits
from embedgeom.jobs.moments import Frame
from embedgeom.jobs.spaces import Pair, Space, once_a_space
from embedgeom.jobs.steps import Context, NotApplicable, Step, step
from embedgeom.schemas.records import Array, Record

_SAMPLE = 4096


class Copies(Record):
    firsts: Array
    """For each unit, the first of its copies."""
    n_distinct: int


def labels(pair: Pair, wanted: str) -> NDArray[Any] | None:
    """The grouping of the units by the labels of either space. A unit with none stands alone."""
    if wanted == "unit":
        return None
    least, groupings = splits.ENOUGH_GROUPS if wanted == "auto" else 3, []
    for codes in (space.labels.codes for space in (pair.a, pair.b) if space.labels):
        if np.count_nonzero(np.bincount(codes[codes >= 0])) >= least:
            groupings.append(splits.by_value(np.where(codes >= 0, codes, -1 - np.arange(pair.n))))
    if not groupings:
        are_centroids = pair.whole_a.labels is not None and pair.a.labels is None
        if wanted == "label" and not are_centroids:
            raise NotApplicable("no_labels", 'split = "label" needs units with 3 or more labels.')
        return None
    both = splits.merged(groupings[0], groupings[-1])
    # Labels that cross, such as speakers and sentences, cannot both be held out.
    if len(splits.first_rows(both)) < least:
        return min(groupings, key=lambda each: (len(splits.first_rows(each)), each.tolist()))
    return both


@once_a_space
def copies(space: Space) -> Step:
    found = _find_copies(moments.frame(space), space.duplicate_tolerance, space.config.seed)
    return found.costing(memory=400 * space.n, flops=space.n * (10**5 + 100 * (space.width or 0)))


@step("matching", version=2, dense=True)
def _find_copies(context: Context, frame: Frame, tolerance: float, seed: int) -> Copies:
    """With no neighbour search, which is quadratic and would take longer than all the rest."""
    rng = np.random.default_rng(seed)
    sample = rng.choice(frame.n, min(frame.n, _SAMPLE), replace=False)
    radius = splits.copy_radius(frame.read(context, sample), tolerance)
    axes = context.xp.asarray(splits.sketch_axes(frame.width, rng))
    sketch = [to_host(frame.read(context, rows) @ axes) for rows in frame.values.chunks]
    return stored_copies(context, splits.copies(np.concatenate(sketch), radius))


def stored_copies(context: Context, firsts: NDArray[Any]) -> Copies:
    return Copies(context.write(firsts), len(splits.first_rows(firsts)))
