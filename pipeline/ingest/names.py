"""The names that columns and rows go by."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FIRM_ID_NAMES = ("item", "id", "items", "ids", "item_id")
"""These always hold ids. The rest of `ID_NAMES` do when their values are distinct."""
ID_NAMES = (*FIRM_ID_NAMES, "node", "key", "keys", "name", "names", "path", "paths", "filename")
LABEL_NAMES = ("label", "labels")
TRIPLET_NAMES = ("item_a", "item_b", "item_c", "odd")
END_NAMES = (("source", "target"), ("item_a", "item_b"), ("from", "to"))

INDEX = "__index_level_0__"
"""What pandas calls an index that has no name."""

_INDEX = re.compile(r"|#|_?index|idx|level_0|unnamed:_\d+|__(index_level_\d+|null_dask_index)__")
_ID_LIKE = re.compile(r"(?i:(^|[\W_])(u?u?ids?|idx|index|key|no|number)$)|[a-z]I[dD]$")


@lru_cache(2**15, typed=True)
def plain(name: Any) -> str:
    """`Item A` and `item-a` are both `item_a`."""
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def as_printed(text: str) -> str:
    """One spelling for texts that look the same: accents composed, and spaces ordinary."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def find(columns: Iterable[Any], *names: str) -> str | None:
    """The column that goes by the first of `names` that any does."""
    spelled = {str(column): column for column in columns}
    spelled = {plain(column): column for column in spelled.values()} | spelled
    matches = (spelled.get(name, spelled.get(plain(name))) for name in names)
    return next((match for match in matches if match is not None), None)


def find_all(columns: Sequence[Any], names: Sequence[str]) -> list[str] | None:
    found = [column for name in names if (column := find(columns, name)) is not None]
    return found if len(found) == len(names) else None


def find_ends(columns: Sequence[Any]) -> list[str] | None:
    """The two columns that name the ends of an edge, or the members of a pair."""
    return next(filter(None, (find_all(columns, names) for names in END_NAMES)), None)


def is_index(name: Any) -> bool:
    """Whether pandas, R or a spreadsheet would give this name to a column of row numbers."""
    return _INDEX.fullmatch(plain(name)) is not None


def is_id_like(name: Any) -> bool:
    """Whether whole numbers under this name more likely name rows than measure them."""
    return is_index(name) or plain(name) in ID_NAMES or bool(_ID_LIKE.search(str(name)))


def counts_rows(cells: pa.Array) -> bool:
    """Whether text reads 0, 1, 2, ... or 1, 2, 3, ..."""
    first = cells[0].as_py()
    return first in ("0", "1") and bool(
        cells.equals(pa.array(np.arange(len(cells)) + int(first)).cast(cells.type))
    )


def is_distinct(cells: pa.Array) -> bool:
    return not cells.null_count and len(pc.unique(cells)) == len(cells)


def null_where(is_null: pa.Array, cells: pa.Array) -> pa.Array:
    # `if_else` with a null in one branch corrupts a slice of text in older PyArrow.
    return cells.filter(pc.if_else(is_null, None, True), null_selection_behavior="emit_null")


def column_order(wanted: Sequence[str] | None, found: Sequence[str] | None) -> list[int] | None:
    """Where the wanted columns stand, if both sides have the same names in different orders."""
    if not (wanted and found) or list(wanted) == list(found) or set(wanted) != set(found):
        return None
    places = {name: at for at, name in enumerate(found)}
    return [places[name] for name in wanted]


def title(name: Any) -> str:
    """What a message calls a column."""
    return "the index" if is_index(name) else repr(name)


def listing(values: Sequence[Any], most: int = 5) -> str:
    """The first few of `values`, for a message."""
    shown = ", ".join(str(value)[:80] for value in list(values[:most]))
    return f"{shown} and {len(values) - most:,} more" if len(values) > most else shown or "nothing"
