"""Delimited text as people save it, parsed by pandas.

Only the first rows are read at first. They show which columns are numbers, so that the whole file
can be parsed straight to those, which is ten times as fast as going through cells of text.
"""

import csv
import io
import os
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from embedgeom.ingest.cells import TEXT, is_number, place
from embedgeom.ingest.contents import Network, NoRows, Request, Table
from embedgeom.ingest.formats import text_layout
from embedgeom.ingest.formats.networks import read_edgelist
from embedgeom.ingest.limits import check_loaded_size
from embedgeom.ingest.names import null_where
from embedgeom.ingest.paths import open_binary
from embedgeom.ingest.source import ArrayRows, Rows
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import reading
from embedgeom.storage.urls import Location, is_local, locate, redacted

_FEWEST_HEAD_LINES = 24
_MOST_HEAD_LINES = 1024
_HEAD_CHARACTERS = 2**16


@dataclass(frozen=True)
class _Text:
    url: str
    delimiter: str
    has_quoting: bool
    width: int
    is_ragged: bool
    """Whether its lines differ in width. Those of a triangle grow to the end."""
    start: int = 0
    """The line, from 0, at which the table starts."""
    header: Sequence[str] | None = None
    """Names that do not stand in the table's first row."""
    n_rows: int | None = None
    """What the file itself promises."""
    filled: Sequence[int] = ()
    """The columns that have something in the first rows."""

    def whole(self) -> pd.DataFrame:
        with reading(self.url):
            last = list(deque(filter(str.strip, _lines(self.url)), 1)) if self.is_ragged else []
            width = max([self.width, *text_layout.widths(last, self.delimiter, self.has_quoting)])
            parsed = self.parse(self.start, dict.fromkeys(range(width), TEXT))
        cells = self.tidy(pd.DataFrame({name: _trimmed(each) for name, each in parsed.items()}))
        self._check_count(len(cells) - 1)
        cells.columns = pd.RangeIndex(cells.shape[1])
        cells.attrs["last_line"] = parsed.index[-1]
        return cells

    def split(
        self, table: Table, columns: Sequence[Any], width: int, dtype: str | None
    ) -> tuple[Rows, pd.DataFrame] | None:
        if len(columns) != width:
            return None
        places = dict(zip(table.cells.columns, self.filled, strict=True))
        numbers = [places.pop(name) for name in columns]
        types = dict.fromkeys(range(self.width), TEXT) | dict.fromkeys(numbers, np.float64)
        try:
            parsed = self.parse(table.cells.index[0] - 1, types)
        except (ValueError, OSError, EOFError):
            return None
        values = parsed[numbers].to_numpy()
        texts = {at: _trimmed(parsed[at]) for at, kind in types.items() if kind is TEXT}
        about = pd.DataFrame({name: texts.pop(at) for name, at in places.items()}, parsed.index)
        if any(spare.notna().any() for spare in texts.values()):
            return None
        blank = np.flatnonzero(np.isnan(values[:, 0]) & about.isna().all(axis=1).to_numpy())
        if len(blank := blank[np.isnan(values[blank]).all(axis=1)]):
            values, about = np.delete(values, blank, axis=0), about.drop(about.index[blank])
        self._check_count(len(values))
        return ArrayRows(values), about

    def parse(self, start: int, types: dict[int, Any], n_rows: int | None = None) -> pd.DataFrame:
        """The index is each row's line number."""
        # Given a path, pandas can use several cores.
        source = nullcontext(locate(self.url)[1]) if is_local(self.url) else _opened(self.url)
        try:
            with source as file:
                cells = pd.read_csv(
                    file,
                    sep=r"\s+" if self.delimiter == " " else self.delimiter,
                    header=None,
                    names=list(types),
                    dtype=types,
                    skiprows=start,
                    nrows=n_rows,
                    quoting=csv.QUOTE_MINIMAL if self.has_quoting else csv.QUOTE_NONE,
                    keep_default_na=False,
                    na_values=[""],
                    skip_blank_lines=False,
                    skipinitialspace=True,
                )
        except pd.errors.ParserError as error:
            raise _uneven(redacted(self.url), str(error)) from None
        return cells.set_axis(pd.RangeIndex(start + 1, start + 1 + len(cells), name="line"))

    def tidy(self, cells: pd.DataFrame) -> pd.DataFrame:
        """With any header as the first row, and without empty rows and columns."""
        if self.header is not None:
            names = [name or None for name in self.header]
            names += [None] * (cells.shape[1] - len(names))
            line = pd.Index([self.start], name="line")
            cells = pd.concat([pd.DataFrame([names], line, dtype=cells.dtypes[0]), cells])
        filled = cells.notna().to_numpy()
        return cells.loc[filled.any(axis=1), filled.any(axis=0)]

    def _check_count(self, n_rows: int) -> None:
        if self.n_rows not in (None, n_rows):
            raise InputError(
                f"{redacted(self.url)} has {n_rows:,} rows, but its first line says "
                f"{self.n_rows:,}. Check that it is whole, or correct that line."
            )


