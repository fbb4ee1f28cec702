"""Whether one space can replace another, and which units changed."""

from collections.abc import Iterator

from embedgeom.report import charts
from embedgeom.report.blocks import Block, Explorer, Figure, Spec, grid, meaning
from embedgeom.report.charts import amount, category, layer
from embedgeom.report.data import Data
from embedgeom.report.findings.changed import COLUMNS, changes
from embedgeom.report.names import shortened

_COMPATIBILITY = ("same_item_cosine", "cross_rank1", "mapped_cosine", "mapped_rank1", "n_looked_up")
_DRIFT = ("mean_shift", "frechet", "mmd", "mmd_p")
_MOST_STILLS = 6


def compatibility(data: Data) -> Iterator[Block]:
    caption = "Whether the second can replace the first: as it is, or through a fitted map."
    yield from grid(data, "pairs", "Compatibility", caption, _COMPATIBILITY)


def changed(data: Data) -> Iterator[Block]:
    # The pairs that the findings name come first.
    found = sorted(changes(data).items(), key=lambda each: -each[1].n_changed)
    pairs, stills = list[Spec](), list[Spec]()
    for (dataset, a, b), each in found:
        name = data.name({"dataset": dataset, "space_a": a, "space_b": b})
        units = list(map(str, each.worst["unit"]))
        short = shortened(units)
        rows = [
            {"name": short[unit], "value": value, "median": each.median}
            for unit, value in zip(units, each.worst[each.by], strict=True)
        ]
        worst = {column: charts.rounded(values) for column, values in each.worst.items()}
        pairs.append({"name": name, "by": each.by, "n": each.n_units, "worst": worst})
        pairs[-1]["data"] = charts.values(rows)
        if len(stills) < _MOST_STILLS:
            title = data.label({"dataset": dataset, "space_a": a, "space_b": b})
            stills.append({"title": title, "data": pairs[-1]["data"], **_bars(each.by)})
    if pairs:
        title = "Units that changed most"
        caption = "The orange line is the median over all the pair's units."
        contents = {
            "pairs": pairs,
            "charts": {by: charts.finished(_bars(by)) for by in ("residual", "neighbor_overlap")},
            "meanings": {column: meaning("changes", column) for column in COLUMNS},
        }
        still = Figure("changes", title, caption, charts.panels(stills, 2))
        yield Explorer("changes", title, caption, contents, lambda: [still])
    caption = "Of the whole spaces. It needs no shared items."
    yield from grid(data, "pairs", "Drift", caption, _DRIFT)


def _bars(column: str) -> Spec:
    bars = layer("bar", x=amount("value", column), y=category("name"))
    median = layer({"type": "rule", "color": charts.ORANGE, "size": 2}, x=amount("median", column))
    return {"width": 380, "height": {"step": 15}, "layer": [bars, median]}
