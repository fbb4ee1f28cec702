"""What happens on a worker: one shard runs, commits, and reports back."""

import importlib
import os
import socket
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.execution import blas, compiling, gpus, parcels
from embedgeom.execution.cache import Cache, assemble
from embedgeom.execution.local_chunks import LocalChunks
from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.steps import ALL, Context, Device, NotApplicable, Note, Shard
from embedgeom.jobs.units import are_dense, is_whole
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import Array, Damaged, Part, Record, digest, stored_paths
from embedgeom.storage.outages import Outage, as_outage
from embedgeom.storage.store import Store, step_folder
from embedgeom.storage.urls import redacted

# An array this small travels inside its record, which is quicker than a Zarr array of its own.
_INLINE_BYTES = 2**15

_MOST_HALVINGS = 6

# The share of its limit above which a worker does not carry what it keeps into another step.
_CROWDED = 0.6

_loaded = Cache(is_frugal=True)
_chunks = LocalChunks()
_kept: dict[Device, Cache] = {
    "cpu": Cache(is_frugal=True),
    "gpu": Cache(is_frugal=False),
}
_busy_threads: set[int] = set()
_last_step: deque[str] = deque(maxlen=1)


def machine_memory() -> int:
    """Ask only when there is work to do: the import is a sixth of an unchanged rerun."""
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT)


