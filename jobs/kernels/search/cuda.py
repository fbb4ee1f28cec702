"""The twin of the candidate search and of its re-ranking, for CuPy arrays.

Rows are rounded to a low precision, and a pair's score is a lower bound on the squared distance
between the rounded rows. Rounding moves a row by a known share of its length, so the triangle
inequality turns a list's bound into one on true distances. As on the host, a row whose k-th exact
distance is under its bound has missed nothing.
"""

import math
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from embedgeom.jobs.kernels.arrays import namespace, to_host
from embedgeom.jobs.kernels.search.exact import Lists
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor

SOURCE = files("embedgeom.jobs.kernels.search").joinpath("cuda.cu")
KERNELS = ("offer<float>", "offer<double>", "rerank<float>", "rerank<double>")

_THREADS = 256
_UNROLL = 4

# Centred values are under 2 in size. This lifts them to the top of float16's range.
_GAIN = 2.0**13

_SMALLEST_SINGLE = float(np.finfo(np.float32).smallest_normal)


class GpuPanel(NamedTuple):
    values: Tensor
    floors: Tensor
    """Squared lengths, less the row's share of a product's rounding error."""


class GpuCandidates(NamedTuple):
    """Unordered lists. Keys and bounds are the bits of float32 scores."""

    keys: Tensor
    rows: Tensor
    counts: Tensor
    bounds: Tensor
    fewest: int
    most: int


def list_bytes(fewest: int) -> int:
    """The memory that one row's list takes."""
    return 8 * _sizes(fewest)[1]


def _sizes(fewest: int) -> tuple[int, int]:
    most = fewest + fewest // 4
    return most, 2 * most + _UNROLL * _THREADS


def empty_candidates(xp: Any, n_rows: int, fewest: int) -> GpuCandidates:
    most, capacity = _sizes(fewest)
    return GpuCandidates(
        xp.empty((n_rows, capacity), np.int32),
        xp.empty((n_rows, capacity), np.int32),
        xp.zeros(n_rows, np.int32),
        xp.full(n_rows, np.inf, np.float32).view(np.int32),
        fewest,
        most,
    )


def make_panel(values: Tensor, centre: Tensor, scale: float, precision: DTypeLike) -> GpuPanel:
    """Rows about a float64 centre, rounded to float16 or kept in float64."""
    xp, (n_rows, width) = namespace(values), values.shape
    # Tensor cores are at their fastest on rows of whole 16-byte words.
    rounded = xp.zeros((n_rows, -(-width // 8) * 8), precision)
    rounded[:, :width] = (values - centre) * scale * _GAIN
    sums = np.promote_types(precision, np.float32)
    # Four times the host's allowance: tensor cores truncate their sums, several terms at a time.
    error = 2 * (width + 16) * float(np.finfo(sums).eps)
    squares = (rounded.astype(np.float64) ** 2).sum(axis=1)
    return GpuPanel(rounded, (squares * (1 - error)).astype(sums))


def without(panel: GpuPanel, is_left_out: Tensor) -> GpuPanel:
    """The panel, with some rows that no list will take."""
    return panel._replace(floors=namespace(is_left_out).where(is_left_out, np.inf, panel.floors))


def scan(
    queries: GpuPanel, rows: Tensor, panel: GpuPanel, first_row: int, lists: GpuCandidates
) -> None:
    """Offer a panel of consecutive rows to the lists of the queries, whose numbers are `rows`."""
    tile = _products(queries.values, panel.values)
    inputs = (tile, queries.floors, panel.floors, rows, first_row, tile.shape[1])
    _launch("offer", len(rows), *inputs, *lists[:4], lists.keys.shape[1], *lists[4:])


def unpack(queries: GpuPanel, lists: GpuCandidates, scale: float) -> tuple[Ints, Floats]:
    """Each row's candidates, padded with -1, and a squared distance that no other row is under."""
    xp = namespace(lists.rows)
    is_listed = xp.arange(lists.most) < lists.counts[:, None]
    listed = to_host(xp.where(is_listed, lists.rows[:, : lists.most], np.int32(-1)))

    # With a row a, any other at distance d has a length of at most |a| + d.
    limits = np.finfo(queries.values.dtype)
    share = 0.51 * float(limits.eps) + 1e-15
    # CuPy flushes subnormal float32 numbers to zero: both the rows' values and the scores.
    lost = float(limits.smallest_subnormal) + _SMALLEST_SINGLE * scale * _GAIN
    underflow = 2 * math.sqrt(queries.values.shape[1]) * lost + 10 * math.sqrt(_SMALLEST_SINGLE)
    lengths = np.sqrt(to_host((queries.values.astype(np.float64) ** 2).sum(axis=1)))
    reach = np.sqrt(to_host(lists.bounds).view(np.float32), dtype=np.float64) * (1 - 1e-6)
    reach = np.maximum(reach - 2 * share * lengths - underflow, 0) / (1 + share)
    return listed, (reach / _GAIN) ** 2


def rerank(values: Tensor, where: Tensor, candidates: Ints, scale: float, lists: Lists) -> None:
    """Fill empty lists on the host, as `exact.rerank` does."""
    xp = namespace(values)
    distances, indices = map(xp.asarray, lists)
    inputs = (values, values.shape[1], where.astype(np.int32), xp.asarray(candidates, np.int32))
    outputs = (xp.empty(candidates.shape), distances, indices, indices.shape[1])
    _launch("rerank", len(candidates), *inputs, candidates.shape[1], scale, *outputs)
    lists.distances[:], lists.indices[:] = to_host(distances), to_host(indices)


def _products(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`. For float16, `matmul` would round the sums to float16 too."""
    if a.dtype != np.float16:
        return a @ b.T
    xp, width = namespace(a), a.shape[1]
    cublas, half, single = xp.cuda.cublas, xp.cuda.runtime.CUDA_R_16F, xp.cuda.runtime.CUDA_R_32F
    tile = xp.empty((len(a), len(b)), np.float32)
    one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
    # cuBLAS reads by columns, so it is asked for the transpose.
    cublas.gemmEx(
        *(xp.cuda.get_cublas_handle(), cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N),
        *(len(b), len(a), width),
        *(one.ctypes.data, b.data.ptr, half, width, a.data.ptr, half, width),
        *(zero.ctypes.data, tile.data.ptr, single, len(b)),
        *(cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT),
    )
    return tile


def _launch(name: str, n_blocks: int, reals: Tensor, *arguments: Any) -> None:
    """Run a kernel at the precision of its first argument."""
    xp = namespace(reals)
    real = {"float32": "float", "float64": "double"}[reals.dtype.name]
    typed = [np.int32(each) if isinstance(each, int) else each for each in arguments]
    kernel = _module(xp).get_function(f"{name}<{real}>")
    kernel((n_blocks,), (_THREADS,), (xp.ascontiguousarray(reals), *typed))


@cache
def _module(xp: Any) -> Any:
    return xp.RawModule(code=SOURCE.read_text(), name_expressions=KERNELS)
