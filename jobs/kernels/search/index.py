"""Approximate candidates from an inverted file: faiss on the host, and cuML on a card.

Both take centred float32 rows, and only say where to look. Their distances are never used.
"""

import math
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor

ROWS_A_CELL = 40
"""Rows that k-means needs to place one cell."""


class Index(Protocol):
    def search(self, queries: Floats, count: int, threads: int) -> Ints:
        """About the `count` nearest rows of each query. Any other number marks an empty place."""


def cell_count(n_rows: int) -> int:
    return max(1, min(round(4 * math.sqrt(n_rows)), n_rows // ROWS_A_CELL))


class HostIndex:
    """It holds one byte a value."""

    def __init__(
        self, sample: Floats, blocks: Iterable[Floats], probes: int, seed: int, threads: int
    ) -> None:
        import faiss

        faiss.omp_set_num_threads(threads)
        cells = max(1, len(sample) // ROWS_A_CELL)
        self._index = faiss.index_factory(sample.shape[1], f"IVF{cells},SQ8")
        inverted_file = faiss.extract_index_ivf(self._index)
        inverted_file.nprobe, inverted_file.cp.seed = probes, seed % 2**31
        self._index.train(sample)
        for block in blocks:
            self._index.add(block)

    def search(self, queries: Floats, count: int, threads: int) -> Ints:
        import faiss

        faiss.omp_set_num_threads(threads)
        rows: Ints = self._index.search(queries, count)[1]
        return rows


class CardIndex:
    """It holds eight bytes a value: the rows, and a copy sorted into cells."""

    def __init__(self, rows: Tensor, probes: int) -> None:
        from cuml.neighbors import NearestNeighbors

        cells = cell_count(len(rows))
        options = {"nlist": cells, "nprobe": min(probes, cells)}
        model = NearestNeighbors(algorithm="ivfflat", algo_params=options, output_type="cupy")
        self._index = model.fit(rows)

    def search(self, queries: Floats, count: int, threads: int) -> Ints:
        return to_host(self._index.kneighbors(queries, count, return_distance=False))


def tidy(found: Ints, rows: Ints, n_rows: int) -> Ints:
    """Each row's distinct candidates other than itself, and then -1s."""
    found = np.where((found < 0) | (found >= n_rows) | (found == rows[:, None]), -1, found)
    found.sort(axis=1)
    found[:, 1:][found[:, 1:] == found[:, :-1]] = -1
    return -np.sort(-found, axis=1).astype(np.int32)
