"""The geometry of each space."""

from collections.abc import Iterator, Mapping

from embedgeom.jobs.kernels.types import Floats
from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure, grid
from embedgeom.report.charts import amount, category, layer
from embedgeom.report.data import Data, Key, filled, having

_TABLE = (
    *("modality", "n_items", "width", "id_mle", "id_twonn", "mean_curvature"),
    *("log10_gauss_curvature", "curvature_fit", "compactness_gap", "spectral_gap"),
)


def blocks(data: Data) -> Iterator[Block]:
    yield from _dimension(data)
    yield from _dimension_by_k(data)
    yield from distribution(
        data,
        data.point_samples["mean_curvature"],
        "mean_curvature",
        "Mean curvature around each item",
        "Noise also reads as curvature: trust it only where curvature_fit is positive.",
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
        for column in ("id_mle", "id_twonn")
        for row in having(spaces, column)
    ]
    if rows:
        colour = {"color": category("modality", "modality")} if filled(spaces, ["modality"]) else {}
        bars = layer("bar", x=amount("value", "dimensions"), y=category("name"), **colour)
        inner = {"width": 330, "height": charts.rows_high(len(spaces)), **bars}
        caption = "Two estimators. TwoNN looks only at the two nearest neighbours."
        yield Figure("dimension", "Intrinsic dimension", caption, charts.facets(rows, inner, 2))


def _dimension_by_k(data: Data) -> Iterator[Figure]:
    rows = [
        {"name": data.name(row), "k": row["k"], "id_mle": row["id_mle"]}
        for row in having(data.rows("dimensions"), "id_mle")
    ]
    if rows:
        chart = charts.lines(rows, charts.spread("k", "neighbours, k"), amount("id_mle", "id_mle"))
        caption = "An estimate that changes with k describes one scale, and not the space."
        spec = {"data": charts.values(rows), "width": 480, "height": 220, **chart}
        yield Figure("dimension_by_k", "Dimension against k", caption, spec)
