"""Tables as text."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

import pyarrow as pa

from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.schemas.text import CONTROLS, printable

_DULL = {"dataset": "default", "variant": DEFAULT_VARIANT, "n_dropped": 0}
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # At the start of a row, these would be read as options of the line break before it.
    | {"[": "{[}", "*": "{*}"}
)
_FORMULA = re.compile(r"[=@\t\r]|[+-](?!\d+\.?\d*$)")


def write_csv(table: pa.Table, file: TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe.

    Only a file or a pipe gets control characters as they are.
    """
    is_terminal = file.isatty()

    def inert(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        return "'" * bool(_FORMULA.match(cell)) + (printable(cell) if is_terminal else cell)

    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(inert, table.column_names))
    for batch in table.to_batches(2**14):
        writer.writerows(zip(*(map(inert, column.to_pylist()) for column in batch), strict=True))


def write_json(table: pa.Table, file: TextIO) -> None:
    rows = (row for batch in table.to_batches(2**14) for row in batch.to_pylist())
    file.write("[")
    for position, row in enumerate(rows):
        text = CONTROLS.sub(lambda c: f"\\u{ord(c[0]):04x}", json.dumps(row, ensure_ascii=False))
        file.write(("," if position else "") + "\n " + text)
    file.write("\n]\n")


def write_markdown(table: pa.Table, file: TextIO, *, is_chosen: bool = False) -> None:
    is_text, lines = _for_readers(table, is_chosen)
    escaped = [[_MARKDOWN.sub(r"\\\g<0>", cell) for cell in line] for line in lines]
    rule = [":--" if each else "--:" for each in is_text]
    file.writelines(f"| {' | '.join(line)} |\n" for line in [escaped[0], rule, *escaped[1:]])


def write_latex(table: pa.Table, file: TextIO, *, is_chosen: bool = False) -> None:
    """A `tabular` with the rules of the booktabs package."""
    is_text, lines = _for_readers(table, is_chosen)
    header, *rows = (
        " & ".join(
            cell.translate(_LATEX) if as_text or not number else _latex_number(cell)
            for cell, as_text in zip(line, is_text, strict=True)
        )
        + r" \\"
        for number, line in enumerate(lines)
    )
    begin = r"\begin{tabular}{" + "".join("l" if each else "r" for each in is_text) + "}"
    end = [r"\bottomrule", r"\end{tabular}"]
    file.writelines(f"{line}\n" for line in [begin, r"\toprule", header, r"\midrule", *rows, *end])


def cell_text(value: Any) -> str:
    """A value for people to read."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}"
    return "-" if value is None else printable(str(value))


def telling_columns(names: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """The columns that hold something besides nulls and defaults."""
    return [name for name in names if any(r[name] not in (None, _DULL.get(name)) for r in rows)]


def _for_readers(table: pa.Table, is_chosen: bool) -> tuple[list[bool], list[list[str]]]:
    """Whether each telling column is text, and the header and rows as text."""
    rows = table.to_pylist()
    names = table.column_names
    names = names if is_chosen else telling_columns(names, rows) or names
    types = [table.schema.field(name).type for name in names]
    is_text = [not (pa.types.is_floating(kind) or pa.types.is_integer(kind)) for kind in types]
    cells = [[cell_text(row[name]) for name in names] for row in rows]
    return is_text, [[printable(name) for name in names], *cells]


def _latex_number(cell: str) -> str:
    digits, _, power = cell.partition("e")
    if cell == "-":
        return "--"
    return rf"${digits} \times 10^{{{int(power)}}}$" if power else f"${digits}$"
