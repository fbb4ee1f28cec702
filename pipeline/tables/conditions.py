"""Holding one run's values to limits, such as `rank1 >= 0.9`."""

import math
import operator
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from embedgeom.jobs import registry
from embedgeom.schemas.errors import InputError, check_known
from embedgeom.tables.metrics import columns_named
from embedgeom.tables.results import RunTables

_SIGNS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_CONDITION = re.compile(rf"\s*([\w.]+)\s*({'|'.join(_SIGNS)})\s*(\S+)\s*")
_SPACE_KEYS = ("space", "space_a", "space_b")


@dataclass(frozen=True)
class Condition:
    table: str
    column: str
    sign: str
    limit: float

    def __str__(self) -> str:
        return f"{self.table}.{self.column} {self.sign} {self.limit:.15g}"


@dataclass(frozen=True)
class Verdict:
    condition: Condition
    n_rows: int
    failing: pa.Table
    """The keys and value of each row that fails or is null, with nulls and the worst first."""

    @property
    def holds(self) -> bool:
        """A condition that no row was held to has shown nothing."""
        return self.n_rows > 0 and not len(self.failing)


def check(results: RunTables, texts: Sequence[str], spaces: Sequence[str] = ()) -> list[Verdict]:
    """Each condition's verdict on all rows, or on those that concern one of these spaces."""
    conditions = [condition for text in texts for condition in _parse(text)]
    known = results.arrow("spaces")["space"].to_pylist() if spaces else []
    check_known(spaces, known, "There is no space named {!r}.")
    return [_judge(results, condition, spaces) for condition in conditions]


def _parse(text: str) -> Iterator[Condition]:
    parts, limit = _CONDITION.fullmatch(text), math.nan
    if parts:
        with suppress(ValueError):
            limit = float({"true": 1, "false": 0}.get(parts[3].lower(), parts[3]))
    if not parts or not math.isfinite(limit):
        raise InputError(
            f"{text!r} is not a condition. Give a column, one of {' '.join(_SIGNS)} and a number, "
            'in quotes: "rank1 >= 0.9".'
        )
    metric, sign, _ = parts.groups()
    return (Condition(table, column, sign, limit) for table, column in columns_named(metric))


def _judge(results: RunTables, condition: Condition, spaces: Sequence[str]) -> Verdict:
    name, column = condition.table, condition.column
    keys = list(registry.tables()[name].keys)
    if name not in results.tables:
        return Verdict(condition, 0, pa.table({}))
    named = [pc.field(key).isin(spaces) for key in _SPACE_KEYS if spaces and key in keys]
    scope = reduce(operator.or_, named) if named else pc.scalar(True)
    value = pc.field(column).cast(pa.float64())
    fails = value.is_null() | ~_SIGNS[condition.sign](value, condition.limit)
    # In the declared schema, so that a column which an older run lacks reads as null.
    schema = registry.tables()[name].schema()
    n_rows = results.arrow(name, columns=[], filters=scope, schema=schema).num_rows
    failing = results.arrow(name, columns=[*keys, column], filters=scope & fails, schema=schema)
    values = failing[column].cast(pa.float64())
    gaps = pc.fill_null(pc.abs(pc.subtract(values, condition.limit)), math.inf)
    return Verdict(condition, n_rows, failing.take(pc.array_sort_indices(gaps, "descending")))
