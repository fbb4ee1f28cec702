"""A space's items: its source's own columns, merged with its items files."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from embedgeom.ingest import names
from embedgeom.ingest.contents import Parsed, Request, Table
from embedgeom.ingest.formats import registry
from embedgeom.ingest.formats.memory import from_frame
from embedgeom.ingest.formats.text import read_text_table
from embedgeom.ingest.identity.joins import Join, check_positions, find_join
from embedgeom.ingest.identity.roles import items_of
from embedgeom.ingest.names import find, listing
from embedgeom.ingest.source import Certainty, Items
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.storage.urls import redacted, suffix

_IF_IN_ORDER = "If they are in one order, remove that column from the items file."


@dataclass(frozen=True, eq=False)
class Sheet:
    """One table about items."""

    origin: str
    table: pd.DataFrame
    items: Items

    @classmethod
    def of(
        cls, table: pd.DataFrame, origin: str, request: Request, index: Collection[str] = ()
    ) -> "Sheet":
        return cls(origin, table, items_of(table, origin, request, index))


def read_sheets(
    files: Sequence[Any], request: Request, parsed: Parsed | None = None
) -> list[Sheet]:
    sheets = []
    for file in files:
        table, origin = _load(file, request, {} if parsed is None else parsed)
        sheets.append(sheet := Sheet.of(table.cells, origin, request, table.index))
        named = find(sheet.table, *names.ID_NAMES, *names.LABEL_NAMES) is not None
        indexed = table.index or (
            sheet.items.ids is not None and names.is_index(sheet.items.id_column)
        )
        if not (request.label or request.id or named or indexed or sheet.items.features):
            raise InputError(
                f"{origin} has no column `item` or `label`; its header is: "
                f"{listing(list(sheet.table))}. Start it with a header line that names one, or "
                'set label = "COLUMN".'
            )
    return sheets


def describe(
    own: Sheet | None,
    sheets: Sequence[Sheet],
    n_items: int,
    request: Request,
    *,
    ordered: bool = True,
    partial: bool = False,
) -> tuple[Items, list[str]]:
    """The merged items, in which later sheets win, and how each sheet was attached.

    `ordered` is False if the source's rows have no order that a file could follow. With
    `partial`, a sheet may leave items out.
    """
    origin = request.origin
    items, ways = own.items if own else Items(), []
    for sheet in sheets:
        both = f"{origin} and {sheet.origin}"
        join = find_join(items, sheet.items, both)
        if join is not None:
            attached = _joined(sheet, join, origin, partial)
        elif ordered:
            attached = _in_row_order(sheet, n_items, origin)
            _refuse_row_numbers(items, sheet)
        else:
            raise InputError(
                f"{sheet.origin} has no column `item`, so its rows cannot be matched to the ids "
                f"in {origin}. Add that column."
            )
        if ordered and (join is None or join.is_by_position) and len(sheet.table) == n_items:
            check_positions(items, sheet.items, both, _IF_IN_ORDER)
        items = _merged(items, attached)
        name = os.path.basename(sheet.origin)
        ways.append(f"{name} by row" if join is None else f"{name} joined on {join}")
    columns = [str(name) for sheet in (own, *sheets) if sheet for name in sheet.table]
    for role, wanted in (("label", request.label), ("id", request.id)):
        if wanted is not None and find(columns, wanted) is None:
            fix = suggestion(wanted, columns) if columns else "Give an items file that has it."
            raise InputError(
                f"Neither {origin} nor its items have the {role} column {wanted!r}. {fix}"
            )
    return items, ways


def _take(items: Items, rows: pa.Array) -> Items:
    """These rows of `items`; a null gives an item of which nothing is known."""
    return replace(
        items,
        ids=None if items.ids is None or rows.null_count else items.ids.take(rows),
        labels=None if items.labels is None else items.labels.take(rows),
        features={
            name: pa.array(values).take(rows).to_numpy(zero_copy_only=False)
            for name, values in items.features.items()
        },
        texts={name: cells.take(rows) for name, cells in items.texts.items()},
        keys={name: cells.take(rows) for name, cells in items.keys.items()},
    )


def _merged(old: Items, new: Items) -> Items:
    namer = (
        new if new.ids is not None and (old.ids is None or new.certainty > old.certainty) else old
    )
    labeller = old if new.labels is None else new
    return replace(
        namer,
        labels=labeller.labels,
        label_column=labeller.label_column,
        features={**old.features, **new.features},
        texts={**old.texts, **new.texts},
        keys={**new.keys, **old.keys},
        unread=old.unread,
    )


def _load(file: Any, request: Request, parsed: Parsed) -> tuple[Table, str]:
    if isinstance(file, pd.DataFrame):
        return from_frame(file, "The table of items"), "the items DataFrame"
    if not isinstance(file, str | os.PathLike):
        raise InputError(f"`items` takes paths or DataFrames, not {type(file).__name__}.")
    if suffix(file) in registry.ARROW_ENDINGS:
        table = registry.read_file(replace(request, url=os.fspath(file)))
        assert isinstance(table, Table)
        return table.whole(), redacted(file)
    if suffix(file) in {*registry.readers(), ".xlsx", ".xls", ".json"} - {*registry.TEXT_ENDINGS}:
        raise InputError(f"{redacted(file)} is not CSV or Parquet. Save the items as one of those.")
    if (url := os.fspath(file)) not in parsed:
        parsed[url] = read_text_table(url)
    return Table(parsed[url].copy()), redacted(file)


def _joined(sheet: Sheet, join: Join, origin: str, partial: bool) -> Items:
    lacking = join.positions < 0
    if lacking.any() and not partial:
        ids = join.left.cells
        raise InputError(
            f"{sheet.origin} has {len(sheet.table):,} rows, and none for {lacking.sum():,} of the "
            f"{len(ids):,} items of {origin}: {listing(ids.filter(lacking))}. Add them, spelled "
            f"the same way (its own ids are {listing(join.right.cells, 3)})."
        )
    return _take(sheet.items, pa.array(join.positions, mask=lacking))


def _in_row_order(sheet: Sheet, n_items: int, origin: str) -> Items:
    table = sheet.table
    if len(table) == n_items:
        return sheet.items
    # In a file of labels alone, a blank line is an item with no label.
    if sheet.items.ids is None and table.shape[1] == 1 and "header_line" in table.attrs:
        lines = np.arange(table.attrs["header_line"], table.attrs["last_line"]) + 1
        if len(lines) == n_items:
            return _take(sheet.items, pc.index_in(lines, pa.array(table.index)))
    raise InputError(
        f"{sheet.origin} has {len(table):,} rows under its header ({listing(list(table), 3)}), "
        f"but {origin} has {n_items:,} items. Give it a header line, then one row an item, in "
        "the same order."
    )


def _refuse_row_numbers(items: Items, sheet: Sheet) -> None:
    """Shuffled numbers under a name such as `node_id` may as well point at the source's rows."""
    ids, name = sheet.items.ids, sheet.items.id_column
    if ids is None or items.keys or sheet.items.certainty > Certainty.FOUND or names.is_index(name):
        return
    numbers = pa.array(np.arange(len(ids))).cast(ids.type)
    if not ids.equals(numbers) and pc.all(pc.is_in(ids, numbers)).as_py():
        raise InputError(
            f"{sheet.origin}: {name!r} holds the numbers 0 to {len(ids) - 1:,} out of order. If "
            f'they are rows of the source, sort the file by them. If not, set id = "{name}".'
        )
