"""Curvature and communities on the graphs."""

from collections.abc import Iterator

from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure, first_of, grid
from embedgeom.report.charts import amount, category, layer
from embedgeom.report.data import Data
from embedgeom.report.evidence import drawings
from embedgeom.report.evidence.spaces import distribution
from embedgeom.report.names import shortened

_STRUCTURE = (
    *("n_edges", "ricci_mean", "n_communities", "conductance", "internal_edge_density"),
    *("modularity", "modularity_density", "embeddedness", "shared_neighbors"),
)
_MOST_FEATURES = 40


def blocks(data: Data) -> Iterator[Block]:
    yield from drawings.blocks(data)
    caption = "An item's curvature is the mean over its edges."
    nodes, edges = data.point_samples["ricci"], data.edge_samples["ricci"]
    yield from distribution(data, nodes, "node_curvature", "Curvature of the nodes", caption)
    caption = "Ollivier-Ricci curvature is positive inside clusters and negative on bridges."
    yield from distribution(data, edges, "edge_curvature", "Curvature of the edges", caption)
    yield from _features(data)
    caption = "The measures of communities are means over them, except for the two modularities."
    yield from grid(data, "spaces", "Structure of each graph", caption, _STRUCTURE)


def _features(data: Data) -> Iterator[Figure]:
    selected = [row for row in data.rows("features") if row["selected"]]
    if not selected:
        return
    names = [row["feature"] for row in selected]
    ranked = sorted(dict.fromkeys(names), key=lambda name: -names.count(name))
    shown = ranked[:_MOST_FEATURES]
    short = shortened(shown)
    rows = [
        {"feature": short[name], "space": data.label(row), "f": row["f"]}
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
