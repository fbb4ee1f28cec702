"""A run, from the study to published tables."""

import shutil
import tempfile
import time
import warnings
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

from embedgeom.api.results import Results, open_results
from embedgeom.execution import cluster
from embedgeom.execution.cluster import Hardware, Workers
from embedgeom.execution.engine import Engine
from embedgeom.execution.inputs import (
    embed_space,
    embedded_name,
    for_workers,
    read_inputs,
    remember_scans,
    with_embeddings,
)
from embedgeom.execution.progress import Progress
from embedgeom.execution.worker import Failure, ShardContext
from embedgeom.jobs import registry
from embedgeom.jobs.steps import Note
from embedgeom.planning.planner import Plan, Subject, make_plan
from embedgeom.planning.prepare import Input
from embedgeom.report import write_report
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.study import Study, StudySpace
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.storage import locks
from embedgeom.storage.files import file_sizes, is_partial
from embedgeom.storage.outages import stop_if_outage, using_scheduler, using_storage
from embedgeom.storage.registration import Registration
from embedgeom.storage.runs import REPORT
from embedgeom.storage.store import ZarrStore
from embedgeom.storage.urls import Location, redacted
from embedgeom.study.loading import load_study, locations
from embedgeom.tables import large_tables, manifest
from embedgeom.tables.collect import collect, subject_rows, to_arrow
from embedgeom.tables.publish import Publication, publishing


def run(
    study: Location | Study | Mapping[str, Any],
    *,
    out: Location | None = None,
    store: Location | None = None,
    jobs: Sequence[str] | None = None,
    items: Any = None,
    kind: str | None = None,
    normalize: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: Literal["auto", "cpu", "gpu"] = "auto",
    workers: int | None = None,
    memory: int | str | None = None,
    scheduler: str | None = None,
    client: Any = None,
    progress: bool = False,
) -> Results:
    """Run a study: a file, a `Study`, or a dict of names and their arrays or files.

    `items`, `kind` and `normalize` apply to every space. `settings` replaces any of the study's,
    as in `{"curvature.k": 30}`. Only a study file has a default `out`: without one, nothing is
    kept once the `Results` are gone.

    >>> import numpy as np
    >>> x = np.random.default_rng(0).normal(size=(100, 8))
    >>> results = run({"a": x, "b": -x}, jobs=["cka"])
    >>> round(float(results.table("pairs").cka[0]), 6)
    1.0
    """
    from embedgeom.api.progress_bar import progress_bar

    given = {"out": out, "store": store, "jobs": jobs}
    changes = {**(settings or {}), **{k: v for k, v in given.items() if v is not None}}
    loaded = load_study(study, changes, {"items": items, "kind": kind, "normalize": normalize})
    hardware = Hardware(device, workers, memory, scheduler, client)
    with ExitStack() as stack:
        results = run_study(
            loaded, hardware, stack.enter_context(progress_bar()) if progress else Progress()
        )
    if failed := results.failed:
        message = f"{len(failed)} steps failed, first {failed[0]['job']}: {failed[0]['error']}"
        warnings.warn(f"{message}. Their values are null.", RuntimeWarning, stacklevel=2)
    return results


def run_study(study: Study, hardware: Hardware, progress: Progress) -> Results:
    out, store = locations(study)
    if out is not None and store is not None:
        return _run_into(out, ZarrStore(store), study, hardware, progress)
    scratch = tempfile.mkdtemp(prefix="embedgeom-")
    remove = partial(shutil.rmtree, ignore_errors=True)
    try:
        results = _run_into(
            scratch, ZarrStore(store or f"{scratch}/store.zarr"), study, hardware, progress
        )
    except BaseException:
        remove(scratch)
        raise
    remove(f"{scratch}/store.zarr")
    weakref.finalize(results, remove, scratch)
    return results


