"""The store's format: small results as JSON records, which point to large ones in Zarr arrays."""

import base64
import dataclasses
import hashlib
import json
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from numpy.typing import NDArray

_CHUNK_BYTES = 2**22


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Record:
    """A frozen dataclass that the store can hold.

    Fields may be scalars, sequences, text-keyed mappings, small NumPy arrays and other records.
    Sequences come back as tuples. Nothing is ever unpickled from a store.
    """

    _types: ClassVar[dict[str, type["Record"]]] = {}
    _fields: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False)(cls))  # type: ignore[arg-type]
        cls._fields = tuple(field.name for field in fields)
        if Record._types.setdefault(cls.__name__, cls).__module__ != cls.__module__:
            raise TypeError(f"There is already a record type named {cls.__name__}.")


def chunk_rows(n_rows: int, row_bytes: int) -> int:
    """The rows in each Zarr chunk of a `Part`."""
    return math.ceil(n_rows / math.ceil(n_rows * row_bytes / _CHUNK_BYTES)) if n_rows else 1


class Part(Record):
    """Consecutive rows of an `Array`: a Zarr array in the store or, if few, the values."""

    n_rows: int
    path: str | None = None
    values: NDArray[Any] | None = None


class Array(Record):
    """A handle to an immutable stored array. A context reads and writes the values."""

    shape: tuple[int, ...]
    dtype: str
    parts: tuple[Part, ...]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return len(self) * self.row_bytes

    @cached_property
    def key(self) -> str:
        """Stands for it in a recipe, so that its parts are hashed once and not for each shard."""
        return digest([self.shape, self.dtype, self.parts])

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate((part.n_rows for part in self.parts), initial=0))

    @property
    def ranges(self) -> list[slice]:
        """Each part's rows. A read within one of these is the cheapest."""
        return [slice(start, stop) for start, stop in pairwise(self._starts)]

    def pieces(self, start: int, stop: int) -> Iterator[tuple[Part, slice]]:
        """The parts that hold these rows, each with its share of them, counted from its start."""
        for at in range(bisect_right(self._starts, start) - 1, len(self.parts)):
            first, end = self._starts[at : at + 2]
            if first >= stop:
                return
            if max(start, first) < min(stop, end):
                yield self.parts[at], slice(max(start, first) - first, min(stop, end) - first)

    @property
    def chunks(self) -> Iterator[slice]:
        """Each chunk's rows. They are read whole, and are small enough to stay in a cache."""
        for part in self.ranges:
            size = chunk_rows(part.stop - part.start, self.row_bytes)
            for start in range(part.start, part.stop, size):
                yield slice(start, min(start + size, part.stop))

    @classmethod
    def concatenate(cls, arrays: Iterable["Array"]) -> Self:
        """One array of all these arrays' rows. No values move."""
        pieces = list(arrays)
        parts = tuple(part for piece in pieces for part in piece.parts)
        return cls((sum(map(len, pieces)), *pieces[0].shape[1:]), pieces[0].dtype, parts)


class Damaged(Exception):
    """A stored array has a missing or corrupt chunk. The step that wrote it must run again."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"the stored array {self.path} has a missing or corrupt chunk"


def dumps(value: Any) -> bytes:
    return json.dumps(value, default=_encode, separators=(",", ":")).encode()


def loads(text: bytes) -> Any:
    return json.loads(text, object_hook=_decode)


def describe(value: Any) -> str:
    """Canonical text for a recipe. Arrays, and objects with a `key`, stand as their hashes."""
    return json.dumps(value, default=_summarise, sort_keys=True)


def digest(value: Any) -> str:
    return hashlib.sha256(describe(value).encode()).hexdigest()[:32]


def stored_paths(value: Any) -> Iterator[str]:
    """Every Zarr array that a result points to."""
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), Part):
            if value.path is not None:
                yield value.path
        elif isinstance(value, list | tuple):
            pending += reversed(value)
        elif isinstance(value, Record | dict):
            pending += reversed((value if isinstance(value, dict) else _fields_of(value)).values())


def _fields_of(record: Record) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record._fields}


def _encode(value: Any) -> Any:
    if isinstance(value, Record):
        return {"$record": type(value).__name__, **_fields_of(value)}
    if isinstance(value, np.ndarray):
        data = base64.b64encode(value.tobytes()).decode()
        return {"$array": value.dtype.str, "shape": value.shape, "data": data}
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"A {type(value).__name__} cannot be part of a record.")


def _decode(fields: dict[str, Any]) -> Any:
    fields = {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
    if "$record" in fields:
        return Record._types[fields.pop("$record")](**fields)
    if "$array" in fields:
        data = bytearray(base64.b64decode(fields["data"]))
        return np.frombuffer(data, fields["$array"]).reshape(fields["shape"])
    return fields


def _summarise(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        content = hashlib.sha256(np.ascontiguousarray(value).view(np.uint8).data).hexdigest()
        return f"{value.dtype.str}{value.shape}{content[:32]}"
    if isinstance(value, slice):
        return [value.start, value.stop]
    return value.key if hasattr(value, "key") else _encode(value)
