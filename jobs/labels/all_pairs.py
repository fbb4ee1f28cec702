"""One pass over all pairs of labelled items, which serves both `verification` and `retrieval`.

Each product is computed once. It is counted as a trial and, where labels are small enough for
every item's marks to be kept, as an impostor in both items' rankings.
"""

from itertools import combinations

import numpy as np

from embedgeom.jobs.kernels.labels import bins, ranks
from embedgeom.jobs.kernels.types import Ints
from embedgeom.jobs.labels import gauge as gauges
from embedgeom.jobs.labels import marks
from embedgeom.jobs.labels.gauge import Gauge, grid, spans, tiles, triangle
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, Step, single_shard, step
from embedgeom.schemas.records import Array, Record

_MOST_MARKS_AN_ITEM = 128

# A shard's counts then fit in 32 bits, which keeps them in the cache.
_LARGEST_PANEL = 2**15


class Counted(Record):
    trials: Array
    """The impostor trials in each bin, and the genuine ones."""
    marks: Array | None = None
    """Every item's, in order of position."""
    impostors: Array | None = None
    """The count for each mark."""


def keeps_marks(codes: Ints) -> bool:
    sizes = np.bincount(codes[codes >= 0])
    return bool(sizes @ (sizes - 1) <= _MOST_MARKS_AN_ITEM * sizes.sum())


def of(space: Space, gauge: Step, n: int, with_marks: bool) -> Step:
    """The step whose result is `Counted`, for a gauge of n items."""
    return _count(gauge, with_marks).costing(
        memory=gauges.memory(space, 2 * gauges.TILE), flops=n**2 * ((space.width or 0) / 2 + 110)
    )


@step("labels", version=1, dense=True)
def _count(layout: Layout, gauge: Gauge, with_marks: bool) -> Rounds[Counted]:
    row_bytes = 4 * len(gauge.centre) * 8 + 64 * _MOST_MARKS_AN_ITEM
    size = layout.block_rows(min(-(-gauge.n // (2 * layout.slots + 1)), _LARGEST_PANEL), row_bytes)
    panels = grid(slice(0, gauge.n), -(-size // gauges.TILE) * gauges.TILE)
    found: list[Array | None] = [None] * len(panels)
    if with_marks:
        found = yield [Shard(_mark, gauge, panel) for panel in panels]
    # The panels that meet only themselves take half as long, so they fill the last gaps.
    numbers = range(len(panels))
    meetings = [*combinations(numbers, 2), *combinations(numbers, 1)]
    counted = yield [
        Shard(_count_panels, gauge, [panels[at] for at in each], [found[at] for at in each])
        for each in meetings
    ]
    trials = yield from single_shard(add_up, [each[0] for each in counted])
    if not with_marks:
        return Counted(trials)
    parts: list[list[Array]] = [[] for _ in panels]
    for meeting, (_, *sides) in zip(meetings, counted, strict=True):
        for at, side in zip(meeting, sides, strict=True):
            parts[at].append(side)
    impostors = Array.concatenate((yield [Shard(add_up, each) for each in parts]))
    return Counted(trials, Array.concatenate(each for each in found if each is not None), impostors)


def _mark(context: Context, gauge: Gauge, panel: slice) -> Array:
    return context.write(marks.measure(context, gauge, np.arange(panel.start, panel.stop)))


def _count_panels(
    context: Context, gauge: Gauge, panels: list[slice], found: list[Array | None]
) -> list[Array]:
    """The trials within one panel or between two, and then each panel's impostors."""
    positions = np.r_[tuple(panels)]
    rows, every_code = context.read(gauge.rows)[positions], context.read(gauge.codes)
    codes, first = every_code[positions], slice(0, panels[0].stop - panels[0].start)
    second = grid(slice(first.stop, len(rows)))
    places = [(a, b) for a in grid(first) for b in second] or triangle(first)

    own = [context.read(each) for each in found if each is not None]
    starts = marks.starts_of(every_code, positions)
    ranked = marks.uncounted(gauge, starts, np.concatenate(own)) if own else None
    index, trials = empty_bins(context, gauge)
    for (a, b), tile in tiles(context, gauge, rows, places):
        genuine = spans(codes, (a, b))
        bins.count_tile(tile, a == b, genuine[:, 1].copy(), index, trials)
        if ranked is not None:
            ranks.count_rows(tile, genuine, ranked.cut(a))
            if a != b:
                ranks.count_columns(tile, ranked.cut(b))
    sides = [] if ranked is None else np.split(ranked.counts, [len(own[0])])[: len(own)]
    return [context.write(each) for each in (trials, *sides)]


def empty_bins(context: Context, gauge: Gauge) -> tuple[bins.Bins, Ints]:
    index = bins.index(context.read(gauge.edges), gauge.precision)
    return index, np.zeros((2, len(index.edges)), np.uint32)


def add_up(context: Context, arrays: list[Array]) -> Array:
    total = np.zeros(arrays[0].shape, np.promote_types(arrays[0].dtype, np.int64))
    for each in arrays:
        total += context.read(each)
    return context.write(total)
