"""The exact search on CPUs, sharded by pairs of panels.

Round one searches each panel against itself, which gives every row a bound. Round two searches each
pair of panels once, for both sides. Round three merges each row's lists, and settles them.
"""

from itertools import chain, combinations

from embedgeom.jobs.kernels.search import candidates as candidates
from embedgeom.jobs.kernels.search import tiles as tiles
from embedgeom.jobs.search.lists import Neighbors, join_lists
from embedgeom.jobs.search.ranking import settle
from embedgeom.jobs.spaces import Prepared
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, overlap, row_numbers, split
from embedgeom.schemas.records import Array, Record

_PANELS = 16
_SMALLEST_PANEL = 8192
"""At width 256 or less. Fewer wide rows repay a shard."""


class _Found(Record):
    """Packed candidates for consecutive rows."""

    first: int
    lists: Array

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + len(self.lists))


def search(layout: Layout, space: Prepared, k: int) -> Rounds[Neighbors]:
    width = space.values.shape[1]
    sought = tiles.with_spares(k, width)
    row_bytes = 2 * (tiles.panel_row_bytes(width) + 24 * candidates.list_size(sought) + 160)
    # Each panel adds a partial list for every row, so there are only enough to fill the slots.
    n_panels = min(_PANELS, 2 * layout.slots)
    fewest = min(_SMALLEST_PANEL, max(tiles.TILE, _SMALLEST_PANEL * 256 // width))
    size = layout.block_rows(max(fewest, -(-space.n // n_panels)), row_bytes)
    found: list[_Found] = yield [
        Shard(_search_within, space, rows, sought) for rows in split(space.n, size)
    ]
    across = yield [Shard(_search_across, space, a, b, sought) for a, b in combinations(found, 2)]
    found = [*found, *chain.from_iterable(across)]

    merges = []
    block_rows = max(min(4096, space.n // layout.slots + 1), space.n // 256, 512)
    for block in layout.blocks(space.n, block_rows, 64 * candidates.list_size(sought)):
        parts = [each for each in found if overlap(each.rows, block)]
        merges.append(Shard(_merge, space, block, parts, k))
    return join_lists((yield merges), space.fingerprints)


def _search_within(context: Context, space: Prepared, rows: slice, k: int) -> _Found:
    context.use_idle_cores()
    (panel,) = _load_panels(context, space, rows)
    lists = candidates.empty_candidates(len(panel.rows), k)
    candidates.scan(panel, panel, lists, lists)
    return _Found(rows.start, context.write(candidates.pack(lists)))


def _search_across(context: Context, space: Prepared, a: _Found, b: _Found, k: int) -> list[_Found]:
    for_a, for_b = (
        candidates.empty_candidates(len(side.lists), k, context.read(side.lists)[:, 0])
        for side in (a, b)
    )
    panel_a, panel_b = _load_panels(context, space, a.rows, b.rows)
    candidates.scan(panel_a, panel_b, for_a, for_b)
    sides = (a, for_a), (b, for_b)
    return [_Found(side.first, context.write(candidates.pack(lists))) for side, lists in sides]


def _load_panels(context: Context, space: Prepared, *sides: slice) -> list[tiles.Panel]:
    scale, centre = tiles.unit_scale(space.magnitude), None
    panels = [tiles.empty_panel(row_numbers(rows), space.values.shape[1]) for rows in sides]
    for panel in panels:
        for lines in split(len(panel.rows), context.memory // (8 * space.values.row_bytes)):
            values, where = context.gather(space.values, panel.rows[lines])
            centre = tiles.centre_of(values, where) if centre is None else centre
            tiles.fill_panel(panel, lines.start, values, where, centre, scale)
    return panels


def _merge(
    context: Context, space: Prepared, block: slice, parts: list[_Found], k: int
) -> Neighbors:
    rows = row_numbers(block)
    merged = candidates.empty_candidates(len(rows), tiles.with_spares(k, space.values.shape[1]))
    for part in parts:
        shared = overlap(part.rows, block)
        packed = context.read(
            part.lists, slice(shared.start - part.first, shared.stop - part.first)
        )
        candidates.absorb(merged, shared.start - block.start, packed)
    return settle(context, space, rows, merged, k)
