"""Five further measures of how alike two spaces are.

Above `max_units`, those that need a unit's distances to all others are means over a sample of
*source* units. Each source still meets every unit, so the sample estimates the whole pair's value.
"""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from pydantic import Field

from embedgeom.jobs import covariance, distances, moments, units
from embedgeom.jobs.distances import Source
from embedgeom.jobs.job import Job, Outcome, Settings, check_k, lowered_k
from embedgeom.jobs.kernels.linalg import maps
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.kernels.stats import distance_sums
from embedgeom.jobs.kernels.stats import similarity as kernels
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.moments import Frame, Moments
from embedgeom.jobs.pairs import mutual_knn
from embedgeom.jobs.search import Neighbors
from embedgeom.jobs.search.queries import nearest_to
from embedgeom.jobs.spaces import Pair, Prepared, Space
from embedgeom.jobs.steps import (
    Context,
    Layout,
    NotApplicable,
    Note,
    Rounds,
    Shard,
    Step,
    single_shard,
    split,
    step,
)
from embedgeom.schemas.records import Array, Record
from embedgeom.schemas.tables import measure, number

Name = Literal[
    "distance_correlation", "second_order_cosine", "aligned_cosine", "svcca", "imbalance"
]

_OF_MATRICES = {"distance": {"distance_correlation", "imbalance"}, "dissimilarity": {"imbalance"}}

# The spread between groups of this many sources is the error of the distance correlation.
_GROUP_SIZE = 20


class SimilaritySettings(Settings):
    measures: tuple[Name, ...] = Field(get_args(Name), min_length=1)
    """Which to compute. `imbalance` gives both directions."""
    k: int = Field(10, ge=1)
    """For `second_order_cosine`: a unit's neighbours in each space."""
    variance: float = Field(0.99, gt=0, le=1)
    """For `svcca`: the share of each space's variance to keep."""
    max_units: int = Field(2000, ge=20)
    """Above this, a sample of about this many units is measured, each against all the units."""


