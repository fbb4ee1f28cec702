"""The geometry of each space."""

from collections.abc import Iterator, Mapping

from embedgeom.jobs.kernels.types import Floats
from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure, grid
from embedgeom.report.charts import amount, category, layer
from embedgeom.report.data import Data, Key, filled, having

_TABLE = (
    *("modality", "n_items", "width", "id_mle", "id_twonn", "id_pca", "id_labels"),
    *("mean_curvature", "mean_curvature_se", "excess_curvature", "scalar_curvature"),
    *("log10_gauss_curvature", "compactness_gap", "spectral_gap"),
)
_AXES = {"k": "neighbours, k", "radius": "distance"}
_CURVES = {
    "dimension_by_k": (
        *("dimensions", "k", "id_mle", "Dimension against k"),
        "An estimate that changes with k describes one scale, and not the space.",
    ),
    "scales": (
        *("scales", "radius", "id_gride", "Dimension against distance"),
        "Noise raises the estimate at short distances. A level stretch marks a dimension.",
    ),
}


def blocks(data: Data) -> Iterator[Block]:
    yield from _dimension(data)
    yield from _curves(data)
    yield from distribution(
        data,
        data.point_samples["mean_curvature"],
        "mean_curvature",
        "Mean curvature around each item",
        "Rows of unit length lie on a sphere, whose own curvature is 1. Under the pointwise "
        "method, noise also reads as curvature.",
    )
    caption = "Curvatures are medians over the items."
    yield from grid("Geometry of each space", caption, data.rows("spaces"), _TABLE, data.name)


def distribution(
    data: Data, samples: Mapping[Key, Floats], name: str, title: str, caption: str
) -> Iterator[Figure]:
    if samples:
        named = {data.name(data.spaces[key]): sample for key, sample in samples.items()}
        yield Figure(name, title, caption, charts.distributions(named, name.replace("_", " ")))


def _dimension(data: Data) -> Iterator[Figure]:
    spaces = data.rows("spaces")
    rows = [
        {"panel": column, "name": data.name(row), "value": row[column]}
        | {"modality": row["modality"] or "other"}
        for column in ("id_mle", "id_twonn", "id_pca", "id_labels")
        for row in having(spaces, column)
    ]
    if rows:
        colour = {"color": category("modality", "modality")} if filled(spaces, ["modality"]) else {}
        bars = layer("bar", x=amount("value", "dimensions"), y=category("name"), **colour)
        inner = {"width": 330, "height": charts.rows_high(len(spaces)), **bars}
        caption = (
            "id_mle and id_twonn use the distances to near neighbours, id_pca the directions in "
            "which neighbours spread, and id_labels the labels' centroids."
        )
        yield Figure("dimension", "Intrinsic dimension", caption, charts.facets(rows, inner, 2))


def _curves(data: Data) -> Iterator[Figure]:
    for name, (table, x, y, title, caption) in _CURVES.items():
        rows = [
            {"name": data.name(row), x: row[x], y: row[y]} for row in having(data.rows(table), y)
        ]
        if rows:
            chart = charts.lines(rows, charts.spread(x, _AXES[x]), amount(y, y))
            spec = {"data": charts.values(rows), "width": 480, "height": 220, **chart}
            yield Figure(name, title, caption, spec)
