"""Zarr arrays in which a missing chunk is an error. Zarr itself reads one as the fill value."""

import os
from functools import cache
from typing import Any

import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore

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
            raise MissingChunkError(
                f"{self.origin} lacks the chunk {key}. Copy or write it again. (Zarr leaves out "
                "a chunk that is all fill value, unless write_empty_chunks is set.)"
            )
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


def open_strict(url: Location, path: str = "") -> "zarr.Array[Any]":
    """The array at `path` in a store, read-only. A read may raise `MissingChunkError`."""
    return strict(zarr.open_array(read_only_store(url), path=path, mode="r"), redacted(url))


def strict(array: "zarr.Array[Any]", origin: str) -> "zarr.Array[Any]":
    """A view for reading an array that is already open."""
    location = StorePath(_StrictStore(array.store, origin), array.path)
    return zarr.Array(zarr.AsyncArray(array.metadata, location))
