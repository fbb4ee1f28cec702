"""Users' own tables of measurements on spaces or pairs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from embedgeom.jobs import registry
from embedgeom.jobs.config import Config
from embedgeom.jobs.inference.observations import NAME_COLUMNS
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import reading
from embedgeom.storage.urls import redacted, suffix

if TYPE_CHECKING:
    import pandas as pd

Rows = list[dict[str, Any]]


def read_measurements(path: str) -> Rows:
    """Rows of names and numbers, from CSV or Parquet. Other text columns are left out."""
    from embedgeom.ingest.cells import numeric_share, place, to_float_rows, to_text

    table, origin = _read_table(path), redacted(path)
    if table.empty:
        raise InputError(f"{origin} has no rows. Check the path, or save it again.")
    columns: dict[str, list[Any]] = {}
    numeric = {}
    for name, column in table.items():
        if (key := _column_name(str(name))) in columns:
            raise InputError(f"{origin} has two columns named {key!r}. Keep one.")
        if key in NAME_COLUMNS:
            columns[key] = cells = to_text(column).to_pylist()
            if key.startswith("space") and None in cells:
                row = place(column, cells.index(None))
                raise InputError(f"{origin}, {row} has no {key}. Fill it in, or remove the row.")
        elif key and not key.startswith("Unnamed:") and numeric_share(column) >= 0.5:
            columns[key], numeric[key] = [], name
    if not numeric:
        raise InputError(f"{origin} has no columns of numbers. Write them plainly, as in 0.25.")
    numbers = to_float_rows(table[list(numeric.values())], origin)
    for key, values in zip(numeric, numbers.T, strict=True):
        columns[key] = [float(value) if np.isfinite(value) else None for value in values]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _column_name(header: str) -> str:
    """`Space A` and `EER` are our columns. Any other header stays as typed."""
    plain = "_".join(header.lower().replace("-", " ").split())
    tables = registry.tables()
    return plain if plain in tables["spaces"].columns | tables["pairs"].columns else header


def _read_table(path: str) -> "pd.DataFrame":
    import pandas as pd

    from embedgeom.ingest.formats.text import read_text_table

    if suffix(path) != ".parquet":
        return read_text_table(path)
    with reading(path):
        table = pd.read_parquet(path)
    return table.reset_index(drop=not any(table.index.names))


def read_setting_files(configs: list[Config]) -> Mapping[str, Rows]:
    """The rows of every table that a study job's setting names, by path."""
    paths = {
        getattr(settings, name)
        for config in configs
        for job, settings in config.settings.items()
        if registry.jobs()[job].study is not None
        for name in settings.files
    }
    return {path: read_measurements(path) for path in paths if path is not None}
