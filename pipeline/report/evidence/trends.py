"""Measures along a tag, such as a layer, and across the variants of a sweep."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure, Spec, first_of, grid
from embedgeom.report.charts import category, spread
from embedgeom.report.data import Data, Row, filled, grouped, having, once, pair_key
from embedgeom.report.names import shortened

_MOST_LINES = 30


def along_tags(data: Data, table: str, measures: Sequence[str], name: str) -> Iterator[Block]:
    """These measures of `spaces` or `pairs`, along each tag that varies."""
    if not (measures := filled(data.rows(table), measures)):
        return
    for number, tag in enumerate(data.tags, 1):
        spaces = having(data.spaces.values(), tag)
        if len({row[tag] for row in spaces}) < 2:
            continue
        if table == "spaces":
            placed = [(row, _series(data, row, tag), row[tag]) for row in spaces]
            caption = "A line joins spaces that differ only in this tag."
        else:
            placed = list(_placed_pairs(data, tag))
            caption = "Pairs whose spaces share the tag's value, or in which only one has it."
        lines = list(dict.fromkeys(line for _, line, _ in placed))
        shown = set(lines[:_MOST_LINES])
        if spec := _trend(data, [each for each in placed if each[1] in shown], measures, tag):
            if having(spec["data"]["values"], "low"):
                caption += " Bars are 95% intervals, or two standard errors each way."
            caption += first_of(_MOST_LINES, len(lines), "lines")
            title = f"{name.capitalize()} along {tag}"
            yield Figure(f"{name}_along_tag_{number}", title, caption, spec)


def two_errors(value: float, error: float | None) -> Row:
    return {"low": value - 2 * error, "high": value + 2 * error} if error else {}


@once
def _intervals(data: Data) -> dict[tuple[Any, ...], Row]:
    rows = having([*data.every_variant("uncertainty"), *data.every_variant("explained")], "ci_low")
    return {
        (*pair_key(row), row["variant"], row["measure"]): {
            end: row[f"ci_{end}"] for end in ("low", "high")
        }
        for row in rows
    }


def _reach(data: Data, row: Row, measure: str) -> Row:
    stated = _intervals(data).get((*pair_key(row), row["variant"], measure))
    return stated or two_errors(row[measure], row[f"{measure}_se"])


def _series(data: Data, space: Row, tag: str) -> str:
    """What a space has in common with the others on its line."""
    if space[tag] is None:
        return data.name(space)
    others = [
        f"{name} {space[name]}" for name in data.tags if name != tag and space[name] is not None
    ]
    # The layers of one encoder tend to have names that differ only by the layer.
    family = max(_families(space, tag), key=_family_sizes(data)[tag].__getitem__, default=None)
    dataset = space["dataset"] if len(data.datasets) > 1 else None
    return ", ".join(filter(None, [family, space["modality"], *others, dataset])) or "all"


def _families(space: Row, tag: str) -> list[str]:
    """Its name, with a star at each place in turn where the tag's value stands."""
    name, value = space["space"], rf"(?<!\d)0*{re.escape(str(space[tag]))}(?!\d)"
    return [f"{name[: at.start()]}*{name[at.end() :]}" for at in re.finditer(value, name)][::-1]


@once
def _family_sizes(data: Data) -> dict[str, Counter[str]]:
    spaces = data.spaces.values()
    return {tag: Counter(f for space in spaces for f in _families(space, tag)) for tag in data.tags}


def _placed_pairs(data: Data, tag: str) -> Iterator[tuple[Row, str, Any]]:
    series = {id(space): _series(data, space, tag) for space in data.spaces.values()}
    for pair in data.pairs:
        sides = data.sides(pair)
        if len(places := {side[tag] for side in sides} - {None}) == 1:
            yield pair, " / ".join(series[id(side)] for side in sides), places.pop()


def across_variants(data: Data) -> Iterator[Block]:
    stability = data.every_variant("stability")
    cells = [
        {"row": " ".join([row["variant"], *[row["dataset"]] * (len(data.datasets) > 1)])}
        | {"column": row["measure"], "value": row["rho"]}
        for row in having(stability, "rho")
        if row["largest_change"]
    ]
    if cells:
        spec = charts.heatmap(cells, "rank correlation with the default", domain=(0, 1))
        caption = "Darker is more alike: at 1 the order is the default's. An empty cell did not"
        caption += " change at all."
        yield Figure("stability", "Stability", caption, spec)

    caption = "Each variant against the default."
    columns = ("variant", "measure", "n", "rho", "largest_change")
    yield from grid(data, "stability", "Each measure in each variant", caption, columns, stability)

    settings = dict.fromkeys(row["variant"].partition("=")[0] for row in stability)
    for number, setting in enumerate(settings, 1):
        changed = {
            row["measure"]
            for row in stability
            if row["variant"].startswith(f"{setting}=") and row["largest_change"]
        }
        for table in ("pairs", "spaces"):
            rows = data.every_variant(table)
            names = list(dict.fromkeys(map(data.label, rows)))
            placed = [
                (row, name, place)
                for row in rows
                if (place := _value_in(data, setting, row["variant"])) is not None
                and (name := data.label(row)) in names[:_MOST_LINES]
            ]
            measures = [name for name in data.measures(table) if name in changed]
            if spec := _trend(data, placed, measures, setting):
                caption = "Only the measures that change. Crossing lines are a change of order."
                caption += first_of(_MOST_LINES, len(names), table)
                title = f"{table.capitalize()} across {setting}"
                yield Figure(f"{table}_across_sweep_{number}", title, caption, spec)


def _value_in(data: Data, setting: str, variant: str) -> str | None:
    """A setting's value in the default variant or in one that changes it, and otherwise None."""
    key, equals, value = variant.partition("=")
    if equals:
        return value if key == setting else None
    default = data.setting(setting)
    return "default" if default is None else str(default).lower()


def _trend(
    data: Data, placed: Sequence[tuple[Row, str, Any]], measures: Sequence[str], title: str
) -> Spec:
    """A panel for each measure, given rows with their lines and places. Empty if none has two."""
    is_numeric = all(_is_number(place) for _, _, place in placed)
    short = shortened(name for _, name, _ in placed)
    rows = [
        {"panel": measure, "name": short[name], "at": float(place) if is_numeric else str(place)}
        | {"value": row[measure], **_reach(data, row, measure)}
        for measure in measures
        for row, name, place in placed
        if row[measure] is not None
    ]
    if len(grouped(rows, "at")) < 2:
        return {}
    x = spread("at", title) if is_numeric else category("at", title, axis={"labelAngle": -30})
    if is_numeric and all(float(place).is_integer() for _, _, place in placed):
        x["axis"] = {"format": "d", "tickMinStep": 1}
    chart = charts.lines(rows, x, spread("value"))
    if len(grouped(rows, "panel", "name", "at")) < len(rows):
        chart["mark"] = "point"  # A line through two values at one place would mean nothing.
    inner: Spec = {"width": 220, "height": 130}
    inner |= charts.with_errors(chart) if having(rows, "low") else chart
    return charts.facets(rows, inner, 3, free="xy")


def _is_number(value: Any) -> bool:
    try:
        return not isinstance(value, bool) and math.isfinite(float(value))
    except ValueError:
        return False
