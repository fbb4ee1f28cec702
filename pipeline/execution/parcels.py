"""Keeping tasks small: what grows with a space's rows reaches the workers through the store.

A parcel is stored once, however many tasks name it, and each worker reads it once. Its name is its
SHA-256, which a worker checks before it unpickles anything. So a parcel can do nothing that the
task which names it could not.
"""

import hashlib
import io
import pickle
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa

from embedgeom.execution.cache import Cache
from embedgeom.schemas.records import Array, Record
from embedgeom.storage.files import write_whole
from embedgeom.storage.outages import RESUME, Outage, using_storage
from embedgeom.storage.store import ZarrStore
from embedgeom.storage.urls import locate, redacted

# A value of up to this size stays in its task. A handle takes about 100 bytes for each part.
_LARGEST_SENT, _MOST_ENTRIES = 2**15, 64
_KEPT_BYTES = 2**26

opened = Cache(is_frugal=False)


@dataclass(frozen=True, eq=False)
class Post:
    """Packs one run's tasks."""

    store: ZarrStore
    folder: str
    _sent: set[str] = field(default_factory=set)
    _unchanging: dict[int, tuple[str, int]] = field(default_factory=dict)

    def pack[T](self, task: Callable[[], T]) -> Callable[[], T]:
        """The same task, without its bulky values."""
        pickler = _Packer(file := io.BytesIO(), self)
        pickler.dump(task)
        return partial(_run, f"{self.store.url}/{self.folder}", file.getvalue())

    def send(self, value: Any) -> tuple[str, int]:
        """Store a value, and return the parcel's name and size."""
        if id(value) in self._unchanging:
            return self._unchanging[id(value)]
        content = cloudpickle.dumps(value)
        if (name := hashlib.sha256(content).hexdigest()) not in self._sent:
            with using_storage(self.store.url):
                write_whole(f"{self.store.url}/{self.folder}/{name}", content)
            self._sent.add(name)
        if isinstance(value, Array | pa.Array):
            self._unchanging[id(value)] = name, len(content)
            weakref.finalize(value, self._unchanging.pop, id(value))
        return name, len(content)


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, post: Post) -> None:
        super().__init__(file)
        self._post = post

    def persistent_id(self, value: Any) -> tuple[str, int] | None:
        return self._post.send(value) if _is_bulky(value) else None


def _is_bulky(value: Any) -> bool:
    """Only numbers, ids and handles: a source's reader may hold credentials."""
    if isinstance(value, np.ndarray | pa.Array):
        return bool(value.nbytes > _LARGEST_SENT)
    if isinstance(value, Array):
        inline = (part.values.nbytes for part in value.parts if part.values is not None)
        return len(value.parts) > _MOST_ENTRIES or sum(inline) > _LARGEST_SENT
    is_long = isinstance(value, list | tuple) and len(value) > _MOST_ENTRIES
    return is_long and isinstance(value[0], Record | slice | np.ndarray)


class _Unpacker(pickle.Unpickler):
    def __init__(self, folder: str, content: bytes) -> None:
        super().__init__(io.BytesIO(content))
        self._folder = folder

    def persistent_load(self, parcel: tuple[str, int]) -> Any:
        name, size = parcel
        return opened.keep(name, size, partial(_open, self._folder, name), _KEPT_BYTES)


def _open(folder: str, name: str) -> Any:
    filesystem, path = locate(f"{folder}/{name}")
    with using_storage(folder):
        content = filesystem.cat_file(path)
    if hashlib.sha256(content).hexdigest() != name:
        raise Outage(f"{redacted(folder)}/{name} was changed during the run. {RESUME}")
    return pickle.loads(content)


def _run(folder: str, content: bytes) -> Any:
    return _Unpacker(folder, content).load()()
