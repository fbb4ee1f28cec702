"""The commands that turn results into answers: report and rank."""

import sys
from typing import Annotated

import typer

from embedgeom.cli.app import app, split_names
from embedgeom.cli.show import Format, write_table


@app.command()
def report(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A results folder.")],
    figures: Annotated[
        str | None, typer.Option(metavar="DIR", help="Also write each figure here, as SVG and PDF.")
    ] = None,
) -> None:
    """Write report.html again from a folder's tables."""
    import os

    from embedgeom.api.results import open_results
    from embedgeom.report.page import html, write_figures
    from embedgeom.storage.files import write_whole
    from embedgeom.storage.runs import REPORT
    from embedgeom.storage.urls import is_local, locate, redacted

    results, folder = open_results(folder), folder.rstrip("/")
    page = html(results).encode()
    urls = (f"{results.folder}/{REPORT}", f"{folder}/{REPORT}")
    # The second is often a link to the first, and must stay one.
    for url in {os.path.realpath(locate(url)[1]) if is_local(url) else url for url in urls}:
        write_whole(url, page)
    print(f"The report is {redacted(folder)}/{REPORT}", file=sys.stderr)
    if figures is not None:
        names = list(write_figures(results, figures.rstrip("/")))
        print(f"{len(names)} figures are in {redacted(figures)}", file=sys.stderr)


@app.command()
def rank(
    source: Annotated[
        str, typer.Argument(metavar="DIR", help="Results, or a CSV or Parquet table of pairs.")
    ],
    using: Annotated[
        str | None, typer.Option(metavar="OTHER_DIR", help="Fit the model to these pairs instead.")
    ] = None,
    target: Annotated[str, typer.Option(help="What to predict.")] = "eer",
    predictors: Annotated[
        str | None, typer.Option(metavar="A,B", help="The default is the largest model that fits.")
    ] = None,
    form: Annotated[Format, typer.Option("--format")] = Format.table,
) -> None:
    """Order pairs by predicted matching difficulty, easiest first."""
    import pyarrow as pa

    from embedgeom.api import ranking
    from embedgeom.tables.export import printable

    found = ranking.rank(source, using, target=target, predictors=split_names(predictors))
    write_table("ranking", pa.Table.from_pandas(found.table), form)
    sys.stdout.flush()
    print("", *map(printable, found.verdicts), sep="\n", file=sys.stderr)
