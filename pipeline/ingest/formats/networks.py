"""NetworkX graphs, and the files that it writes: GML, GraphML and its own edge lists."""

import re
from typing import Any

import numpy as np

from embedgeom.ingest.contents import Network, Request
from embedgeom.ingest.paths import open_binary
from embedgeom.schemas.errors import InputError


def read_gml(request: Request) -> Network:
    import networkx as nx

    with open_binary(request.url, compression="infer") as file:
        text = file.read().decode("utf-8-sig")
    # NetworkX refuses a repeated edge unless the file declares that it may have some.
    text = re.sub(r"\bmultigraph\s+\d", "", text, count=1)
    text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", text, count=1)
    graph = nx.parse_gml(text, label=None)
    # In GML, `label` is a node's name and not its class.
    names = {node: data.pop("label", None) for node, data in graph.nodes(data=True)}
    if None not in names.values() and len({*map(str, names.values())}) == len(names):
        graph = nx.relabel_nodes(graph, names)
    return from_networkx(graph, request)


def read_graphml(request: Request) -> Network:
    import networkx as nx

    with open_binary(request.url, compression="infer") as file:
        return from_networkx(nx.read_graphml(file), request)


def read_edgelist(request: Request, delimiter: str) -> Network:
    """Lines that end in a dictionary of attributes, which is parsed and never run."""
    import networkx as nx

    with open_binary(request.url, compression="infer") as file:
        lines = file.read().decode("utf-8-sig").splitlines()
    edges = (line for line in lines if not line.startswith("# "))
    separator = None if delimiter == " " else delimiter
    graph = nx.parse_edgelist(edges, comments=None, delimiter=separator, create_using=nx.MultiGraph)
    return from_networkx(graph, request)


def from_networkx(graph: Any, request: Request) -> Network:
    """Nodes become text ids, and their attributes the columns of an items file."""
    import pandas as pd

    nodes: dict[str, Any] = {}
    for node in graph:
        if (other := nodes.setdefault(str(node), node)) is not node:
            raise InputError(
                f"{request.origin} has the nodes {other!r} and {node!r}, which are both "
                f"{str(node)!r} as text. Rename one, with networkx.relabel_nodes."
            )
    position = {node: at for at, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    ends = np.array([(position[a], position[b]) for a, b, _ in edges], np.int64).reshape(-1, 2)
    attributes = pd.DataFrame([data for _, data in graph.nodes(data=True)], range(len(nodes)))
    about = attributes.rename(columns=str).assign(item=list(nodes))
    return Network(ends, np.ones(len(edges)), len(nodes), about, [data for _, _, data in edges])
