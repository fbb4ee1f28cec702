"""One file's contents as vectors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from embedgeom.ingest.contents import Array, Bundle, Contents, Request, Table
from embedgeom.ingest.kinds.bundles import chosen_array
from embedgeom.ingest.names import find
from embedgeom.ingest.source import ArrayRows, Rows
from embedgeom.schemas.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_SUMMARIES: dict[str, Any] = {"total": np.sum, "sum": np.sum, "mean": np.mean, "average": np.mean}


def vectors_of(contents: Contents, request: Request) -> Array:
    if isinstance(contents, Array):
        return contents
    if isinstance(contents, Bundle):
        return chosen_array(contents, request)
    if not isinstance(contents, Table):
        raise InputError(f"{request.origin} is a graph. Give each graph a space of its own.")
    from embedgeom.ingest.kinds.tables import table_vectors  # It needs pandas.

    array = table_vectors(contents, request)
    if array.about is not None and isinstance(array.rows, ArrayRows):
        _refuse_total_row(array.rows, array.about, request.origin)
    return array


def matrix_kind(rows: Rows) -> str | None:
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


def _refuse_total_row(rows: ArrayRows, about: pd.DataFrame, origin: str) -> None:
    from embedgeom.ingest.cells import place

    values, last = rows.values, about.iloc[-1].dropna()
    for name, summary in _SUMMARIES.items():
        named = len(values) > 2 and find(last, name) is not None
        if named and np.allclose(summary(values[:-1], axis=0), values[-1], rtol=1e-2, atol=1e-2):
            raise InputError(
                f"{origin}, {place(about, len(about) - 1)} is the {name} of the rows above it, "
                "not an item. Remove it."
            )
