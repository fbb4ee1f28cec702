"""Ranges of rows from files that can only be read forwards from a few places.

A Parquet row group can hold gigabytes. Starting each read from its beginning would take
quadratic time, so a finished read leaves its cursor for the next one to continue.
"""

import threading
import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.storage.files import reading

Blocks = Callable[[int, int], Iterator[NDArray[Any]]]
"""From a part's number and its first row, the blocks from there to the end of the file."""

_MAX_IDLE_CURSORS = 8


@dataclass(eq=False)
class _Cursor:
    owner: str
    row: int
    held: NDArray[Any]
    blocks: Iterator[NDArray[Any]]

    def advance(self, stop: int) -> Iterator[NDArray[Any]]:
        while self.row < stop:
            block = self.held if len(self.held) else next(self.blocks, None)
            if block is None:
                raise EOFError("it became shorter while it was being read")
            block, self.held = block[: stop - self.row], block[stop - self.row :]
            self.row += len(block)
            yield block


# One pool a process, because a worker gets a fresh copy of the rows with every task.
_idle: list[_Cursor] = []
_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class SequentialRows:
    blocks: Blocks
    starts: tuple[int, ...]
    shape: tuple[int, int]
    origin: str
    token: str

    @classmethod
    def of(cls, blocks: Blocks, sizes: Sequence[int], width: int, origin: str) -> "SequentialRows":
        *starts, n_rows = accumulate(sizes, initial=0)
        return cls(blocks, tuple(starts), (n_rows, width), origin, uuid.uuid4().hex)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        stop = min(stop, self.shape[0])
        if start >= stop:
            return np.empty((0, self.shape[1]))
        cursor = self._cursor_before(start)
        with reading(self.origin):
            for _ in cursor.advance(start):
                pass
            rows = np.ascontiguousarray(np.concatenate(list(cursor.advance(stop))))
        if stop < self.shape[0]:
            with _lock:
                _idle.append(cursor)
                del _idle[:-_MAX_IDLE_CURSORS]
        return rows

    def _cursor_before(self, row: int) -> _Cursor:
        part = bisect_right(self.starts, row) - 1
        first = self.starts[part]
        with _lock:
            own = [cursor for cursor in _idle if cursor.owner == self.token]
            usable = [cursor for cursor in own if first <= cursor.row <= row]
            nearest = max(usable, key=lambda cursor: cursor.row, default=None)
            for cursor in own:
                if cursor is nearest or cursor.row < first:
                    _idle.remove(cursor)
        return nearest or _Cursor(self.token, first, np.empty(0), self.blocks(part, first))
