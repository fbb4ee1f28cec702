"""What a section of the report is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from embedgeom.report.data import Row, filled
from embedgeom.tables.export import cell_text

Spec = dict[str, Any]

_MOST_ROWS = 1000


@dataclass(frozen=True)
class Figure:
    kind: ClassVar[str] = "figure"
    name: str
    """The file name under `--figures`. It never holds users' text."""
    title: str
    caption: str
    spec: Spec
    """A Vega-Lite specification with its data."""


@dataclass(frozen=True)
class Grid:
    kind: ClassVar[str] = "grid"
    title: str
    caption: str
    columns: Sequence[str]
    is_text: Sequence[bool]
    cells: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Gallery:
    kind: ClassVar[str] = "gallery"
    title: str
    caption: str
    images: Mapping[str, Sequence[tuple[str, str]]]
    """Under each heading: items, and their pictures as data URLs."""


Block = Figure | Grid | Gallery


def grid(
    title: str,
    caption: str,
    rows: Sequence[Row],
    columns: Sequence[str],
    name: Callable[[Row], str],
) -> list[Grid]:
    """A table led by each row's name, without its empty columns. None if all are empty."""
    shown = filled(rows, columns)
    if not shown:
        return []
    if len(rows) > _MOST_ROWS:
        caption += f" These are the first {_MOST_ROWS:,} of {len(rows):,} rows."
    is_text = [True, *(any(isinstance(row.get(c), str) for row in rows) for c in shown)]
    cells = [[name(row), *(cell_text(row.get(c)) for c in shown)] for row in rows[:_MOST_ROWS]]
    return [Grid(title, caption, ["", *shown], is_text, cells)]


def first_of(shown: int, total: int, what: str) -> str:
    """A sentence for a caption, if something was left out."""
    return f" These are the first {shown} of {total} {what}." if shown < total else ""
