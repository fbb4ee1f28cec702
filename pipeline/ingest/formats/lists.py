"""Columns that hold a whole vector in each cell: as a list, as its text, or as its bytes."""

import base64
import re
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.ingest.arrays import as_array, to_numpy
from embedgeom.schemas.errors import InputError

Form = Literal["reals", "integers", "bytes"]
Flat = tuple[NDArray[Any], NDArray[Any]]
"""The numbers of some cells, and how many each has."""

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType)
_SPARK_FIELDS = ["type", "size", "indices", "values"]
_FILE_STARTS = (b"\x93NUMPY", b"\x80\x04\x95", b"\x80\x05\x95")

# What Python, NumPy, PyTorch, R and PostgreSQL print around and between the numbers.
_WRAPPING = r",\s*(dtype|shape|device|grad_fn|requires_grad)=[^\]]*$|[A-Za-z][\w.]*\("
_PUNCTUATION = "[](){},;|"
_NUMBER = re.compile(r"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)|\.\.\.")
_BASE64 = re.compile(r"(?![0-9A-Fa-f]*$)([A-Za-z0-9+/]{4}){10,}[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2}")


def is_list(kind: pa.DataType) -> bool:
    return isinstance(_storage(kind), (*_LISTS, pa.LargeListViewType))


def is_bytes(kind: pa.DataType) -> bool:
    binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
    return bool(binary or pa.types.is_fixed_size_binary(kind))


def is_spark_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == _SPARK_FIELDS


def form_of(cells: pa.Array) -> Form | None:
    """How these cells hold vectors, if they may. Integers are more often tokens or a mask."""
    filled = cells.drop_null()
    if is_spark_vector(cells.type):
        return "reals"
    if is_list(cells.type):
        if not pa.types.is_integer(leaf := _leaf(cells.type)):
            return "reals" if pa.types.is_floating(leaf) or pa.types.is_decimal(leaf) else None
        is_quantised = leaf.bit_width == 8 and len(np.unique(_flattened(filled, None, "")[0])) > 2
        return "reals" if is_quantised else "integers"
    if not len(filled) or not (is_bytes(cells.type) or _is_text(cells.type)):
        return None
    first = filled[0].as_py()
    if isinstance(first, bytes) or _BASE64.fullmatch(first):
        sizes = pc.unique(pc.binary_length(filled)).to_pylist()
        return "bytes" if len(sizes) == 1 and sizes[0] >= 8 else None
    words = re.sub(f"{_WRAPPING}|[{re.escape(_PUNCTUATION)}]", " ", first).split()
    if len(words) < 2 or not all(map(_NUMBER.fullmatch, words)):
        return None
    if first.rstrip()[-1] in "])}":
        has_reals = pc.any(pc.match_substring_regex(filled, r"\d[.eE]")).as_py()
        return "reals" if has_reals else "integers"
    n_reals = sum(not word.lstrip("-+").isdigit() for word in words)
    return "reals" if len(words) > 2 and 2 * n_reals > len(words) else None


def widths(cells: pa.Array, dtype: str | None, where: str) -> NDArray[Any]:
    """How many numbers each filled cell holds."""
    if not len(filled := cells.drop_null()):
        raise InputError(f"{where} has no vector in its first {len(cells)} rows. Remove them.")
    if is_list(cells.type):
        shape = getattr(cells.type, "shape", None) or np.shape(filled[0].as_py())
        as_array(np.zeros((1, *(size or 1 for size in shape)), np.int8), f"A row of {where}")
    return _flattened(filled, dtype, where)[1]


def to_vectors(
    cells: pa.Array, width: int, dtype: str | None, where: str, first_row: int = 0
) -> NDArray[Any]:
    """An empty cell gives a row of NaN, to be reported or dropped like any other."""
    filled = np.asarray(cells.is_valid())
    values, sizes = _flattened(cells if filled.all() else cells.drop_null(), dtype, where)
    if (uneven := sizes != width).any():
        row = first_row + np.flatnonzero(filled)[uneven.argmax()]
        raise InputError(
            f"{where}, row {row} has {sizes[uneven][0]} values, and the first row {width}. "
            "Give each item one width."
        )
    vectors = values.reshape(-1, width)
    if filled.all():
        return vectors
    padded = np.full((len(cells), width), np.nan, np.result_type(vectors, np.float32))
    padded[filled] = vectors
    return padded


def to_numbers(values: pa.Array) -> NDArray[Any]:
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        values = values.cast(pa.float64())
    return np.asarray(values.to_numpy(zero_copy_only=False))


def _flattened(cells: pa.Array, dtype: str | None, where: str) -> Flat:
    if is_spark_vector(cells.type):
        return _from_spark(cells)
    if is_bytes(cells.type) or (_is_text(cells.type) and form_of(cells[:1]) == "bytes"):
        return _from_bytes(cells, dtype, where)
    values = _split(cells, where) if _is_text(cells.type) else cells
    ends = np.arange(len(cells) + 1)
    while is_list(values.type):
        values = getattr(values, "storage", values)
        ends = np.r_[0, np.cumsum(pc.list_value_length(values).fill_null(0), dtype=int)][ends]
        values = values.flatten()
    try:
        return to_numbers(values), np.diff(ends)
    except pa.ArrowInvalid as error:
        raise InputError(f"{where} holds more than lists of numbers ({error}).") from None


def _split(texts: pa.Array, where: str) -> pa.Array:
    faults = {
        r"\.\.\.": "was printed with `...` in place of most of its values",
        r"\]\s*,?\s*\[": "holds several vectors in one cell",
    }
    for pattern, fault in faults.items():
        if pc.any(pc.match_substring_regex(texts, pattern)).as_py():
            raise InputError(f"{where} {fault}. Save one whole vector a cell, as with .tolist().")
    if pc.any(pc.match_substring(texts, "(")).as_py():
        texts = pc.replace_substring_regex(texts, _WRAPPING, " ")
    for mark in _PUNCTUATION:
        texts = pc.replace_substring(texts, mark, " ")
    return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(texts))


def _from_bytes(cells: pa.Array, dtype: str | None, where: str) -> Flat:
    import ml_dtypes  # noqa: F401  Importing it teaches NumPy bfloat16.

    if dtype is None:
        raise InputError(
            f"{where} holds bytes, which may be vectors of any type. Say which, as in "
            'dtype = "float32". If the numbers beside it are the space, set key = "*".'
        )
    rows = [base64.b64decode(row) if isinstance(row, str) else row for row in cells.to_pylist()]
    sizes, odd = np.divmod(np.array([len(row) for row in rows], int), np.dtype(dtype).itemsize)
    if odd.any() or any(row.startswith(_FILE_STARTS) for row in rows[:1]):
        raise InputError(f"{where} does not hold bare {dtype} values. Save each with .tobytes().")
    return to_numpy(np.frombuffer(b"".join(rows), dtype)), sizes


def _from_spark(cells: pa.Array) -> Flat:
    """Each is dense, with only `values`, or sparse, with `size` and `indices` too."""
    _, size, indices, values = cells.flatten()
    counts = np.asarray(pc.list_value_length(values))
    sizes = np.asarray(pc.coalesce(size, pa.array(counts, size.type)))
    places = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    places[np.repeat(np.asarray(size.is_valid()), counts)] = indices.flatten()
    dense = np.zeros(sizes.sum())
    dense[places + np.repeat(np.cumsum(sizes) - sizes, counts)] = values.flatten()
    return dense, sizes


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _storage(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind)


def _leaf(kind: pa.DataType) -> pa.DataType:
    return _leaf(_storage(kind).value_type) if is_list(kind) else kind
