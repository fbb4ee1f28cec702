"""`.npy` and `.npz`, read by byte range and never unpickled."""

import math
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from embedgeom.ingest.arrays import SAVE_AGAIN, Reopened, Sparse, as_array, as_contents
from embedgeom.ingest.contents import Array, Bundle, Request, Sliceable
from embedgeom.ingest.limits import check_loaded_size
from embedgeom.ingest.paths import open_binary
from embedgeom.schemas.errors import InputError
from embedgeom.storage.urls import locate, redacted

_PICKLE_START = b"\x80"


@dataclass(frozen=True)
class RawArray:
    """An uncompressed array that starts at `offset` in a file."""

    url: str
    offset: int
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        start, stop, _ = rows.indices(self.shape[0])
        n_rows, width = max(stop - start, 0), math.prod(self.shape[1:])
        values = np.empty(n_rows * width, self.dtype)
        with open_binary(self.url, cache_type="none") as file:
            if self.fortran and n_rows < self.shape[0]:
                for column, run in enumerate(values.reshape(width, n_rows)):
                    self._fill(run, file, column * self.shape[0] + start)
            else:
                self._fill(values, file, start * width)
        return values.reshape((n_rows, *self.shape[1:]), order="F" if self.fortran else "C")

    def _fill(self, values: NDArray[Any], file: Any, position: int) -> None:
        file.seek(self.offset + position * self.dtype.itemsize)
        if file.readinto(values.view(np.uint8).data) != values.nbytes:
            raise _cut_short(self.url)


def read_npy(request: Request) -> Array | Bundle:
    filesystem, path = locate(request.url)
    with open_binary(request.url, block_size=2**16) as file:
        if file.read(1) == _PICKLE_START:
            raise _pickled(request.origin)
        file.seek(0)
        array = RawArray(request.url, *_header(file))
    if array.dtype.hasobject:
        raise _pickled(request.origin)
    if filesystem.size(path) < array.offset + _n_bytes(array):
        raise _cut_short(request.url)
    return as_contents(array, request)


def read_npz(request: Request) -> Array | Bundle:
    with open_binary(request.url, block_size=2**16) as file, zipfile.ZipFile(file) as archive:
        members = {
            member.filename.removesuffix(".npy"): _member(request.url, file, archive, member)
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
    if {"format", "shape", "data"} <= members.keys():
        from scipy.sparse import load_npz

        with open_binary(request.url) as file:
            return as_array(Sparse.of(load_npz(file)), request.origin)
    return Bundle(members)


@dataclass(frozen=True)
class _Pickled:
    """An object array, which is an error only if it is needed."""

    origin: str
    shape: tuple[int, ...]
    dtype: Any

    def __getitem__(self, rows: slice) -> Any:
        raise InputError(
            f"{self.origin} is an object array, which can run code when it is read. "
            "Save it again as text or numbers, such as array.astype(str)."
        )


def _member(url: str, file: IO[bytes], archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Any:
    with archive.open(info) as member:
        header_size, shape, fortran, dtype = _header(member)
    if dtype.hasobject:
        return _Pickled(f"{info.filename} in {redacted(url)}", shape, dtype)
    if info.compress_type != zipfile.ZIP_STORED:
        return Reopened(partial(_inflated, url, info.filename), shape, dtype, streams=False)
    # A member's bytes follow its 30-byte local header, which ends with two further lengths.
    file.seek(info.header_offset + 26)
    start = info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
    return RawArray(url, start + header_size, shape, fortran, dtype)


@contextmanager
def _inflated(url: str, name: str) -> Iterator[NDArray[Any]]:
    with open_binary(url) as file, zipfile.ZipFile(file) as archive:
        check_loaded_size(
            archive.getinfo(name).file_size, f"{name}, compressed in {redacted(url)},"
        )
        with archive.open(name) as member:
            yield npy.read_array(member, allow_pickle=False)


def _header(file: IO[bytes]) -> tuple[int, tuple[int, ...], bool, np.dtype[Any]]:
    major, _ = npy.read_magic(file)
    header = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(file)
    return file.tell(), *header


def _n_bytes(array: Sliceable) -> int:
    return int(math.prod(array.shape) * array.dtype.itemsize)


def _pickled(origin: str) -> InputError:
    return InputError(
        f"{origin} holds pickled objects, which can run code when they are read. {SAVE_AGAIN}"
    )


def _cut_short(url: str) -> InputError:
    return InputError(f"{redacted(url)} is cut short of the shape in its header. Save it again.")
