"""Results for the terminal. Findings and tables go to stdout; notes and messages go to stderr."""

import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TextIO

import pyarrow as pa

from embedgeom.api.results import Results
from embedgeom.report.findings import NOTHING, Answer, answers
from embedgeom.report.findings.notes import Limit, limits
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.schemas.text import printable
from embedgeom.storage.runs import REPORT
from embedgeom.storage.urls import locate, redacted
from embedgeom.tables.export import cell_text, telling_columns

if TYPE_CHECKING:
    from embedgeom.api.forecast import Forecast

_MAIN_TABLES = ("spaces", "pairs", "correlations", "regressions")
_NAMES = (
    *("dataset", "space", "space_a", "space_b", "variant", "reference", "measure", "predictor"),
    *("model", "item", "unit", "subject"),
)
# With its last lines, a run's ending stays under 40.
_FINDING_LINES, _NOTE_LINES = 26, 8
_SHOWN_NOTE_LINES = 40


def print_table(title: str, table: pa.Table, most_rows: int, *, is_chosen: bool = False) -> None:
    """In blocks if it is wider than the terminal, and without empty columns unless chosen."""
    rows = table.slice(0, most_rows).to_pylist()
    names = table.column_names if is_chosen else telling_columns(table.column_names, rows)
    print(f"\n{printable(title)}{'' if rows else ' has no rows'}")
    columns = {name: _column(name, [row[name] for row in rows]) for name in names}
    for position, block in enumerate(_blocks(columns)):
        lines = ("  ".join(cells).rstrip() for cells in zip(*block, strict=True))
        print("\n" * bool(position) + "\n".join(lines))
    if len(table) > most_rows:
        print(f"... and {len(table) - most_rows:,} more rows: `show --format csv` prints them all.")


def print_findings(results: Results, folder: str) -> None:
    """How a run ends."""
    data = results.for_report
    lines = _fitted(list(answers(data).values())) or [f"{NOTHING} `embedgeom show` has the tables."]
    print("", *lines, sep="\n")
    _print_ending(results, folder, limits(data), _NOTE_LINES)


def print_summary(results: Results, folder: str) -> None:
    for name in _MAIN_TABLES:
        if name in results.tables:
            table = results.arrow(name, filters=[("variant", "==", DEFAULT_VARIANT)])
            if len(table):
                print_table(name, table, most_rows=40)
    _print_ending(results, folder, limits(results.for_report), _SHOWN_NOTE_LINES)


def _fitted(found: Sequence[Answer]) -> list[str]:
    """Every question's answer, and then as many further findings as there is room for."""
    texts = [[_wrapped(said, "  ", sys.stdout) for said in each.findings] for each in found]
    room = _FINDING_LINES - len(found)
    kept = [own[0] for own in texts]
    while sum(map(len, kept)) > room:
        longest = max(kept, key=len)
        longest[-2:] = [f"{longest[-2][:-4]} ..."]
    room -= sum(map(len, kept))
    further = sorted((rank, at) for at, own in enumerate(texts) for rank in range(1, len(own)))
    left_out = 0
    for rank, at in further:
        if len(lines := texts[at][rank]) <= room:
            kept[at], room = [*kept[at], *lines], room - len(lines)
        else:
            left_out += 1
    lines = [line for each, own in zip(found, kept, strict=True) for line in (each.question, *own)]
    return lines + [f"The report has {left_out} more findings."] * bool(left_out)


def _wrapped(text: str, indent: str, stream: TextIO) -> list[str]:
    """A log keeps each on one line."""
    if not stream.isatty():
        return [indent + printable(text)]
    hanging = " " * len(indent) + "  " * indent.isspace()
    return textwrap.wrap(
        printable(text), _width(), initial_indent=indent, subsequent_indent=hanging
    )


def _print_ending(results: Results, folder: str, notes: Sequence[Limit], note_lines: int) -> None:
    sys.stdout.flush()
    lines = _note_lines(notes, note_lines)
    statuses = Counter(step["status"] for step in results.manifest["steps"])
    counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
    steps = f"Steps: {counts}. " if counts else ""
    folder = printable(redacted(folder))
    lines.append(f"{steps}Results are in {folder}")
    filesystem, report = locate(f"{results.folder}/{REPORT}")
    if results.report_error:
        lines.append(f"Error: {printable(results.report_error)}")
    elif filesystem.exists(report):
        lines.append(f"The report is {folder.rstrip('/')}/{REPORT}")
    print("", *lines, sep="\n", file=sys.stderr)


def _note_lines(notes: Sequence[Limit], most: int) -> list[str]:
    """The gravest in full. The others are counted by job."""
    texts = [_wrapped(note.text, "- ", sys.stderr) for note in notes]
    lines = ["Notes"] * bool(notes)
    room = most if sum(map(len, texts)) < most else most - 2
    for at, text in enumerate(texts):
        if len(lines) + len(text) > room:
            jobs = Counter(f"{n.job}{' FAILED' * n.is_failure}" for n in notes[at:])
            counts = ", ".join(f"{job} {count}" for job, count in jobs.items())
            rest = f"In the report and the table `notes`, by job: {counts}."
            return lines + _wrapped(rest, "- ", sys.stderr)[:2]
        lines += text
    return lines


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
