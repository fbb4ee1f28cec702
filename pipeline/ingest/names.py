"""The names that columns go by, whatever their case."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

FIRM_ID_NAMES = ("item", "id", "items", "ids", "item_id")
"""These always hold ids. The rest of `ID_NAMES` do when their values are distinct."""
ID_NAMES = (*FIRM_ID_NAMES, "node", "key", "keys", "name", "names", "path", "paths", "filename")
LABEL_NAMES = ("label", "labels")
TRIPLET_NAMES = ("item_a", "item_b", "item_c", "odd")
END_NAMES = (("source", "target"), ("item_a", "item_b"), ("from", "to"))

_INDEX = re.compile(r"|#|index|idx|level_0|unnamed:_\d+|__index_level_\d+__")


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


def listing(values: Sequence[Any], most: int = 5) -> str:
    """The first few of `values`, for a message."""
    shown = ", ".join(str(value) for value in list(values[:most]))
    return f"{shown} and {len(values) - most:,} more" if len(values) > most else shown or "nothing"
