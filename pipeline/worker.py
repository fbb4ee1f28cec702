"""What happens on a worker: one shard runs, commits, and reports back."""

import importlib
import os
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from embedgeom.ingest.paths import shown
from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.steps import ALL, Context, NotApplicable, Note, Shard
from embedgeom.resident import OnDisk, Residents, assemble
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import Array, Damaged, Part, Record
from embedgeom.store import Store, step_folder

T = TypeVar("T")
Item = TypeVar("Item")
Device = Literal["cpu", "gpu"]

# An array this small travels inside its record, which is quicker than a Zarr array of its own.
_INLINE_BYTES = 2**15

residents = Residents()
_busy_threads: set[int] = set()


@dataclass(frozen=True)
class Resources:
    """What one worker process has."""

    memory: int
    slots: int
    """Shards that it runs at once."""
    cores: int
    device: Device = "cpu"

    @property
    def resident_memory(self) -> int:
        return int(0.3 * self.memory)

    @property
    def shard_memory(self) -> int:
        return min(int(0.2 * self.memory) // self.slots, 2**29)


class Skipped(Record):
    """The result of a step that turned out not to apply."""

    note: Note


@dataclass(frozen=True)
class Failure:
    message: str
    trace: str = ""
    damaged: str | None = None
    """The stored array that could not be read, if that was the cause."""

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        is_plain = isinstance(error, InputError | Damaged)
        message = str(error) if is_plain else f"{type(error).__name__}: {error}"
        trace = "".join(traceback.format_exception(error))
        return cls(shown(message), shown(trace), error.path if isinstance(error, Damaged) else None)


@dataclass(frozen=True)
class Report:
    """A shard's result, which may be a `Failure`: an exception would end the whole run."""

    result: Any
    seconds: float = 0.0
    worker: str = ""


@dataclass(frozen=True)
class ShardContext:
    store: Store
    resources: Resources
    step_key: str

    @property
    def xp(self) -> Any:
        return importlib.import_module("cupy" if self.resources.device == "gpu" else "numpy")

    @property
    def memory(self) -> int:
        return self.resources.shard_memory

    @property
    def threads(self) -> int:
        return max(1, self.resources.cores // max(len(_busy_threads), 1))

    def read(self, array: Array, rows: slice = ALL) -> NDArray[Any]:
        if (held := residents.peek(array)) is not None:
            return held[rows]
        start, stop, _ = rows.indices(len(array))
        return assemble(array, max(stop - start, 0), self._blocks(array, start, stop))

    def gather(self, array: Array, rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        budget = self.resources.resident_memory
        if array.nbytes > budget and rows.size and np.ptp(rows) < 1.5 * rows.size:
            first = int(rows.min())
            return self.read(array, slice(first, int(rows.max()) + 1)), rows - first
        held = residents.hold(array, lambda: self._blocks(array, 0, len(array)), budget)
        if not isinstance(held, OnDisk):
            return held, rows
        distinct, where = np.unique(rows, return_inverse=True)
        return held.take(distinct), where.reshape(rows.shape).astype(rows.dtype)

    def write(self, values: Any) -> Array:
        host = np.ascontiguousarray(to_host(values))
        if host.nbytes <= _INLINE_BYTES:
            part = Part(len(host), values=host.copy())
        else:
            part = Part(len(host), path=self.store.write_array(step_folder(self.step_key), host))
        return Array(host.shape, host.dtype.str, (part,))

    def map(self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        if (threads := self.threads) == 1:
            return [function(item) for item in items]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(function, items))

    def _blocks(self, array: Array, start: int, stop: int) -> Iterator[NDArray[Any]]:
        first = 0
        for part in array.parts:
            rows = slice(max(start - first, 0), min(stop - first, part.n_rows))
            first += part.n_rows
            if rows.start >= rows.stop:
                continue
            if part.path is not None:
                yield self.store.read_array(part.path, rows)
            elif part.values is not None:
                yield part.values[rows]


def run_shard(shard: Shard, context: ShardContext, record: str | None) -> Report:
    """Run a shard, and commit its result as `record` so that it need not run again."""
    started = time.perf_counter()
    _busy_threads.add(threading.get_ident())
    try:
        result = shard.function(context, *shard.args, **shard.kwargs)
        if record is not None:
            context.store.save(record, {"result": result})
    except NotApplicable as reason:
        result = Skipped(reason.note)
    except Exception as error:
        result = Failure.of(error)
    finally:
        _busy_threads.discard(threading.get_ident())
    return Report(result, time.perf_counter() - started, f"{os.uname().nodename}:{os.getpid()}")


def call_step(context: Context, kind: Any, arguments: dict[str, Any]) -> Any:
    """The one shard of a step that is a plain function."""
    return kind.function(context, **arguments)
