"""The stored result of a neighbour search."""

import numpy as np

from embedgeom.jobs.kernels.search.exact import Lists
from embedgeom.jobs.steps import Context
from embedgeom.schemas.records import Array, Record


class Neighbors(Record):
    """Each row's nearest other rows, nearest first. There may be more columns than were asked."""

    distances: Array
    indices: Array
    fingerprints: Array | None = None

    @property
    def k(self) -> int:
        return self.indices.shape[1]

    def read(self, context: Context, rows: slice, k: int) -> Lists:
        distances, indices = context.read(self.distances, rows), context.read(self.indices, rows)
        return Lists(np.ascontiguousarray(distances[:, :k]), np.ascontiguousarray(indices[:, :k]))


def write_lists(context: Context, lists: Lists) -> Neighbors:
    return Neighbors(context.write(lists.distances), context.write(lists.indices))


def join_lists(blocks: list[Neighbors], fingerprints: Array | None = None) -> Neighbors:
    distances = Array.concatenate(block.distances for block in blocks)
    return Neighbors(distances, Array.concatenate(block.indices for block in blocks), fingerprints)
