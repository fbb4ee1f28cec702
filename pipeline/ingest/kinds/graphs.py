"""Graphs: from lists of edges to numbered nodes, each edge once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from embedgeom.ingest import names
from embedgeom.ingest.arrays import sparse_in
from embedgeom.ingest.cells import is_missing, is_number, to_floats
from embedgeom.ingest.contents import Array, Network, Request, Table
from embedgeom.ingest.formats.text import with_header
from embedgeom.ingest.identity.items import Sheet, describe
from embedgeom.ingest.identity.roles import id_table, number_ids
from embedgeom.ingest.identity.spelling import positions
from embedgeom.ingest.kinds.adjacency import adjacency_edges
from embedgeom.ingest.kinds.lengths import Lengths
from embedgeom.ingest.limits import check_matrix_size
from embedgeom.ingest.names import listing
from embedgeom.ingest.source import Items
from embedgeom.schemas.errors import InputError

_ALL_ONE = "lengths of 1"


class ReadGraph(NamedTuple):
    edges: NDArray[np.float64]
    n_nodes: int
    items: Items
    decisions: list[str]


def graph_of(
    contents: Array | Table | Network, sheets: Sequence[Sheet], lengths: Lengths, request: Request
) -> ReadGraph:
    origin = request.origin
    if isinstance(contents, Array):
        network, how = _from_array(contents, lengths, sheets)
    elif isinstance(contents, Table):
        network, how = _from_table(contents.whole(), lengths)
    else:
        network, how = _with_attribute(contents, lengths)
    n_nodes = network.n_nodes
    own = None if network.about is None else Sheet.of(network.about, origin, request)
    ordered = not isinstance(contents, Table)
    if own and own.items.ids is not None and all(_has_nodes(own.items.ids, s) for s in sheets):
        nodes = _with_isolated_nodes(own.items.ids, sheets, origin)
        own, sheets, n_nodes = (
            Sheet.of(id_table(nodes), origin, request),
            [own, *sheets],
            len(nodes),
        )
        items, ways = describe(own, sheets, n_nodes, request, ordered=False, partial=True)
        ways = ways[1:]
    else:
        items, ways = describe(own, sheets, n_nodes, request, ordered=ordered, partial=True)
    return ReadGraph(_edges(network, items.ids, origin), n_nodes, items, [how, *ways])


def _from_array(array: Array, lengths: Lengths, sheets: Sequence[Sheet]) -> tuple[Network, str]:
    """An adjacency matrix, or edges between nodes that are numbered by the rows of `items`."""
    origin, (n_rows, width), sparse = lengths.origin, array.rows.shape, sparse_in(array)
    if n_rows != width and (sparse or width not in (2, 3)):
        raise InputError(
            f"{origin} has shape {array.rows.shape}. A graph is a square adjacency matrix, or "
            "one row an edge: source, target and perhaps length. Transpose 2 x m."
        )
    if n_rows == width and not sparse:
        check_matrix_size(n_rows, origin)
    values = sparse.compressed() if sparse else array.load().astype(np.float64)
    if n_rows == width and (sparse or width > 3 or np.array_equal(values, values.T)):
        ends, given = adjacency_edges(values, origin)
        found, how = lengths.of(given)
        return Network(ends, found, n_rows, array.about), how

    numbers = values[:, :2]
    if (bad := ~((numbers >= 0) & (numbers < 2**53) & (numbers == np.floor(numbers)))).any():
        raise InputError(
            f"{origin}, row {bad.any(axis=1).argmax()}: {numbers[bad][0]:g} is not a node's "
            "number. The first two columns hold whole numbers from 0."
        )
    ends = numbers.astype(np.int64)
    found, how = lengths.of(values[:, 2]) if width == 3 else (np.ones(n_rows), _ALL_ONE)
    used, places = np.unique(ends, return_inverse=True)
    ids = pa.array(used).cast(pa.string())
    if not sheets or _shares_ids(ids, sheets[0]):
        return Network(places.reshape(-1, 2), found, len(ids), id_table(ids)), how
    if used[-1] >= len(sheets[0].table):
        raise InputError(
            f"{origin} has an edge to node {used[-1]}, but {sheets[0].origin} has "
            f"{len(sheets[0].table):,} rows. Number the nodes by its rows, from 0."
        )
    return Network(ends, found, len(sheets[0].table)), how


def _from_table(table: Table, lengths: Lengths) -> tuple[Network, str]:
    cells, origin = table.cells, lengths.origin
    if not table.named and _has_header(cells, origin):
        cells = with_header(cells, origin)
    columns = [name for name in cells if not names.is_index(name)]
    ends = names.find_ends(columns) or (columns[:2] if len(columns) in (2, 3) else None)
    if ends is None:
        raise InputError(
            f"{origin} starts with {listing(list(cells))}. A graph has one row an edge, under "
            "the header source,target or source,target,length."
        )
    ids, pairs = number_ids(cells[ends], origin)
    others = [name for name in columns if name not in ends]
    if (name := lengths.choose(others, "column")) is None:
        found, how = np.ones(len(cells)), _without_lengths(others)
    else:
        found, how = lengths.of(
            to_floats(cells[name], origin), None if str(name).isdigit() else name
        )
    return Network(pairs, found, len(ids), id_table(ids)), how


def _with_attribute(network: Network, lengths: Lengths) -> tuple[Network, str]:
    known = sorted({str(name) for edge in network.attributes for name in edge})
    if not network.attributes:
        found, how = lengths.of(network.lengths, "its lengths")
    elif (name := lengths.choose(known, "edge attribute")) is None:
        found, how = network.lengths, _without_lengths(known)
    else:
        cells = pd.Series([edge.get(name) for edge in network.attributes], name=name, dtype=object)
        found, how = lengths.of(to_floats(cells, lengths.origin), name)
    return replace(network, lengths=found), how


def _without_lengths(unused: Sequence[Any]) -> str:
    return f"{_ALL_ONE}, ignoring {listing(unused)}" if unused else _ALL_ONE


def _has_header(cells: pd.DataFrame, origin: str) -> bool:
    first, body = cells.iloc[0].fillna("").tolist(), cells.iloc[1:]
    if names.find_ends(first) or cells.shape[1] not in (2, 3) or not first[0]:
        return True
    if cells.shape[1] == 3:
        return not (is_number(first[2]) or is_missing(first[2]) or body[2].eq(first[2]).any())
    if all(map(is_number, first)) or body.isin(first).any(axis=None):
        return False
    if len(body) and all(map(is_number, body.iloc[0])):
        return True
    raise InputError(
        f"{origin} starts with {listing(first)}, which may be a header or an edge. "
        "Start it with the header source,target."
    )


def _shares_ids(ids: pa.Array, sheet: Sheet) -> bool:
    return sheet.items.ids is not None and bool((positions(ids, sheet.items.ids) >= 0).any())


def _has_nodes(ids: pa.Array, sheet: Sheet) -> bool:
    return sheet.items.has_declared_ids or _shares_ids(ids, sheet)


def _with_isolated_nodes(ids: pa.Array, sheets: Sequence[Sheet], origin: str) -> pa.Array:
    for sheet in sheets:
        if sheet.items.labels is not None and len(ids) and not _shares_ids(ids, sheet):
            raise InputError(
                f"{sheet.origin} has none of the nodes of {origin}: its ids are "
                f"{listing(sheet.items.ids or [], 3)}, against {listing(ids, 3)}. "
                "Spell them the same way."
            )
        listed: pa.Array = sheet.items.ids
        ids = pa.concat_arrays([ids, listed.filter(positions(listed, ids) < 0)])
    return ids


def _edges(network: Network, ids: pa.Array | None, origin: str) -> NDArray[np.float64]:
    """Without loops or direction. Of repeated edges the shortest stays, as in any path."""
    one, other = network.ends.T
    proper = one != other
    low, high = np.minimum(one, other)[proper], np.maximum(one, other)[proper]
    lengths = network.lengths[proper]
    if not len(lengths):
        raise InputError(f"{origin} has no edge between two different nodes. Add its edges.")
    if (bad := ~(np.isfinite(lengths) & (lengths > 0))).any():
        first = [int(low[bad.argmax()]), int(high[bad.argmax()])]
        source, target = first if ids is None else ids.take(first).to_pylist()
        raise InputError(
            f"{origin}: the edge between {source!r} and {target!r} has length {lengths[bad][0]:g} "
            f"({bad.sum():,} such in all). Give every edge a positive, finite length."
        )
    codes = low.astype(np.int64) << 32 | high
    order = np.argsort(codes, kind="stable")
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    shortest = np.minimum.reduceat(lengths[order].astype(np.float64), starts)
    return np.column_stack([low[order[starts]], high[order[starts]], shortest])
