"""MATLAB files. A field of a struct array is named like `Models/0/RDM`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import io

from embedgeom.ingest.arrays import Sparse
from embedgeom.ingest.contents import Bundle, Request, Sliceable
from embedgeom.ingest.formats.nested import flattened
from embedgeom.ingest.limits import check_loaded_size
from embedgeom.ingest.paths import open_binary
from embedgeom.storage.urls import locate

_HDF5_VERSION = 2


def read_mat(request: Request) -> Bundle:
    with open_binary(request.url) as file:
        if io.matlab.matfile_version(file)[0] == _HDF5_VERSION:
            return Bundle(dict(_hdf5_variables(request.url)))
        filesystem, path = locate(request.url)
        check_loaded_size(filesystem.size(path), request.origin)
        variables = io.loadmat(file, simplify_cells=True)
    arrays = flattened({name: value for name, value in variables.items() if name[:2] != "__"})
    for name, array in arrays.items():
        if array.dtype.kind == "U":
            arrays[name] = np.char.rstrip(array)  # A character matrix is padded with spaces.
    return Bundle(arrays)


@dataclass(frozen=True)
class _Transposed:
    """Version 7.3 is HDF5, with the axes of every array reversed."""

    url: str
    name: str
    shape: tuple[int, ...]
    dtype: Any

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        from embedgeom.ingest.formats.hdf5 import open_hdf5

        with open_hdf5(self.url) as file:
            return np.ascontiguousarray(file[self.name][..., rows].T)


def _hdf5_variables(url: str) -> Iterator[tuple[str, Sliceable]]:
    from embedgeom.ingest.formats.hdf5 import members, open_hdf5

    with open_hdf5(url) as file:
        for name, dataset in members(file, url):
            if "MATLAB_sparse" in dataset.attrs and "data" in dataset:
                yield name, _sparse(dataset)
            is_inner = name.startswith("#") or "MATLAB_sparse" in dataset.parent.attrs
            if is_inner or not getattr(dataset, "shape", None):
                continue
            matlab_class = dataset.attrs.get("MATLAB_class")
            if matlab_class == b"char":
                yield name, np.array([_text(row).rstrip() for row in dataset[:].T])
            elif matlab_class == b"cell":
                cells = [file[reference] for reference in dataset[:].ravel()]
                if all(cell.attrs.get("MATLAB_class") == b"char" for cell in cells):
                    yield name, np.array([_text(cell[:]) for cell in cells])
            else:
                yield name, _Transposed(url, name, dataset.shape[::-1], dataset.dtype)


def _sparse(group: Any) -> Sparse:
    """MATLAB compresses the columns."""
    rows, starts = (group[name][:].astype(np.int64) for name in ("ir", "jc"))
    shape = len(starts) - 1, int(group.attrs["MATLAB_sparse"])
    return Sparse.of(Sparse(group["data"][:], rows, starts, shape).compressed().T)


def _text(codes: NDArray[Any]) -> str:
    return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip("\0")
