"""Parquet and Arrow, with a list column or one column a dimension."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from embedgeom.ingest.arrays import as_array
from embedgeom.ingest.contents import Array, Contents, Request, Table
from embedgeom.ingest.items import with_index_as_column
from embedgeom.ingest.paths import open_binary
from embedgeom.ingest.sequential import SequentialRows
from embedgeom.ingest.source import BLOCK_VALUES
from embedgeom.ingest.vector_tables import dimension_columns, kind_by_header, list_column
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import reading
from embedgeom.storage.urls import redacted

_SAMPLE_ROWS = 256


@dataclass(frozen=True)
class _Parquet:
    url: str

    def layout(self, columns: Sequence[str]) -> tuple[list[int], pa.Table]:
        """The rows in each part that can be read on its own, and the whole of some columns."""
        with open_binary(self.url) as file:
            parquet = pq.ParquetFile(file)
            groups = [parquet.metadata.row_group(at) for at in range(parquet.num_row_groups)]
            return [group.num_rows for group in groups], parquet.read(columns)

    def batches(
        self, part: int, columns: Sequence[str] | None, n_rows: int
    ) -> Iterator[pa.RecordBatch]:
        with open_binary(self.url) as file:
            # Buffered, so that a row group of gigabytes is read a page at a time.
            parquet = pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
            for group in range(part, parquet.num_row_groups):
                yield from parquet.iter_batches(n_rows, [group], columns, use_threads=False)


@dataclass(frozen=True)
class _Arrow:
    """Both Arrow formats: files (Feather), and streams, which Hugging Face datasets writes."""

    url: str

    def layout(self, columns: Sequence[str]) -> tuple[list[int], pa.Table]:
        sizes, kept = [], []
        for batch in self._stored_batches(0, None):
            sizes.append(len(batch))
            # A copy, since a view would hold on to the batch's vectors.
            kept.append(batch.select(columns).take(np.arange(len(batch))))
        return (sizes if self._is_file() else [sum(sizes)]), pa.Table.from_batches(kept)

    def batches(
        self, part: int, columns: Sequence[str] | None, n_rows: int
    ) -> Iterator[pa.RecordBatch]:
        for batch in self._stored_batches(part, columns):
            yield from (batch.slice(at, n_rows) for at in range(0, len(batch), n_rows))

    def _is_file(self) -> bool:
        with open_binary(self.url, cache_type="none") as file:
            return file.read(6) == b"ARROW1"

    def _stored_batches(self, part: int, columns: Sequence[str] | None) -> Iterator[Any]:
        is_file = self._is_file()
        with open_binary(self.url) as file:
            if is_file:
                reader = pa.ipc.open_file(file)
                batches = map(reader.get_batch, range(part, reader.num_record_batches))
            else:
                batches = pa.ipc.open_stream(file)
            yield from (batch if columns is None else batch.select(columns) for batch in batches)


@dataclass(frozen=True)
class _Vectors:
    """Blocks of vectors, from the start of a part to the end of the file."""

    file: _Parquet | _Arrow
    columns: tuple[str, ...]
    width: int

    def __call__(self, part: int, row: int) -> Iterator[NDArray[Any]]:
        n_rows = max(1, BLOCK_VALUES // (4 * self.width))
        for batch in self.file.batches(part, list(self.columns), n_rows):
            if _is_list(batch.schema.types[0]):
                yield self._from_lists(batch.column(0), row)
            else:
                yield np.stack([_numbers(column) for column in batch.columns]).T
            row += len(batch)

    def _from_lists(self, lists: pa.Array, first_row: int) -> NDArray[Any]:
        """A null list gives a row of NaN, to be reported or dropped like any other."""
        values, ends = _flattened(lists)
        sizes, filled = np.diff(ends), np.asarray(lists.is_valid())
        if (uneven := filled & (sizes != self.width)).any():
            row = int(uneven.argmax())
            raise InputError(
                f"{redacted(self.file.url)}, row {first_row + row} has {sizes[row]} values in "
                f"{self.columns[0]!r}, and the first row {self.width}. Give each item one width."
            )
        vectors = _numbers(values).reshape(-1, self.width)
        if filled.all():
            return vectors
        padded = np.full((len(lists), self.width), np.nan, np.result_type(vectors, np.float32))
        padded[filled] = vectors
        return padded


def read_parquet(request: Request) -> Contents:
    return _read(_Parquet(request.url), request)


def read_arrow(request: Request) -> Contents:
    return _read(_Arrow(request.url), request)


def read_parquet_table(url: str) -> pd.DataFrame:
    with reading(url):
        return _whole(_Parquet(url))


def _read(file: _Parquet | _Arrow, request: Request) -> Contents:
    if not request.wants_vectors:
        return Table(_whole(file))
    sample = _sample(file)
    types = dict(zip(sample.schema.names, sample.schema.types, strict=True))
    plain = [name for name, kind in types.items() if _is_plain(kind)]
    head = _to_frame(pa.table(sample.select(plain)))
    lists = [name for name, kind in types.items() if _is_list(kind) and _is_number(_leaf(kind))]
    real = [name for name in lists if pa.types.is_floating(_leaf(types[name]))]
    # Token ids and masks often stand beside the embedding.
    if (name := list_column(lists if request.key else real or lists, request)) is not None:
        columns, width = [name], _list_width(sample.column(name), request.origin)
    elif request.kind is None and plain and kind_by_header(Table(head)):
        return Table(_whole(file))
    else:
        columns = dimension_columns(head, request)
        width = len(columns)
    others = [name for name in plain if name not in columns]
    sizes, about = file.layout(others)
    rows = SequentialRows.of(_Vectors(file, tuple(columns), width), sizes, width, request.origin)
    return Array(rows, _to_frame(about) if others else None)


def _sample(file: _Parquet | _Arrow) -> pa.RecordBatch:
    for batch in file.batches(0, None, _SAMPLE_ROWS):
        if len(batch):
            return batch
    raise InputError(f"{redacted(file.url)} has no rows. Check the path, or save it again.")


def _whole(file: _Parquet | _Arrow) -> pd.DataFrame:
    _, table = file.layout(_sample(file).schema.names)
    return with_index_as_column(table.to_pandas(integer_object_nulls=True))


def _to_frame(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas(ignore_metadata=True, types_mapper=_pandas_type)
    return frame


def _pandas_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    return None if pa.types.is_dictionary(kind) else pd.ArrowDtype(kind)


def _list_width(lists: pa.Array, origin: str) -> int:
    first = lists.drop_null()[:1]
    if not len(first):
        raise InputError(f"{origin} has no vector in its first {len(lists)} rows. Remove them.")
    shape = getattr(lists.type, "shape", None) or np.shape(first[0].as_py())
    return as_array(np.zeros((1, *shape), np.int8), f"A row of {origin}").rows.shape[1]


def _flattened(lists: pa.Array) -> tuple[pa.Array, NDArray[Any]]:
    """The innermost values of nested lists, and where among them each row starts and ends."""
    values, ends = lists, np.arange(len(lists) + 1)
    while _is_list(values.type):
        values = getattr(values, "storage", values)
        ends = np.r_[0, np.cumsum(pc.list_value_length(values).fill_null(0))][ends]
        values = values.flatten()
    return values, ends


def _numbers(values: pa.Array) -> NDArray[Any]:
    if not _is_number(values.type):
        values = values.cast(pa.float64())
    return np.asarray(values.to_numpy(zero_copy_only=False))


def _storage(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind)


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(_storage(kind), pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _leaf(kind: pa.DataType) -> pa.DataType:
    return _leaf(_storage(kind).value_type) if _is_list(kind) else kind


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _is_plain(kind: pa.DataType) -> bool:
    """Not images, audio or other nested things, which are never loaded."""
    binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
    return not (binary or pa.types.is_nested(_storage(kind)) or pa.types.is_null(kind))
