"""Sources that are Python objects rather than files."""

import sys
from typing import Any

import numpy as np

from embedgeom.ingest.arrays import as_array, to_numpy
from embedgeom.ingest.contents import Contents, Request, Table
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import reading


def from_memory(source: Any, request: Request) -> Contents:
    if _is(source, "networkx", "Graph"):
        from embedgeom.ingest.networks import from_networkx

        return from_networkx(source, request)
    if _is(source, "scipy.sparse", "sparray") or _is(source, "scipy.sparse", "spmatrix"):
        from embedgeom.ingest.networks import from_sparse

        return from_sparse(source, request)
    if _is(source, "zarr", "Array"):
        from embedgeom.ingest.zarr_files import decoded

        return as_array(decoded(source, request.origin), request.origin)
    if _is(source, "pandas", "DataFrame"):
        from embedgeom.ingest.items import with_index_as_column

        if source.empty:
            raise InputError(f"{request.origin} is an empty DataFrame. Give it one row an item.")
        return Table(with_index_as_column(source))
    with reading(request.origin):
        try:
            values = to_numpy(source)
        except ValueError:
            raise InputError(
                f"{request.origin} has rows of different lengths. Give every item the same width."
            ) from None
    if isinstance(source, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(source), np.nan, values)
    if values.ndim == 0:
        raise InputError(
            f"{request.origin} is a {type(source).__name__}. Give a path, an array, a DataFrame "
            "or a graph."
        )
    return as_array(values, request.origin)


def _is(source: Any, module: str, name: str) -> bool:
    """`isinstance` without the import: an instance exists only if its module is loaded."""
    return isinstance(source, getattr(sys.modules.get(module), name, ()))
