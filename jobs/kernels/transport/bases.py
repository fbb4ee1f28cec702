"""The bases in which a graph's transport problems ended, packed as bits.

A flow changes each problem's costs a little and its masses not at all, so the last step's basis is
still feasible, and a few pivots from the best. It is only a hint: the simplex checks it.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.simd.instructions import WORD_BITS, bit_length, inlined
from embedgeom.jobs.kernels.types import Ints

MOST_ROWS = 4096
"""No larger problem's basis is kept, so that the memory for each edge is bounded."""


class Bases(NamedTuple):
    """For a run of nodes, the bases of the edges that each owns, one after another."""

    n_words: Ints
    words: Ints
    """Each basis is the parent of each column and then of each row."""


def no_bases(n_nodes: int) -> Bases:
    return Bases(np.zeros(n_nodes, np.uint32), np.empty(0, np.uint64))


class Hints(NamedTuple):
    """The words of `Bases` for a kernel, with two to spare. With no `later`, none are kept."""

    earlier: Ints
    start: Ints
    """For each node, its first word in `earlier`."""
    later: Ints
    n_later: Ints
    """For each owner, its number of words in `later`."""

    @property
    def kept(self) -> Bases:
        return Bases(self.n_later, self.later[: self.n_later.sum()])


def hints_for(earlier: Bases | None, n_nodes: int, owners: Ints, sides: Ints) -> Hints:
    """`sides` is the most rows and columns together of each of the owners' problems."""
    n_words, words = earlier or no_bases(n_nodes)
    start = np.concatenate([[0], np.cumsum(n_words, dtype=np.int64)])
    first, last = start[[owners[0], owners[-1] + 1]]
    sides = np.minimum(sides, 2 * MOST_ROWS)
    most_words = int(sides @ np.frexp(sides)[1]) // WORD_BITS + len(owners) + 2
    return Hints(
        earlier=np.concatenate([words[first:last], np.zeros(2, np.uint64)]),
        start=start - first,
        later=np.zeros(most_words if earlier else 0, np.uint64),
        n_later=np.empty(len(owners), np.uint32),
    )


@inlined
def basis_bits(shape: tuple[int, int]) -> int:
    n_rows, n_columns = shape
    return int(n_columns * bit_length(n_rows) + n_rows * bit_length(n_columns - 1))


@inlined
def pack(parent: Ints, shape: tuple[int, int], words: Ints, at: int) -> None:
    """Write a basis from bit `at`, where `words` is still 0. The root is given row `n_rows`."""
    n_rows, n_columns = shape
    width = bit_length(n_rows)
    for column in range(n_columns):
        row = n_rows if parent[column] == column else parent[column] - n_columns
        _put(words, at + column * width, row)
    at, width = at + n_columns * width, bit_length(n_columns - 1)
    for row, column in enumerate(parent[n_columns : n_columns + n_rows]):
        _put(words, at + row * width, column)


@inlined
def unpack(words: Ints, at: int, shape: tuple[int, int], parent: Ints) -> None:
    """Whatever the bits, each parent is a node of the other side, or else the column itself."""
    n_rows, n_columns = shape
    width = bit_length(n_rows)
    for column in range(n_columns):
        row = _get(words, at + column * width, width)
        parent[column] = n_columns + row if row < n_rows else column
    at, width = at + n_columns * width, bit_length(n_columns - 1)
    for row in range(n_rows):
        parent[np.uint64(n_columns + row)] = min(
            _get(words, at + row * width, width), n_columns - 1
        )


@inlined
def _put(words: Ints, at: int, value: int) -> None:
    word, shift, one = np.uint64(at >> 6), np.uint64(at & 63), np.uint64(1)
    words[word] |= np.uint64(value) << shift
    words[word + one] = np.uint64(value) >> one >> (np.uint64(63) - shift)


@inlined
def _get(words: Ints, at: int, width: int) -> int:
    word, shift, one = np.uint64(at >> 6), np.uint64(at & 63), np.uint64(1)
    bits = words[word] >> shift | words[word + one] << one << (np.uint64(63) - shift)
    return np.int64(bits) & ((1 << width) - 1)  # type: ignore[return-value]
