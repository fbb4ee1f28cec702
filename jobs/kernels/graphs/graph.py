"""An undirected graph as a list of edges, and as each node's list of arcs."""

from typing import Any, NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.simd.instructions import inlined
from embedgeom.jobs.kernels.types import Floats, Ints, Mask

# Smaller graphs stay in the processor's cache however their nodes are numbered.
_CACHED_NODES = 20_000


class Graph(NamedTuple):
    """Each edge stands once, none is a loop, and lengths are positive."""

    n_nodes: int
    source: Ints
    target: Ints
    length: Floats

    def with_lengths(self, length: Floats) -> "Graph":
        return self._replace(length=length)

    def matrix(self, edge_values: Floats) -> Any:
        """A SciPy sparse array with each edge's value in one triangle."""
        from scipy.sparse import csr_array

        return csr_array((edge_values, (self.source, self.target)), shape=(self.n_nodes,) * 2)

    def node_sums(self, edge_values: Floats | None = None) -> Floats:
        """The sum over each node's edges. With no values, its degree."""
        at_source = np.bincount(self.source, edge_values, self.n_nodes)
        return at_source + np.bincount(self.target, edge_values, self.n_nodes)

    def node_means(self, edge_values: Floats) -> Floats:
        """The mean over each node's edges; NaN for a node that has none."""
        with np.errstate(invalid="ignore"):
            return self.node_sums(edge_values) / self.node_sums()


class Adjacency(NamedTuple):
    """Node v's arcs are `start[v]:start[v + 1]` of the other arrays."""

    start: Ints
    neighbor: Ints
    length: Floats
    edge: Ints

    def read_only(self) -> "Adjacency":
        """Numba would compile each kernel again for every mix of writable and read-only arrays."""
        views = [array.view() for array in self]
        for view in views:
            view.flags.writeable = False
        return Adjacency(*views)

    def among(self, is_kept: Mask) -> "Adjacency":
        """Only the arcs between these nodes. Nodes and edges keep their numbers."""
        if is_kept.all():
            return self
        kept = np.flatnonzero(np.repeat(is_kept, np.diff(self.start)) & is_kept[self.neighbor])
        start = np.searchsorted(kept, self.start)
        return Adjacency(start, self.neighbor[kept], self.length[kept], self.edge[kept]).read_only()

    def shortest_first(self) -> "Adjacency":
        """With each node's arcs in order of length, so that a bounded search can stop early."""
        tail = np.repeat(np.arange(len(self.start) - 1, dtype=np.uint32), np.diff(self.start))
        if not ((self.length[1:] < self.length[:-1]) & (tail[1:] == tail[:-1])).any():
            return self
        order = np.lexsort((self.length, tail))
        return Adjacency(self.start, self.neighbor[order], self.length[order], self.edge[order])


def has_equal_lengths(length: Floats) -> bool:
    return bool((length == length[:1]).all())


def adjacency(graph: Graph) -> Adjacency:
    """The graph's arcs, shortest first."""
    n_edges = len(graph.source)
    start = np.concatenate([[0], np.cumsum(graph.node_sums())]).astype(np.int64)
    # Unsigned, so that compiled code indexes with them without testing for a negative.
    neighbor, edge = np.empty((2, 2 * n_edges), np.uint32)
    order = np.arange(n_edges) if has_equal_lengths(graph.length) else np.argsort(graph.length)
    source, target = (np.array(ends, np.int64) for ends in (graph.source, graph.target))
    _place_arcs(source, target, order, start.copy(), neighbor, edge)
    return Adjacency(start, neighbor, np.asarray(graph.length, np.float64)[edge], edge)


def renumbered_for_locality(graph: Graph) -> Graph:
    """The same edges in the same order, with neighbouring nodes given nearby numbers."""
    if graph.n_nodes <= _CACHED_NODES:
        return graph
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    number = np.argsort(reverse_cuthill_mckee(graph.matrix(np.ones(len(graph.source), bool))))
    return graph._replace(source=number[graph.source], target=number[graph.target])


@inlined
def degree(arcs: Adjacency, node: int) -> int:
    return int(arcs.start[node + 1] - arcs.start[node])


@inlined
def arcs_of(arcs: Adjacency, node: int) -> range:
    return range(np.uint64(arcs.start[node]), np.uint64(arcs.start[node + 1]))


@kernel
def _place_arcs(
    source: Ints, target: Ints, order: Ints, free: Ints, neighbor: Ints, edge: Ints
) -> None:
    for index in order:
        a, b = source[index], target[index]
        neighbor[free[a]], neighbor[free[b]] = b, a
        edge[free[a]] = edge[free[b]] = index
        free[a] += 1
        free[b] += 1
