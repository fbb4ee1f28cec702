"""`points` and `edges`: each worker builds and writes blocks of rows, as parts of one table."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from embedgeom.collect import Collected
from embedgeom.jobs import registry
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import Context, Shard, split
from embedgeom.planner import Plan
from embedgeom.publish import write_parquet
from embedgeom.schemas.records import Array
from embedgeom.schemas.tables import DEFAULT_VARIANT

LARGE_TABLES = ("points", "edges")

_PART_ROWS = 2**20


def part_shards(plan: Plan, collected: Collected, folder: str) -> Iterator[Shard]:
    """The shards that write both tables under `folder`."""
    for name in LARGE_TABLES:
        schema = registry.tables()[name].schema()
        parts = [
            part
            for subject, space in plan.spaces.items()
            if subject.variant == DEFAULT_VARIANT
            for part in _parts(name, subject.keys, space, collected.arrays.get((name, subject), {}))
        ]
        for number, part in enumerate(parts or [({}, {}, slice(0, 0), None)]):
            yield Shard(_write_part, f"{folder}/{name}.parquet/{number:05}.parquet", schema, *part)


def _parts(
    name: str, keys: Mapping[str, Any], space: Space, arrays: Mapping[str, Array]
) -> Iterator[tuple[dict[str, Any], Mapping[str, Array], slice, pa.Array | None]]:
    if name == "edges":
        for rows in split(len(arrays["source"]), _PART_ROWS) if arrays else ():
            yield dict(keys), arrays, rows, space.item_names
        return
    for rows in split(space.n, _PART_ROWS):
        # `take` copies, where a slice would send a worker the whole array behind it.
        known = {**keys, "item": space.item_names.take(np.arange(rows.start, rows.stop))}
        if space.labels is not None:
            codes = space.labels.codes[rows]
            known["label"] = space.labels.names.take(pa.array(codes, mask=codes < 0))
        yield known, arrays, rows, None


def _write_part(
    context: Context,
    url: str,
    schema: pa.Schema,
    known: Mapping[str, Any],
    arrays: Mapping[str, Array],
    rows: slice,
    item_names: pa.Array | None,
) -> None:
    columns = []
    for field in schema:
        if field.name in arrays:
            values = context.read(arrays[field.name], rows)
            column = pa.array(values, mask=~np.isfinite(values))
            if item_names is not None and field.name in ("source", "target"):
                column = item_names.take(column.cast(pa.int64()))
        elif not isinstance(column := known.get(field.name), pa.Array):
            column = pa.repeat(pa.scalar(column, field.type), rows.stop - rows.start)
        columns.append(column.cast(field.type))
    write_parquet(url, pa.Table.from_arrays(columns, schema=schema))
