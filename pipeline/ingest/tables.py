"""Delimited text as people save it: any usual delimiter, title lines, blank lines, padding."""

import csv
import io
import os
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import pandas as pd

from embedgeom.ingest.cells import TEXT, is_number, place, trimmed
from embedgeom.ingest.limits import check_loaded_size
from embedgeom.ingest.names import is_index
from embedgeom.ingest.paths import open_binary
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import reading
from embedgeom.storage.urls import Location, locate, redacted

# In order of preference: decimal commas may stand between the first three.
_DELIMITERS = ("\t", ";", "|", ",")
_COMMENT = re.compile(r"[#%]+(\s|$)")
_HEAD_LINES = 60
_CELLS_AT_ONCE = 2**21


class Head(NamedTuple):
    """A file's first lines, and what they say of its layout."""

    lines: Sequence[str]
    rows: Sequence[Sequence[str]]
    delimiter: str
    start: int
    """The line, from 0, at which the table starts."""


def read_text_table(path: Location) -> pd.DataFrame:
    """A table with a header. Cells are text, null where empty; the index is the line number."""
    return with_header(read_cells(path, read_head(path)), redacted(path))


def read_head(path: Location) -> Head:
    with reading(path):
        filesystem, inner_path = locate(path)
        check_loaded_size(filesystem.size(inner_path), redacted(path))
        with _open_text(path) as file:
            lines = list(islice(file, _HEAD_LINES))
        if any("\0" in line for line in lines):
            raise UnicodeError
        delimiter = _delimiter(lines)
        rows = [_split(line, delimiter) for line in lines]
    if not any(any(row) for row in rows):
        raise InputError(f"{redacted(path)} is empty. Check the path, or save it again.")
    return Head(lines, rows, delimiter, _first_row(lines, rows))


def read_cells(path: Location, head: Head) -> pd.DataFrame:
    """As `read_text_table`, but any header is left as the first row."""
    lines, rows, delimiter, start = head
    with reading(path):
        cells = _parse(path, delimiter, start, max(len(row) for row in rows[start:]))
    if header := _detached_header(lines[:start], delimiter, rows[start]):
        above = pd.DataFrame([header], index=pd.Index([start], name="line"), dtype=TEXT)
        cells = pd.concat([above, cells]).astype(TEXT)
    last_line = cells.index[-1]
    filled = cells.notna()
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    cells.columns = pd.RangeIndex(cells.shape[1])
    cells.attrs["last_line"] = last_line
    return cells


def with_header(cells: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Name the columns after the first row. Only the first may have no name."""
    names = cells.iloc[0].fillna("").tolist()
    table = cells.iloc[1:].set_axis(names, axis=1)
    table.attrs["header_line"] = cells.index[0]
    if table.empty:
        raise InputError(f"{origin} has a header line and no rows under it. Save it again.")
    if "" in names[1:]:
        stray = table.iloc[:, names.index("", 1)].dropna()
        raise InputError(
            f"{origin}, {place(stray, 0)}: {stray.iloc[0]!r} is in a column that has no name. "
            "Name the column, or put quotes around a cell that holds the delimiter."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{origin}, {place(cells, 0)}: the header has {repeated[0]!r} twice. "
            "Start the file with a line that gives each column its own name."
        )
    # Files joined end to end repeat their header.
    suspects = table[table.iloc[:, -1].eq(names[-1]).fillna(False)]
    if len(names) > 1 and not is_number(names[-1]) and not suspects.empty:
        table = table.drop(suspects.index[suspects.fillna("").eq(names).all(axis=1)])
    return table


def _open_text(path: Location) -> io.TextIOWrapper:
    file = open_binary(os.fspath(path), compression="infer")
    return io.TextIOWrapper(file, encoding="utf-8-sig")


def _split(line: str, delimiter: str) -> list[str]:
    text = line.strip() if delimiter == " " else line.rstrip("\n")
    cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _delimiter(head: Sequence[str]) -> str:
    """The delimiter that splits the most lines into the same number of cells."""
    lines = [line for line in head if line.strip() and not _COMMENT.match(line)]

    def agreement(delimiter: str) -> int:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        widths = [width for row in rows if (width := len(row)) > 1]
        return max(Counter(widths).values()) if widths and 3 * len(widths) > len(lines) else 0

    csv.field_size_limit(2**31 - 1)  # With the wrong delimiter, a whole line is one cell.
    best = max(_DELIMITERS, key=agreement)
    # Names hold spaces too, so spaces must split the first line as well as the others.
    if not agreement(best) and agreement(" ") and len(lines[0].split()) > 1:
        return " "
    return best if agreement(best) else ","


def _extent(row: Sequence[str]) -> int:
    return max((position + 1 for position, cell in enumerate(row) if cell), default=0)


def _first_row(head: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    """Where the table starts: below comments, and titles that are narrower than it is."""
    kept = [at for at, row in enumerate(rows) if any(row) and not _COMMENT.match(head[at])]
    if not kept:
        return next(at for at, row in enumerate(rows) if any(row))
    usual = statistics.median_high(_extent(rows[at]) for at in kept)
    return next(
        at
        for at in kept
        if _extent(rows[at]) >= usual or 2 * sum(map(is_number, rows[at])) > _extent(rows[at])
    )


def _detached_header(
    above: Sequence[str], delimiter: str, first: Sequence[str]
) -> list[str | None] | None:
    """A header that passed for a title: NumPy's is a comment, and R's skips the row names."""
    if not above or not any(map(is_number, first)) or is_index(first[0]):
        return None
    comment = _COMMENT.match(above[-1])
    names = _split(above[-1][comment.end() if comment else 0 :], delimiter)
    if not all(names) or len(names) < 2:
        return None
    if comment:
        return [*names] if len(names) == len(first) else None
    return [None, *names] if len(names) == len(first) - 1 else None


def _parse(path: Location, delimiter: str, start: int, width: int) -> pd.DataFrame:
    with _open_text(path) as file:
        for _ in range(start):
            file.readline()
        try:
            chunks = pd.read_csv(
                file,
                sep=r"\s+" if delimiter == " " else delimiter,
                names=range(width),
                dtype=TEXT,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=max(1, _CELLS_AT_ONCE // width),
            )
            cells = pd.concat(chunks)
        except pd.errors.ParserError as error:
            raise _uneven(redacted(path), str(error), start) from None
    cells = pd.DataFrame({name: trimmed(column) for name, column in cells.items()})
    return cells.set_axis(pd.RangeIndex(start + 1, start + 1 + len(cells), name="line"))


def _uneven(origin: str, problem: str, start: int) -> InputError:
    if match := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", problem):
        expected, line, found = map(int, match.groups())
        return InputError(
            f"{origin}, line {line + start} has {found} cells, and the lines above it "
            f"{expected}. Put quotes around a cell that holds the delimiter."
        )
    return InputError(f"{origin} has a quote that is never closed ({problem.strip()}). Close it.")
