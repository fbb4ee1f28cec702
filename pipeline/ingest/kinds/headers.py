"""What a table's first row is, and what a header says of the table's kind."""

from dataclasses import replace

import pandas as pd

from embedgeom.ingest import names
from embedgeom.ingest.cells import (
    are_whole,
    is_missing,
    is_number,
    numeric_shares,
    place,
    to_text,
)
from embedgeom.ingest.contents import Request, Table
from embedgeom.ingest.formats import lists
from embedgeom.ingest.formats.text import with_header
from embedgeom.ingest.names import counts_rows, find, listing
from embedgeom.schemas.errors import InputError

SAMPLE_ROWS = 1000


def with_names(table: Table, request: Request) -> Table:
    """A table of vectors, named by its header or, without one, by what its columns hold."""
    if table.named:
        return table
    body = table.cells.iloc[1 : SAMPLE_ROWS + 1]
    shares = numeric_shares(body if len(body) else table.cells)
    if _has_header(table.cells, body.columns[shares > 0.5], request):
        return replace(table, cells=with_header(table.cells, request.origin), named=True)
    roles: dict[str, object] = {}
    for name in body.columns[shares <= 0.5]:
        column = table.cells[name]
        if column.str.fullmatch(r"[\[(]+\s*[-+.\d][-+.\deE]*").all():
            raise InputError(
                f"{request.origin} has lists in brackets, which its delimiter cuts apart. "
                "Remove the brackets, or put quotes around each list."
            )
        if not lists.form_of(to_text(column)):
            distinct = 2 * column.nunique() > len(column) and "item" not in roles
            roles.setdefault("item" if distinct else "label", name)
    cells = table.cells.rename(columns={name: role for role, name in roles.items()})
    return replace(table, cells=cells, named=True)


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
    if len(body) < 3 or not isinstance(corner := body.iloc[0, 0], str) or corner not in header:
        return None
    if counts_rows(rows := to_text(body.iloc[:, 0])) or not set(rows.to_pylist()) <= set(header):
        return None
    if table.file is not None:
        return kind_by_header(table.whole())
    if set(rows.to_pylist()) != set(header[-len(body) :]):
        return None
    own = body.iloc[0, header.index(corner) + body.shape[1] - len(header)]
    return "distance" if is_missing(own) or not str(own).strip("0.,") else "similarity"


def _has_header(cells: pd.DataFrame, numeric: pd.Index, request: Request) -> bool:
    first, body = cells.iloc[0], cells.iloc[1 : SAMPLE_ROWS + 1]
    if body.empty:
        return not any(map(is_number, first))
    above = first[numeric].tolist()
    words = [cell for cell in above if not is_number(cell) and not is_missing(cell)]
    for at in first.index.difference(numeric):
        if lists.form_of(to_text(first[[at]])):
            return False
        if not is_missing(first[at]) and lists.form_of(to_text(body[at])) == "reals":
            return True
    if not above or 2 * len(words) >= len(above):
        return True
    # pandas and R number the columns that have no names, and leave the corner empty.
    has_corner = pd.isna(first.iloc[0])
    numbers = [cell for cell in above[has_corner and numeric[0] == 0 :] if cell not in words]
    roles = (*names.FIRM_ID_NAMES, *filter(None, ["label", request.label, request.id]))
    if all(isinstance(cell, str) and cell.isdigit() for cell in numbers):
        if find(first.dropna(), *roles) is not None:  # Above fractions, `id` is only a word.
            return True
        if numbers and counts_rows(to_text(pd.Series(sorted(map(int, numbers))))):
            if has_corner or not are_whole(body[numeric]).all():
                return True
            raise InputError(
                f"{request.origin}, {place(cells, 0)} ({listing(numbers, 3)}) may be a header or a "
                "row of numbers. Start the file with a header of names, such as d0,d1,d2."
            )
        return bool(has_corner) and (0 not in numeric or counts_rows(to_text(body[0])))
    return False
