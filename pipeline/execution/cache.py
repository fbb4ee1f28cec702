"""What a worker keeps at hand between shards, on the host or on its GPU."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.schemas.records import Array, digest

# Beyond this, a frugal cache keeps only the two values used last, however much memory there is.
_COMFORTABLE_BYTES = 2**29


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
        entry = self._entries.get(array.key)
        return None if entry is None else entry.held

    def keep[T](self, key: Any, nbytes: int, make: Callable[[], T], budget: int) -> T:
        name = key.key if isinstance(key, Array) else digest(key)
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
