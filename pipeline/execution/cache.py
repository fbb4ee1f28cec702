"""What a worker keeps at hand between shards, on the host or on its GPU."""

import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.schemas.records import Array, digest

# Beyond this, a frugal cache keeps only the two values used last, however much memory there is.
_COMFORTABLE_BYTES = 2**29

Blocks = Callable[[], Iterable[NDArray[Any]]]


class OnDisk:
    """An array too large for memory, copied to a local file that gives single rows quickly.

    It is not memory-mapped, because mapped pages would count against the worker's limit.
    """

    def __init__(self, array: Array, blocks: Iterable[NDArray[Any]]) -> None:
        self._array = array
        self._file = tempfile.TemporaryFile(buffering=0, prefix="embedgeom-")  # noqa: SIM115
        self._position = threading.Lock()
        for block in blocks:
            block.tofile(self._file)

    def __del__(self) -> None:
        self._file.close()

    def take(self, rows: NDArray[Any]) -> NDArray[Any]:
        values = np.empty((len(rows), *self._array.shape[1:]), self._array.dtype)
        buffer, size = values.data.cast("B"), self._array.row_bytes
        # One read for each run of consecutive rows.
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        runs = pairwise([*(starts * size).tolist(), values.nbytes])
        with self._position:
            for (start, stop), row in zip(runs, rows[starts].tolist(), strict=True):
                self._file.seek(row * size)
                while start < stop:  # The system may give less than was asked for.
                    start += self._file.readinto(buffer[start:stop])
        return values


@dataclass
class _Entry:
    memory: int
    held: Any = None
    loading: threading.Lock = field(default_factory=threading.Lock)


class Cache:
    """Values that are made once for all threads. The least recently used make way."""

    def __init__(self, *, is_frugal: bool) -> None:
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._lock = threading.Lock()
        self._is_frugal = is_frugal

    def peek(self, array: Array) -> NDArray[Any] | None:
        entry = self._entries.get(digest(array))
        return entry.held if entry is not None and isinstance(entry.held, np.ndarray) else None

    def hold(self, array: Array, blocks: Blocks, budget: int) -> NDArray[Any] | OnDisk:
        """The array, in memory if it is within `budget`."""
        if array.nbytes > budget:
            return self.keep(array, 0, lambda: OnDisk(array, blocks()), budget)
        return self.keep(array, array.nbytes, lambda: assemble(array, len(array), blocks()), budget)

    def keep[T](self, key: Any, nbytes: int, make: Callable[[], T], budget: int) -> T:
        name = digest(key)
        with self._lock:
            entry = self._entries.setdefault(name, _Entry(nbytes))
            self._entries.move_to_end(name)
            self._evict(budget)
        with entry.loading:
            if entry.held is None:
                entry.held = make()
            held: T = entry.held
            return held

    def clear(self) -> bool:
        """Forget everything. False if there was nothing."""
        with self._lock:
            had_any = bool(self._entries)
            self._entries.clear()
            return had_any

    def _evict(self, budget: int) -> None:
        while len(self._entries) > 1:
            total = sum(entry.memory for entry in self._entries.values())
            is_crowded = self._is_frugal and (total > _COMFORTABLE_BYTES or len(self._entries) > 32)
            if total <= budget and (len(self._entries) == 2 or not is_crowded):
                return
            self._entries.popitem(last=False)


def assemble(
    array: Array, n_rows: int, blocks: Iterable[NDArray[Any]], xp: Any = np
) -> NDArray[Any]:
    """Consecutive blocks as one array of `xp`, without holding all of them as well."""
    values: NDArray[Any] = xp.empty((n_rows, *array.shape[1:]), array.dtype)
    filled = 0
    for block in blocks:
        if len(block) == n_rows:
            values = xp.asarray(np.ascontiguousarray(block))
            break
        values[filled : filled + len(block)] = xp.asarray(block)
        filled += len(block)
    return values
