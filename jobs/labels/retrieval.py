"""How well each labelled item finds the others of its label."""

import numpy as np
from pydantic import Field

from embedgeom.jobs import search, units
from embedgeom.jobs.job import Job, Outcome, Settings
from embedgeom.jobs.kernels.labels import ranks
from embedgeom.jobs.kernels.labels.errors import query_error
from embedgeom.jobs.kernels.types import Ints
from embedgeom.jobs.labels import all_pairs, marks
from embedgeom.jobs.labels import gauge as gauges
from embedgeom.jobs.labels.all_pairs import Counted
from embedgeom.jobs.labels.gauge import Gauge, grid, spans, tiles
from embedgeom.jobs.search import Neighbors
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, Step, single_shard, step
from embedgeom.schemas.records import Array, Record
from embedgeom.schemas.tables import count, measure, number

# The means of the first `ranks.MEASURES`, and their reach in `query_error`. An item counts twice in
# an average over pairs, which is four times the variance, but is nearest to about one other.
MEANS = {"rank1": 1, "map_at_r": 3, "mean_ap": 3}

_FEWEST_QUERIES = 1000
_QUERIES_A_SHARD = 1024
_MARKS_A_SHARD = 2**22
_QUERIES_A_TILE = 256


class RetrievalSettings(Settings):
    exact_items: int = Field(50_000, ge=2)
    """With more labelled items, the queries are a sample that takes about as long to rank."""
    k: int = Field(10, ge=1)
    """The most neighbours that `label_agreement` looks at."""


class Ranked(Record):
    positions: Array
    """The queries, as positions in the `Gauge`."""
    measures: Array
    """Each one's `ranks.MEASURES`. NaN for the only item of a label."""


def of(space: Space) -> Step:
    settings, codes = space.config[RetrievalSettings], gauges.label_codes(space)
    labelled, agreement = np.flatnonzero(codes >= 0), None
    if len(labelled) > settings.exact_items:
        near = search.nearest(units.subset(space, labelled), settings.k)
        agreement = _agree(near, codes[labelled], min(settings.k, len(labelled) - 1))
    return _summarise(gauges.of(space), ranked(space), agreement)


