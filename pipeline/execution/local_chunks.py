"""The rows of arrays that are too large for a worker's memory.

A chunk is first read whole, and checked. Later visits map its file for a moment, and touch only
the rows that they want. In a folder that file is the store's own. From an object store, a worker
copies the chunks that it comes back to, which are mostly those of the rows that it owns.
"""

import mmap
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs.steps import positions_within
from embedgeom.schemas.records import Array, Part, chunk_rows
from embedgeom.storage.store import Store

_SHARE_OF_FREE_DISK = 0.25


class _Copies:
    """A temporary file of chunks. It has no name, so a killed worker leaves nothing behind."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(prefix="embedgeom-")  # noqa: SIM115
        self.room = _SHARE_OF_FREE_DISK * shutil.disk_usage(tempfile.gettempdir()).free
        self.offsets: dict[tuple[str, int], int] = {}

    def __del__(self) -> None:
        self.file.close()

    def add(self, chunk: tuple[str, int], values: NDArray[Any]) -> None:
        end = self.file.tell()
        offset = self.file.seek(end + -end % mmap.ALLOCATIONGRANULARITY)
        self.file.write(np.ascontiguousarray(values).data)
        self.file.flush()
        self.offsets[chunk] = offset


class LocalChunks:
    """One worker's, for one run."""

    def __init__(self) -> None:
        self._checked: set[tuple[str, int]] = set()
        self._copies: _Copies | None = None
        self._lock = threading.Lock()

    def clear(self) -> None:
        self._checked, self._copies = set(), None

    def take(self, store: Store, array: Array, rows: NDArray[Any]) -> NDArray[Any]:
        """`array[rows]`, for rising rows."""
        taken = np.empty((len(rows), *array.shape[1:]), array.dtype)
        for part, own in zip(array.parts, array.ranges, strict=True):
            if (lines := positions_within(rows, own)).start == lines.stop:
                continue
            within, into = rows[lines] - own.start, taken[lines]
            for chunk in _chunks(array, part, slice(int(within[0]), int(within[-1]) + 1)):
                if (some := positions_within(within, chunk)).start < some.stop:
                    values = self._mapped(store, array, part, chunk)
                    values = self._fetch(store, part, [chunk]) if values is None else values
                    into[some] = values[within[some] - chunk.start]
        return taken

    def read(self, store: Store, array: Array, part: Part, rows: slice) -> NDArray[Any]:
        """Some consecutive rows of a part."""
        chunks = list(_chunks(array, part, rows))
        mapped = [self._mapped(store, array, part, chunk) for chunk in chunks]
        first, last = chunks[0].start, chunks[-1].start
        if len(found := [values for values in mapped if values is not None]) < len(chunks):
            return self._fetch(store, part, chunks)[rows.start - first : rows.stop - first]
        found[-1] = found[-1][: rows.stop - last]
        found[0] = found[0][rows.start - first :]
        return np.concatenate(found)

    def _mapped(self, store: Store, array: Array, part: Part, chunk: slice) -> NDArray[Any] | None:
        """A chunk that is at hand. Its pages count as the worker's only while the result lives."""
        if part.path is None:
            return None if part.values is None else part.values[chunk]
        n_bytes, copies = (chunk.stop - chunk.start) * array.row_bytes, self._copies
        index, memory = chunk.start // chunk_rows(part.n_rows, array.row_bytes), None
        if copies and (offset := copies.offsets.get((part.path, chunk.start))) is not None:
            memory = mmap.mmap(
                copies.file.fileno(), n_bytes, access=mmap.ACCESS_READ, offset=offset
            )
        elif (part.path, chunk.start) in self._checked and (
            name := store.chunk_file(part.path, index, len(array.shape))
        ):
            # If it has gone or been cut short, the store will say that it is damaged.
            with suppress(OSError, ValueError), open(name, "rb") as file:
                memory = mmap.mmap(file.fileno(), n_bytes, access=mmap.ACCESS_READ)
        if memory is None:
            return None
        return np.frombuffer(memory, array.dtype).reshape(-1, *array.shape[1:])

    def _fetch(self, store: Store, part: Part, chunks: list[slice]) -> NDArray[Any]:
        path, first = str(part.path), chunks[0].start
        values = store.read_array(path, slice(first, chunks[-1].stop))
        for chunk in chunks:
            if (path, chunk.start) in self._checked and store.is_remote:
                self._copy((path, chunk.start), values[chunk.start - first : chunk.stop - first])
            self._checked.add((path, chunk.start))
        return values

    def _copy(self, chunk: tuple[str, int], values: NDArray[Any]) -> None:
        # With no disk to write to, the store still has the chunk.
        with self._lock, suppress(OSError):
            if self._copies is None or self._copies.file.tell() > self._copies.room:
                self._copies = _Copies()
            if chunk not in self._copies.offsets:
                self._copies.add(chunk, values)


def _chunks(array: Array, part: Part, rows: slice) -> Iterator[slice]:
    """The chunks that hold these rows of a part."""
    size = chunk_rows(part.n_rows, array.row_bytes)
    for start in range(rows.start - rows.start % size, rows.stop, size):
        yield slice(start, min(start + size, part.n_rows))
