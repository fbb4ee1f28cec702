"""The commands that run studies: demo, run, plan and correlate."""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from embedgeom.cli import app as options
from embedgeom.cli.app import DeviceChoice, LogFormat, app, split_names

if TYPE_CHECKING:
    from embedgeom.api.results import Results
    from embedgeom.execution.cluster import Hardware
    from embedgeom.schemas.study import Study

Sources = Annotated[
    list[str],
    typer.Argument(metavar="STUDY.toml | FILES...", help="A study file, or one file a space."),
]


@app.command()
def demo(
    out: Annotated[str, typer.Option(metavar="DIR", help="The results folder.")] = "demo-results",
) -> None:
    """Run a whole study on six views of 2,000 handwritten digits."""
    from embedgeom.demo import CREDIT, demo_study
    from embedgeom.execution.cluster import Hardware

    typer.echo(CREDIT, err=True)
    _run_and_print(demo_study(out), Hardware())


@app.command()
def run(
    sources: Sources,
    items: options.Items = None,
    kind: options.Kind = None,
    normalize: options.Normalize = None,
    out: options.Out = None,
    store: options.StoreUrl = None,
    jobs: options.Jobs = None,
    changes: options.Changes = None,
    device: options.Device = DeviceChoice.auto,
    workers: options.WorkerCount = None,
    memory: options.Memory = None,
    scheduler: options.Scheduler = None,
    log_format: Annotated[
        LogFormat, typer.Option(help="json writes one event a line to stderr, and no tables.")
    ] = LogFormat.text,
) -> None:
    """Run a study, reusing whatever the store already has."""
    from embedgeom.cli.json_log import json_log

    with json_log() if log_format is LogFormat.json else nullcontext() as log:
        # Imported only now, since Dask sets up a log of its own unless there is one already.
        from embedgeom.api.runner import run_study
        from embedgeom.execution.cluster import Hardware

        hardware = Hardware(device.value, workers, memory, scheduler)
        study = _study(sources, items, kind, normalize, out, store, jobs, changes)
        if log is None:
            return _run_and_print(study, hardware)
        results = run_study(study, hardware, log)
        log.finish(results, _out_of(results))
    raise typer.Exit(results.exit_status)


@app.command()
def plan(
    sources: Sources,
    items: options.Items = None,
    kind: options.Kind = None,
    normalize: options.Normalize = None,
    out: options.Out = None,
    store: options.StoreUrl = None,
    jobs: options.Jobs = None,
    changes: options.Changes = None,
    workers: options.WorkerCount = None,
    memory: options.Memory = None,
) -> None:
    """Say what a run would compute, and its memory and time."""
    from embedgeom.api.forecast import forecast
    from embedgeom.cli.printing import print_forecast
    from embedgeom.execution.cluster import Hardware

    study = _study(sources, items, kind, normalize, out, store, jobs, changes)
    print_forecast(forecast(study, Hardware(workers=workers, memory=memory)))


@app.command()
def correlate(
    source: Annotated[
        str, typer.Argument(metavar="TABLE | DIR", help="A CSV or Parquet table, or results.")
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write to.")],
    target: Annotated[str | None, typer.Option(help="What to predict.  [default: eer]")] = None,
    predictors: Annotated[
        str | None, typer.Option(metavar="A,B", help="The default is every other measure.")
    ] = None,
    changes: options.Changes = None,
) -> None:
    """Correlate a table's or a run's measures with a target."""
    from embedgeom.api.correlation import correlate_into
    from embedgeom.cli.endings import print_summary
    from embedgeom.study.loading import parse_changes

    given = {"correlate.target": target, "correlate.predictors": split_names(predictors)}
    settings = parse_changes(changes or ()) | {k: v for k, v in given.items() if v is not None}
    print_summary(correlate_into(source, out, settings), out)


def _study(
    sources: list[str],
    items: list[str] | None,
    kind: str | None,
    normalize: str | None,
    out: str | None,
    store: str | None,
    jobs: str | None,
    assignments: list[str] | None,
) -> "Study":
    from embedgeom.ingest.starter import space_names
    from embedgeom.schemas.errors import InputError
    from embedgeom.storage.urls import suffix
    from embedgeom.study.loading import load_study, parse_changes

    given = {"out": out, "store": store, "jobs": split_names(jobs)}
    changes = parse_changes(assignments or ()) | {k: v for k, v in given.items() if v is not None}
    shared = {"items": items or None, "kind": kind, "normalize": normalize}
    if not any(suffix(source) == ".toml" for source in sources):
        spaces = dict(zip(space_names(sources), sources, strict=True))
        return load_study(spaces, {"out": "results", **changes}, shared)
    if len(sources) > 1:
        raise InputError("Give one study file, or files of embeddings, but not both.")
    return load_study(sources[0], changes, shared)


def _run_and_print(study: "Study", hardware: "Hardware") -> None:
    from embedgeom.api.progress_bar import progress_bar
    from embedgeom.api.runner import run_study
    from embedgeom.cli.endings import print_findings

    with progress_bar() as progress:
        results = run_study(study, hardware, progress)
    print_findings(results, _out_of(results))
    raise typer.Exit(results.exit_status)


def _out_of(results: "Results") -> str:
    return results.folder.rpartition("/runs/")[0]
