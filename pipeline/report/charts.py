"""Vega-Lite specifications as plain dicts.

Users' text goes only into data values and titles, never into field names or expressions.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from embedgeom.jobs.kernels.types import Floats
from embedgeom.report.blocks import Spec
from embedgeom.report.data import Row

BLUE, ORANGE, GREY = "#3b6ea8", "#d9722b", "#9aa3ad"
PALE_TO_DARK = {"range": ["#f2f7fc", "#0b3d7a"], "interpolate": "rgb"}
"""Every heatmap's colours. Dark always means alike."""
MOST_ROWS = 40
"""In a chart with a row for each space or pair. Its table has them all."""

_BINS = 30
_MOST_COLOURS = 20
_DIGITS = ((1, ".3f"), (10, ".2f"), (1000, ".1f"))
# Vega keys plain objects by values and titles, and fails on names that every object inherits.
_INHERITED = re.compile(
    r"constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable"
    r"|__\w+__"
)
_CONFIG = {
    "font": "sans-serif",
    "view": {"stroke": None},
    # No label is cut off, which could make two alike. Long names are shortened beforehand.
    "axis": {
        "labelLimit": 0,
        "maxExtent": 600,
        "labelFontSize": 11,
        "titleFontWeight": "normal",
        "gridColor": "#eceff2",
    },
    "axisQuantitative": {"tickCount": 5},
    "header": {"labelFontSize": 12, "labelFontWeight": "bold", "labelLimit": 0},
    "legend": {"labelFontSize": 11, "titleFontWeight": "normal", "labelLimit": 0},
    "title": {"fontSize": 12},
    "mark": {"color": BLUE, "tooltip": True},
    "point": {"filled": True, "size": 50, "opacity": 0.9},
}


def finished(spec: Spec) -> Spec:
    return {"$schema": "https://vega.github.io/schema/vega-lite/v6.json", "config": _CONFIG, **spec}


def values(rows: Sequence[Row]) -> Spec:
    return {"values": [{name: plain(value) for name, value in row.items()} for row in rows]}


def plain(value: Any) -> Any:
    """A value or title as a specification should hold it."""
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        return float(f"{value:.5g}")  # More digits cannot be seen, and only enlarge the page.
    return f"{value} " if isinstance(value, str) and _INHERITED.fullmatch(value) else value


def rounded(column: Sequence[Any]) -> list[Any]:
    """A table's values, to the six digits that the page keeps."""
    return [
        (float(f"{v:.6g}") if math.isfinite(v) else None) if isinstance(v, float) else v
        for v in column
    ]


def amount(field: str, title: str | None = None, **options: Any) -> Spec:
    return {"field": field, "type": "quantitative", "title": plain(title), **options}


def spread(field: str, title: str | None = None) -> Spec:
    """An axis that need not reach zero."""
    return amount(field, title, scale={"zero": False, "padding": 10, "nice": False})


def category(field: str, title: str | None = None, **options: Any) -> Spec:
    """Names, in the order of the data."""
    return {"field": field, "type": "nominal", "sort": None, "title": plain(title), **options}


def layer(mark: str | Spec, **encoding: Spec) -> Spec:
    return {"mark": mark, "encoding": encoding}


def rows_high(count: int) -> Spec:
    return {"step": 20 if count <= 20 else 14}


def panels(specs: Sequence[Spec], columns: int) -> Spec:
    """Charts side by side, each with its own colours."""
    resolve = {"scale": {"color": "independent"}}
    return {"concat": list(specs), "columns": columns, "spacing": 28, "resolve": resolve}


def facets(rows: Sequence[Row], inner: Spec, columns: int, free: str = "") -> Spec:
    """One chart for each value of `panel`. The axes named in `free` have their own scales."""
    order = {name: at for at, name in enumerate(dict.fromkeys(row["panel"] for row in rows))}
    return {
        "data": values([{**row, "order": order[row["panel"]]} for row in rows]),
        "facet": category("panel", sort={"field": "order", "op": "min"}),
        "columns": columns,
        "spec": inner,
        "resolve": {"scale": dict.fromkeys(free, "independent")},
    }


def lines(rows: Sequence[Row], x: Spec, y: Spec) -> Spec:
    """A line for each `name`, with no data. Too many for a legend are told apart by hovering."""
    if (count := len({row["name"] for row in rows})) <= _MOST_COLOURS:
        colour = category("name", scale={"scheme": "tableau10" if count <= 10 else "tableau20"})
        return layer({"type": "line", "point": {"size": 25}}, x=x, y=y, color=colour)
    mark = {"type": "line", "opacity": 0.4, "strokeWidth": 1, "point": {"size": 12}}
    return layer(mark, x=x, y=y, detail=category("name", "name"))


