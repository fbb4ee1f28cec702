"""Zarr arrays in which a missing chunk is an error. Zarr itself reads one as the fill value."""

import os
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore

from embedgeom.ingest.contents import Sliceable
from embedgeom.schemas.errors import InputError
from embedgeom.storage.urls import Location, is_local, locate, redacted


class MissingChunkError(InputError):
    """A chunk was never written, or has been lost."""


class _StrictStore(WrapperStore[Store]):
    def __init__(self, store: Store, origin: str = "") -> None:
        super().__init__(store)
        self.origin = origin

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer:
        chunk = await super().get(key, prototype, byte_range)
        if chunk is None:
            raise _missing(self.origin, key)
        return chunk


def read_only_store(url: Location) -> Store:
    filesystem, path = locate(url)
    if is_local(os.fspath(url)):
        return LocalStore(path, read_only=True)
    return FsspecStore(_for_zarr(filesystem), True, path)


@cache
def _for_zarr(filesystem: Any) -> Any:
    """Left to itself, Zarr opens a connection pool for each thread and never closes one."""
    return AsyncFileSystemWrapper(filesystem, asynchronous=True)


def open_strict(url: Location, path: str = "") -> Any:
    """The array at `path` in a store, read-only. A read may raise `MissingChunkError`."""
    return strict(zarr.open_array(read_only_store(url), path=path, mode="r"), redacted(url))


def without_attributes(array: Any) -> Any:
    """The same array, for sending to workers: its attributes may list every chunk."""
    return zarr.Array(zarr.AsyncArray(array.metadata.update_attributes({}), array.store_path))


def strict(array: Any, origin: str) -> Sliceable:
    """A view for reading an array that is already open."""
    location = StorePath(_StrictStore(array.store, origin), array.path)
    checked: Sliceable = zarr.Array(zarr.AsyncArray(array.metadata, location))
    if array.shards is None or array.dtype.kind not in "iuf":
        return checked
    refilled: Any = array.metadata.to_dict() | {"fill_value": int(array.fill_value != 1)}
    other = zarr.Array(zarr.AsyncArray(refilled, location))
    return _StrictShards(checked, other, origin, array.shape, array.dtype)


@dataclass(frozen=True, eq=False)
class _StrictShards:
    """A chunk that a shard lacks shows as values that change with the array's fill value."""

    array: Any
    refilled: Any
    origin: str
    shape: tuple[int, ...]
    dtype: Any

    def __getitem__(self, rows: slice) -> Any:
        values, fill = self.array[rows], self.array.fill_value
        lost = np.isnan(values) if np.isnan(fill) else values == fill
        if lost.any() and (lost := lost & (self.refilled[rows] == self.refilled.fill_value)).any():
            raise _missing(self.origin, f"of row {(rows.start or 0) + np.argwhere(lost)[0, 0]:,}")
        return values


def _missing(origin: str, chunk: str) -> MissingChunkError:
    return MissingChunkError(
        f"{origin} lacks the chunk {chunk}. Copy or write it again. (Zarr leaves out a chunk that "
        "is all fill value, unless write_empty_chunks is set.)"
    )
