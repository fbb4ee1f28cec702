"""The tangent's dimension, `id_pca`, and the sizes of neighbourhood at which it shows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from embedgeom.jobs.geometry import anchors
from embedgeom.jobs.geometry.anchors import Anchors, Shuffled
from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.geometry import quadrics
from embedgeom.jobs.kernels.geometry import soft_neighborhoods as kernels
from embedgeom.jobs.kernels.geometry.bending import fit_graph, n_terms
from embedgeom.jobs.kernels.geometry.gaps import Gap, Rung, find_gap, growing, spans
from embedgeom.jobs.spaces import Space, once_a_space
from embedgeom.jobs.steps import Context, Note, Step, step
from embedgeom.schemas.records import Record

FEWEST_ROWS = 20

_ANCHORS, _QUADRIC_ANCHORS = 16, 3
_FINEST_K, _PARTICIPATION_K = 30, 90
_MEMBERS, QUADRIC_MEMBERS = 200, 1200
_MEMBERS_A_TERM, _FEWEST_ON_QUADRICS = 4, 100

# A thick sheet is looked for with a twentieth of the rows, and must turn by this many radians.
_SHEET_ANCHORS, _SHEET_SHARE, _LEAST_BEND = 96, 20, 0.15

# The spans in which a normal is looked for, and in which one is likely to be hidden.
_NARROWEST_SEARCHED, _NARROWEST_HIDING = 4, 7


class Tangents(Record):
    m: int | None
    """None if the rows are too few."""
    has_gap: bool = False
    """Whether the spectra drop clearly. Otherwise m is a guess."""
    sizes: tuple[int, int] | None = None
    """The least and the greatest effective size at which they drop."""
    may_hide_normal: bool = False
    span: int | None = None
    """If the points lie on quadrics: how many principal directions hold them."""
    is_sphere: bool = False
    """Whether the one quadric is a sphere."""
    notes: Sequence[Note] = ()


@once_a_space
def of(space: Space) -> Step:
    pool, width = min(space.n, anchors.POOL_ROWS), space.width or 0
    flops = _ANCHORS * (20 * pool * width + 8 * _MEMBERS**2 * (4 * width + 2 * _MEMBERS))
    return _find(anchors.shuffled(space)).costing(
        memory=anchors.PAIR_BYTES * _ANCHORS * pool, flops=flops
    )


@step("dimension", version=3, dense=True)
def _find(context: Context, order: Shuffled) -> Tangents:
    n, width = order.n_pool, order.space.values.shape[1]
    if n < FEWEST_ROWS:
        message = f"id_pca needs at least {FEWEST_ROWS} distinct rows, and there are {n}."
        return Tangents(None, notes=[Note("too_few_rows", message)])
    around = Anchors(context, order, slice(0, _ANCHORS))
    rungs: list[Rung] = []
    for k in _sizes(n):
        rungs.append(_rung(around, k, _ANCHORS))
        if rungs[-1].is_clumped and k >= _PARTICIPATION_K:
            break
    smooth = rungs[: next((at for at, rung in enumerate(rungs) if rung.is_clumped), None)]
    gap = find_gap(smooth, _rung(around, n - 1, 1), around.is_hollow)
    if gap is None:
        ratio = [rung.participation for rung in rungs if rung.k <= _PARTICIPATION_K][-1]
        m = max(1, min(round(ratio), width - order.is_unit, n - 1))
        message = (
            f"No clear gap in the local spectra parts a tangent from noise, so id_pca ({m}) is "
            "their participation ratio: an effective number of directions."
        )
        return Tangents(m, notes=[Note("no_gap", message)])
    found = _search_quadrics(around, gap, spans(smooth, gap))
    is_connected = any(rung.k >= n / 10 for rung in growing(rungs))
    if (
        found.span is None
        and gap.fills_span
        and is_connected
        and _is_thick_sheet(around, gap.m - 1)
    ):
        message = (
            f"The rows fill {gap.m} directions, but bend around a hollow. id_pca takes them for a "
            f"sheet of {gap.m - 1} under thick noise."
        )
        return Tangents(gap.m - 1, sizes=(rungs[0].k, rungs[-1].k), notes=[Note("no_gap", message)])
    return found


def _is_thick_sheet(around: Anchors, m: int) -> bool:
    """Whether the m leading directions bend, beyond doubt."""
    order = around.order
    k, terms = order.n_pool // _SHEET_SHARE, n_terms(m, is_whole=True)
    if m < 2 or _MEMBERS_A_TERM * terms > min(k, 2 * _MEMBERS) or not around.is_hollow():
        return False
    squares = []
    for first in range(0, _SHEET_ANCHORS, _ANCHORS):
        some = Anchors(around.context, order, slice(first, first + _ANCHORS))
        for _, _, near in some.neighborhoods(k, 2 * _MEMBERS, order.is_unit, terms):
            bend = fit_graph(near, m, is_whole=True, sphere=0)
            squares.append(bend.form_square * bend.radius**2)
    bends = np.concatenate(squares)
    return bool(np.median(bends) > max(3 * bends.std() / np.sqrt(len(bends)), _LEAST_BEND**2))


def _sizes(n: int) -> list[int]:
    """Each is three times the last, but for one of half the rows."""
    sizes = [min(_FINEST_K, n // 2)]
    while 2 * sizes[-1] <= n // 2:
        sizes.append(min(3 * sizes[-1], n // 2))
    return sizes


def _rung(around: Anchors, k: int, count: int) -> Rung:
    context, size = around.context, min(3 * k, _MEMBERS)
    scatters, others = [], []
    for _, _, near in around.neighborhoods(k, size, around.order.is_unit, count=count):
        scatter = kernels.scatter(near)
        ratios = kernels.participation_ratios(near, scatter)
        columns = [near.unit**2, near.bandwidth * near.unit**2, ratios, kernels.unimodality(near)]
        others.append(to_host(context.xp.stack(columns, axis=1)))
        scatters.append(to_host(scatter))
    # A GPU would solve matrices of this size one by one, and more slowly than the host.
    shares = np.array(context.map(np.linalg.eigvalsh, np.concatenate(scatters)))[:, ::-1]
    totals, *rest = np.concatenate(others).T
    variances = np.median(np.where(shares > kernels.ROUNDING, shares, 0) * totals[:, None], axis=0)
    told_apart = np.pad(variances, (0, size))[: min(k, size) // 3 + 1]
    return Rung(k, told_apart, *np.median(rest, axis=1))


def _search_quadrics(around: Anchors, gap: Gap, wider: list[Gap]) -> Tangents:
    """Take from the gap's directions any that are normals, and find those just beyond it."""
    plain = Tangents(gap.m, True, (gap.first.k, gap.last.k))
    if gap.m < _NARROWEST_SEARCHED:
        return plain
    found = _on_quadrics(around, gap)
    if found is None and gap.is_decisive:
        wider = []
    for each in reversed(wider):
        if (whole := _on_quadrics(around, each)) and whole.m == (found or plain).m:
            return whole
    is_searched = _can_fit(gap, gap.m + around.order.is_unit)
    return found or replace(plain, may_hide_normal=gap.m >= _NARROWEST_HIDING and not is_searched)


