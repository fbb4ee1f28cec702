"""Which space is best for the labels, whom it fails, and which labels look wrong."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from embedgeom.jobs.kernels.labels.errors import query_error
from embedgeom.jobs.labels.retrieval import MEANS
from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure, first_of, grid
from embedgeom.report.charts import amount
from embedgeom.report.data import Data, Row, grouped, having

_TABLE = (
    *("mean_ap", "mean_ap_se", "map_at_r", "rank1", "rank1_se", "verification_eer"),
    *("verification_eer_se", "verification_threshold", "tar_1e2", "tar_1e3", "tar_1e4", "min_dcf"),
)
_GROUPS = ("column", "value", "eer", "eer_se", "far", "frr", "n_genuine", "n_impostor")
_ITEMS = ("item", "label", "label_agreement", "average_precision")

# Below this rank1, an item among other labels says more of the space than of its label.
_TRUSTED = 0.8
_FEWEST_GROUP_TRIALS = 100
_NAMED = 3
_LISTED = 20
_MOST_CURVES = 10


class _Measure(NamedTuple):
    name: str
    sign: int
    """1 if more is better."""
    form: str

    def ranked(self, spaces: list[Row]) -> list[Row]:
        return sorted(having(spaces, self.name), key=lambda row: -self.sign * row[self.name])

    def error(self, row: Row) -> float:
        return float(row[f"{self.name}_se"] or 0)

    def are_close(self, one: Row, other: Row) -> bool:
        reach = 2 * math.hypot(self.error(one), self.error(other))
        return bool(abs(one[self.name] - other[self.name]) <= reach)

    def text(self, row: Row) -> str:
        return f"{row[self.name]:{self.form}}"


# The first that the spaces have decides. Unlike rank1, mean_ap seldom reaches its ceiling.
_MEASURES = (
    _Measure("mean_ap", 1, ".3f"),
    _Measure("verification_eer", -1, ".2%"),
    _Measure("rank1", 1, ".1%"),
)


def findings(data: Data) -> Iterator[str]:
    contests = _contests(data)
    for ranked, measure in contests[:_NAMED]:
        yield _verdict(data, ranked, measure) if len(ranked) > 1 else _alone(data, ranked[0])
        yield from _group_gaps(data, ranked[0])
        if len(suspects := _suspects(data, ranked[0])):
            names = ", ".join(suspects["item"][:_NAMED].to_pylist())
            yield (
                f"In {data.name(ranked[0])}, no nearest neighbour shares the label of "
                f"{len(suspects):,} of the {ranked[0]['n_items']:,} items (label_agreement 0), "
                f"such as {names}. Check those labels."
            )
    if len(contests) > _NAMED:
        yield f"The spaces have {len(contests) - _NAMED} more sets of labels: see `spaces`."


def blocks(data: Data) -> Iterator[Block]:
    contests = _contests(data)
    spaces = [row for ranked, _ in contests for row in ranked]
    yield from _intervals(data, spaces)
    yield from _det(data, having(spaces, "verification_eer"))
    caption = "The best comes first, among spaces of the same labels."
    yield from grid("Verification and retrieval", caption, spaces, _TABLE, data.name)
    caption = "far and frr are at the whole space's threshold."
    yield from grid("Groups", caption, data.rows("groups"), _GROUPS, data.name)
    rows = [
        ranked[0] | row
        for ranked, _ in contests[:_NAMED]
        for row in _suspects(data, ranked[0])[:_LISTED].to_pylist()
    ]
    caption = f"Up to {_LISTED} items whose nearest neighbours all have other labels."
    yield from grid("Labels to check", caption, rows, _ITEMS, data.name)


def _contests(data: Data) -> list[tuple[list[Row], _Measure]]:
    """Each set of spaces that face the same task, best first, and the measure that says so."""
    found = []
    for spaces in grouped(data.spaces.values(), "dataset", "modality", "n_labels").values():
        measure = max(_MEASURES, key=lambda each: len(having(spaces, each.name)))
        if ranked := measure.ranked(spaces):
            found.append((ranked, measure))
    return found


def _alone(data: Data, space: Row) -> str:
    known = [f"{each.name} {each.text(space)}" for each in _MEASURES if having([space], each.name)]
    return f"On its labels, {data.name(space)} has {', '.join(known)}."


def _verdict(data: Data, ranked: list[Row], measure: _Measure) -> str:
    best, second, worst = ranked[0], ranked[1], ranked[-1]
    kind = f"{best['modality']} spaces" if best["modality"] else "spaces"
    others = f"{measure.text(second)} for {data.name(second)}"
    if worst is not second:
        others += f", down to {measure.text(worst)} for {data.name(worst)}"
    said = [
        f"Of {len(ranked)} {kind}, {data.name(best)} is best for the labels: its {measure.name} is "
        f"{measure.text(best)} (standard error {measure.error(best):{measure.form}}), against "
        f"{others}."
    ]
    if close := [data.name(row) for row in ranked[1:] if _is_level(data, measure, best, row)]:
        more = f" and {len(close) - _NAMED} more" if len(close) > _NAMED else ""
        said.append(f"Its lead over {', '.join(close[:_NAMED])}{more} could be chance.")
    for other in _MEASURES:
        if having([best], other.name) and not other.are_close(best, top := other.ranked(ranked)[0]):
            said.append(
                f"By {other.name}, {data.name(top)} is better: {other.text(top)} against "
                f"{other.text(best)}."
            )
    if len({row["n_items"] for row in ranked}) > 1:
        said.append("These spaces do not all hold the same items, which also moves the scores.")
    return " ".join(said)


def _is_level(data: Data, measure: _Measure, best: Row, other: Row) -> bool:
    """Two spaces find the same items hard, so comparing them item by item tells more apart."""
    if not (is_close := measure.are_close(best, other)) or measure.name != "mean_ap":
        return is_close
    one, two = (_points(data, row).drop_null() for row in (best, other))
    if not len(one) or not one.select(["item", "label"]).equals(two.select(["item", "label"])):
        return True
    leads = pc.subtract(one["average_precision"], two["average_precision"]).to_numpy()
    codes = one["label"].combine_chunks().dictionary_encode().indices.to_numpy()
    return bool(leads.mean() <= 2 * query_error(leads, codes, best["n_items"], MEANS["mean_ap"]))


def _points(data: Data, space: Row) -> pa.Table:
    if "points" not in data.results.tables:
        return pa.table({})
    return data.of_space("points", (space["dataset"], space["space"]), [*_ITEMS])


def _own(rows: list[Row], space: Row) -> list[Row]:
    return grouped(rows, "dataset", "space").get((space["dataset"], space["space"]), [])


def _group_gaps(data: Data, space: Row) -> Iterator[str]:
    groups = [
        row
        for row in _own(data.rows("groups"), space)
        if min(row["n_genuine"], row["n_impostor"]) >= _FEWEST_GROUP_TRIALS
    ]
    for (column,), rows in grouped(groups, "column").items():
        spans = []
        for rate, words in (("far", "false accepts"), ("frr", "false rejects")):
            ordered = sorted(rows, key=lambda row: row[rate])
            low, high = (f"{row[rate]:.2%} ({row['value']})" for row in (ordered[0], ordered[-1]))
            spans.append(f"{words} from {low} to {high}")
        if len(rows) > 1:
            yield f"By {column}, one threshold for {data.name(space)} gives {', and '.join(spans)}."


def _suspects(data: Data, space: Row) -> pa.Table:
    """The items that have only other labels around them, worst first."""
    if (space.get("rank1") or 0) < _TRUSTED or not len(points := _points(data, space)):
        return pa.table({})
    return points.filter(pc.equal(points["label_agreement"], 0)).sort_by("average_precision")


def _intervals(data: Data, spaces: list[Row]) -> Iterator[Figure]:
    rows = [
        {"panel": each.name, "name": data.name(row), "value": row[each.name]}
        | {"low": max(row[each.name] - 2 * each.error(row), 0.0)}
        | {"high": min(row[each.name] + 2 * each.error(row), 1.0)}
        for each in _MEASURES
        for row in having(spaces, each.name)
    ]
    if len(spaces) > 1:
        inner = {"width": 220, "height": charts.rows_high(len(spaces)), **charts.intervals("")}
        caption = "With two standard errors each way. A lower verification_eer is better."
        spec = charts.facets(rows, inner, 3, free="x")
        yield Figure("labels", "Each space on its labels", caption, spec)


def _det(data: Data, spaces: list[Row]) -> Iterator[Figure]:
    curves = grouped(data.rows("det"), "dataset", "space")
    rows = [
        {"name": data.name(space), "far": point["far"], "frr": point["frr"]}
        for space in spaces[:_MOST_CURVES]
        for point in curves.get((space["dataset"], space["space"]), [])[::3]
        if point["far"] and point["frr"]
    ]
    if rows:
        x, y = (
            amount(rate, title, scale={"type": "log"}, axis={"format": "~%", "grid": False})
            for rate, title in (("far", "false accepts"), ("frr", "false rejects"))
        )
        chart = {**charts.lines(rows, x, y), "mark": "line"}
        spec = {"data": charts.values(rows), "width": 420, "height": 320, **chart}
        caption = "Each point is one threshold. Lower and further left is better."
        caption += first_of(_MOST_CURVES, len(spaces), "spaces")
        yield Figure("det", "False rejects against false accepts", caption, spec)
