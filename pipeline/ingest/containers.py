"""Files that hold several named arrays: finding the numbers, and the ids and labels beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from embedgeom.ingest.arrays import SAVE_AGAIN, Sliceable, as_array, is_real, to_numpy
from embedgeom.ingest.contents import Array, Request
from embedgeom.ingest.names import ID_NAMES, LABEL_NAMES, listing
from embedgeom.schemas.errors import InputError, suggestion


def choose(arrays: Mapping[str, Sliceable], request: Request) -> Array:
    """The array that `key` names or, without a key, the only one that could be meant."""
    if request.key is None and _is_one_vector_an_item(arrays):
        vectors = np.stack([to_numpy(array[:]).ravel() for array in arrays.values()])
        return with_columns(as_array(vectors, request.origin), {"item": list(arrays)})
    name = chosen_name(arrays, request)
    array = as_array(arrays[name], f"{name!r} in {request.origin}" if name else request.origin)
    columns = {}
    for column, aliases in (("item", ID_NAMES), (request.label or "label", _labels(request))):
        beside = _beside(arrays, name, aliases)
        if beside is not None and _is_column(beside, array.rows.shape[0]):
            columns[column] = to_numpy(beside[:]).ravel()
    return with_columns(array, columns)


def chosen_name(arrays: Mapping[str, Sliceable], request: Request) -> str:
    if request.key is not None:
        if (key := request.key.strip("/")) not in arrays:
            raise InputError(f"{request.origin} has no array {key!r}. {suggestion(key, arrays)}")
        return key
    if len(arrays) == 1:
        return next(iter(arrays))
    described = (*ID_NAMES, *_labels(request))
    numeric = [
        name
        for name, array in arrays.items()
        if array.shape and is_real(array) and _base(name) not in described
    ]
    candidates = [name for name in numeric if _n_long_axes(arrays[name]) > 1] or numeric
    if len(candidates) == 1:
        return candidates[0]
    found = listing([f"{name} {tuple(arrays[name].shape)}" for name in candidates or arrays], 10)
    if candidates:
        raise InputError(f'{request.origin} holds several arrays: {found}. Set key = "NAME".')
    raise InputError(f"{request.origin} holds no array of numbers, only: {found}. {SAVE_AGAIN}")


def flattened(value: Any, name: str = "") -> dict[str, Any]:
    """The arrays within nested dictionaries and lists, named by their paths."""
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        value = value.tolist()
    value = vars(value) if hasattr(value, "_fieldnames") else value  # A MATLAB struct.
    if isinstance(value, list | tuple):
        if all(isinstance(cell, str | int | float) for cell in value):
            return {name: np.array(value)}
        if name.lower() in (*ID_NAMES, *LABEL_NAMES) or _are_vectors(value):
            return {name: np.stack([to_numpy(cell) for cell in value])}
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        return {name: value} if getattr(value, "shape", ()) else {}
    return {
        path: array
        for key, inner in value.items()
        if key != "_fieldnames"
        for path, array in flattened(inner, f"{name}/{key}" if name else str(key)).items()
    }


def _are_vectors(values: Sequence[Any]) -> bool:
    shapes = {tuple(getattr(value, "shape", ())) for value in values}
    return len(values) > 2 and len(shapes) == 1 and sum(size > 1 for size in shapes.pop()) == 1


def with_columns(array: Array, columns: Mapping[str, Any]) -> Array:
    if not columns:
        return array
    import pandas as pd

    return replace(array, about=pd.DataFrame(columns))


def _labels(request: Request) -> tuple[str, ...]:
    return (request.label.lower(),) if request.label else LABEL_NAMES


def _base(name: str) -> str:
    return name.rpartition("/")[2].lower()


def _beside(
    arrays: Mapping[str, Sliceable], name: str, aliases: tuple[str, ...]
) -> Sliceable | None:
    """The first of `aliases` that is in the same group as `name`."""
    group = name.rpartition("/")[0]
    siblings = {
        _base(other): array
        for other, array in arrays.items()
        if other != name and other.rpartition("/")[0] == group
    }
    return next((siblings[alias] for alias in aliases if alias in siblings), None)


def _n_long_axes(array: Sliceable) -> int:
    return sum(size > 1 for size in array.shape)


def _is_column(array: Sliceable, n_rows: int) -> bool:
    return _n_long_axes(array) <= 1 and n_rows in array.shape and np.prod(array.shape) == n_rows


def _is_one_vector_an_item(arrays: Mapping[str, Sliceable]) -> bool:
    """Whether this is a dictionary from id to vector."""
    return (
        len(arrays) > 2
        and len({tuple(array.shape) for array in arrays.values()}) == 1
        and all(is_real(array) and _n_long_axes(array) == 1 for array in arrays.values())
        and not any(_base(name) in ("item", "id", "ids", *LABEL_NAMES) for name in arrays)
    )
