"""From the steps' results to the rows of the tables."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from embedgeom.execution.batches import outcomes_of
from embedgeom.execution.worker import Failure, Skipped
from embedgeom.jobs import registry
from embedgeom.jobs.job import Outcome
from embedgeom.jobs.steps import Note
from embedgeom.planning.planner import Plan, Subject
from embedgeom.schemas.space import SpaceSpec

Rows = list[dict[str, Any]]


@dataclass
class Collected:
    rows: dict[str, Rows] = field(default_factory=lambda: defaultdict(list))

    def add(self, job: str, subject: Subject, outcome: Outcome) -> None:
        for name, rows in outcome.rows.items():
            self.rows[name] += [{**subject.keys, **_known(row)} for row in rows]
        for note in registry.jobs()[job].notes_of(outcome):
            self.add_note(job, subject, note)

    def add_note(self, job: str, subject: Subject, note: Note) -> None:
        a, b, *_ = *subject.spaces, None, None
        keys = {"dataset": subject.dataset, "space_a": a, "space_b": b, "variant": subject.variant}
        self.rows["notes"].append({**keys, "job": job, "code": note.code, "message": note.message})


def outcomes(plan: Plan, results: Mapping[str, Any]) -> Iterator[tuple[str, Subject, Outcome]]:
    """What each job found out about each subject. Batches are apart.

    A step that has no result leaves a note.
    """
    for job, subject, step in plan.targets:
        outcome = results[step.key]
        if isinstance(outcome, Skipped):
            outcome = Outcome(notes=[outcome.note])
        elif isinstance(outcome, Failure):
            outcome = Outcome(notes=[Note("failed", outcome.message)])
        yield job, subject, outcome


def subject_rows(plan: Plan, results: Mapping[str, Any]) -> tuple[Rows, Rows]:
    """The rows of `spaces`, and those of `pairs`."""
    rows = {subject: subject.keys | known for subject, known in plan.cells.items()}
    for _, subject, outcome in outcomes(plan, results):
        rows.get(subject, {}).update(_known(outcome.values))
    for target in plan.batches.values():
        found = outcomes_of(target.step, results).take(np.array(target.calls))
        cells = np.where(np.isfinite(found.values), found.values, np.array(None)).tolist()
        for subject, form, own in zip(target.subjects, found.form_of.tolist(), cells, strict=True):
            rows[subject].update(zip(found.forms[form].columns, own, strict=False))
    spaces = [row for subject, row in rows.items() if len(subject.spaces) == 1]
    return spaces, [row for subject, row in rows.items() if len(subject.spaces) == 2]


def collect(plan: Plan, results: Mapping[str, Any]) -> Collected:
    """The rows of `notes`, and of the jobs' own tables."""
    collected = Collected()
    for job, subject, note in plan.notes:
        collected.add_note(job, subject, note)
    for job, subject, outcome in outcomes(plan, results):
        collected.add(job, subject, outcome)
    for target in plan.batches.values():
        found = outcomes_of(target.step, results).take(np.array(target.calls))
        has_notes = np.array([bool(form.notes) for form in found.forms])[found.form_of]
        for at in np.flatnonzero(has_notes | ~np.isfinite(found.values).all(axis=1)).tolist():
            collected.add(target.job, target.subjects[at], found[at])
    return collected


def _known(row: Mapping[str, Any]) -> dict[str, Any]:
    """Plain Python values, with None for any that is not finite."""
    plain = {name: value.item() if hasattr(value, "item") else value for name, value in row.items()}
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in plain.items()
    }


def to_arrow(name: str, rows: Rows, specs: Iterable[SpaceSpec] = ()) -> pa.Table:
    """A table in its declared schema. `spaces` gains a column for each of these spaces' tags."""
    schema, given = registry.tables()[name].schema(), set().union(*rows)
    columns = [
        pa.array([row.get(each.name) for row in rows], each.type)
        if each.name in given
        else pa.nulls(len(rows), each.type)
        for each in schema
    ]
    table = pa.Table.from_arrays(columns, schema=schema)
    if name == "spaces":
        for tag in dict.fromkeys(tag for spec in specs for tag in spec.tags):
            values = [row.get(tag) for row in rows]
            kinds = {type(value) for value in values if value is not None}
            if len(kinds) > 1 and kinds != {int, float}:
                values = [value if value is None else str(value) for value in values]
            table = table.append_column(tag, pa.array(values))
    return table
