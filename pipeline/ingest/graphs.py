"""Graphs: from lists of edges to numbered nodes, each edge once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.ingest import names
from embedgeom.ingest.cells import is_number, to_floats
from embedgeom.ingest.contents import Array, Contents, Network, Request, Table
from embedgeom.ingest.items import Sheet, describe, id_table, number_ids, read_sheets, require_ids
from embedgeom.ingest.limits import check_matrix_size
from embedgeom.ingest.names import find, listing
from embedgeom.ingest.networks import from_sparse
from embedgeom.ingest.source import ArrayRows, Source
from embedgeom.ingest.tables import with_header
from embedgeom.schemas.errors import InputError, suggestion


def graph_source(contents: Contents, request: Request, items_files: Sequence[Any]) -> Source:
    origin = request.origin
    sheets = read_sheets(items_files, request.label)
    if isinstance(contents, Array):
        network = _from_array(contents, request, sheets)
    elif isinstance(contents, Table):
        network = _from_table(contents, request)
        require_ids(sheets, origin)
    else:
        network = contents

    n_nodes = network.n_nodes
    if network.about is not None:
        own = Sheet.of(network.about, origin, request.label)
        sheets = [own, *sheets]
        if own.items.ids is not None and all(sheet.items.ids is not None for sheet in sheets):
            nodes = _with_isolated_nodes(own.items.ids, sheets[1:], origin)
            sheets, n_nodes = [Sheet.of(id_table(nodes), origin, None), *sheets], len(nodes)
    items = describe(sheets, n_nodes, origin, request.label, partial=True)
    return Source("graph", origin, n_nodes, ArrayRows(_edges(network, items.ids, origin)), items)


def _from_array(array: Array, request: Request, sheets: Sequence[Sheet]) -> Network:
    """An adjacency matrix, or edges between nodes that are numbered by the rows of `items`."""
    n_rows, width = array.rows.shape
    if n_rows == width:
        check_matrix_size(n_rows, request.origin)
    elif width not in (2, 3):
        raise InputError(
            f"{request.origin} has shape {array.rows.shape}. A graph is a square adjacency "
            "matrix, or one row an edge: source, target and perhaps length. Transpose 2 x m."
        )
    values = array.load().astype(np.float64)
    if n_rows == width and (width > 3 or np.array_equal(values, values.T)):
        network = from_sparse(values, request)
        return Network(network.ends, network.lengths, n_rows, array.about)

    numbers = values[:, :2]
    if (bad := ~((numbers >= 0) & (numbers < 2**53) & (numbers == np.floor(numbers)))).any():
        raise InputError(
            f"{request.origin}, row {bad.any(axis=1).argmax()}: {numbers[bad][0]:g} is not a "
            "node's number. The first two columns hold whole numbers from 0."
        )
    ends = numbers.astype(np.int64)
    lengths = values[:, 2] if width == 3 else np.ones(n_rows)
    used, positions = np.unique(ends, return_inverse=True)
    ids = pa.array(used).cast(pa.string())
    if not sheets or _shares_ids(ids, sheets[0]):
        return Network(positions.reshape(-1, 2), lengths, len(ids), id_table(ids))
    if used[-1] >= len(sheets[0].table):
        raise InputError(
            f"{request.origin} has an edge to node {used[-1]}, but {sheets[0].origin} has "
            f"{len(sheets[0].table):,} rows. Number the nodes by its rows, from 0."
        )
    return Network(ends, lengths, len(sheets[0].table))


def _from_table(table: Table, request: Request) -> Network:
    cells, origin = table.cells, request.origin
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
    length = _length_column([name for name in columns if name not in ends], request)
    lengths = np.ones(len(cells)) if length is None else to_floats(cells[length], origin)
    return Network(pairs, lengths, len(ids), id_table(ids))


def _has_header(cells: pd.DataFrame, origin: str) -> bool:
    first, body = cells.iloc[0].fillna("").tolist(), cells.iloc[1:]
    if names.find_ends(first) or cells.shape[1] not in (2, 3) or not first[0]:
        return True
    if cells.shape[1] == 3:
        return not is_number(first[2])
    if all(map(is_number, first)) or body.isin(first).any(axis=None):
        return False
    if len(body) and all(map(is_number, body.iloc[0])):
        return True
    raise InputError(
        f"{origin} starts with {listing(first)}, which may be a header or an edge. "
        "Start it with the header source,target."
    )


def _length_column(others: Sequence[Any], request: Request) -> Any:
    if request.key is not None:
        if (named := find(others, request.key)) is None:
            fix = suggestion(request.key, map(str, others)) if others else "Remove `key`."
            raise InputError(f"{request.origin} has no column {request.key!r}. {fix}")
        return named
    # A `weight` is left alone: it usually says how close two nodes are, not how far apart.
    lengths = (
        name
        for name in others
        if not isinstance(name, str) or names.plain(name).startswith(("length", "distance"))
    )
    return next(lengths, None)


def _shares_ids(ids: pa.Array, sheet: Sheet) -> bool:
    return sheet.items.ids is not None and bool(pc.any(pc.is_in(ids, sheet.items.ids)).as_py())


def _with_isolated_nodes(ids: pa.Array, sheets: Sequence[Sheet], origin: str) -> pa.Array:
    for sheet in sheets:
        if sheet.items.labels is not None and len(ids) and not _shares_ids(ids, sheet):
            raise InputError(
                f"{sheet.origin} has none of the nodes of {origin}: its ids are "
                f"{listing(sheet.items.ids or [], 3)}, against {listing(ids, 3)}. "
                "Spell them the same way."
            )
    return pc.unique(pa.concat_arrays([ids, *(sheet.items.ids for sheet in sheets)]))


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
