"""Candidate neighbours in a few dimensions, from a k-d tree whose boxes rule out most rows.

Node i has the children 2i and 2i + 1. A box fills one vector of lanes, and a leaf one strip for
each column.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.search.candidates import Candidates, trim
from embedgeom.jobs.kernels.simd.instructions import (
    UNDERFLOW,
    aligned,
    inlined,
    lowest_bit,
    without_lowest_bit,
)
from embedgeom.jobs.kernels.simd.lanes import (
    LANES,
    STRIP,
    below,
    minimum,
    read,
    read_strip,
    splat,
    strip_of,
    total,
    write,
)
from embedgeom.jobs.kernels.types import Floats, Ints

WIDEST = LANES
ROW_BYTES = 200
"""What a tree takes for each row, while it is built."""

_LEAF = STRIP
_SLACK = 8

# What a float32 score may lose.
_ROUNDING = 1e-6


class Tree(NamedTuple):
    rows: Ints
    """Leaf by leaf. Padding is -1."""
    places: Ints
    """Where each row stands in `rows`."""
    leaves: Floats
    """Scaled values, by leaf, column and row. Padding is infinite."""
    boxes: Floats
    """Each node's lowest and highest scaled values. An empty node's are infinitely far."""


def build(values: Floats, scale: float) -> Tree:
    n, width = values.shape
    n_filled = -(-n // _LEAF)
    n_leaves = 1 << (n_filled - 1).bit_length()
    rows = np.full(n_filled * _LEAF, -1, np.int32)
    rows[:n] = np.arange(n)
    _arrange(values, rows[:n], n_leaves * _LEAF)
    places = np.empty(n, np.int32)
    places[rows[:n]] = np.arange(n)

    # The padding repeats the last row until the boxes are known.
    padded = np.where(rows < 0, rows[n - 1], rows).reshape(n_filled, _LEAF)
    leaves = aligned((n_filled, width, _LEAF))
    np.multiply(values[padded].transpose(0, 2, 1), scale, out=leaves, dtype=np.float64)
    boxes = aligned((2 * n_leaves, 2, LANES))
    boxes[:] = 0
    lows, highs = boxes[:, 0, :width], boxes[:, 1, :width]
    lows[:], highs[:] = np.inf, -np.inf
    filled = slice(n_leaves, n_leaves + n_filled)
    lows[filled], highs[filled] = leaves.min(axis=2), leaves.max(axis=2)
    leaves[-1, :, rows[-_LEAF:] < 0] = np.inf
    for level in reversed(range(n_leaves.bit_length() - 1)):
        at = 1 << level
        for nodes, pick in ((lows, np.minimum), (highs, np.maximum)):
            nodes[at : 2 * at] = pick(nodes[2 * at : 4 * at : 2], nodes[2 * at + 1 : 4 * at : 2])
    return Tree(rows, places, leaves, boxes)


def _arrange(values: Floats, rows: Ints, room: int) -> None:
    """Order the rows of a node with this much room: each half is cut along its widest column."""
    if (half := room // 2) < _LEAF:
        return
    if len(rows) > half:
        column = np.ptp(values[rows[:: len(rows) // 64]], axis=0).argmax()
        rows[:] = rows[np.argpartition(values[rows, column], half)]
        _arrange(values, rows[half:], half)
    _arrange(values, rows[:half], half)


def search(tree: Tree, first: int, lists: Candidates) -> None:
    """Fill the empty lists of the rows from `first` on."""
    # In the tree's order, one row's leaves are still in the cache for the next.
    _search_each(tree, first, np.argsort(tree.places[first : first + len(lists.counts)]), lists)


@kernel
def _search_each(tree: Tree, first: int, lines: Ints, lists: Candidates) -> None:
    rows, places, leaves, boxes = tree
    scores, listed, counts, bounds = lists[:4]
    n_leaves, point, squares = len(boxes) // 2, np.zeros(LANES), np.empty(_LEAF)
    pending, gaps = np.empty(64, np.int64), np.empty(64)
    for i in lines:
        own = places[first + i]
        for column in range(leaves.shape[1]):
            point[column] = leaves[own // _LEAF, column, own % _LEAF]
        pending[0], gaps[0], n_pending, reach = 1, 0.0, 1, np.inf
        while n_pending:
            n_pending -= 1
            node = pending[n_pending]
            if not gaps[n_pending] < reach:
                continue
            if node < n_leaves:
                left, right = _gap(boxes, 2 * node, point), _gap(boxes, 2 * node + 1, point)
                near = 2 * node + (right < left)
                pending[n_pending], gaps[n_pending] = near ^ 1, max(left, right)
                pending[n_pending + 1], gaps[n_pending + 1] = near, min(left, right)
                n_pending += 2
                continue
            leaf = node - n_leaves
            hits = _within(leaves, leaf, point, reach, squares)
            while hits:
                line = lowest_bit(hits)
                hits = without_lowest_bit(hits)
                scores[i, counts[i]] = squares[line] * (1 - _ROUNDING) - UNDERFLOW
                listed[i, counts[i]] = rows[leaf * _LEAF + line]
                counts[i] += leaf * _LEAF + line != own
                if counts[i] == scores.shape[1]:
                    trim(lists, i)
            # Trimming early lets a lower bound rule out more boxes.
            if counts[i] > lists.most + _SLACK:
                trim(lists, i)
            reach = bounds[i] * (1 + _ROUNDING)


@inlined
def _gap(boxes: Floats, node: int, point: Floats) -> float:
    """The squared distance from a point to a node's box."""
    here = read(point, 0)
    inside = minimum(here - read(boxes, (node, 0)), read(boxes, (node, 1)) - here)
    outside = minimum(inside, splat(0.0))
    return float(total(outside * outside))


@inlined
def _within(leaves: Floats, leaf: int, point: Floats, reach: float, squares: Floats) -> int:
    """Fill in the squared distances to a leaf's rows. Returns a bit for each under `reach`."""
    sums = strip_of(0.0)
    for column in range(leaves.shape[1]):
        offsets = read_strip(leaves, (leaf, column)) - strip_of(point[column])
        sums += offsets * offsets
    write(squares, 0, sums)
    hits = 0
    for at in range(0, _LEAF, LANES):
        hits |= below(read(squares, at), splat(reach)) << at
    return hits
