"""How the spaces differ, and how sure that is."""

from collections.abc import Iterator

from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure, first_of, grid
from embedgeom.report.charts import amount, layer
from embedgeom.report.data import Data, Row, filled, grouped, having
from embedgeom.report.evidence import items, trends
from embedgeom.report.findings.alike import SIGNS, lead_measure

_DIVERGENCES = ("cka_debiased", "cka", "mutual_knn", "procrustes", "gw", "spectral", "id_mismatch")
_SIMILARITIES = (
    *("distance_correlation", "second_order_cosine", "aligned_cosine", "svcca"),
    *("imbalance", "imbalance_reverse"),
)
_AGREEMENT = (
    *("rsa_direct", "rsa_geodesic", "rsa_curvature", "heat", "curvature_kl"),
    *("curvature_kl_reverse", "node_curvature_r", "community_ari", "shared_features"),
)
_HEATMAPS = ("cka_debiased", "rsa_direct", "gw", "eer", "heat", "spectral")
# With more pairs than this, only the findings' measure gets a heatmap.
_MOST_CELLS = 500


def blocks(data: Data) -> Iterator[Block]:
    for number, rows in enumerate(grouped(data.pairs, "dataset").values(), 1):
        yield from _heatmaps(data, rows, number)
    drawn = dict.fromkeys(filter(None, [lead_measure(data), *_HEATMAPS]))
    yield from trends.along_tags(data, "pairs", list(drawn), "pairs")
    yield from _uncertainty(data)
    if filled(data.pairs, [*_DIVERGENCES, "eer"]):
        caption = (
            "Alike spaces have high cka and mutual_knn, and a low eer, for which chance is 0.5."
        )
        columns = ["matched_on", "n_units", *_DIVERGENCES, "eer", "eer_sd", "auc"]
        yield from grid(data, "pairs", "Divergences and matching", caption, columns)
    caption = "imbalance is near 0 if the first space predicts the second, and 1 by chance."
    caption += " Alike spaces have high values of the rest."
    errors = [e for e in (f"{n}_se" for n in _SIMILARITIES) if any(r.get(e) for r in data.pairs)]
    yield from grid(data, "pairs", "Further similarities", caption, [*_SIMILARITIES, *errors])
    caption = "rsa correlates distances: direct, along the graphs, and weighted by curvature."
    yield from grid(data, "pairs", "Agreement of each pair", caption, _AGREEMENT)
    yield from items.comparison(data)


def _heatmaps(data: Data, pairs: list[Row], number: int) -> Iterator[Figure]:
    names = {row[side] for row in pairs for side in ("space_a", "space_b")}
    measures = filled(pairs, dict.fromkeys(filter(None, [lead_measure(data), *_HEATMAPS])))
    if len(pairs) < 2 or not measures:
        return
    short, maps = data.short_names, []
    for measure in measures[: 1 if len(pairs) > _MOST_CELLS else None]:
        rows = [
            {"row": short[row["space_a"]], "column": short[row["space_b"]], "value": row[measure]}
            for row in having(pairs, measure)
        ]
        maps.append(charts.heatmap(rows, measure, sign=SIGNS.get(measure, -1)))
    where = f" in {pairs[0]['dataset']}" if len(data.datasets) > 1 else ""
    caption = "Darker is more alike, in every heatmap. Each runs between its own extremes."
    caption += first_of(len(maps), len(measures), "measures")
    spec = charts.panels(maps, 3 if len(names) <= 6 else 2 if len(names) <= 9 else 1)
    yield Figure(f"divergences_{number}", f"Likeness of each pair{where}", caption, spec)


def _uncertainty(data: Data) -> Iterator[Block]:
    found = data.rows("uncertainty")
    if not found:
        return
    names = list(dict.fromkeys(map(data.label, found)))
    shown = set(names[: charts.MOST_ROWS])
    rows = [
        {"panel": row["measure"], "name": data.label(row), "value": row["value"]}
        | {"low": row["ci_low"], "high": row["ci_high"]}
        | {name: row[name] for name in ("chance_low", "chance_high")}
        | {"tested": None if row["n_tested"] == data.pair_of(row)["n_units"] else row["tested"]}
        for row in found
        if data.label(row) in shown
    ]
    band = {
        "type": "bar",
        "color": charts.GREY,
        "size": 11,
        "minBandSize": 2,
        "stroke": charts.GREY,
    }
    chance = layer(band, x=amount("chance_low"), x2={"field": "chance_high"})
    tested = layer({"type": "tick", "color": charts.ORANGE}, x=amount("tested"))
    inner = {"width": 230, "height": charts.rows_high(len(shown))}
    inner |= charts.intervals("", chance, tested)
    caption = "Dots are values, lines 95% intervals, and grey bands hold 95% of shuffled pairings."
    if filled(rows, ["tested"]):
        caption += " The bands come from a sample of units, whose own value is the orange tick."
    caption += first_of(len(shown), len(names), "pairs")
    yield Figure("uncertainty", "Against chance", caption, charts.facets(rows, inner, 3, "x"))
    columns = ("measure", "value", "ci_low", "ci_high", "n_tested", "tested", "chance", "p")
    caption = "p is the share of pairings that are as alike as the true one."
    caption += " At its smallest, it only says that no shuffle came as close."
    yield from grid(data, "uncertainty", "Intervals and baselines", caption, columns)
