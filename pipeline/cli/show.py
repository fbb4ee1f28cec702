"""The `show` command."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from embedgeom.cli.app import app


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


@app.command()
def show(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A results folder.")],
    table: Annotated[str | None, typer.Argument(help="The default is the main tables.")] = None,
    form: Annotated[Format, typer.Option("--format")] = Format.table,
) -> None:
    """Print a run's main tables and notes, or one table."""
    from embedgeom.cli.printing import print_summary, print_table
    from embedgeom.export import write_csv, write_json
    from embedgeom.results import open_results
    from embedgeom.schemas.errors import InputError

    results = open_results(folder)
    if table is None and form is not Format.table:
        raise InputError(
            f"--format {form} needs a table. Name one of: {', '.join(results.tables)}."
        )
    if table is None:
        print_summary(results, folder)
    elif form is Format.table:
        print_table(table, results.arrow(table), most_rows=200)
    else:
        (write_csv if form is Format.csv else write_json)(results.arrow(table), sys.stdout)
