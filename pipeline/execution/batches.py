"""Running a batch: only the calls that no earlier one answered, in blocks."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.execution.worker import Failure, Skipped
from embedgeom.jobs.batches import Recent, blocks_of_pairs
from embedgeom.jobs.job import Outcome
from embedgeom.jobs.steps import ALL, Context, Layout, NotApplicable, Note, Rounds, Shard, StepKind
from embedgeom.planning.batches import Batch, BatchResult, OutcomeForm, Outcomes
from embedgeom.schemas.records import Array, Damaged


def batch_rounds(
    layout: Layout,
    batch: Batch,
    values: Sequence[Any],
    known: Sequence[tuple[NDArray[Any], Outcomes]],
    due: NDArray[Any],
) -> Rounds[BatchResult]:
    """`values` has each parent's result in its place. A failed one costs only its own calls."""
    parts = list(known)
    for position, value in enumerate(values):
        if isinstance(value, Failure | Skipped):
            lost = (batch.calls[due] == position).any(axis=1)
            if lost.any():
                parts.append((due[lost], Outcomes.alike(_form_of(value), int(lost.sum()))))
                due = due[~lost]
    calls = batch.calls[due]
    if len(due) and inspect.isgeneratorfunction(batch.kind.function):
        arguments = [[values[at] for at in call] for call in calls.tolist()]
        parts.append((due, _tabulate((yield from batch.kind.function(layout, arguments)))))
    elif len(due):
        pairs = np.where(batch.is_step[calls], calls, calls.max(axis=1, keepdims=True))
        blocks = blocks_of_pairs(layout, pairs, batch.flops_of(due))
        found = yield [_shard(batch.kind, values, calls[block]) for block in blocks]
        parts += zip((due[block] for block in blocks), found, strict=True)
    return BatchResult(batch.names, batch.calls, Outcomes.merge(parts))


def outcomes_of(batch: Batch, results: Mapping[str, Any]) -> Outcomes:
    """Those of a batch that has been run, even if it failed as a whole."""
    if isinstance(result := results[batch.key], BatchResult):
        return result.outcomes
    return Outcomes.alike(_form_of(result), len(batch.calls))


def _shard(kind: StepKind, values: Sequence[Any], calls: NDArray[Any]) -> Shard:
    used, places = np.unique(calls, return_inverse=True)
    return Shard(_run_block, kind, [values[at] for at in used], places.reshape(calls.shape))


def _run_block(context: Context, kind: Any, values: list[Any], calls: NDArray[Any]) -> Outcomes:
    shared: Any = _SharedReads(context)

    def run(call: list[int]) -> Outcome | Failure | Skipped:
        try:
            outcome: Outcome = kind.function(shared, *(values[at] for at in call))
        except NotApplicable as reason:
            return Skipped(reason.note)
        except (Damaged, OSError, MemoryError):  # No fault of this pair's.
            raise
        except Exception as error:
            return Failure.of(error)
        return outcome

    return _tabulate(map(run, calls.tolist()))


class _SharedReads:
    """A context in which the calls of a block load each array once."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._recent = Recent(min(context.memory, context.device_memory) // 2)

    def __getattr__(self, name: str) -> Any:
        if name in ("read", "to_device"):
            return partial(self._load, name)
        return getattr(self._context, name)

    def _load(self, method: str, array: Array, rows: slice = ALL) -> Any:
        span = range(len(array))[rows]
        # The block's arguments outlive it, so their ids are not used again.
        key, load = (method, id(array), span), getattr(self._context, method)
        return self._recent.get(key, len(span) * array.row_bytes, partial(load, array, rows))


def _form_of(result: Outcome | Failure | Skipped) -> OutcomeForm:
    if isinstance(result, Failure):
        return OutcomeForm("failed", notes=[Note("failed", result.message)], trace=result.trace)
    if isinstance(result, Skipped):
        return OutcomeForm("skipped", notes=[result.note])
    is_plain = isinstance(result, Outcome) and all(
        isinstance(v, Real) for v in result.values.values()
    )
    if not is_plain or result.rows or result.points or result.edges or result.changes:
        raise TypeError("A batched step must return an Outcome with only numbers and notes.")
    return OutcomeForm("done", tuple(result.values), result.notes)


def _tabulate(results: Iterable[Outcome | Failure | Skipped]) -> Outcomes:
    forms: list[OutcomeForm] = []
    plain: dict[tuple[str, ...], int] = {}
    form_of, rows = [], []
    for result in results:
        cells = result.values if isinstance(result, Outcome) else {}
        position = len(forms)
        if isinstance(result, Outcome) and not result.notes:
            position = plain.setdefault(tuple(cells), position)
        if position == len(forms):
            forms.append(_form_of(result))
        form_of.append(position)
        rows.append([*cells.values()])
    width = max(map(len, rows))
    values = np.array([row + [0] * (width - len(row)) for row in rows], float)
    return Outcomes(forms, np.array(form_of, np.int32), values)
