"""The Typer application, and the options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer

app = typer.Typer(
    help="Measure and compare the geometry of embedding spaces.",
    epilog="To start: embedgeom run A.npy B.npy --items ITEMS.csv",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class DeviceChoice(StrEnum):
    auto = "auto"
    cpu = "cpu"
    gpu = "gpu"


class LogFormat(StrEnum):
    text = "text"
    json = "json"


def _option(flag: str, metavar: str, meaning: str) -> object:
    return typer.Option(flag, metavar=metavar, help=meaning, show_default=False)


Out = Annotated[str | None, _option("--out", "DIR", "The results folder.")]
StoreUrl = Annotated[str | None, _option("--store", "URL", "Where steps are kept for reuse.")]
Jobs = Annotated[
    str | None,
    _option("--jobs", "A,B", "Only these, such as retrieval,cka. The default is all that apply."),
]
Changes = Annotated[
    list[str] | None, _option("--set", "KEY=VALUE", "Change a setting: curvature.k=30, id=utt.")
]
Items = Annotated[
    list[str] | None, _option("--items", "FILE", "CSV or Parquet, with columns item or label.")
]
Kind = Annotated[
    str | None, _option("--kind", "KIND", "vectors, distance, similarity, triplets or graph.")
]
Normalize = Annotated[str | None, _option("--normalize", "HOW", "l2 (default), zscore or none.")]
Key = Annotated[str | None, _option("--key", "NAME", "Which array or column of the file to read.")]
Label = Annotated[str | None, _option("--label", "COLUMN", "The column that holds the labels.")]
To = Annotated[str, _option("--to", "SPACE.zarr", "Where to write the space.")]
Device = Annotated[DeviceChoice, typer.Option(help="auto takes GPUs when they work.")]
WorkerCount = Annotated[
    int | None, _option("--workers", "N", "Start N worker processes instead of threads.")
]
Memory = Annotated[str | None, _option("--memory", "SIZE", "Each worker's limit, such as 4GB.")]
Scheduler = Annotated[
    str | None, _option("--scheduler", "ADDRESS", "Use the workers of this Dask scheduler.")
]


def split_names(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",") if name.strip()]