@dataclass(frozen=True)
class Resources:
    """What one worker process has."""

    limit: int | None
    """Its memory, or None if it has the whole machine's."""
    slots: int
    """Shards that it runs at once."""
    cores: int
    device: Device = "cpu"
    card_memory: int = 0
    """What was free on its card when the run began."""

    @property
    def memory(self) -> int:
        return self.limit or machine_memory()

    @property
    def resident_memory(self) -> int:
        return int(0.3 * self.memory)

    @property
    def shard_memory(self) -> int:
        return min(int(0.2 * self.memory) // self.slots, 2**29)

    @property
    def kept_memory(self) -> int:
        """For what stays on the device between shards."""
        return self.card_memory // 2 if self.device == "gpu" else self.resident_memory

    @property
    def device_memory(self) -> int:
        """For one shard's arrays on the device."""
        if self.device == "cpu":
            return self.shard_memory
        return min(int(0.3 * self.card_memory) // min(self.slots, gpus.SLOTS), 2**32)


class Skipped(Record):
    """The result of a step that turned out not to apply."""

    note: Note


@dataclass(frozen=True)
class Failure:
    message: str
    trace: str = ""
    damaged: str | None = None
    """The stored array that could not be read, if that was the cause."""
    outage: Outage | None = None
    """Set if the cause should stop the whole run."""

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        is_plain = isinstance(error, InputError | Damaged)
        message = str(error) if is_plain else f"{type(error).__name__}: {error}"
        trace = "".join(traceback.format_exception(error))
        damaged = error.path if isinstance(error, Damaged) else None
        return cls(redacted(message), redacted(trace), damaged, as_outage(error))


@dataclass(frozen=True)
class Report:
    """A shard's result, which may be a `Failure`: an exception would end the whole run."""

    result: Any
    seconds: float = 0.0
    worker: str = ""
    has_compiled: bool = False


@dataclass(frozen=True)
class ShardContext:
    store: Store
    resources: Resources
    step_key: str
    halvings: int = 0
    """How often this shard has run out of memory on the card."""
    borrowed: dict[str, tuple[int, Any]] = field(default_factory=dict)
    """What it took from the card's cache. Work that it has queued there may still be using it."""

    @property
    def device(self) -> Device:
        return self.resources.device

    @property
    def xp(self) -> Any:
        return importlib.import_module("cupy" if self.device == "gpu" else "numpy")

    @property
    def memory(self) -> int:
        return self.resources.shard_memory

    @property
    def device_memory(self) -> int:
        return self.resources.device_memory >> self.halvings

    @property
    def threads(self) -> int:
        return max(1, self.resources.cores // max(len(_busy_threads), 1))

    def use_idle_cores(self) -> None:
        blas.set_threads(self.threads)

    def read(self, array: Array, rows: slice = ALL) -> NDArray[Any]:
        if (held := _loaded.peek(array)) is not None:
            return held[rows]
        start, stop, _ = rows.indices(len(array))
        return assemble(array, max(stop - start, 0), self._blocks(array, start, stop))

    def take(self, array: Array, rows: NDArray[Any]) -> NDArray[Any]:
        if not len(rows):
            return self.read(array, slice(0, 0))
        if are_dense(rows):
            first = int(rows.min())
            span = self.read(array, slice(first, int(rows.max()) + 1))
            return span if is_whole(rows, len(span)) else span[rows - first]
        values, where = self.gather(array, rows)
        taken: NDArray[Any] = values[where]
        return taken

    def gather(self, array: Array, rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        if array.nbytes > (budget := self.resources.resident_memory):
            return _take_once(partial(_chunks.take, self.store, array), rows)
        load = partial(assemble, array, len(array), self._blocks(array, 0, len(array)))
        return _loaded.keep(array, array.nbytes, load, budget), rows

    def to_device(self, array: Array, rows: slice = ALL) -> Any:
        whole = self._on_card(array)
        return self.xp.asarray(self.read(array, rows)) if whole is None else whole[rows]

    def gather_to_device(self, array: Array, rows: NDArray[Any]) -> tuple[Any, Any]:
        if (values := self._on_card(array)) is None:
            values, rows = self.gather(array, rows)
            if self.device == "gpu":
                values, rows = _take_once(values.__getitem__, rows)
        return self.xp.asarray(values), self.xp.asarray(np.ascontiguousarray(rows))

    def keep[T](self, key: Any, nbytes: int, make: Callable[[], T]) -> T:
        budget = self.resources.kept_memory >> self.halvings
        if self.device == "cpu":
            return _kept["cpu"].keep(key, nbytes, make, budget)

        def make_for_all_streams() -> T:
            made = make()
            gpus.finish_queued()
            return made

        if (name := digest(key)) not in self.borrowed:
            if nbytes + sum(size for size, _ in self.borrowed.values()) > budget:
                return make()
            self.borrowed[name] = (
                nbytes,
                _kept["gpu"].keep(key, nbytes, make_for_all_streams, budget),
            )
        value: T = self.borrowed[name][1]
        return value

    def write(self, values: Any) -> Array:
        host = np.ascontiguousarray(to_host(values))
        if host.nbytes <= _INLINE_BYTES:
            part = Part(len(host), values=host.copy())
        else:
            part = Part(len(host), path=self.store.write_array(step_folder(self.step_key), host))
        return Array(host.shape, host.dtype.str, (part,))

    def discard(self, arrays: Iterable[Array]) -> None:
        for path in stored_paths(list(arrays)):
            if path.startswith(step_folder(self.step_key)):
                self.store.delete(path)

    def map[T, Item](self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        if (threads := self.threads) == 1:
            return [function(item) for item in items]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(function, items))

    def _on_card(self, array: Array) -> Any:
        """The whole array, unless it would leave no room for its panels or its index."""
        if self.device == "cpu" or array.nbytes > (self.resources.kept_memory >> self.halvings) / 3:
            return None
        blocks = self._blocks(array, 0, len(array))
        return self.keep(array, array.nbytes, lambda: assemble(array, len(array), blocks, self.xp))

    def _blocks(self, array: Array, start: int, stop: int) -> Iterator[NDArray[Any]]:
        is_large = array.nbytes > self.resources.resident_memory
        for part, rows in array.pieces(start, stop):
            if is_large:
                yield _chunks.read(self.store, array, part, rows)
            elif part.path is not None:
                yield self.store.read_array(part.path, rows)
            elif part.values is not None:
                yield part.values[rows]


def _take_once(
    take: Callable[[NDArray[Any]], NDArray[Any]], rows: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    distinct, where = np.unique(rows, return_inverse=True)
    return take(distinct), where.reshape(rows.shape).astype(rows.dtype)


@contextmanager
def serving() -> Iterator[None]:
    """Make this process ready for a run's shards, and free what they kept afterwards."""
    try:
        with blas.single_threaded():
            yield
    finally:
        _loaded.clear()
        _chunks.clear()
        parcels.opened.clear()
        _kept["cpu"].clear()
        _clear_card()


def _clear_card() -> None:
    if _kept["gpu"].clear():
        gpus.release()


def run_shard(shard: Shard, context: ShardContext, record: str | None) -> Report:
    """Run a shard, and commit its result as `record` so that it need not run again."""
    started, compiled = time.perf_counter(), compiling.compilations.count
    _busy_threads.add(threading.get_ident())
    blas.set_threads(1)
    try:
        _make_room(context)
        result = (_call_on_card if context.device == "gpu" else _call)(shard, context)
        if record is not None:
            context.store.save(record, {"result": result})
    except NotApplicable as reason:
        result = Skipped(reason.note)
    except Exception as error:
        result = Failure.of(error)
    finally:
        _busy_threads.discard(threading.get_ident())
        blas.set_threads(1)
    seconds, name = time.perf_counter() - started, f"{socket.gethostname()}:{os.getpid()}"
    return Report(result, seconds, name, compiling.compilations.count > compiled)


def _make_room(context: ShardContext) -> None:
    if (limit := context.resources.limit) is None or context.step_key in _last_step:
        return
    import psutil

    _last_step.append(context.step_key)
    if psutil.Process().memory_info().rss > _CROWDED * limit:
        _loaded.clear()
        _kept["cpu"].clear()


def _call(shard: Shard, context: ShardContext) -> Any:
    return shard.function(context, *shard.args, **shard.kwargs)


def _call_on_card(shard: Shard, context: ShardContext) -> Any:
    def attempt(halvings: int) -> Any:
        own = replace(context, halvings=halvings, borrowed={})
        with gpus.working():
            return _call(shard, own)

    for halvings in range(_MOST_HALVINGS):
        with suppress(MemoryError):
            return attempt(halvings)
        _clear_card()
    return attempt(_MOST_HALVINGS)


def call_step(context: Context, kind: Any, arguments: dict[str, Any]) -> Any:
    """The one shard of a step that is a plain function."""
    return kind.function(context, **arguments)
