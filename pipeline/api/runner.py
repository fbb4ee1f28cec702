"""A run, from the study to published tables."""

import posixpath
import shutil
import tempfile
import time
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from embedgeom.api.results import Results, open_results
from embedgeom.execution import cluster
from embedgeom.execution.calibration import remember_timings
from embedgeom.execution.cluster import Hardware, Workers
from embedgeom.execution.engine import Engine
from embedgeom.execution.inputs import (
    embed_space,
    for_workers,
    read_inputs,
    remember_scans,
    with_embeddings,
)
from embedgeom.execution.parcels import Post
from embedgeom.execution.progress import Progress
from embedgeom.execution.worker import Failure, ShardContext
from embedgeom.jobs import registry
from embedgeom.jobs.steps import Note
from embedgeom.planning.planner import Plan, Subject, make_plan
from embedgeom.planning.prepare import Input
from embedgeom.report import write_report
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import Damaged
from embedgeom.schemas.space import Kind, Normalize
from embedgeom.schemas.study import Study, StudySpace
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.schemas.text import printable
from embedgeom.storage import locks
from embedgeom.storage.outages import using_scheduler, using_storage
from embedgeom.storage.registration import Registration
from embedgeom.storage.store import ZarrStore
from embedgeom.storage.urls import Location, absolute, redacted, relative
from embedgeom.study.loading import load_study, locations
from embedgeom.tables import declarations, manifest
from embedgeom.tables.collect import Rows, collect, subject_rows, to_arrow
from embedgeom.tables.large_tables import LARGE_TABLES, LargeTable
from embedgeom.tables.publish import Publication, publishing

if TYPE_CHECKING:
    from distributed import Client
    from pandas import DataFrame


def run(
    study: Location | Study | Mapping[str, Any],
    *,
    out: Location | None = None,
    store: Location | None = None,
    jobs: Sequence[str] | None = None,
    items: "Location | DataFrame | Sequence[Location | DataFrame] | None" = None,
    kind: Kind | None = None,
    normalize: Normalize | None = None,
    settings: Mapping[str, Any] | None = None,
    device: Literal["auto", "cpu", "gpu"] = "auto",
    workers: int | None = None,
    memory: int | str | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    progress: bool = False,
) -> Results:
    """Run a study: a file, a `Study`, or a dict of names and their arrays or files.

    Args:
        out: The results folder. Only a study file has a default. Without one, nothing is kept
            once the `Results` are gone.
        store: Where steps are kept for reuse. The default is `store.zarr` in `out`.
        jobs: Run only these, and what they need.
        items: Ids, labels and features, for every space.
        kind: What every source holds.
        normalize: How every space's rows are scaled.
        settings: Replaces any of the study's, as in `{"curvature.k": 30}`.
        device: `auto` takes GPUs when they work.
        workers: Start this many worker processes instead of threads.
        memory: Each worker's limit, in bytes or as text such as `"4GB"`.
        scheduler: The address of a Dask scheduler whose workers to use.
        client: The same, as a Dask client.
        progress: Show a progress bar.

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
        warnings.warn(f"{printable(message)}. Their values are null.", RuntimeWarning, stacklevel=2)
    if results.report_error:
        warnings.warn(printable(results.report_error), RuntimeWarning, stacklevel=2)
    return results


def run_study(study: Study, hardware: Hardware, progress: Progress) -> Results:
    with _workplace(study, hardware, progress) as place:
        sources = _read_sources(study, place)
        plan = _plan(sources, place)
        results = _compute(plan, place)
        return _publish_tables(sources, plan, results, place)


@dataclass(frozen=True)
class _Workplace:
    """What a run holds from its start to its end."""

    store: ZarrStore
    publication: Publication
    registration: Registration
    workers: Workers
    engine: Engine
    progress: Progress
    scratch: ExitStack
    """Removes a temporary `out`. The run's `Results` take it over."""
    started: float


@dataclass(frozen=True)
class _Sources:
    study: Study
    """With each encoder replaced by the spaces that it made."""
    inputs: Sequence[Input]
    notes: Mapping[tuple[str, str], Sequence[Note]]


@dataclass(frozen=True)
class _StepResults:
    by_key: dict[str, Any]
    spaces: Rows
    pairs: Rows


@contextmanager
def _workplace(study: Study, hardware: Hardware, progress: Progress) -> Iterator[_Workplace]:
    started, (out, url) = time.perf_counter(), locations(study)
    with ExitStack() as scratch, ExitStack() as stack:
        if out is None:
            out = absolute(tempfile.mkdtemp(prefix="embedgeom-"))
            scratch.callback(shutil.rmtree, out, ignore_errors=True)
            stack.callback(shutil.rmtree, f"{out}/store.zarr", ignore_errors=True)
        store = ZarrStore(url or f"{out}/store.zarr")
        publication = stack.enter_context(publishing(out, registry.tables()))
        store.check()
        registration = Registration(store, publication.id, out, study.out or out, progress.say)
        stack.enter_context(registration)
        workers = stack.enter_context(cluster.start(hardware, progress.say))
        stack.enter_context(using_scheduler(workers.client))
        engine = Engine(store, workers, study.chunk_rows, progress.on_shard)
        engine.post = Post(store, f"uploads/{publication.id}")
        yield _Workplace(
            store, publication, registration, workers, engine, progress, scratch, started
        )


def _read_sources(study: Study, place: _Workplace) -> _Sources:
    study, notes = with_embeddings(study, place.store.url, partial(_embed, study.seed, place))
    place.progress.update("reading the sources", 0)
    return _Sources(study, read_inputs(study, place.store, place.workers), notes)


