"""A shuffle through the store: each item reaches every bin that holds one of its keys.

A bin is a range of keys. No shard writes to more than `_MOST_BINS`, so the stored pieces stay large
and their number grows only as the items do. A bin that is still too full is shuffled again.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs import steps
from embedgeom.jobs.kernels.search.cells import members
from embedgeom.jobs.kernels.types import Ints
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, split
from embedgeom.schemas.records import Array

_MOST_BINS = 256

# Bins differ in size, and one that overflows costs another pass.
_HEADROOM = 1.3

type Items = NDArray[Any]
"""A structured array of 4- and 8-byte fields. The first, `keys`, is a row of int32; -1 is none."""

type Sent = Sequence[Array | None]


class Bin(NamedTuple):
    keys: slice
    pieces: list[Array]

    @property
    def n_items(self) -> int:
        return sum(map(len, self.pieces))

    def batches(self, n_items: int) -> list[list[Array]]:
        """Its pieces, in groups of at most this many items unless one piece has more."""
        batches: list[list[Array]] = []
        room = 0
        for piece in self.pieces:
            if len(piece) > room or len(batches[-1]) == _MOST_BINS:
                batches.append([])
                room = n_items
            batches[-1].append(piece)
            room -= len(piece)
        return batches


def shuffle(
    layout: Layout,
    senders: Callable[[Ints], list[Shard]],
    *,
    n_items: int,
    n_keys: int,
    keys_an_item: int,
    capacity: int,
) -> Rounds[list[Bin]]:
    """Bins, in order, that each hold one key or at most `capacity` items.

    `senders` takes the edges of the first bins, and gives shards that return what `send` does.
    """
    edges = _edges(slice(0, n_keys), n_items, keys_an_item, capacity, min(layout.slots, _MOST_BINS))
    bins, keys_left = _bins(edges, (yield senders(edges))), float(keys_an_item)

    def is_too_full(each: Bin) -> bool:
        return each.n_items > capacity and each.keys.stop - each.keys.start > 1

    while full := [each for each in bins if is_too_full(each)]:
        keys_left /= _copies(len(edges) - 1, keys_left)
        plans = []
        for each in full:
            edges = _edges(each.keys, each.n_items, keys_left, capacity, 2)
            plans.append((edges, each.batches(layout.memory // (3 * each.pieces[0].row_bytes))))
        sent = iter(
            (yield [Shard(_pass_on, b, keys_an_item, e) for e, batches in plans for b in batches])
        )
        bins = [each for each in bins if not is_too_full(each)]
        for own, batches in plans:
            bins += _bins(own, [next(sent) for _ in batches])
        yield from discard(full)
    return sorted(bins, key=lambda each: each.keys.start)


def send(context: Context, items: Items, edges: Ints) -> Sent:
    words = items.view(np.int32).reshape(len(items), items.itemsize // 4)
    return _send(context, words, items["keys"].shape[1], edges)


def receive(context: Context, pieces: Sequence[Array], dtype: np.dtype[Any]) -> Items:
    return context.read(Array.concatenate(pieces)).view(dtype)[:, 0]


def discard(bins: Iterable[Bin]) -> Rounds[None]:
    """Free the store of bins that a finished round has used."""
    pieces = [piece for each in bins for piece in each.pieces]
    yield [Shard(steps.discard, pieces[part]) for part in split(len(pieces), _MOST_BINS)]


def _send(context: Context, words: Ints, keys_an_item: int, edges: Ints) -> Sent:
    found = members(words[:, :keys_an_item], edges)
    return [context.write(words.take(lines, axis=0)) if len(lines) else None for lines in found]


def _pass_on(context: Context, pieces: list[Array], keys_an_item: int, edges: Ints) -> Sent:
    return _send(context, context.read(Array.concatenate(pieces)), keys_an_item, edges)


def _bins(edges: Ints, sent: list[Sent]) -> list[Bin]:
    return [
        Bin(slice(start, stop), pieces)
        for at, (start, stop) in enumerate(pairwise(edges.tolist()))
        if (pieces := [piece for each in sent if (piece := each[at]) is not None])
    ]


def _copies(n_bins: int, keys_an_item: float) -> float:
    """The bins that an item reaches. Its keys lie close together, so about half of them count."""
    return float(n_bins * (1 - (1 - 1 / n_bins) ** ((1 + keys_an_item) / 2)))


def _edges(keys: slice, n_items: int, keys_an_item: float, capacity: int, multiple: int) -> Ints:
    n_keys, count = keys.stop - keys.start, multiple
    while count < n_keys and _HEADROOM * n_items * _copies(count, keys_an_item) > count * capacity:
        count += multiple
    count = min(count, n_keys)
    passes = max(1, math.ceil(math.log(count, _MOST_BINS)))
    count = math.ceil(count ** (1 / passes))
    edges: Ints = keys.start + n_keys * np.arange(count + 1) // count
    return edges
