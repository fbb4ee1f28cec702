"""Ids, labels and features: from a source's own columns and from its items files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.ingest import names
from embedgeom.ingest.cells import numeric_share, place, to_floats, to_text
from embedgeom.ingest.names import find, listing
from embedgeom.ingest.registry import TEXT_ENDINGS, readers
from embedgeom.ingest.source import Items
from embedgeom.ingest.tables import read_text_table
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.storage.urls import redacted, suffix


@dataclass(frozen=True, eq=False)
class Sheet:
    """One table about items."""

    origin: str
    table: pd.DataFrame
    items: Items

    @classmethod
    def of(cls, table: pd.DataFrame, origin: str, label: str | None) -> "Sheet":
        id_name, label_name = id_column(table, label), label_column(table, label)
        others = [name for name in table if name not in (id_name, label_name)]
        items = Items(
            ids=None if id_name is None else checked_ids(table[id_name], origin),
            labels=None if label_name is None else _labels(table[label_name], origin),
            features={
                str(name): to_floats(table[name], origin)
                for name in others
                if not names.is_index(name) and _is_feature(table[name])
            },
        )
        return cls(origin, table, items)


def read_sheets(files: Sequence[Any], label: str | None) -> list[Sheet]:
    sheets = [Sheet.of(*_load(file), label) for file in files]
    for sheet in sheets:
        named = find(sheet.table, *names.ID_NAMES, *names.LABEL_NAMES) is not None
        indexed = sheet.items.ids is not None and names.is_index(sheet.table.columns[0])
        if label is None and not (named or indexed or sheet.items.features):
            raise InputError(
                f"{sheet.origin} has no column `item` or `label`; its header is: "
                f"{listing(list(sheet.table))}. Start it with a header line that names one, or "
                'set label = "COLUMN".'
            )
    return sheets


def require_ids(sheets: Sequence[Sheet], origin: str) -> None:
    """For lists of pairs, triplets and edges, whose items have no row order to go by."""
    for sheet in sheets:
        if sheet.items.ids is None:
            raise InputError(
                f"{sheet.origin} has no column `item`, so its rows cannot be matched to the ids "
                f"in {origin}. Add that column."
            )


def describe(
    sheets: Sequence[Sheet], n_items: int, origin: str, label: str | None, partial: bool = False
) -> Items:
    """Merge sheets: on ids once one has given them, otherwise in row order. Later ones win.

    With `partial`, a sheet may leave items out.
    """
    ids = labels = None
    features: dict[str, NDArray[np.float64]] = {}
    for sheet in sheets:
        if ids is not None and sheet.items.ids is not None:
            items = take(sheet.items, _positions(ids, sheet, origin, partial))
        else:
            items = _in_row_order(sheet, n_items, origin)
        ids = items.ids if ids is None else ids
        labels = labels if items.labels is None else items.labels
        features |= items.features
    if label is not None and labels is None:
        columns = [str(name) for sheet in sheets for name in sheet.table]
        fix = suggestion(label, columns) if columns else "Give an items file that has it."
        raise InputError(f"Neither {origin} nor its items have the label column {label!r}. {fix}")
    return Items(ids, labels, features)


def take(items: Items, rows: pa.Array) -> Items:
    """These rows of `items`; a null gives an item of which nothing is known."""
    return Items(
        ids=None if items.ids is None else items.ids.take(rows),
        labels=None if items.labels is None else items.labels.take(rows),
        features={
            name: pa.array(values).take(rows).to_numpy(zero_copy_only=False)
            for name, values in items.features.items()
        },
    )


def label_column(table: pd.DataFrame, label: str | None) -> str | None:
    return find(table, label) if label else find(table, *names.LABEL_NAMES)


def id_column(table: pd.DataFrame, label: str | None) -> str | None:
    """The column of ids: one named so, an index that does not just count, or leading text."""
    if (firm := find(table, *names.FIRM_ID_NAMES)) is not None:
        return firm
    labels = (label_column(table, label), label_column(table, None))
    guesses = [find(table, name) for name in names.ID_NAMES]
    guesses += [name for name in table if names.is_index(name) and not counts_rows(table[name])]
    unindexed = [name for name in table if not names.is_index(name)]
    if table.shape[1] > 1:
        guesses += [name for name in unindexed[:1] if _is_text(table[name])]
    for name in guesses:
        if name is not None and name not in labels and _is_distinct(table[name]):
            return name
    return None


def checked_ids(column: pd.Series, origin: str) -> pa.Array:
    ids = filled_text(column, origin)
    if len(pc.unique(ids)) < len(ids):
        second = int(np.argmax(column.duplicated()))
        first = pc.index(ids, ids[second]).as_py()
        raise InputError(
            f"{origin} has the id {ids[second].as_py()!r} twice, at {place(column, first)} and "
            f"{place(column, second)}. Give each item its own id."
        )
    return ids


def filled_text(column: pd.Series, origin: str) -> pa.Array:
    cells = to_text(column)
    if cells.null_count:
        row = pc.index(cells.is_null(), True).as_py()
        raise InputError(
            f"{origin}, {place(column, row)} has no id in column {column.name!r}. "
            "Fill it in, or remove the row."
        )
    return cells


def number_ids(table: pd.DataFrame, origin: str) -> tuple[pa.Array, NDArray[np.int64]]:
    """The ids in all of a table's cells, as they first appear, and each cell's position there."""
    cells = pa.concat_arrays([filled_text(column, origin) for _, column in table.items()])
    row_by_row = np.arange(len(cells)).reshape(table.shape[::-1]).T.ravel()
    encoded = cells.take(row_by_row).dictionary_encode()
    _refuse_lookalikes(encoded.dictionary, origin)
    return encoded.dictionary, encoded.indices.to_numpy().astype(np.int64).reshape(table.shape)


def id_table(ids: pa.Array) -> pd.DataFrame:
    return pd.DataFrame({"item": pd.arrays.ArrowExtensionArray(ids)})


def counts_rows(column: pd.Series) -> bool:
    """Whether a column is 0, 1, 2, ... or 1, 2, 3, ..."""
    cells = to_text(column)
    first = cells[0].as_py()
    return first in ("0", "1") and bool(
        cells.equals(pa.array(np.arange(len(cells)) + int(first)).cast(pa.string()))
    )


def with_index_as_column(table: pd.DataFrame) -> pd.DataFrame:
    """A DataFrame from a user as it would be in a file: text names, and its index a column."""
    unnamed = table.index.names == [None]
    if unnamed and table.index.equals(pd.RangeIndex(len(table))):
        return table.rename(columns=str)
    if unnamed or set(table.index.names) & set(table.columns):
        return table.rename(columns=str).reset_index(names="__index_level_0__")
    return table.reset_index().rename(columns=str)


def _load(file: Any) -> tuple[pd.DataFrame, str]:
    if isinstance(file, pd.DataFrame):
        if not len(file):
            raise InputError("The items DataFrame is empty. Give it one row an item.")
        return with_index_as_column(file), "the items DataFrame"
    if not isinstance(file, str | os.PathLike):
        raise InputError(f"`items` takes paths or DataFrames, not {type(file).__name__}.")
    if suffix(file) in (".parquet", ".pq"):
        from embedgeom.ingest.arrow_files import read_parquet_table

        return read_parquet_table(os.fspath(file)), redacted(file)
    if suffix(file) in {*readers(), ".xlsx", ".xls", ".json"} - {*TEXT_ENDINGS}:
        raise InputError(f"{redacted(file)} is not CSV or Parquet. Save the items as one of those.")
    return read_text_table(file), redacted(file)


def _labels(column: pd.Series, origin: str) -> pa.Array:
    labels = to_text(column)
    _refuse_lookalikes(labels, origin)
    return labels


def _refuse_lookalikes(texts: pa.Array, origin: str) -> None:
    """Two spellings that print alike would silently split one node or class in two."""
    if pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        return
    spellings: dict[str, str] = {}
    for text in pc.unique(texts).drop_null().to_pylist():
        if (other := spellings.setdefault(names.as_printed(text), text)) != text:
            raise InputError(
                f"{origin} has both {other!a} and {text!a}, which look the same but are not. "
                "Spell them one way."
            )


def _is_text(column: pd.Series) -> bool:
    return isinstance(column.iloc[0], str) and numeric_share(column) <= 0.5


def _is_feature(column: pd.Series) -> bool:
    return numeric_share(column) in (0, 1) and numeric_share(column.dropna(), sample=None) == 1


def _is_distinct(column: pd.Series) -> bool:
    cells = to_text(column)
    return not cells.null_count and len(pc.unique(cells)) == len(cells)


def _positions(ids: pa.Array, sheet: Sheet, origin: str, partial: bool) -> pa.Array:
    assert sheet.items.ids is not None
    positions = pc.index_in(ids, sheet.items.ids)
    if positions.null_count and not partial:
        raise InputError(
            f"{sheet.origin} has {len(sheet.table):,} rows, and none for {positions.null_count:,} "
            f"of the {len(ids):,} items of {origin}: {listing(ids.filter(positions.is_null()))}. "
            f"Add them, spelled the same way (its own ids are {listing(sheet.items.ids, 3)})."
        )
    return positions


def _in_row_order(sheet: Sheet, n_items: int, origin: str) -> Items:
    table = sheet.table
    if len(table) == n_items:
        return sheet.items
    # In a file of labels alone, a blank line is an item with no label.
    if sheet.items.ids is None and table.shape[1] == 1 and "header_line" in table.attrs:
        lines = np.arange(table.attrs["header_line"], table.attrs["last_line"]) + 1
        if len(lines) == n_items:
            return take(sheet.items, pc.index_in(lines, pa.array(table.index)))
    raise InputError(
        f"{sheet.origin} has {len(table):,} rows under its header ({listing(list(table), 3)}), "
        f"but {origin} has {n_items:,} items. Give it a header line, then one row an item, in "
        "the same order."
    )