def _can_fit(gap: Gap, span: int, is_whole: bool = True) -> bool:
    rows = max(_MEMBERS_A_TERM * n_terms(span, is_whole), _FEWEST_ON_QUADRICS)
    return rows <= min(gap.last.k, QUADRIC_MEMBERS)


def _on_quadrics(around: Anchors, gap: Gap) -> Tangents | None:
    directions = gap.m
    # The log map would bend a quadric out of shape, so the unit sphere is found as one more.
    span, k = directions + around.order.is_unit, gap.last.k
    spectrum = gap.last.variances
    # A column that is not there says nothing about the noise.
    beyond = spectrum[directions:][spectrum[directions:] > 0]
    noise = np.median(beyond) / spectrum[:directions].mean() if len(beyond) else 0.0

    def fit(is_whole: bool) -> tuple[int, float]:
        """How many quadrics hold the points, and how thick they are about the best."""
        if not _can_fit(gap, span, is_whole):
            return 0, np.inf
        terms = n_terms(span, is_whole)
        size = min(max(2 * _MEMBERS, 8 * terms), QUADRIC_MEMBERS)
        batches = around.neighborhoods(k, size, False, terms, _QUADRIC_ANCHORS)
        found = [quadrics.thicknesses(near, span, is_whole) for _, _, near in batches]
        thickness = np.median(np.concatenate(found), axis=0)
        return quadrics.count_thin(thickness, span, noise), thickness[0]

    (spheres, about_sphere), (general, about_any) = fit(False), fit(True)
    m = span - max(spheres, general)
    if m >= directions:
        return None
    is_round = about_sphere < 2 * about_any + kernels.ROUNDING
    is_sphere = spheres > general or (spheres == general and is_round)
    return Tangents(m, True, (gap.first.k, k), span=span, is_sphere=is_sphere)
