"""What the lines of a text file say of its layout: its delimiter, its quotes, and its start."""

import re
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence

from embedgeom.ingest.cells import is_number
from embedgeom.ingest.names import is_index

Row = Sequence[str]

# In order of preference: decimal commas may stand between the first three.
_DELIMITERS = ("\t", ";", "|", ",")
_COMMENT = re.compile(r"[#%]+(\s|$)|sep=.$")  # The last is Excel's.
_QUOTED = re.compile(r'"(?<![^\n\t;|, ]")(?:[^"]|"")*+"')
_WITH_ATTRIBUTES = re.compile(r"[^\s,;]+([\s,;])[^\s,;]+\1\{('.*)?\}\s*")


def delimiter_of(lines: Sequence[str]) -> str:
    """The one that splits the most lines into the same number of cells. A space stands for any."""
    lines = _records([line for line in lines if not _COMMENT.match(line)])

    def agreement(delimiter: str) -> int:
        split = [width for width in widths(lines, delimiter, False) if width > 1]
        return max(Counter(split).values()) if 3 * len(split) > len(lines) else 0

    best = max(_DELIMITERS, key=agreement)
    # Names hold spaces too, so spaces must split the first line as well as the others.
    if not agreement(best) and agreement(" ") and len(lines[0].split()) > 1:
        return " "
    return best if agreement(best) else ","


def widths(lines: Sequence[str], delimiter: str, has_quoting: bool) -> list[int]:
    return [_width(line, delimiter) for line in (_records(lines) if has_quoting else lines)]


def quotes_are_text(lines: Iterable[str], delimiter: str) -> bool:
    """Whether the writer never quoted: some quotes do not pair, and yet each line is a whole row.

    Read as CSV's quotes, two of them would swallow all the rows between them.
    """
    gap = r"\s" if delimiter == " " else re.escape(delimiter)
    stray = re.compile(rf'"(?<![^{gap}]")(?!(?:[^"]|"")*+" *(?:{gap}|$))')
    usual, n_rows, has_stray = 0, 0, False
    for line in filter(str.strip, lines):
        if (width := _width(line, delimiter)) != usual:
            if has_stray:
                return False
            usual, n_rows = width, 0  # The lines above were titles, or had true quotes.
        n_rows += 1
        has_stray = has_stray or ('"' in line and stray.search(line) is not None)
    return has_stray and n_rows > 1 and usual > 1


def edge_list_delimiter(lines: Sequence[str]) -> str | None:
    """That of NetworkX's `write_edgelist`, which ends each line with a dictionary."""
    edges = (line for line in lines if line.strip() and not _COMMENT.match(line))
    matches = [_WITH_ATTRIBUTES.fullmatch(line) for line in edges]
    return matches[0][1] if matches and matches[0] and all(matches) else None


def word_count(lines: Sequence[str]) -> int | None:
    """What word2vec's first line, of two counts, gives as the number of rows."""
    counts = re.fullmatch(r"(\d+) (\d+)\s*", lines[0])
    if counts and len(lines) > 1 and _width(lines[1], " ") == int(counts[2]) + 1 > 2:
        return int(counts[1])
    return None


def first_row(lines: Sequence[str], rows: Sequence[Row]) -> int:
    """Where the table starts: below comments and titles, and never below a row of data."""
    filled = [at for at, row in enumerate(rows) if any(row)]
    plain = [at for at in filled if at >= len(lines) or not _COMMENT.match(lines[at])] or filled
    usual = statistics.median_high(_extent(rows[at]) for at in plain)
    full = next(at for at in plain if _extent(rows[at]) >= usual)
    numbers = [cell for cell in rows[full] if is_number(cell)]
    is_counted = len(numbers) > 1 and numbers == [str(at) for at in range(len(numbers))]
    has_ids = bool(numbers) and not (is_counted or is_number(rows[full][0]))

    def is_data(at: int) -> bool:
        row = rows[at]
        if at not in plain:  # `#` and `%` are words too.
            return has_ids and _extent(row) == usual and is_number(row[usual - 1])
        n_numbers = sum(map(is_number, row))
        if not numbers or is_counted or not (has_ids or is_number(row[0]) or not row[0]):
            return bool(numbers) and 2 * n_numbers > _extent(row)
        return n_numbers > 0 or (has_ids and lines[at].rstrip("\n")[-1:] in _DELIMITERS)

    return next(at for at in filled if at >= full or is_data(at))


def detached_header(line: str, above: Row, first: Row) -> list[str] | None:
    """A header that passed for a title: NumPy's is a comment, and R's skips the row names."""
    if not any(map(is_number, first)) or is_index(first[0]):
        return None
    names = list(above[: _extent(above)])
    if comment := _COMMENT.match(line):
        names[0] = names[0].lstrip("#%").strip()
        names = names if names[0] else names[1:]
    if not all(names) or len(names) < 2 or len(names) != _extent(first) - (not comment):
        return None
    return names if comment else ["", *names]


def _records(lines: Sequence[str]) -> list[str]:
    """The lines with their quoted cells blanked, which joins those that such a cell spans."""
    return [line for line in _QUOTED.sub("_", "".join(lines)).split("\n") if line.strip()]


def _width(line: str, delimiter: str) -> int:
    return len(line.encode().split()) if delimiter == " " else line.count(delimiter) + 1


def _extent(row: Row) -> int:
    return next((len(row) - at for at, cell in enumerate(reversed(row)) if cell), 0)
