"""`run.json`: what was run, on what, and how each step went."""

import math
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import numpy as np

from embedgeom.execution.batches import outcomes_of
from embedgeom.execution.engine import Effort, Engine
from embedgeom.execution.worker import Failure
from embedgeom.jobs.config import Config
from embedgeom.planning.planner import BatchTarget, Plan, Subject
from embedgeom.planning.prepare import Input
from embedgeom.schemas.records import digest
from embedgeom.schemas.versions import RUN_FORMAT, plugin_versions
from embedgeom.storage.urls import redacted

_PACKAGES = ("embedgeom", "numpy", "scipy", "numba", "dask", "zarr", "pyarrow")


def header(run_id: str, command: str, tables: Iterable[str]) -> dict[str, Any]:
    ours = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    return {
        "format_version": RUN_FORMAT,
        "id": run_id,
        "command": command,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": ours | plugin_versions(),
        "tables": list(tables),
    }


def describe_settings(plan: Plan) -> dict[str, Any]:
    default = plan.variants[0]
    general = plan.study.model_dump(
        mode="json", include=set(type(plan.study).model_fields) - {"space"}
    )
    spaces = []
    for position in range(len(plan.study.space)):
        spec = default.spec(position)
        paths = {"source": _path(spec.source), "items": [_path(each) for each in spec.items]}
        spaces.append(spec.model_dump(mode="json", exclude=set(paths), exclude_none=True) | paths)
    jobs = [job.name for job in plan.jobs]
    study = _without_credentials({**general, "jobs": jobs, "space": spaces})
    return {**study, **describe_config(default.config, jobs)}


def describe_config(config: Config, jobs: Iterable[str]) -> dict[str, Any]:
    return {
        name: _without_credentials(config.settings[name].model_dump(mode="json")) for name in jobs
    }


def describe_inputs(plan: Plan, inputs: Sequence[Input]) -> list[dict[str, Any]]:
    return [
        {
            "dataset": spec.dataset,
            "space": spec.name,
            "source": each.source.origin,
            "kind": each.source.kind,
            "shape": [int(size) for size in each.source.rows.shape],
            "hash": digest(each.scan.every_hash),
            "read_as": each.source.summary,
        }
        for spec, each in zip(plan.study.space, inputs, strict=True)
    ]


def describe_steps(plan: Plan, engine: Engine, results: Mapping[str, Any]) -> list[dict[str, Any]]:
    steps = []
    for (job, subject), keys in plan.steps.items():
        work = [engine.work[key] for key in keys if key in engine.work]
        failures = (result for key in keys if isinstance(result := results.get(key), Failure))
        steps.append(_describe_step(job, subject, work, next(failures, None)))
    for target in plan.batches.values():
        steps += _describe_batch(target, engine.work.get(target.step.key), results)
    return steps


def _describe_batch(
    target: BatchTarget, effort: Effort | None, results: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """The pairs that were computed share its time and its shards evenly."""
    found = outcomes_of(target.step, results)
    is_computed = np.zeros(len(found.form_of), bool)
    is_computed[effort.calls if effort else []] = True
    states = np.where(found.has_failed, 2 + found.form_of, is_computed).tolist()
    for subject, calls in target.lines(states):
        form, work = found.forms[found.form_of[calls[0]]], []
        if effort and is_computed[calls[0]]:
            share = len(calls) / len(effort.calls)
            shards = math.ceil(share * effort.shards)
            work = [replace(effort, seconds=share * effort.seconds, shards=shards)]
        failure = Failure(form.notes[0].message, form.trace) if form.ending == "failed" else None
        step = _describe_step(target.job, subject, work, failure)
        yield step if subject.spaces else step | {"pairs": len(calls)}


def _describe_step(
    job: str, subject: Subject, work: Sequence[Effort], failure: Failure | None
) -> dict[str, Any]:
    return {
        "job": job,
        "dataset": subject.dataset,
        "spaces": list(subject.spaces),
        "variant": subject.variant,
        "status": "failed" if failure else "computed" if work else "reused",
        "device": "gpu" if any(each.device == "gpu" for each in work) else "cpu",
        "seconds": round(sum(each.seconds for each in work), 4),
        "shards": sum(each.shards for each in work),
        "workers": len({worker for each in work for worker in each.workers}),
    } | ({"error": failure.message, "traceback": failure.trace} if failure else {})


def _path(source: Any) -> str:
    return source if isinstance(source, str) else f"<{type(source).__name__}>"


def _without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_credentials(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_credentials(each) for each in value]
    return redacted(value) if isinstance(value, str) else value
