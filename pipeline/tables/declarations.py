"""Holding each job's `Outcome` to what the job declares, with messages for its author."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.execution.worker import Failure
from embedgeom.jobs import registry
from embedgeom.jobs.job import Job, Outcome, Row
from embedgeom.jobs.steps import Note
from embedgeom.planning.batches import BatchResult
from embedgeom.planning.planner import Plan, Subject
from embedgeom.schemas.errors import suggestion
from embedgeom.schemas.records import Array, digest
from embedgeom.schemas.tables import Column, count

Read = Callable[[Array], NDArray[Any]]

_ENDS = dict.fromkeys(("source", "target"), count("A row's number."))
_OWNERS = {"points": (1, "one space"), "edges": (1, "one space"), "changes": (2, "a pair's units")}
_KINDS = {"string": "U", "float64": "fiub", "int64": "iub", "bool": "b"}
_TYPES = {"string": str, "float64": int | float, "int64": int, "bool": bool}


class DeclarationError(TypeError):
    """A fault in a job, which costs that job's values and nothing else."""


def checks(plan: Plan, read: Read) -> dict[str, Callable[[Any], None]]:
    """For the key of each job's last step: a function that raises unless its result may stand."""

    def check(job: Job, subject: Subject, result: Any) -> None:
        space = plan.spaces.get(subject) or plan.units.get(subject)
        for fault in _faults(job, subject, space.n if space else None, result, read):
            raise DeclarationError(f"The job {job.name!r} needs mending by its author. {fault}")

    def check_batch(job: Job, subject: Subject, result: BatchResult) -> None:
        for call in np.unique(result.outcomes.form_of, return_index=True)[1]:
            check(job, subject, result.outcomes[call])

    jobs = registry.jobs()
    return {
        step.key: partial(check, jobs[job], subject)
        for job, subject, step in reversed(plan.targets)
    } | {
        each.step.key: partial(check_batch, jobs[each.job], each.subjects[0])
        for each in plan.batches.values()
    }


def misaligned_edges(plan: Plan, results: Mapping[str, Any], read: Read) -> dict[str, Failure]:
    """A space has one list of edges, the first job's. A failure for each step that has another."""
    ends: dict[Subject, Mapping[str, Array]] = {}
    failures = {}
    for job, subject, step in plan.targets:
        if isinstance(outcome := results[step.key], Outcome) and (columns := outcome.edges):
            first = ends.get(subject, columns)
            # The graph's own ends need no reading, which keeps an unchanged rerun quick.
            n_rows = None if job == "graph" else plan.spaces[subject].n
            if _are_aligned(columns, first, n_rows, read):
                ends[subject] = first
            else:
                message = (
                    f"The job {job!r} needs mending by its author. Its columns of `edges` must "
                    "have one value for each edge of the space's graph, in that order, and "
                    "`source` and `target` must hold row numbers."
                )
                failures[step.key] = Failure.of(DeclarationError(message))
    return failures


def _are_aligned(
    columns: Mapping[str, Array], first: Mapping[str, Array], n_rows: int | None, read: Read
) -> bool:
    if _ENDS.keys() - first.keys() or {*map(len, columns.values())} != {len(first["source"])}:
        return False
    if columns is first:
        return n_rows is None or all(
            np.isin(read(first[e]), np.arange(n_rows)).all() for e in _ENDS
        )
    others = (e for e in _ENDS.keys() & columns.keys() if digest(columns[e]) != digest(first[e]))
    return all(np.array_equal(read(columns[end]), read(first[end])) for end in others)


def _faults(
    job: Job, subject: Subject, n_rows: int | None, result: Any, read: Read
) -> Iterator[str]:
    if job.name in registry.clashes():
        yield registry.clashes()[job.name]
    if not isinstance(result, Outcome):
        yield f"Its last step returned a {type(result).__name__}. Return an Outcome."
    if not all(isinstance(note, Note) for note in result.notes):
        yield "Its `notes` must be a list of Note."
    if result.values and not subject.spaces:
        yield "A job on the whole study has no `values`. Return `rows` of a table of its own."
    main = "spaces" if len(subject.spaces) == 1 else "pairs"
    yield from _in_row(result.values, main, job.columns.get(main, {}))
    tables = {table.name: registry.tables()[table.name].columns for table in job.tables}
    for name, rows in result.rows.items():
        if name not in tables:
            yield _undeclared(f"the table {name!r}", name, tables)
        for row in rows:
            yield from _in_row(row, name, tables[name])
    for name, (n_spaces, owner) in _OWNERS.items():
        if (arrays := getattr(result, name)) and (
            n_rows is None or len(subject.spaces) != n_spaces
        ):
            yield f"Only a job on {owner} has columns of `{name}`."
        columns = {**job.columns.get(name, {}), **(_ENDS if name == "edges" else {})}
        for column, array in arrays.items():
            what = f"the column {column!r} of `{name}`"
            if column not in columns:
                yield _undeclared(what, column, columns)
            if not isinstance(array, Array):
                yield f"It gives {what} as {type(array).__name__}. Give `context.write(values)`."
            if tuple(array.shape) != (shape := (len(array) if name == "edges" else n_rows,)):
                yield f"It gives {what} the shape {tuple(array.shape)}, which must be {shape}."
            if not _array_fits(array, columns[column], read):
                yield _mistyped(what, columns[column], f"an array of {np.dtype(array.dtype)}")


def _in_row(row: Row, table: str, columns: Mapping[str, Column]) -> Iterator[str]:
    if not isinstance(row, Mapping):
        yield f"It gives a row of `{table}` as {type(row).__name__}. Give a dict."
    for name, value in row.items():
        if name not in columns:
            yield _undeclared(f"the column {name!r} of `{table}`", name, columns)
        if not _cell_fits(value, columns[name]):
            yield _mistyped(f"the column {name!r} of `{table}`", columns[name], repr(value)[:60])


def _cell_fits(value: Any, column: Column) -> bool:
    if isinstance(value, np.generic | np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, float) and column.type != "float64":
        if not math.isfinite(value):
            return True
        value = int(value) if value.is_integer() else value
    is_too_large = isinstance(value, int) and abs(value) >= 2**63
    return value is None or (isinstance(value, _TYPES[column.type]) and not is_too_large)


def _array_fits(array: Array, column: Column, read: Read) -> bool:
    kind = np.dtype(array.dtype).kind
    if kind in _KINDS[column.type] or kind not in "fiu" or column.type == "string":
        return kind in _KINDS[column.type]
    # Only floats can hold the NaN that stands for a null count or flag.
    known = (values := read(array))[np.isfinite(values)]
    low, high = (0, 1) if column.type == "bool" else (-(2**62), 2**62)
    return bool(np.array_equal(known, np.clip(np.round(known), low, high)))


def _undeclared(what: str, name: str, declared: Mapping[str, Any]) -> str:
    hint = suggestion(str(name), declared) if declared else "Add it to the Job."
    return f"It gives {what}, which it does not declare. {hint}"


def _mistyped(what: str, column: Column, given: str) -> str:
    return f"It declares {what} as {column.type}, and gives {given}."
