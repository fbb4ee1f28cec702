"""Tables and plans for the terminal."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from embedgeom.schemas.text import printable
from embedgeom.tables.export import cell_text, telling_columns

if TYPE_CHECKING:
    from embedgeom.api.forecast import Forecast

_NAMES = (
    *("dataset", "space", "space_a", "space_b", "variant", "reference", "measure", "predictor"),
    *("model", "item", "unit", "subject"),
)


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


def print_forecast(forecast: "Forecast") -> None:
    print(*map(printable, forecast.decisions), sep="\n")
    print_table("plan", pa.Table.from_pylist(forecast.steps), most_rows=500)
    for origin in map(printable, forecast.unread):
        print(f"\nNot read: {origin}. A run hashes it, and computes again whatever has changed.")
    statuses = Counter(step["action"] for step in forecast.steps)
    print(
        f"\n{statuses['compute']} steps to compute and {statuses['reuse']} to reuse. About "
        f"{_duration(forecast.seconds)} on {forecast.cores} cores, and "
        f"{forecast.memory / 1e9:.1f}GB a worker."
    )
    for line in forecast.advice:
        print(printable(line))


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def _column(name: str, values: Sequence[Any]) -> list[str]:
    cells = [printable(name), *map(cell_text, values)]
    width = max(map(len, cells))
    is_text = any(isinstance(value, str) for value in values)
    return [cell.ljust(width) if is_text else cell.rjust(width) for cell in cells]


def terminal_width() -> int:
    return shutil.get_terminal_size((120, 24)).columns


def _blocks(columns: Mapping[str, list[str]]) -> Iterator[list[list[str]]]:
    """Runs of columns that fit the terminal, each led by those that name the rows."""
    leading = [cells for name, cells in columns.items() if name in _NAMES]
    block = list(leading)
    for name, cells in columns.items():
        if name not in _NAMES:
            if (
                len(block) > len(leading)
                and sum(len(c[0]) + 2 for c in [*block, cells]) > terminal_width()
            ):
                yield block
                block = list(leading)
            block.append(cells)
    if block:
        yield block
