"""Pictures of single spaces: their distance matrices, and their graphs."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from embedgeom.jobs.kernels.types import Floats
from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure, Spec, first_of
from embedgeom.report.charts import amount, category, layer
from embedgeom.report.data import Data, Key, Row, filled, having
from embedgeom.report.evidence.images import galleries

_MOST_SPACES = 6
_DISTANCES = ("direct", "geodesic", "curvature")
# Five and three have no common factor, so cycling through both gives fifteen symbols.
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross")
_FILLS = ("#222222", "#ffffff", "#f2c230")


def blocks(data: Data) -> Iterator[Block]:
    if "sketch_nodes" not in data.results.tables:
        return
    with_graphs = [key for key, row in data.spaces.items() if row["ricci_mean"] is not None]
    keys = with_graphs[:_MOST_SPACES]
    left_out = first_of(len(keys), len(with_graphs), "spaces")
    if graphs := [graph for key in keys for graph in _graph(data, key)]:
        caption = (
            "Red edges are bridges, with negative curvature, and blue ones lie inside clusters. "
            "Symbols mark the largest communities. In a graph too large to draw, each node stands "
            f"for the items nearest to it.{left_out}"
        )
        spec = {"concat": graphs, "columns": 3, "spacing": 24}
        yield Figure("graphs", "Graphs by curvature and community", caption, spec)
    yield from galleries(data, keys)
    if matrices := list(_matrices(data, keys)):
        caption = (
            "A sample of items, in one order wherever spaces share them: their own distances, "
            "shortest paths, and paths weighted by curvature. Darker is more alike: each matrix "
            f"runs between its own extremes. White cells have no path.{left_out}"
        )
        spec = {"concat": matrices, "columns": 2, "spacing": 30}
        yield Figure("distance_matrices", "Distance matrices", caption, spec)


def _graph(data: Data, key: Key) -> Iterator[Spec]:
    import pyarrow.compute as pc

    nodes = data.of_space("sketch_nodes", key, ["item", "x", "y"])
    if not len(nodes):
        return
    points = data.points(key, ["community"])
    communities = points["community"].take(pc.index_in(nodes["item"], points["item"])).to_pylist()
    common = Counter(communities).most_common(len(_SHAPES) * len(_FILLS))
    marks = {
        community: {"shape": _SHAPES[rank % len(_SHAPES)], "fill": _FILLS[rank % len(_FILLS)]}
        for rank, (community, _) in enumerate(common)
    }
    other = {"shape": "circle", "fill": charts.GREY}
    placed = {
        node["item"]: {**node, "community": community, **marks.get(community, other)}
        for node, community in zip(nodes.to_pylist(), communities, strict=True)
    }
    links = [
        {"x": a["x"], "y": a["y"], "x2": b["x"], "y2": b["y"], "ricci": edge["ricci"]}
        for edge in data.of_space("sketch_edges", key).to_pylist()
        for a, b in [(placed[edge["source"]], placed[edge["target"]])]
    ]
    place = {side: amount(side, axis=None, scale={"domain": [-0.03, 1.03]}) for side in "xy"}
    colours = {"range": ["#c4291c", "#d5d5d5", "#1f5fa8"], "domain": [-0.4, 0, 0.4], "clamp": True}
    edges = layer(
        {"type": "rule", "strokeWidth": 0.8, "tooltip": None, "aria": False},
        **place,
        x2={"field": "x2"},
        y2={"field": "y2"},
        color=amount("ricci", "curvature", scale={**colours, "interpolate": "rgb"}),
    )
    symbols = layer(
        {"type": "point", "size": 36, "stroke": "#222222", "strokeWidth": 0.6, "opacity": 1},
        **place,
        **{name: category(name, scale=None) for name in ("shape", "fill")},
    )
    symbols["encoding"]["tooltip"] = [category(name, name) for name in ("item", "community")]
    space = data.spaces[key]
    summary = "" if space["modularity"] is None else f"modularity {space['modularity']:.2f}"
    yield {
        "title": {"text": charts.plain(data.label(space)), "subtitle": summary},
        "width": 270,
        "height": 270,
        "layer": [
            {"data": charts.values(links), **edges},
            {"data": charts.values([*placed.values()]), **symbols},
        ],
    }


def _matrices(data: Data, keys: list[Key]) -> Iterator[Spec]:
    orders: dict[tuple[str, ...], list[int]] = {}
    for key in keys:
        rows = data.of_space("sketch_distances", key).to_pylist()
        if not (kinds := filled(rows, _DISTANCES)):
            continue
        items = tuple(dict.fromkeys(row[side] for row in rows for side in ("item_a", "item_b")))
        tables = [_square(rows, items, kind) for kind in kinds]
        order = orders.setdefault(items, _chain(tables[0]))
        cells = [
            {"panel": kind, "shade": _shades(table[np.ix_(order, order)])}
            for kind, table in zip(kinds, tables, strict=True)
        ]
        # One list a matrix is a tenth the size of one record a cell.
        unpack = [
            {"flatten": ["shade"]},
            {"window": [{"op": "row_number", "as": "cell"}], "groupby": ["panel"]},
            {"calculate": f"floor((datum.cell - 1) / {len(items)})", "as": "row"},
            {"calculate": f"(datum.cell - 1) % {len(items)}", "as": "column"},
        ]
        place = {
            axis: {"field": field, "type": "ordinal", "axis": None}
            for axis, field in (("x", "column"), ("y", "row"))
        }
        colour = amount("shade", scale={**charts.PALE_TO_DARK, "domain": [99, 0]}, legend=None)
        squares = layer({"type": "rect", "tooltip": None, "aria": False}, **place, color=colour)
        side = len(items) * max(1, 140 // len(items))
        spec = charts.facets(cells, {"width": side, "height": side, **squares}, 3)
        spec["facet"]["header"] = {"labelFontWeight": "normal", "labelPadding": 3}
        title = {"text": charts.plain(data.label(data.spaces[key])), "anchor": "start"}
        yield {**spec, "transform": unpack, "spacing": 8, "title": title}


def _square(rows: list[Row], items: tuple[str, ...], kind: str) -> Floats:
    position = {item: at for at, item in enumerate(items)}
    table = np.full((len(items), len(items)), np.inf)
    for row in having(rows, kind):
        a, b = position[row["item_a"]], position[row["item_b"]]
        table[a, b] = table[b, a] = row[kind]
    return table


def _chain(table: Floats) -> list[int]:
    """An order that puts near items together: each is the nearest to the last few before it."""
    order, left = [0], list(range(1, len(table)))
    while left:
        order.append(left.pop(int(table[order[-3:]][:, left].sum(axis=0).argmin())))
    return order


def _shades(table: Floats) -> list[int | None]:
    known = table[np.isfinite(table)]
    shades = 99 * (table - known.min()) / (np.ptp(known) or 1)
    np.fill_diagonal(shades, 0)
    return [int(shade) if shade < 100 else None for shade in shades.ravel().tolist()]
