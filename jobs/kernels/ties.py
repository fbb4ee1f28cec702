"""Equality up to rounding, so that the order of a sum never decides a rank or a cut."""

import numpy as np

from embedgeom.jobs.kernels.types import Floats, Ints

_ROUNDING = 1e-10


def is_constant(values: Floats, scale: float = 0.0) -> bool:
    """Whether the values differ only by rounding, at their own size or at `scale`."""
    return not len(values) or bool(np.ptp(values) <= _ROUNDING * max(scale, np.abs(values).max()))


def levels(values: Floats) -> Ints:
    """Each value's position among the distinct values, from 0."""
    order = np.argsort(values)
    ordered = values[order]
    rises = np.diff(ordered, prepend=ordered[:1]) > _ROUNDING * np.abs(ordered)
    level = np.empty(len(values), np.int64)
    level[order] = np.cumsum(rises)
    return level


def mean_ranks(values: Floats) -> Floats:
    """Ranks from 1; tied values share their mean rank."""
    level = levels(values)
    counts = np.bincount(level)
    ranks: Floats = (np.cumsum(counts) - (counts - 1) / 2)[level]
    return ranks
