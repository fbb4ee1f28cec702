"""Wide, regular text files of vectors, parsed straight to numbers.

That is ten times as fast as going through cells of text. Any file with something to decide or to
report is left to `tables`.
"""

import re
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from embedgeom.ingest import names
from embedgeom.ingest.cells import is_missing, is_number, trimmed
from embedgeom.ingest.contents import Request, Table
from embedgeom.ingest.paths import open_binary
from embedgeom.ingest.tables import Head, read_cells, read_head
from embedgeom.ingest.vector_tables import named_by_content

_FEWEST_COLUMNS = 16
_FRACTION = re.compile(r"[-+]?(\d*\.\d+([eE][-+]?\d+)?|\d+[eE]-\d+)")
# A quote after a space, which Arrow takes for part of the cell, or a decimal comma.
_DOUBTFUL = r'"|[-+]?\d*,\d'


def read_text(request: Request) -> Table:
    head = read_head(request.url)
    table = _regular_table(head, request) if request.wants_vectors else None
    return table or Table(read_cells(request.url, head), named=False)


def _regular_table(head: Head, request: Request) -> Table | None:
    first, *body = head.rows
    if head.start or len(body) < 2 or any(len(row) != len(first) for row in body):
        return None
    roles = (*names.ID_NAMES, *names.LABEL_NAMES, names.plain(request.label or "label"))
    is_role = [names.plain(cell) in roles for cell in first]
    # Ids and labels stay as they were typed, even if they look like numbers.
    real = [
        at
        for at, name in enumerate(first)
        if not (is_role[at] or names.is_index(name))
        and any(_FRACTION.fullmatch(row[at]) for row in body)
    ]
    above = [first[at] for at in real]
    has_header = not any(is_number(cell) or is_missing(cell) for cell in above)
    if has_header:
        is_clear = all(first[1:]) and len(set(first)) == len(first)
    else:
        fractions = sum(bool(_FRACTION.fullmatch(cell)) for cell in above)
        is_clear = 2 * fractions > len(above) and all(first) and not any(is_role)
    if len(real) < _FEWEST_COLUMNS or not is_clear:
        return None
    cells = _parse(request.url, head.delimiter, len(first), real, has_header)
    if cells is None:
        return None
    return Table(cells.set_axis(first, axis=1) if has_header else named_by_content(cells))


def _parse(
    url: str, delimiter: str, width: int, real: Sequence[int], has_header: bool
) -> pd.DataFrame | None:
    """None unless every line has every cell, and the `real` columns hold only numbers."""
    types = dict.fromkeys(map(str, range(width)), pa.string())
    types |= dict.fromkeys(map(str, real), pa.float64())
    try:
        with open_binary(url, compression="infer") as file:
            table = pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(
                    column_names=list(types), skip_rows=int(has_header), block_size=2**23
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
            )
    except pa.ArrowInvalid:
        return None
    cells: pd.DataFrame = table.to_pandas(types_mapper={pa.string(): pd.StringDtype("pyarrow")}.get)
    cells.columns = pd.RangeIndex(width)
    for at in cells.columns.difference(real):
        cells[at] = trimmed(cells[at])
        if cells[at].isna().all() or cells[at].str.match(_DOUBTFUL).any():
            return None
    return cells.set_axis(pd.RangeIndex(len(cells), name="line") + 1 + has_header)
