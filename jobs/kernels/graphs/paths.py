"""Shortest paths from eight sources at once, one in each lane.

A node is queued whenever any of its lanes improves, and passes all eight on in one instruction.
That visits nodes more often than Dijkstra's order would, but needs no heap and hardly branches.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.graphs.graph import Adjacency
from embedgeom.jobs.kernels.simd.instructions import (
    WORD_BITS,
    aligned,
    inlined,
    lowest_bit,
    without_lowest_bit,
)
from embedgeom.jobs.kernels.simd.lanes import (
    LANES,
    below,
    choose,
    minimum,
    read,
    reread,
    smallest,
    splat,
    write,
)
from embedgeom.jobs.kernels.types import Floats, Ints, Mask

_SOURCES_A_PART = 32 * LANES


class Search(NamedTuple):
    labels: Floats
    """For each node, its distance in each lane; infinite between searches."""
    fresh: Ints
    """For each node, the lanes that improved since it was last passed on. Queued if any."""
    queue: Ints
    """A ring, whose size is a power of two."""
    is_touched: Mask
    touched: Ints
    """The nodes whose labels `clear` must reset."""


def empty_search(n_nodes: int) -> Search:
    labels = aligned(n_nodes * LANES)
    labels[:] = np.inf
    return Search(
        labels=labels,
        fresh=np.zeros(n_nodes, np.uint8),
        queue=np.empty(1 << n_nodes.bit_length(), np.uint32),
        is_touched=np.zeros(n_nodes, np.bool_),
        touched=np.empty(n_nodes + 1, np.uint32),
    )


def path_lengths(arcs: Adjacency, sources: Ints, out: Floats | None = None) -> Floats:
    """The distance from each source to every node; infinite where no path leads."""
    n_nodes = len(arcs.start) - 1
    lengths = np.empty((len(sources), n_nodes)) if out is None else out
    _search_from_each(arcs.read_only(), np.array(sources, np.int64), empty_search(n_nodes), lengths)
    return lengths


def all_path_lengths(arcs: Adjacency, map_parts: Callable[..., Any] = map) -> Floats:
    """The distance between every two nodes. `map_parts` may share the work among threads."""
    nodes = np.arange(len(arcs.start) - 1)
    lengths = np.empty((len(nodes), len(nodes)))
    parts = [slice(first, first + _SOURCES_A_PART) for first in nodes[::_SOURCES_A_PART]]
    list(map_parts(lambda part: path_lengths(arcs, nodes[part], lengths[part]), parts))
    return lengths


@kernel
def _search_from_each(arcs: Adjacency, sources: Ints, search: Search, lengths: Floats) -> None:
    for first in range(0, len(sources), LANES):
        n_lanes, n_queued = min(LANES, len(sources) - first), 0
        for lane in range(n_lanes):
            n_queued = start_lane(search, n_queued, lane, sources[first + lane], 0.0)
        n_touched = spread(arcs, search, n_queued, 0, np.inf, None)
        for node in range(lengths.shape[1]):
            for lane in range(n_lanes):
                lengths[first + lane, node] = search.labels[node * LANES + lane]
        clear(search, n_touched)


@inlined
def start_lane(search: Search, n_queued: int, lane: int, source: int, distance: float) -> int:
    search.labels[source * LANES + lane] = distance
    return enqueue(search, n_queued, source, 1 << lane)


@inlined
def enqueue(search: Search, tail: int, node: int, lanes: int) -> int:
    """Note that these lanes of a node improved, if any did. Returns the queue's new tail."""
    before = search.fresh[node]
    search.fresh[node] = before | lanes
    search.queue[tail & (len(search.queue) - 1)] = node
    return tail + int((before == 0) & (lanes != 0))


@inlined
def offer(search: Search, tail: int, node: int, labels: Any, bound: Floats | None) -> int:
    """Take the labels that beat the node's own, and its bound. Returns the queue's new tail."""
    better = _better_lanes(search, node, labels, bound)
    write(search.labels, node * LANES, choose(better, labels, reread(search.labels, node * LANES)))
    return enqueue(search, tail, node, better)


@inlined
def _better_lanes(search: Search, node: int, labels: Any, bound: Floats | None) -> int:
    old = read(search.labels, node * LANES)
    better: int = below(labels, old if bound is None else minimum(old, splat(bound[node])))
    return better


@inlined
def touch(search: Search, n_touched: int, node: int) -> int:
    search.touched[n_touched] = node
    n_touched += not search.is_touched[node]
    search.is_touched[node] = True
    return n_touched


@inlined
def spread(
    arcs: Adjacency, search: Search, tail: int, n_touched: int, radius: float, bound: Floats | None
) -> int:
    """Pass improvements on until the queue is empty. Returns the number of nodes touched.

    With no `bound`, it follows the arcs whose midpoint is within `radius`. With one, it follows
    those that end within `radius`, and takes only labels under each node's bound. A finite
    radius needs the arcs shortest first.
    """
    labels, fresh, queue, _, _ = search
    head = 0
    while head < tail:
        node = queue[head & (len(queue) - 1)]
        head += 1
        n_touched = touch(search, n_touched, node)
        here = read(labels, node * LANES)
        longest = radius - smallest(choose(fresh[node], here, splat(np.inf)))
        fresh[node] = 0
        if bound is None:
            longest *= 2
        first, stop = np.uint64(arcs.start[node]), np.uint64(arcs.start[node + 1])
        while first < stop:
            # Few arcs improve anything. Finding those first needs no store, and so is quicker.
            useful, flag = 0, 1
            for arc in range(first, min(first + np.uint64(WORD_BITS), stop)):
                if arcs.length[arc] >= longest:
                    stop = first
                    break
                there = here + splat(arcs.length[arc])
                useful |= flag if _better_lanes(search, arcs.neighbor[arc], there, bound) else 0
                flag += flag
            while useful:
                taken, useful = first + np.uint64(lowest_bit(useful)), without_lowest_bit(useful)
                there = here + splat(arcs.length[taken])
                tail = offer(search, tail, arcs.neighbor[taken], there, bound)
            first += np.uint64(WORD_BITS)
    return n_touched


@inlined
def clear(search: Search, n_touched: int) -> None:
    for node in search.touched[:n_touched]:
        write(search.labels, node * LANES, splat(np.inf))
        search.is_touched[node] = False
