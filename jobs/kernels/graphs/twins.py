"""Twins: nodes that can swap places without changing the graph, as identical rows' nodes can.

They have the same neighbours at the same lengths, apart from each other. An edge tells apart only
its own two ends, so three nodes can stand for a set of twins: two as themselves, one for the rest.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.graphs.graph import Adjacency, arcs_of, degree
from embedgeom.jobs.kernels.simd.instructions import inlined
from embedgeom.jobs.kernels.types import Floats, Ints

_KEPT_TWINS = 3


class Folded(NamedTuple):
    """A graph with at most three of each set of twins. Its paths are as long as they were."""

    arcs: Adjacency
    weight: Ints
    """How many nodes each stands for."""
    stand_in: Ints
    """For each edge of the whole graph, one just like it whose ends stand only for themselves."""


def fold_twins(arcs: Adjacency) -> Folded:
    first = first_twins(arcs)
    order, size = np.argsort(first, kind="stable"), np.bincount(first)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - (np.cumsum(size) - size)[first[order]]
    weight = np.where(rank == _KEPT_TWINS - 1, size[first] - rank, rank < _KEPT_TWINS)
    stand_in = np.arange(len(arcs.edge) // 2)
    _find_stand_ins(arcs, first, order, size, np.empty_like(first), stand_in)
    return Folded(arcs.among(weight > 0), weight, stand_in)


def first_twins(arcs: Adjacency) -> Ints:
    """For each node, the first of its set of twins."""
    n_nodes, length_bits = len(arcs.start) - 1, arcs.length.view(np.uint64)
    hashes = np.zeros(n_nodes, np.uint64)
    _hash_neighborhoods(arcs, length_bits, hashes)
    _, firsts, sets, _ = np.unique_all(hashes)
    first = firsts[sets]
    _confirm_twins(arcs, length_bits, hashes, np.zeros(n_nodes), first)
    return first


@inlined
def _arc_hash(node: int, length_bits: np.uint64) -> np.uint64:
    mixed = np.uint64(node) * np.uint64(0x9E3779B97F4A7C15) + length_bits
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ (mixed >> np.uint64(29))


@kernel
def _hash_neighborhoods(arcs: Adjacency, length_bits: Ints, hashes: Ints) -> None:
    for node in range(len(hashes)):
        for arc in arcs_of(arcs, node):
            hashes[node] += _arc_hash(arcs.neighbor[arc], length_bits[arc])


@kernel
def _confirm_twins(
    arcs: Adjacency, length_bits: Ints, hashes: Ints, marks: Floats, first: Ints
) -> None:
    """`first` comes with the twins that equal hashes suggest. Add joined twins, and check all."""
    for node in range(len(first)):
        for arc in arcs_of(arcs, node):
            other, bits = arcs.neighbor[arc], length_bits[arc]
            if hashes[node] + _arc_hash(node, bits) == hashes[other] + _arc_hash(other, bits):
                first[node] = min(first[node], other)
        twin = first[node]
        if twin != node and not (first[twin] == twin and _are_twins(arcs, marks, node, twin)):
            first[node] = node


@inlined
def _are_twins(arcs: Adjacency, marks: Floats, a: int, b: int) -> bool:
    for arc in arcs_of(arcs, a):
        marks[arcs.neighbor[arc]] = arcs.length[arc]
    is_alike = degree(arcs, a) == degree(arcs, b)
    for arc in arcs_of(arcs, b):
        is_alike &= arcs.neighbor[arc] == a or marks[arcs.neighbor[arc]] == arcs.length[arc]
    for arc in arcs_of(arcs, a):
        marks[arcs.neighbor[arc]] = 0
    return is_alike


@kernel
def _find_stand_ins(
    arcs: Adjacency, first: Ints, order: Ints, size: Ints, edge_to: Ints, stand_in: Ints
) -> None:
    """`order` lists each set of twins together. An edge within a set joins its first two."""
    second = 0
    for index, node in enumerate(order):
        if size[first[node]] == 1:
            continue
        if first[node] == node:
            second = order[index + 1]
            for arc in arcs_of(arcs, node):
                edge_to[arcs.neighbor[arc]] = arcs.edge[arc]
        for arc in arcs_of(arcs, node):
            end = first[arcs.neighbor[arc]]
            stand_in[arcs.edge[arc]] = edge_to[second if end == first[node] else end]
