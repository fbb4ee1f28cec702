"""One-call functions for the geometry of graphs. Each runs the same steps as its job.

A source is a NetworkX graph, a symmetric SciPy sparse array of lengths, an array or a file. From
vectors or a matrix, the neighbour graph is built first. `length` names the edge attribute of a
NetworkX graph that holds its lengths.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from embedgeom.api import options as typed
from embedgeom.api.keywords import spelled_out
from embedgeom.api.one_call import Measurement, measure
from embedgeom.jobs import registry
from embedgeom.jobs.graphs.ricci import RicciSettings

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

_ALPHA = RicciSettings.model_fields["alpha"].default
_AS_GRAPH = {"kind": "graph"}


@spelled_out()
def neighbor_graph(x: Any, **options: Unpack[typed.GraphOptions]) -> "nx.Graph[Any]":
    """The neighbour graph, in NetworkX. Nodes are ids or row numbers, and edges have a `length`.

    Exploring Geometric Representational Alignment through Ollivier Ricci Curvature and Ricci Flow.

    >>> list(neighbor_graph([0, 1, 3], k_max=1, normalize="none", lengths="distance").edges.data())
    [(0, 1, {'length': 1.0}), (1, 2, {'length': 2.0})]
    """
    return _as_networkx(_with_own_nodes(measure("graph", {"x": x}, options), x))


@spelled_out(**_AS_GRAPH)
def ollivier_ricci(
    graph: Any,
    alpha: float = _ALPHA,
    length: str | None = None,
    **options: Unpack[typed.GraphOptions],
) -> "pd.DataFrame":
    """Each edge's exact curvature, in the columns `source`, `target` and `ricci`.

    `length` names an edge attribute of a NetworkX graph; without it every length is 1. A node
    keeps `alpha` of its mass. Directions and loops are ignored.

    Ollivier (2007), Ricci Curvature of Metric Spaces.

    >>> import networkx as nx
    >>> ollivier_ricci(nx.complete_graph(3))
       source  target  ricci
    0       0       1   0.75
    1       0       2   0.75
    2       1       2   0.75
    """
    routed = by_job("ricci", {**_AS_GRAPH, "alpha": alpha, **options}, length)
    return _with_own_nodes(measure("ricci", {"graph": graph}, routed), graph).tables["edges"]


@spelled_out()
def ricci_flow(
    x: Any, length: str | None = None, **options: Unpack[typed.FlowOptions]
) -> "nx.Graph[Any]":
    """The communities of a graph, or of a space's neighbour graph.

    Returns a NetworkX graph whose nodes have a `community`, and whose edges have a `flow_length`.
    Its `graph` dict holds `n_communities`, `modularity` and the other measures, and the table
    `communities`.

    Ni and others (2019), Community Detection on Networks with Ricci Flow.

    >>> import networkx as nx
    >>> flowed = ricci_flow(nx.barbell_graph(4, 0))
    >>> [flowed.nodes[node]["community"] for node in range(8)], flowed.graph["n_communities"]
    ([0, 0, 0, 0, 1, 1, 1, 1], 2)
    """
    found = measure("flow", {"x": x}, by_job("flow", options, length))
    return _as_networkx(_with_own_nodes(found, x))


@spelled_out()
def features(
    x: Any, length: str | None = None, **options: Unpack[typed.FeaturesOptions]
) -> "pd.DataFrame":
    """Which features differ between communities, strongest first: `f`, `p`, `q` and `selected`.

    The features are the numeric columns of `items`, or a NetworkX graph's node attributes.

    Exploring Geometric Representational Alignment through Ollivier Ricci Curvature and Ricci Flow.

    >>> import networkx as nx
    >>> graph = nx.barbell_graph(4, 0)
    >>> nx.set_node_attributes(graph, dict(enumerate([20, 22, 21, 23, 60, 62, 61, 63])), "age")
    >>> nx.set_node_attributes(graph, dict(enumerate([1, 2, 3, 4, 1, 2, 3, 5])), "seat")
    >>> features(graph)[["feature", "selected"]]
      feature  selected
    0     age      True
    1    seat     False
    """
    return measure("features", {"x": x}, by_job("features", options, length)).tables["features"]


@spelled_out()
def heat(
    x: Any, y: Any, length: str | None = None, **options: Unpack[typed.HeatOptions]
) -> Measurement:
    """How differently heat spreads over two graphs: `heat`, `heat_time` and `heat_se`.

    Hammond and others (2013), Graph Diffusion Distance.

    >>> import networkx as nx
    >>> ring, path, star = nx.cycle_graph(8), nx.path_graph(8), nx.star_graph(7)
    >>> heat(ring, path).heat < heat(ring, star).heat
    True
    """
    return measure("heat", {"x": x, "y": y}, by_job("heat", options, length))


@spelled_out()
def rsa(
    x: Any, y: Any, length: str | None = None, **options: Unpack[typed.RsaOptions]
) -> Measurement:
    """How well two spaces' distances correlate: representational similarity analysis.

    Gives `rsa_direct`, `rsa_geodesic` and `rsa_curvature`, each with its `_se`.

    Kriegeskorte and others (2008), Representational Similarity Analysis.

    >>> x = np.random.default_rng(0).normal(size=(60, 4))
    >>> round(rsa(x, -x, method="spearman").rsa_direct, 6)
    1.0
    """
    return measure("rsa", {"x": x, "y": y}, by_job("rsa", options, length))


@spelled_out()
def agreement(
    x: Any, y: Any, length: str | None = None, **options: Unpack[typed.AgreementOptions]
) -> Measurement:
    """How far two graphs agree in their curvature and their communities.

    Gives `curvature_kl`, `node_curvature_r`, `community_ari` and, with features, `shared_features`.

    Exploring Geometric Representational Alignment through Ollivier Ricci Curvature and Ricci Flow.

    >>> import networkx as nx
    >>> agreement(nx.barbell_graph(4, 0), nx.ring_of_cliques(2, 4)).community_ari
    1.0
    """
    return measure("agreement", {"x": x, "y": y}, by_job("agreement", options, length))


def by_job(job: str, options: Mapping[str, Any], length: str | None) -> dict[str, Any]:
    """The options, with the settings of earlier jobs moved into those jobs' tables."""
    routed: dict[str, Any] = {"key": length, "unnamed_values": "length", **options}
    for other in {"graph", "ricci", "flow", "features"} - {job}:
        if names := registry.jobs()[other].settings.model_fields.keys() & routed.keys():
            routed[other] = {**routed.get(other, {}), **{name: routed.pop(name) for name in names}}
    return routed


