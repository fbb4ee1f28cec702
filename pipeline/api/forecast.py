"""What a run would compute, why, and at what cost. Nothing is computed or written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from embedgeom.execution.cluster import Hardware
from embedgeom.execution.inputs import read_inputs, with_embeddings
from embedgeom.execution.pool import threads
from embedgeom.execution.worker import Resources
from embedgeom.jobs.steps import CORE_FLOPS, Note, Step
from embedgeom.planning.planner import make_plan
from embedgeom.planning.prepare import Input
from embedgeom.planning.step_graph import Node
from embedgeom.schemas.study import Study, StudySpace
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.storage.store import MemoryStore, Store, ZarrStore
from embedgeom.study.loading import locations

# One core's float64 matrix products, and what a step costs however small it is.
_STEP_SECONDS = 0.01

# The interpreter and its libraries.
_BASE_MEMORY = 4e8

_NO_STORE = "memory://embedgeom/store.zarr"

# One core's float32 forward passes, and the memory of torch and its batches.
_MODELCORE_FLOPS = 6e10
_MODEL_MEMORY = 1.2e9


@dataclass(frozen=True)
class Forecast:
    steps: list[dict[str, Any]]
    unread: list[str]
    """Sources that were taken to be as the last run found them."""
    seconds: float
    cores: int
    memory: float
    """The most that one worker should need."""
    decisions: list[str]


def forecast(study: Study, hardware: Hardware) -> Forecast:
    url = locations(study)[1]
    store: Store = ZarrStore(url) if url and ZarrStore(url).check() else MemoryStore()
    resources = hardware.local_resources()
    embedding = _Embedding(study.seed)
    study, _ = with_embeddings(study, url or _NO_STORE, embedding.add)
    with threads(resources) as workers:
        inputs = read_inputs(study, store, workers, guess=True)
    plan = make_plan(study, inputs)
    missing = {node.step.key: node for node in plan.graph.missing(plan.graph.stored(store))}
    plan.graph.check_memory(missing, resources.memory)

    steps = embedding.steps
    for (job, subject), keys in plan.steps.items():
        nodes = [missing[key] for key in keys if key in missing]
        steps.append(
            {
                "job": job,
                "dataset": subject.dataset,
                "spaces": ", ".join(subject.spaces),
                "variant": subject.variant,
                "action": "compute" if nodes else "reuse",
                "why": _why(nodes[0], store, missing) if nodes else None,
                "seconds": round(_seconds(nodes), 1) if nodes else None,
            }
        )
    flops = {key: node.step.flops for key, node in missing.items()}
    for target in plan.batches.values():
        batch, due = target.step, np.empty(0, np.intp)
        if batch.key in missing:
            due = batch.recall(missing[batch.key].earlier_batches(store))[1]
            flops[batch.key] = batch.flops_of(due)
        is_due = np.isin(np.arange(len(batch.calls)), due).tolist()
        for subject, calls in target.lines(is_due):
            share = len(calls) / len(due) if is_due[calls[0]] else 0
            steps.append(
                {
                    "job": target.job,
                    "dataset": subject.dataset,
                    "spaces": ", ".join(subject.spaces) or f"{len(calls):,} pairs",
                    "variant": subject.variant,
                    "action": "compute" if share else "reuse",
                    "why": _why_called(batch.steps_of(calls[0]), store, missing) if share else None,
                    "seconds": round(share * flops[batch.key] / CORE_FLOPS, 1) if share else None,
                }
            )
    action = {"action": "compute", "why": "follows the rest"} if missing else {"action": "reuse"}
    steps += [{"job": each.name, **action} for each in plan.jobs if each.study is not None]
    cores = resources.cores * (hardware.workers or 1)
    nodes = list(missing.values())
    unread = [*embedding.unread, *(each.source.origin for each in inputs if not each.is_read)]
    seconds = (embedding.seconds + _seconds(nodes)) / cores
    memory = max(_memory(nodes, inputs, resources), embedding.memory)
    return Forecast(steps, unread, seconds, cores, memory, plan.decisions)


@dataclass
class _Embedding:
    """What the encoders of a study have to do."""

    seed: int
    steps: list[dict[str, Any]] = field(default_factory=list)
    unread: dict[str, None] = field(default_factory=dict)
    seconds: float = 0
    memory: float = 0

    def add(self, spec: StudySpace, to: str) -> tuple[Sequence[Any], Sequence[Note]]:
        from embedgeom.encoders.embed import assign, expand
        from embedgeom.encoders.estimate import estimate

        work = assign(spec.source, spec, to, self.seed, None if spec.items else spec.label)
        names = (spec.name + suffix for suffix, _ in expand(spec))
        sources: list[Any] = []
        for each in estimate(work):
            flops = 2 * each.size.parameters * each.size.positions
            seconds = each.n_items * (each.decoding_seconds + flops / _MODELCORE_FLOPS)
            self.steps.append(
                {
                    "job": "embed",
                    "dataset": spec.dataset,
                    "spaces": ", ".join(islice(names, len(each.sources))),
                    "variant": DEFAULT_VARIANT,
                    "action": "compute" if each.why else "reuse",
                    "why": each.why and f"{each.why}: {each.n_items:,} items",
                    "seconds": round(seconds, 1) if each.why else None,
                }
            )
            self.seconds += seconds
            if each.n_items and each.size.parameters:
                self.memory = max(self.memory, _MODEL_MEMORY + 4 * each.size.parameters)
            if each.n_items < len(work.items):
                self.unread[work.corpus.origin] = None
            sources += each.sources
        return sources, []


def _why(node: Node, store: Store, missing: dict[str, Node]) -> str:
    last, step = store.load(node.version_record), node.step
    if last is None:
        return "new"
    if last.key == step.key:
        return f"needs a larger {step.kind.capacity}" if store.load(node.record) else "not stored"
    if not step.parents:
        changed = [name for name, value in step.recipe.items() if last.recipe.get(name) != value]
        return "source changed" if changed != ["normalize"] else "normalize changed"
    parents = {parent.key for parent in step.parents}
    for name, value in step.recipe.items():
        if last.recipe.get(name) != value and not any(key in value for key in parents):
            is_short = len(value) < 24
            return f"{name}: {last.recipe.get(name)} -> {value}" if is_short else f"{name} changed"
    upstream = next((p for p in step.parents if p.key in missing), step.parents[0])
    return f"follows {upstream.kind.job}"


def _why_called(parents: Sequence[Step], store: Store, missing: dict[str, Node]) -> str:
    upstream = next((missing[each.key] for each in parents if each.key in missing), None)
    if upstream is None:
        return "not stored"
    return f"follows {upstream.step.kind.job}" if store.load(upstream.version_record) else "new"


def _seconds(nodes: Sequence[Node]) -> float:
    return sum(node.step.flops / CORE_FLOPS + _STEP_SECONDS for node in nodes)


def _memory(nodes: Sequence[Node], inputs: Sequence[Input], resources: Resources) -> float:
    if not nodes:
        return _BASE_MEMORY
    sizes = sorted(8 * math.prod(each.source.rows.shape) for each in inputs)
    resident = min(max(sum(sizes[-2:]), min(sum(sizes), 2**29)), resources.resident_memory)
    largest_steps = sorted(node.step.memory for node in nodes)[-resources.slots :]
    shard = min(resources.shard_memory, 2**26 + 4 * sizes[-1])
    working = sum(max(shard, memory) for memory in largest_steps)
    names = 200 * sum(each.source.n_items for each in inputs)
    return min(_BASE_MEMORY + names + resident + working, resources.memory)
