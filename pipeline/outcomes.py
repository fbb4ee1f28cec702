"""Users' own tables of measurements on spaces or pairs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from embedgeom.ingest.paths import reading, shown, suffix
from embedgeom.jobs.job import Config
from embedgeom.jobs.observations import NAME_COLUMNS
from embedgeom.schemas.errors import InputError

Rows = list[dict[str, Any]]


def read_measurements(path: str) -> Rows:
    """Rows of names and numbers, from CSV or Parquet. Other text columns are left out."""
    import pandas as pd

    from embedgeom.ingest.cells import numeric_share, to_floats, to_text
    from embedgeom.ingest.tables import read_text_table

    if suffix(path) == ".parquet":
        with reading(path):
            table = pd.read_parquet(path)
    else:
        table = read_text_table(path)
    columns: dict[str, list[Any]] = {}
    for name, column in table.items():
        if (key := str(name).lower()) in NAME_COLUMNS:
            columns[key] = to_text(column).to_pylist()
        elif name and not key.startswith("unnamed:") and numeric_share(column) >= 0.5:
            values = to_floats(column, shown(path))
            columns[str(name)] = [float(v) if np.isfinite(v) else None for v in values]
    if not columns:
        raise InputError(f"{shown(path)} has no columns of numbers. Check its header.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def read_setting_files(configs: list[Config]) -> Mapping[str, Rows]:
    """The rows of every table that a job's setting names, by path."""
    paths = {
        getattr(settings, name)
        for config in configs
        for settings in config.settings.values()
        for name in settings.files
    }
    return {path: read_measurements(path) for path in paths if path is not None}
