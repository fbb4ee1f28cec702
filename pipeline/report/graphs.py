"""Curvature and communities on the graphs, and where two graphs disagree."""

from collections.abc import Iterator

import numpy as np

from embedgeom.report import charts, drawings
from embedgeom.report.blocks import Block, Figure, first_of, grid
from embedgeom.report.charts import amount, category, layer, spread
from embedgeom.report.data import Data, Row
from embedgeom.report.spaces import distribution

_STRUCTURE = (
    *("n_edges", "ricci_mean", "n_communities", "conductance", "internal_edge_density"),
    *("modularity", "modularity_density", "embeddedness"),
)
_AGREEMENT = (
    *("rsa_direct", "rsa_geodesic", "rsa_curvature", "heat", "curvature_kl"),
    *("curvature_kl_reverse", "node_curvature_r", "community_ari", "shared_features"),
)
_MOST_PAIRS = 3
_MOST_FEATURES = 40
_DRAWN_ITEMS = 400
_LISTED_ITEMS = 8


def blocks(data: Data) -> Iterator[Block]:
    yield from drawings.blocks(data)
    caption = "An item's curvature is the mean over its edges."
    nodes, edges = data.point_samples["ricci"], data.edge_samples["ricci"]
    yield from distribution(data, nodes, "node_curvature", "Curvature of the nodes", caption)
    caption = "Ollivier-Ricci curvature is positive inside clusters and negative on bridges."
    yield from distribution(data, edges, "edge_curvature", "Curvature of the edges", caption)
    yield from _differences(data)
    yield from _features(data)
    caption = "The measures of communities are means over them, except for the two modularities."
    yield from grid("Structure of each graph", caption, data.rows("spaces"), _STRUCTURE, data.name)
    caption = "rsa correlates distances: direct, along the graphs, and weighted by curvature."
    yield from grid("Agreement of each pair", caption, data.pairs, _AGREEMENT, data.name)


def _differences(data: Data) -> Iterator[Block]:
    column = "ricci" if data.point_samples["ricci"] else "mean_curvature"
    pairs = [
        pair
        for pair in data.pairs
        if pair["matched_on"] in ("item", "row")
        and all(
            (pair["dataset"], pair[side]) in data.point_samples[column]
            for side in ("space_a", "space_b")
        )
    ]
    plots, listed = [], []
    for pair in pairs[:_MOST_PAIRS]:
        if rows := _compared(data, pair, column):
            listed += rows[:_LISTED_ITEMS]
            x, y = spread("first", pair["space_a"]), spread("second", pair["space_b"])
            dots = layer({"type": "point", "size": 22}, x=x, y=y, color=category("ink", scale=None))
            dots["encoding"]["tooltip"] = [category("item", "item"), x, y]
            drawn = [
                {name: row[name] for name in ("item", "first", "second")}
                | {"ink": charts.ORANGE if rank < _LISTED_ITEMS else charts.BLUE}
                for rank, row in enumerate(rows)
            ]
            plots.append({"data": charts.values(drawn[::-1]), "width": 240, "height": 220, **dots})
    if plots:
        left_out = first_of(_MOST_PAIRS, len(pairs), "pairs")
        caption = f"Each item's {column} in two spaces. The orange ones differ most.{left_out}"
        yield Figure("item_curvature", "Curvature item by item", caption, charts.panels(plots, 3))
        columns = ["item", "label", "first", "second", "difference"]
        title = "Items whose curvature differs most"
        yield from grid(title, f"Their {column} in each space.", listed, columns, data.name)


def _compared(data: Data, pair: Row, column: str) -> list[Row]:
    """The items that differ most, followed by a sample of the others."""
    import pyarrow.compute as pc

    a, b = (data.points((pair["dataset"], pair[side])) for side in ("space_a", "space_b"))
    second = b[column]
    if pair["matched_on"] == "item" or len(a) != len(b):
        second = second.take(pc.index_in(a["item"], b["item"]))
    both = a.select(["item", "label"]).append_column("first", a[column])
    both = both.append_column("second", second)
    both = both.append_column("difference", pc.subtract(second, a[column]))
    both = both.filter(both["difference"].is_valid())
    order = np.argsort(-np.abs(both["difference"].to_numpy()), kind="stable")
    others = np.random.default_rng(0).permutation(order[_LISTED_ITEMS:])[:_DRAWN_ITEMS]
    names = {name: pair[name] for name in ("dataset", "space_a", "space_b")}
    return [names | row for row in both.take(np.r_[order[:_LISTED_ITEMS], others]).to_pylist()]


def _features(data: Data) -> Iterator[Figure]:
    selected = [row for row in data.rows("features") if row["selected"]]
    if not selected:
        return
    names = [row["feature"] for row in selected]
    ranked = sorted(dict.fromkeys(names), key=lambda name: -names.count(name))
    shown = ranked[:_MOST_FEATURES]
    rows = [
        {"feature": name, "space": data.name(row), "f": row["f"]}
        for name in shown
        for row in selected
        if row["feature"] == name
    ]
    x = category("space", axis={"labelAngle": -45, "grid": True})
    dots = layer({"type": "point", "size": 110}, x=x, y=category("feature", axis={"grid": True}))
    dots["encoding"]["tooltip"] = [amount("f", "F")]
    width = {"step": 40 if len(data.spaces) <= 12 else 18}
    spec = {"data": charts.values(rows), "width": width, "height": {"step": 18}, **dots}
    caption = "A dot marks a feature that differs between a space's communities. Most shared first."
    caption += first_of(len(shown), len(ranked), "features")
    yield Figure("features", "Features that separate the communities", caption, spec)
