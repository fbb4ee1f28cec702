"""N-dimensional arrays, in memory or on disk, as rows of real numbers."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.ingest.contents import Array, Bundle, NoRows, Request, Sliceable
from embedgeom.ingest.limits import check_dense_size
from embedgeom.ingest.source import ArrayRows
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import reading

SAVE_AGAIN = (
    "Load it where you trust it, and save it again with "
    "numpy.save(path, numpy.stack(vectors).astype('float32'))."
)


@dataclass(frozen=True)
class Reopened:
    """An array whose file is open only during a read, so that it pickles and maps nothing."""

    opened: Callable[[], AbstractContextManager[Any]]
    shape: tuple[int, ...]
    dtype: Any
    streams: bool = True
    """False if any read costs as much as reading it all."""

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        with self.opened() as array:
            return np.array(to_numpy(array[slice(*rows.indices(self.shape[0])[:2])]))


@dataclass(frozen=True, eq=False)
class SlicedRows:
    array: Sliceable
    shape: tuple[int, int]
    origin: str

    def read(self, start: int, stop: int) -> NDArray[Any]:
        with reading(self.origin):
            return to_numpy(self.array[start:stop]).reshape(-1, self.shape[1])


@dataclass(frozen=True, eq=False)
class Sparse:
    """A matrix in compressed rows, which become dense as they are read."""

    data: Sliceable
    indices: Sliceable
    starts: NDArray[Any]
    shape: tuple[int, int]

    @classmethod
    def of(cls, matrix: Any) -> "Sparse":
        """From any of SciPy's kinds."""
        rows = matrix.reshape(matrix.shape[0], -1).tocsr()
        return cls(rows.data, rows.indices, rows.indptr, rows.shape)

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        check_dense_size(self.shape)
        return np.asarray(self.compressed(rows).toarray())

    def compressed(self, rows: slice = slice(None)) -> Any:
        from scipy.sparse import csr_array

        start, stop, _ = rows.indices(self.shape[0])
        starts = self.starts[start : stop + 1]
        entries = slice(int(starts[0]), int(starts[-1]))
        arrays = self.data[entries], self.indices[entries], starts - starts[0]
        matrix = csr_array(arrays, (stop - start, self.shape[1]))
        matrix.check_format()  # SciPy itself would write wherever a damaged index points.
        return matrix


def sparse_in(array: Array) -> Sparse | None:
    inner = getattr(array.rows, "array", None)
    return inner if isinstance(inner, Sparse) else None


def to_numpy(values: Any) -> NDArray[Any]:
    """`values` in one of NumPy's own types, in this machine's byte order."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        values = (tensor.float() if _is_short_float(tensor.dtype) else tensor).numpy()
    array = np.asarray(values)
    if _is_short_float(array.dtype):
        return array.astype(np.float32)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _is_short_float(dtype: Any) -> bool:
    return "bfloat16" in str(dtype) or "float8" in str(dtype)


def is_real(array: Sliceable) -> bool:
    return _is_short_float(array.dtype) or np.dtype(array.dtype).kind in "biuf"


def as_contents(array: Sliceable, request: Request) -> Array | Bundle:
    """For a source of one array. What may be a stack keeps its axes."""
    is_stack = request.may_be_stack and len(array.shape) > 2
    return Bundle({"": array}) if is_stack else as_array(array, request.origin)


def as_array(array: Sliceable, origin: str) -> Array:
    """Axes of length 1 after the first are dropped; one axis alone is a column."""
    if not is_real(array):
        raise InputError(f"{origin} holds {array.dtype} values, not real numbers. {SAVE_AGAIN}")
    shape = tuple(array.shape)
    if not shape or 0 in shape:
        raise NoRows(f"{origin} has shape {shape}, so it has no rows of numbers to read.")
    if sum(size > 1 for size in shape[1:]) > 1:
        raise InputError(
            f"{origin} has shape {shape}, but a space has one row an item. Average over the "
            "extra axis (tokens, frames or subjects), or pick one entry of it, and save that. "
            'For a stack of subjects, set kind = "distance" or, if they are vectors, stack = true.'
        )
    table_shape = shape[0], math.prod(shape[1:])
    if isinstance(array, Reopened) and not array.streams:
        array = array[:]
    if isinstance(array, np.ndarray):
        return Array(ArrayRows(to_numpy(array).reshape(table_shape)))
    return Array(SlicedRows(array, table_shape, origin))
