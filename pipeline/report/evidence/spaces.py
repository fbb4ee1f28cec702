"""The geometry of each space."""

from collections.abc import Iterator, Mapping

from embedgeom.jobs.kernels.types import Floats
from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure, first_of, grid
from embedgeom.report.charts import amount, category, layer
from embedgeom.report.data import SAMPLE_ROWS, Data, Key, filled, having
from embedgeom.report.evidence import items, trends

_DIMENSIONS = ("id_mle", "id_twonn", "id_pca", "id_labels")
_CURVATURES = (
    *("mean_curvature", "mean_curvature_se", "excess_curvature", "scalar_curvature"),
    *("log10_gauss_curvature", "curvature_radius"),
)
_HEALTH = ("effective_rank", "participation_ratio", "mean_cosine", "hub_skewness")
_SPREAD = ("intra", "inter", "compactness_gap", "spectral_gap")


def blocks(data: Data) -> Iterator[Block]:
    yield from items.maps(data)
    yield from _dimension(data)
    yield from _scales(data)
    yield from _by_k(data)
    yield from distribution(
        data,
        data.point_samples["mean_curvature"],
        "mean_curvature",
        "Mean curvature, item by item",
        "Of the items at which it was fitted, which may be a sample. Rows of unit length lie on a "
        "sphere, whose own curvature is 1. Under the pointwise method, noise reads as curvature.",
    )
    along = ["id_mle", "id_pca", "mean_curvature", "effective_rank", "mean_cosine", "ricci_mean"]
    yield from trends.along_tags(data, "spaces", [*along, "modularity", *_SPREAD[2:]], "spaces")
    caption = "Curvatures are medians over the items at which they were fitted."
    yield from grid(data, "spaces", "Geometry of each space", caption, _DIMENSIONS + _CURVATURES)
    caption = "A collapsed space has an effective_rank and a mean_cosine near 1."
    yield from grid(data, "spaces", "Health and spread", caption, _HEALTH + _SPREAD)


def distribution(
    data: Data, samples: Mapping[Key, Floats], name: str, title: str, caption: str
) -> Iterator[Figure]:
    if samples:
        keys = list(samples)[: charts.MOST_ROWS]
        named = {data.label(data.spaces[key]): samples[key] for key in keys}
        if max(map(len, named.values())) >= SAMPLE_ROWS:
            caption += f" Drawn from a sample of {SAMPLE_ROWS:,} values a space."
        caption += " The outer 0.5% at each end may be left out."
        caption += first_of(len(keys), len(samples), "spaces")
        yield Figure(name, title, caption, charts.distributions(named, name.replace("_", " ")))


def _dimension(data: Data) -> Iterator[Figure]:
    spaces = data.rows("spaces")[: charts.MOST_ROWS]
    rows = [
        {"panel": column, "name": data.label(row), "value": row[column]}
        | {"modality": row["modality"] or "other"}
        for column in _DIMENSIONS
        for row in having(spaces, column)
    ]
    if rows:
        colour = {"color": category("modality", "modality")} if filled(spaces, ["modality"]) else {}
        bars = layer("bar", x=amount("value", "dimensions"), y=category("name"), **colour)
        inner = {"width": 330, "height": charts.rows_high(len(spaces)), **bars}
        caption = (
            "id_mle and id_twonn use the distances to near neighbours, id_pca the directions in "
            "which neighbours spread, and id_labels the labels' centroids."
        ) + first_of(len(spaces), len(data.spaces), "spaces")
        yield Figure("dimension", "Intrinsic dimension", caption, charts.facets(rows, inner, 2))


def _scales(data: Data) -> Iterator[Figure]:
    rows = [
        {"name": data.label(row), "radius": row["radius"], "value": row["id_gride"]}
        | trends.two_errors(row["id_gride"], row["id_gride_se"])
        for row in having(data.rows("scales"), "id_gride", "radius")
        if row["radius"] > 0
    ]
    if rows:
        scale = {"type": "log", "nice": False, "padding": 10}
        x = amount("radius", "distance", scale=scale, axis={"grid": False})
        chart = charts.with_errors(charts.lines(rows, x, amount("value", "id_gride")))
        spec = {"data": charts.values(rows), "width": 480, "height": 220, **chart}
        caption = (
            "Noise raises the estimate at short distances, and a level stretch marks a dimension. "
            "Bars are two standard errors each way."
        )
        yield Figure("scales", "Dimension against scale", caption, spec)


def _by_k(data: Data) -> Iterator[Figure]:
    rows = [
        {"name": data.label(row), "k": row["k"], "id_mle": row["id_mle"]}
        for row in having(data.rows("dimensions"), "id_mle")
    ]
    if rows:
        chart = charts.lines(rows, charts.spread("k", "neighbours, k"), amount("id_mle", "id_mle"))
        spec = {"data": charts.values(rows), "width": 480, "height": 220, **chart}
        caption = "An estimate that changes with k describes one scale, and not the space."
        yield Figure("dimension_by_k", "Dimension against k", caption, spec)
