"""From candidates to exact lists, with a second search wherever rounding could hide a neighbour."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs.kernels.search import candidates as candidates
from embedgeom.jobs.kernels.search import cuda as cuda
from embedgeom.jobs.kernels.search import exact as exact
from embedgeom.jobs.kernels.search import tiles as tiles
from embedgeom.jobs.kernels.search.candidates import Candidates
from embedgeom.jobs.kernels.search.exact import Lists
from embedgeom.jobs.kernels.types import Ints
from embedgeom.jobs.search.fallback import search_again, search_clumps
from embedgeom.jobs.search.lists import Neighbors, write_lists
from embedgeom.jobs.spaces import Prepared
from embedgeom.jobs.steps import Context, split


def settle(context: Context, space: Prepared, rows: Ints, found: Candidates, k: int) -> Neighbors:
    """The exact lists of rows whose candidates have been found."""
    listed, bounds = candidates.unpack(candidates.pack(found))
    lists = exact.empty_lists(len(rows), k)
    unsure = rerank(context, space, rows, listed, bounds, lists)
    search_clumps(context, space, rows, unsure, lists)
    search_again(context, space, rows, unsure, np.ones(space.n, bool), lists)
    return write_lists(context, lists)


def rerank(
    context: Context,
    space: Prepared,
    rows: Ints,
    listed: Ints,
    bounds: NDArray[Any] | float,
    lists: Lists,
) -> NDArray[np.bool_]:
    """Put candidates in the lists by exact distance. Returns which rows may have missed some."""
    measure = cuda.rerank if context.device == "gpu" else exact.rerank
    scale = tiles.unit_scale(space.magnitude)
    wanted = np.column_stack([rows, np.where(listed < 0, rows[:, None], listed)])
    row_bytes = wanted.shape[1] * (space.values.row_bytes + 24)
    for lines in split(len(rows), min(context.memory, context.device_memory) // row_bytes):
        values, where = context.gather_to_device(space.values, wanted[lines])
        measure(values, where, listed[lines], scale, Lists(*(each[lines] for each in lists)))
        del values  # Or it would still be held while the next batch is gathered.
    return ~((lists.distances[:, -1] * scale) ** 2 < bounds)
