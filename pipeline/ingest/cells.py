"""Cells of a table as numbers or as text."""

import re
from typing import Any, Final

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.ingest.names import null_where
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
    return float(np.nan_to_num(numeric_shares(column.iloc[:sample].to_frame())[0]))


def numeric_shares(table: pd.DataFrame) -> NDArray[np.float64]:
    """The same for each column, and NaN for text that is empty."""
    return _shares(table, f"^{_NUMBER}$", "biuf")


def are_whole(table: pd.DataFrame) -> NDArray[np.bool_]:
    """Which columns are typed or written as integers."""
    return np.asarray(_shares(table, r"^[-+]?\d+$", "biu") == 1)


def _shares(table: pd.DataFrame, pattern: str, kinds: str) -> NDArray[np.float64]:
    """All text is matched in one call, since a call a column would take most of a wide read."""
    types = table.dtypes.tolist()
    shares = np.array([kind.kind in kinds for kind in types], np.float64)
    is_text = {kind: pd.api.types.is_string_dtype(kind) for kind in set(types)}
    if texts := [at for at, kind in enumerate(types) if is_text[kind]]:
        stacked = table.iloc[:, texts[0]]
        if len(texts) > 1:
            stacked = pd.Series(table.iloc[:, texts].to_numpy(object).ravel("F"), dtype=object)
        matches = pc.match_substring_regex(_without_missing(to_text(stacked)), pattern)
        matched, filled = (
            np.asarray(flags).reshape(len(texts), -1).sum(axis=1)
            for flags in (matches.fill_null(False), matches.is_valid())
        )
        shares[texts] = matched / np.where(filled, filled, np.nan)
    return shares


def to_text(column: pd.Series) -> pa.Array:
    """Strings, null where empty. A whole number reads `7`, even if it was stored as a float."""
    try:
        cells = pa.array(column, from_pandas=True)
        if pa.types.is_floating(cells.type) and holds_whole_numbers(column):
            cells = pc.cast(cells, pa.int64())  # As a float, 10000000000 would read 1e+10.
        cells = pc.cast(cells, pa.string())
    except (pa.ArrowException, OverflowError):
        cells = pa.array(column.map(str, na_action="ignore"), pa.string(), from_pandas=True)
    cells = null_where(pc.equal(cells, ""), cells)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def holds_whole_numbers(column: pd.Series) -> bool:
    """Whether a column of numbers has only integers, even if written as `7.0`, and gaps."""
    if isinstance(column.dropna().iloc[0] if column.notna().any() else None, str):
        whole = r"^[-+]?\d+(\.0*|(\.\d+)?[eE]\+?\d+)?$"
        return bool(pc.all(pc.match_substring_regex(to_text(column), whole)).as_py())
    values = column.to_numpy(np.float64, na_value=np.nan)
    return bool(np.all(np.isnan(values) | ((values == np.floor(values)) & (abs(values) < 2**63))))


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
    return null_where(pc.is_in(cells, pa.array(_MISSING)), cells)
