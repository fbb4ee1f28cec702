"""Single items: on a map of any space, and compared between the spaces of any pair.

The page holds a sample of each space, and joins two of them when a pair is chosen. So its size
grows with the spaces, and not with the pairs or the rows.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedgeom.report import charts
from embedgeom.report.blocks import Explorer, Figure, Spec, meaning
from embedgeom.report.charts import amount, category, layer, spread
from embedgeom.report.data import Data, Key, Row, once
from embedgeom.report.names import shortened
from embedgeom.schemas.tables import POINTS

_ITEMS, _ITEMS_IN_ALL = 500, 60_000
_EXTREMES = 10
# In a larger study, the units that differ most are sought only within the samples.
_SEARCHED_PAIRS, _SEARCHED_ITEMS = 200, 5_000_000
_MOST_STILLS = 6
_PREFERRED = ("ricci", "mean_curvature", "average_precision", "id_mle", "outlier")
_CLASSES = ("label", "community")
_PALETTE = (
    *("#4c78a8", "#f58518", "#e45756", "#72b7b2", "#54a24b"),
    *("#eeca3b", "#b279a2", "#ff9da6", "#9d755d", "#222222"),
)

type Columns = dict[str, list[Any]]


def maps(data: Data) -> Iterator[Explorer]:
    if not (places := _places(data)):
        return
    samples = _samples(data)
    spaces = [
        {"name": data.name(row), "label": data.label(row), "n": row["n_items"]}
        | {"items": samples[key], "is_graph": not _is_projected(data, key)}
        | {"places": {name: charts.rounded(each) for name, each in places[key].items()}}
        for key, row in data.spaces.items()
        if key in places and key in samples
    ]
    contents = {
        "spaces": spaces,
        "charts": {"classes": charts.finished(_map()), "amounts": charts.finished(_map(False))},
        "classes": _CLASSES,
        "palette": _PALETTE,
        "meanings": _meanings(data),
    }
    title = "Map of each space"
    caption = "A flat map loses much: items that look near may not be."

    def stills() -> list[Figure]:
        panels = [_still_map(space) for space in spaces[:_MOST_STILLS]]
        return [Figure("maps", title, caption, charts.panels(panels, 3))]

    if spaces:
        yield Explorer("map", title, caption, contents, stills)


def comparison(data: Data) -> Iterator[Explorer]:
    if not (column := _compared_column(data)):
        return
    items, labels = _samples(data), _searched(data)[1]
    keys = [key for key in data.spaces if key in items]
    position = {key: at for at, key in enumerate(keys)}
    pairs = _pairs(data, position)
    spaces = [
        {"name": data.name(data.spaces[key]), "label": data.label(data.spaces[key])}
        | {"items": items[key], "labels": labels.get(key)}
        for key in keys
    ]
    x, y = spread("first"), spread("second")
    dots = layer({"type": "point", "size": 26}, x=x, y=y, color=category("ink", scale=None))
    dots["encoding"]["tooltip"] = [
        category("unit", "unit"),
        *(amount(s, s) for s in ("first", "second")),
    ]
    contents = {
        "spaces": spaces,
        "pairs": pairs,
        "column": column,
        "extremes": _EXTREMES,
        "is_searched": _is_searched(data),
        "classes": _CLASSES,
        "inks": [charts.ORANGE, charts.BLUE],
        "chart": charts.finished({"width": 380, "height": 300, **dots}),
        "meanings": _meanings(data),
    }
    caption = "A measure of each unit, in the two spaces of a pair. The orange ones differ most."
    if pairs:
        yield Explorer("items", "The items behind a pair", caption, contents)


def _pairs(data: Data, position: dict[Key, int]) -> list[list[int]]:
    """Each pair's two spaces, whether its units are labels, and how many there are."""
    return [
        [position[a], position[b], int(pair["matched_on"] == "label"), pair["n_units"]]
        for pair in data.pairs
        for a, b in [_keys(pair)]
        if pair["n_units"] and a in position and b in position
    ]


def _keys(pair: Row) -> tuple[Key, Key]:
    return (pair["dataset"], pair["space_a"]), (pair["dataset"], pair["space_b"])


