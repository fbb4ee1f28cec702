"""Whole arrays that a worker keeps at hand, for shards that read scattered rows."""

import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.schemas.records import Array, digest

# Beyond this, only the two arrays used last are kept, however much memory there is.
_COMFORTABLE_BYTES = 2**29

Blocks = Callable[[], Iterable[NDArray[Any]]]


class OnDisk:
    """An array too large for memory, copied to a local file that gives single rows quickly.

    It is not memory-mapped, because mapped pages would count against the worker's limit.
    """

    def __init__(self, array: Array, blocks: Iterable[NDArray[Any]]) -> None:
        self._array = array
        self._file = tempfile.TemporaryFile(prefix="embedgeom-")  # noqa: SIM115
        for block in blocks:
            block.tofile(self._file)
        self._file.flush()

    def __del__(self) -> None:
        self._file.close()

    def take(self, rows: NDArray[Any]) -> NDArray[Any]:
        values = np.empty((len(rows), *self._array.shape[1:]), self._array.dtype)
        buffer, size = values.data.cast("B"), self._array.row_bytes
        descriptor = self._file.fileno()
        for line, row in enumerate(rows.tolist()):
            os.preadv(descriptor, [buffer[line * size : (line + 1) * size]], row * size)
        return values


@dataclass
class _Entry:
    memory: int
    held: NDArray[Any] | OnDisk | None = None
    loading: threading.Lock = field(default_factory=threading.Lock)


class Residents:
    def __init__(self) -> None:
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def peek(self, array: Array) -> NDArray[Any] | None:
        entry = self._entries.get(digest(array))
        return entry.held if entry is not None and isinstance(entry.held, np.ndarray) else None

    def hold(self, array: Array, blocks: Blocks, budget: int) -> NDArray[Any] | OnDisk:
        """The array, loaded once for all threads, in memory if it is within `budget`."""
        fits = array.nbytes <= budget
        key = digest(array)
        with self._lock:
            entry = self._entries.setdefault(key, _Entry(array.nbytes if fits else 0))
            self._entries.move_to_end(key)
            self._evict(budget)
        with entry.loading:
            if entry.held is None:
                entry.held = (
                    assemble(array, len(array), blocks()) if fits else OnDisk(array, blocks())
                )
            return entry.held

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def _evict(self, budget: int) -> None:
        while len(self._entries) > 1:
            total = sum(entry.memory for entry in self._entries.values())
            is_crowded = total > _COMFORTABLE_BYTES or len(self._entries) > 32
            if total <= budget and (len(self._entries) == 2 or not is_crowded):
                return
            self._entries.popitem(last=False)


def assemble(array: Array, n_rows: int, blocks: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Consecutive blocks as one array, without holding all of them as well."""
    values = np.empty((n_rows, *array.shape[1:]), array.dtype)
    filled = 0
    for block in blocks:
        if len(block) == n_rows:
            return np.ascontiguousarray(block)
        values[filled : filled + len(block)] = block
        filled += len(block)
    return values
