"""The `check` command."""

from typing import Annotated

import typer

from embedgeom.cli.app import app


@app.command()
def check(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A results folder.")],
    conditions: Annotated[
        list[str], typer.Argument(metavar="CONDITION...", help='In quotes: "rank1 >= 0.9".')
    ],
    spaces: Annotated[
        list[str] | None,
        typer.Option("--space", metavar="NAME", help="Only the rows of this space and its pairs."),
    ] = None,
    most_rows: Annotated[
        int, typer.Option("--rows", metavar="N", min=1, help="Rows to print for each condition.")
    ] = 20,
) -> None:
    """Hold the results to conditions, as a gate.

    If any row fails a condition or is null, it prints the rows and exits with 1.
    """
    from embedgeom.cli.printing import print_table
    from embedgeom.tables import conditions as limits
    from embedgeom.tables.results import RunTables

    verdicts = limits.check(RunTables.open(folder), conditions, spaces or ())
    for verdict in (each for each in verdicts if not each.holds):
        failing, column = verdict.failing, verdict.condition.column
        if not verdict.n_rows:
            print(f"\nFAILED {verdict.condition}: there is no row to check.")
            continue
        # In full, since a rounded value could seem to pass.
        cells = ["null" if v is None else str(v) for v in failing[column][:most_rows].to_pylist()]
        shown = failing[:most_rows].drop_columns(column).append_column(column, [cells])
        title = f"FAILED {verdict.condition} in {len(failing):,} of {verdict.n_rows:,} rows"
        print_table(title, shown, most_rows)
        if len(failing) > most_rows:
            print(f"... and {len(failing) - most_rows:,} more: raise --rows to see them.")
        if failing[column].null_count:
            print("A null fails. Either its job did not run, or the table `notes` says why.")
    n_held = sum(verdict.holds for verdict in verdicts)
    typer.echo(f"\nConditions that hold: {n_held} of {len(verdicts)}.", err=True)
    if n_held < len(verdicts):
        raise typer.Exit(1)