@once
def _columns(data: Data) -> list[str]:
    """The columns of `points` that hold something, but for its keys."""
    if "points" not in data.results.tables:
        return []
    columns = data.results.columns("points")
    return [name for name, is_filled in columns.items() if is_filled and name not in POINTS.keys]


def _meanings(data: Data) -> dict[str, str]:
    return {name: meaning("points", name) for name in ("item", *_columns(data))}


def _compared_column(data: Data) -> str | None:
    numbers = [name for name in _columns(data) if name not in _CLASSES]
    choices = [*(name for name in _PREFERRED if name in numbers), *numbers]
    return choices[0] if choices and data.pairs else None


def _is_searched(data: Data) -> bool:
    n_items = sum(row["n_items"] for row in data.spaces.values())
    return len(data.pairs) <= _SEARCHED_PAIRS and n_items <= _SEARCHED_ITEMS


def _sample_size(data: Data) -> int:
    return max(min(_ITEMS, _ITEMS_IN_ALL // max(len(data.spaces), 1)), 50)


def _spaced(count: int, most: int) -> Any:
    """Evenly spaced positions, so that spaces with the same items keep the same ones."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _whole(data: Data, table: str, columns: Sequence[str]) -> dict[Key, pa.Table]:
    parts = defaultdict(list)
    for key, batch in data.stream(table, columns):
        parts[key].append(batch.select(columns))
    return {key: pa.Table.from_batches(batches) for key, batches in parts.items()}


@once
def _projections(data: Data) -> dict[Key, pa.Table]:
    return _whole(data, "sketch_map", ["item", "x", "y"])


def _is_projected(data: Data, key: Key) -> bool:
    return key in _projections(data)


@once
def _places(data: Data) -> dict[Key, Columns]:
    """A graph has no projection, and nor have older results. Their drawings stand in."""
    tables = _whole(data, "sketch_nodes", ["item", "x", "y"]) | _projections(data)
    most = _sample_size(data)
    return {key: t.take(_spaced(len(t), most)).to_pydict() for key, t in tables.items()}


@once
def _searched(data: Data) -> tuple[dict[Key, set[str]], dict[Key, Columns]]:
    """The items that pairs need of each space; and its labels' means, if pairs match by label."""
    wanted: dict[Key, set[str]] = defaultdict(set)
    if not (column := _compared_column(data)):
        return wanted, {}
    numbers = [name for name in _columns(data) if name not in _CLASSES]
    by_label = {key for pair in data.pairs if pair["matched_on"] == "label" for key in _keys(pair)}
    means = _label_means(data, by_label, numbers) if by_label else {}
    most, labels = _sample_size(data), defaultdict[Key, set[str]](set)
    for key, table in means.items():
        labels[key].update(table["item"].take(_spaced(len(table), most)).to_pylist())
    if _is_searched(data):
        is_by_item = any(pair["matched_on"] in ("item", "row") for pair in data.pairs)
        items = _whole(data, "points", ["item", column]) if is_by_item else {}
        for pair in data.pairs:
            tables, chosen = (means, labels) if pair["matched_on"] == "label" else (items, wanted)
            a, b = _keys(pair)
            if pair["n_units"] and a in tables and b in tables:
                units = _telling_units(tables[a], tables[b], column, most // 2)
                chosen[a].update(units)
                chosen[b].update(units)
    return wanted, {key: _among(table, labels[key]) for key, table in means.items()}


def _label_means(data: Data, keys: set[Key], numbers: list[str]) -> dict[Key, pa.Table]:
    """With the label as `item`, in order."""
    sums = [(name, how) for name in numbers for how in ("sum", "count")]
    parts = defaultdict(list)
    for key, batch in data.stream("points", ["label", *numbers]):
        if key in keys:
            parts[key].append(pa.table(batch).group_by("label", use_threads=False).aggregate(sums))
    means = {}
    for key, tables in parts.items():
        again = [(f"{name}_{how}", "sum") for name, how in sums]
        total = pa.concat_tables(tables).group_by("label", use_threads=False).aggregate(again)
        total = total.filter(total["label"].is_valid()).sort_by("label")
        columns = {
            name: pc.divide(total[f"{name}_sum_sum"].cast("float64"), total[f"{name}_count_sum"])
            for name in numbers
        }
        means[key] = pa.table({"item": total["label"], **columns})
    return means


def _telling_units(a: pa.Table, b: pa.Table, column: str, count: int) -> list[str]:
    """Of all that two spaces share: those that differ most, and an even sample."""
    second = b[column]
    if not a["item"].equals(b["item"]):
        second = second.take(pc.index_in(a["item"], b["item"]))
    gaps = np.abs(second.to_numpy() - a[column].to_numpy())
    known = np.flatnonzero(~np.isnan(gaps))
    largest = np.argpartition(-gaps[known], min(_EXTREMES, len(known)) - 1)[:_EXTREMES]
    units: list[str] = a["item"].take(known[np.r_[largest, _spaced(len(known), count)]]).to_pylist()
    return units


def _among(table: pa.Table, items: set[str]) -> Columns:
    kept = table.filter(pc.is_in(table["item"], pa.array(items, pa.string())))
    return {
        name: charts.rounded(kept[name].to_pylist())
        for name in kept.column_names
        if kept[name].null_count < len(kept) or name == "item"
    }


@once
def _samples(data: Data) -> dict[Key, Columns]:
    """The rows of `points` that a map or a pair needs."""
    places, searched = _places(data), _searched(data)[0]
    columns, parts = ["item", *_columns(data)], defaultdict(list)
    wanted = {key: {*places.get(key, {}).get("item", ()), *searched[key]} for key in data.spaces}
    for key, batch in data.stream("points", columns):
        if key not in places:
            count = -(-_sample_size(data) * len(batch) // data.spaces[key]["n_items"])
            wanted[key].update(batch["item"].take(_spaced(len(batch), count)).to_pylist())
        is_wanted = pc.is_in(batch["item"], pa.array(wanted[key], pa.string()))
        parts[key].append(batch.select(columns).filter(is_wanted))
    found = {key: _among(pa.Table.from_batches(each), wanted[key]) for key, each in parts.items()}
    return {key: {"item": each["item"]} for key, each in places.items()} | found


def _map(has_classes: bool = True) -> Spec:
    place = {side: amount(side, axis=None, scale={"domain": [-1.05, 1.05]}) for side in "xy"}
    colour = category("value") if has_classes else amount("value", scale={"scheme": "viridis"})
    tips = [category("item", "item"), category("shown", "value")]
    dots = layer({"type": "point", "size": 28, "opacity": 0.8}, **place, color=colour)
    dots["encoding"]["tooltip"] = tips
    return {"width": 400, "height": 400, "view": {"stroke": "#d9dee4"}, **dots}


def _still_map(space: Row) -> Spec:
    """Coloured by its commonest labels or, without any, its communities."""
    places, items = space["places"], space["items"]
    by = next((name for name in _CLASSES if name in items), None)
    classes = dict(zip(items["item"], items[by], strict=True)) if by else {}
    counts = Counter(str(classes[item]) for item in places["item"] if classes.get(item) is not None)
    short = shortened(sorted(name for name, _ in counts.most_common(len(_PALETTE))))
    points = np.array([places["x"], places["y"]])
    points -= (points.max(axis=1) + points.min(axis=1))[:, None] / 2
    points /= np.abs(points).max() or 1
    rows = [
        {"x": x, "y": y, "value": short.get(str(classes.get(item)), "(other)")}
        for item, x, y in zip(places["item"], *points.tolist(), strict=True)
    ]
    spec: Spec = _map() | {"width": 240, "height": 240, "title": charts.plain(space["label"])}
    names = [*map(charts.plain, short.values()), "(other)"]
    scale = {"domain": names, "range": [*_PALETTE[: len(short)], "#c5cbd2"]}
    spec["encoding"]["color"] = category("value", by, scale=scale, **{} if by else {"legend": None})
    return {"data": charts.values(rows), **spec}
