"""A space's own distances, from vectors or a matrix alike, read a tile at a time."""

from typing import Any, NamedTuple

import numpy as np

from embedgeom.jobs import moments
from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.search.tiles import unit_scale
from embedgeom.jobs.kernels.stats import distance_sums as kernels
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor
from embedgeom.jobs.moments import Frame
from embedgeom.jobs.spaces import Prepared, Space
from embedgeom.jobs.steps import ALL, Context, Step, split, step
from embedgeom.schemas.records import Array, Record

# Two tiles of this many cells stay in a core's cache.
_TILE_CELLS = 2**17


class ScaledMatrix(Record):
    """Distances as `values * scale`, which is near 1."""

    values: Array
    scale: float


Source = Frame | ScaledMatrix


def source(space: Space) -> Step:
    """The step whose result is the `Source` of a space's distances."""
    if space.kind == "vectors":
        return moments.frame_in_own_columns(space, centred=True)
    return _matrix(space.rows)


def gram(space: Space) -> Step:
    """`moments.gram`, or the inner products that would give a matrix's distances."""
    return moments.gram(space) if space.kind == "vectors" else _gram(source(space))


def flops(n_sources: int, *spaces: Space) -> float:
    return sum(n_sources * space.n * (2 * (space.width or 0) + 100) for space in spaces)


def row_bytes(*sources: Source) -> int:
    """What `DistanceRows` holds for each unit."""
    return sum(32 * each.values.shape[1] + 1024 for each in sources)


@step("distances", version=1)
def _matrix(context: Context, space: Prepared) -> ScaledMatrix:
    largest = np.abs(context.read(space.values, slice(0, 1))).max()
    return ScaledMatrix(space.values, unit_scale(float(largest)))


@step("distances", version=1, dense=True)
def _gram(context: Context, matrix: ScaledMatrix) -> Array:
    return context.write(kernels.double_centred(table(context, matrix) ** 2) / -2)


class DistanceRows:
    """The distances from some units to all, times the source's `scale`, on the device."""

    def __init__(self, context: Context, source: Source, units: Ints) -> None:
        self._context, self._source = context, source
        if isinstance(source, Frame):
            self._rows = source.read(context, units)
            self._lengths = (self._rows * self._rows).sum(axis=1)
        else:
            rows = context.xp.asarray(context.take(source.values, units))
            self._rows = rows.astype(float, copy=False) * source.scale

    def to(self, columns: slice) -> Tensor:
        if isinstance(self._source, ScaledMatrix):
            return self._context.xp.ascontiguousarray(self._rows[:, columns])
        tile = next(self._source.tiles(self._context, columns, self._source.n))
        return kernels.euclidean(self._rows, self._lengths, *tile)

    def tie_range(self, partners: Ints) -> Floats:
        """What counts as equal to each unit's distance to its partner."""
        if isinstance(self._source, ScaledMatrix):
            distances = to_host(self._rows[np.arange(len(partners)), partners])
            return kernels.tie_range(distances, np.zeros(len(partners)))
        offsets = self._source.read(self._context, partners) - self._rows
        distances = np.sqrt(to_host((offsets * offsets).sum(axis=1)))
        return kernels.tie_range(distances, to_host(self._lengths))


def table(context: Context, source: Source) -> Floats:
    """All the distances, times the source's `scale`, on the host."""
    return to_host(DistanceRows(context, source, np.arange(len(source.values))).to(ALL))


class Sums(NamedTuple):
    of_rows: Floats
    """Each source's row of `distance_sums`."""
    of_columns: Floats
    """For each group of sources, the mean `products` of its columns' means."""
    ranks: Floats
    """For each source, the rank of its partner in a, and of its partner in b."""


def sum_rows(
    context: Context,
    a: Source,
    b: Source,
    units: Ints,
    *,
    partners: tuple[Ints, Ints] | None = None,
    group_size: int = 0,
    squared: bool = False,
) -> Sums:
    """One pass over the distances from these units, or over their squares."""
    xp, n, m = context.xp, len(a.values), len(units)
    both = DistanceRows(context, a, units), DistanceRows(context, b, units)
    ranges = np.zeros((4, m))
    if partners is not None:
        ranges = np.vstack([rows.tie_range(to) for rows, to in zip(both, partners, strict=True)])
    limits, sums = xp.asarray(ranges), xp.zeros((m, kernels.N_SUMS))
    of_columns: Any = xp.zeros((group_size and m // group_size, 3))
    size = context.device_memory // (
        64 * m + row_bytes(*(x for x in (a, b) if isinstance(x, Frame)))
    )
    for columns in split(n, size if context.device == "gpu" else max(_TILE_CELLS // m, 64)):
        tiles = [rows.to(columns) ** 2 if squared else rows.to(columns) for rows in both]
        kernels.add_sums(tiles[0], tiles[1], limits, sums)
        if group_size:
            means = (tile.reshape(len(of_columns), group_size, -1).mean(axis=1) for tile in tiles)
            of_columns += kernels.products(*means).sum(axis=1)
    return Sums(to_host(sums), to_host(of_columns) / n, kernels.ranks(to_host(sums), ranges))
