"""Each space's scores on its labels."""

from collections.abc import Iterator
from statistics import NormalDist

from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure, Spec, first_of, grid
from embedgeom.report.charts import amount, category, layer
from embedgeom.report.data import Data, Row, grouped, having, key_of
from embedgeom.report.evidence import trends
from embedgeom.report.evidence.subjects import CONTRASTS
from embedgeom.report.findings.best import MEASURES, contests

_RETRIEVAL = ("mean_ap", "mean_ap_se", "map_at_r", "rank1", "rank1_se", "n_queries")
_VERIFICATION = (
    *("verification_eer", "verification_eer_se", "verification_auc", "verification_threshold"),
    *("tar_1e2", "tar_1e3", "tar_1e4", "min_dcf"),
)
_GROUPS = ("column", "value", "eer", "eer_se", "far", "frr", "n_genuine", "n_impostor")
_ITEMS = ("item", "label", "label_agreement", "average_precision")
_TICKS = (1e-6, 1e-4, 0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99)
_LISTED = 200
_MOST_CURVES = 10
_deviate = NormalDist().inv_cdf


def blocks(data: Data) -> Iterator[Block]:
    spaces = [row for contest in contests(data) for row in contest.ranked]
    yield from trends.along_tags(data, "spaces", [each.name for each in MEASURES], "scores")
    yield from _intervals(data, spaces)
    yield from _det(data, having(spaces, "verification_eer"))
    caption = "The best comes first, among spaces of the same labels."
    yield from grid(data, "spaces", "Retrieval", caption, _RETRIEVAL, spaces)
    yield from grid(data, "spaces", "Verification", caption, _VERIFICATION, spaces)
    rows = [row for row in data.rows("contrasts") if row["reference"] is None]
    caption = "The first space less the second, on the items that both have."
    yield from grid(data, "contrasts", "Differences in the scores", caption, CONTRASTS, rows)
    caption = "far and frr are at the whole space's threshold."
    yield from grid(data, "groups", "Groups", caption, _GROUPS)
    doubted = [(contest.ranked[0], contest.suspects) for contest in contests(data)]
    rows = [space | row for space, items in doubted for row in items[:_LISTED].to_pylist()]
    caption = "Items whose nearest neighbours in the best space all have other labels, worst first."
    caption += first_of(len(rows), sum(len(items) for _, items in doubted), "items")
    yield from grid(data, "points", "Labels to check", caption, _ITEMS, rows)


def _intervals(data: Data, spaces: list[Row]) -> Iterator[Figure]:
    rows = [
        {"panel": each.name, "name": data.label(row), "value": row[each.name]}
        | {"low": max(row[each.name] - 2 * each.error(row), 0.0)}
        | {"high": min(row[each.name] + 2 * each.error(row), 1.0)}
        for each in MEASURES
        for row in having(spaces[: charts.MOST_ROWS], each.name)
    ]
    if len(spaces) > 1:
        inner = {"width": 220, "height": charts.rows_high(len(spaces)), **charts.intervals("")}
        caption = "With two standard errors each way. A lower verification_eer is better."
        caption += first_of(charts.MOST_ROWS, len(spaces), "spaces")
        spec = charts.facets(rows, inner, 3, free="x")
        yield Figure("labels", "Each space on its labels", caption, spec)


def _det(data: Data, spaces: list[Row]) -> Iterator[Figure]:
    curves, shown = grouped(data.rows("det"), "dataset", "space"), spaces[:_MOST_CURVES]
    rows = [
        _on_det(data.label(space), point["far"], point["frr"]) | {"at": point["point"]}
        for space in shown
        for point in curves.get(key_of(space), [])[::3]
        if 1e-6 <= point["far"] <= 0.99 and 1e-6 <= point["frr"] <= 0.99
    ]
    if not rows:
        return
    equal = [
        _on_det(data.label(space), rate, rate)
        for space in shown
        if 0 < (rate := space["verification_eer"]) < 1
    ]
    x, y = _det_axis("x", "false accepts"), _det_axis("y", "false rejects")
    line = {**charts.lines(rows, x, y), "mark": "line"}
    tips = [category("name", "space"), *(amount(r, r, format=".3~%") for r in ("far", "frr"))]
    line["encoding"]["tooltip"] = tips
    dots = layer("point", **line["encoding"])
    line["encoding"]["order"] = amount("at")
    layers = [{"data": charts.values(rows), **line}, {"data": charts.values(equal), **dots}]
    caption = (
        "Each curve runs through the thresholds, on normal-deviate axes, and its dot is the equal "
        "error rate. Lower and further left is better. A rate of 0 cannot be drawn."
    ) + first_of(_MOST_CURVES, len(spaces), "spaces")
    yield Figure("det", "DET curves", caption, {"width": 420, "height": 320, "layer": layers})


def _on_det(name: str, far: float, frr: float) -> Row:
    return {"name": name, "far": far, "frr": frr, "x": _deviate(far), "y": _deviate(frr)}


def _det_axis(field: str, title: str) -> Spec:
    percent = "format(cumulativeNormal(datum.value), '.2~p')"
    axis = {"values": [*map(_deviate, _TICKS)], "labelExpr": percent, "tickCount": len(_TICKS)}
    return {**charts.spread(field, title), "axis": axis}
