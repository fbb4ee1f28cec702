"""The `show` command."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from embedgeom.cli.app import app, split_names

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
    columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="These, after those that name the rows.")
    ] = None,
    sort: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Largest first, or A to Z. COLUMN:asc or :desc says."),
    ] = None,
    top: Annotated[int | None, typer.Option(metavar="N", min=1, help="The first N rows.")] = None,
) -> None:
    """Print a run's main tables and notes, or one table."""
    from embedgeom.api.results import open_results
    from embedgeom.tables.selection import select

    results = open_results(folder)
    if table is None and (form, columns, sort, top) == (Format.table, None, None, None):
        from embedgeom.cli.endings import print_summary

        print_summary(results, folder)
        return
    names = split_names(columns)
    title, rows = select(results, table, names, sort, top)
    write_table(title, rows, form, most_rows=top or 200, is_chosen=bool(names))


def write_table(
    title: str, table: "pa.Table", form: Format, most_rows: int = 200, *, is_chosen: bool = False
) -> None:
    """Formats for readers leave out empty columns, unless the user chose them."""
    from embedgeom.cli.printing import print_table
    from embedgeom.tables import export

    match form:
        case Format.table:
            print_table(title, table, most_rows, is_chosen=is_chosen)
        case Format.csv:
            export.write_csv(table, sys.stdout)
        case Format.json:
            export.write_json(table, sys.stdout)
        case Format.markdown:
            export.write_markdown(table, sys.stdout, is_chosen=is_chosen)
        case Format.latex:
            export.write_latex(table, sys.stdout, is_chosen=is_chosen)
