"""Tables of vectors: which row is the header, and which columns are dimensions."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.ingest import names
from embedgeom.ingest.cells import (
    is_missing,
    is_number,
    is_typed_number,
    numeric_share,
    place,
    to_float_rows,
    to_text,
)
from embedgeom.ingest.contents import Array, Request, Table, not_vectors
from embedgeom.ingest.items import counts_rows, label_column
from embedgeom.ingest.memory import from_memory
from embedgeom.ingest.names import find, listing
from embedgeom.ingest.source import ArrayRows
from embedgeom.ingest.tables import with_header
from embedgeom.schemas.errors import InputError, suggestion

_SAMPLE = 1000
_SUMMARIES: dict[str, Any] = {"total": np.sum, "sum": np.sum, "mean": np.mean, "average": np.mean}
_ALL_COLUMNS = 'If it is a dimension, set key = "*".'


def table_vectors(table: Table, request: Request) -> Array:
    if request.kind is None and (kind := kind_by_header(table)):
        raise not_vectors(request.origin, kind)
    if table.named:
        cells = table.cells
    elif has_header(table.cells, request):
        cells = with_header(table.cells, request.origin)
    else:
        cells = named_by_content(table.cells)

    lists = [name for name, column in cells.items() if _holds_lists(column)]
    if (name := list_column(lists, request)) is not None:
        vectors = from_memory(cells[name].tolist(), request)
        assert isinstance(vectors, Array)
        return replace(vectors, about=cells.drop(columns=lists))
    dimensions = dimension_columns(cells, request)
    values = to_float_rows(cells[dimensions], request.origin)
    about = cells.drop(columns=dimensions)
    _refuse_total_row(values, about, request.origin)
    return Array(ArrayRows(values), about if about.shape[1] else None)


def kind_by_header(table: Table) -> str | None:
    """The kind of a table whose header says that it does not hold vectors."""
    cells = table.cells
    header = list(cells) if table.named else cells.iloc[0].dropna().tolist()
    if names.find_all(header, names.TRIPLET_NAMES):
        return "triplets"
    if ends := names.find_ends(header):
        if find(header, "similarity"):
            return "similarity"
        return "distance" if names.plain(ends[0]) == "item_a" else "graph"
    body = cells if table.named else cells.iloc[1:]
    row_names = set(body.iloc[:, 0].dropna())
    if (
        len(body) > 2
        and row_names == set(header[-len(body) :])
        and not counts_rows(body.iloc[:, 0])
    ):
        corner = body.iloc[0, header.index(body.iloc[0, 0]) + body.shape[1] - len(header)]
        return "distance" if is_missing(corner) or not str(corner).strip("0.,") else "similarity"
    return None


def has_header(cells: pd.DataFrame, request: Request) -> bool:
    """Whether the first row of a table of numbers names its columns."""
    first, body = cells.iloc[0], cells.iloc[1 : _SAMPLE + 1]
    if body.empty:
        return not any(map(is_number, first))
    numeric = [name for name, column in body.items() if numeric_share(column) > 0.5]
    above_numbers = first[numeric].tolist()
    words = [cell for cell in above_numbers if not is_number(cell) and not is_missing(cell)]
    if not numeric or 2 * len(words) >= len(numeric) or _names_a_role(first, request):
        return True
    # pandas and R number the columns that have no names, and leave the corner empty.
    counted = above_numbers[1:] if pd.isna(first.iloc[0]) and numeric[0] == 0 else above_numbers
    if not counted or not counts_rows(pd.Series(counted, dtype=object)):
        return bool(pd.isna(first.iloc[0])) and (0 not in numeric or counts_rows(body[0]))
    if pd.isna(first.iloc[0]) or not all(_is_whole(body[name]) for name in numeric):
        return True
    raise InputError(
        f"{request.origin}, {place(cells, 0)} ({listing(counted, 3)}) may be a header or a row of "
        "numbers. Start the file with a header of names, such as d0,d1,d2."
    )


def list_column(lists: Sequence[str], request: Request) -> str | None:
    """Among the columns that hold a list in each cell, the one with the vectors."""
    if request.key is not None:
        return request.key if request.key in lists else None
    if len(lists) > 1:
        raise InputError(
            f'{request.origin} has several list columns: {listing(lists)}. Set key = "NAME".'
        )
    return lists[0] if lists else None


def dimension_columns(table: pd.DataFrame, request: Request) -> list[str]:
    """The numeric columns but for ids, labels and indexes; `key` is a pattern for their names."""
    sample = table.iloc[:_SAMPLE]
    roles = {
        find(table, *names.FIRM_ID_NAMES),
        label_column(table, request.label),
        label_column(table, None),
    }
    others = [name for name in table if name not in roles and not names.is_index(name)]
    numeric = [
        name for name in others if numeric_share(sample[name]) > 0.5 or sample[name].isna().all()
    ]
    # A column that is named like the dimensions is one, however spoilt its cells are.
    families = {_family(name) for name in numeric if isinstance(name, str)}
    numeric = [name for name in others if name in numeric or _family(name) in families]
    if request.key is not None:
        if chosen := [name for name in numeric if fnmatchcase(str(name), request.key)]:
            return chosen
        raise InputError(
            f"{request.origin} has no column of numbers that matches key = {request.key!r}. "
            + suggestion(request.key, map(str, others[:50]))
        )
    if not numeric:
        raise InputError(
            f"{request.origin} has no column of numbers; its columns are {listing(list(table))}. "
            "Give each dimension a column, separated by commas, semicolons or tabs."
        )
    _refuse_strays(sample, numeric, request)
    return numeric


def _refuse_strays(sample: pd.DataFrame, numeric: Sequence[str], request: Request) -> None:
    """Stop at a numeric column that could as well be an id, a label or a note."""
    stems = {name: _family(name) for name in numeric}
    family, size = Counter(stems.values()).most_common(1)[0]
    fix = 'If it holds ids, name it `item`; if labels, name it `label` or set label = "NAME".'
    if size > 1 and 2 * size > len(numeric) and size < len(numeric):
        stray = next(name for name in numeric if stems[name] != family)
        raise InputError(
            f"{request.origin}: column {stray!r} is not named like the dimensions ({family}). "
            f'{fix} To leave it out, set key = "{family.replace("*", "[0-9]*")}". {_ALL_COLUMNS}'
        )
    if size == len(numeric) and isinstance(numeric[0], str):
        return
    whole = [name for name in numeric if _is_whole(sample[name])]
    strays = [name for name in whole if find([name], *names.ID_NAMES) or counts_rows(sample[name])]
    if len(whole) <= 2 and len(numeric) - len(whole) >= 2:
        strays += [name for name in whole if name in (numeric[0], numeric[-1])]
    if strays and len(numeric) > 1 and len(sample) > 2:
        stray = repr(strays[0]) if isinstance(strays[0], str) else f"{strays[0] + 1} (no header)"
        raise InputError(
            f"{request.origin}: column {stray} holds whole numbers, which may be ids or labels "
            f"rather than a dimension. {fix} {_ALL_COLUMNS}"
        )


def _family(name: object) -> str:
    return re.sub(r"\d+$", "*", str(name))


def _refuse_total_row(values: NDArray[np.float64], about: pd.DataFrame, origin: str) -> None:
    last = about.iloc[-1].dropna()
    for name, summary in _SUMMARIES.items():
        named = len(values) > 2 and find(last, name) is not None
        if named and np.allclose(summary(values[:-1], axis=0), values[-1], rtol=1e-2, atol=1e-2):
            raise InputError(
                f"{origin}, {place(about, len(about) - 1)} is the {name} of the rows above it, "
                "not an item. Remove it."
            )


def named_by_content(cells: pd.DataFrame) -> pd.DataFrame:
    """With no header, text that is mostly distinct holds ids, and other text labels."""
    roles: dict[str, object] = {}
    for name, column in cells.items():
        if numeric_share(column) <= 0.5 and column.notna().any():
            distinct = 2 * column.nunique() > len(column) and "item" not in roles
            roles.setdefault("item" if distinct else "label", name)
    return cells.rename(columns={name: role for role, name in roles.items()})


def _names_a_role(first: pd.Series, request: Request) -> bool:
    roles = (*names.FIRM_ID_NAMES, "label", request.label or "label")
    return find(first.dropna(), *roles) is not None


def _holds_lists(column: pd.Series) -> bool:
    first: Any = None if is_typed_number(column) else column.iloc[0]
    return isinstance(first, list | tuple) or np.ndim(first) > 0


def _is_whole(column: pd.Series) -> bool:
    if is_typed_number(column):
        return bool(column.dtype.kind != "f")
    return bool(pc.all(pc.match_substring_regex(to_text(column), r"^[-+]?\d+$")).as_py())
