"""Square matrices from their usual forms: full, condensed, or a list of pairs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.ingest import names
from embedgeom.ingest.arrays import sparse_in
from embedgeom.ingest.cells import (
    is_missing,
    is_number,
    numeric_share,
    place,
    to_float_rows,
    to_floats,
    to_text,
)
from embedgeom.ingest.contents import Array, Request, Table
from embedgeom.ingest.formats.text import with_header
from embedgeom.ingest.identity.roles import checked_ids, id_table, label_column, number_ids
from embedgeom.ingest.identity.spelling import positions
from embedgeom.ingest.limits import check_matrix_size
from embedgeom.ingest.names import counts_rows, find, listing
from embedgeom.ingest.source import row_blocks
from embedgeom.schemas.errors import InputError, suggestion


@dataclass(frozen=True, eq=False)
class Matrix:
    values: NDArray[np.float64]
    """Square, with NaN for what is not given. It is a copy, which may be changed in place."""
    about: pd.DataFrame | None = None
    ordered: bool = True
    """Whether the source lists its items in an order that an items file can follow."""


def matrix_of(contents: Array | Table, request: Request) -> Matrix:
    if isinstance(contents, Array):
        return _from_array(contents, request.origin)
    cells, origin = contents.whole().cells, request.origin
    if not contents.named:
        if not _has_header(cells):
            return _from_bare_cells(cells, origin)
        cells = with_header(cells, origin)
    if ends := names.find_ends(list(cells)) or _unnamed_ends(cells):
        return _from_pairs(cells, ends, request)
    if cells.shape[1] == 1:
        return Matrix(expanded(to_floats(cells.iloc[:, 0], origin), origin))
    return _from_named_cells(cells, request)


def _from_array(array: Array, origin: str) -> Matrix:
    n_rows, width = array.rows.shape
    if sparse_in(array):
        raise InputError(
            f"{origin} is sparse, so the pairs that it leaves out have no value. Give it as "
            'kind = "graph" or, if they are truly 0, save it dense, with .toarray().'
        )
    if min(n_rows, width) == 1:
        _condensed_size(n_rows * width, origin)
        return Matrix(expanded(array.load().ravel(), origin))
    _check_square(n_rows, width, origin)
    values = np.empty((n_rows, width))
    for start, stop in row_blocks(array.rows.shape):
        values[start:stop] = array.rows.read(start, stop)
    return Matrix(values, array.about)


def _has_header(cells: pd.DataFrame) -> bool:
    first = cells.iloc[0]
    if any(not is_number(cell) and not is_missing(cell) for cell in first.iloc[1:]):
        return True
    if min(cells.shape) == 1:
        return not is_number(first.iloc[0]) and not is_missing(first.iloc[0])
    # The ids are numbers: they stand above a square, or above a square and the same ids.
    distinct = first.iloc[1:].notna().all() and first.iloc[1:].is_unique
    if len(cells) == cells.shape[1] + 1:
        return bool(distinct)
    same = distinct and set(first.iloc[1:]) == set(cells.iloc[1:, 0])
    return bool(same) and not is_number(first.iloc[0])


def _from_bare_cells(cells: pd.DataFrame, origin: str) -> Matrix:
    about = None
    if min(cells.shape) > 1 and cells[0].notna().all() and numeric_share(cells[0]) <= 0.5:
        about, cells = id_table(checked_ids(cells[0], origin)), cells.iloc[:, 1:]
    values = to_float_rows(cells, origin)
    if min(values.shape) == 1:
        return Matrix(expanded(values.ravel(), origin))
    _check_square(len(values), values.shape[1], origin)
    # Without its diagonal, a triangle loses an empty row and column, and looks one item smaller.
    if np.isnan(values).any() and np.ptp(values.diagonal()) > 1e-5 * np.nanmax(np.abs(values)):
        raise InputError(
            f"{origin} is one triangle with no header, and seems to lack its diagonal. "
            "Add the diagonal, or put the ids in a header line and a first column."
        )
    return Matrix(values, about)


def _from_named_cells(cells: pd.DataFrame, request: Request) -> Matrix:
    origin = request.origin
    cells, about = _set_apart(cells, request.label)
    has_row_ids = cells.shape[1] > len(cells) or _looks_like_ids(cells.iloc[:, 0])
    numbers = cells.iloc[:, 1:] if has_row_ids else cells
    header = pd.Series(list(numbers), dtype=object)
    _check_square(len(numbers), numbers.shape[1], origin)
    values = to_float_rows(numbers, origin)
    column_ids = None if counts_rows(to_text(header)) else to_text(header)
    # Numbers that merely count are how pandas saves a matrix that has no ids.
    if not has_row_ids or (
        names.is_index(cells.columns[0]) and counts_rows(to_text(cells.iloc[:, 0]))
    ):
        ids = column_ids
        if has_row_ids and set(header) == set(to_text(cells.iloc[:, 0]).to_pylist()):
            ids, values = None, values[:, np.argsort(header.astype(int))]
    else:
        ids = checked_ids(cells.iloc[:, 0], origin)
        if column_ids is not None or set(header) == set(ids.to_pylist()):
            values = values[:, _column_of_each(ids, to_text(header), origin)]
    if ids is not None:
        about = about.assign(item=ids.to_pylist())
    return Matrix(values, about if about.shape[1] else None)


def _set_apart(cells: pd.DataFrame, label: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The matrix, with any column of ids first, and the other columns about its items."""
    columns = list(cells)
    if len(columns) > len(cells) + 1 and names.is_index(columns[0]):
        columns = columns[1:] if counts_rows(to_text(cells[columns[0]])) else columns
    if len(columns) <= len(cells):
        return cells, cells[[]]
    first = find(columns, *names.FIRM_ID_NAMES) or columns[0]
    ids = set(to_text(cells[first]).to_pylist())
    others = [name for name in columns if name != first and name not in ids]
    if not ids <= set(columns):
        others = [name for name in others if name == label_column(cells, label)]
    return cells[[first, *(name for name in columns if name not in (first, *others))]], cells[
        others
    ]


