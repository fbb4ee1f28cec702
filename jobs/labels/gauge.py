"""What the passes over a space's labelled items must agree on, and their tiles of distances.

Products are in float32 where that is safe and worth it. Tiles lie on a fixed grid, so that no
rounding depends on how the work is sharded.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from embedgeom.jobs import duplicates
from embedgeom.jobs.kernels.arrays import to_host
from embedgeom.jobs.kernels.labels import bins, squares
from embedgeom.jobs.kernels.rows import offset_rows
from embedgeom.jobs.kernels.search.tiles import centre_of, unit_scale
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.spaces import Prepared, Space
from embedgeom.jobs.steps import (
    Context,
    Layout,
    NotApplicable,
    Rounds,
    Shard,
    Step,
    single_shard,
    split,
    step,
)
from embedgeom.schemas.records import Array, Record

TILE = 768
NO_LABELS = "Needs at least two different labels. Give `items` a file with a column `label`."

# Up to here float64 costs little, and one misplaced trial could move a rate by over 1e-4.
_FEW_ITEMS = 4096
_SAMPLED_GENUINE = 2**18
_SAMPLED_ROWS = 256

Place = tuple[slice, slice]


class Gauge(Record):
    space: Prepared
    rows: Array
    """The items, in order of label. A position means a place in this order."""
    codes: Array
    """Their labels, renumbered by size."""
    centre: Floats
    scale: float
    duplicate: float
    """The largest square between duplicates."""
    lengths: float
    """The squared lengths of two long rows, once centred and scaled."""
    precision: str
    edges: Array
    """Of the bins in which trials are counted."""

    @property
    def n(self) -> int:
        return len(self.rows)

    def tie_width(self, values: Floats) -> Floats:
        return squares.tie_width(values, self.lengths, self.precision)


def label_codes(space: Space) -> Ints:
    """Each row's label, or -1, in a space that has both genuine and impostor pairs."""
    space.require("vectors", "distance", "dissimilarity")
    codes = np.empty(0, np.int32) if space.labels is None else space.labels.codes
    sizes = np.bincount(codes[codes >= 0])
    if np.count_nonzero(sizes) < 2:
        raise NotApplicable("no_labels", NO_LABELS)
    if sizes.max() < 2:
        raise NotApplicable("no_genuine_pairs", "Needs a label that two items share.")
    return codes


def of(space: Space, rows: Ints | None = None, also: Step | None = None) -> Step:
    """The step whose result is the `Gauge` of these labelled rows, or of all.

    `also` gives a distance at which to put one more edge.
    """
    codes = label_codes(space)
    rows = np.flatnonzero(codes >= 0) if rows is None else rows
    # A shifted matrix has no true zero for duplicates to be near.
    radius = 0.0 if space.kind == "dissimilarity" else duplicates.radius(space)
    arguments = rows.astype(np.int32), codes[rows], radius, also, space.config.seed
    return _survey(space.rows, *arguments).costing(flops=2e6 * (space.width or 0))


def memory(space: Space, n_rows: int) -> int:
    """What a shard needs for the tiles of this many rows."""
    row_bytes = 16 * n_rows * space.width if space.width else 8 * TILE * space.n
    return min(row_bytes, 16 * space.n * (space.width or space.n)) + 48 * TILE**2


@step("labels", version=1)
def _survey(
    layout: Layout,
    space: Prepared,
    rows: Ints,
    codes: Ints,
    radius: float,
    also: float | None,
    seed: int,
) -> Rounds[Gauge]:
    ordered, labels, pairs = yield from single_shard(_arrange, rows, codes, seed)
    genuine = yield from pair_distances(layout, space, pairs)
    return (yield from single_shard(_calibrate, space, ordered, labels, genuine, radius, also))


def _arrange(context: Context, rows: Ints, codes: Ints, seed: int) -> tuple[Array, Array, Array]:
    """The rows and their codes in order of label, and the genuine pairs or a sample of them."""
    # Labels of one size stand together, so that a tile's columns have equally many marks.
    codes = np.argsort(np.argsort(np.bincount(codes), kind="stable")).astype(np.int32)[codes]
    order = np.argsort(codes, kind="stable")
    rows, codes = rows[order], codes[order]
    later = np.searchsorted(codes, codes, "right") - np.arange(len(codes)) - 1
    ends = np.cumsum(later)
    if (total := later.sum()) > _SAMPLED_GENUINE:
        drawn = np.sort(np.random.default_rng(seed).integers(total, size=_SAMPLED_GENUINE))
    else:
        drawn = np.arange(total)
    first = np.searchsorted(ends, drawn, "right")
    pairs = rows[np.column_stack([first, first + ends[first] - drawn])]
    return context.write(rows), context.write(codes), context.write(pairs)


def stored(context: Context, values: Ints) -> Array:
    """For a round whose shards would otherwise each carry these."""
    return context.write(values)


