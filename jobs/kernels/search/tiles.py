"""Tiles of scores: lower bounds on squared distances, from low-precision matrix products."""

import math
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import vector_kernel
from embedgeom.jobs.kernels.rows import offset_rows
from embedgeom.jobs.kernels.simd import integer_products
from embedgeom.jobs.kernels.simd.instructions import UNDERFLOW
from embedgeom.jobs.kernels.types import Floats, Ints

TILE = 768

# Panels are padded to a multiple of this, which every product and comparison divides.
SMALL_TILE = 192


class Panel(NamedTuple):
    """Rows made ready for products."""

    rows: Ints
    values: Floats
    """Centred rows: float32, or as `integer_products` lays them out."""
    floors: Floats
    """Squared lengths, less the row's share of the rounding error. Infinite for padding."""
    steps: Floats | None = None
    """For integer rows, what each must be multiplied by."""


def unit_scale(magnitude: float) -> float:
    """The power of two that brings values of this size to about 1. It rounds nothing."""
    return math.ldexp(1.0, min(-math.frexp(magnitude)[1], 1000))


def centre_of(values: Floats, where: Ints) -> Floats:
    """A point among these rows. Products about it lose less than products about the origin."""
    centre: Floats = values[where[:: len(where) // 256 + 1]].mean(axis=0, dtype=np.float64)
    return centre


def panel_row_bytes(width: int) -> int:
    return width * (2 if integer_products.is_suitable(width) else 4)


def with_spares(k: int, width: int) -> int:
    """How many to look for, so that rounding seldom leaves the nearest k in doubt.

    The wider the rows, the more of them lie within rounding of the k-th.
    """
    return k + round(k * math.sqrt(width) / 400) if width > integer_products.SLAB else k


def empty_panel(rows: Ints, width: int) -> Panel:
    """A panel for the rows with these numbers in their space."""
    floors = np.full(-(-len(rows) // SMALL_TILE) * SMALL_TILE, np.inf, np.float32)
    if integer_products.is_suitable(width):
        groups = integer_products.empty_groups(len(floors), len(rows), width)
        return Panel(rows.astype(np.int32), groups, floors, np.zeros_like(floors))
    return Panel(rows.astype(np.int32), np.zeros((len(floors), width), np.float32), floors)


def fill_panel(
    panel: Panel, first: int, values: Floats, where: Ints, centre: Floats, scale: float
) -> None:
    """Put the rows `values[where]` in the panel, from line `first` on."""
    if panel.steps is None:
        floors = centre_rows(values, where, centre, scale, panel.values[first:])
        panel.floors[first : first + len(where)] = floors
    else:
        filled = panel.values, panel.steps, panel.floors
        integer_products.quantise(values, where, centre, scale, first, *filled)


def centre_rows(values: Floats, where: Ints, centre: Floats, scale: float, out: Floats) -> Floats:
    """Fill `out` with centred, scaled rows, and return their floors at its precision."""
    # A product of width w errs by at most w roundings of |a||b|; 16 more cover all else.
    error = (values.shape[1] + 16) * np.finfo(out.dtype).eps / 2
    floors: Floats = offset_rows(values, where, centre, scale, out) * (1 - error) - UNDERFLOW
    return floors


def tile_corners(a: Panel, b: Panel) -> Ints:
    """Each tile's first rows. If `a` is `b`, only those on and above the diagonal."""
    i, j = np.mgrid[: len(a.floors) : TILE, : len(b.floors) : TILE].reshape(2, -1)
    corners = np.column_stack([i, j])
    # Nearby rows are often close, and good bounds early on spare work later.
    return np.concatenate([corners[i == j], corners[i < j]]) if a is b else corners


def float_scores(a: Panel, i: int, b: Panel, j: int, buffer: Floats) -> Floats:
    left, right = a.values[i : i + TILE], b.values[j : j + TILE]
    tile = buffer[: len(left) * len(right)].reshape(len(left), len(right))
    np.matmul(left, right.T, out=tile)
    _to_scores(tile, a.floors[i:], b.floors[j:])
    return tile


@vector_kernel
def _to_scores(tile: Floats, floors_a: Floats, floors_b: Floats) -> None:
    for i in range(tile.shape[0]):
        for j in range(tile.shape[1]):
            tile[i, j] = floors_a[i] + floors_b[j] - np.float32(2) * tile[i, j]
