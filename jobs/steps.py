"""Steps: how a job says what to compute without knowing where it will run.

Calling a function decorated with `@step` computes nothing. It returns a `Step`, whose key hashes
the function, its version and its arguments. An argument that is a `Step`, or a list of them, names
parents, and the function is later called with their results in their place.

A plain function runs as one shard on a worker, and gets a `Context` first. A generator runs in
the calling process and gets a `Layout` first. It yields rounds of `Shard`s and receives their
results, so it must do little work itself. All results are records, scalars or sequences of those.
"""

import inspect
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Concatenate, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from embedgeom.schemas.records import Array, Record, describe, digest
from embedgeom.schemas.versions import plugin_versions

type Device = Literal["cpu", "gpu"]

ALL = slice(None)


class Context(Protocol):
    """What a shard may use on its worker."""

    @property
    def device(self) -> Device: ...

    @property
    def xp(self) -> Any:
        """The array namespace of the step's device: NumPy or, if it is `dense`, perhaps CuPy."""

    @property
    def memory(self) -> int:
        """Bytes that this shard's working arrays should stay within."""

    @property
    def device_memory(self) -> int:
        """The same for arrays of `xp`. A shard that fills its GPU is run again with half."""

    @property
    def threads(self) -> int:
        """How many of the host's cores this shard could use right now."""

    def use_idle_cores(self) -> None:
        """Before a large dense solve: let BLAS have `threads` cores, until another shard starts."""

    def read(self, array: Array, rows: slice = ALL) -> NDArray[Any]:
        """A range of rows, on the host. Other shards may share them: do not write to them."""

    def take(self, array: Array, rows: NDArray[Any]) -> NDArray[Any]:
        """`array[rows]`, on the host. Do not write to them either."""

    def gather(self, array: Array, rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Rows to visit often, as `values, where` with `values[where]` equal to `array[rows]`.

        An array that fits in memory is loaded once for all shards, and not copied. Otherwise the
        rows are copied, so ask for no more than `memory` allows.
        """

    def to_device(self, array: Array, rows: slice = ALL) -> Any:
        """`read`, as an array of `xp`. One that fits stays on the GPU for later shards."""

    def gather_to_device(self, array: Array, rows: NDArray[Any]) -> tuple[Any, Any]:
        """`gather`, as arrays of `xp`. One that fits stays on the GPU for later shards."""

    def keep[T](self, key: Any, nbytes: int, make: Callable[[], T]) -> T:
        """What `make` returns, kept on the device for this worker's later shards while it fits.

        `key` holds everything that the value depends on, as a shard's arguments would.
        """

    def write(self, values: Any) -> Array:
        """Store an array from either device."""

    def discard(self, arrays: Iterable[Array]) -> None:
        """Delete arrays that this step wrote, once a finished round has made them needless."""

    def map[T, Item](self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        """`function` of each item, on `threads` cores."""


class Shard:
    """One task for a worker: `function(context, *arguments)`, with a module-level function."""

    def __init__[**P](
        self, function: Callable[Concatenate[Context, P], Any], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        self.function: Callable[..., Any] = function
        self.args = args
        self.kwargs = kwargs

    @cached_property
    def key(self) -> str:
        return digest([self.function.__qualname__, self.args, self.kwargs])


type Rounds[T] = Generator[Sequence[Shard], list[Any], T]


def single_shard[**P, T](
    function: Callable[Concatenate[Context, P], T], *args: P.args, **kwargs: P.kwargs
) -> Rounds[T]:
    """A round of one shard: `result = yield from single_shard(function, ...)`."""
    results: list[T] = yield [Shard(function, *args, **kwargs)]
    return results[0]


def discard(context: Context, arrays: Sequence[Array]) -> None:
    """A shard, for a step whose many rounds would otherwise fill the store."""
    context.discard(arrays)


@dataclass(frozen=True)
class Layout:
    """What a generator may know of the workers. No result may depend on it."""

    memory: int
    """Bytes that one shard's working arrays should stay within."""
    slots: int
    """Shards that run at once."""
    chunk_rows: int | None = None
    """The user's choice of rows a shard."""
    earlier: Any = None
    """For a step declared `incremental`: its result for the last version of the same space."""
    device: Device = "cpu"
    kept_memory: int = 0
    """Bytes that `Context.keep` holds on each worker."""
    workers: int = 1
    """The processes that the slots are in. Shards in one process share its memory and cores."""

    def block_rows(self, rows: int, row_bytes: int = 1) -> int:
        """Rows a shard: the user's choice or `rows`, but fewer if they would not fit."""
        return max(1, min(self.chunk_rows or rows, self.memory // max(row_bytes, 1)))

    def blocks(self, n_rows: int, rows: int, row_bytes: int = 1) -> list[slice]:
        count = -(-n_rows // self.block_rows(rows, row_bytes))
        if count > self.slots:  # So that no slot idles through the last wave.
            count = min(count + -count % self.slots, n_rows)
        return _even_ranges(n_rows, count)

    def blocks_of(self, array: Array, row_bytes: int) -> list[slice]:
        """Ranges for one pass over a stored array, each within one of its parts."""
        size = self.block_rows(len(array), row_bytes)
        return [rows for part in array.ranges for rows in split_range(part, size)]


def split(n_rows: int, size: int) -> list[slice]:
    """The fewest even ranges of at most `size` rows. No rows make one empty range."""
    return _even_ranges(n_rows, -(-n_rows // max(size, 1)))


def split_range(rows: slice, size: int) -> list[slice]:
    """As `split`, for rows that need not start at 0."""
    parts = split(rows.stop - rows.start, size)
    return [slice(rows.start + part.start, rows.start + part.stop) for part in parts]


def row_numbers(block: slice) -> NDArray[np.int32]:
    return np.arange(block.start, block.stop, dtype=np.int32)


def positions_within(rows: NDArray[Any], block: slice) -> slice:
    """Where a block's rows stand among these sorted row numbers."""
    # Bounds of another type would make NumPy convert all the rows.
    return slice(*np.searchsorted(rows, np.array([block.start, block.stop], rows.dtype)).tolist())


def overlap(a: slice, b: slice) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def _even_ranges(n_rows: int, count: int) -> list[slice]:
    count = max(count, 1)
    return [slice(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]


class Note(Record):
    """Something that limits a result. It becomes a row of `notes`."""

    code: str
    message: str


class NotApplicable(Exception):
    """Raised while planning or running: the job leaves nulls and a note, as do its dependents."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.note = Note(code, message)


@dataclass(frozen=True)
class StepKind:
    """A function that `@step` has turned into a maker of steps."""

    function: Callable[..., Any]
    job: str
    version: int
    capacity: str | None
    incremental: bool
    dense: bool

    @cached_property
    def name(self) -> str:
        return f"{self.job}.{self.function.__name__.lstrip('_')}"

    @cached_property
    def full_version(self) -> str:
        """A plug-in's includes its package's, since an upgrade may change any of its code."""
        module = self.function.__module__
        packages = {} if module.startswith("embedgeom.") else plugin_versions(module)
        return ", ".join([str(self.version), *map(" ".join, packages.items())])

    @cached_property
    def _signature(self) -> inspect.Signature:
        signature = inspect.signature(self.function)
        return signature.replace(parameters=list(signature.parameters.values())[1:])

    def __call__(self, *args: Any, **kwargs: Any) -> "Step":
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return Step(self, bound.arguments)

    def __reduce__(self) -> str:
        # The decorator took the function's name, so workers find the function through this object.
        return self.function.__qualname__

    def __post_init__(self) -> None:
        object.__setattr__(self, "__module__", self.function.__module__)
        object.__setattr__(self, "__doc__", self.function.__doc__)


def step(
    job: str,
    *,
    version: int,
    capacity: str | None = None,
    incremental: bool = False,
    dense: bool = False,
) -> Callable[[Callable[..., Any]], StepKind]:
    """Declare a step of `job`. Raise `version` whenever its result changes.

    `capacity` names an integer argument, such as a search's k, for which a result serves any
    smaller value too. It stays out of the key, and the step runs once, at the largest value asked.

    A `dense` step works on arrays of `Context.xp`. It gets a GPU if its `costing` repays one.
    """
    return lambda function: StepKind(function, job, version, capacity, incremental, dense)


@dataclass(frozen=True, eq=False)
class Step:
    kind: StepKind
    arguments: Mapping[str, Any]
    space: str | None = None
    """For a step with no parents: the space that it reads."""
    memory: int = 0
    flops: float = 0.0

    def costing(self, *, memory: float = 0, flops: float = 0) -> Self:
        """This step, with estimates for `plan` and for refusing what cannot fit.

        `memory` is the bytes that its largest shard needs however the work is split. `flops` is
        its time, counted in the float64 matrix-product operations that would take as long.
        """
        return replace(self, memory=int(memory), flops=flops)

    @cached_property
    def parents(self) -> list["Step"]:
        values = [v if isinstance(v, list) else [v] for v in self.arguments.values()]
        return [value for listed in values for value in listed if isinstance(value, Step)]

    def resolve(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments, with each parent replaced by its result."""

        def resolved(value: Any) -> Any:
            if isinstance(value, list):
                return [resolved(each) for each in value]
            return results[value.key] if isinstance(value, Step) else value

        return {name: resolved(value) for name, value in self.arguments.items()}

    @cached_property
    def spaces(self) -> tuple[str, ...]:
        own = [] if self.space is None else [self.space]
        return tuple(dict.fromkeys(own + [s for parent in self.parents for s in parent.spaces]))

    @property
    def capacity(self) -> int:
        return 0 if self.kind.capacity is None else int(self.arguments[self.kind.capacity])

    @cached_property
    def recipe(self) -> dict[str, str]:
        arguments = {
            name: describe(value)
            for name, value in self.arguments.items()
            if name != self.kind.capacity
        }
        return {"step": self.kind.name, "version": self.kind.full_version, **arguments}

    @cached_property
    def key(self) -> str:
        return digest(self.recipe)
