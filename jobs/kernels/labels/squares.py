"""Squared distances from matrix products, and how far their rounding reaches.

A *square* is a squared distance, scaled to about 1. It is 0 for a pair of duplicates.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel, vector_kernel
from embedgeom.jobs.kernels.search.exact import distance
from embedgeom.jobs.kernels.types import Floats, Ints


class Rounding(NamedTuple):
    """Both are shares of the two centred rows' squared lengths."""

    error: float
    """Several times what a product is usually off by."""
    near: float
    """A square below this has lost too many digits, and is measured again from the rows."""


ROUNDING = {"float32": Rounding(1e-6, 1e-3), "float64": Rounding(1e-13, 1e-5)}


class Block(NamedTuple):
    """The rows `values[where]`, and their squared lengths once centred and scaled."""

    values: Floats
    where: Ints
    lengths: Floats
    fingerprints: Ints

    def cut(self, lines: slice) -> "Block":
        return Block(self.values, self.where[lines], self.lengths[lines], self.fingerprints[lines])


def tie_width(squares: Floats, lengths: float, precision: str) -> Floats:
    """How far from each of these squares an equal one may come out, for rows of these lengths."""
    error, near = ROUNDING[precision]
    widths: Floats = error * (squares + np.minimum(lengths, squares / near))
    return widths


@vector_kernel
def from_products(
    tile: Floats, a: Block, b: Block, scale: float, duplicate: float, rounding: Rounding
) -> None:
    """Turn products of centred rows into squares, in place. Any up to `duplicate` become 0."""
    near, floor = tile.dtype.type(rounding.near), tile.dtype.type(duplicate)
    for i in range(len(tile)):
        row, own, n_near = tile[i], a.lengths[i], np.int32(0)
        for j in range(len(row)):
            lengths = own + b.lengths[j]
            row[j] = square = lengths - row[j] - row[j]
            n_near = np.int32(n_near + (square <= near * lengths + floor))
        for j in range(len(row) if n_near else 0):
            lengths = own + b.lengths[j]
            is_copy = a.fingerprints[i] == b.fingerprints[j]
            if is_copy or row[j] + rounding.error * lengths <= duplicate:
                row[j] = 0
            elif row[j] <= near * lengths + floor:
                exact = (distance(a.values, a.where[i], b.values, b.where[j], scale) * scale) ** 2
                row[j] = exact if exact > duplicate else 0


def from_distances(distances: Floats, scale: float, duplicate: float) -> Floats:
    squares = (distances * scale) ** 2
    return np.where(squares > duplicate, squares, 0)


@kernel
def pair_distances(values: Floats, pairs: Ints, scale: float) -> Floats:
    lengths = np.empty(len(pairs))
    for line in range(len(pairs)):
        lengths[line] = distance(values, pairs[line, 0], values, pairs[line, 1], scale)
    return lengths
