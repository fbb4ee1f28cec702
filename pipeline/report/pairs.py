"""How the spaces differ, and how sure that is."""

from collections.abc import Iterator

from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure, first_of, grid
from embedgeom.report.charts import amount, layer
from embedgeom.report.data import Data, Row, filled, grouped, having

_DIVERGENCES = (
    *("gw", "spectral", "cka", "cka_debiased", "id_mismatch", "mutual_knn", "procrustes"),
    *("eer", "eer_sd", "auc"),
)
_SIMILARITIES = (
    *("distance_correlation", "second_order_cosine", "aligned_cosine", "svcca"),
    *("imbalance", "imbalance_reverse"),
)
_HEATMAPS = ("cka_debiased", "gw", "eer", "rsa_direct", "heat", "spectral", "id_mismatch", "cka")
_DIGITS = ((1, ".3f"), (10, ".2f"), (1000, ".1f"))
_MOST_PAIRS = 40


def blocks(data: Data) -> Iterator[Block]:
    for number, rows in enumerate(grouped(data.pairs, "dataset").values(), 1):
        yield from _heatmaps(data, rows, number)
    yield from _uncertainty(data)
    if filled(data.pairs, _DIVERGENCES):
        caption = "eer is the equal error rate of matching held-out units. Chance is 0.5."
        columns = ["matched_on", "n_units", *_DIVERGENCES]
        yield from grid("Divergences and matching", caption, data.pairs, columns, data.name)
    if filled(data.pairs, _SIMILARITIES):
        caption = "imbalance is near 0 if the first space predicts the second, and 1 by chance."
        caption += " Alike spaces have high values of the rest."
        errors = [f"{name}_se" for name in _SIMILARITIES]
        columns = [*_SIMILARITIES, *(e for e in errors if any(row.get(e) for row in data.pairs))]
        yield from grid("Further similarities", caption, data.pairs, columns, data.name)


def _heatmaps(data: Data, pairs: list[Row], number: int) -> Iterator[Figure]:
    names = {row[side] for row in pairs for side in ("space_a", "space_b")}
    measures = filled(pairs, _HEATMAPS)
    if len(pairs) < 2 or not measures:
        return
    maps = []
    for measure in measures:
        rows = [
            {"row": row["space_a"], "column": row["space_b"], "value": row[measure]}
            for row in having(pairs, measure)
        ]
        largest = max(abs(row["value"]) for row in rows)
        digits = next((form for limit, form in _DIGITS if largest < limit), ".2~s")
        maps.append(charts.heatmap(rows, measure, digits=digits))
    where = f" in {pairs[0]['dataset']}" if len(data.datasets) > 1 else ""
    caption = "Darker is larger. Alike spaces have high cka and rsa, and low values of the rest."
    spec = charts.panels(maps, 3 if len(names) <= 6 else 2 if len(names) <= 9 else 1)
    yield Figure(f"divergences_{number}", f"Divergence of each pair{where}", caption, spec)


def _uncertainty(data: Data) -> Iterator[Block]:
    found = data.rows("uncertainty")
    if not found:
        return
    names = list(dict.fromkeys(map(data.name, found)))
    shown = set(names[:_MOST_PAIRS])
    rows = [
        {"panel": row["measure"], "name": data.name(row), "value": row["value"]}
        | {"low": row["ci_low"], "high": row["ci_high"]}
        | {name: row[name] for name in ("chance_low", "chance_high")}
        | {"tested": None if row["n_tested"] == _units(data, row) else row["tested"]}
        for row in found
        if data.name(row) in shown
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
    yield from grid("Intervals and baselines", caption, found, columns, data.name)


def _units(data: Data, row: Row) -> int:
    names = ("dataset", "space_a", "space_b")
    units: int = next(p["n_units"] for p in data.pairs if all(p[n] == row[n] for n in names))
    return units
