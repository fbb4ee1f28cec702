"""Tables as text."""

import csv
import json
import re
from typing import Any, TextIO

import pyarrow as pa

_FORMULA = re.compile(r"[=@\t\r]|[+-](?!\d+\.?\d*$)")


def write_csv(table: pa.Table, file: TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_inert, table.column_names))
    for batch in table.to_batches(2**14):
        writer.writerows(zip(*(map(_inert, column.to_pylist()) for column in batch), strict=True))


def write_json(table: pa.Table, file: TextIO) -> None:
    rows = (row for batch in table.to_batches(2**14) for row in batch.to_pylist())
    file.write("[")
    for position, row in enumerate(rows):
        file.write(("," if position else "") + "\n " + json.dumps(row, ensure_ascii=False))
    file.write("\n]\n")


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
