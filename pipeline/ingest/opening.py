"""From a space's settings to its `Source`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import numpy as np

from embedgeom.ingest import registry
from embedgeom.ingest.contents import Array, Contents, Network, Request, Table, not_vectors
from embedgeom.ingest.memory import from_memory
from embedgeom.ingest.source import ArrayRows, Items, Rows, Source
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.space import SpaceSpec

if TYPE_CHECKING:
    import pandas as pd

# The modules for tables, matrices and graphs need pandas, so each is imported where it is used.


def open_source(spec: SpaceSpec) -> Source:
    """Check a space's source and items, and open it. Large binary files are not read yet."""
    if isinstance(spec.source, str | os.PathLike):
        request = Request(os.fspath(spec.source), spec.key, spec.kind, spec.label)
        contents = registry.read(request)
    else:
        request = Request(f"space {spec.name!r}", spec.key, spec.kind, spec.label)
        contents = from_memory(spec.source, request)

    if spec.kind == "graph" or (spec.kind is None and isinstance(contents, Network)):
        from embedgeom.ingest.graphs import graph_source

        return graph_source(contents, request, spec.items)
    if isinstance(contents, Network):
        raise InputError(f'{request.origin} is a graph, not {spec.kind}. Set kind = "graph".')
    if request.wants_vectors:
        return _vectors(contents, request, spec)
    return _distances(contents, request, spec)


def suggested_kind(contents: Contents) -> str:
    """The kind that a source looks like, for a study that its author will check."""
    if isinstance(contents, Network):
        return "graph"
    if isinstance(contents, Array):
        return _matrix_kind(contents.rows) or "vectors"
    from embedgeom.ingest.vector_tables import kind_by_header

    return kind_by_header(contents) or "vectors"


def _vectors(contents: Array | Table, request: Request, spec: SpaceSpec) -> Source:
    if isinstance(contents, Table):
        from embedgeom.ingest.vector_tables import table_vectors

        contents = table_vectors(contents, request)
    if spec.kind is None and (kind := _matrix_kind(contents.rows)):
        raise not_vectors(request.origin, kind)
    n_items = contents.rows.shape[0]
    items = _items(contents.about, n_items, request.origin, spec)
    return Source("vectors", request.origin, n_items, contents.rows, items, contents.block_hashes)


def _distances(contents: Array | Table, request: Request, spec: SpaceSpec) -> Source:
    from embedgeom.ingest.distances import to_distances
    from embedgeom.ingest.matrices import matrix_of
    from embedgeom.ingest.triplets import similarities, triplets_of

    if spec.kind == "triplets":
        matrix = similarities(triplets_of(contents, request), request.origin)
    else:
        matrix = matrix_of(contents, request)
    n_items = len(matrix.values)
    items = _items(matrix.about, n_items, request.origin, spec, matrix.ordered)
    values = to_distances(matrix.values, items.ids, request.origin, spec)
    return Source("distance", request.origin, n_items, ArrayRows(values), items)


def _items(
    own: pd.DataFrame | None, n_items: int, origin: str, spec: SpaceSpec, ordered: bool = True
) -> Items:
    if own is None and not spec.items and spec.label is None:
        return Items()
    from embedgeom.ingest.items import Sheet, describe, read_sheets, require_ids

    sheets = [] if own is None else [Sheet.of(own, origin, spec.label)]
    sheets += read_sheets(spec.items, spec.label)
    if not ordered:
        require_ids(sheets, origin)
    return describe(sheets, n_items, origin, spec.label)


def _matrix_kind(rows: Rows) -> str | None:
    """`distance` or `similarity` if the rows are square, and symmetric or one triangle."""
    n_rows, width = rows.shape
    if n_rows != width or n_rows < 3:
        return None
    corner = np.nan_to_num(rows.read(0, min(n_rows, 64))[:, :64].astype(np.float64))
    upper, lower = np.triu(corner, 1), np.tril(corner, -1).T
    if not (upper.any() or lower.any()):
        return None
    tolerance = 1e-5 * np.abs(corner).max()
    if upper.any() and lower.any() and np.abs(upper - lower).max() > tolerance:
        return None
    return "distance" if np.abs(corner.diagonal()).max() <= tolerance else "similarity"
