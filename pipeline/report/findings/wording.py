"""The phrases that findings share: lists, ties, ranges and p."""

from collections.abc import Iterable, Iterator, Sequence

from embedgeom.report.data import Data, Row, having

LEVEL = 0.05
NAMED = 6


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Iterable[str], noun: str = "space", most: int = NAMED) -> str:
    """Every name or, if there are too many to read, their number and some examples."""
    *others, last = every = list(names)
    if len(every) > most:
        return f"{counted(len(every), noun)} (such as {listed(every[:2])})"
    return f"{', '.join(others)} and {last}" if others else last


def names(data: Data, rows: Sequence[Row]) -> str:
    if rows[0].get("space_b"):
        return listed(map(data.name, rows), "pair", most=3)
    if len(rows) == len(data.spaces) > NAMED:
        return f"all {len(rows):,} spaces"
    return listed(map(data.name, rows))


def ends(rows: Sequence[Row], column: str, form: str) -> tuple[list[Row], list[Row]]:
    """The rows that read lowest and those that read highest. Values that print alike are tied."""
    low, high = (shown(end(row[column] for row in rows), form) for end in (min, max))
    texts = [shown(row[column], form) for row in rows]
    lowest, highest = (
        [row for row, text in zip(rows, texts, strict=True) if text == end] for end in (low, high)
    )
    return lowest, highest


def shown(value: float, form: str) -> str:
    """Never a negative zero."""
    return format(value, form if isinstance(value, int) else f"z{form}")


def span(data: Data, rows: Sequence[Row], column: str, what: str, form: str) -> Iterator[str]:
    """From the lowest value to the highest. Nothing if there is none."""
    if not (known := having(rows, column)):
        return
    low, high = (
        f"{shown(end[0][column], form)} for {names(data, end)}" for end in ends(known, column, form)
    )
    said = f"is {low}" if low == high else f"runs from {low} to {high}"
    yield f"{what} {said}.{lacking(data, rows, column)}"


def lacking(data: Data, rows: Sequence[Row], column: str) -> str:
    missing = [row for row in rows if row.get(column) is None]
    return f" There is no {column} for {names(data, missing)}." if missing else ""


def interval(row: Row, form: str) -> str:
    """To follow a value, if it has one."""
    if not having([row], "ci_low", "ci_high"):
        return ""
    return f", 95% interval {shown(row['ci_low'], form)} to {shown(row['ci_high'], form)}"


def floor(shuffles: int | None) -> float:
    """The smallest p that so many shuffles can give, with room for rounding."""
    return (1 + 1e-6) / (shuffles + 1) if shuffles else 0


def size(name: str, p: float, shuffles: int | None = None) -> str:
    """At the floor of a permutation test, p is only a bound."""
    if p <= floor(shuffles):
        return f"{name} ≤ {floor(shuffles):.2g}"
    return f"{name} < 0.001" if p < 0.001 else f"{name} = {p:.2g}"