def pair_distances(layout: Layout, space: Prepared, pairs: Array) -> Rounds[Array]:
    """The exact distance between each pair of rows."""
    # Sized for a space that is held whole. A shard copies the rows of any other in parts.
    blocks = split(len(pairs), max(2**15, len(pairs) // (4 * layout.slots) + 1))
    return Array.concatenate((yield [Shard(_measure, space, pairs, block) for block in blocks]))


def _measure(context: Context, space: Prepared, pairs: Array, block: slice) -> Array:
    listed = context.read(pairs, block)
    distances = np.empty(len(listed))
    for part in split(len(listed), context.memory // (2 * space.values.row_bytes + 64)):
        if not len(own := listed[part]):
            continue
        values, where = context.gather(space.values, own)
        if space.kind == "distance":
            distances[part] = values[where[:, 0], own[:, 1]]
        else:
            distances[part] = squares.pair_distances(values, where, unit_scale(space.magnitude))
    return context.write(distances)


def _calibrate(
    context: Context,
    space: Prepared,
    rows: Array,
    codes: Array,
    sample: Array,
    radius: float,
    also: float | None,
) -> Gauge:
    distances = context.read(sample)
    centre, lengths = np.empty(0), 0.0
    scale = unit_scale(float(distances.max(initial=0)))
    if space.kind == "vectors":
        spread = context.read(rows)[:: len(rows) // _SAMPLED_ROWS + 1]
        values, where = context.gather(space.values, spread)
        centre, scale = centre_of(values, where), unit_scale(space.magnitude)
        offsets = np.empty((len(where), len(centre)))
        lengths = 2 * float(np.quantile(offset_rows(values, where, centre, scale, offsets), 0.9))

    duplicate = (radius * scale) ** 2
    genuine = np.sort(squares.from_distances(distances, scale, duplicate))
    genuine = genuine[genuine != 0] if genuine.any() else np.ones(1)
    low, lower, middle, upper = np.quantile(genuine, [0.05, 0.25, 0.5, 0.75])
    error, near = squares.ROUNDING["float32"]
    is_safe = error * lengths < 2e-4 * (upper - lower) and low > 4 * near * lengths > 1e-20
    precision = "float32" if is_safe and len(rows) > _FEW_ITEMS else "float64"
    edges = bins.even_edges(genuine) if precision == "float32" and also is None else None
    if edges is None:
        levels = bins.levels(genuine)
        edges = bins.edges_around(middle, levels, squares.tie_width(levels, lengths, precision))
        if also is not None and 0 < also < np.inf:
            edges = np.sort(np.append(edges, (also * scale) ** 2))
    return Gauge(
        space, rows, codes, centre, scale, duplicate, lengths, precision, context.write(edges)
    )


def grid(lines: slice, size: int | None = None) -> list[slice]:
    size = size or TILE
    return [slice(at, min(at + size, lines.stop)) for at in range(lines.start, lines.stop, size)]


def triangle(lines: slice) -> list[Place]:
    """The tiles that hold each pair of these lines once, or twice if they are on the diagonal."""
    return [(a, b) for a in grid(lines) for b in grid(slice(a.start, lines.stop))]


def spans(codes: Ints, place: Place) -> Ints:
    """For each row of a tile, the range of columns that have its label."""
    own, others = codes[place[0]], codes[place[1]]
    return np.column_stack([np.searchsorted(others, own, side) for side in ("left", "right")])


def tiles(
    context: Context, gauge: Gauge, rows: Ints, places: Iterable[Place], precision: str = ""
) -> Iterator[tuple[Place, Floats]]:
    """The squares between two ranges of `rows`, for each place. A tile lasts until the next."""
    if gauge.space.kind == "distance":
        return _matrix_tiles(context, gauge, rows, places)
    return _product_tiles(context, gauge, rows, list(places), precision or gauge.precision)


def _matrix_tiles(
    context: Context, gauge: Gauge, rows: Ints, places: Iterable[Place]
) -> Iterator[tuple[Place, Floats]]:
    held = None
    for a, b in places:
        if a != held:
            held, (values, where) = a, context.gather(gauge.space.values, rows[a])
        distances = values[where[:, None], rows[b]]
        yield (a, b), squares.from_distances(distances, gauge.scale, gauge.duplicate)


def _product_tiles(
    context: Context, gauge: Gauge, rows: Ints, places: list[Place], precision: str
) -> Iterator[tuple[Place, Floats]]:
    values, where = context.gather(gauge.space.values, rows)
    centred = np.empty((len(rows), len(gauge.centre)), precision)
    lengths = offset_rows(values, where, gauge.centre, gauge.scale, centred)
    assert gauge.space.fingerprints is not None
    fingerprints = context.take(gauge.space.fingerprints, rows)
    block = squares.Block(values, where, lengths.astype(precision), fingerprints)
    xp, rounding = context.xp, squares.ROUNDING[precision]
    shapes = [(a.stop - a.start, b.stop - b.start) for a, b in places]
    on_device: Any = xp.asarray(centred)
    buffer = xp.empty(max((a * b for a, b in shapes), default=0), precision)
    for (a, b), shape in zip(places, shapes, strict=True):
        products = buffer[: shape[0] * shape[1]].reshape(shape)
        tile = to_host(xp.matmul(on_device[a], on_device[b].T, out=products))
        sides = block.cut(a), block.cut(b)
        squares.from_products(tile, *sides, gauge.scale, gauge.duplicate, rounding)
        yield (a, b), tile
