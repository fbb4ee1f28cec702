"""Whether geometry predicts the target."""

from collections.abc import Iterator

from embedgeom.jobs.inference.observations import POOLED
from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure, Spec, first_of, grid
from embedgeom.report.charts import amount, category, layer, spread
from embedgeom.report.data import Data, Row, filled, grouped, having
from embedgeom.report.findings.predicts import group_name

_MOST_PANELS, _MOST_DOTS = 12, 2000


def blocks(data: Data) -> Iterator[Block]:
    correlations = having(data.rows("correlations"), "rho")
    for number, rows in enumerate(grouped(correlations, "dataset", "matched_on").values(), 1):
        rows = sorted(rows, key=lambda row: -abs(row["rho"]))
        where = group_name(data, rows[0])
        yield _forest(rows, f"correlations_{number}", where)
        if plots := [plot for row in rows[:_MOST_PANELS] for plot in _scatter(data, row)]:
            title = f"Each measure against {rows[0]['target']}{where}"
            caption = "Strongest first. Vertical lines, if any, span one standard deviation."
            caption += first_of(_MOST_PANELS, len(rows), "measures")
            if rows[0]["n"] > _MOST_DOTS:
                caption += f" The dots are an even sample of {_MOST_DOTS:,} at most."
            yield Figure(f"against_target_{number}", title, caption, charts.panels(plots, 4))
    units = ["matched_on"] * (len(grouped(correlations, "matched_on")) > 1)
    caption = "Each q allows for the number of measures tried."
    if filled(correlations, ["p_encoder"]):
        caption += " Pairs that share an encoder are not independent, so trust p_encoder over p."
    columns = ["predictor", "target", "n", "rho", "ci_low", "ci_high", "p", "q", "p_encoder"]
    columns = [*units, *columns, "q_encoder"]
    yield from grid(data, "correlations", "Rank correlations", caption, columns)
    caption = "r2_loo, r2_new_a and r2_new_b are for held-out rows. Below 0, the mean does better."
    columns = ["model", "predictors", "n", "r2", "r2_adjusted", "r2_loo", "r2_new_a", "r2_new_b"]
    yield from grid(data, "regressions", "Regressions", caption, [*units, *columns])


def _forest(correlations: list[Row], name: str, where: str) -> Figure:
    rows = [
        {
            "name": row["predictor"],
            "value": row["rho"],
            "low": row["ci_low"],
            "high": row["ci_high"],
        }
        for row in correlations
    ]
    zero = {"mark": {"type": "rule", "color": charts.GREY}, "encoding": {"x": {"datum": 0}}}
    chart = charts.intervals("Spearman's rho")
    size = {"width": 480, "height": charts.rows_high(len(rows))}
    spec = {"data": charts.values(rows), **size, "layer": [zero, chart]}
    title = f"Correlation with {correlations[0]['target']}{where}"
    return Figure(name, title, "Lines are 95% bootstrap intervals.", spec)


def _scatter(data: Data, correlation: Row) -> Iterator[Spec]:
    predictor, target = correlation["predictor"], correlation["target"]
    rows = []
    for row in having([*data.pairs, *data.spaces.values()], predictor, target):
        is_in_dataset = correlation["dataset"] in (POOLED, row["dataset"])
        if is_in_dataset and row.get("matched_on") == correlation["matched_on"]:
            y, sd = row[target], row.get(f"{target}_sd") or 0
            point = {"name": data.name(row), "x": row[predictor], "y": y}
            rows.append(point | {"low": y - sd, "high": y + sd})
    if rows:
        rows = rows[:: -(-len(rows) // _MOST_DOTS)]
        x, size = spread("x", predictor), 40 if len(rows) < 100 else 10
        reach = layer({"type": "rule", "opacity": 0.4}, x=x, y=amount("low"), y2={"field": "high"})
        dots = layer({"type": "point", "size": size}, x=x, y=spread("y", target))
        dots["encoding"]["tooltip"] = [category("name", "name"), x, amount("y", target)]
        reach["encoding"]["y"]["title"] = target
        yield {
            "title": {"text": _rho_text(correlation), "fontWeight": "normal"},
            "data": charts.values(rows),
            "width": 170,
            "height": 140,
            "layer": [reach, dots],
        }


def _rho_text(row: Row) -> str:
    reach = "" if row["ci_low"] is None else f" [{row['ci_low']:.2f}, {row['ci_high']:.2f}]"
    return f"rho {row['rho']:.2f}{reach}"
