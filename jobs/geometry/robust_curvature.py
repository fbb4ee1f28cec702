"""Curvature that noise does not add to: fits to soft neighbourhoods, around seeded anchors."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs import columns, duplicates
from embedgeom.jobs.duplicates import Distinct
from embedgeom.jobs.geometry import anchor_cells, anchors, tangents
from embedgeom.jobs.geometry.anchors import PAIR_BYTES, Anchors, Shuffled
from embedgeom.jobs.geometry.tangents import Tangents
from embedgeom.jobs.job import Outcome, Row, lowered_k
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

_PILOT_ANCHORS, _PILOT_PAIRS = 24, 2**21
_SHARD_ANCHORS = {"cpu": 256, "gpu": 2048}
_MEMBERS, _MEMBERS_A_TERM = 400, 2.5
_REPLICATES = 64
_QUARTILE_RANGE = 1.349

# The variance over which noisy anchors are averaged, as a multiple of a neighbourhood's own.
_SMOOTHING = 1.5

# The highest dimensions at which the whole form is fitted, and at which a guessed tangent is.
_HIGHEST_WHOLE, _HIGHEST_GUESS = 8, 40

# The effective size where no gap suggests one.
_PLAIN_K = 120

# A curvature is published if its standard error is at most this share of it, or of 1 / radius.
_LARGEST_ERROR, _LARGEST_FLAT_ERROR = 0.1, 0.04

# Above this `Bend.blur`, noise takes over 7% from the curvature of a cylinder.
_LARGEST_BLUR = 0.03

_DOUBTS = {
    "no_gap": "no clear gap in the local spectra says which directions are tangent",
    "thick": "noise is nearly as wide as the tangent",
    "hidden": "one of the leading directions could be a normal",
}

_COLUMNS = ("mean_square", "form_square", "log10_gauss", "radius", "fit", "blur")


class _Model(Record):
    """What is fitted around each anchor."""

    m: int
    k: int
    span: int | None = None
    """For quadrics, the directions that hold them. None for a graph over the tangent."""
    is_sphere: bool = False
    doubt: str = ""
    """A key of `_DOUBTS`: why finding no bend would not show that the space is flat."""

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
    count, pool, width = min(count, space.n), min(space.n, anchors.POOL_ROWS), space.width or 0
    order, distinct = anchors.shuffled(space), duplicates.distinct(space, 1)
    return _fit_anchors(order, distinct, tangents.of(space), k, m, count).costing(
        memory=max(32 * _REPLICATES * count, PAIR_BYTES * min(_PILOT_PAIRS, count * pool)),
        flops=count * ((2 * pool + space.n / 2) * (width + 100) + 1200 * _MEMBERS * (width + 110)),
    )


@step("curvature", version=3, dense=True)
def _fit_anchors(
    layout: Layout,
    order: Shuffled,
    distinct: Distinct,
    found: Tangents,
    k: int | None,
    m: int | None,
    count: int,
) -> Rounds[Outcome]:
    distinct.require(4)
    k, notes = (None, []) if k is None else lowered_k(k, order.n_pool)
    if order.is_thinned:
        message = f"Items crowd by label, so the fits use one of each: {order.n_candidates} rows."
        notes.append(Note("one_item_a_label", message))
    if not (models := _candidates(order, found, k, m)):
        message = (
            f"Curvature is null: {k or order.n_pool} {'neighbours' if k else 'distinct rows'} are "
            "too few to tell it from noise in this many dimensions."
        )
        return (yield from single_shard(_nothing, order, [*notes, Note("too_few_rows", message)]))
    count, model = min(count, distinct.n), models[0]
    if len(models) > 1:
        model = yield from single_shard(_pilot, order, models, count)
    size = max(_SHARD_ANCHORS[layout.device], count // 1024)
    blocks = layout.blocks(count, size)
    fits = Array.concatenate((yield [Shard(_fit_block, order, model, each) for each in blocks]))
    row_bytes = 24 * min(count, anchors.POOL_ROWS) + 3 * order.space.values.row_bytes
    blocks = layout.blocks(count, 2048, row_bytes)
    smoothed = Array.concatenate((yield [Shard(_smooth, order, model.m, fits, r) for r in blocks]))
    outcome, by_anchor = yield from single_shard(_summarise, order, model, fits, smoothed, notes)
    if not by_anchor:
        return outcome
    points = yield from anchor_cells.spread(layout, order, distinct, [*by_anchor.values()])
    return replace(outcome, points=dict(zip(by_anchor, points, strict=True)))


def _candidates(order: Shuffled, found: Tangents, k: int | None, m: int | None) -> list[_Model]:
    """Models that differ in their size of neighbourhood, smallest first."""
    if found.m is None:
        return []
    most, doubt = k or order.n_pool // 2, ""
    if m is None and not found.has_gap:
        doubt = "no_gap" if found.sizes is None else "thick"
        m = max(1, min(found.m, _HIGHEST_GUESS, int(most / _MEMBERS_A_TERM) - 2))
    elif found.may_hide_normal and m is None:
        doubt = "hidden"
    m = m or found.m
    if found.span is not None and m == found.m:
        model = _Model(m, 0, found.span, found.is_sphere)
        least = math.ceil(_MEMBERS_A_TERM * model.n_terms)
        sizes = [k or (found.sizes or (most,))[-1]]
        return [replace(model, k=size) for size in sizes if size >= least]
    least = math.ceil(_MEMBERS_A_TERM * n_terms(m, is_whole=False))
    if k is not None:
        sizes = [k]
    elif found.sizes is None:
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
    if model.doubt == "no_gap" and (wide := around.products(model.k, size, log_map, model.m)):
        for members, products in wide:
            yield members, fit_graph(products, model.m, model.is_whole, log_map / order.scale)
        return
    for batch, members, near in around.neighborhoods(model.k, size, log_map, model.n_terms):
        if model.span is None:
            yield members, fit_graph(near, model.m, model.is_whole, log_map / order.scale)
        else:
            own = order.read(around.context, around.rows[batch])
            yield members, fit_quadrics(near, own, model.span, model.m, model.is_whole)


def _pilot(context: Context, order: Shuffled, models: list[_Model], count: int) -> _Model:
    """Widen the neighbourhoods for as long as that sheds more noise than it adds bias."""
    count = max(_PILOT_ANCHORS, min(count // 16, _PILOT_PAIRS // order.n_pool))
    around = Anchors(context, order, slice(0, min(count, order.n_pool)))
    best, before = models[0], None
    for model in models:
        bends = [bend for _, bend in _fits(around, model)]
        now = Bend(*map(np.concatenate, zip(*bends, strict=True)))
        error = np.median(now.error)
        if before and error >= np.median(before.error):
            break
        if before and model.doubt == "thick" and _has_faded(before, now):
            break
        best, before = model, now
        if error * np.median(now.radius) ** 2 < ROUNDING:
            break
    return best


def _has_faded(before: Bend, now: Bend) -> bool:
    """Whether wider neighbourhoods average a bend away, which also makes their error look small."""
    loss = before.form_square - now.form_square
    standard_error = np.std(loss) / math.sqrt(len(loss))
    return bool(np.mean(loss) > max(3 * standard_error, np.abs(np.mean(before.form_square)) / 4))


def _fit_block(context: Context, order: Shuffled, model: _Model, places: slice) -> Array:
    """A row an anchor: `_COLUMNS`, then how |H|^2 moves in each replicate of the noise.

    A replicate gives each row's residual a random sign, which is the same for every anchor, so
    anchors that overlap move together. Further replicates give a label's rows one sign.
    """
    rng, lines = np.random.default_rng([order.seed, 2]), []
    signs = 2 * rng.integers(2, size=(order.n_pool, _REPLICATES), dtype=np.int8) - 1
    if order.firsts is not None and not order.is_thinned:
        signs = np.hstack([signs, signs[context.read(order.firsts, slice(0, order.n_pool))]])
    on_device = context.xp.asarray(signs)
    for part in split_range(places, context.device_memory // (PAIR_BYTES * order.n_pool)):
        for members, bend in _fits(Anchors(context, order, part), model):
            influence = context.xp.asarray(bend.influence)[:, None, :]
            moves = to_host(influence @ on_device[members.places].astype(np.float64))[:, 0]
            lines.append(np.column_stack([*(getattr(bend, name) for name in _COLUMNS), moves]))
    return context.write(np.concatenate(lines))


def _smooth(context: Context, order: Shuffled, m: int, fits: Array, places: slice) -> Array:
    """Anchors' |H|^2 and |II|^2, averaged over a distance that grows with the fits' noise."""
    xp, sources = context.xp, slice(0, min(len(fits), anchors.POOL_ROWS))
    table, own = context.read(fits, sources), context.read(fits, places)[:, :2]
    radius, r2 = np.median(np.nan_to_num(table[:, 3:5], nan=1.0), axis=0)
    variance = _SMOOTHING * np.clip(1 - r2, 1e-3, 1) * radius**2 / m
    rows, others = context.read(order.rows, places), context.read(order.rows, sources)
    weights = order.squared_distances(context, rows, others)
    weights = xp.exp(xp.maximum(weights * float(-0.5 / variance), -300))
    totals = to_host(weights @ xp.asarray(np.nan_to_num(table[:, :2])))
    is_beyond = row_numbers(places)[:, None] >= sources.stop
    # An anchor's own NaN stays NaN.
    return context.write(
        (totals + is_beyond * own) / (to_host(weights.sum(axis=1))[:, None] + is_beyond)
    )


def _nothing(context: Context, order: Shuffled, notes: list[Note]) -> Outcome:
    points = ("mean_curvature", "scalar_curvature", "log10_gauss_curvature")
    others = ("mean_curvature_se", "excess_curvature", "curvature_radius", "curvature_fit")
    nulls = columns.nulls(context, order.space.n)
    return Outcome(
        dict.fromkeys((*points, *others, "curvature_k", "curvature_m"), np.nan)
        | {"curvature_determined": False},
        points=dict.fromkeys(points, nulls),
        notes=notes,
    )


def _summarise(
    context: Context,
    order: Shuffled,
    model: _Model,
    fits: Array,
    smoothed: Array,
    notes: list[Note],
) -> tuple[Outcome, dict[str, Array]]:
    """The outcome, and the columns of `points` that it lacks, with a value for each anchor."""
    table, scale, m = context.read(fits), order.scale, model.m
    mean_square, form_square, gauss, radii, r2, blur = table[:, : len(_COLUMNS)].T
    floor = scale**-2 if order.is_unit else 0.0

    def curvatures(mean_square: NDArray[Any], form_square: NDArray[Any]) -> dict[str, NDArray[Any]]:
        with np.errstate(over="ignore"):
            return {
                "mean_curvature": np.sqrt(np.maximum(mean_square, floor)) * scale,
                "scalar_curvature": (m * m * mean_square - form_square) * scale * scale,
                "log10_gauss_curvature": gauss + m * math.log10(scale),
            }

    radius, fit = float(np.median(radii)), float(np.median(np.nan_to_num(r2, nan=1.0)))
    excess = float(np.median(mean_square)) - floor
    excess = excess if excess * radius**2 > ROUNDING else 0.0
    mean = math.sqrt(floor + excess)
    spread = _spread(mean_square, table[:, len(_COLUMNS) :], order.seed)
    error = math.sqrt(mean**2 + spread) - mean
    values = {name: _median_of_most(v) for name, v in curvatures(mean_square, form_square).items()}
    values |= {
        "mean_curvature": mean * scale,
        "mean_curvature_se": error * scale,
        "excess_curvature": math.sqrt(excess) * scale,
    }
    points, nulls = curvatures(*context.read(smoothed).T), {}

    if obstacle := _obstacle(order, model, mean, error, radius, float(np.median(blur))):
        notes, values = [*notes, obstacle], dict.fromkeys(values, np.nan)
        if obstacle.code != "too_thick":
            points, nulls = {}, dict.fromkeys(points, columns.nulls(context, order.space.n))
    else:
        notes = [*notes, *_limits(order, model, values, radius)]
    outcome = Outcome(
        {
            **values,
            "curvature_radius": radius / scale,
            "curvature_k": model.k,
            "curvature_m": m,
            "curvature_determined": not np.isnan(values["scalar_curvature"]),
            "curvature_fit": fit,
        },
        points=nulls,
        notes=notes,
    )
    return outcome, {name: context.write(each) for name, each in points.items()}


def _obstacle(
    order: Shuffled, model: _Model, mean: float, error: float, radius: float, blur: float
) -> Note | None:
    """Why the estimate cannot be published, if it cannot."""
    is_thick = blur > _LARGEST_BLUR or (model.doubt == "thick" and not order.is_unit)
    if is_thick and mean > 3 * error:
        return Note(
            "too_thick",
            "Curvature is null: the noise is about as thick as the bend is deep, and flattens it. "
            "The values in `points` show where it is greater or less, but are too small.",
        )
    if error > max(_LARGEST_ERROR * mean, _LARGEST_FLAT_ERROR / radius):
        return Note(
            "too_noisy",
            "Curvature is null: the rows are too few for their noise. The estimate is "
            f"{mean * order.scale:.2g}, with a standard error of {error * order.scale:.2g}.",
        )
    if model.doubt and not order.is_unit and (mean < 6 * error or mean * radius < 0.1):
        return Note(
            "no_tangent",
            f"Curvature is null: no bend was found, but {_DOUBTS[model.doubt]}. Set curvature.m if "
            "you know the dimension.",
        )
    return None


def _limits(order: Shuffled, model: _Model, values: Row, radius: float) -> list[Note]:
    is_determined = not np.isnan(values["scalar_curvature"])
    limits = {
        "underdetermined": not is_determined
        and f"A whole quadratic in {model.m} dimensions is not fitted to {model.k} neighbours, so "
        "scalar and Gaussian curvature are null.",
        "flat_direction": is_determined
        and np.isnan(values["log10_gauss_curvature"])
        and "A principal curvature cannot be told from 0, so log10_gauss_curvature is null.",
        "no_gap": model.doubt in ("no_gap", "thick")
        and f"This is the bend of the {model.m} leading local directions, at a radius of "
        f"{radius / order.scale:.2g}: {_DOUBTS[model.doubt]}.",
        "crowded_labels": order.is_crowded
        and not order.is_thinned
        and "Items crowd by label, and the labels are too few for one item to stand for each. "
        "The crowds can read as a bend.",
    }
    return [Note(code, message) for code, message in limits.items() if message]


def _median_of_most(values: NDArray[Any]) -> float:
    """NaN unless most are known: the known ones would be the largest."""
    return combine(values, "median") if np.isnan(values).mean() < 0.5 else np.nan


def _spread(squares: NDArray[Any], moves: NDArray[Any], seed: int) -> float:
    """The standard error of the median, over new noise and new anchors."""
    blocks = np.hsplit(moves, moves.shape[1] // _REPLICATES)
    from_noise = max(np.median(squares[:, None] + each, axis=0).var(ddof=1) for each in blocks)
    drawn = np.random.default_rng([seed, 3]).choice(squares, (_REPLICATES, len(squares)))
    # Resampling sees each anchor's own noise as well, which must not count twice.
    noise = np.median(blocks[0].var(axis=1))
    total = (np.subtract(*np.percentile(squares, [75, 25])) / _QUARTILE_RANGE) ** 2
    share = 1 - noise / total if total > noise else 0.0
    return math.sqrt(from_noise + share * np.median(drawn, axis=1).var(ddof=1))
