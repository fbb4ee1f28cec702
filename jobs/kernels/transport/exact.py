"""Exact optimal transport on a small dense cost matrix, by shortest augmenting paths.

Each column has a toll, and a row only ever ships where cost plus toll is least for it. A search
from a row with supply left is Dijkstra's over the columns; raising the tolls of those it passed
keeps that rule true, so the plan is optimal once all is shipped.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.simd.instructions import (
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
    smallest,
    splat,
    write,
)
from embedgeom.jobs.kernels.transport.shipments import Plan, augment, bit, words_for
from embedgeom.jobs.kernels.types import Floats, Ints


class Market(NamedTuple):
    cost: Floats
    """At `row * padded(n_columns) + column`. The padding must be finite."""
    toll: Floats
    open_toll: Floats
    """The toll, but infinite once the search has settled a column, and in the padding."""
    offer: Floats
    """The least distance found so far to each column that is not settled."""
    offered_by: Floats
    """The row that made the offer; a float, so that it travels in lanes."""
    settled: Ints
    settled_at: Floats


def empty_market(side: int, cells: int) -> Market:
    """Room for any problem with at most `side` rows or columns and `cells` cells."""
    cost = aligned(cells + LANES * side)
    cost[:] = 0
    toll, open_toll, offer, offered_by = (aligned(side + LANES) for _ in range(4))
    settled = np.empty(side, np.uint32)
    return Market(cost, toll, open_toll, offer, offered_by, settled, np.empty(side))


@inlined
def padded(count: int) -> int:
    return (count + LANES - 1) & -LANES


@inlined
def least_cost(
    plan: Plan, market: Market, supply: Ints, demand: Ints, n_rows: int, n_columns: int
) -> float:
    """The cost of moving all `supply` to `demand`, whose sums are equal. Both are used up.

    It is fastest with the longer side as rows.
    """
    width, row_words = padded(n_columns), words_for(n_rows)
    for word in range(n_columns * row_words):
        plan.carriers[word] = 0
    _set_first_tolls(market, n_rows, n_columns)
    for row in range(n_rows):
        while supply[row] > 0:
            _search(plan, market, supply, demand, n_rows, width, row)

    total = 0.0
    for column in range(n_columns):
        for word in range(row_words):
            rows = plan.carriers[column * row_words + word]
            while rows:
                row = 64 * word + lowest_bit(rows)
                rows = without_lowest_bit(rows)
                total += plan.shipped[column * n_rows + row] * market.cost[row * width + column]
    return total


@inlined
def _set_first_tolls(market: Market, n_rows: int, n_columns: int) -> None:
    """Any tolls would be right. These make columns equally dear on average, so few rows clash."""
    width = padded(n_columns)
    for at in range(0, width, LANES):
        sums = splat(0.0)
        for row in range(n_rows):
            sums += read(market.cost, row * width + at)
        write(market.toll, at, sums)
    for column in range(width):
        market.toll[column] = -market.toll[column] / n_rows if column < n_columns else np.inf


@inlined
def _search(
    plan: Plan, market: Market, supply: Ints, demand: Ints, n_rows: int, width: int, source: int
) -> None:
    """Ship from `source` along shortest paths, until it is empty or a path is cut."""
    cost, toll, open_toll, offer, offered_by, settled, settled_at = market
    row_words = words_for(n_rows)
    for word in range(row_words):
        plan.seen_rows[word] = 0
    plan.seen_rows[source >> 6] = bit(source)
    for at in range(0, width, LANES):
        write(open_toll, at, read(toll, at))
        write(offer, at, read(cost, source * width + at) + read(toll, at))
        write(offered_by, at, splat(source))

    n_settled = 0
    while True:
        column, distance = _best_offer(offer, width)
        plan.via_row[column] = int(offered_by[column])
        if demand[column] > 0 and not augment(
            plan, supply, demand, n_rows, row_words, source, column
        ):
            break
        settled[n_settled], settled_at[n_settled] = column, distance
        n_settled += 1
        # Whole lanes are written, because a read of them would stall on a single write.
        at, lane = column & -LANES, 1 << (column & (LANES - 1))
        write(offer, at, choose(lane, splat(np.inf), read(offer, at)))
        write(open_toll, at, choose(lane, splat(np.inf), read(open_toll, at)))
        for word in range(row_words):
            rows = plan.carriers[column * row_words + word] & ~plan.seen_rows[word]
            plan.seen_rows[word] |= rows
            while rows:
                row = 64 * word + lowest_bit(rows)
                rows = without_lowest_bit(rows)
                plan.via_column[row] = column
                _make_offers(
                    market, width, row, distance - cost[row * width + column] - toll[column]
                )
    for index in range(n_settled):
        toll[settled[index]] += distance - settled_at[index]


@inlined
def _make_offers(market: Market, width: int, row: int, distance: float) -> None:
    for at in range(0, width, LANES):
        price = read(market.cost, row * width + at) + read(market.open_toll, at)
        new, old = price + splat(distance), read(market.offer, at)
        write(market.offer, at, minimum(new, old))
        write(
            market.offered_by, at, choose(below(new, old), splat(row), read(market.offered_by, at))
        )


@inlined
def _best_offer(offer: Floats, width: int) -> tuple[int, float]:
    lanes, groups = read(offer, 0), splat(0.0)
    for at in range(LANES, width, LANES):
        groups = choose(below(read(offer, at), lanes), splat(at), groups)
        lanes = minimum(read(offer, at), lanes)
    best = smallest(lanes)
    worse = below(splat(best), lanes)
    lane = lowest_bit(~worse)
    return int(smallest(choose(1 << lane, groups, splat(np.inf)))) + lane, best
