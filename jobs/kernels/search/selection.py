"""Picking the lowest of a few float32 scores, by counting in SIMD rather than by sorting."""

from typing import Any

import numpy as np
from numba import types

from embedgeom.jobs.kernels.simd.instructions import (
    WORD,
    WORD_BITS,
    call,
    inlined,
    instruction,
    scores_below,
)
from embedgeom.jobs.kernels.types import Floats


def empty_scores(n_rows: int, length: int) -> Floats:
    """Scores are read a word's worth at a time, so the last row needs room after it."""
    size = n_rows * length
    return np.empty(size + WORD_BITS, np.float32)[:size].reshape(n_rows, length)


@instruction(types.int64(types.int64))
def bit_count(builder: Any, word: Any) -> Any:
    return call(builder, "llvm.ctpop.i64", WORD, word)


@inlined
def word_below(scores: Floats, start: int, bound: np.float32) -> int:
    """A bit for each of the scores from `start`, as far as they go, that is below the bound."""
    beyond = max(start + WORD_BITS - len(scores), 0)
    word: int = scores_below(scores, start, bound, 0) & np.int64(~np.uint64(0) >> np.uint64(beyond))
    return word


@inlined
def count_below(scores: Floats, bound: np.float32) -> int:
    count = 0
    for start in range(0, len(scores), WORD_BITS):
        count += bit_count(word_below(scores, start, bound))
    return count


@inlined
def cut(scores: Floats, fewest: int, most: int) -> np.float32:
    """A value that at most `most` scores are below and, ties permitting, at least `fewest`."""
    low, high = _extremes(scores)
    if count_below(scores, high) <= most:
        return high
    while True:
        middle = np.float32(low + (high - low) * np.float32(0.5))
        if not low < middle < high:
            return low
        below = count_below(scores, middle)
        if fewest <= below <= most:
            return middle
        low, high = (low, middle) if below > most else (middle, high)


@inlined
def _extremes(scores: Floats) -> tuple[np.float32, np.float32]:
    # Through integers, whose minimum and maximum vectorise.
    low = high = _in_order(np.float32(scores[0]).view(np.int32))
    for position in range(len(scores)):
        key = _in_order(np.float32(scores[position]).view(np.int32))
        low, high = min(low, key), max(high, key)
    return np.int32(_in_order(low)).view(np.float32), np.int32(_in_order(high)).view(np.float32)


@inlined
def _in_order(bits: np.int32) -> np.int32:
    """A float's bits as an integer that sorts as the float does, and back again."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))
