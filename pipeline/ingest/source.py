"""What every reader hands to the pipeline."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.ingest.names import listing

BLOCK_VALUES = 2**21


class Rows(Protocol):
    """A 2-D array of real numbers that is read a range of rows at a time, from any thread.

    Unless it is an `ArrayRows`, it pickles small, so that workers read the file themselves.
    """

    @property
    def shape(self) -> tuple[int, int]: ...

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """These rows in a NumPy dtype. Raises `InputError` if the file is damaged."""


@dataclass(frozen=True, eq=False)
class ArrayRows:
    """Rows that are already in memory."""

    values: NDArray[Any]

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self.values[start:stop]


@dataclass(frozen=True, eq=False)
class _Reordered:
    rows: Rows
    columns: Sequence[int]

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self.rows.read(start, stop).take(self.columns, axis=1)

    def only(self, start: int, stop: int) -> Rows:
        return _Reordered(only(self.rows, start, stop), self.columns)


def with_columns(rows: Rows, order: Sequence[int] | None) -> Rows:
    """The rows with their columns in this order, if one is given."""
    if order is None:
        return rows
    reordered = _Reordered(rows, order)
    return ArrayRows(reordered.read(0, rows.shape[0])) if isinstance(rows, ArrayRows) else reordered


class Certainty(IntEnum):
    FOUND = 1
    """The column merely has distinct values, so it may be a caption."""
    NAMED = 2
    """Its name or its place in the file says that it holds ids."""
    SET = 3
    """The space's `id` names it."""


@dataclass(frozen=True, eq=False)
class Items:
    """What is known about a source's rows, in row order."""

    ids: pa.Array | None = None
    """Distinct strings, as typed."""
    labels: pa.Array | None = None
    """Strings; null where an item has no label."""
    features: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    """The numeric columns; NaN where a cell is empty."""
    texts: Mapping[str, pa.Array] = field(default_factory=dict)
    """The columns of text other than the labels, as typed."""
    keys: Mapping[str, pa.Array] = field(default_factory=dict)
    """The columns that could tell rows apart: mostly distinct text or whole numbers, as text."""
    id_column: str = "item"
    certainty: Certainty = Certainty.NAMED
    """How `ids` came to be chosen among the `keys`."""
    label_column: str = "label"
    unread: tuple[str, ...] = ()
    """What may hold ids, but cannot be read."""

    @property
    def has_declared_ids(self) -> bool:
        return self.ids is not None and self.certainty > Certainty.FOUND


@dataclass(frozen=True, eq=False)
class Arranged:
    """A source's items in order of id."""

    order: NDArray[np.int32] | None
    """The source's row for each, or None if nothing orders them."""
    ids: Any
    """None, an Arrow array, or something on the workers that has its `take`."""
    label_names: pa.Array
    """The distinct labels, sorted."""
    label_codes: NDArray[np.int32] | None


def label_codes(labels: pa.Array, names: pa.Array) -> NDArray[np.int32]:
    """Each label's position in `names`, or -1."""
    return np.array(pc.index_in(labels, names).fill_null(-1), np.int32)


@dataclass(frozen=True, eq=False)
class ManyItems:
    """Items that workers have read."""

    arranged: Arranged
    load: Callable[[], Items]
    """Reads them all in this process, for the few uses that need them here."""


@dataclass(frozen=True, eq=False)
class Source:
    """A space as read. Similarities and triplets have already become distances.

    `rows` is, by kind:

    - vectors: n x width, not yet checked for NaN or zero rows;
    - distance: n x n, finite, symmetric, not negative, with a zero diagonal;
    - dissimilarity: the same, after adding a constant to values of which some were negative;
    - graph: one float64 row (source, target, length) an edge, naming nodes by their position in
      `items`. Each edge stands once, none is a loop, and lengths are positive (1 if not given).
    """

    kind: Literal["vectors", "distance", "dissimilarity", "graph"]
    origin: str
    """What messages call it: the path, with no credentials."""
    n_items: int
    rows: Rows
    items: Items
    block_hashes: tuple[str, ...] | None = None
    """`hash_block` of each of `row_blocks`, when the source vouches for them without a read."""
    decisions: tuple[str, ...] = ()
    """What was taken as the space, its ids and its labels, each in a few words."""
    passed_over: tuple[str, ...] = ()
    """The arrays and columns of its file that were not read."""
    dimensions: tuple[str, ...] | None = None
    """For vectors from a table: the names of its columns."""
    is_file: bool = False
    subjects: Mapping[str, "Source"] = field(default_factory=dict)
    """For a stack: each subject's rows, for the same items. `rows` is then the whole group's."""
    used_columns: Collection[str] = ()
    """The columns of its items that the study's settings name."""
    many: ManyItems | None = None
    """If set, `items` has only the first rows."""

    @property
    def all_items(self) -> Items:
        return self.items if self.many is None else self.many.load()

    @property
    def summary(self) -> str:
        used = {self.items.id_column, *self.used_columns}
        texts = (name for name in self.items.texts if name not in used)
        unused = [*self.passed_over, *texts]
        return "; ".join([*self.decisions, *([f"left out {listing(unused)}"] if unused else [])])


def only(rows: Rows, start: int, stop: int) -> Rows:
    """A reader for these rows, to send to a worker. One that lists files keeps just theirs."""
    narrowed: Rows = rows.only(start, stop) if hasattr(rows, "only") else rows
    return narrowed


def row_blocks(shape: tuple[int, int]) -> list[tuple[int, int]]:
    """The row ranges in which a source is hashed. They depend on nothing but its shape."""
    n_rows, width = shape
    size = max(1, BLOCK_VALUES // max(width, 1))
    return [(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def hash_block(block: NDArray[Any]) -> str:
    digest = hashlib.sha256(f"{block.dtype.str}{block.shape}".encode())
    digest.update(np.ascontiguousarray(block).data)
    return digest.hexdigest()[:32]
