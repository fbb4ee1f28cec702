"""Verification on the trials that a file lists, as a benchmark's protocol does."""

import numpy as np

from embedgeom.jobs.kernels.labels import rates
from embedgeom.jobs.kernels.search.duplicates import join
from embedgeom.jobs.kernels.types import Ints, Mask
from embedgeom.jobs.labels import scores
from embedgeom.jobs.labels.gauge import pair_distances, stored
from embedgeom.jobs.labels.scores import Scored
from embedgeom.jobs.spaces import Prepared, Space, Trials
from embedgeom.jobs.steps import Context, Layout, Rounds, Step, single_shard, step
from embedgeom.schemas.records import Array, Record

_ROUNDING = 1e-12


class Measured(Record):
    pairs: Array
    distances: Array


def scored(space: Space, trials: Trials, rows: Ints | None = None) -> Step:
    """The step whose result is `Scored`, for all the trials or for those among these rows."""
    measured = _measure(space.rows, trials.pairs)
    measured = measured.costing(flops=50 * len(trials.pairs) * (space.width or 1))
    labels = None if space.labels is None else space.labels.codes
    return _score(measured, trials.same, labels, rows).costing(memory=120 * len(trials.pairs))


@step("verification", version=1)
def _measure(layout: Layout, space: Prepared, pairs: Ints) -> Rounds[Measured]:
    listed = yield from single_shard(stored, pairs)
    return Measured(listed, (yield from pair_distances(layout, space, listed)))


@step("verification", version=2)
def _score(
    context: Context, measured: Measured, same: Mask, labels: Ints | None, rows: Ints | None
) -> Scored:
    pairs, distances = context.read(measured.pairs), context.read(measured.distances)
    if rows is not None:
        within = np.isin(pairs, rows).all(axis=1)
        pairs, distances, same = pairs[within], distances[within], same[within]
    curve = rates.from_trials(distances, same, _ROUNDING)
    if not curve.has_both_kinds:
        return scores.store(context, curve)

    items, ends = np.unique(pairs, return_inverse=True)
    ends, is_error = ends.reshape(-1, 2), (distances <= curve.threshold) != same
    tallies = [
        [
            np.bincount(ends[counted].ravel(), minlength=len(items))
            for counted in (kind & is_error, kind)
        ]
        for kind in (~same, same)
    ]
    if labels is not None and labels[items].min() >= 0:
        codes = labels[items]
    else:
        # The genuine trials themselves say which items belong together.
        join(codes := np.arange(len(items)), ends[same])
    return scores.with_error(context, scores.store(context, curve), np.array(tallies, float), codes)
