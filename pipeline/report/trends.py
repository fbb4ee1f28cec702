"""Measures along a tag, such as a layer, and across the variants of a sweep."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from embedgeom.jobs.inference.observations import names_of
from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure, Spec, first_of
from embedgeom.report.charts import category, spread
from embedgeom.report.data import Data, Row, grouped, having

_MOST_LINES = 30


def along_tags(data: Data) -> Iterator[Block]:
    for number, tag in enumerate(data.tags, 1):
        spaces = having(data.spaces.values(), tag)
        if len({row[tag] for row in spaces}) < 2:
            continue
        placed = [(row, _series(data, row, tag), row[tag]) for row in spaces]
        if spec := _trend(placed, data.measures("spaces"), tag):
            caption = "A line joins spaces that differ only in this tag."
            yield Figure(f"spaces_along_tag_{number}", f"Spaces along {tag}", caption, spec)
        if spec := _trend(list(_placed_pairs(data, tag)), data.measures("pairs"), tag):
            caption = "Pairs whose spaces share the tag's value, or in which only one has it."
            yield Figure(f"pairs_along_tag_{number}", f"Pairs along {tag}", caption, spec)


def _series(data: Data, space: Row, tag: str) -> str:
    """What a space has in common with the others on its line."""
    if space[tag] is None:
        return data.name(space)
    others = [
        f"{name} {space[name]}" for name in data.tags if name != tag and space[name] is not None
    ]
    # The layers of one encoder tend to have names that differ only by the layer.
    value = rf"(?<!\d)0*{re.escape(str(space[tag]))}(?!\d)"
    parts = re.fullmatch(rf"(.*){value}(.*)", space["space"])
    family = parts and "*".join(parts.groups())
    dataset = space["dataset"] if len(data.datasets) > 1 else None
    return ", ".join(filter(None, [family, space["modality"], *others, dataset])) or "all"


def _placed_pairs(data: Data, tag: str) -> Iterator[tuple[Row, str, Any]]:
    for pair in data.pairs:
        sides = [data.spaces[pair["dataset"], name] for name in names_of(pair)]
        if len(places := {side[tag] for side in sides} - {None}) == 1:
            yield pair, " / ".join(_series(data, side, tag) for side in sides), places.pop()


def across_variants(data: Data) -> Iterator[Block]:
    stability = data.every_variant("stability")
    cells = [
        {"row": " ".join([row["variant"], *[row["dataset"]] * (len(data.datasets) > 1)])}
        | {"column": row["measure"], "value": row["rho"]}
        for row in having(stability, "rho")
        if row["largest_change"] > 0
    ]
    if cells:
        colours = {"range": ["#ee8f6a", "#f7f3e8", "#7db5e0"], "domain": [0, 0.7, 1], "clamp": True}
        spec = charts.heatmap(cells, "rank correlation with the default", colours)
        caption = "At 1 the order is the default's. An empty cell did not change at all."
        yield Figure("stability", "Stability", caption, spec)

    settings = dict.fromkeys(row["variant"].partition("=")[0] for row in stability)
    for number, setting in enumerate(settings, 1):
        changed = {
            row["measure"]
            for row in stability
            if row["variant"].startswith(f"{setting}=") and row["largest_change"] > 0
        }
        for table in ("pairs", "spaces"):
            rows = data.every_variant(table)
            names = list(dict.fromkeys(map(data.name, rows)))
            placed = [
                (row, name, place)
                for row in rows
                if (place := _value_in(data, setting, row["variant"])) is not None
                and (name := data.name(row)) in names[:_MOST_LINES]
            ]
            if spec := _trend(placed, [m for m in data.measures(table) if m in changed], setting):
                caption = "Only the measures that change. Crossing lines are a change of order."
                caption += first_of(_MOST_LINES, len(names), table)
                title = f"{table.capitalize()} across {setting}"
                yield Figure(f"{table}_across_sweep_{number}", title, caption, spec)


def _value_in(data: Data, setting: str, variant: str) -> str | None:
    """A setting's value in the default variant or in one that changes it, and otherwise None."""
    key, equals, value = variant.partition("=")
    if equals:
        return value if key == setting else None
    default: Any = data.manifest["settings"]
    for part in setting.split("."):
        default = default.get(part) if isinstance(default, dict) else None
    return "default" if default is None else str(default).lower()


def _trend(placed: Sequence[tuple[Row, str, Any]], measures: Sequence[str], title: str) -> Spec:
    """A panel for each measure, given rows with their lines and places. Empty if none has two."""
    is_numeric = all(_is_number(place) for _, _, place in placed)
    rows = [
        {"panel": measure, "name": name, "at": float(place) if is_numeric else str(place)}
        | {"value": row[measure]}
        for measure in measures
        for row, name, place in placed
        if row[measure] is not None
    ]
    if len(grouped(rows, "at")) < 2:
        return {}
    x = spread("at", title) if is_numeric else category("at", title, axis={"labelAngle": -30})
    chart = charts.lines(rows, x, spread("value"))
    if len(grouped(rows, "panel", "name", "at")) < len(rows):
        chart["mark"] = "point"  # A line through two values at one place would mean nothing.
    inner = {"width": 220, "height": 130, **chart}
    return charts.facets(rows, inner, 3, free="xy")


def _is_number(value: Any) -> bool:
    try:
        return not isinstance(value, bool) and math.isfinite(float(value))
    except ValueError:
        return False
