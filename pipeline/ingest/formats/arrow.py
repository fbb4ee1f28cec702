"""Parquet and Arrow, read a part at a time."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from embedgeom.ingest import names
from embedgeom.ingest.contents import NoRows, Request, Table
from embedgeom.ingest.formats import lists
from embedgeom.ingest.formats.sequential import SequentialRows
from embedgeom.ingest.paths import open_binary
from embedgeom.ingest.source import BLOCK_VALUES, Rows
from embedgeom.storage.files import reading
from embedgeom.storage.urls import redacted

_SAMPLE_ROWS = 256
_LONGEST_BINARY_ID = 64


@dataclass(frozen=True)
class _File(ABC):
    """Its columns are flat: the field `path` of a struct `image` is the column `image.path`."""

    url: str
    keeps_every_label: bool
    small: tuple[str, ...] = ()
    """The columns that hold no lists, images or the like, and so may be loaded whole."""

    @abstractmethod
    def layout(self, columns: Sequence[str]) -> tuple[list[int], pa.Table]:
        """The rows in each part that can be read on its own, and the whole of some columns."""

    @abstractmethod
    def batches(self, part: int, columns: Sequence[str] | None, n_rows: int) -> Iterator[pa.Table]:
        """From the start of a part to the end of the file."""

    def whole(self) -> pd.DataFrame:
        with reading(self.url):
            sizes, table = self.layout(self.small)
        return self.frame(table, sum(sizes))

    def split(
        self, table: Table, columns: Sequence[Any], width: int, dtype: str | None
    ) -> tuple[Rows, pd.DataFrame]:
        taken = set(columns)
        with reading(self.url):
            sizes, others = self.layout([name for name in self.small if name not in taken])
        vectors = _Vectors(self, tuple(columns), width, dtype)
        rows = SequentialRows.of(vectors, sizes, width, redacted(self.url))
        return rows, self.frame(others, sum(sizes))

    def frame(self, table: pa.Table, n_rows: int) -> pd.DataFrame:
        """With the index first, and what only the metadata says written out."""
        cells = dict(zip(table.column_names, table.columns, strict=True))
        index = {}
        for name, span in _indexes(table.schema).items():
            if span is not None:
                index[name] = pa.array(span.start + span.step * np.arange(n_rows))
            elif name in cells:
                index[name] = cells[name]
        if not self.keeps_every_label:
            for name in cells.keys() & _class_labels(table.schema):
                cells[name] = pc.if_else(pc.less(cells[name], 0), None, cells[name])
        frame: pd.DataFrame = pa.table(index | cells).to_pandas(types_mapper=pd.ArrowDtype)
        return frame.reindex(pd.RangeIndex(n_rows))


class ParquetFile(_File):
    def layout(self, columns: Sequence[str]) -> tuple[list[int], pa.Table]:
        with open_binary(self.url) as file:
            parquet = pq.ParquetFile(file)
            groups = [parquet.metadata.row_group(at) for at in range(parquet.num_row_groups)]
            table = _flat(parquet.read(list(columns)), columns)
            metadata = parquet.schema_arrow.metadata
            return [group.num_rows for group in groups], table.replace_schema_metadata(metadata)

    def group(self, at: int, columns: Sequence[str]) -> pd.DataFrame:
        with open_binary(self.url) as file:
            parquet = pq.ParquetFile(file)
            table = _flat(parquet.read_row_group(at, list(columns), use_threads=False), columns)
        return self.frame(table.replace_schema_metadata(parquet.schema_arrow.metadata), len(table))

    def batches(self, part: int, columns: Sequence[str] | None, n_rows: int) -> Iterator[pa.Table]:
        with open_binary(self.url) as file:
            # Buffered, so that a row group of gigabytes is read a page at a time.
            parquet = pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
            for group in range(part, parquet.num_row_groups):
                for batch in parquet.iter_batches(n_rows, [group], columns, use_threads=False):
                    yield _flat(pa.Table.from_batches([batch]), columns)


class _Arrow(_File):
    """Both Arrow formats: files (Feather), and streams, which Hugging Face datasets writes."""

    def layout(self, columns: Sequence[str]) -> tuple[list[int], pa.Table]:
        sizes, kept = [], []
        for batch in self._stored_batches(0, columns):
            sizes.append(len(batch))
            # A copy, since a view would hold on to the batch's vectors.
            kept.append(_flat(batch, columns).take(np.arange(len(batch))))
        return (sizes if self._is_file() else [sum(sizes)]), pa.concat_tables(kept)

    def batches(self, part: int, columns: Sequence[str] | None, n_rows: int) -> Iterator[pa.Table]:
        for batch in self._stored_batches(part, columns):
            for start in range(0, len(batch), n_rows):
                yield _flat(batch.slice(start, n_rows), columns)

    def _is_file(self) -> bool:
        with open_binary(self.url, cache_type="none") as file:
            return file.read(6) == b"ARROW1"

    def _stored_batches(self, part: int, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        """With these columns at least. Others are not decompressed."""
        is_file = self._is_file()
        opener = pa.ipc.open_file if is_file else pa.ipc.open_stream
        with open_binary(self.url) as file:
            fields = enumerate(opener(file).schema.names if columns else ())
            starts = {name.partition(".")[0] for name in columns or ()}
            wanted = [at for at, name in fields if name.partition(".")[0] in starts]
            file.seek(0)
            batches = reader = opener(file, options=pa.ipc.IpcReadOptions(included_fields=wanted))
            if is_file:
                batches = map(reader.get_batch, range(part, reader.num_record_batches))
            yield from (pa.Table.from_batches([batch]) for batch in batches)


@dataclass(frozen=True)
class _Vectors:
    """Blocks of vectors, from the start of a part to the end of the file."""

    file: _File
    columns: tuple[str, ...]
    width: int
    dtype: str | None

    def __call__(self, part: int, row: int) -> Iterator[NDArray[Any]]:
        where = f"{redacted(self.file.url)}, column {self.columns[0]!r}"
        n_rows = max(1, BLOCK_VALUES // (4 * self.width))
        for batch in self.file.batches(part, list(self.columns), n_rows):
            first, *others = (column.chunk(0) for column in batch.columns)
            if others:
                yield np.stack([lists.to_numbers(column) for column in (first, *others)]).T
            else:
                yield lists.to_vectors(first, self.width, self.dtype, where, row)
            row += len(batch)


def read_parquet(request: Request) -> Table:
    return _read(ParquetFile(request.url, request.unlabelled is not None))


def read_arrow(request: Request) -> Table:
    return _read(_Arrow(request.url, request.unlabelled is not None))


def _read(file: _File) -> Table:
    sample = next(filter(len, file.batches(0, None, _SAMPLE_ROWS)), None)
    if sample is None:
        raise NoRows(f"{redacted(file.url)} has no rows. Check the path, or save it again.")
    columns = zip(sample.column_names, sample.columns, strict=True)
    file = replace(file, small=tuple(name for name, cells in columns if _is_small(cells)))
    return Table(file.frame(sample, len(sample)), index=tuple(_indexes(sample.schema)), file=file)


def _indexes(schema: pa.Schema) -> dict[str, range | None]:
    """The index that pandas saved. Evenly stepped integers are only described, as a range."""
    found: dict[str, range | None] = {}
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, str):
            found[index] = None
        elif index["name"] is not None or (index["start"], index["step"]) != (0, 1):
            name = names.INDEX if index["name"] is None else str(index["name"])
            found[name] = range(index["start"], index["stop"], index["step"])
    return found


def _class_labels(schema: pa.Schema) -> set[str]:
    """The columns in which, by Hugging Face's convention, -1 means no label."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        name
        for name, feature in described.get("info", {}).get("features", {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _flat(table: pa.Table, columns: Sequence[str] | None) -> pa.Table:
    """These columns, with structs taken apart, and in types that every Arrow function takes."""
    found = {}
    pending = list(zip(table.column_names, table.columns, strict=True))[::-1]
    while pending:
        name, cells = pending.pop()
        if pa.types.is_struct(cells.type) and not lists.is_spark_vector(cells.type):
            fields = (f"{name}.{field.name}" for field in cells.type)
            pending += reversed(list(zip(fields, cells.flatten(), strict=True)))
        else:
            found[name] = cells
    chosen = {name: _plain(found[name]) for name in (found if columns is None else columns)}
    return pa.table(chosen, metadata=table.schema.metadata) if chosen else table.select([])


def _plain(cells: Any) -> Any:
    if pa.types.is_dictionary(cells.type) and cells.num_chunks:
        return pa.chunked_array([_plain(c.dictionary).take(c.indices) for c in cells.chunks])
    if pa.types.is_string_view(cells.type):
        return cells.cast(pa.large_string())
    return cells.cast(pa.large_binary()) if pa.types.is_binary_view(cells.type) else cells


def _is_small(cells: pa.ChunkedArray) -> bool:
    if lists.is_bytes(cells.type):
        return bool((pc.max(pc.binary_length(cells)).as_py() or 0) <= _LONGEST_BINARY_ID)
    return not (lists.is_list(cells.type) or pa.types.is_nested(cells.type))
