"""What a job declares, and what it hands back."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar

from embedgeom.jobs.batches import Call
from embedgeom.jobs.config import Config
from embedgeom.jobs.spaces import Dataset, Pair, Space
from embedgeom.jobs.steps import Note, Step
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import Array, Record
from embedgeom.schemas.space import Model
from embedgeom.schemas.tables import Column, Table

Row = Mapping[str, Any]


class Settings(Model):
    """A job's table in the study file. Give each field a default and a docstring."""

    paper: ClassVar[Mapping[str, Any]] = {}
    """What `preset = "paper"` sets."""
    files: ClassVar[Sequence[str]] = ()
    """The settings that name a table. Its rows reach a study job in `Findings.files`."""


class Outcome(Record):
    """The result of a job's last step. NaN and infinity are published as null."""

    values: Row = field(default_factory=dict)
    """Cells of the space's row in `spaces`, or of the pair's in `pairs`."""
    rows: Mapping[str, Sequence[Row]] = field(default_factory=dict)
    """Rows of the job's own tables, without the columns that name the space or pair and variant."""
    points: Mapping[str, Array] = field(default_factory=dict)
    """Columns of `points`, with one value for each of the space's rows."""
    edges: Mapping[str, Array] = field(default_factory=dict)
    """Columns of `edges`. `source` and `target` hold row numbers, and are published as ids."""
    notes: Sequence[Note] = ()
    changes: Mapping[str, Array] = field(default_factory=dict)
    """Columns of `changes`, with one value for each of the pair's units."""


@dataclass(frozen=True)
class Findings:
    """One variant's `spaces` and `pairs`, for a job that looks at the whole study."""

    spaces: Sequence[Row]
    pairs: Sequence[Row]
    config: Config
    measures: Mapping[str, Mapping[str, str]]
    """For `spaces` and `pairs`: each measure, and the job that computes it."""
    files: Mapping[str, Sequence[Row]]
    """The rows of each table that a setting names."""
    default: "Findings | None" = None
    """For a variant from a sweep: the default variant's findings."""


@dataclass(frozen=True)
class Job:
    """A module in `jobs/`, or a plug-in, defines one of these as `JOB`.

    `space`, `pair`, `dataset` and `study` each return the step whose result is an `Outcome`. They
    compute nothing, and raise `NotApplicable` for inputs that the job cannot measure. The last two
    return None when there is nothing to do or say.
    """

    name: str
    summary: str
    settings: type[Settings] = Settings
    columns: Mapping[str, Mapping[str, Column]] = field(default_factory=dict)
    """What it adds to `spaces`, `pairs`, `points`, `edges` and `changes`."""
    tables: Sequence[Table] = ()
    """Tables of its own."""
    space: Callable[[Space], Step] | None = None
    pair: Callable[[Pair], Step | Call] | None = None
    """A measure that is cheap for one pair should return the `Call` of a batched step."""
    dataset: Callable[[Dataset], Step | None] | None = None
    study: Callable[[Findings], Step | None] | None = None
    needs: Sequence[str] = ()
    """Jobs whose results it computes anyway, so that their columns are filled too."""
    reads: Callable[[Any], Iterable[str]] = lambda settings: ()
    """Given its settings, the columns that it needs from other jobs, which are pulled in."""
    follows: Sequence[str] = ()
    """It runs, named or not, when one of these jobs does or, for `sweep`, when there is one."""
    is_swept: bool = True
    """False if it runs in the default variant only."""
    max_rows: int | None = None
    """Above this many rows it runs only when named."""
    max_rank: int | None = None
    """The same for a space's rows or its columns, whichever are fewer."""
    max_pairs: int | None = None
    """The same for the study's pairs."""

    def notes_of(self, outcome: Outcome) -> list[Note]:
        """Its notes, and the reason for each value that is NaN. None means that none was asked."""
        columns = {**self.columns.get("spaces", {}), **self.columns.get("pairs", {})}
        has_reasons = any(note.code != "k_lowered" for note in outcome.notes)
        by_reason: dict[str, list[str]] = {}
        for name, column in columns.items():
            value = outcome.values.get(name)
            is_null = isinstance(value, Real) and not math.isfinite(value)
            if is_null and (column.undefined or not has_reasons):
                reason = column.undefined or "the data leave it undefined"
                by_reason.setdefault(reason, []).append(name)
        added = (f"There is no {' or '.join(names)}: {why}." for why, names in by_reason.items())
        return [*outcome.notes, *(Note("undefined", message) for message in added)]


def check_k(space: Space, settings: Settings, name: str = "k") -> int:
    """The setting `name`, a count of neighbours. Refused if the user set it too high.

    A default that is too high is returned as it is: the step lowers it, with `lowered_k`.
    """
    k: int = getattr(settings, name)
    if k >= space.n and name in settings.model_fields_set:
        raise InputError(
            f"{space.config.name_of(settings)}.{name} = {k} needs more than {k} rows, but "
            f"{space.title} has {space.n}. Lower it to {space.n - 1} or less."
        )
    return k


def lowered_k(k: int, n_rows: int, name: str = "k") -> tuple[int, list[Note]]:
    if k < n_rows:
        return k, []
    message = f"With {n_rows} rows to choose from, {name} is {n_rows - 1} instead of {k}."
    return n_rows - 1, [Note("k_lowered", message)]
