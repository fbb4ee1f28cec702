"""Splitting and scoring odd-one-out trials: rows of three item numbers, the odd one last."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Trials = NDArray[np.int64]

HELD_OUT_SHARE = 0.15


def triplet_numbers(trials: Trials) -> NDArray[np.intp]:
    """The same number for trials that show the same three items."""
    return np.unique(np.sort(trials, axis=1), axis=0, return_inverse=True)[1].ravel()


def split(trials: Trials, seed: int) -> tuple[Trials, Trials, Trials]:
    """Training, validation and test trials. Repeats of a triplet stay together."""
    triplets = triplet_numbers(trials)
    count = int(triplets.max()) + 1
    rank = np.random.default_rng(seed).permutation(count)[triplets]
    side = np.minimum(rank // round(HELD_OUT_SHARE * count), 2)
    return trials[side == 2], trials[side == 1], trials[side == 0]


def cosine_accuracy(vectors: NDArray[Any], trials: Trials) -> float:
    """How often the pair that was kept together has the largest cosine. Ties share the credit."""
    vectors = vectors.astype(np.float64)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    units = vectors / np.where(lengths > 0, lengths, 1)
    credit = 0.0
    for block in np.array_split(trials, 1 + len(trials) // 512):
        a, b, odd = units[block.T]
        cosines = np.stack([np.vecdot(a, b), np.vecdot(a, odd), np.vecdot(b, odd)])
        best = cosines == cosines.max(axis=0)
        credit += (best[0] / best.sum(axis=0)).sum()
    return float(credit / len(trials))


def noise_ceiling(trials: Trials) -> tuple[float | None, int]:
    """The best accuracy possible on the trials whose triplet repeats, and their number."""
    triplets = triplet_numbers(trials)
    votes = np.zeros((triplets.max() + 1, 3), np.int64)
    np.add.at(votes, (triplets, (trials[:, :2] < trials[:, 2:]).sum(axis=1)), 1)
    repeated = votes[votes.sum(axis=1) > 1]
    total = int(repeated.sum())
    return (float(repeated.max(axis=1).sum() / total) if total else None), total
