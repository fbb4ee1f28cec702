"""A Parquet file of so many items that workers should read it, a row group each."""

import os
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import pyarrow as pa

from embedgeom.ingest.contents import Array, Request
from embedgeom.ingest.formats.arrow import ParquetFile, read_parquet
from embedgeom.ingest.identity.items import Sheet, describe
from embedgeom.ingest.identity.roles import declared_id_column, items_of, label_column
from embedgeom.ingest.opening import read_contents
from embedgeom.ingest.source import Items
from embedgeom.schemas.space import SpaceSpec
from embedgeom.storage.files import reading
from embedgeom.storage.urls import redacted, suffix


@dataclass(frozen=True)
class ItemFile:
    """Spaces that read one file in one way have equal `ItemFile`s."""

    request: Request
    file: ParquetFile
    columns: tuple[str, ...]
    """Those of the ids and the labels."""
    starts: tuple[int, ...]
    """Of each row group, and then the end."""
    head: Items = field(compare=False)
    """Its first rows."""
    ways: tuple[str, ...] = field(compare=False)

    def read(self, group: int) -> pa.Table:
        """Each row's number, id and label, checked as any items are."""
        with reading(self.file.url):
            cells = self.file.group(group, self.columns)
        items = items_of(cells, self.request.origin, self.request)
        rows, nothing = (
            np.arange(*self.starts[group : group + 2], dtype=np.int32),
            pa.nulls(len(cells)),
        )
        texts = (nothing if each is None else each for each in (items.ids, items.labels))
        return pa.table(
            [rows, *(each.cast(pa.string()) for each in texts)], ["row", "item", "label"]
        )


def item_file(spec: SpaceSpec, fewest_rows: int) -> ItemFile | None:
    """The space's one file of items, if it is long, and each part of it can be read alone.

    That takes rows in the source's order, and columns whose names alone give them their roles.
    """
    paths = [each for each in (spec.source, *spec.items) if isinstance(each, str | os.PathLike)]
    is_plain = spec.kind in (None, "vectors") and not spec.stack
    if not (is_plain and len(paths) == 2 == 1 + len(spec.items) and suffix(paths[1]) == ".parquet"):
        return None
    request = Request(os.fspath(paths[1]), None, None, spec.label, spec.id, None, spec.unlabelled)
    with reading(request.url):
        table = read_parquet(request)
        file = table.file
        assert isinstance(file, ParquetFile)
        starts = tuple(accumulate(file.layout(())[0], initial=0))
    roles = declared_id_column(table.cells, request), label_column(table.cells, spec.label)
    columns = tuple(dict.fromkeys(name for name in roles if name is not None))
    is_named = roles[0] is not None or list(columns) == list(table.cells)
    # How a float reads as text depends on all the others in its column.
    has_floats = any(table.cells[name].dtype.kind == "f" for name in columns)
    if starts[-1] < fewest_rows or table.index or has_floats or not is_named:
        return None
    contents = read_contents(spec)[1]
    if not isinstance(contents, Array) or contents.about is not None or contents.unread:
        return None
    if contents.rows.shape[0] != starts[-1]:
        return None
    sheet = Sheet.of(table.cells, redacted(request.url), request)
    head, ways = describe(None, [sheet], len(table.cells), request)
    return ItemFile(request, file, columns, starts, head, tuple(ways))
