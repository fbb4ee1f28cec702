"""Files that hold several named arrays: which is the space, and which describe its rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from embedgeom.ingest.arrays import SAVE_AGAIN, as_array, is_real, to_numpy
from embedgeom.ingest.contents import Array, Bundle, Request, Sliceable
from embedgeom.ingest.kinds.errors import SeveralSpaces
from embedgeom.ingest.names import FIRM_ID_NAMES, ID_NAMES, LABEL_NAMES, listing
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.storage.files import reading


def chosen_array(bundle: Bundle, request: Request) -> Array:
    """The array that `key` names or, without a key, the only one that could be meant."""
    arrays, origin = bundle.arrays, request.origin
    if request.key is None and is_one_vector_an_item(arrays):
        with reading(origin):
            vectors = np.stack([to_numpy(array[:]).ravel() for array in arrays.values()])
        array = replace(as_array(vectors, origin), part="one array an item")
        return _with_columns(array, {"item": list(arrays)})
    name = chosen_name(arrays, request)
    with reading(origin):
        array = as_array(arrays[name], f"{name!r} in {origin}" if name else origin)
    columns, unread = {}, []
    beside = _beside(bundle, name, array.rows.shape[0])
    for column, other in beside.items():
        try:
            with reading(origin):
                columns[column] = _column(arrays[other])
        except InputError:
            if column.lower() in _roles(request):
                raise
            unread.append(repr(other))
    # xarray names the rows by the coordinate that is named after their dimension.
    if (axis := bundle.axes.get(name)) in columns and not any(map(_is_firm, columns)):
        columns = {"item" if column == axis else column: each for column, each in columns.items()}
    used = {name, *(other for other in beside.values() if repr(other) not in unread)}
    array = replace(
        array,
        part=f"the array {name!r}" if len(arrays) > 1 and name else "",
        passed_over=tuple(other for other in arrays if other not in used),
        unread=tuple(unread),
    )
    return _with_columns(array, columns)


def chosen_name(arrays: Mapping[str, Sliceable], request: Request) -> str:
    if request.key is not None:
        if (key := request.key.strip("/")) not in arrays:
            raise InputError(f"{request.origin} has no array {key!r}. {suggestion(key, arrays)}")
        return key
    if len(arrays) == 1:
        return next(iter(arrays))
    numeric = [
        name
        for name, array in arrays.items()
        if array.shape and is_real(array) and _base(name).lower() not in _roles(request)
    ]
    candidates = [name for name in numeric if _n_long_axes(arrays[name]) > 1] or numeric
    if len(candidates) == 1:
        return candidates[0]
    shown = [f"{name} {tuple(arrays[name].shape)}" for name in candidates or arrays]
    if candidates:
        raise SeveralSpaces(f"{request.origin} holds several arrays", candidates, shown)
    raise InputError(
        f"{request.origin} holds no array of numbers, only: {listing(shown, 10)}. {SAVE_AGAIN}"
    )


def _beside(bundle: Bundle, name: str, n_rows: int) -> dict[str, str]:
    """The arrays with a value for each of its rows, nearest first, by their names as columns.

    A group that holds a space of its own, such as `test` beside `train`, describes that one.
    """
    arrays, axis = bundle.arrays, bundle.axes.get(name)
    taken = {_group(other) for other, array in arrays.items() if _n_long_axes(array) > 1}
    found: dict[str, str] = {}
    for other in sorted(arrays, key=lambda other: _group(other) != _group(name)):
        group, array = _group(other), arrays[other]
        is_near = f"{_group(name)}/".startswith(f"{group}/") or not group or group not in taken
        is_column = _n_long_axes(array) <= 1 and array.shape and math.prod(array.shape) == n_rows
        shares_axis = axis is None or bundle.axes.get(other, axis) == axis
        if other != name and is_near and is_column and shares_axis:
            found[other if _base(other) in found else _base(other)] = other
    return found


def _column(array: Sliceable) -> Any:
    values = to_numpy(array[:]).ravel()
    if values.dtype.names:
        raise InputError("It has several fields.")
    return values if values.dtype.kind in "biufM" else values.astype(object)


def _with_columns(array: Array, columns: Mapping[str, Any]) -> Array:
    if not columns:
        return array
    import pandas as pd

    return replace(array, about=pd.DataFrame(columns))


def _roles(request: Request) -> set[str]:
    named = filter(None, (request.id, request.label))
    return {*ID_NAMES, *LABEL_NAMES, *(name.lower() for name in named)}


def _is_firm(name: str) -> bool:
    return name.lower() in FIRM_ID_NAMES


def _base(name: str) -> str:
    return name.rpartition("/")[2]


def _group(name: str) -> str:
    return name.rpartition("/")[0]


def _n_long_axes(array: Sliceable) -> int:
    return sum(size > 1 for size in array.shape)


def is_one_vector_an_item(arrays: Mapping[str, Sliceable]) -> bool:
    """Whether this is a dictionary from id to vector."""
    return (
        len(arrays) > 2
        and len({tuple(array.shape) for array in arrays.values()}) == 1
        and all(is_real(array) and _n_long_axes(array) == 1 for array in arrays.values())
        and not any(_base(name).lower() in ("item", "id", "ids", *LABEL_NAMES) for name in arrays)
    )
