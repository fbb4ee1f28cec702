"""Connected groups of rows that are nearly the same."""

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.search.exact import distance
from embedgeom.jobs.kernels.types import Floats, Ints


@kernel
def _root(firsts: Ints, row: int) -> int:
    while firsts[row] != row:
        firsts[row] = firsts[firsts[row]]
        row = firsts[row]
    return row


@kernel
def join(firsts: Ints, links: Ints) -> None:
    """Merge linked rows' groups. Afterwards `firsts[row]` is the first row of the row's group."""
    for link in range(len(links)):
        a, b = _root(firsts, links[link, 0]), _root(firsts, links[link, 1])
        firsts[max(a, b)] = min(a, b)
    for row in range(len(firsts)):
        firsts[row] = firsts[firsts[row]]


def close_links(values: Floats, threshold: float, scale: float) -> Ints:
    """Enough links between rows closer than `threshold` to connect all their groups."""
    # Close rows are close along any direction, so a sweep along one sees every such pair.
    direction = np.random.default_rng(0).normal(size=values.shape[1])
    along = (values - values[0].astype(np.float64)) @ (direction / np.linalg.norm(direction))
    return _sweep(values, np.argsort(along), np.sort(along), threshold, scale)


@kernel
def _sweep(values: Floats, order: Ints, along: Floats, threshold: float, scale: float) -> Ints:
    firsts = np.arange(len(order))
    links = np.empty((len(order), 2), np.int64)
    count = 0
    for i in range(len(order)):
        for j in range(i + 1, np.searchsorted(along, along[i] + 2 * threshold, side="right")):
            a, b = _root(firsts, i), _root(firsts, j)
            if a != b and distance(values, order[i], values, order[j], scale) < threshold:
                firsts[max(a, b)] = min(a, b)
                links[count, 0], links[count, 1] = order[i], order[j]
                count += 1
    return links[:count]
