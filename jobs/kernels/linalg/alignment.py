"""The sums behind CKA for many pairs of spaces, from the columns' products or from the rows'."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, to_host
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor

# A float32 sum has at most this many terms, which bounds its error. Float64 adds such sums.
SHORT_SUM = 4096


Tiles = Iterable[tuple[Tensor, Tensor]]


def cross_product(first: Tiles, second: Tiles | None) -> tuple[Tensor, list[float]]:
    """X'Y or X'X from tiles of rows and squared lengths, with the diagonals and X's trace."""
    cross: Any = None
    diagonals = trace = 0.0
    both = ((tile, tile) for tile in first) if second is None else zip(first, second, strict=True)
    for (x, squares_x), (y, squares_y) in both:
        if cross is None:
            cross = (x.T @ y).astype(np.float64, copy=False)
        else:
            cross += x.T @ y
        diagonals += float(squares_x @ squares_y)
        trace += float(squares_x.sum())
    return cross, [diagonals, trace]


def squared_norm(values: Tensor) -> float:
    flat, xp = values.reshape(-1), namespace(values)
    pieces = (flat[at : at + 2**16].astype(np.float64) for at in range(0, len(flat), 2**16))
    return sum(float(xp.vdot(piece, piece)) for piece in pieces)


def row_products(stack: Tensor, pairs: Ints) -> Floats:
    """The inner product of each pair of rows. Put the first of each near the top."""
    count = int(pairs[:, 0].max()) + 1
    # NumPy does half the work for a product of an array with itself.
    count = len(stack) if 2 * count > len(stack) else count
    total = namespace(stack).zeros((count, len(stack)))
    for at in range(0, stack.shape[1], SHORT_SUM):
        piece = stack[:, at : at + SHORT_SUM]
        total += piece[:count] @ piece.T
    products: Floats = to_host(total)[pairs[:, 0], pairs[:, 1]]
    return products