def _plan(sources: _Sources, place: _Workplace) -> Plan:
    store, inputs, folder = place.store, sources.inputs, f"uploads/{place.publication.id}"
    uploads: Mapping[str, Any] = {}
    if place.workers.client is not None:
        inputs, uploads = for_workers(inputs, store, folder)
    plan = make_plan(sources.study, inputs)
    for (dataset, name), notes in sources.notes.items():
        plan.notes += [("embed", Subject(dataset, (name,), DEFAULT_VARIANT), n) for n in notes]
    # The engine looks again: until this run is registered, `gc` may delete what is seen here.
    if needed := plan.graph.missing(plan.graph.stored(store)):
        plan.graph.check_memory((node.step.key for node in needed), place.workers.resources.memory)

    # All input has been checked. From here on the run leaves something behind.
    place.registration.keep(plan.graph.nodes)
    _check_workers_share(place)
    for line in plan.decisions:
        place.progress.say(printable(line))
    remember_scans(sources.study, sources.inputs, store)
    place.registration.callback(store.delete, folder)
    for path, values in uploads.items():
        store.put_array(path, values)
    return plan


def _compute(plan: Plan, place: _Workplace) -> _StepResults:
    """First the spaces and pairs, and then the jobs that look at their finished rows."""
    engine, read = place.engine, ShardContext(place.store, place.workers.resources, "").read
    engine.checks = declarations.checks(plan, read)
    results = engine.run(plan.graph)
    misaligned = partial(declarations.misaligned_edges, plan, results, read)
    for key, failure in _mending(misaligned, plan, results, engine).items():
        results[key] = failure
        place.store.forget(plan.graph.nodes[key].record)
    spaces, pairs = subject_rows(plan, results)
    plan.ask_study_jobs(spaces, pairs)
    place.registration.keep(plan.graph.nodes)
    engine.checks = declarations.checks(plan, read)
    results = engine.run(plan.graph, results)
    remember_timings(place.store, plan.graph, engine.work)
    return _StepResults(results, spaces, pairs)


def _publish_tables(
    sources: _Sources, plan: Plan, results: _StepResults, place: _Workplace
) -> Results:
    """The report comes only once the tables are out, so that nothing it does can cost them."""
    publication, engine, by_key = place.publication, place.engine, results.by_key
    place.progress.update("publishing", 1)
    with using_storage(publication.out), using_scheduler(place.workers.client):
        summaries = _mending(lambda: _write_large_tables(plan, by_key, place), plan, by_key, engine)
        rows = collect(plan, by_key).rows
        rows.update(spaces=results.spaces, pairs=results.pairs, summaries=summaries)
        for name in (name for name in publication.tables if name not in LARGE_TABLES):
            table = to_arrow(name, rows[name], plan.study.space)
            publication.write_table(name, table.schema, [table])
        publication.commit(
            {
                **manifest.header(publication.id, "run", publication.tables),
                "seconds": round(time.perf_counter() - place.started, 3),
                "store": relative(place.store.url, publication.out),
                "report_images": plan.variants[0].config.settings["sketch"].images,
                "settings": manifest.describe_settings(plan),
                "inputs": manifest.describe_inputs(plan, sources.inputs),
                "steps": manifest.describe_steps(plan, engine, by_key),
            }
        )
    place.registration.finish()
    tables = open_results(publication.folder)
    tables.report_error = write_report(tables.for_report, publication.out, publication.seals)
    weakref.finalize(tables, place.scratch.pop_all().close)
    return tables


def _write_large_tables(plan: Plan, results: Mapping[str, Any], place: _Workplace) -> Rows:
    """Returns the rows of `summaries`."""
    tables = [LargeTable(name, plan, results) for name in LARGE_TABLES]
    place.registration.keep(table.key for table in tables)
    return [
        row
        for each in tables
        for row in each.publish(place.publication, place.store, place.workers)
    ]


def _mending[T](read: Callable[[], T], plan: Plan, results: dict[str, Any], engine: Engine) -> T:
    """What `read` returns. If it finds a stored array damaged, `results` are computed again."""
    while True:
        try:
            return read()
        except Damaged as damage:
            if not engine.repair(plan.graph, {damage.path}):
                raise OSError(f"The tables could not be written: {damage}.") from None
            failed = {key: each for key, each in results.items() if isinstance(each, Failure)}
            results.update(engine.run(plan.graph, failed))


def _embed(
    seed: int, place: _Workplace, spec: StudySpace, to: str
) -> tuple[Sequence[str], Sequence[Note]]:
    name, progress = posixpath.basename(to).removesuffix(".zarr"), place.progress
    place.registration.keep(spaces=[name])
    _check_workers_share(place)
    with locks.waiting_for(
        f"{place.store.url}/locks/{name}",
        lambda holder: progress.say(f"Waiting for another run to embed {spec.name!r} ({holder})."),
    ):
        embedded = embed_space(spec, to, seed, place.workers, progress)
    return embedded.spaces, [Note("file_skipped", line) for line in embedded.warnings]


def _check_workers_share(place: _Workplace) -> None:
    client, store = place.workers.client, place.store
    sight = {} if client is None else client.run(store.check)
    if blind := [worker for worker, sees in sight.items() if not sees]:
        raise InputError(
            f"The worker at {blind[0]} cannot see the store {redacted(store.url)}. Put --out and "
            "--store on a shared file system or an object store."
        )
