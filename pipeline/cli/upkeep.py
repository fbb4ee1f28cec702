"""The commands for scheduled runs: diff and gc."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedgeom.cli.app import app

if TYPE_CHECKING:
    from embedgeom.storage.garbage import Survey
    from embedgeom.tables.differences import Change

# Rounding float32 inputs afresh moves a measure by up to a fifth of this.
_ROUNDING = 1e-5

_say = partial(typer.echo, err=True)


@app.command()
def diff(
    old: Annotated[str, typer.Argument(metavar="OLD_DIR", help="The earlier results.")],
    new: Annotated[
        str | None,
        typer.Argument(
            metavar="[NEW_DIR]",
            help="The later results. Without it, OLD_DIR's last two runs are compared.",
        ),
    ] = None,
    gates: Annotated[
        list[str] | None,
        typer.Option(
            "--fail-above",
            metavar="METRIC=DELTA",
            help="Exit with 1 if a value moved by more than DELTA, turned null or lost its row.",
        ),
    ] = None,
    most_rows: Annotated[
        int, typer.Option("--rows", metavar="N", min=1, help="Changes to print for each table.")
    ] = 50,
    rounding: Annotated[
        float,
        typer.Option(metavar="R", min=0, help="Ignore a move within R times 1 + the value's size."),
    ] = _ROUNDING,
) -> None:
    """Show what moved between two runs."""
    import pyarrow as pa

    from embedgeom.cli.printing import print_table
    from embedgeom.tables.differences import causes, compare, open_runs, parse_limits

    if (runs := open_runs(old, new)) is None:
        return _say("This is the folder's first run, so there is nothing to compare it with.")
    changes = compare(*runs, parse_limits(gates or (), *runs), rounding)
    if differing := [{"differs": cause} for cause in causes(*runs)]:
        print_table("inputs and settings", pa.Table.from_pylist(differing), most_rows)
    for table in dict.fromkeys(change.table for change in changes):
        rows = [_row(change) for change in changes if change.table == table]
        print_table(table, pa.Table.from_pylist(rows[:most_rows]), most_rows)
        if len(rows) > most_rows:
            print(f"... and {len(rows) - most_rows:,} more: raise --rows to see them.")
    tripped = sum(change.trips_gate for change in changes)
    verdict = f" Past a limit: {tripped:,}." if gates else ""
    _say(f"\nChanges: {len(changes):,}.{verdict}")
    if tripped:
        raise typer.Exit(1)
    return None


@app.command()
def gc(
    store: Annotated[str, typer.Argument(metavar="STORE", help="Usually OUT/store.zarr.")],
    keep: Annotated[
        int, typer.Option(metavar="N", min=1, help="Keep each study's newest N runs.")
    ] = 1,
    yes: Annotated[bool, typer.Option("--yes", help="Delete what is shown.")] = False,
) -> None:
    """Show what no kept run uses and, with --yes, delete it."""
    from dask.utils import format_bytes

    from embedgeom.storage.garbage import collect_garbage

    garbage = collect_garbage(store, keep, yes, _print_survey, _say).garbage
    size = format_bytes(sum(each.bytes for each in garbage))
    if not garbage:
        _say("\nThere is nothing to free.")
    else:
        _say(f"\nFreed {size}." if yes else f"\nNothing was deleted. Add --yes to free {size}.")


def _row(change: "Change") -> dict[str, Any]:
    values = {"old": change.old, "new": change.new}
    return {
        **change.keys,
        "metric": change.metric,
        "change": change.what,
        **{name: _text(value) for name, value in values.items()},
        "delta": None if change.delta is None else f"{change.delta:+.4g}",
        "gate": "TRIPPED" if change.trips_gate else None,
    }


def _text(value: Any) -> str | None:
    return f"{value:.7g}" if isinstance(value, float) else None if value is None else str(value)


def _print_survey(survey: "Survey") -> None:
    import pyarrow as pa
    from dask.utils import format_bytes

    from embedgeom.cli.printing import print_table
    from embedgeom.storage.urls import redacted

    kept = [{"run": name, "out": out, "why": why} for name, (out, why) in survey.kept.items()]
    print_table("kept", pa.Table.from_pylist(kept), len(kept))
    groups: dict[tuple[str, str | None], list[int]] = {}
    for each in survey.garbage:
        is_named = each.what in ("replaced results", "unused embeddings")
        groups.setdefault((each.what, redacted(each.url) if is_named else None), []).append(
            each.bytes
        )
    rows = [
        {"what": what, "count": len(sizes), "size": format_bytes(sum(sizes)), "path": url}
        for (what, url), sizes in groups.items()
    ]
    if rows:
        print_table("to free", pa.Table.from_pylist(rows), len(rows))