class SourceUnits(Record):
    """The source units, in groups of equal size if they are not all the units."""

    n_units: int
    n_sources: int
    group_size: int
    seed: int

    @classmethod
    def of(cls, n: int, most: int, seed: int) -> "SourceUnits":
        if n <= most:
            return cls(n, n, 0, 0)
        size = min(_GROUP_SIZE, most // 10)
        return cls(n, most - most % size, size, seed)

    @property
    def share(self) -> float:
        return self.n_sources / self.n_units

    @property
    def sources(self) -> Ints:
        if self.share == 1:
            return np.arange(self.n_units)
        return np.random.default_rng(self.seed).choice(self.n_units, self.n_sources, replace=False)

    def neighbors(self, context: Context, near: Neighbors, block: slice, k: int) -> Ints:
        """The k nearest of some sources, from a search of all units or one for the sources."""
        own = self.sources[block]
        if len(near.indices) == self.n_units:
            return context.take(near.indices, own)[:, :k]
        listed = context.read(near.indices, block)
        others_first = np.argsort(listed == own[:, None], axis=1, kind="stable")
        return np.take_along_axis(listed, others_first[:, :k], axis=1)


def measures(pair: Pair) -> list[str]:
    """The columns that are asked for, and that the pair's kinds allow."""
    names: list[str] = list(pair.config[SimilaritySettings].measures)
    for kind in (pair.whole_a.kind, pair.whole_b.kind):
        names = [name for name in names if kind == "vectors" or name in _OF_MATRICES.get(kind, ())]
    return names + ["imbalance_reverse"] * ("imbalance" in names)


def of(pair: Pair) -> Step:
    pair.require("vectors", "distance", "dissimilarity", units=3)
    a, b, settings, names = pair.a, pair.b, pair.config[SimilaritySettings], measures(pair)
    notes = []
    if missing := [name for name in settings.measures if name not in names]:
        what = " with negative values" * ("dissimilarity" in (a.kind, b.kind))
        notes.append(Note("wrong_kind", f"A matrix{what} gives no {', '.join(missing)}."))
        if not names:
            raise NotApplicable(notes[0].code, notes[0].message)
    sample = SourceUnits.of(pair.n, settings.max_units, pair.config.seed)
    k = check_k(a, settings) if "second_order_cosine" in names else 1
    near = [_nearest(space, sample, k) for space in (a, b)]

    parts = []
    if "distance_correlation" in names or "imbalance" in names:
        sources, lists = [distances.source(a), distances.source(b)], near * ("imbalance" in names)
        compared = _compare_distances(sources, lists, sample, "distance_correlation" in names)
        parts.append(compared.costing(flops=distances.flops(sample.n_sources, a, b)))
    if "second_order_cosine" in names:
        parts.append(_compare_neighborhoods([a.rows, b.rows], near, sample, k))
    ranks = [min(pair.n, space.width or 0) for space in (a, b)]
    size = ranks[0] * ranks[1]
    if "aligned_cosine" in names:
        frames = frames_to_align(pair)
        aligned = _align(frames, moments.of_frames(frames[0], frames[1], pair.n, size))
        parts.append(aligned.costing(memory=48 * size, flops=(2 * pair.n + 40 * min(ranks)) * size))
    if "svcca" in names:
        axes = [leading_axes(space) for space in (a, b)]
        correlated = _correlate_axes(axes, moments.between(a, b), pair.n)
        parts.append(correlated.costing(memory=32 * size, flops=10 * min(ranks) * size))
    return _join(parts, notes)


def _nearest(space: Space, sample: SourceUnits, k: int) -> Step:
    if sample.share == 1 or space.kind != "vectors":
        return mutual_knn.nearest(space, k)
    return nearest_to(space, units.subset(space, sample.sources), min(k + 1, space.n))


@step("similarity", version=1)
def _join(context: Context, parts: Sequence[Outcome], notes: Sequence[Note]) -> Outcome:
    values = {name: value for part in parts for name, value in part.values.items()}
    return Outcome(values, notes=[*notes, *(note for part in parts for note in part.notes)])


def _with_error(name: str, found: tuple[float, float]) -> dict[str, float]:
    return {name: found[0], f"{name}_se": found[1]}


@step("similarity", version=1, dense=True)
def _compare_distances(
    layout: Layout, both: list[Source], near: list[Neighbors], sample: SourceUnits, correlate: bool
) -> Rounds[Outcome]:
    size = sample.group_size or 1
    rows = min(layout.block_rows(512, distances.row_bytes(*both)), sample.n_sources // layout.slots)
    groups = split(sample.n_sources // size, rows // size)
    blocks = [slice(each.start * size, each.stop * size) for each in groups]
    found = yield [Shard(_sum_distances, both, near, sample, block) for block in blocks]
    sums = [Array.concatenate(column) for column in zip(*found, strict=True)]
    return (yield from single_shard(_score_distances, sums, sample, correlate, bool(near)))


def _sum_distances(
    context: Context, both: list[Source], near: list[Neighbors], sample: SourceUnits, block: slice
) -> list[Array]:
    nearest = [sample.neighbors(context, each, block, 1)[:, 0] for each in near]
    partners = (nearest[1], nearest[0]) if near else None
    own, size = sample.sources[block], sample.group_size
    sums = distances.sum_rows(context, both[0], both[1], own, partners=partners, group_size=size)
    return [context.write(each) for each in sums]


def _score_distances(
    context: Context, stored: list[Array], sample: SourceUnits, correlate: bool, rank: bool
) -> Outcome:
    sums, n = distances.Sums(*map(context.read, stored)), sample.n_units
    values: dict[str, float] = {}
    notes = []
    if correlate:
        of_columns = list(sums.of_columns) or [None]
        groups = zip(np.split(sums.of_rows, len(of_columns)), of_columns, strict=True)
        centred = np.array([distance_sums.centred_products(rows, n, own) for rows, own in groups])
        found = kernels.distance_correlation(centred, sample.share)
        values |= _with_error("distance_correlation", found)
        if np.isnan(found[0]):
            message = "There is no distance_correlation, because one space's distances are all 0."
            notes.append(Note("equal_distances", message))
    if rank:
        for name, ranks in zip(("imbalance_reverse", "imbalance"), sums.ranks.T, strict=True):
            values |= _with_error(name, kernels.mean_and_error(2 * ranks / n, sample.share))
    return Outcome(values, notes=notes)


@step("similarity", version=1)
def _compare_neighborhoods(
    layout: Layout, both: list[Prepared], near: list[Neighbors], sample: SourceUnits, k: int
) -> Rounds[Outcome]:
    k, notes = lowered_k(k, sample.n_units)
    row_bytes = (2 * k + 1) * (max(space.values.row_bytes for space in both) + 64)
    blocks = layout.blocks(sample.n_sources, 4096, row_bytes)
    found = yield [Shard(_second_order, both, near, sample, block, k) for block in blocks]
    mean = kernels.mean_and_error(np.concatenate(found), sample.share)
    if np.isnan(mean[0]):
        message = "There is no second_order_cosine: each unit's neighbours all have its direction."
        notes.append(Note("equal_distances", message))
    return Outcome(_with_error("second_order_cosine", mean), notes=notes)


def _second_order(
    context: Context,
    both: list[Prepared],
    near: list[Neighbors],
    sample: SourceUnits,
    block: slice,
    k: int,
) -> Floats:
    listed = np.sort(np.hstack([sample.neighbors(context, each, block, k) for each in near]))
    rows = np.column_stack([sample.sources[block], listed])
    a, b = (
        kernels.cosine_distances(*context.gather(space.values, rows), unit_scale(space.magnitude))
        for space in both
    )
    return kernels.second_order_cosines(a, b, listed)


def frames_to_align(pair: Pair) -> list[Step]:
    """The narrower comes first, so that mapping it keeps its lengths, as padding would."""
    spaces = sorted((pair.a, pair.b), key=lambda space: space.width or 0)
    return [moments.frame_at_zero(space) for space in spaces]


@step("similarity", version=1, dense=True)
def _align(layout: Layout, both: list[Frame], sums: Moments) -> Rounds[Outcome]:
    a, b = both
    rotation = yield from single_shard(_rotation, sums.cross)
    blocks = layout.blocks(a.n, 4096, 32 * (a.width + b.width))
    totals = yield [Shard(_sum_cosines, a, b, rotation, rows) for rows in blocks]
    return Outcome({"aligned_cosine": sum(totals) / a.n})


def _rotation(context: Context, cross: Array) -> Array:
    context.use_idle_cores()
    return context.write(maps.orthogonal(context.to_device(cross), is_complete=True))


def _sum_cosines(context: Context, a: Frame, b: Frame, rotation: Array, rows: slice) -> float:
    x, y = a.read(context, rows), b.read(context, rows)
    return float(maps.cosines(x @ context.to_device(rotation), y).sum())


def leading_axes(space: Space) -> Step:
    """The step whose result is the `Array` that takes `moments.frame` to its leading components."""
    rank, variance = min(space.n, space.width or 0), space.config[SimilaritySettings].variance
    found = _leading_axes(moments.between(space, space), variance)
    return found.costing(memory=40 * rank**2, flops=20 * rank**3)


@step("similarity", version=1, dense=True)
def _leading_axes(context: Context, sums: Moments, variance: float) -> Array:
    context.use_idle_cores()
    return context.write(kernels.leading_axes(context.to_device(sums.cross), variance))


@step("similarity", version=1, dense=True)
def _correlate_axes(context: Context, axes: list[Array], sums: Moments, n: int) -> Outcome:
    context.use_idle_cores()
    a, b = map(context.to_device, axes)
    notes = []
    if a.shape[1] + b.shape[1] >= n:
        message = (
            f"svcca keeps {a.shape[1]} and {b.shape[1]} components of {n} units, so it is high "
            "whatever the data. Lower similarity.variance."
        )
        notes.append(Note("svcca_saturated", message))
    value = kernels.mean_correlation(a.T @ context.to_device(sums.cross) @ b)
    return Outcome({"svcca": value}, notes=notes)


_SAMPLED = {
    "distance_correlation": "The correlation of the double-centred distances: its root, 0 to 1.",
    "second_order_cosine": "The mean cosine between a unit's distances to its neighbours in both.",
    "imbalance": "How badly a's nearest neighbours rank in b: near 0 if a predicts b, 1 if not.",
    "imbalance_reverse": "The same from b to a.",
}
COLUMNS = {
    **{name: measure(meaning) for name, meaning in _SAMPLED.items()},
    "aligned_cosine": measure("The mean cosine of a unit's two vectors after the best rotation."),
    "svcca": measure("The mean canonical correlation of the leading principal components."),
    **{f"{n}_se": number(f"The standard error of `{n}`; 0 when it is exact.") for n in _SAMPLED},
}

JOB = Job(
    "similarity",
    "Distance correlation, second-order and aligned cosine, SVCCA and information imbalance.",
    SimilaritySettings,
    columns={"pairs": COLUMNS},
    pair=of,
    max_rank=covariance.MAX_RANK,
)
