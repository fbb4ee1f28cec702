"""Batched steps: a cheap measure of many pairs, as one step whose shards are blocks of pairs.

Calling a function decorated with `@batched` gives a `Call`, which a job's `pair` may return in
place of a `Step`. Its arguments are steps and scalars. A call costs no record and no task of its
own, and is still reused for as long as its arguments are the same.

A plain function is called once a pair, on a worker, with a `Context` first. A generator gets a
`Layout` and the arguments of all the calls that are due, so that it can share work among them, and
returns a list with an `Outcome` for each. An outcome may hold only numbers in `values`, and notes.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs.steps import Context, Layout, Rounds, Step, StepKind, single_shard, split

# A block that is interrupted loses some seconds at most.
_BLOCK_FLOPS = 4e11

# Less work than this does not repay a task.
_SMALLEST_FLOPS = 5e8

CALL_FLOPS = 5e6
"""What a call of a plain function costs, however little it does."""


class Call(NamedTuple):
    kind: "BatchedKind"
    arguments: tuple[Any, ...]
    memory: float = 0
    flops: float = CALL_FLOPS
    in_bulk: tuple[float, float] | None = None

    def costing(
        self, *, memory: float = 0, flops: float = 0, in_bulk: tuple[float, float] | None = None
    ) -> "Call":
        """As `Step.costing`. `in_bulk` prices another route: for each call, and for each space."""
        return Call(self.kind, self.arguments, memory, flops + CALL_FLOPS, in_bulk)


@dataclass(frozen=True)
class BatchedKind(StepKind):
    def __call__(self, *arguments: Any) -> Call:  # type: ignore[override]
        return Call(self, arguments)

    @property
    def key(self) -> str:
        return f"{self.name} {self.full_version}"


def batched(
    job: str, *, version: int, dense: bool = False
) -> Callable[[Callable[..., Any]], BatchedKind]:
    """Declare a batched step of `job`. The options are those of `step`."""
    return lambda function: BatchedKind(function, job, version, None, False, dense)


def as_step(made: Step | Call) -> Step:
    """A call as a step of its own, which other steps can build on."""
    if isinstance(made, Step):
        return made
    kind = StepKind(_alone, made.kind.job, 1, None, False, made.kind.dense)
    alone = Step(kind, {"kind": made.kind, "arguments": list(made.arguments)})
    return alone.costing(memory=made.memory, flops=made.flops)


def _alone(layout: Layout, kind: BatchedKind, arguments: list[Any]) -> Rounds[Any]:
    if inspect.isgeneratorfunction(kind.function):
        return (yield from kind.function(layout, [arguments]))[0]
    return (yield from single_shard(_call, kind, arguments))


def _call(context: Context, kind: BatchedKind, arguments: list[Any]) -> Any:
    return kind.function(context, *arguments)


def blocks_of_pairs(layout: Layout, pairs: NDArray[Any], flops: float) -> list[NDArray[np.intp]]:
    """Positions in `pairs`, in blocks that each involve few spaces. `flops` is for all of them."""
    # Along a Z-shaped curve, any run of pairs fills a few squares of the table of pairs.
    curve = np.zeros(len(pairs), np.int64)
    low, high = pairs.min(axis=1).astype(np.int64), pairs.max(axis=1).astype(np.int64)
    for bit in range(int(high.max()).bit_length()):
        curve |= (low >> bit & 1) << 2 * bit | (high >> bit & 1) << 2 * bit + 1
    order = np.argsort(curve, kind="stable")
    return [order[run] for run in split(len(pairs), -(-len(pairs) // shard_count(layout, flops)))]


def shard_count(layout: Layout, flops: float) -> int:
    """Enough to keep the workers evenly busy, unless there is too little to do."""
    even = 1 if layout.slots == 1 else min(4 * layout.slots, int(flops / _SMALLEST_FLOPS))
    return max(1, even, int(flops / _BLOCK_FLOPS))


class Recent:
    """What a block's pairs have loaded, within a budget. The least recently used makes way."""

    def __init__(self, budget: int) -> None:
        self._room = budget
        self._held: dict[Any, tuple[int, Any]] = {}

    def get[T](self, key: Any, nbytes: int, load: Callable[[], T]) -> T:
        if (entry := self._held.pop(key, None)) is None:
            self._room -= nbytes
            while self._room < 0 and self._held:
                self._room += self._held.pop(next(iter(self._held)))[0]
            entry = nbytes, load()
        self._held[key] = entry
        value: T = entry[1]
        return value
