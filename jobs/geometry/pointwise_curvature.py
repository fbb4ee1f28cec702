"""The paper's curvature: a quadratic through every point, fitted to its nearest neighbours."""

import numpy as np

from embedgeom.jobs import columns, duplicates
from embedgeom.jobs.duplicates import Distinct
from embedgeom.jobs.geometry import dimension
from embedgeom.jobs.job import Outcome, lowered_k
from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.geometry.curvature import Form, Tangent, point_curvatures
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.spaces import Prepared, Space
from embedgeom.jobs.steps import (
    Context,
    Layout,
    NotApplicable,
    Note,
    Rounds,
    Shard,
    Step,
    row_numbers,
    split,
    step,
)
from embedgeom.schemas.records import Array, Record


class _Fit(Record):
    k: int
    m: int
    ridge: float
    tangent: Tangent
    form: Form


def of(space: Space, k: int, m: int | None, ridge: float, tangent: Tangent, form: Form) -> Step:
    estimate = dimension.by_distances(space) if m is None else m
    fits = _fit(space.rows, duplicates.distinct(space, k), estimate, k, ridge, tangent, form)
    flops = space.n * k**2 * (2 * (space.width or 0) + 60 * k)
    return fits.costing(flops=flops)


@step("curvature", version=1, dense=True)
def _fit(
    layout: Layout,
    space: Prepared,
    distinct: Distinct,
    m: int | Outcome,
    k: int,
    ridge: float,
    tangent: Tangent,
    form: Form,
) -> Rounds[Outcome]:
    distinct.require(4)
    k, notes = lowered_k(k, distinct.n)
    estimate = m.values["id_mle"] if isinstance(m, Outcome) else m
    if not np.isfinite(estimate):
        raise NotApplicable("no_dimension", "There is no estimate of dimension. Set curvature.m.")
    m = max(1, min(round(estimate), k - 2, space.values.shape[1] - 1))
    fit = _Fit(k, m, ridge, tangent, form)
    largest = 2**14 if layout.device == "gpu" else 2048
    block_rows = max(128, min(largest, distinct.n // (2 * layout.slots)), distinct.n // 1024)
    blocks = layout.blocks(distinct.n, block_rows)
    fitted = yield [Shard(_fit_block, space, distinct, rows, fit) for rows in blocks]
    joined = [Array.concatenate(column) for column in zip(*fitted, strict=True)]
    return (yield from columns.at_once(distinct.n, _summarise, joined, distinct, fit, notes))


def _fit_block(
    context: Context, space: Prepared, distinct: Distinct, rows: slice, fit: _Fit
) -> list[Array]:
    neighbors = context.read(distinct.neighbors.indices, rows)[:, : fit.k]
    wanted = distinct.in_space(context, np.column_stack([row_numbers(rows), neighbors]))
    point_bytes = 16 * fit.k * (space.values.shape[1] + 4 * fit.k)
    # A core is fastest on a batch that stays near its cache, and a GPU on one as large as fits.
    most = 4 * context.memory if context.device == "gpu" else 2**26
    scale, fitted = unit_scale(space.magnitude), []
    for batch in split(len(wanted), min(context.device_memory, most) // point_bytes):
        values, where = context.gather_to_device(space.values, wanted[batch])
        curvatures = point_curvatures(values, where, scale, fit.m, fit.ridge, fit.tangent, fit.form)
        fitted.append(to_host(curvatures))
    return [context.write(column) for column in np.concatenate(fitted).T]


def _summarise(
    fitted: list[Array], distinct: Distinct, fit: _Fit, notes: list[Note]
) -> Rounds[Outcome]:
    names, medians = ("mean_curvature", "log10_gauss_curvature"), []
    for column in fitted:
        medians.append((yield from columns.median(column)))
    quality, points = medians.pop(), (yield from columns.looked_up(fitted[:2], distinct.groups))
    is_determined = fit.m * (fit.m + 1) // 2 <= fit.k
    doubts = {
        "underdetermined": not is_determined
        and f"{fit.k} neighbours cannot determine a quadratic in {fit.m} dimensions, so Gaussian "
        "curvature describes the fit. Compare it only between spaces of equal m and k.",
        "poor_fit": quality <= 0
        and f"The fits predict no better than a constant (R2 {quality:.2g}): this may be noise.",
        "not_local": fit.k > distinct.n / 10
        and f"k = {fit.k} is over a tenth of the {distinct.n} rows, so the fits are not local.",
    }
    return Outcome(
        {
            **dict(zip(names, medians, strict=True)),
            "curvature_m": fit.m,
            "curvature_determined": is_determined,
            "curvature_fit": quality,
        },
        points=dict(zip(names, points, strict=True)),
        notes=[*notes, *(Note(code, message) for code, message in doubts.items() if message)],
    )
