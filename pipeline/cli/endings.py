"""How a run ends on the terminal. Findings and tables go to stdout, and notes to stderr."""

import sys
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import TextIO

from embedgeom.api.results import Results
from embedgeom.cli.printing import print_table, terminal_width
from embedgeom.report.findings import NOTHING, Answer, answers
from embedgeom.report.findings.notes import Limit, limits
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.schemas.text import printable
from embedgeom.storage.runs import REPORT
from embedgeom.storage.urls import locate, redacted

_MAIN_TABLES = ("spaces", "pairs", "correlations", "regressions")
# With its last lines, a run's ending stays under 40.
_FINDING_LINES, _NOTE_LINES = 26, 8
_SHOWN_NOTE_LINES = 40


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
        printable(text), terminal_width(), initial_indent=indent, subsequent_indent=hanging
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
