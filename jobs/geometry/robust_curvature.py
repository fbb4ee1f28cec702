"""Curvature that noise does not add to: fits to soft neighbourhoods, around seeded anchors."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs import duplicates
from embedgeom.jobs.duplicates import Distinct
from embedgeom.jobs.geometry import anchors, tangents
from embedgeom.jobs.geometry.anchors import PAIR_BYTES, Anchors, Shuffled
from embedgeom.jobs.geometry.tangents import Tangents
from embedgeom.jobs.job import Outcome, lowered_k
from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.geometry.bending import Bend, fit_graph, n_terms
from embedgeom.jobs.kernels.geometry.dimension import combine
from embedgeom.jobs.kernels.geometry.quadrics import fit_quadrics
from embedgeom.jobs.kernels.geometry.soft_neighborhoods import ROUNDING, Members
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import (
    Context,
    Layout,
    Note,
    Rounds,
    Shard,
    Step,
    row_numbers,
    single_shard,
    split_range,
    step,
)
from embedgeom.schemas.records import Array, Record

_PILOT_ANCHORS = 24
_SHARD_ANCHORS = {"cpu": 256, "gpu": 2048}
_MEMBERS, _MEMBERS_A_TERM = 400, 2.5
_REPLICATES = 64
_FEWEST_LABELS = 20

# The highest dimensions at which the whole form is fitted, and at which a guessed tangent is.
# The second keeps the eigenproblems within the 32 x 32 that a GPU solves all at once.
_HIGHEST_WHOLE, _HIGHEST_GUESS = 8, 26

# The effective size where no gap suggests one.
_PLAIN_K = 120

# A curvature is published if its standard error is at most this share of it, or of 1 / radius.
_LARGEST_ERROR, _LARGEST_FLAT_ERROR = 0.1, 0.04

_COLUMNS = ("mean_square", "form_square", "log10_gauss", "radius", "fit")


class _Model(Record):
    """What is fitted around each anchor."""

    m: int
    k: int
    span: int | None = None
    """For quadrics, the directions that hold them. None for a graph over the tangent."""
    is_sphere: bool = False
    doubt: str = ""
    """Why finding no bend would not show that the space is flat."""

    @property
    def is_whole(self) -> bool:
        if self.span is not None:
            return not self.is_sphere
        return self.m <= _HIGHEST_WHOLE and _MEMBERS_A_TERM * n_terms(self.m, True) <= self.k

    @property
    def n_terms(self) -> int:
        return n_terms(self.span or self.m, self.is_whole)


def of(space: Space, k: int | None, m: int | None, count: int | Literal["all"] | None) -> Step:
    count = space.n if count == "all" else count or min(max(space.n // 50, 300), 2000)
    labels = space.labels
    codes = labels.codes if labels and len(labels.names) >= _FEWEST_LABELS else None
    count, pool, width = min(count, space.n), min(space.n, anchors.POOL_ROWS), space.width or 0
    order, distinct = anchors.shuffled(space), duplicates.distinct(space, 1)
    return _fit_anchors(order, distinct, tangents.of(space), k, m, count, codes).costing(
        memory=max(100 * space.n + 32 * _REPLICATES * count, PAIR_BYTES * _PILOT_ANCHORS * pool),
        flops=count * (2 * (pool + space.n) * (width + 100) + 600 * _MEMBERS * (width + 50)),
    )


@step("curvature", version=1, dense=True)
def _fit_anchors(
    layout: Layout,
    order: Shuffled,
    distinct: Distinct,
    found: Tangents,
    k: int | None,
    m: int | None,
    count: int,
    codes: NDArray[Any] | None,
) -> Rounds[Outcome]:
    distinct.require(4)
    k, notes = (None, []) if k is None else lowered_k(k, order.n_pool)
    if not (models := _candidates(order, found, k, m)):
        message = (
            f"{k or order.n_pool} distinct rows{' a neighbourhood' if k else ''} are too few to "
            "tell curvature from noise in this many dimensions, so it is null."
        )
        return (yield from single_shard(_nothing, order, [*notes, Note("too_few_rows", message)]))
    model = models[0] if len(models) == 1 else (yield from single_shard(_pilot, order, models))
    count = min(count, distinct.n)
    groups = None if codes is None else (yield from single_shard(_pool_labels, order, codes))
    size = max(_SHARD_ANCHORS[layout.device], count // 1024)
    shards = [
        Shard(_fit_block, order, model, groups, places) for places in layout.blocks(count, size)
    ]
    fitted = yield shards
    nearest = None
    if count < distinct.n:
        blocks = layout.blocks(distinct.n, 2**14, 16 * count + 3 * order.space.values.row_bytes)
        found_blocks = yield [Shard(_nearest_anchors, order, distinct, count, r) for r in blocks]
        nearest = Array.concatenate(found_blocks)
    fits = Array.concatenate(fitted)
    return (yield from single_shard(_summarise, order, distinct, model, fits, nearest, notes))


def _candidates(order: Shuffled, found: Tangents, k: int | None, m: int | None) -> list[_Model]:
    """Models that differ in their size of neighbourhood, smallest first."""
    if found.m is None:
        return []
    most, doubt = k or order.n_pool // 2, ""
    if m is None and not found.has_gap:
        doubt = "no clear gap in the local spectra says which directions are tangent"
        m = max(1, min(found.m, _HIGHEST_GUESS, int(most / _MEMBERS_A_TERM) - 2))
    elif found.may_hide_normal and m in (None, found.m):
        doubt = f"one of the {found.m} directions could be a normal, and it cannot be checked"
    m = m or found.m
    if found.span is not None and m == found.m:
        model = _Model(m, 0, found.span, found.is_sphere)
        least = math.ceil(_MEMBERS_A_TERM * model.n_terms)
        sizes = [k or min(max(2 * least, 2 * _PLAIN_K), (found.sizes or (most,))[-1])]
        return [replace(model, k=size) for size in sizes if size >= least]
    least = math.ceil(_MEMBERS_A_TERM * n_terms(m, is_whole=False))
    if k is not None:
        sizes = [k]
    elif doubt and found.sizes is None:
        sizes = [min(max(_PLAIN_K, 8 * m), most)]
    else:
        low, high = found.sizes if found.sizes and m == found.m else (min(30, most), most)
        high = min(max(high * 4 // 3, least), most)
        whole = math.ceil(_MEMBERS_A_TERM * n_terms(m, is_whole=True))
        low = min(max(low, whole if m <= _HIGHEST_WHOLE else 2 * least), high)
        sizes = [low << doubling for doubling in range((high // low).bit_length())]
    return [_Model(m, size, doubt=doubt) for size in sizes if size >= least]


def _fits(around: Anchors, model: _Model) -> Iterator[tuple[Members, Bend]]:
    order, size = around.order, max(min(4 * model.k, _MEMBERS), 4 * model.n_terms)
    log_map = order.is_unit and model.span is None
    for batch, members, near in around.neighborhoods(model.k, size, log_map, model.n_terms):
        if model.span is None:
            yield members, fit_graph(near, model.m, model.is_whole, log_map / order.scale)
        else:
            own = order.read(around.context, around.rows[batch])
            yield members, fit_quadrics(near, own, model.span, model.m, model.is_whole)


def _pilot(context: Context, order: Shuffled, models: list[_Model]) -> _Model:
    """Widen the neighbourhoods for as long as that sheds more noise than it adds bias."""
    around = Anchors(context, order, slice(0, min(_PILOT_ANCHORS, order.n_pool)))
    best, least = models[0], math.inf
    for model in models:
        bends = [bend for _, bend in _fits(around, model)]
        error = float(np.median(np.concatenate([bend.error for bend in bends])))
        if error >= least:
            break
        best, least = model, error
        if error * np.median(np.concatenate([bend.radius for bend in bends])) ** 2 < ROUNDING:
            break
    return best


def _pool_labels(context: Context, order: Shuffled, codes: NDArray[Any]) -> Array:
    """For each row of the pool, the place of the first one with its label."""
    own = codes[context.read(order.rows, slice(0, order.n_pool))]
    _, firsts, labels = np.unique(own, return_index=True, return_inverse=True)
    return context.write(np.where(own < 0, np.arange(len(own)), firsts[labels]))


def _fit_block(
    context: Context, order: Shuffled, model: _Model, groups: Array | None, places: slice
) -> Array:
    """A row an anchor: `_COLUMNS`, then how |H|^2 moves in each replicate of the noise.

    A replicate gives each row's residual a random sign, which is the same for every anchor, so
    anchors that overlap move together. Further replicates give a label's rows one sign.
    """
    rng, lines = np.random.default_rng([order.seed, 2]), []
    signs = 2 * rng.integers(2, size=(order.n_pool, _REPLICATES), dtype=np.int8) - 1
    if groups is not None:
        signs = np.hstack([signs, signs[context.read(groups)]])
    on_device = context.xp.asarray(signs)
    for part in split_range(places, context.device_memory // (PAIR_BYTES * order.n_pool)):
        for members, bend in _fits(Anchors(context, order, part), model):
            influence = context.xp.asarray(bend.influence)[:, None, :]
            moves = to_host(influence @ on_device[members.places].astype(np.float64))[:, 0]
            lines.append(np.column_stack([*(getattr(bend, name) for name in _COLUMNS), moves]))
    return context.write(np.concatenate(lines))


def _nearest_anchors(
    context: Context, order: Shuffled, distinct: Distinct, count: int, rows: slice
) -> Array:
    own = distinct.in_space(context, row_numbers(rows))
    squares = order.squared_distances(context, context.read(order.rows, slice(0, count)), own)
    # Of anchors that are equally near but for rounding, the first.
    return context.write(context.xp.argmax(squares <= squares.min(axis=0) * (1 + 1e-9), axis=0))


def _nothing(context: Context, order: Shuffled, notes: list[Note]) -> Outcome:
    points = ("mean_curvature", "scalar_curvature", "log10_gauss_curvature")
    others = ("mean_curvature_se", "excess_curvature", "curvature_radius", "curvature_fit")
    nulls = context.write(np.full(order.space.n, np.nan))
    return Outcome(
        dict.fromkeys((*points, *others, "curvature_k", "curvature_m"), np.nan)
        | {"curvature_determined": False},
        points=dict.fromkeys(points, nulls),
        notes=notes,
    )


def _summarise(
    context: Context,
    order: Shuffled,
    distinct: Distinct,
    model: _Model,
    fits: Array,
    nearest: Array | None,
    notes: list[Note],
) -> Outcome:
    table, scale, m = context.read(fits), order.scale, model.m
    mean_square, form_square, gauss, radii, r2 = table[:, : len(_COLUMNS)].T
    floor = scale**-2 if order.is_unit else 0.0
    square, radius = max(float(np.median(mean_square)), floor), float(np.median(radii))
    spread = _spread(mean_square, table[:, len(_COLUMNS) :], distinct.n, order.seed)
    mean = math.sqrt(square)
    error = math.sqrt(square + spread) - mean
    with np.errstate(over="ignore"):
        points = {
            "mean_curvature": np.sqrt(np.maximum(mean_square, floor)) * scale,
            "scalar_curvature": (m * m * mean_square - form_square) * scale * scale,
            "log10_gauss_curvature": gauss + m * math.log10(scale),
        }
    values = {name: _median_of_most(column) for name, column in points.items()}
    values |= {
        "mean_curvature": mean * scale,
        "excess_curvature": math.sqrt(square - floor) * scale,
    }
    is_determined = not np.isnan(values["scalar_curvature"])

    if error > max(_LARGEST_ERROR * mean, _LARGEST_FLAT_ERROR / radius):
        code, reason = (
            "too_noisy",
            (
                f"The rows are too few for their noise: the estimate is {mean * scale:.2g}, with a "
                f"standard error of {error * scale:.2g}."
            ),
        )
    elif model.doubt and not order.is_unit and (square < 3 * spread or mean * radius < 0.1):
        code, reason = (
            "no_tangent",
            (f"No bend was found, but {model.doubt}. Set curvature.m if you know the dimension."),
        )
    else:
        code = reason = ""
    if code:
        values = dict.fromkeys(values, np.nan)
        points = dict.fromkeys(points, np.full(len(table), np.nan))
    doubts = {
        code: reason and f"Curvature is null. {reason}",
        "underdetermined": not code
        and not is_determined
        and f"{model.k} neighbours cannot determine a whole quadratic in {m} dimensions, so scalar "
        "and Gaussian curvature are null.",
        "flat_direction": not code
        and is_determined
        and np.isnan(values["log10_gauss_curvature"])
        and "A principal curvature cannot be told from 0, so log10_gauss_curvature is null.",
        "no_gap": not code
        and bool(model.doubt)
        and f"This is the bend of the {m} leading local directions, at a radius of "
        f"{radius / scale:.2g}: {model.doubt}.",
    }
    if nearest is None:
        rows = context.read(order.rows)
        places = np.argsort(rows)
    else:
        places = context.read(nearest)
    return Outcome(
        {
            **values,
            "mean_curvature_se": np.nan if code else error * scale,
            "curvature_radius": radius / scale,
            "curvature_k": model.k,
            "curvature_m": m,
            "curvature_determined": is_determined,
            "curvature_fit": combine(np.nan_to_num(r2, nan=1.0), "median"),
        },
        points={name: distinct.for_every_row(context, v[places]) for name, v in points.items()},
        notes=[*notes, *(Note(code, message) for code, message in doubts.items() if message)],
    )


def _median_of_most(values: NDArray[Any]) -> float:
    """NaN unless most are known: the known ones would be the largest."""
    return combine(values, "median") if np.isnan(values).mean() < 0.5 else np.nan


def _spread(squares: NDArray[Any], moves: NDArray[Any], n_rows: int, seed: int) -> float:
    """The standard error of the median, over new anchors and new noise."""
    squares, moves = squares[:2000], moves[:2000]
    rng, errors = np.random.default_rng([seed, 3]), []
    for block in np.hsplit(moves, moves.shape[1] // _REPLICATES):
        drawn = rng.integers(len(squares), size=block.shape)
        replicates = np.take_along_axis(squares[:, None] + block, drawn, axis=0)
        errors.append(float(np.median(replicates, axis=0).std(ddof=1)))
    return max(errors)