def with_errors(chart: Spec) -> Spec:
    """The lines, with an upright bar wherever a row has `low` and `high`."""
    y = {**chart["encoding"]["y"], "field": "low"}
    bars = {**chart["encoding"], "y": y, "y2": {"field": "high"}}
    return {"layer": [layer({"type": "rule", "opacity": 0.7}, **bars), chart]}


def intervals(title: str, *more: Spec) -> Spec:
    """Layers for a dot at `value` and a line from `low` to `high`, in a row for each `name`."""
    x = amount("value", title, scale={"padding": 8, "nice": False})
    reach = layer({"type": "rule", "strokeWidth": 2}, x=amount("low", title), x2={"field": "high"})
    return {"encoding": {"y": category("name")}, "layer": [*more, reach, layer("point", x=x)]}


def heatmap(
    rows: Sequence[Row], title: str, *, sign: int = 1, domain: Sequence[float] | None = None
) -> Spec:
    """A cell for each `row` and `column`. `sign` is 1 if a high `value` means alike."""
    size = max(len({row[side] for row in rows}) for side in ("row", "column"))
    step = 36 if size <= 16 else max(2, 720 // size)
    low, high = domain or (min(row["value"] for row in rows), max(row["value"] for row in rows))
    high = max(high, low + 1e-9)
    scale = {**PALE_TO_DARK, "domain": [low, high], "reverse": sign < 0, "clamp": True}
    legend = {"orient": "top", "direction": "horizontal", "gradientLength": 130, "format": ".3~g"}
    legend |= {"gradientThickness": 8, "tickCount": 3}
    layers = [layer("rect", color=amount("value", scale=scale, legend=legend))]
    if size <= 16:
        largest = max(abs(low), abs(high))
        digits = next((form for limit, form in _DIGITS if largest < limit), ".2~s")
        is_dark = f"{sign} * (datum.value - ({(low + high) / 2 + sign * (high - low) / 10})) > 0"
        ink = {"condition": {"test": is_dark, "value": "white"}, "value": "black"}
        mark = {"type": "text", "fontSize": 10}
        layers.append(layer(mark, text=amount("value", format=digits), color=ink))
    axis = {"domain": False, "ticks": False, "labelOverlap": step < 11, "labelSeparation": 2}
    return {
        "title": title,
        "data": values(rows),
        "width": {"step": step},
        "height": {"step": step},
        "encoding": {
            "y": category("row", axis=axis),
            "x": category("column", axis={**axis, "labelAngle": -45 if size <= 16 else -90}),
        },
        "layer": layers,
    }


def distributions(samples: Mapping[str, Floats], title: str) -> Spec:
    """Histograms on one axis or, for many spaces, their quantiles."""
    if len(samples) > 12:
        return _quantiles(samples, title)
    ends = np.array([np.percentile(sample, [0.5, 99.5]) for sample in samples.values()])
    edges = np.histogram_bin_edges([], _BINS, (ends.min(), max(ends.max(), ends.min() + 1e-6)))
    rows = [
        {"panel": name, "from": low, "to": high, "share": count / len(sample)}
        for name, sample in samples.items()
        for low, high, count in zip(
            edges[:-1], edges[1:], np.histogram(sample, edges)[0], strict=True
        )
    ]
    x, y = amount("from", title, bin="binned"), amount("share", "share", axis={"format": "%"})
    bars = layer({"type": "bar", "binSpacing": 0}, x=x, x2={"field": "to"}, y=y)
    return facets(rows, {"width": 250, "height": 90, **bars}, columns=3, free="y")


def _quantiles(samples: Mapping[str, Floats], title: str) -> Spec:
    marks = {"low": 5, "q1": 25, "value": 50, "q3": 75, "high": 95}
    rows = [
        {"name": name, **dict(zip(marks, np.percentile(sample, [*marks.values()]), strict=True))}
        for name, sample in samples.items()
    ]
    title += " (median, quartiles, 5% to 95%)"
    mark = {"type": "bar", "size": 9, "opacity": 0.35}
    box = layer(mark, x=amount("q1", title), x2={"field": "q3"})
    size = {"width": 560, "height": rows_high(len(rows))}
    return {"data": values(rows), **size, **intervals(title, box)}
