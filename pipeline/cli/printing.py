"""Tables for the terminal. Tables go to stdout; notes and messages go to stderr."""

import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from embedgeom.api.results import Results
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.schemas.text import printable
from embedgeom.storage.runs import REPORT
from embedgeom.storage.urls import locate, redacted
from embedgeom.tables.export import cell_text, telling_columns
from embedgeom.tables.results import kinds_of_note

if TYPE_CHECKING:
    from embedgeom.api.forecast import Forecast

_MAIN_TABLES = ("spaces", "pairs", "correlations", "regressions")
_NAMES = ("dataset", "space", "space_a", "space_b", "variant", "predictor", "model", "item", "unit")
_MOST_NOTES = 20


def print_table(title: str, table: pa.Table, most_rows: int) -> None:
    """Without empty columns, and in several blocks if it is wider than the terminal."""
    rows = table.slice(0, most_rows).to_pylist()
    names = telling_columns(table.column_names, rows)
    print(f"\n{printable(title)}{'' if rows else ' has no rows'}")
    columns = {name: _column(name, [row[name] for row in rows]) for name in names}
    for position, block in enumerate(_blocks(columns)):
        lines = ("  ".join(cells).rstrip() for cells in zip(*block, strict=True))
        print("\n" * bool(position) + "\n".join(lines))
    if len(table) > most_rows:
        print(f"... and {len(table) - most_rows:,} more rows: `show --format csv` prints them all.")


def print_summary(results: Results, folder: str) -> None:
    for name in _MAIN_TABLES:
        if name in results.tables:
            table = results.arrow(name, filters=[("variant", "==", DEFAULT_VARIANT)])
            if len(table):
                print_table(name, table, most_rows=40)
    sys.stdout.flush()
    _print_notes(results.arrow("notes").to_pylist())
    statuses = Counter(step["status"] for step in results.manifest["steps"])
    counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
    steps = f"Steps: {counts}. " if counts else ""
    folder = printable(redacted(folder))
    print(f"\n{steps}Results are in {folder}", file=sys.stderr)
    filesystem, report = locate(f"{results.folder}/{REPORT}")
    if results.report_error:
        print(f"Error: {printable(results.report_error)}", file=sys.stderr)
    elif filesystem.exists(report):
        print(f"The report is {folder.rstrip('/')}/{REPORT}", file=sys.stderr)


def print_forecast(forecast: "Forecast") -> None:
    print(*map(printable, forecast.decisions), sep="\n")
    print_table("plan", pa.Table.from_pylist(forecast.steps), most_rows=500)
    for origin in map(printable, forecast.unread):
        print(f"\nNot read: {origin}. A run hashes it, and computes again whatever has changed.")
    statuses = Counter(step["action"] for step in forecast.steps)
    print(
        f"\n{statuses['compute']} steps to compute and {statuses['reuse']} to reuse. About "
        f"{_duration(forecast.seconds)} on {forecast.cores} cores, and at most "
        f"{forecast.memory / 1e9:.1f}GB a worker."
    )


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def _print_notes(notes: Sequence[dict[str, Any]]) -> None:
    """Failures first. Notes of one kind are printed once, with the spaces that they concern."""
    kinds = kinds_of_note(notes)
    if kinds:
        print("\nnotes", file=sys.stderr)
    for alike in kinds[:_MOST_NOTES]:
        job, code = alike[0]["job"], alike[0]["code"]
        subject = " and ".join(filter(None, (alike[0]["space_a"], alike[0]["space_b"])))
        others = len({(note["dataset"], note["space_a"], note["space_b"]) for note in alike}) - 1
        more = f", and {others} more like it" if others else ""
        heading = f"{job} FAILED" if code == "failed" else job
        line = f"- {heading}{f' ({subject}{more})' if subject else ''}: {alike[0]['message']}"
        width = _width() if sys.stderr.isatty() else len(line)  # A log keeps a note on one line.
        print(textwrap.fill(printable(line), width, subsequent_indent="  "), file=sys.stderr)
    if len(kinds) > _MOST_NOTES:
        print(f"- and {len(kinds) - _MOST_NOTES} other kinds: see `notes`.", file=sys.stderr)


def _column(name: str, values: Sequence[Any]) -> list[str]:
    cells = [printable(name), *map(cell_text, values)]
    width = max(map(len, cells))
    is_text = any(isinstance(value, str) for value in values)
    return [cell.ljust(width) if is_text else cell.rjust(width) for cell in cells]


def _width() -> int:
    return shutil.get_terminal_size((120, 24)).columns


def _blocks(columns: Mapping[str, list[str]]) -> Iterator[list[list[str]]]:
    """Runs of columns that fit the terminal, each led by those that name the rows."""
    leading = [cells for name, cells in columns.items() if name in _NAMES]
    block = list(leading)
    for name, cells in columns.items():
        if name not in _NAMES:
            if len(block) > len(leading) and sum(len(c[0]) + 2 for c in [*block, cells]) > _width():
                yield block
                block = list(leading)
            block.append(cells)
    if block:
        yield block
