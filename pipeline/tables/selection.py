"""Some columns of a table, and its best rows."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from embedgeom.schemas.errors import InputError, check_known
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.tables.results import RunTables

_ORDERS = {"asc": "ascending", "desc": "descending"}


def select(
    results: RunTables,
    name: str | None,
    columns: Sequence[str] | None,
    sort: str | None,
    top: int | None,
) -> tuple[str, pa.Table]:
    """The table's name and rows. With no name, it is the first table that has all the columns."""
    by, _, order = (sort or "").rpartition(":")
    if order not in _ORDERS:
        by, order = sort or "", ""
    wanted = [*(columns or ()), *[by] * bool(sort)]
    table = results.arrow(name := name or _table_with(results, wanted))
    check_known(wanted, table.column_names, f"The table {name} has no column named {{!r}}.")
    shown = table
    if columns:
        keys = [key for key in _telling_keys(name, table) if key not in columns]
        shown = table.select(list(dict.fromkeys([*keys, *columns])))
    if not sort:
        return name, shown[:top]
    order = order or ("asc" if pa.types.is_string(table[by].type) else "desc")
    return name, shown.take(pc.sort_indices(table, [(by, _ORDERS[order])])[:top])  # Nulls last.


def _table_with(results: RunTables, columns: Sequence[str]) -> str:
    if not columns:
        raise InputError(
            f"--format or --top needs a table. Name one of: {', '.join(results.tables)}."
        )
    known = {name: results.columns(name) for name in results.tables}
    for name, own in known.items():
        if own.keys() >= set(columns):
            return name
    every = {column for own in known.values() for column in own}
    check_known(columns, every, "No table has a column named {!r}.")
    raise InputError(f"No one table has all of {', '.join(columns)}. Show them in turn.")


def _telling_keys(name: str, table: pa.Table) -> list[str]:
    """The columns that name a row, but for a `dataset` or `variant` that is always the default."""
    from embedgeom.jobs import registry

    declared = registry.tables().get(name)
    keys = [key for key in (declared.keys if declared else ()) if key in table.column_names]
    return [key for key in keys if table[key].unique()[:2].to_pylist() != [DEFAULT_VARIANT]]
