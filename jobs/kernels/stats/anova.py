"""Which features differ between groups."""

import numpy as np

from embedgeom.jobs.kernels.types import Floats, Ints


def one_way(values: Floats, groups: Ints) -> tuple[float, float]:
    """F and its p, leaving out NaN values. Both are NaN where the test is not defined."""
    from scipy.special import fdtrc

    known = ~np.isnan(values)
    values = values[known]
    _, first, group, size = np.unique_all(groups[known])
    between_df, within_df = len(size) - 1, len(values) - len(size)
    if between_df < 1 or within_df < 1 or np.ptp(values) == 0:
        return np.nan, np.nan
    values = (values - values[0]) / np.ptp(values)
    # Offsets from a member make a constant group's spread exactly 0.
    offsets = values - values[first][group]
    mean_offset = np.bincount(group, offsets) / size
    within = np.sum((offsets - mean_offset[group]) ** 2)
    between = size @ (values[first] + mean_offset - values.mean()) ** 2
    f = float(between / between_df / (within / within_df)) if within else np.inf
    return f, float(fdtrc(between_df, within_df, f))


def benjamini_hochberg(p: Floats) -> Floats:
    """The least false discovery rate at which each test passes. A NaN is no test, and stays."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    q = np.full(len(p), np.nan)
    q[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q
