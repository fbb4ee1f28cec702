"""Verification with every pair of labelled items as a trial, or a sample of the pairs."""

import numpy as np

from embedgeom.jobs.kernels.labels import rates
from embedgeom.jobs.kernels.types import Ints
from embedgeom.jobs.labels import all_pairs, blocks, scores
from embedgeom.jobs.labels import gauge as gauges
from embedgeom.jobs.labels.all_pairs import Counted
from embedgeom.jobs.labels.gauge import Gauge
from embedgeom.jobs.labels.scores import Scored
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import Context, Layout, Rounds, Step, single_shard, step
from embedgeom.schemas.records import Array

_LARGEST_BLOCK = 2048
_SMALLEST_BLOCK = 256


def scored(space: Space, most: int, rows: Ints | None = None, also: Step | None = None) -> Step:
    """The step whose result is `Scored`, for all the labelled items or for these.

    Above `most` items it samples. The curve has a point at the distance that `also` gives.
    """
    codes, seed, width = gauges.label_codes(space), space.config.seed, space.width or 0
    is_whole = rows is None
    rows = np.flatnonzero(codes >= 0) if rows is None else rows
    gauge, n, memory = gauges.of(space, rows, also), len(rows), gauges.memory(space, _LARGEST_BLOCK)
    if n <= most:
        counted = all_pairs.of(space, gauge, n, is_whole and all_pairs.keeps_marks(codes))
    else:
        counted = _sample(gauge, min(most, _LARGEST_BLOCK), seed)
        counted = counted.costing(memory=memory, flops=n * _LARGEST_BLOCK * (width / 2 + 50))
    return _trace(gauge, counted, seed).costing(memory=memory, flops=500 * n * (width + 200))


@step("verification", version=1, dense=True)
def _sample(layout: Layout, gauge: Gauge, size: int, seed: int) -> Rounds[Counted]:
    return Counted((yield from blocks.count(layout, gauge, size, seed)))


@step("verification", version=2, dense=True)
def _trace(layout: Layout, gauge: Gauge, counted: Counted, seed: int) -> Rounds[Scored]:
    found, limit = yield from single_shard(_curve, gauge, counted.trials)
    if limit is None:
        return found
    # Which items err can be asked only once the threshold is known. A sample of the trials says.
    size = max(_SMALLEST_BLOCK, _LARGEST_BLOCK**2 // gauge.n)
    parts = yield from blocks.tally(layout, gauge, min(size, gauge.n), limit, seed)
    return (yield from single_shard(_add_error, gauge, found, parts))


def _curve(context: Context, gauge: Gauge, trials: Array) -> tuple[Scored, float | None]:
    """With the square at which its errors are equal, if it has both kinds of trial."""
    edges = np.r_[context.read(gauge.edges), np.inf]
    curve = rates.from_counts(np.sqrt(edges) / gauge.scale, *context.read(trials))
    limit = float(edges[curve.crossing - 1]) if curve.has_both_kinds else None
    return scores.store(context, curve), limit


def _add_error(context: Context, gauge: Gauge, found: Scored, parts: list[Array]) -> Scored:
    tallies, codes = blocks.tallies(context, gauge, parts), context.read(gauge.codes)
    return scores.with_error(context, found, tallies, codes)
