"""What a section of the report is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from embedgeom.jobs import registry
from embedgeom.report.data import Data, Row, filled

Spec = dict[str, Any]

_MOST_ROWS = 100_000
_NAMES = ("space", "space_a", "space_b")


@dataclass(frozen=True)
class Figure:
    kind: ClassVar[str] = "figure"
    name: str
    """The file name under `--figures`. It never holds users' text."""
    title: str
    caption: str
    spec: Spec
    """A Vega-Lite specification with its data."""


class Column(NamedTuple):
    name: str
    meaning: str
    values: Sequence[Any]


@dataclass(frozen=True)
class Grid:
    kind: ClassVar[str] = "grid"
    title: str
    caption: str
    columns: Sequence[Column]

    @property
    def rows(self) -> list[tuple[Any, ...]]:
        return list(zip(*(column.values for column in self.columns), strict=True))


@dataclass(frozen=True)
class Explorer:
    """A chart and a table, of whichever space or pair the reader chooses."""

    kind: ClassVar[str] = "explorer"
    name: str
    """Its view in `explorers.js`."""
    title: str
    caption: str
    contents: Mapping[str, Any]
    stills: Callable[[], Sequence[Figure]] = tuple
    """What stands for it under `--figures`."""


@dataclass(frozen=True)
class Gallery:
    kind: ClassVar[str] = "gallery"
    title: str
    caption: str
    images: Mapping[str, Sequence[tuple[str, str]]]
    """Under each heading: items, and their pictures as data URLs."""


Block = Figure | Grid | Explorer | Gallery


def meaning(table: str, column: str) -> str:
    declared = registry.tables()[table].columns.get(column)
    return declared.meaning.replace("`", "") if declared else "A tag, or a plug-in's column."


def grid(
    data: Data,
    table: str,
    title: str,
    caption: str,
    columns: Sequence[str],
    rows: Sequence[Row] | None = None,
) -> list[Grid]:
    """Rows of a table, led by their names, without the empty columns. None if all are empty."""
    rows = data.rows(table) if rows is None else rows
    if not (shown := filled(rows, columns)):
        return []
    if len(rows) > _MOST_ROWS:
        caption += f" These are the first {_MOST_ROWS:,} of the {len(rows):,} rows of {table}."
    has_datasets = len({row["dataset"] for row in rows}) > 1
    names = ["dataset"] * has_datasets + filled(rows[:1], _NAMES) + shown
    kept = rows[:_MOST_ROWS]
    made = [Column(name, meaning(table, name), [row.get(name) for row in kept]) for name in names]
    return [Grid(title, caption, made)]


def first_of(shown: int, total: int, what: str) -> str:
    """A sentence for a caption, if something was left out."""
    return f" These are the first {shown} of {total:,} {what}." if shown < total else ""
