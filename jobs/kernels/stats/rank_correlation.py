"""Spearman's rho, with a bootstrap interval and a test that permutes whole encoders."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from embedgeom.jobs.kernels.ties import levels
from embedgeom.jobs.kernels.types import Floats, Ints

_PERMUTATIONS = 9999
_BATCH_VALUES = 2**20


def _weighted_ranks(values: Floats, copies: Ints) -> Floats:
    """Mean ranks, about their centre, when row b of `copies` says how often each value occurs."""
    order = np.argsort(values)
    _, starts, level = np.unique(levels(values)[order], return_index=True, return_inverse=True)
    tied = np.add.reduceat(copies[:, order], starts, axis=1)
    ranks = np.empty(copies.shape)
    ranks[:, order] = (np.cumsum(tied, axis=1) - (tied + len(values)) / 2)[:, level]
    return ranks


def _ranks(values: Floats) -> Floats:
    ranks: Floats = _weighted_ranks(values, np.ones((1, len(values)), int))[0]
    ranks /= np.linalg.norm(ranks)
    return ranks


def spearman(x: Floats, y: Floats) -> tuple[float, float]:
    """Rho and its two-sided p from Student's t. Neither array may be constant."""
    from scipy.special import stdtr

    rho, freedom = float(np.clip(_ranks(x) @ _ranks(y), -1, 1)), len(x) - 2
    if abs(rho) > 1 - 1e-14:
        return math.copysign(1, rho), 0.0
    return rho, float(2 * stdtr(freedom, -abs(rho) * math.sqrt(freedom / (1 - rho**2))))


def bootstrap_interval(x: Floats, y: Floats, resamples: int, seed: int) -> tuple[float, float]:
    """The 95% percentile interval of rho. A resample with a constant side has no rho."""
    rng, n = np.random.default_rng(seed), len(x)
    rhos = []
    for done in range(0, resamples, batch := max(1, _BATCH_VALUES // n)):
        copies = rng.multinomial(n, np.full(n, 1 / n), min(batch, resamples - done))
        a, b = _weighted_ranks(x, copies), _weighted_ranks(y, copies)
        spreads = np.sqrt((copies * a * a).sum(axis=1) * (copies * b * b).sum(axis=1))
        rhos += ((copies * a * b).sum(axis=1)[spreads > 0] / spreads[spreads > 0]).tolist()
    low, high = np.percentile(rhos, [2.5, 97.5]) if rhos else (math.nan, math.nan)
    return float(low), float(high)


def encoder_p(x: Floats, y: Floats, design: Ints, modalities: Ints, seed: int) -> float:
    """The two-sided p of rho when whole encoders change places. NaN if none can.

    A row of `design` is a pair's dataset and its two encoders. Two encoders may change places if
    they have one modality and the same partners, so every permutation yields the same pairs.
    """
    dataset, first, second = design.T
    pair_at = np.full((dataset.max() + 1, len(modalities), len(modalities)), -1)
    pair_at[dataset, second, first] = pair_at[dataset, first, second] = np.arange(len(design))
    classes = _interchangeable(pair_at >= 0, modalities)
    is_exact = math.prod(math.factorial(len(each)) for each in classes) <= _PERMUTATIONS
    ranks_x, ranks_y = _ranks(x), _ranks(y)
    observed = abs(ranks_x @ ranks_y) - 1e-12
    extreme = total = int(not is_exact)
    has_moved = False
    for renamed in _permutations(classes, len(modalities), is_exact, len(design), seed):
        rows = pair_at[dataset, renamed[:, first], renamed[:, second]]
        extreme += int(np.count_nonzero(np.abs(ranks_y[rows] @ ranks_x) >= observed))
        total += len(rows)
        has_moved |= bool((rows != np.arange(len(design))).any())
    return extreme / total if has_moved else math.nan


def _interchangeable(is_pair: Ints, modalities: Ints) -> list[list[int]]:
    classes: list[list[int]] = []
    for encoder in range(len(modalities)):
        for members in classes:
            swap = np.arange(len(modalities))
            swap[[encoder, members[0]]] = members[0], encoder
            if modalities[encoder] == modalities[members[0]] and np.array_equal(
                is_pair[:, encoder], is_pair[:, members[0], swap]
            ):
                members.append(encoder)
                break
        else:
            classes.append([encoder])
    return classes


def _permutations(
    classes: list[list[int]], n_encoders: int, is_exact: bool, n_pairs: int, seed: int
) -> Iterator[Ints]:
    if is_exact:
        choices = itertools.product(*map(itertools.permutations, classes))
        listed = np.array([sum(choice, ()) for choice in choices])
    else:
        rng = np.random.default_rng(seed)
        listed = np.hstack([rng.permuted(np.tile(c, (_PERMUTATIONS, 1)), axis=1) for c in classes])
    renamed = np.empty((len(listed), n_encoders), int)
    renamed[:, np.concatenate(classes)] = listed
    yield from np.array_split(renamed, -(-len(listed) * n_pairs // _BATCH_VALUES))
