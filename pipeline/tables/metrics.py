"""The columns that `diff` and `check` take by name."""

from embedgeom.jobs import registry
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.tables.large_tables import LARGE_TABLES


def columns_named(metric: str) -> list[tuple[str, str]]:
    """`TABLE.COLUMN`, or a column of `spaces` or `pairs`, or else of any other small table."""
    numeric = [
        (name, column)
        for name, table in registry.tables().items()
        for column, declared in table.values.items()
        if declared.type != "string"
    ]
    bare = [each for each in numeric if each[1] == metric]
    for found in (
        [each for each in numeric if ".".join(each) == metric],
        [each for each in bare if each[0] in ("spaces", "pairs")],
        [each for each in bare if each[0] not in LARGE_TABLES],
        bare,
    ):
        if found:
            return found
    names = {".".join(each) if "." in metric else each[1] for each in numeric}
    raise InputError(f"There is no metric {metric!r}. {suggestion(metric, names)}")
