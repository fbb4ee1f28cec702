"""Zarr v2 and v3 stores, including those that xarray writes."""

import base64
import posixpath
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from embedgeom.ingest import stored
from embedgeom.ingest.arrays import as_contents
from embedgeom.ingest.contents import Array, Bundle, Request, Sliceable
from embedgeom.ingest.formats.anndata import anndata_bundle, is_anndata
from embedgeom.ingest.paths import open_binary
from embedgeom.ingest.strict_zarr import read_only_store, strict
from embedgeom.schemas.errors import InputError
from embedgeom.storage.urls import is_local, locate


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


def read_zarr(request: Request) -> Array | Bundle:
    origin = request.origin
    is_zipped = origin.lower().endswith(".zip")
    root = _unzipped(request) if is_zipped else zarr.open(read_only_store(request.url), mode="r")
    if isinstance(root, zarr.Array):
        return as_contents(decoded(root, origin), request)
    if stored.MARK in root.attrs:
        if is_zipped:
            raise InputError(f"{origin} is a stored space in a zip file. Unpack it first.")
        return stored.read_space(request.url).as_array()
    members = dict(sorted(root.members(max_depth=None)))
    found: dict[str, Any] = {n: each for n, each in members.items() if isinstance(each, zarr.Array)}
    groups = {name: each.attrs for name, each in members.items() if name not in found}
    if is_anndata(groups):  # It leaves out chunks of zeros, of which its columns have many.
        found |= {name: strict(each, origin) for name, each in found.items() if each.ndim > 1}
        return anndata_bundle(found, groups, request.key)
    axes = {n: axis for n, each in found.items() for axis in _dimension_names(each)[:1] if axis}
    return Bundle({name: decoded(each, origin) for name, each in found.items()}, axes)


def _unzipped(request: Request) -> Any:
    """The outermost array or group, which may be in a folder of the archive."""
    if not is_local(request.url):
        raise InputError(f"{request.origin} is a zip file, which must be local. Copy or unpack it.")
    with open_binary(request.url) as file, zipfile.ZipFile(file) as archive:
        paths = [posixpath.split(name) for name in archive.namelist()]
    roots = [folder for folder, name in paths if name in ("zarr.json", ".zarray", ".zgroup")]
    store = zarr.storage.ZipStore(locate(request.url)[1], mode="r")
    return zarr.open(store, path=min(roots, key=len, default=""), mode="r")


def decoded(array: "zarr.Array[Any]", origin: str) -> Sliceable:
    """The values that the array stands for, with a missing chunk as an error."""
    attributes: dict[str, Any] = dict(array.attrs)
    marks = [attributes.get("_FillValue"), attributes.get("missing_value")]
    if "_ARRAY_DIMENSIONS" in attributes:
        marks.append(array.metadata.fill_value)
    numeric = array.dtype.kind in "iuf"
    missing = [_number(mark) for mark in marks if mark is not None and numeric]
    missing = [mark for mark in missing if not np.isnan(mark)]
    checked = strict(array, origin)
    if not missing and not {"scale_factor", "add_offset"} & attributes.keys():
        return checked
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
