"""The items of a SPACE.zarr, kept as one Parquet file."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from embedgeom.ingest.names import listing
from embedgeom.ingest.paths import open_binary
from embedgeom.ingest.source import Items
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import reading, write_whole

if TYPE_CHECKING:
    import pandas as pd

# Keeps a feature that is called `label` apart from the labels.
_FEATURE = "feature:"
_TEXT = "text:"


def read(url: str) -> Items:
    with reading(url), open_binary(url) as file:
        return _from_table(pq.ParquetFile(file, page_checksum_verification=True).read())


def write(url: str, table: pa.Table) -> None:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, write_page_checksum=True)
    write_whole(url, memoryview(sink.getvalue()))


def to_table(items: Items) -> pa.Table:
    """Ids that were merely found stay a column like any other, to be weighed again when read."""
    named = {"item": items.ids if items.has_declared_ids else None, "label": items.labels}
    taken = {*items.features, *([items.id_column] if items.has_declared_ids else [])}
    texts = {
        name: cells for name, cells in {**items.keys, **items.texts}.items() if name not in taken
    }
    return pa.table(
        {name: cells.cast(pa.string()) for name, cells in named.items() if cells is not None}
        | {_FEATURE + name: np.asarray(cells, np.float64) for name, cells in items.features.items()}
        | {_TEXT + name: cells.cast(pa.string()) for name, cells in texts.items()}
    )


def to_frame(items: Items) -> pd.DataFrame | None:
    """As an items file would have them."""
    table = to_table(items)
    if not table.num_columns:
        return None
    import pandas as pd

    names = [
        name if (bare := _bare(name)) in table.column_names else bare for name in table.column_names
    ]
    frame: pd.DataFrame = table.rename_columns(names).to_pandas(types_mapper=pd.ArrowDtype)
    return frame


def joined(old: Items, n_old: int, new: Items, origin: str) -> Items:
    """`new` after `old`. It must have the same columns or more, and no id in common."""
    before, after = to_table(old), to_table(new)
    had, has = ({_bare(name) for name in table.column_names} for table in (before, after))
    if had - has - (old.texts.keys() if has else set()) or (has - had) & {"item", "label"}:
        raise InputError(
            f"{origin} has the item columns {listing(before.column_names)}, and the new rows "
            f"{listing(after.column_names)}. Give the new rows the same ones, with --items."
        )
    if old.ids is not None:
        taken = after["item"].filter(pc.is_in(after["item"], before["item"].combine_chunks()))
        if len(taken):
            raise InputError(
                f"{origin} already has {len(taken):,} of the new ids: {listing(taken)}. "
                "Append only new items."
            )
    if after.num_columns and not before.num_columns:
        before = pa.table({after.column_names[0]: pa.nulls(n_old)})
    return _from_table(pa.concat_tables([before, after], promote_options="default"))


def check_distinct(items: Items, origin: str) -> None:
    if items.ids is not None and pc.count_distinct(items.ids).as_py() != len(items.ids):
        raise InputError(f"The ids for {origin} are not all filled in and distinct.")


def check_count(items: Items, n_rows: int, origin: str) -> None:
    table = to_table(items)
    if table.num_columns and table.num_rows != n_rows:
        raise InputError(f"{origin} was given {n_rows:,} rows for {table.num_rows:,} items.")


def _from_table(table: pa.Table) -> Items:
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    ids, labels = columns.pop("item", None), columns.pop("label", None)
    features = {
        name.removeprefix(_FEATURE): cells.to_numpy(zero_copy_only=False)
        for name, cells in columns.items()
        if name.startswith(_FEATURE)
    }
    texts = {_bare(name): cells for name, cells in columns.items() if name.startswith(_TEXT)}
    return Items(ids, labels, features, texts)


def _bare(name: str) -> str:
    return name.split(":", 1)[-1]
