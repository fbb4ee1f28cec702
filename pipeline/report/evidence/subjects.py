"""Each space against a reference: between chance and the noise ceiling, and along the tags."""

from collections.abc import Iterator

from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure, grid
from embedgeom.report.charts import amount, layer
from embedgeom.report.data import Data, Row, grouped, having
from embedgeom.report.evidence import trends
from embedgeom.report.findings.explains import model_rows

_EXPLAINED = ("measure", "value", "ci_low", "ci_high", "chance", "p", "ceiling_low", "ceiling_high")
CONTRASTS = ("reference", "measure", "difference", "ci_low", "ci_high", "p", "q", "n_units")


def blocks(data: Data) -> Iterator[Block]:
    if models := having(model_rows(data), "value"):
        yield _figure(data, models)
    yield from trends.along_tags(data, "pairs", ["rsa_subjects"], "explained")
    caption = "Means over subjects. p is against chance. For heat, lower is better."
    yield from grid(data, "explained", "Explained", caption, (*_EXPLAINED, "n_units"))
    caption = "The first space less the second. q allows for all of a reference's contrasts."
    rows = having(data.rows("contrasts"), "reference")
    yield from grid(data, "contrasts", "Contrasts", caption, CONTRASTS, rows)
    columns = ("measure", "subject", "value", "ceiling_low", "ceiling_high")
    yield from grid(data, "subjects", "Each subject", "The values behind the means.", columns)
    ceilings = ("n_subjects", "ceiling_low", "ceiling_high")
    rows = having(data.rows("spaces"), "n_subjects")
    caption = "How well the subjects agree with each other. No model can be expected to do better."
    yield from grid(data, "spaces", "Noise ceilings", caption, ceilings, rows)


def _figure(data: Data, models: list[Row]) -> Figure:
    def panel(row: Row) -> str:
        return f"{data.label(data.spaces[row['dataset'], row['reference']])}: {row['measure']}"

    rows = [
        {
            "panel": panel(row),
            "name": data.short_names[row["space"]],
            **{end: row[f"ci_{end}"] for end in ("low", "high")},
            **{name: row[name] for name in ("value", "chance", "ceiling_low", "ceiling_high")},
        }
        for own in grouped(models, "dataset", "reference", "measure").values()
        for sign in [1 if own[0]["measure"] == "heat" else -1]
        for row in sorted(own, key=lambda row: sign * row["value"])[: charts.MOST_ROWS]
    ]
    band = {"type": "bar", "color": charts.GREY, "stroke": charts.GREY, "size": 19, "opacity": 0.6}
    ceiling = layer(band, x=amount("ceiling_low"), x2={"field": "ceiling_high"})
    chance = layer({"type": "tick", "color": charts.ORANGE}, x=amount("chance"))
    inner = {"width": 320, "height": charts.rows_high(len({row["name"] for row in rows}))}
    inner |= charts.intervals("", ceiling, chance)
    caption = (
        "Dots are means over subjects, and lines 95% intervals over both subjects and units. Grey "
        "is the noise ceiling, and the orange tick is chance."
    )
    if len(rows) < len(models):
        caption += f" Each panel has only its best {charts.MOST_ROWS} spaces."
    spec = charts.facets(rows, inner, 2, "xy")
    return Figure("explained", "Between chance and the noise ceiling", caption, spec)