def read_text(request: Request) -> Table | Network:
    lines = _head(request.url)
    if request.kind in (None, "graph") and (delimiter := text_layout.edge_list_delimiter(lines)):
        return read_edgelist(request, delimiter)
    return _sampled(request.url, lines)


def read_text_table(path: Location) -> pd.DataFrame:
    """A table with a header. Cells are text, null where empty; the index is the line number."""
    return with_header(read_cells(path), redacted(path))


def read_cells(path: Location) -> pd.DataFrame:
    """The same, with any header as the first row."""
    url = os.fspath(path)
    with reading(url):
        return _sampled(url, _head(url)).whole().cells


def with_header(cells: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Name the columns after the first row. Only the first may have no name."""
    names = cells.iloc[0].fillna("").tolist()
    table = cells.iloc[1:].set_axis(names, axis=1)
    table.attrs["header_line"] = cells.index[0]
    if table.empty:
        raise NoRows(f"{origin} has a header line and no rows under it. Save it again.")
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


def _head(url: str) -> list[str]:
    filesystem, path = locate(url)
    check_loaded_size(filesystem.size(path), redacted(url))
    lines, size = [], 0
    for line in _lines(url):
        lines.append(line)
        size += len(line)
        if len(lines) >= (_FEWEST_HEAD_LINES if size > _HEAD_CHARACTERS else _MOST_HEAD_LINES):
            break
    if any("\0" in line for line in lines):
        raise UnicodeError
    if not any(line.strip(' \t\n,;|"') for line in lines):
        raise NoRows(f"{redacted(url)} is empty. Check the path, or save it again.")
    return lines


def _sampled(url: str, lines: Sequence[str]) -> Table:
    n_words = text_layout.word_count(lines)
    delimiter = " " if n_words else text_layout.delimiter_of(lines)
    is_literal = n_words or (
        _has_quotes(url, lines) and text_layout.quotes_are_text(_lines(url), delimiter)
    )
    widths = text_layout.widths(lines, delimiter, not is_literal)
    width = max(widths)
    file = _Text(url, delimiter, not is_literal, width, is_ragged=len(set(widths[-3:])) > 1)
    head = file.parse(0, dict.fromkeys(range(width), object), len(lines))
    rows = [[cell.strip() for cell in row] for row in head.to_numpy(na_value="")]
    if n_words:
        header = ["item", *(f"d{at}" for at in range(width - 1))]
        file = replace(file, start=1, header=header, n_rows=n_words)
    elif start := text_layout.first_row(lines, rows):
        above = text_layout.detached_header(lines[start - 1], rows[start - 1], rows[start])
        file = replace(file, start=start, header=above)
    texts = np.array(rows[file.start :], object)
    texts[texts == ""] = None
    cells = file.tidy(pd.DataFrame(texts, head.index[file.start :], dtype=object))
    file = replace(file, filled=cells.columns.tolist())
    return Table(cells.set_axis(pd.RangeIndex(cells.shape[1]), axis=1), named=False, file=file)


def _has_quotes(url: str, head: Sequence[str]) -> bool:
    if not re.search(r"[^-+.\deE\s,;|]", "".join(head[len(head) // 2 :])):
        return False  # Numbers alone have none, which spares most large files a pass.
    with _opened(url) as file:
        return any(b'"' in block for block in iter(partial(file.read, 2**20), b""))


def _opened(url: str) -> Any:
    return open_binary(url, compression="infer")


def _lines(url: str) -> Iterator[str]:
    with io.TextIOWrapper(_opened(url), encoding="utf-8-sig") as file:
        yield from file


def _trimmed(column: pd.Series) -> pd.Series:
    """Text without the spaces around it, and null where nothing is left."""
    cells = pc.utf8_trim_whitespace(pa.array(column))
    cells = null_where(pc.equal(cells, ""), cells)
    return pd.Series(pd.arrays.ArrowStringArray(cells), column.index)


def _uneven(origin: str, problem: str) -> InputError:
    if match := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", problem):
        expected, line, found = match.groups()
        return InputError(
            f"{origin}, line {line} has {found} cells, and the lines above it {expected}. "
            "Put quotes around a cell that holds the delimiter."
        )
    return InputError(f"{origin} has a quote that is never closed ({problem.strip()}). Close it.")