def _run_into(
    out: str, store: ZarrStore, study: Study, hardware: Hardware, progress: Progress
) -> Results:
    started = time.perf_counter()
    with ExitStack() as stack:
        publication = stack.enter_context(publishing(out, registry.tables()))
        store.check()
        registration = Registration(store, publication.id, out, study.out or out, progress.say)
        stack.enter_context(registration)
        workers = stack.enter_context(cluster.start(hardware, progress.say))
        stack.enter_context(using_scheduler(workers.client))
        embed = partial(_embed, study.seed, store, registration, workers, progress)
        study, skipped = with_embeddings(study, store.url, embed)

        progress.update("reading the sources", 0)
        planned = inputs = read_inputs(study, store, workers)
        uploads: Mapping[str, Any] = {}
        if workers.client is not None:
            planned, uploads = for_workers(inputs, store, f"uploads/{publication.id}")
        plan = make_plan(study, planned)
        for (dataset, name), notes in skipped.items():
            plan.notes += [("embed", Subject(dataset, (name,), DEFAULT_VARIANT), n) for n in notes]
        # The engine looks again: until this run is registered, `gc` may delete what is seen here.
        needed = plan.graph.missing(plan.graph.stored(store))
        plan.graph.check_memory((node.step.key for node in needed), workers.resources.memory)

        # All input has been checked. From here on the run leaves something behind.
        registration.keep(plan.graph.nodes)
        _check_workers_share(store, workers)
        remember_scans(study, inputs, store)
        stack.callback(store.delete, f"uploads/{publication.id}")
        for path, values in uploads.items():
            store.put_array(path, values)
        engine = Engine(store, workers, study.chunk_rows, progress.on_shard)
        results = _compute(plan, engine, publication)
        plan.ask_study_jobs(*subject_rows(plan, results))
        registration.keep(plan.graph.nodes)
        results = engine.run(plan.graph, results)
        progress.update("publishing", 1)
        with using_storage(out):
            _publish(plan, inputs, engine, results, publication, time.perf_counter() - started)
        registration.finish()
    return open_results(publication.folder)


def _embed(
    seed: int,
    store: ZarrStore,
    registration: Registration,
    workers: Workers,
    progress: Progress,
    spec: StudySpace,
    to: str,
) -> tuple[Sequence[str], Sequence[Note]]:
    name = embedded_name(spec)
    registration.keep(spaces=[name])
    _check_workers_share(store, workers)
    with locks.waiting_for(
        f"{store.url}/locks/{name}",
        lambda holder: progress.say(f"Waiting for another run to embed {spec.name} ({holder})."),
    ):
        embedded = embed_space(spec, to, seed, workers, progress)
    return embedded.spaces, [Note("file_skipped", str(each)) for each in embedded.skipped]


def _check_workers_share(store: ZarrStore, workers: Workers) -> None:
    sight = {} if workers.client is None else workers.client.run(store.check)
    if blind := [worker for worker, sees in sight.items() if not sees]:
        raise InputError(
            f"The worker at {blind[0]} cannot see the store {redacted(store.url)}. Put --out and "
            "--store on a shared file system or an object store."
        )


def _compute(plan: Plan, engine: Engine, publication: Publication) -> dict[str, Any]:
    """The results for spaces and pairs. Writing their large tables may uncover damage."""
    context = ShardContext(engine.store, engine.workers.resources, "")
    while True:
        results = engine.run(plan.graph)
        places = large_tables.cut(plan, results, publication.folder)
        written: Any = large_tables.write(places, context, engine.workers)
        if not (failures := [each for each in written if isinstance(each, Failure)]):
            break
        if not engine.repair(plan.graph, {each.damaged for each in failures if each.damaged}):
            stop_if_outage(failures[0].message)
            raise OSError(f"The tables could not be written: {failures[0].message}")
    _check_parts_arrived(publication, len(places))
    summaries = large_tables.summary_rows(places, written)
    publication.write_table("summaries", to_arrow("summaries", summaries))
    return results


def _check_parts_arrived(publication: Publication, expected: int) -> None:
    """A worker on another machine would write to a local `out` of its own, without an error."""
    with using_storage(publication.out):
        arrived = [path for path in file_sizes(publication.folder) if not is_partial(path)]
    if len(arrived) < expected:
        raise InputError(
            f"The workers cannot see {redacted(publication.out)}. "
            "Put --out on a shared file system "
            "or an object store."
        )


def _publish(
    plan: Plan,
    inputs: Sequence[Input],
    engine: Engine,
    results: Mapping[str, Any],
    publication: Publication,
    seconds: float,
) -> None:
    rows = collect(plan, results).rows
    for name in registry.tables().keys() - {*large_tables.LARGE_TABLES, "summaries"}:
        publication.write_table(name, to_arrow(name, rows[name], plan.study.space))
    publication.write_manifest(
        {
            **manifest.header(publication.id, "run", registry.tables()),
            "seconds": round(seconds, 3),
            "settings": manifest.describe_settings(plan),
            "inputs": manifest.describe_inputs(plan, inputs),
            "steps": manifest.describe_steps(plan, engine, results),
        }
    )
    write_report(open_results(publication.folder), f"{publication.folder}/{REPORT}")
    publication.commit(registry.tables())