def ranked(space: Space) -> Step:
    """The step whose result is `Ranked`. Spaces with the same labels have the same queries."""
    settings, codes = space.config[RetrievalSettings], gauges.label_codes(space)
    n = int(np.count_nonzero(codes >= 0))
    if n <= settings.exact_items and all_pairs.keeps_marks(codes):
        return _score_all(
            gauges.of(space), all_pairs.of(space, gauges.of(space), n, True), settings.k
        )
    most = min(n, max(_FEWEST_QUERIES, settings.exact_items**2 // n))
    return _rank(gauges.of(space), most, settings.k, space.config.seed).costing(
        memory=gauges.memory(space, _QUERIES_A_SHARD + marks.PANEL)
        + 32 * min(n**2, _MARKS_A_SHARD),
        flops=n * most * ((space.width or 0) + 200),
    )


@step("retrieval", version=1)
def _score_all(context: Context, gauge: Gauge, counted: Counted, k: int) -> Ranked:
    assert counted.marks is not None
    assert counted.impostors is not None
    positions = np.arange(gauge.n)
    starts = marks.starts_of(context.read(gauge.codes), positions)
    found = context.read(counted.marks), context.read(counted.impostors)
    return Ranked(context.write(positions), context.write(marks.score(gauge, starts, *found, k)))


@step("retrieval", version=1, dense=True)
def _rank(layout: Layout, gauge: Gauge, most: int, k: int, seed: int) -> Rounds[Ranked]:
    """Each shard takes some queries against all the items, and keeps their marks to itself."""
    parts = yield from single_shard(_choose_queries, gauge, most, seed)
    found = yield [Shard(_rank_queries, gauge, queries, k) for queries in parts]
    return Ranked(Array.concatenate(parts), Array.concatenate(found))


def _choose_queries(context: Context, gauge: Gauge, most: int, seed: int) -> list[Array]:
    codes = context.read(gauge.codes)
    queries = np.flatnonzero(np.bincount(codes)[codes] > 1)
    queries = np.sort(np.random.default_rng(seed).permutation(queries)[:most])
    loads = np.maximum(np.bincount(codes)[codes[queries]], _MARKS_A_SHARD // _QUERIES_A_SHARD)
    cuts = np.flatnonzero(np.diff((np.cumsum(loads) - loads) // _MARKS_A_SHARD)) + 1
    return [context.write(part) for part in np.split(queries, cuts)]


def _rank_queries(context: Context, gauge: Gauge, chosen: Array, k: int) -> Array:
    queries, rows, codes = map(context.read, (chosen, gauge.rows, gauge.codes))
    starts, own = marks.starts_of(codes, queries), marks.measure(context, gauge, queries)
    counting = marks.uncounted(gauge, starts, own)
    for panel in grid(slice(0, gauge.n), marks.PANEL):
        positions = np.r_[queries, panel]
        others = slice(len(queries), len(positions))
        places = [(a, others) for a in grid(slice(0, len(queries)), _QUERIES_A_TILE)]
        for place, tile in tiles(context, gauge, rows[positions], places):
            ranks.count_rows(tile, spans(codes[positions], place), counting.cut(place[0]))
    return context.write(marks.score(gauge, starts, own, counting.counts, k))


@step("retrieval", version=1)
def _agree(layout: Layout, near: Neighbors, codes: Ints, k: int) -> Rounds[Array]:
    """`label_agreement` of every labelled item, where only some are queries."""
    stored = yield from single_shard(gauges.stored, codes)
    blocks = layout.blocks(len(codes), 2**16, 4 * near.indices.row_bytes)
    return Array.concatenate((yield [Shard(_shares, near, stored, rows, k) for rows in blocks]))


def _shares(context: Context, near: Neighbors, stored: Array, rows: slice, k: int) -> Array:
    codes = context.read(stored)
    own = codes[rows]
    looked_at = np.minimum(np.bincount(codes)[own] - 1, k)
    agrees = codes[context.read(near.indices, rows)[:, :k]] == own[:, None]
    agreeing = np.count_nonzero(agrees & (np.arange(k) < looked_at[:, None]), axis=1)
    return context.write(agreeing / np.where(looked_at, looked_at, np.nan))


@step("retrieval", version=1)
def _summarise(context: Context, gauge: Gauge, found: Ranked, agreement: Array | None) -> Outcome:
    rows, measures = context.read(gauge.rows), context.read(found.measures)
    is_query = ~np.isnan(measures[:, 0])
    positions, measures = context.read(found.positions)[is_query], measures[is_query]
    codes = context.read(gauge.codes)[positions]
    values: dict[str, float] = {"n_queries": len(positions)}
    for (name, reach), each in zip(MEANS.items(), measures.T, strict=False):
        values[name] = each.mean()
        values[f"{name}_se"] = query_error(each, codes, gauge.n, reach)

    points = np.full((2, gauge.space.n), np.nan)
    points[:, rows[positions]] = measures[:, 2:].T
    if agreement is not None:
        points[1, np.sort(rows)] = context.read(agreement)
    columns = zip(ranks.MEASURES[2:], map(context.write, points), strict=True)
    return Outcome(values, points=dict(columns))


JOB = Job(
    "retrieval",
    "How well each item finds the others of its label, and which labels look wrong.",
    RetrievalSettings,
    columns={
        "spaces": {
            "rank1": measure("The share of queries whose nearest item has their label."),
            "rank1_se": number("Its standard error."),
            "map_at_r": measure("Mean average precision in the top R places, for R others alike."),
            "map_at_r_se": number("Its standard error."),
            "mean_ap": measure("Mean average precision: 1 if every item ranks its label first."),
            "mean_ap_se": number("Its standard error."),
            "n_queries": count("Items that were ranked against all the others."),
        },
        "points": {
            "average_precision": number("The item's, as a query. Null if it was not one."),
            "label_agreement": number("The share of its nearest items that have its label."),
        },
    },
    space=of,
)
