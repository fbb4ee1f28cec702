"""The correlation of two tables of distances, from *source* units to *column* units."""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace
from embedgeom.jobs.kernels.graphs.flow import SHORTEST
from embedgeom.jobs.kernels.graphs.graph import Graph, adjacency
from embedgeom.jobs.kernels.graphs.paths import path_lengths
from embedgeom.jobs.kernels.simd.lanes import LANES
from embedgeom.jobs.kernels.stats import influence
from embedgeom.jobs.kernels.stats.influence import Method
from embedgeom.jobs.kernels.ties import is_constant, mean_ranks
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor

# With a few hundred sources, more columns than this hardly lower the error.
_MOST_COLUMNS = 2**15


class Sample(NamedTuple):
    """The rising numbers of the units in use, out of `n_units`."""

    n_units: int
    sources: Ints
    columns: Ints


def column_count(n_units: int, n_sources: int) -> int:
    return min(n_units, max(_MOST_COLUMNS, n_sources))


def sample_units(n_units: int, n_sources: int, seed: int) -> Sample:
    rng = np.random.default_rng(seed)
    n_columns = column_count(n_units, n_sources)
    sources, columns = (np.sort(rng.permutation(n_units)[:n]) for n in (n_sources, n_columns))
    return Sample(n_units, sources, columns)


def euclidean(sources: Tensor, columns: Tensor) -> Tensor:
    xp = namespace(sources)
    centre = columns.mean(axis=0)
    sources, columns = sources - centre, columns - centre
    norms = (sources**2).sum(axis=1)[:, None] + (columns**2).sum(axis=1)
    squares = norms - 2 * (sources @ columns.T)
    # Equal rows must tie at 0 rather than be ranked by their rounding.
    return xp.sqrt(xp.where(squares > 1e-14 * norms, squares, 0.0))


def curvature_lengths(length: Floats, curvature: Floats) -> Floats:
    stretched: Floats = length * np.maximum(1 - curvature, SHORTEST)
    return stretched


def farthest(paths: Floats) -> tuple[Ints, Floats]:
    """For each row of path lengths, the farthest node that it reaches, and how far that is."""
    finite = np.where(np.isinf(paths), -1.0, paths)
    return finite.argmax(axis=1), finite.max(axis=1)


def unreachable_length(graph: Graph, far_nodes: Ints, far_lengths: Floats) -> float:
    """The longest path plus a mean edge, given the sources' `farthest`.

    A sample of sources may miss the longest path. A second search from the far ends seldom does.
    """
    ends = far_nodes[np.argsort(-far_lengths, kind="stable")[:LANES]]
    longest = farthest(path_lengths(adjacency(graph), ends))[1].max()
    return float(longest + graph.length.mean()) if len(graph.length) else 1.0


def standard_scores(table: Floats, sample: Sample, method: Method) -> Floats:
    """The table with mean 0 and variance 1 over pairs, and 0 where a unit meets itself.

    All scores are 0 if all distances are equal.
    """
    is_pair = sample.sources[:, None] != sample.columns
    values = table[is_pair]
    scores = np.zeros(table.shape)
    if not is_constant(values):
        values = values / values.max() if method == "pearson" else mean_ranks(values)
        values -= values.mean()
        scores[is_pair] = values / np.sqrt(values @ values / len(values))
    return scores


def correlation(a: Floats, b: Floats, n_units: int) -> tuple[float, float]:
    """The correlation of two tables of `standard_scores`, and its error from sampling units.

    Pairs that share a unit are not independent, so the error comes from how much each whole
    source, and each whole column, moves the correlation.
    """
    squares = np.vdot(a, a) * np.vdot(b, b)
    if squares == 0:
        return np.nan, np.nan
    r = float(np.clip(np.vdot(a, b) / np.sqrt(squares), -1, 1))
    if a.size == n_units**2:
        return r, 0.0
    products, own_a, own_b = (
        [np.einsum(sums, x, y) for sums in ("ij,ij->i", "ij,ij->j")]
        for x, y in ((a, b), (a, a), (b, b))
    )
    sums = [products[axis] - r * (own_a[axis] + own_b[axis]) / 2 for axis in (0, 1)]
    return r, _sampling_error(sums, a.size, n_units)


def concordance(a: Floats, b: Floats, sample: Sample) -> tuple[float, float]:
    """As `correlation`, for Kendall's tau-a."""
    is_whole = a.size == sample.n_units**2
    is_pair = (np.less if is_whole else np.not_equal)(sample.sources[:, None], sample.columns)
    each = np.zeros(a.shape)
    tau, each[is_pair] = influence.influences(
        mean_ranks(a[is_pair]), mean_ranks(b[is_pair]), "tau_a"
    )
    return tau, _sampling_error([each.sum(axis=1), each.sum(axis=0)], a.size, sample.n_units)


def _sampling_error(sums: list[Floats], n_cells: int, n_units: int) -> float:
    """From the influence of each source, and of each column."""
    parts = (each.var(ddof=1) * len(each) * (1 - len(each) / n_units) for each in sums)
    return float(np.sqrt(sum(parts))) / n_cells
