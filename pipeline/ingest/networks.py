"""Graphs that are not tables: NetworkX, GML, GraphML and adjacency matrices."""

import re
from typing import Any

import numpy as np

from embedgeom.ingest.contents import Network, Request
from embedgeom.ingest.paths import open_binary
from embedgeom.schemas.errors import InputError, suggestion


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
    lengths = np.array([_length(edge, request) for edge in edges], np.float64)
    attributes = pd.DataFrame([data for _, data in graph.nodes(data=True)], range(len(nodes)))
    about = attributes.rename(columns=str).assign(item=list(nodes))
    return Network(ends, lengths, len(nodes), about)


def from_sparse(matrix: Any, request: Request) -> Network:
    """An adjacency matrix, sparse or dense, whose values are lengths; 0 means no edge."""
    from scipy import sparse

    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not request.wants_graph:
        raise InputError(
            f"{request.origin} has shape {matrix.shape}, and is read only as a graph's square "
            "adjacency matrix. For vectors or distances, save it dense, with .toarray()."
        )
    adjacency = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    adjacency.sum_duplicates()
    adjacency.eliminate_zeros()
    entries = adjacency.tocoo()
    kept = entries.row < entries.col
    if not kept.any() or not (entries.row > entries.col).any():
        kept[:] = True  # One triangle only.
    elif (adjacency != adjacency.T).nnz:
        _check_symmetric(adjacency, request.origin)
        kept[:] = True
    ends = np.column_stack([entries.row[kept], entries.col[kept]])
    return Network(ends, entries.data[kept], matrix.shape[0])


def _check_symmetric(adjacency: Any, origin: str) -> None:
    apart = abs(adjacency - adjacency.T) > 1e-5 * abs(adjacency)
    if apart.nnz:
        row, column = (int(axis[0]) for axis in apart.nonzero())
        raise InputError(
            f"{origin} is not symmetric: ({row}, {column}) is {adjacency[row, column]:g}, "
            f"and the reverse {adjacency[column, row]:g}. Make it so, with a.maximum(a.T)."
        )


def _length(edge: tuple[Any, Any, dict[str, Any]], request: Request) -> float:
    source, target, data = edge
    if request.key is None:
        return 1.0
    where = f"{request.origin}: the edge from {source!r} to {target!r}"
    if request.key not in data:
        fix = suggestion(request.key, map(str, data)) if data else "Give every edge one."
        raise InputError(f"{where} has no attribute {request.key!r}. {fix}")
    try:
        return float(data[request.key])
    except (TypeError, ValueError):
        raise InputError(f"{where} has length {data[request.key]!r}. Make it a number.") from None
