"""Sums over two tables of distances from source units to all units, a tile at a time."""

import math

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, on_host
from embedgeom.jobs.kernels.compiled import vector_kernel
from embedgeom.jobs.kernels.types import Floats, Tensor

# A squared distance from inner products is known to this share of its ends' squared lengths.
_ROUNDING = 1e-13

N_SUMS = 9
MEANS, PRODUCTS, COUNTS = slice(0, 2), slice(2, 5), slice(5, N_SUMS)
"""A source's sums: of a and b; of ab, aa and bb; of a under and up to its `tie_range`, then b."""


def euclidean(sources: Tensor, own: Tensor, columns: Tensor, others: Tensor) -> Tensor:
    """The distances between centred rows, given their squared lengths. Equal rows are 0 apart."""
    tile = sources @ columns.T
    if on_host(tile):
        _products_to_distances(tile, own, others)
        return tile
    xp, lengths = namespace(tile), own[:, None] + others
    tile *= -2
    tile += lengths
    tile *= tile > _ROUNDING * lengths
    return xp.sqrt(tile, out=tile)


@vector_kernel
def _products_to_distances(tile: Floats, own: Floats, others: Floats) -> None:
    for i in range(len(tile)):
        for j in range(tile.shape[1]):
            lengths = own[i] + others[j]
            square = lengths - 2 * tile[i, j]
            tile[i, j] = math.sqrt(square if square > _ROUNDING * lengths else 0.0)


def tie_range(distances: Floats, own: Floats) -> Floats:
    """The least and the most that `euclidean` may give for each of these distances."""
    slack = 3 * _ROUNDING * (own + distances**2)
    return np.sqrt(np.maximum([distances**2 - slack, distances**2 + slack], 0))


def add_sums(a: Tensor, b: Tensor, ranges: Tensor, sums: Tensor) -> None:
    """Add two tiles to their sources' `sums`. `ranges` is the `tie_range` in a, above that in b."""
    if on_host(a):
        _add_in_one_pass(a, b, ranges, sums)
        return
    xp = namespace(a)
    low_a, high_a, low_b, high_b = (ranges[at, :, None] for at in range(4))
    parts = [a.sum(axis=1), b.sum(axis=1)]
    parts += [(x * y).sum(axis=1) for x, y in ((a, b), (a, a), (b, b))]
    parts += [each.sum(axis=1) for each in (a < low_a, a <= high_a, b < low_b, b <= high_b)]
    sums += xp.stack([each.astype(float) for each in parts], axis=1)


@vector_kernel
def _add_in_one_pass(a: Floats, b: Floats, ranges: Floats, sums: Floats) -> None:
    for i in range(len(a)):
        low_a, high_a, low_b, high_b = ranges[0, i], ranges[1, i], ranges[2, i], ranges[3, i]
        sum_a = sum_b = ab = aa = bb = 0.0
        under_a = up_to_a = under_b = up_to_b = 0
        for j in range(a.shape[1]):
            x, y = a[i, j], b[i, j]
            sum_a += x
            sum_b += y
            ab += x * y
            aa += x * x
            bb += y * y
            under_a += x < low_a
            up_to_a += x <= high_a
            under_b += y < low_b
            up_to_b += y <= high_b
        for at, total in enumerate((sum_a, sum_b, ab, aa, bb)):
            sums[i, at] += total
        for at, count in enumerate((under_a, up_to_a, under_b, up_to_b)):
            sums[i, 5 + at] += count


def ranks(sums: Floats, ranges: Floats) -> Floats:
    """For each source, the rank from 1 of one distance in a and one in b. Ties share a mean rank.

    The source's distance of 0 to itself is left out.
    """
    counts = sums[:, COUNTS]
    found: Floats = (counts[:, ::2] - (ranges[::2].T > 0) + counts[:, 1::2]) / 2
    return found


def products(a: Tensor, b: Tensor) -> Tensor:
    """ab, aa and bb, along a new last axis."""
    return namespace(a).stack([a * b, a * a, b * b], axis=-1)


def centred_products(sums: Floats, n: int, of_columns: Floats | None = None) -> Floats:
    """The means of ab, aa and bb once the sources' tables are centred along both axes.

    `of_columns` is the mean `products` of the columns' means. If every unit is a source, they
    equal those of the rows'.
    """
    means = sums[:, MEANS] / n
    of_rows = products(*means.T).mean(axis=0)
    centred: Floats = sums[:, PRODUCTS].mean(axis=0) / n - of_rows + products(*means.mean(axis=0))
    centred -= of_rows if of_columns is None else of_columns
    return centred


def double_centred(table: Floats) -> Floats:
    """Of a symmetric table."""
    means = table.mean(axis=0)
    centred: Floats = table - means - means[:, None] + means.mean()
    return centred
