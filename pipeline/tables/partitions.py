"""One block of rows of a large table, as a DataFrame: cuDF's on a GPU, or else pandas'."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from embedgeom.jobs.steps import Context, Device, row_numbers
from embedgeom.schemas.records import Array


@dataclass(frozen=True, eq=False)
class Partition:
    table_key: str
    schema: pa.Schema
    keys: Mapping[str, Any]
    """The dataset and the space, or pair, that all its rows have."""
    rows: slice
    numbers: Mapping[str, Array]
    """The whole space's stored columns. `source` and `target` hold positions in `names`."""
    texts: Mapping[str, pa.Array]
    """Further columns, for these rows only."""
    names: pa.Array | None = None
    """Of all the space's rows. Without them, a row is named by its number."""
    numbered: str | None = None
    """The column that names its rows by their numbers, if `texts` has none."""

    @property
    def n_rows(self) -> int:
        return int(self.rows.stop - self.rows.start)

    def __dask_tokenize__(self) -> Any:
        """Dask would otherwise hash every id again, for each partition."""
        return self.table_key, *self.keys.values(), self.rows.start, self.rows.stop


class Summary(NamedTuple):
    """Of a column's values that are not null."""

    n: int
    mean: float
    sd: float
    min: float
    max: float


def frame_library(device: Device) -> Any:
    return import_module("cudf" if device == "gpu" and find_spec("cudf") else "pandas")


def build(context: Context, partition: Partition) -> Any:
    """The DataFrame, without the columns that no job filled."""
    frames = frame_library(context.device)

    def series(values: pa.Array) -> Any:
        if frames.__name__ == "cudf":
            return frames.Series.from_arrow(values)
        return frames.Series(frames.arrays.ArrowExtensionArray(values))

    def picked(names: pa.Array, positions: Any) -> Any:
        return series(names).take(positions).reset_index(drop=True)

    def numerals(numbers: Any) -> Any:
        return series(pa.array(numbers).cast(pa.string()))

    firsts = np.zeros(partition.n_rows, np.int32)
    columns = {name: picked(pa.array([key]), firsts) for name, key in partition.keys.items()}
    columns |= {name: series(values) for name, values in partition.texts.items()}
    if partition.numbered is not None:
        columns[partition.numbered] = numerals(row_numbers(partition.rows))
    for field in partition.schema:
        if field.name in partition.numbers:
            values = context.read(partition.numbers[field.name], partition.rows)
            if field.name in ("source", "target"):
                names, ends = partition.names, values.astype(np.int32)
                columns[field.name] = numerals(ends) if names is None else picked(names, ends)
            else:
                # Not through NaN, which only some settings of cuDF read as null.
                is_null = ~np.isfinite(values) if values.dtype.kind == "f" else None
                columns[field.name] = series(pa.array(values, mask=is_null))
    return frames.DataFrame(columns)


def finish(frame: Any, schema: pa.Schema) -> tuple[pa.Table, dict[str, Summary]]:
    return to_arrow(frame, schema), summarise(frame, schema)


def to_arrow(frame: Any, schema: pa.Schema) -> pa.Table:
    """In the declared types, which cuDF's own writer would change from part to part."""

    def column(field: pa.Field) -> pa.Array:
        series = frame[field.name]
        values = series.to_arrow() if hasattr(series, "to_arrow") else pa.array(series)
        return values.cast(field.type)

    return pa.table({field.name: column(field) for field in schema if field.name in frame.columns})


def with_every_column(block: pa.Table, schema: pa.Schema) -> pa.Table:
    """The empty ones are added last, so that they do not travel."""
    columns = [
        block[field.name] if field.name in block.column_names else pa.nulls(len(block), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def summarise(frame: Any, schema: pa.Schema) -> dict[str, Summary]:
    """For each column of real numbers that has a value."""
    summaries = {}
    for name in frame.columns:
        if schema.field(name).type == pa.float64() and (n := int(frame[name].count())):
            values = frame[name].astype("float64")
            low, high = float(values.min()), float(values.max())
            # From 0 to 1, so that no square overflows and a constant's spread is exactly 0.
            span = high - low
            shares = (values - low) / (span or 1)
            mean, sd = low + span * float(shares.mean()), span * float(shares.std(ddof=0))
            summaries[name] = Summary(n, mean, sd, low, high)
    return summaries
