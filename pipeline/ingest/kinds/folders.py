"""A folder of files, each holding one item's vector, a batch of vectors, or a part of a table."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from embedgeom.ingest.cells import is_number
from embedgeom.ingest.contents import Array, Contents, Folder, NoRows, Request, Table
from embedgeom.ingest.formats import registry
from embedgeom.ingest.formats.folders import partition_values
from embedgeom.ingest.kinds.vectors import vectors_of
from embedgeom.ingest.names import column_order, is_index, listing
from embedgeom.ingest.source import Rows, with_columns
from embedgeom.schemas.errors import InputError
from embedgeom.storage.urls import suffix


@dataclass(frozen=True, eq=False)
class _FileRows:
    """One row a file. A file is first opened when its row is read."""

    request: Request
    names: Sequence[str]
    shape: tuple[int, int]
    model: str
    """The file that set the width."""
    first: int = 0
    """The row that `names` start at."""

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return np.array([self._vector(name) for name in self.only(start, stop).names])

    def only(self, start: int, stop: int) -> Self:
        return replace(self, names=self.names[start - self.first : stop - self.first], first=start)

    def _vector(self, name: str) -> NDArray[Any]:
        array = _read_vectors(_inside(self.request, name))
        if _vector_width(array) != self.shape[1]:
            raise InputError(
                f"{self.request.origin}/{name} has shape {array.rows.shape}, but {self.model} "
                f"is one vector of {self.shape[1]}. Give each item one vector of that width."
            )
        return array.load().ravel()


@dataclass(frozen=True, eq=False)
class _StackedRows:
    parts: Sequence[Rows]
    starts: Sequence[int]
    shape: tuple[int, int]

    def read(self, start: int, stop: int) -> NDArray[Any]:
        blocks = []
        for at in range(bisect_right(self.starts, start) - 1, len(self.parts)):
            part, first = self.parts[at], self.starts[at]
            if first >= stop:
                break
            blocks.append(part.read(max(start - first, 0), min(stop - first, part.shape[0])))
        return np.concatenate(blocks) if blocks else np.empty((0, self.shape[1]))

    def only(self, start: int, stop: int) -> Self:
        kept = slice(bisect_right(self.starts, start) - 1, bisect_left(self.starts, stop))
        return replace(self, parts=self.parts[kept], starts=self.starts[kept])


def folder_vectors(folder: Folder, request: Request) -> Array:
    inside, names = replace(request, url=folder.url, kind="vectors"), folder.names
    ends = [next(_read_each(_read_vectors, inside, order))[1] for order in (names, names[::-1])]
    if (width := _vector_width(ends[0])) is not None and _vector_width(ends[1]) is not None:
        rows = _FileRows(inside, names, (len(names), width), names[0])
        return Array(rows, _from_paths(names), part="one file an item")
    return _stacked(dict(_read_each(_read_vectors, inside, names)), request)


def folder_table(folder: Folder, request: Request) -> Contents:
    """Pairs, triplets or edges in parts, as Dask and Spark write them."""
    inside = replace(request, url=folder.url)
    parts = [part for _, part in _read_each(registry.read_file, inside, folder.names)]
    if len(parts) == 1:
        return parts[0]
    tables = [part.whole() for part in parts if isinstance(part, Table)]
    cells = [table.cells.drop(columns=_indexes(table.cells)) for table in tables]
    if len(tables) < len(parts) or any(set(each) != set(cells[0]) for each in cells):
        raise InputError(
            f"{request.origin} matches {len(parts)} files that are not parts of one table. "
            "Give each a space of its own."
        )
    if not tables[0].named:
        cells[1:] = [_under_header_of(cells[0], each) for each in cells[1:]]
    return Table(pd.concat(cells, ignore_index=True), tables[0].named)


def _inside(folder: Request, name: str) -> Request:
    return replace(folder, url=f"{folder.url}/{name}")


def _read_each[T](
    read: Callable[[Request], T], folder: Request, names: Iterable[str]
) -> Iterator[tuple[str, T]]:
    """Those that have rows."""
    has_rows = False
    for name in names:
        with suppress(NoRows):
            yield name, read(_inside(folder, name))
            has_rows = True
    if not has_rows:
        raise NoRows(f"None of the files of {folder.origin} has a row. Save them again.")


def _read_vectors(request: Request) -> Array:
    return vectors_of(registry.read_file(request), request)


def _vector_width(array: Array) -> int | None:
    """The width, if this is a single vector with no id of its own."""
    n_rows, width = array.rows.shape
    return n_rows * width if min(n_rows, width) == 1 and array.about is None else None


def _from_paths(names: Sequence[str]) -> pd.DataFrame:
    about = pd.DataFrame([partition_values(name) for name in names], range(len(names)))
    if "label" not in about and any("/" in name for name in names):
        about["label"] = [name.partition("/")[0] if "/" in name else None for name in names]
    return about.assign(item=[name[: name.lower().rindex(suffix(name))] for name in names])


def _stacked(batches: Mapping[str, Array], request: Request) -> Array:
    abouts = {name: _with_partition(batch, name) for name, batch in batches.items()}
    first_name, first = next(iter(batches.items()))
    width, columns = first.rows.shape[1], _columns(abouts[first_name])
    for name, batch in batches.items():
        if batch.rows.shape[1] != width or _columns(abouts[name]) != columns:
            raise InputError(
                f"In {request.origin}, {name} has width {batch.rows.shape[1]} and columns "
                f"{listing(_columns(abouts[name]))}, but {first_name} has {width} and "
                f"{listing(columns)}. Use a glob that picks the batches of one space."
            )
        if first.dimensions and batch.dimensions and {*first.dimensions} != {*batch.dimensions}:
            own = sorted({*batch.dimensions} - {*first.dimensions})
            raise InputError(
                f"In {request.origin}, {name} has the columns {listing(own, 3)}, and {first_name} "
                "does not. Give the dimensions the same names in every part."
            )
    *starts, n_rows = accumulate((batch.rows.shape[0] for batch in batches.values()), initial=0)
    parts = [
        with_columns(batch.rows, column_order(first.dimensions, batch.dimensions))
        for batch in batches.values()
    ]
    about = pd.concat(abouts.values(), ignore_index=True)
    return replace(
        first,
        rows=_StackedRows(parts, starts, (n_rows, width)),
        about=about if about.shape[1] else None,
        block_hashes=None,
        part=" of ".join(filter(None, [first.part, f"{len(batches):,} files"])),
    )


def _with_partition(batch: Array, name: str) -> pd.DataFrame:
    about = pd.DataFrame(index=range(batch.rows.shape[0])) if batch.about is None else batch.about
    return about.assign(**{k: v for k, v in partition_values(name).items() if k not in about})


def _columns(about: pd.DataFrame) -> list[str]:
    """Without indexes, since pandas saves none for a part that starts at row 0."""
    return sorted(str(name) for name in about if not is_index(name))


def _indexes(cells: pd.DataFrame) -> list[Any]:
    return [name for name in cells if isinstance(name, str) and is_index(name)]


def _under_header_of(first: pd.DataFrame, part: pd.DataFrame) -> pd.DataFrame:
    """A part of text without its header, if it repeats the first part's in some order."""
    header, own = (cells.iloc[0].fillna("").tolist() for cells in (first, part))
    if sorted(header) != sorted(own) or any(map(is_number, header)):
        return part
    return part.iloc[1:, [own.index(name) for name in header]].set_axis(first.columns, axis=1)