def _with_own_nodes(found: Measurement, source: Any) -> Measurement:
    """For a NetworkX graph, its own nodes in place of their text ids, and in its own order."""
    if not hasattr(source, "adj"):
        return found
    import pandas as pd

    nodes = pd.Series(list(source))
    ids = pd.Index([str(node) for node in source])
    tables = dict(found.tables)
    edges = tables["edges"]
    ends = [ids.get_indexer(pd.Index(edges[end])) for end in ("source", "target")]
    first, second = np.sort(ends, axis=0)
    named = edges.assign(source=nodes.array[first], target=nodes.array[second])
    tables["edges"] = named.iloc[np.lexsort((second, first))].reset_index(drop=True)
    # `items` may add lone nodes, which keep their ids.
    own = dict(zip(ids, source, strict=True))
    items = [own.get(item, item) for item in tables["points"]["item"]]
    tables["points"] = tables["points"].assign(item=pd.Series(items, dtype=object))
    return Measurement(found.values, tables)


def _as_networkx(found: Measurement) -> "nx.Graph[Any]":
    import networkx as nx

    tables = dict(found.tables)
    network: nx.Graph[Any] = nx.Graph()
    points, edges = tables.pop("points"), tables.pop("edges")
    network.add_nodes_from(_with_attributes(points, "item"))
    # `add_edges_from` would copy each dict, and check both nodes again.
    adjacent = vars(network)["_adj"]
    for source, target, attributes in _with_attributes(edges, "source", "target"):
        adjacent[source][target] = adjacent[target][source] = attributes
    network.graph.update(found.values, **tables)
    return network


def _with_attributes(table: "pd.DataFrame", *keys: str) -> Iterator[tuple[Any, ...]]:
    """Each row's keys, followed by a dict of its other cells."""
    attributes: list[dict[str, Any]] = [{} for _ in range(len(table))]
    for name in table.columns.drop(list(keys)):
        for own, value in zip(attributes, table[name].tolist(), strict=True):
            own[name] = value
    return zip(*(table[key].tolist() for key in keys), attributes, strict=True)
