"""What the measures of `similarity` read when the units of one space are shuffled."""

from collections.abc import Callable
from typing import Any

import numpy as np

from embedgeom.jobs import distances, moments
from embedgeom.jobs.distances import Source
from embedgeom.jobs.job import Row, check_k
from embedgeom.jobs.kernels.linalg import maps
from embedgeom.jobs.kernels.rows import unit_rows
from embedgeom.jobs.kernels.stats import resampling
from embedgeom.jobs.kernels.stats import similarity as kernels
from embedgeom.jobs.kernels.stats.distance_sums import double_centred
from embedgeom.jobs.kernels.ties import mean_ranks
from embedgeom.jobs.kernels.types import Ints
from embedgeom.jobs.moments import Frame
from embedgeom.jobs.pairs import mutual_knn, similarity
from embedgeom.jobs.search import Neighbors
from embedgeom.jobs.spaces import Pair, Prepared
from embedgeom.jobs.steps import ALL, Context, Step, step
from embedgeom.schemas.records import Array

Score = Callable[[Ints], float]
"""The measure when unit i of a is paired with unit `order[i]` of b."""


def baseline(pair: Pair, name: str, count: int, seed: int) -> Step:
    """The step whose result is a `Baseline` as a row, or an empty row if there is none."""
    a, b = (pair.b, pair.a) if name == "imbalance_reverse" else (pair.a, pair.b)
    rank, each = max(min(pair.n, space.width or 0) for space in (a, b)), 1e4 * pair.n
    inputs: list[Any]
    if name == "distance_correlation":
        found = _shuffle_distances(distances.source(a), distances.source(b), count, seed)
        return found.costing(memory=64 * pair.n**2, flops=4000 * pair.n**2)
    if name.startswith("imbalance"):
        name, inputs = "imbalance", [mutual_knn.nearest(a, 1), distances.source(b)]
    elif name == "second_order_cosine":
        k = min(check_k(a, pair.config[similarity.SimilaritySettings]), pair.n - 1)
        inputs = [a.rows, b.rows, mutual_knn.nearest(a, k), mutual_knn.nearest(b, k), k]
    else:
        each = (4 * pair.n + 40 * rank) * rank**2
        if name == "svcca":
            inputs = [*map(moments.frame, (a, b)), *map(similarity.leading_axes, (a, b))]
        else:
            inputs = similarity.frames_to_align(pair)
    found = _shuffle(name, inputs, pair.n, count, seed)
    return found.costing(memory=64 * pair.n**2, flops=count * each)


@step("uncertainty", version=1, dense=True)
def _shuffle_distances(context: Context, a: Source, b: Source, count: int, seed: int) -> Row:
    x, y = (double_centred(distances.table(context, each)) for each in (a, b))
    if not (size := np.linalg.norm(x) * np.linalg.norm(y)):
        return {}
    products = np.r_[np.vdot(x, y), resampling.shuffled_products(x, y, count, seed)]
    values = np.sqrt(np.clip(products / size, 0, 1))
    return resampling.baseline_of(values[0], values[1:], sign=1)._asdict()


@step("uncertainty", version=1, dense=True)
def _shuffle(context: Context, name: str, inputs: list[Any], n: int, count: int, seed: int) -> Row:
    score = _SCORES[name](context, *inputs)

    def shuffled(number: int) -> float:
        return score(np.random.default_rng([seed, number]).permutation(n))

    # Other threads would not share this one's stream on a GPU.
    each: Any = context.map if context.device == "cpu" else map
    tested, others = score(np.arange(n)), np.fromiter(each(shuffled, range(count)), float)
    if np.isnan(tested) or np.isnan(others).any():
        return {}
    return resampling.baseline_of(tested, others, sign=-1 if name == "imbalance" else 1)._asdict()


def _imbalance(context: Context, near: Neighbors, other: Source) -> Score:
    nearest, ranks = context.read(near.indices)[:, 0], distances.table(context, other)
    for unit, row in enumerate(ranks):
        row[np.arange(len(row)) != unit] = mean_ranks(np.delete(row, unit))
    return lambda order: 2 * float(ranks[order, order[nearest]].mean()) / len(order)


def _second_order(
    context: Context, a: Prepared, b: Prepared, near_a: Neighbors, near_b: Neighbors, k: int
) -> Score:
    x, y = (1 - rows @ rows.T for rows in (unit_rows(context.read(s.values)) for s in (a, b)))
    lists_a, lists_b = (context.read(near.indices)[:, :k] for near in (near_a, near_b))

    def score(order: Ints) -> float:
        listed = np.sort(np.hstack([lists_a, np.argsort(order)[lists_b[order]]]))
        own, other = np.take_along_axis(x, listed, axis=1), y[order[:, None], order[listed]]
        return kernels.mean_and_error(kernels.second_order_cosines(own, other, listed), 1)[0]

    return score


def _aligned(context: Context, a: Frame, b: Frame) -> Score:
    x, y = a.read(context, ALL), b.read(context, ALL)

    def score(order: Ints) -> float:
        rotation = maps.orthogonal(x.T @ y[order], is_complete=True)
        return float(maps.cosines(x @ rotation, y[order]).mean())

    return score


def _svcca(context: Context, a: Frame, b: Frame, axes_a: Array, axes_b: Array) -> Score:
    x = a.read(context, ALL) @ context.to_device(axes_a)
    y = b.read(context, ALL) @ context.to_device(axes_b)
    return lambda order: kernels.mean_correlation(x.T @ y[order])


_SCORES: dict[str, Callable[..., Score]] = {
    "imbalance": _imbalance,
    "second_order_cosine": _second_order,
    "aligned_cosine": _aligned,
    "svcca": _svcca,
}
