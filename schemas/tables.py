"""The result tables: their keys, and the columns that belong to no job."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Column:
    type: Literal["string", "int64", "float64", "bool"]
    meaning: str
    is_measure: bool = False
    """A finding, which can be correlated and compared, rather than a count or a diagnostic."""
    undefined: str = ""
    """Why it may be NaN, as the end of a sentence. It becomes a note wherever it is."""


def text(meaning: str) -> Column:
    return Column("string", meaning)


def count(meaning: str) -> Column:
    return Column("int64", meaning)


def number(meaning: str) -> Column:
    return Column("float64", meaning)


def flag(meaning: str) -> Column:
    return Column("bool", meaning)


def measure(meaning: str, undefined: str = "") -> Column:
    return Column("float64", meaning, is_measure=True, undefined=undefined)


@dataclass(frozen=True)
class Table:
    name: str
    summary: str
    keys: Mapping[str, Column]
    """The columns that identify a row."""
    values: Mapping[str, Column] = field(default_factory=dict)

    @property
    def columns(self) -> dict[str, Column]:
        return {**self.keys, **self.values}

    @property
    def measures(self) -> list[str]:
        return [name for name, column in self.values.items() if column.is_measure]

    def with_columns(self, columns: Mapping[str, Column]) -> "Table":
        if taken := columns.keys() & self.columns.keys():
            raise ValueError(f"Table {self.name} already has {', '.join(sorted(taken))}.")
        return Table(self.name, self.summary, self.keys, {**self.values, **columns})

    def schema(self) -> "pa.Schema":
        import pyarrow as pa

        return pa.schema([(name, column.type) for name, column in self.columns.items()])


DEFAULT_VARIANT = "default"

DATASET = {"dataset": text("The dataset that the space belongs to.")}
VARIANT = {"variant": text("`default`, or the setting that a sweep changed: `gw.epsilon=0.01`.")}
SPACE = {**DATASET, "space": text("The space's name.")}
PAIR = {
    **DATASET,
    "space_a": text("The space listed first."),
    "space_b": text("The space listed second."),
}

SPACES = Table(
    "spaces",
    "The geometry of each space. Its tags are further columns.",
    {**SPACE, **VARIANT},
    {
        "modality": text("As the study gives it."),
        "n_items": count("Items measured."),
        "n_dropped": count('Invalid rows left out under `on_invalid = "drop"`.'),
        "n_labels": count("Distinct labels."),
        "n_unlabelled": count("Items with no label, in a space that has labels."),
        "width": count("Columns of a space of vectors."),
    },
)
PAIRS = Table(
    "pairs",
    "How two spaces differ, and how hard they are to match.",
    {**PAIR, **VARIANT},
    {
        "matched_on": text("What the units are: `item`, `label` or `row`."),
        "n_units": count("Units that both spaces have."),
    },
)
POINTS = Table(
    "points",
    "The geometry around each item, in the default variant.",
    {**SPACE, "item": text("The item's id, or its row number if there are no ids.")},
    {"label": text("The item's label.")},
)
EDGES = Table(
    "edges",
    "Each space's graph, in the default variant.",
    {**SPACE, "source": text("One end's item."), "target": text("The other end's item.")},
)
CHANGES = Table(
    "changes",
    "How each unit differs between the two spaces of a pair, in the default variant.",
    {**PAIR, "unit": text("The item's id in the first space, its row number, or the label.")},
)
SUMMARIES = Table(
    "summaries",
    "How the real numbers in `points` and `edges` spread within each space.",
    {**SPACE, "table": text("`points` or `edges`."), "column": text("One of its columns.")},
    {
        "n": count("Values that are not null."),
        "mean": number("Their mean."),
        "sd": number("Their standard deviation, dividing by n."),
        "min": number("The smallest."),
        "max": number("The largest."),
    },
)
NOTES = Table(
    "notes",
    "What limits a result, and why a value is missing.",
    {},
    {
        **DATASET,
        "space_a": text("The space, or the first of the pair."),
        "space_b": text("The second of the pair."),
        **VARIANT,
        "job": text("The job that wrote the note."),
        "code": text("The kind of note, for programs."),
        "message": text("The note, for people."),
    },
)

CORE_TABLES = (SPACES, PAIRS, POINTS, EDGES, CHANGES, SUMMARIES, NOTES)
