"""Uncompressed Zarr v3 arrays, chunked by rows, in which a chunk is its values and their crc32c.

Zarr opens them like any other. They are read and written directly because its codec pipeline
copies each chunk twice, and passes every thread's requests through one event loop.
"""

import json
import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from embedgeom.storage.files import write_whole
from embedgeom.storage.urls import is_local, locate

_CODECS = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]
_CHECKSUM_BYTES = 4


def chunk_path(url: str, index: int, ndim: int = 2) -> str:
    return f"{url}/c/{index}" + "/0" * (ndim - 1)


def write_chunk(url: str, index: int, values: NDArray[Any], chunk_rows: int) -> bytes:
    """Returns the checksum. A short last chunk is padded, as Zarr expects."""
    if padding := chunk_rows - len(values):
        values = np.concatenate([values, np.zeros((padding, *values.shape[1:]), values.dtype)])
    data = _bytes_of(np.ascontiguousarray(values, values.dtype.newbyteorder("<")))
    checksum = _checksum(data)
    write_whole(chunk_path(url, index, values.ndim), data.data, checksum)
    return checksum


def write_metadata(
    url: str,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    chunk_rows: int,
    attributes: Mapping[str, Any] | None = None,
) -> None:
    """Make the chunks visible, with one atomic write."""
    grid = {"name": "regular", "configuration": {"chunk_shape": [chunk_rows, *shape[1:]]}}
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        **_described(dtype),
        "chunk_grid": grid,
        "chunk_key_encoding": {"name": "default"},
        "codecs": _CODECS,
        "attributes": attributes or {},
    }
    write_whole(f"{url}/zarr.json", json.dumps(metadata, indent=2, default=int).encode())


def read_rows(url: str, rows: slice) -> NDArray[Any]:
    """Raises `FileNotFoundError` for a missing chunk, and `ValueError` for a damaged one."""
    filesystem, path = locate(url)
    metadata = json.loads(filesystem.cat_file(f"{path}/zarr.json"))
    shape, size = metadata["shape"], metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
    start, stop, _ = rows.indices(shape[0])
    indices = range(start // size, math.ceil(stop / size))
    chunks = np.empty((len(indices), size, *shape[1:]), _native(json.dumps(metadata["data_type"])))
    buffers = {
        chunk_path(path, at, len(shape)): _bytes_of(chunk)
        for at, chunk in zip(indices, chunks, strict=True)
    }
    checksums = _fill_from_files(buffers) if is_local(url) else _fill_from(filesystem, buffers)
    for (name, data), checksum in zip(buffers.items(), checksums, strict=True):
        if checksum != _checksum(data):
            raise ValueError(f"{name} does not match its checksum")
    return chunks.reshape(-1, *shape[1:])[start % size :][: stop - start]


def _fill_from_files(buffers: Mapping[str, NDArray[np.uint8]]) -> Iterator[bytes]:
    for path, data in buffers.items():
        with open(path, "rb") as file:
            file.readinto(data.data)
            yield file.read(_CHECKSUM_BYTES)


def _fill_from(filesystem: Any, buffers: Mapping[str, NDArray[np.uint8]]) -> Iterator[bytes]:
    contents = filesystem.cat_ranges(list(buffers), None, None)
    for content, data in zip(contents, buffers.values(), strict=True):
        if isinstance(content, Exception):
            raise content
        data[:] = np.frombuffer(content, np.uint8, len(data))
        yield content[len(data) :]


def _bytes_of(values: NDArray[Any]) -> NDArray[np.uint8]:
    return values.reshape(-1).view(np.uint8)


def _checksum(data: NDArray[np.uint8]) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(_CHECKSUM_BYTES, "little")


@cache
def _described(dtype: np.dtype[Any]) -> dict[str, Any]:
    from zarr.dtype import parse_dtype

    kind = parse_dtype(dtype, zarr_format=3)
    fill_value = kind.to_json_scalar(kind.default_scalar(), zarr_format=3)
    return {"data_type": kind.to_json(zarr_format=3), "fill_value": fill_value}


@cache
def _native(data_type: str) -> np.dtype[Any]:
    from zarr.dtype import parse_dtype

    native: np.dtype[Any] = parse_dtype(json.loads(data_type), zarr_format=3).to_native_dtype()
    return native.newbyteorder("<")
