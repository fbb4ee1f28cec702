"""Sources that are Python objects rather than files."""

import sys
from typing import Any

import numpy as np

from embedgeom.ingest import names
from embedgeom.ingest.arrays import Sparse, as_array, as_contents, to_numpy
from embedgeom.ingest.contents import Array, Bundle, Contents, NoRows, Request, Table
from embedgeom.ingest.formats.networks import from_networkx
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import reading


def from_memory(source: Any, request: Request) -> Contents:
    # What `read_space` or `embed` gave, or what stands for an embedding in a plan.
    if isinstance(contents := getattr(source, "_contents", source), Array):
        return contents
    if is_instance(source, "networkx", "Graph"):
        return from_networkx(source, request)
    if is_instance(source, "scipy.sparse", "sparray") or is_instance(
        source, "scipy.sparse", "spmatrix"
    ):
        return as_array(Sparse.of(source), request.origin)
    if is_instance(source, "zarr", "Array"):
        from embedgeom.ingest.formats.zarr import decoded

        return as_contents(decoded(source, request.origin), request)
    if is_instance(source, "xarray", "DataArray") and source.ndim:
        rows = source.dims[0]
        named = source.dims[:2] if request.may_be_stack and source.ndim > 2 else [rows]
        coords = {str(n): c for n, c in source.coords.items() if c.ndim == 1 and c.dims[0] in named}
        beside = {name: each.to_numpy() for name, each in coords.items()}
        return Bundle({"": source.to_numpy(), **beside}, dict.fromkeys(["", *beside], str(rows)))
    if request.stack and isinstance(source, list | tuple):  # Their widths may differ.
        return Bundle({str(number): to_numpy(each) for number, each in enumerate(source)})
    if is_instance(source, "pandas", "Series"):
        source = source.to_frame("d0")
    elif is_instance(source, "pyarrow", "Table") or is_instance(source, "polars", "DataFrame"):
        source = source.to_pandas()
    elif is_instance(source, "dask.dataframe", "DataFrame"):
        source = source.compute()
    if is_instance(source, "pandas", "DataFrame"):
        return from_frame(source, request.origin)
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
    return as_contents(values, request)


def from_frame(frame: Any, origin: str) -> Table:
    """A DataFrame as it would be in a file: with text names, and its index as columns."""
    import pandas as pd

    if frame.empty:
        raise NoRows(f"{origin} is an empty DataFrame. Give it one row an item.")
    frame = frame.rename(columns=str)
    if not frame.columns.is_unique:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{origin} has two columns named {twice!r}. Rename one.")
    if frame.index.names == [None] and frame.index.equals(pd.RangeIndex(len(frame))):
        return Table(frame.reset_index(drop=True))
    index = [
        names.INDEX.replace("0", str(level)) if name is None or str(name) in frame else str(name)
        for level, name in enumerate(frame.index.names)
    ]
    return Table(frame.reset_index(names=index), index=tuple(index))


def is_instance(source: Any, module: str, name: str) -> bool:
    """`isinstance` without the import: an instance exists only if its module is loaded."""
    return isinstance(source, getattr(sys.modules.get(module), name, ()))
