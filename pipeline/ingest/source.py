"""What every reader hands to the pipeline."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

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
class Items:
    """What is known about a source's rows, in row order."""

    ids: pa.Array | None = None
    """Distinct strings, as typed."""
    labels: pa.Array | None = None
    """Strings; null where an item has no label."""
    features: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    """The numeric columns; NaN where a cell is empty."""


@dataclass(frozen=True, eq=False)
class Source:
    """A space as read. Similarities and triplets have already become distances.

    `rows` is, by kind:

    - vectors: n x width, not yet checked for NaN or zero rows;
    - distance: n x n, finite, symmetric, not negative, with a zero diagonal;
    - graph: one float64 row (source, target, length) an edge, naming nodes by their position in
      `items`. Each edge stands once, none is a loop, and lengths are positive (1 if not given).
    """

    kind: Literal["vectors", "distance", "graph"]
    origin: str
    """What messages call it: the path, with no credentials."""
    n_items: int
    rows: Rows
    items: Items
    block_hashes: tuple[str, ...] | None = None
    """`hash_block` of each of `row_blocks`, when the source vouches for them without a read."""


def row_blocks(shape: tuple[int, int]) -> list[tuple[int, int]]:
    """The row ranges in which a source is hashed. They depend on nothing but its shape."""
    n_rows, width = shape
    size = max(1, BLOCK_VALUES // max(width, 1))
    return [(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def hash_block(block: NDArray[Any]) -> str:
    digest = hashlib.sha256(f"{block.dtype.str}{block.shape}".encode())
    digest.update(np.ascontiguousarray(block).data)
    return digest.hexdigest()[:32]
