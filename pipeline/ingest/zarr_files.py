"""Zarr v2 and v3 stores, including those that xarray writes."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from embedgeom.ingest import stored
from embedgeom.ingest.arrays import Sliceable, as_array
from embedgeom.ingest.containers import choose, chosen_name, with_columns
from embedgeom.ingest.contents import Array, Request
from embedgeom.ingest.strict_zarr import read_only_store, strict


@dataclass(frozen=True, eq=False)
class _Unpacked:
    """An array under the CF conventions: scaled, offset, and with marks for missing values."""

    packed: Sliceable
    scale: float
    offset: float
    missing: tuple[float, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.packed.shape

    @property
    def dtype(self) -> Any:
        return np.dtype(np.float64)

    def __getitem__(self, rows: slice) -> NDArray[np.float64]:
        packed = self.packed[rows]
        values = packed.astype(np.float64) * self.scale + self.offset
        return np.where(np.isin(packed, self.missing), np.nan, values)


def read_zarr(request: Request) -> Array:
    root = zarr.open(read_only_store(request.url), mode="r")
    if isinstance(root, zarr.Array):
        return as_array(decoded(root, request.origin), request.origin)
    if stored.MARK in root.attrs:
        return stored.read_space(request.url).as_array()
    members = {
        name: member
        for name, member in root.members(max_depth=None)
        if isinstance(member, zarr.Array)
    }
    arrays = {name: decoded(member, request.origin) for name, member in members.items()}
    array = choose(arrays, request)
    if array.about is not None and "item" in array.about:
        return array
    # xarray keeps the ids in the coordinate that is named after the first dimension.
    name = chosen_name(arrays, request)
    coordinate = next(iter(_dimension_names(members[name])), None)
    if coordinate == name or coordinate not in arrays:
        return array
    known = {} if array.about is None else dict(array.about)
    return with_columns(array, {"item": arrays[coordinate][:].tolist(), **known})


def decoded(array: "zarr.Array[Any]", origin: str) -> Sliceable:
    """The values that the array stands for, with a missing chunk as an error."""
    attributes: dict[str, Any] = dict(array.attrs)
    marks = [attributes.get("_FillValue"), attributes.get("missing_value")]
    if "_ARRAY_DIMENSIONS" in attributes:
        marks.append(array.metadata.fill_value)
    numeric = array.dtype.kind in "iuf"
    missing = [_number(mark) for mark in marks if mark is not None and numeric]
    missing = [mark for mark in missing if not np.isnan(mark)]
    checked: Any = strict(array, origin)
    if not missing and not {"scale_factor", "add_offset"} & attributes.keys():
        return checked  # type: ignore[no-any-return]
    scale, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
    return _Unpacked(checked, float(scale), float(offset), tuple(missing))


def _number(mark: Any) -> float:
    # In Zarr v3, xarray writes a float's eight bytes in base64.
    if isinstance(mark, str) and mark.endswith("="):
        return float(np.frombuffer(base64.b64decode(mark), "<f8")[0])
    return float(mark)


def _dimension_names(array: "zarr.Array[Any]") -> Any:
    return getattr(array.metadata, "dimension_names", None) or array.attrs.get(
        "_ARRAY_DIMENSIONS", ()
    )
