"""What a run would compute, why, and at what cost. Nothing is computed or written."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from embedgeom.api.estimates import advice, estimate, whole_space
from embedgeom.execution.calibration import Clock, speeds
from embedgeom.execution.cluster import Hardware
from embedgeom.execution.inputs import read_inputs, with_embeddings
from embedgeom.execution.pool import threads
from embedgeom.jobs.search import Neighbors
from embedgeom.jobs.steps import Note, Step
from embedgeom.planning.batches import Batch
from embedgeom.planning.planner import Plan, Subject, make_plan
from embedgeom.planning.step_graph import Node
from embedgeom.schemas.study import Study, StudySpace
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.storage.store import MemoryStore, Store, ZarrStore
from embedgeom.study.loading import locations

# Of a search: reading a grown space, and merging the old lists with the new.
_MERGING_SHARE = 0.03

_NO_STORE = "memory://embedgeom/store.zarr"

# Float32 forward passes, against float64 products; and the memory of torch and its batches.
_MODEL_SPEED = 0.75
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
    core_seconds: float
    advice: list[str]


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

    flops = {key: node.step.flops for key, node in missing.items()}
    due_calls = {}
    for key, node in missing.items():
        if isinstance(node.step, Batch):
            due_calls[key] = node.step.recall(node.earlier_batches(store))[1]
            flops[key] = node.step.flops_of(due_calls[key])
        elif node.step.kind.incremental:
            flops[key] *= _share_after_growth(plan, node, store)
    clock = Clock.for_work({missing[key].step: each for key, each in flops.items()}, store)
    seconds = {key: clock.seconds(missing[key].step, each) for key, each in flops.items()}

    steps = embedding.steps
    for (job, subject), keys in plan.steps.items():
        due = [key for key in keys if key in missing]
        why = _why(missing[due[0]], store, missing) if due else None
        steps.append(_line(job, subject, why, sum(seconds[key] for key in due)))
    for target in plan.batches.values():
        batch, calls_due = target.step, due_calls.get(target.step.key, np.empty(0))
        is_due = np.isin(np.arange(len(batch.calls)), calls_due).tolist()
        for subject, calls in target.lines(is_due):
            why = (
                _why_called(batch.steps_of(calls[0]), store, missing) if is_due[calls[0]] else None
            )
            share = len(calls) / max(len(calls_due), 1)
            line = _line(target.job, subject, why, share * seconds.get(batch.key, 0))
            steps.append(line | {"spaces": line["spaces"] or f"{len(calls):,} pairs"})
    action = {"action": "compute", "why": "follows the rest"} if missing else {"action": "reuse"}
    steps += [{"job": each.name, **action} for each in plan.jobs if each.study is not None]

    n_workers, by_step = hardware.workers or 1, {missing[k].step: s for k, s in seconds.items()}
    whole, cores = (
        estimate(plan, inputs, by_step, resources, n_workers),
        resources.cores * n_workers,
    )
    return Forecast(
        steps,
        [*embedding.unread, *(each.source.origin for each in inputs if not each.is_read)],
        whole.seconds + embedding.seconds / cores,
        cores,
        max(whole.memory, embedding.memory),
        plan.decisions,
        whole.core_seconds + embedding.seconds,
        list(advice(plan, by_step, cores)),
    )


def _line(job: str, subject: Subject, why: str | None, seconds: float) -> dict[str, Any]:
    return {
        "job": job,
        "dataset": subject.dataset,
        "spaces": ", ".join(subject.spaces),
        "variant": subject.variant,
        "action": "compute" if why else "reuse",
        "why": why,
        "seconds": round(seconds, 1) if why else None,
    }


def _share_after_growth(plan: Plan, node: Node, store: Store) -> float:
    """Of a search, if its space is longer than last time. It is taken to have only gained rows."""
    earlier, space = node.earlier(store), whole_space(plan, node.step)
    if space is None or not isinstance(earlier, Neighbors) or earlier.k < node.step.capacity:
        return 1
    added = space.n - len(earlier.indices)
    # New rows meet all the rows, where a search from the start meets each pair once.
    return min(1, 2 * added / space.n + _MERGING_SHARE) if added > 0 else 1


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
        from embedgeom.encoders.estimate import estimate as estimate_encoding

        work = assign(spec.source, spec, to, self.seed, None if spec.items else spec.label)
        names = (spec.name + suffix for suffix, _ in expand(spec))
        sources: list[Any] = []
        for each in estimate_encoding(work):
            flops = 2 * each.size.parameters * each.size.positions
            seconds = each.n_items * (
                each.decoding_seconds + flops / (_MODEL_SPEED * speeds().dense)
            )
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
