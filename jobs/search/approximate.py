"""Approximate candidates, from an index that each worker builds once and keeps."""

from importlib.util import find_spec

import numpy as np

from embedgeom.jobs.kernels.search import index as kernels
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.spaces import Prepared
from embedgeom.jobs.steps import Context, split
from embedgeom.schemas.errors import InputError

_LIBRARIES = {
    "cpu": ("faiss", 'faiss: pip install ".[approximate]"'),
    "gpu": ("cuml", "cuML on GPU workers: pip install cuml-cu12, or cuml-cu13"),
}


def host_bytes(n_rows: int, width: int) -> int:
    """The memory of an index on the host, and of the rows that it is trained on."""
    return n_rows * (width + 8) + 8 * kernels.ROWS_A_CELL * kernels.cell_count(n_rows) * width


def candidates(
    context: Context, space: Prepared, block: slice, count: int, probes: int, seed: int
) -> Ints:
    """Up to `count` candidates for each row of the block, padded with -1."""
    library, advice = _LIBRARIES[context.device]
    if find_spec(library) is None:
        raise InputError(f'neighbors.method = "approximate" needs {advice}.')
    n, width = space.values.shape
    centre = context.read(space.values, slice(0, 256)).mean(axis=0, dtype=np.float64)
    blocks = split(n, min(context.memory, 2**26) // (32 * width))

    def centred(rows: slice) -> Floats:
        offsets = context.read(space.values, rows) - centre
        return np.asarray(offsets * unit_scale(space.magnitude), np.float32)

    def on_host() -> kernels.Index:
        size = min(n, kernels.ROWS_A_CELL * kernels.cell_count(n))
        is_sampled = np.random.default_rng(seed).permutation(n) < size
        sample = np.concatenate([centred(rows)[is_sampled[rows]] for rows in blocks])
        return kernels.HostIndex(sample, map(centred, blocks), probes, seed, context.threads)

    def on_card() -> kernels.Index:
        values = context.xp.empty((n, width), np.float32)
        for rows in blocks:
            values[rows] = context.xp.asarray(centred(rows))
        return kernels.CardIndex(values, probes)

    nbytes, build = (8 * n * width, on_card) if context.device == "gpu" else (n * width, on_host)
    index = context.keep(["index", space.values, probes, seed], nbytes, build)
    found = index.search(centred(block), min(count + 1, n), context.threads)
    return kernels.tidy(found, np.arange(block.start, block.stop), n)
