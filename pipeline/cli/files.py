"""The commands that make studies and spaces from users' files: init, import, embed and align."""

from enum import StrEnum
from typing import Annotated

import typer

from embedgeom.cli import app as options
from embedgeom.cli.app import DeviceChoice, app
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.text import printable


class Head(StrEnum):
    dot = "dot"
    conv = "conv"


@app.command()
def init(files: Annotated[list[str], typer.Argument(help="Embeddings, and items files.")]) -> None:
    """Print a commented study for these files, to save and edit."""
    from embedgeom.ingest.starter import starter_study

    print(starter_study(files), end="")


@app.command("import")
def import_(
    source: Annotated[str, typer.Argument(help="A file, folder or glob of embeddings.")],
    to: options.To,
    items: options.Items = None,
    key: options.Key = None,
    label: options.Label = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A space's setting: --set id=utt."),
    ] = None,
    append: Annotated[bool, typer.Option("--append", help="Add rows to the space.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the space.")] = False,
) -> None:
    """Copy embeddings into a Zarr space. Reruns need not hash it again."""
    from embedgeom.ingest.importing import import_space
    from embedgeom.storage.urls import redacted
    from embedgeom.study.loading import load_study, parse_changes

    if append and replace:
        raise InputError("Give --append or --replace, but not both.")
    given = {"items": items or None, "key": key, "label": label}
    fields = parse_changes(changes or ()) | {k: v for k, v in given.items() if v is not None}
    (spec,) = load_study({"source": source}, None, fields).space
    copied = import_space(spec, to, append=append, replace=replace)
    n, width = copied.rows.shape
    typer.echo(printable(f"{copied.origin}: {copied.summary}"), err=True)
    typer.echo(f"Copied {n:,} rows of width {width:,} to {redacted(to)}.", err=True)


@app.command()
def embed(
    source: Annotated[str, typer.Argument(metavar="FOLDER | MANIFEST.csv")],
    encoder: Annotated[str, typer.Option(metavar="NAME", help="A name, hf:MODEL or onnx:FILE.")],
    to: options.To,
    label: options.Label = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="An option: --set 'layer=[6,12]'."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="For max_per_label's sample.")] = 0,
    device: options.Device = DeviceChoice.auto,
    workers: options.WorkerCount = None,
    memory: options.Memory = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Make a space from images, audio or text. Only new or changed files are embedded."""
    from embedgeom.api.progress_bar import progress_bar
    from embedgeom.execution import cluster
    from embedgeom.execution.inputs import embed_space
    from embedgeom.storage.urls import redacted
    from embedgeom.study.loading import load_study, nested, parse_changes

    fields = {**nested(parse_changes(changes or ())), "encoder": encoder, "label": label}
    (spec,) = load_study({"source": source}, None, fields).space
    hardware = cluster.Hardware(device.value, workers, memory, scheduler)
    with progress_bar() as progress, cluster.start(hardware, progress.say) as running:
        embedded = embed_space(spec, to, seed, running, progress)
    for line in embedded.warnings:
        typer.echo(printable(line), err=True)
    typer.echo(
        f"Embedded {embedded.n_embedded:,} items and reused {embedded.n_reused:,}, into "
        f"{', '.join(map(redacted, embedded.spaces))}.",
        err=True,
    )


@app.command()
def align(
    triplets: Annotated[str, typer.Argument(help="Trials: item_a,item_b,item_c,odd.")],
    to: options.To,
    space: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Frozen vectors. Without them, items get their own."),
    ] = None,
    items: Annotated[str | None, typer.Option(metavar="FILE", help="The space's items.")] = None,
    key: options.Key = None,
    label: options.Label = None,
    head: Annotated[Head, typer.Option(help="conv is the paper's decision block.")] = Head.dot,
    max_epochs: Annotated[int, typer.Option(min=1, help="Training stops early before this.")] = 100,
    seed: Annotated[int, typer.Option(min=0, help="For the split and the training.")] = 0,
) -> None:
    """Learn a space that predicts people's odd-one-out choices."""
    from embedgeom.encoders.align import align as train

    report = train(
        triplets,
        to,
        space=space,
        items=items,
        key=key,
        label=label,
        head=head.value,
        max_epochs=max_epochs,
        seed=seed,
    )
    accuracies = {
        "test accuracy": report.accuracy,
        "chance": report.chance,
        "unaligned space": report.unaligned_accuracy,
        "noise ceiling": report.noise_ceiling,
    }
    for name, accuracy in accuracies.items():
        if accuracy is not None:
            print(f"{name:16} {accuracy:.3f}")
    ending = "stopped improving" if report.converged else "was still improving"
    typer.echo(
        f"Trained on {report.n_train:,} trials and tested on {report.n_test:,}. After "
        f"{report.epochs} epochs it {ending}.",
        err=True,
    )
