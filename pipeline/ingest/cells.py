"""Cells of a table as numbers or as text."""

import re
from typing import Any, Final

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.schemas.errors import InputError

TEXT: Final = "string[pyarrow]"

_MISSING = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "None", "-"]
_MINUS = "\N{MINUS SIGN}"
# Loose on purpose: a malformed number should be reported, not taken for a name.
_DIGITS = "[.,]?\\d([\\d.,]|[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]\\d{3})*([eE][-+]?\\d+)?"
_NUMBER = rf"([-+({_MINUS}]?({_DIGITS}|[iI]nf|Infinity)[-)]?|#[A-Z/0]+[!?])"
_PLAIN_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
_SAMPLE = 1000


def is_number(cell: Any) -> bool:
    return isinstance(cell, str) and re.fullmatch(_NUMBER, cell) is not None


def is_missing(cell: Any) -> bool:
    return bool(pd.isna(cell)) or cell in _MISSING


def is_typed_number(column: pd.Series) -> bool:
    return bool(column.dtype.kind in "biuf")


def numeric_share(column: pd.Series, sample: int | None = _SAMPLE) -> float:
    """The share of the filled cells that are numbers, among the first `sample`."""
    if is_typed_number(column):
        return 1.0
    if not pd.api.types.is_string_dtype(column.dtype):
        return 0.0
    cells = _without_missing(to_text(column.iloc[:sample]))
    return float(pc.mean(pc.match_substring_regex(cells, f"^{_NUMBER}$")).as_py() or 0.0)


def to_text(column: pd.Series) -> pa.Array:
    """Strings, null where empty. A whole number reads `7`, even if it was stored as a float."""
    try:
        cells = pc.cast(pa.array(column, from_pandas=True), pa.string())
    except (pa.ArrowException, OverflowError):
        cells = pa.array(column.map(str, na_action="ignore"), pa.string(), from_pandas=True)
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def trimmed(column: pd.Series) -> pd.Series:
    """Text without the spaces around it, and null where nothing is left."""
    cells = pc.utf8_trim_whitespace(pa.array(column))
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    return pd.Series(pd.arrays.ArrowStringArray(cells), column.index)


def to_floats(column: pd.Series, origin: str) -> NDArray[np.float64]:
    """A column as numbers, with decimal points or commas. Empty cells and `NA` become NaN."""
    return to_float_rows(column.to_frame(), origin)[:, 0]


def to_float_rows(table: pd.DataFrame, origin: str) -> NDArray[np.float64]:
    """As `to_floats`, for columns that share one decimal mark."""
    if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in table.dtypes):
        return np.asarray(table.to_numpy(np.float64, copy=True))
    values = np.empty(table.shape)
    with_commas: dict[int, pa.Array] = {}
    others: dict[int, pa.Array] = {}
    for position, (_, column) in enumerate(table.items()):
        if is_typed_number(column):
            values[:, position] = column.to_numpy(np.float64, na_value=np.nan)
            continue
        cells = to_text(column)
        try:
            values[:, position] = _cast(cells)
        except pa.ArrowInvalid:
            cells = pc.replace_substring(_without_missing(cells), _MINUS, "-")
            has_comma = pc.any(pc.match_substring(cells, ",")).as_py()
            (with_commas if has_comma else others)[position] = cells
    for position, cells in (others | with_commas).items():
        pointed = pc.replace_substring(cells, ",", ".")
        if (row := _first(pc.invert(pc.match_substring_regex(pointed, _PLAIN_NUMBER)))) >= 0:
            raise InputError(
                f"{_cell(table, origin, row, position)} is not a number. "
                "Write it as plain digits, such as 1234.5."
            )
        values[:, position] = _cast(pointed)
    if with_commas:
        _check_commas_are_decimal(table, origin, with_commas)
    return values


def place(table: pd.DataFrame | pd.Series, row: int) -> str:
    """What a message calls a row: its line in a text file, or its position from 0."""
    return f"line {table.index[row]}" if table.index.name == "line" else f"row {row}"


def _check_commas_are_decimal(
    table: pd.DataFrame, origin: str, columns: dict[int, pa.Array]
) -> None:
    undecided = []
    for position, cells in columns.items():
        commas = pc.match_substring(cells, ",")
        decimal = pc.and_not(commas, pc.match_substring_regex(cells, _THOUSANDS))
        if _first(decimal) < 0:
            undecided.append(_cell(table, origin, _first(commas), position))
    if len(undecided) == len(columns):
        raise InputError(
            f"{undecided[0]} may have a decimal comma or a thousands separator. "
            "Save the file with decimal points and no thousands separators."
        )
    for position, (_, column) in enumerate(table.items()):
        if is_typed_number(column):
            continue
        if (row := _first(pc.match_substring(to_text(column), "."))) >= 0:
            raise InputError(
                f"{_cell(table, origin, row, position)} has a point, where other cells have "
                "decimal commas. Use one decimal mark, and no thousands separators."
            )


def _cell(table: pd.DataFrame, origin: str, row: int, position: int) -> str:
    name = table.columns[position]
    column = repr(name) if isinstance(name, str) else int(name) + 1
    return f"{origin}, {place(table, row)}, column {column}: {table.iloc[row, position]!r}"


def _first(flags: pa.Array) -> int:
    return int(pc.index(flags, True).as_py())


def _cast(cells: pa.Array) -> Any:
    return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)


def _without_missing(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(cells, pa.array(_MISSING)), None, cells)
