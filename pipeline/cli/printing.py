"""Tables for the terminal. Tables go to stdout; notes and messages go to stderr."""

import re
import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from embedgeom.ingest.paths import shown
from embedgeom.results import Results
from embedgeom.schemas.tables import DEFAULT_VARIANT

if TYPE_CHECKING:
    from embedgeom.forecast import Forecast

_MAIN_TABLES = ("spaces", "pairs", "correlations", "regressions")
_NAMES = ("dataset", "space", "space_a", "space_b", "variant", "predictor", "model", "item")
_MOST_NOTES = 20


def print_table(title: str, table: pa.Table, most_rows: int) -> None:
    """Without empty columns, and in several blocks if it is wider than the terminal."""
    rows = table.slice(0, most_rows).to_pylist()
    names = [name for name in table.column_names if _says_something(name, rows)]
    print(f"\n{title}" if rows else f"\n{title} has no rows")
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
    print(f"\nSteps: {counts or 'none'}. Results are in {shown(folder)}", file=sys.stderr)


def print_forecast(forecast: "Forecast") -> None:
    print_table("plan", pa.Table.from_pylist(forecast.steps), most_rows=500)
    for origin in forecast.unread:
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


def _print_notes(notes: Sequence[Mapping[str, Any]]) -> None:
    """Failures first. Notes of one kind are printed once, with the spaces that they concern."""
    kinds: dict[tuple[str, str, str], list[Mapping[str, Any]]] = {}
    for note in sorted(notes, key=lambda note: note["code"] != "failed"):
        own_words = note["message"] if note["code"] == "failed" or not note["space_a"] else ""
        kinds.setdefault((note["job"], note["code"], own_words), []).append(note)
    if kinds:
        print("\nnotes", file=sys.stderr)
    for (job, code, _), alike in list(kinds.items())[:_MOST_NOTES]:
        subject = " and ".join(filter(None, (alike[0]["space_a"], alike[0]["space_b"])))
        more = f", and {len(alike) - 1} more like it" if len(alike) > 1 else ""
        heading = f"{job} FAILED" if code == "failed" else job
        line = f"- {heading}{f' ({subject}{more})' if subject else ''}: {alike[0]['message']}"
        print(textwrap.fill(_printable(line), _width(), subsequent_indent="  "), file=sys.stderr)
    if len(kinds) > _MOST_NOTES:
        print(f"- and {len(kinds) - _MOST_NOTES} other kinds: see `notes`.", file=sys.stderr)


def _says_something(name: str, rows: Sequence[Mapping[str, Any]]) -> bool:
    dull = {"dataset": "default", "variant": DEFAULT_VARIANT, "n_dropped": 0}.get(name)
    return any(row[name] not in (None, dull) for row in rows)


def _column(name: str, values: Sequence[Any]) -> list[str]:
    cells = [_printable(name), *map(_cell, values)]
    width = max(map(len, cells))
    is_text = any(isinstance(value, str) for value in values)
    return [cell.ljust(width) if is_text else cell.rjust(width) for cell in cells]


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}"
    return "-" if value is None else _printable(str(value))


def _printable(text: str) -> str:
    """Users' text cannot move the cursor or colour the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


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
