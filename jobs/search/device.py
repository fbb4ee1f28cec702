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
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.spaces import Prepared
from embedgeom.jobs.steps import Context, split
from embedgeom.schemas.records import digest

PRECISIONS = (np.float16, np.float64)
"""The second is for the rows that the first leaves unsure, as in very tight clusters."""

_LARGEST_PANEL = 2**15


def candidates(
    context: Context, space: Prepared, rows: Ints, fewest: int, precision: DTypeLike
) -> tuple[Ints, Floats]:
    """Each row's candidates, padded with -1, and its bound."""
    xp, scale, name = context.xp, unit_scale(space.magnitude), digest(space.values)
    values, where = context.gather_to_device(
        space.values, np.arange(0, space.n, space.n // 256 + 1)
    )
    centre = xp.asarray(to_host(values[where]).mean(axis=0, dtype=np.float64))

    # Half of the memory is for making a panel in float64, and half for a tile and its lists.
    making_bytes, half = 32 * (space.values.shape[1] + 8), context.device_memory // 2
    size = min(_LARGEST_PANEL, max(8, half // making_bytes // 8 * 8))
    tile_bytes = min(size, space.n) * np.promote_types(precision, np.float32).itemsize

    def make_panel(first: int) -> cuda.GpuPanel:
        block = context.to_device(space.values, slice(first, first + size))
        return cuda.make_panel(block, centre, scale, precision)

    def panel_at(first: int) -> cuda.GpuPanel:
        if precision is not np.float16:
            return make_panel(first)
        nbytes = min(size, space.n - first) * making_bytes // 16
        return context.keep([name, first, size], nbytes, partial(make_panel, first))

    found = []
    for part in split(len(rows), half // (tile_bytes + making_bytes + cuda.list_bytes(fewest))):
        values, where = context.gather_to_device(space.values, rows[part])
        queries = cuda.make_panel(values[where], centre, scale, precision)
        numbers = xp.asarray(rows[part], np.int32)
        lists = cuda.empty_candidates(xp, len(numbers), fewest)
        for first in range(0, space.n, size):
            cuda.scan(queries, numbers, panel_at(first), first, lists)
        found.append(cuda.unpack(queries, lists))
    listed, bounds = map(np.concatenate, zip(*found, strict=True))
    return listed, bounds
