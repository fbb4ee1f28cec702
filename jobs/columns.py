"""Exact statistics of stored columns, a block of rows at a time. NaN counts as no value."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs.steps import Context, Rounds, Shard, single_shard, split
from embedgeom.schemas.records import Array

BLOCK_ROWS = 2**18

# A block is summed up by this many of its values, which place a rank to that share of the rows.
_MARKS = 1024


def blocks(n_rows: int) -> list[slice]:
    return split(n_rows, BLOCK_ROWS)


def at_once[**P, T](
    n_rows: int, rounds: Callable[P, Rounds[T]], *args: P.args, **kwargs: P.kwargs
) -> Rounds[T]:
    """A generator's rounds. For one block of rows, a single shard runs them all.

    They should write only arrays that the result keeps: no others would be tidied away.
    """
    if n_rows > BLOCK_ROWS:
        return (yield from rounds(*args, **kwargs))
    result: T = yield from single_shard(_run_rounds, _Named(rounds), args, kwargs)
    return result


class _Named:
    """A function among a shard's arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.key = function, function.__qualname__


def _run_rounds(context: Context, rounds: _Named, args: Any, kwargs: Any) -> Any:
    return run_here(context, rounds.function(*args, **kwargs))


def run_here[T](context: Context, rounds: Rounds[T]) -> T:
    """Run a generator's shards one after another, within this one."""
    results: Any = None
    try:
        while True:
            shards = rounds.send(results)
            results = [each.function(context, *each.args, **each.kwargs) for each in shards]
    except StopIteration as stop:
        value: T = stop.value
        return value


def sums(array: Array, terms: Callable[..., Any], *args: Any) -> Rounds[NDArray[Any]]:
    """The sum, over blocks, of `terms(rows, *args)`: a module-level function."""
    found = yield [Shard(_apply, array, rows, _Named(terms), args) for rows in blocks(len(array))]
    total: NDArray[Any] = np.sum(found, axis=0)
    return total


def _apply(context: Context, array: Array, rows: slice, terms: _Named, args: Any) -> NDArray[Any]:
    return np.asarray(terms.function(context.read(array, rows), *args))


def quantiles(array: Array, shares: Sequence[float], columns: slice) -> Rounds[NDArray[Any]]:
    """As `np.nanquantile` of these columns, with a row for each share.

    One round brackets the ranks from evenly spaced values of each block. A second fetches the few
    values within the brackets.
    """
    spans = blocks(len(array))
    marks, counts = zip(
        *(yield [Shard(_mark, array, rows, columns) for rows in spans]), strict=True
    )
    totals = np.sum(counts, axis=0)
    ranks = np.outer(shares, np.maximum(totals - 1, 0))
    brackets = np.stack(
        [
            _bracket(np.array(marks)[:, at], np.array(counts)[:, at], ranks[:, at])
            for at in range(len(totals))
        ]
    )
    inside = yield [Shard(_within, array, rows, columns, brackets) for rows in spans]
    found = np.full(ranks.shape, np.nan)
    for place, pieces in enumerate(zip(*inside, strict=True)):
        column, share = divmod(place, len(shares))
        if totals[column]:
            found[share, column] = _at_rank(ranks[share, column], *zip(*pieces, strict=True))
    return found


def _columns(context: Context, array: Array, rows: slice, columns: slice) -> NDArray[Any]:
    return context.read(array, rows).reshape(rows.stop - rows.start, -1)[:, columns].T


def _mark(
    context: Context, array: Array, rows: slice, columns: slice
) -> tuple[NDArray[Any], NDArray[Any]]:
    ordered = np.sort(np.ascontiguousarray(_columns(context, array, rows, columns)))
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    return np.take_along_axis(ordered, _places(counts), axis=1), counts


def _places(counts: NDArray[Any]) -> NDArray[Any]:
    """Where the marks stand among so many sorted values: from the first to the last."""
    places: NDArray[Any] = np.maximum(counts[:, None] - 1, 0) * np.arange(_MARKS + 1) // _MARKS
    return places


def _bracket(marks: NDArray[Any], counts: NDArray[Any], ranks: NDArray[Any]) -> NDArray[Any]:
    """For each rank, a value at or below the one there, and a value at or above the next."""
    order = np.argsort(marks, axis=None, kind="stable")
    ordered = marks.ravel()[order]
    # A mark vouches for its block's values since the mark before.
    vouched = np.diff(_places(counts), prepend=-1) * (counts[:, None] > 0)
    at_least = np.cumsum(vouched.ravel()[order])
    unvouched = np.sum(-(-counts // _MARKS))
    low = np.searchsorted(at_least, np.floor(ranks) - unvouched, side="right") - 1
    high = np.searchsorted(at_least, np.ceil(ranks) + 1)
    return np.take(ordered, np.column_stack([low, high]), mode="clip")


def _within(
    context: Context, array: Array, rows: slice, columns: slice, brackets: NDArray[Any]
) -> list[tuple[int, NDArray[Any], NDArray[Any]]]:
    """For each bracket: how many values lie below it, and those within it, with their counts."""
    found = []
    for values, own in zip(_columns(context, array, rows, columns), brackets, strict=True):
        for low, high in own:
            distinct, counts = np.unique(
                values[(low <= values) & (values <= high)], return_counts=True
            )
            found.append((int(np.count_nonzero(values < low)), distinct, counts))
    return found


def _at_rank(rank: float, below: Sequence[int], values: Any, counts: Any) -> float:
    order = np.argsort(distinct := np.concatenate(values))
    ends = sum(below) + np.cumsum(np.concatenate(counts)[order])
    low, high = distinct[order[np.searchsorted(ends, [np.floor(rank), np.ceil(rank)], "right")]]
    return float(low if low == high else low * (1 - rank % 1) + high * (rank % 1))


def median(array: Array, column: int = 0) -> Rounds[float]:
    return float((yield from quantiles(array, [0.5], slice(column, column + 1)))[0, 0])


def looked_up(tables: Sequence[Array], places: Array | None) -> Rounds[list[Array]]:
    """`table[places]` for each table. With no places, they stay as they are."""
    if places is None:
        return list(tables)
    found = yield [Shard(_look_up, tables, places, rows) for rows in blocks(len(places))]
    return [Array.concatenate(column) for column in zip(*found, strict=True)]


def _look_up(context: Context, tables: Sequence[Array], places: Array, rows: slice) -> list[Array]:
    wanted = context.read(places, rows)
    return [context.write(context.take(table, wanted)) for table in tables]


def nulls(context: Context, n_rows: int) -> Array:
    """A column of NaN, in which one stored block stands for them all."""
    count, rest = divmod(n_rows, BLOCK_ROWS)
    whole = [context.write(np.full(BLOCK_ROWS, np.nan))] * count if count else []
    return Array.concatenate([*whole, context.write(np.full(rest, np.nan))])


def tally(
    context: Context, arrays: Sequence[Array], values: slice, n_columns: int = 1
) -> NDArray[np.int64]:
    """How often each of a range of row numbers stands in these arrays' first columns."""
    counts = np.zeros(values.stop - values.start, np.int64)
    for array in arrays:
        for rows in array.chunks:
            listed = _columns(context, array, rows, slice(n_columns)).T.ravel() - values.start
            np.add.at(counts, listed[(listed >= 0) & (listed < len(counts))], 1)
    return counts
