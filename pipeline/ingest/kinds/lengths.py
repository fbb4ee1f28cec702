"""What the values on a graph's edges mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.ingest import names
from embedgeom.ingest.names import find, listing
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.schemas.space import EdgeValues


@dataclass(frozen=True)
class Lengths:
    """What makes the values on edges into lengths."""

    origin: str
    key: str | None
    values: EdgeValues | None
    unnamed: EdgeValues | None = None
    """What values without a name are, if `values` does not say."""

    def choose(self, columns: Sequence[Any], what: str) -> Any:
        """The column or attribute to read, if any. A name that is not text is no name."""
        if self.key is not None:
            if (named := find(columns, self.key)) is None:
                fix = suggestion(self.key, map(str, columns)) if columns else "Remove `key`."
                raise InputError(f"{self.origin} has no {what} {self.key!r}. {fix}")
            return named
        lengths = [name for name in columns if _is_length(name) and what == "column"]
        if self.values in (None, "ignore") or lengths:
            # A `weight` is left alone: it usually says how close two nodes are, not how far apart.
            return next(
                (name for name in columns if name in lengths or not isinstance(name, str)), None
            )
        if (
            found := find(columns, "weight") or (columns[0] if len(columns) == 1 else None)
        ) is None:
            raise InputError(
                f'{self.origin} has values = "{self.values}", and the {what}s '
                f'{listing(columns)}. Set key = "NAME" to the one that holds them.'
            )
        return found

    def of(self, values: NDArray[Any], name: Any = None) -> tuple[NDArray[Any], str]:
        """The lengths, and where they came from."""
        is_named = isinstance(name, str)
        meaning = self.values or ("length" if is_named else self.unnamed)
        if meaning is None and len(values) and np.nanmin(values) < np.nanmax(values):
            raise InputError(
                f"{self.origin} has values from {np.nanmin(values):g} to {np.nanmax(values):g} on "
                'its edges, and does not say what they are. Set values = "length", "strength" (a '
                'larger one is closer) or "ignore".'
            )
        shown = repr(name) if is_named else "the edges' values"
        if meaning == "ignore":
            return np.ones(len(values)), f"lengths of 1, ignoring {shown}"
        if meaning == "strength":
            with np.errstate(divide="ignore"):
                return 1 / values, f"lengths of 1 / {shown}"
        return values, f"lengths from {shown}"


def _is_length(name: Any) -> bool:
    return names.plain(name).startswith(("length", "distance"))
