"""The arrays within dictionaries, lists and structs, as PyTorch and MATLAB files hold them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from embedgeom.ingest.arrays import Sparse, to_numpy


def flattened(value: Any, name: str = "") -> dict[str, Any]:
    """Each array, named by its path."""
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        value = value.tolist()
    value = vars(value) if hasattr(value, "_fieldnames") else value  # A MATLAB struct.
    if isinstance(value, list | tuple):
        if all(isinstance(cell, int | float) for cell in value):
            return {name: np.array(value)}
        if all(cell is None or isinstance(cell, str | int | float) for cell in value):
            return {name: np.array(value, object)}  # Padded, they would all be the longest.
        if _are_rows(value):
            return {name: np.stack([to_numpy(cell) for cell in value])}
        if _are_records(value):
            value = {field: [record[field] for record in value] for field in value[0]}
        else:
            value = dict(enumerate(value))
    if hasattr(value, "tocsr"):
        return {name: Sparse.of(value)}
    if not isinstance(value, Mapping):
        return {name: value} if getattr(value, "shape", ()) else {}
    return {
        path: array
        for key, inner in value.items()
        if key != "_fieldnames"
        for path, array in flattened(inner, f"{name}/{key}" if name else str(key)).items()
    }


def _are_rows(values: Sequence[Any]) -> bool:
    """Whether each is one item's vector, or its one value."""
    shapes = {getattr(value, "shape", None) for value in values}
    return len(values) > 2 and None not in shapes and len(shapes) == 1 and _is_flat(values[0])


def _are_records(values: Sequence[Any]) -> bool:
    """Whether each is a dictionary about one item, with its vector and the same other fields."""
    return (
        all(isinstance(value, Mapping) and value.keys() == values[0].keys() for value in values)
        and any(_are_rows([value[field] for value in values]) for field in values[0])
        and all(map(_is_flat, values[0].values()))
    )


def _is_flat(value: Any) -> bool:
    return sum(size > 1 for size in getattr(value, "shape", ())) <= 1
