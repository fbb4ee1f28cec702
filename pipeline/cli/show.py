"""The `show` command."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from embedgeom.cli.app import app

if TYPE_CHECKING:
    import pyarrow as pa


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"


@app.command()
def show(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A results folder.")],
    table: Annotated[str | None, typer.Argument(help="The default is the main tables.")] = None,
    form: Annotated[Format, typer.Option("--format")] = Format.table,
) -> None:
    """Print a run's main tables and notes, or one table."""
    from embedgeom.api.results import open_results
    from embedgeom.cli.printing import print_summary
    from embedgeom.schemas.errors import InputError

    results = open_results(folder)
    if table is None and form is not Format.table:
        raise InputError(
            f"--format {form} needs a table. Name one of: {', '.join(results.tables)}."
        )
    if table is None:
        print_summary(results, folder)
    else:
        write_table(table, results.arrow(table), form)


def write_table(title: str, table: "pa.Table", form: Format) -> None:
    from embedgeom.cli.printing import print_table
    from embedgeom.tables import export

    writers = {
        Format.csv: export.write_csv,
        Format.json: export.write_json,
        Format.markdown: export.write_markdown,
        Format.latex: export.write_latex,
    }
    if form is Format.table:
        print_table(title, table, most_rows=200)
    else:
        writers[form](table, sys.stdout)
