"""How long steps take here: by a moment's test of the machine, and by the store's earlier runs."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from embedgeom.execution import blas
from embedgeom.execution.engine import Effort
from embedgeom.jobs.steps import Step
from embedgeom.planning.batches import Batch
from embedgeom.planning.step_graph import StepGraph
from embedgeom.storage.store import Store

_TIMINGS = "latest/timings"

# What a step's shards cost however small it is, and what the test's sort does.
_STEP_FLOPS = 1e8
_SORT_FLOPS = 1.8e8

# Earlier runs count for as much as the test once they have spent this long on a kind of step,
# and this share of the time now asked about: a toy run says little of a large one.
_TRUSTED_SECONDS, _TRUSTED_SHARE = 0.2, 0.05


class Speeds(NamedTuple):
    """What one core does in a second, in the units of `Step.costing`."""

    dense: float
    """Matrix products, which gain from wider vector units."""
    scalar: float
    """Loops with branches, which do not."""


@cache
def speeds() -> Speeds:
    """Measured anew by each process, since a figure from a busy moment would mislead for good."""
    x, y = np.random.default_rng(0).random((2, 512, 512))
    with blas.single_threaded():
        dense = 2 * 512**3 / _quickest(lambda: x @ y)
    return Speeds(dense, _SORT_FLOPS / _quickest(lambda: x[:64].argsort(None, "stable")))


def _quickest(work: Callable[[], object]) -> float:
    """The best of many short tries, one of which even a busy machine leaves alone."""
    best = np.inf
    for _ in range(20):
        started = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - started)
    return best


@dataclass(frozen=True)
class Clock:
    """Seconds of one core for each flop, by the name of a kind of step."""

    rates: Mapping[str, float]

    @classmethod
    def for_work(cls, work: Mapping[Step, float], store: Store) -> "Clock":
        """`work` has the flops that are due of each step."""
        seen, totals = store.load(_TIMINGS) or {}, defaultdict[str, float](float)
        for step, flops in work.items():
            totals[step.kind.name] += flops + _STEP_FLOPS
        rates = {}
        for name, kind in {step.kind.name: step.kind for step in work}.items():
            speed = speeds().dense if kind.dense else speeds().scalar
            seconds, flops = seen.get(f"{name} {kind.full_version}", (0, 1))
            trust = seconds / (seconds + _TRUSTED_SECONDS + _TRUSTED_SHARE * totals[name] / speed)
            rates[name] = trust * seconds / flops + (1 - trust) / speed
        return cls(rates)

    def seconds(self, step: Step, flops: float) -> float:
        return (flops + _STEP_FLOPS) * self.rates[step.kind.name]


def remember_timings(store: Store, graph: StepGraph, work: Mapping[str, Effort]) -> None:
    """Add a run's times to the store's, in which each earlier run then counts for half."""
    new: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for key, effort in work.items():
        if effort.shards and effort.is_typical and effort.device == "cpu":
            step = graph.nodes[key].step
            flops = step.flops_of(effort.calls) if isinstance(step, Batch) else step.flops
            new[f"{step.kind.name} {step.kind.full_version}"] += effort.seconds, flops + _STEP_FLOPS
    if new:
        seen = store.load(_TIMINGS) or {}
        added = {
            name: (own + np.divide(seen.get(name, 0), 2)).tolist() for name, own in new.items()
        }
        store.save(_TIMINGS, seen | added)