def _looks_like_ids(column: pd.Series) -> bool:
    return bool(column.notna().any()) and (
        numeric_share(column) <= 0.5 or names.is_index(column.name)
    )


def _column_of_each(ids: pa.Array, header: pa.Array, origin: str) -> NDArray[Any]:
    found = positions(ids, header)
    columns = pa.array(found, mask=found < 0)
    if columns.null_count and len(pc.unique(_folded(ids))) == len(ids):
        columns = pc.index_in(_folded(ids), _folded(header))
    if columns.null_count:
        spare = header.filter(pc.invert(pc.is_in(header, ids)))
        raise InputError(
            f"{origin} has rows for {listing(ids.filter(columns.is_null()), 3)} but columns for "
            f"{listing(spare, 3)}. Give the header the same ids as the first column."
        )
    return np.asarray(columns)


def _folded(ids: pa.Array) -> pa.Array:
    """Headers get capitalised or retyped where the first column does not."""
    return pa.array([names.as_printed(text or "").casefold() for text in ids.to_pylist()])


def _unnamed_ends(cells: pd.DataFrame) -> list[str] | None:
    """In a long table with two leading columns that repeat their values, those two."""
    columns = [name for name in cells if not names.is_index(name)]
    long = 3 <= len(columns) < len(cells) // 2
    return columns[:2] if long and not any(cells[name].is_unique for name in columns[:2]) else None


def _from_pairs(cells: pd.DataFrame, ends: list[str], request: Request) -> Matrix:
    origin = request.origin
    ids, pairs = number_ids(cells[ends], origin)
    check_matrix_size(len(ids), origin)
    if len(pairs) < math.comb(len(ids), 2):  # Found by counting, before any n x n array.
        raise InputError(
            f"{origin} lists {len(pairs):,} of the {math.comb(len(ids), 2):,} pairs of its "
            f'{len(ids):,} items. Fill in the rest, or give the known pairs as kind = "graph".'
        )
    given = to_floats(cells[_value_column(cells, ends, request)], origin)
    values = np.full((len(ids), len(ids)), np.nan)
    values[pairs[:, 0], pairs[:, 1]] = given
    stored = values[pairs[:, 0], pairs[:, 1]]
    if (clashes := np.flatnonzero(~np.isclose(stored, given, atol=0, equal_nan=True))).size:
        first, second = (ids[end].as_py() for end in pairs[clashes[0]])
        raise InputError(
            f"{origin}, {place(cells, clashes[0])}: the pair {first!r}, {second!r} comes again "
            "with another value. Average the repeats, so that each pair has one row."
        )
    return Matrix(values, id_table(ids), ordered=False)


def _value_column(cells: pd.DataFrame, ends: list[str], request: Request) -> str:
    others = [name for name in cells if name not in ends and not names.is_index(name)]
    if (named := find(others, request.key or request.kind or "")) is not None:
        return named
    if request.key is not None:
        raise InputError(
            f"{request.origin} has no column {request.key!r}. {suggestion(request.key, others)}"
        )
    if (other := find(others, "similarity", "distance")) is not None:
        raise InputError(
            f"{request.origin} has a column {other!r}, but its kind is {request.kind}. "
            f'Set kind = "{names.plain(other)}", or name the right column with `key`.'
        )
    if len(others) != 1:
        raise InputError(
            f"{request.origin} lists pairs, with {listing(others)} beside them. Name the column "
            f'of values `{request.kind}`, or set key = "COLUMN".'
        )
    return str(others[0])


def _check_square(n_rows: int, width: int, origin: str) -> None:
    if n_rows != width:
        raise InputError(
            f"{origin} has {n_rows:,} rows and {width:,} columns of numbers, but a matrix is "
            "square. A list of pairs needs the header item_a,item_b,value; "
            'for one vector a row, set kind = "vectors".'
        )
    check_matrix_size(n_rows, origin)


def _condensed_size(n_values: int, origin: str) -> int:
    n_items = (1 + math.isqrt(1 + 8 * n_values)) // 2
    if n_items * (n_items - 1) // 2 != n_values:
        raise InputError(
            f"{origin} has {n_values:,} values in one row or column, but a condensed matrix of n "
            f"items has n(n-1)/2: {n_items * (n_items - 1) // 2:,} for {n_items:,}. "
            "Save the upper triangle without its diagonal, or the whole matrix."
        )
    check_matrix_size(n_items, origin)
    return n_items


def expanded(condensed: NDArray[Any], origin: str) -> NDArray[np.float64]:
    """The upper triangle, from SciPy's and MATLAB's condensed order."""
    n_items = _condensed_size(len(condensed), origin)
    values = np.full((n_items, n_items), np.nan)
    values[~np.tri(n_items, dtype=bool)] = condensed
    return values
