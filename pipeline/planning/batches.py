"""All the calls of one batched function as one step, and the table of their outcomes."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs.batches import Call
from embedgeom.jobs.job import Outcome
from embedgeom.jobs.steps import Note, Step, StepKind
from embedgeom.schemas.records import Record, describe


class OutcomeForm(Record):
    """All of a call's outcome but its numbers. Most calls of a batch share one."""

    ending: Literal["done", "skipped", "failed"]
    columns: Sequence[str] = ()
    notes: Sequence[Note] = ()
    trace: str = ""

    @property
    def identity(self) -> tuple[Any, ...]:
        notes = ((note.code, note.message) for note in self.notes)
        return self.ending, tuple(self.columns), self.trace, *notes


class Outcomes(Record):
    """The outcomes of some calls."""

    forms: Sequence[OutcomeForm]
    form_of: NDArray[np.int32]
    values: NDArray[np.float64]
    """A row a call, which begins with the columns of its form."""

    def __getitem__(self, call: int) -> Outcome:
        form = self.forms[self.form_of[call]]
        values = zip(form.columns, self.values[call].tolist(), strict=False)
        return Outcome(dict(values), notes=form.notes)

    def take(self, calls: NDArray[Any]) -> "Outcomes":
        used, form_of = np.unique(self.form_of[calls], return_inverse=True)
        return Outcomes([self.forms[at] for at in used], form_of.astype("i4"), self.values[calls])

    @property
    def has_failed(self) -> NDArray[np.bool_]:
        return np.array([form.ending == "failed" for form in self.forms])[self.form_of]

    @classmethod
    def alike(cls, form: OutcomeForm, count: int) -> "Outcomes":
        return cls([form], np.zeros(count, np.int32), np.empty((count, 0)))

    @classmethod
    def merge(cls, parts: Sequence[tuple[NDArray[Any], "Outcomes"]]) -> "Outcomes":
        """One table of several, each with the positions of its calls."""
        count = sum(len(positions) for positions, _ in parts)
        form_of = np.empty(count, np.int32)
        values = np.zeros((count, max(part.values.shape[1] for _, part in parts)))
        forms: dict[Any, tuple[int, OutcomeForm]] = {}
        for positions, part in parts:
            own = [forms.setdefault(form.identity, (len(forms), form))[0] for form in part.forms]
            form_of[positions] = np.array(own, np.int32)[part.form_of]
            values[positions, : part.values.shape[1]] = part.values
        return cls([form for _, form in forms.values()], form_of, values)


class BatchResult(Record):
    """It names its calls' arguments, so that a later batch can find the calls that it shares."""

    names: Sequence[str]
    calls: NDArray[np.int32]
    outcomes: Outcomes


@dataclass(frozen=True, eq=False)
class Batch(Step):
    """Its arguments are `values`, steps and scalars, and `calls`, rows of positions in those."""

    costs: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 4)))
    """For each call: its memory, its flops, and its `in_bulk`."""

    @property
    def values(self) -> list[Any]:
        values: list[Any] = self.arguments["values"]
        return values

    @property
    def calls(self) -> NDArray[np.int32]:
        calls: NDArray[np.int32] = self.arguments["calls"]
        return calls

    @cached_property
    def names(self) -> list[str]:
        return [describe(value) for value in self.values]

    @cached_property
    def is_step(self) -> NDArray[np.bool_]:
        return np.array([isinstance(value, Step) for value in self.values])

    @cached_property
    def spaces(self) -> tuple[str, ...]:
        """Those of the call that needs the most memory."""
        steps = self.steps_of(int(self.costs[:, 0].argmax()))
        return tuple(dict.fromkeys(space for step in steps for space in step.spaces))

    def steps_of(self, call: int) -> list[Step]:
        return [self.values[at] for at in self.calls[call] if self.is_step[at]]

    def flops_of(self, calls: NDArray[Any]) -> float:
        """The time of these calls, by the quicker route."""
        _, singly, a_call, a_space = self.costs[calls].sum(axis=0)
        n_spaces = np.count_nonzero(self.is_step[np.unique(self.calls[calls])])
        return float(min(singly, a_call + a_space / max(len(calls), 1) * n_spaces))

    def recall(
        self, earlier: Iterable[BatchResult]
    ) -> tuple[list[tuple[NDArray[Any], Outcomes]], NDArray[Any]]:
        """The outcomes that earlier batches have, with their positions, and the calls left."""
        known, due = [], np.arange(len(self.calls))
        for result in earlier:
            there = {name: at for at, name in enumerate(result.names)}
            calls = np.array([there.get(name, -1) for name in self.names], np.int32)[
                self.calls[due]
            ]
            if not (calls >= 0).all(axis=1).any():
                continue
            usable = np.flatnonzero(~result.outcomes.has_failed)
            rows = dict(zip(_as_keys(result.calls[usable]), usable.tolist(), strict=True))
            found = np.array([rows.get(call, -1) for call in _as_keys(calls)])
            known.append((due[found >= 0], result.outcomes.take(found[found >= 0])))
            if not len(due := due[found < 0]):
                break
        return known, due


def has_rounds(step: Step) -> bool:
    """Whether its work can be shared among the workers."""
    return isinstance(step, Batch) or inspect.isgeneratorfunction(step.kind.function)


def _as_keys(calls: NDArray[np.int32]) -> list[bytes]:
    keys: list[bytes] = calls.view(f"V{4 * calls.shape[1]}").ravel().tolist()
    return keys


class BatchBuilder:
    """Gathers the calls of one function. Equal ones are merged."""

    def __init__(self, kind: StepKind) -> None:
        self._kind = kind
        self._values: list[Any] = []
        self._by_name: dict[str, int] = {}
        self._by_value: dict[Any, int] = {}
        self._calls: dict[tuple[int, ...], int] = {}
        self._costs: list[tuple[float, ...]] = []

    def add(self, call: Call) -> int:
        """Returns the call's position."""
        row = tuple(map(self._position, call.arguments))
        position = self._calls.setdefault(row, len(self._calls))
        if position == len(self._costs):
            self._costs.append((call.memory, call.flops, *(call.in_bulk or (call.flops, 0))))
        return position

    def _position(self, value: Any) -> int:
        if (position := self._by_value.get(key := (type(value), value))) is None:
            position = self._by_name.setdefault(describe(value), len(self._values))
            self._by_value[key] = position
            if position == len(self._values):
                self._values.append(value)
        return position

    def build(self) -> Batch:
        calls, costs = np.array(list(self._calls), np.int32), np.array(self._costs, float)
        arguments: Mapping[str, Any] = {"values": self._values, "calls": calls}
        batch = Batch(self._kind, arguments, costs=costs)
        return batch.costing(memory=costs[:, 0].max(), flops=batch.flops_of(np.arange(len(calls))))
