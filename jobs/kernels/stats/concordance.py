"""Kendall's tau-a, in n log n time."""

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.types import Floats, Ints


def concordances(x: Ints, y: Ints) -> Floats:
    """For each entry, the share of the others that are concordant, less the discordant share.

    `x` and `y` are whole numbers from 0 to about their count, in the order of the values. The mean
    is tau-a.
    """
    found = np.zeros(len(x))
    _count(np.array(x, np.int32), np.array(y, np.int32), found)
    found /= len(x) - 1
    return found


@kernel
def _count(x: Ints, y: Ints, found: Floats) -> None:
    """Entries join a Fenwick tree over y in order of x, a group of ties at a time."""
    n, x_starts, y_starts = len(x), _starts(x), _starts(y)
    order, places = np.empty(n, np.int32), x_starts.copy()
    for entry in range(n):
        order[places[x[entry]]] = entry
        places[x[entry]] += 1
    tree, seen = np.zeros(len(y_starts), np.int32), np.zeros(len(y_starts), np.int32)
    for level in range(len(x_starts) - 1):
        first, stop = x_starts[level], x_starts[level + 1]
        for at in range(first, stop):
            found[order[at]] = _balance(tree, seen, y[order[at]], first)
        for at in range(first, stop):
            seen[y[order[at]]] += 1
            node = y[order[at]] + 1
            while node < len(tree):
                tree[node] += 1
                node += node & -node
        for at in range(first, stop):
            entry = order[at]
            so_far = found[entry] if stop == first + 1 else _balance(tree, seen, y[entry], stop)
            # What remains of the balance among all is that among the entries with a larger x.
            found[entry] -= y_starts[y[entry]] + y_starts[y[entry] + 1] - n - so_far


@kernel
def _starts(levels: Ints) -> Ints:
    """How many entries lie below each level, and then how many there are."""
    counts = np.zeros(levels.max() + 2, np.int64)
    for level in levels:
        counts[level + 1] += 1
    return np.cumsum(counts)


@kernel
def _balance(tree: Ints, seen: Ints, level: int, total: int) -> int:
    """Of the `total` entries in the tree: those below this level, less those above."""
    below, node = 0, level
    while node > 0:
        below += tree[node]
        node &= node - 1
    return int(2 * below + seen[level] - total)
