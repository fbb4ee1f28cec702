"""The commands that turn results into answers: report and rank."""

import sys
from typing import Annotated

import typer

from embedgeom.cli.app import app, split_names
from embedgeom.cli.show import Format, write_table
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.text import printable


@app.command()
def report(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A results folder.")],
    figures: Annotated[
        str | None, typer.Option(metavar="DIR", help="Also write each figure here, as SVG and PDF.")
    ] = None,
) -> None:
    """Write report.html again from a folder's tables."""
    from embedgeom.api.results import open_results
    from embedgeom.report.page import html, write_figures
    from embedgeom.storage.outages import RESUME
    from embedgeom.storage.runs import REPORT
    from embedgeom.storage.urls import redacted
    from embedgeom.tables.publish import publish_report

    def say(message: str) -> None:
        print(printable(redacted(message)), file=sys.stderr)

    data, folder = open_results(folder).for_report, folder.rstrip("/")
    if figures is not None:
        say(f"{write_figures(data, figures.rstrip('/'))} figures are in {figures}")
    page = html(data)
    try:
        publish_report(folder, data.manifest["id"], page)
    except (InputError, OSError) as error:
        if figures is None:
            raise
        # The figures are what was asked for, and the results may be someone else's.
        say(f"The report stays as it is. {str(error).removesuffix(f' {RESUME}')}")
    else:
        say(f"The report is {folder}/{REPORT}")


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

    found = ranking.rank(source, using, target=target, predictors=split_names(predictors))
    write_table("ranking", pa.Table.from_pandas(found.table), form)
    sys.stdout.flush()
    print("", *map(printable, found.verdicts), sep="\n", file=sys.stderr)
