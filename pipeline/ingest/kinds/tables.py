"""Tables of vectors: which columns are the numbers."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from embedgeom.ingest import names
from embedgeom.ingest.arrays import is_real, to_numpy
from embedgeom.ingest.cells import are_whole, numeric_shares, to_float_rows, to_text
from embedgeom.ingest.contents import Array, Request, Table
from embedgeom.ingest.formats import lists
from embedgeom.ingest.identity.roles import declared_id_column, label_column
from embedgeom.ingest.kinds.errors import SeveralSpaces, not_vectors
from embedgeom.ingest.kinds.headers import SAMPLE_ROWS, kind_by_header, with_names
from embedgeom.ingest.names import counts_rows, find, is_distinct, listing
from embedgeom.ingest.source import ArrayRows, Rows
from embedgeom.schemas.errors import InputError, suggestion

_ALL_COLUMNS = 'If it is a dimension, set key = "*".'


def table_vectors(given: Table, request: Request) -> Array:
    if request.kind is None and (kind := kind_by_header(given)):
        raise not_vectors(request.origin, kind)
    table = with_names(given, request)
    sample = table.cells.iloc[:SAMPLE_ROWS]
    numeric, others = _numeric_columns(sample, table.index, request)
    listed = {name: cells for name in others if lists.form_of(cells := as_arrow(sample[name]))}
    name = _list_column(listed, numeric, request)
    if name is None:
        columns = _dimensions(sample, numeric, request)
        width, part = len(columns), f"the columns {columns[0]} to {columns[-1]}"
        part = part if isinstance(columns[0], str) else "the columns of numbers"
    else:
        columns, part = [name], f"the column {name!r}"
        width = int(lists.widths(listed[name], request.dtype, f"{request.origin}, {part}")[0])

    rows: Rows
    if table.file is None:
        about = table.cells.drop(columns=columns)
        if name is None:
            rows = ArrayRows(to_float_rows(table.cells[columns], request.origin))
        else:
            cells, where = as_arrow(table.cells[name]), f"{request.origin}, {part}"
            rows = ArrayRows(lists.to_vectors(cells, width, request.dtype, where))
    elif found := table.file.split(table, columns, width, request.dtype):
        rows, about = found
    else:
        return table_vectors(given.whole(), request)
    # Short bytes may be ids. Other lists are nothing that an item could be known by.
    unused = [n for n in about if n in listed and not lists.is_bytes(listed[n].type)]
    about = about.drop(columns=unused)
    return Array(
        rows,
        about if about.shape[1] else None,
        part=part,
        dimensions=tuple(columns) if name is None and isinstance(columns[0], str) else None,
        passed_over=tuple(str(each) for each in others if each != name and each not in about),
        index=table.index,
    )


def _numeric_columns(
    sample: pd.DataFrame, index: Sequence[str], request: Request
) -> tuple[list[Any], list[Any]]:
    """Of the columns that are not ids, labels or indexes: those of numbers, and the others."""
    roles = {
        declared_id_column(sample, request),
        find(sample, *names.FIRM_ID_NAMES),
        label_column(sample, request.label),
        label_column(sample, None),
        *index,
    }
    free = [name for name in sample if name not in roles and not names.is_index(name)]
    nested = {name for name, cell in sample.iloc[0].items() if _is_list(cell)}
    plain = [name for name in free if name not in nested]
    shares = dict(zip(plain, numeric_shares(sample[plain]), strict=True))
    # A column that is named like the dimensions is one, however spoilt its cells are.
    families = {_family(name) for name in plain if shares[name] > 0.5} - {None}
    numeric = [name for name in plain if shares[name] > 0.5 or _family(name) in families]
    taken = set(numeric)
    return numeric, [name for name in free if name not in taken]


def _list_column(listed: Mapping[Any, pa.Array], numeric: Sequence[Any], request: Request) -> Any:
    """The column that holds whole vectors, if the vectors are not the numeric columns."""
    if request.key is not None:
        return find(listed, request.key)
    family, size = _largest_family(numeric)
    forms = {name: lists.form_of(cells) for name, cells in listed.items()}
    # Token ids and masks often stand beside the vectors, and so do hashes.
    for form in ("reals", *(("bytes", "integers") if size < 2 else ())):
        found = [name for name in listed if forms[name] == form]
        if len(found) > 1:
            raise SeveralSpaces(f"{request.origin} has several list columns", found)
        if found:
            break
    else:
        found = [
            n
            for n in listed
            if forms[n] == "integers" and np.ptp(lists.widths(listed[n], None, "")) == 0
        ]
    if found and size > 1:
        where = f"{request.origin}, column {found[0]!r}"
        if forms[found[0]] != "reals" or size > lists.widths(listed[found[0]], None, where)[0]:
            raise InputError(
                f"{where} holds lists, beside {size} columns named {family}. Set key = "
                f'"{found[0]}" or key = "{_pattern(family)}", whichever is the space.'
            )
    return found[0] if found else None


def _dimensions(sample: pd.DataFrame, numeric: Sequence[Any], request: Request) -> list[Any]:
    """`key` is a pattern for their names. Without one, no column may be in doubt."""
    if request.key is not None:
        if chosen := [name for name in numeric if fnmatchcase(str(name), request.key)]:
            return chosen
        raise InputError(
            f"{request.origin} has no column of numbers that matches key = {request.key!r}. "
            + suggestion(request.key, map(str, sample.columns[:50]))
        )
    if not numeric:
        raise InputError(
            f"{request.origin} has no column of numbers; its columns are {listing(list(sample))}. "
            "Give each dimension a column, separated by commas, semicolons or tabs."
        )
    fix = 'If it holds ids or labels, set id = "NAME" or label = "NAME".'
    family, size = _largest_family(numeric)
    if size > 1 and 2 * size > len(numeric):
        for stray in (name for name in numeric if _family(name) != family):
            column = sample[[stray]]
            if not (
                len(sample) > 2 and are_whole(column)[0] and is_distinct(to_text(column[stray]))
            ):
                raise InputError(
                    f"{request.origin}: column {stray!r} is not named like the dimensions "
                    f'({family}). {fix} To leave it out, set key = "{_pattern(family)}". '
                    + _ALL_COLUMNS
                )
        return [name for name in numeric if _family(name) == family]
    whole = [
        name for name, is_whole in zip(numeric, are_whole(sample[numeric]), strict=True) if is_whole
    ]
    strays = [
        name for name in whole if names.is_id_like(name) or counts_rows(to_text(sample[name]))
    ]
    if len(whole) <= 2 and len(numeric) - len(whole) >= 2:
        strays += [
            n
            for n in whole
            if n in (numeric[0], numeric[-1])
            or (len(sample) > 20 and is_distinct(to_text(sample[n])))
        ]
    if strays and len(numeric) > 1 and len(sample) > 2:
        stray = repr(strays[0]) if isinstance(strays[0], str) else f"{strays[0] + 1} (no header)"
        raise InputError(
            f"{request.origin}: column {stray} holds whole numbers, which may be ids or labels "
            f"rather than a dimension. {fix} {_ALL_COLUMNS}"
        )
    return list(numeric)


def _family(name: object) -> str | None:
    """`d*` for `d0`, `d1` and so on. None for a name that ends in no number."""
    return re.sub(r"\d+$", "*", name) if isinstance(name, str) and name[-1:].isdigit() else None


def _largest_family(columns: Sequence[Any]) -> tuple[str, int]:
    sizes = Counter(filter(None, map(_family, columns)))
    return sizes.most_common(1)[0] if sizes else ("", 0)


def _pattern(family: str) -> str:
    return family.replace("*", "[0-9]*")


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or bool(getattr(cell, "ndim", 0))


def as_arrow(column: pd.Series) -> pa.Array:
    if column.dtype == object and (first := next(filter(_is_list, column), None)) is not None:
        with suppress(ValueError):  # Lists of uneven lists are no vectors.
            if is_real(row := to_numpy(first)) and sum(size > 1 for size in row.shape) <= 1:
                return pa.array([to_numpy(c).ravel() if _is_list(c) else None for c in column])
    try:
        cells = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return to_text(column)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
