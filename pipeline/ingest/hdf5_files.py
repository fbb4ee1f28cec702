"""HDF5. A dataset's name is its path within the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import h5py

from embedgeom.ingest.arrays import Reopened
from embedgeom.ingest.containers import choose
from embedgeom.ingest.contents import Array, Request
from embedgeom.ingest.paths import open_binary


def read_hdf5(request: Request) -> Array:
    with open_hdf5(request.url) as file:
        arrays = {
            name: Reopened(partial(_opened, request.url, name), dataset.shape, dataset.dtype)
            for name, dataset in datasets(file).items()
        }
    return choose(arrays, request)


@contextmanager
def open_hdf5(url: str) -> Iterator[h5py.File]:
    with open_binary(url) as raw, h5py.File(raw, "r") as file:
        yield file


def datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    names: list[str] = []
    file.visit(names.append)
    found = {name: file[name] for name in names}
    return {name: item for name, item in found.items() if getattr(item, "shape", None)}


@contextmanager
def _opened(url: str, name: str) -> Iterator[Any]:
    with open_hdf5(url) as file:
        dataset = file[name]
        yield dataset.asstr("utf-8") if h5py.check_string_dtype(dataset.dtype) else dataset
