"""Exact candidates on a GPU: a block of rows against every panel, with the lists on the card.

Each product is computed twice, once for each side. That costs a card less than storing and merging
partial lists would.
"""

from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.search import cuda as cuda
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor
from embedgeom.jobs.spaces import Prepared
from embedgeom.jobs.steps import Context, split
from embedgeom.schemas.records import digest

_LARGEST_PANEL = 2**15


def candidates(
    context: Context, space: Prepared, rows: Ints, k: int, fewest: int, precision: DTypeLike
) -> tuple[Ints, Floats]:
    """Each row's candidates, padded with -1, and its bound."""
    xp, scale, name = context.xp, unit_scale(space.magnitude), digest(space.values)
    values, where = context.gather_to_device(
        space.values, np.arange(0, space.n, space.n // 256 + 1)
    )
    centre = xp.asarray(to_host(values[where]).mean(axis=0, dtype=np.float64))

    is_surplus = _surplus_copies(context, space, k)

    # Half of the memory is for making a panel in float64, and half for a tile and its lists.
    making_bytes, half = 32 * (space.values.shape[1] + 8), context.device_memory // 2
    size = min(_LARGEST_PANEL, max(8, half // making_bytes // 8 * 8))
    tile_bytes = min(size, space.n) * np.promote_types(precision, np.float32).itemsize

    def make_panel(first: int) -> cuda.GpuPanel:
        block = context.to_device(space.values, slice(first, first + size))
        panel = cuda.make_panel(block, centre, scale, precision)
        return cuda.without(panel, is_surplus[first : first + size])

    def panel_at(first: int) -> cuda.GpuPanel:
        if precision is not np.float16:
            return make_panel(first)
        nbytes = min(size, space.n - first) * making_bytes // 16
        return context.keep([name, k, first, size], nbytes, partial(make_panel, first))

    found = []
    for part in split(len(rows), half // (tile_bytes + making_bytes + cuda.list_bytes(fewest))):
        values, where = context.gather_to_device(space.values, rows[part])
        queries = cuda.make_panel(values[where], centre, scale, precision)
        numbers = xp.asarray(rows[part], np.int32)
        lists = cuda.empty_candidates(xp, len(numbers), fewest)
        for first in range(0, space.n, size):
            cuda.scan(queries, numbers, panel_at(first), first, lists)
        found.append(cuda.unpack(queries, lists, scale))
    listed, bounds = map(np.concatenate, zip(*found, strict=True))
    return listed, bounds


def _surplus_copies(context: Context, space: Prepared, k: int) -> Tensor:
    """The rows with more than k copies before them, which ties keep out of every list."""

    def find() -> Tensor:
        is_surplus = np.zeros(space.n, bool)
        hashes = context.read(space.fingerprints) if space.fingerprints is not None else np.empty(0)
        in_order = np.sort(hashes)
        if len(places := np.flatnonzero(in_order[k + 1 :] == in_order[: -k - 1])):
            is_surplus[np.argsort(hashes, kind="stable")[places + k + 1]] = True
        return context.xp.asarray(is_surplus)

    return context.keep(["surplus", space.values, k], space.n, find)
