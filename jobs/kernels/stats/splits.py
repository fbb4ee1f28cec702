"""Splits into training and held-out rows that keep copies, and labels, on one side.

A grouping gives each row the number of the first row of its group.
"""

from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, to_host
from embedgeom.jobs.kernels.search.duplicates import join
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor

SKETCH_WIDTH = 8
ENOUGH_GROUPS = 20
"""Labels are moved whole if there are this many. A split scores as many if its share allows."""

_PROBES = 128
_SCALE_NEIGHBOR = 10
_LINKS_A_ROW = 8
_ROWS_A_QUERY = 2**16


def by_value(values: Ints) -> Ints:
    _, firsts, places = np.unique(values, return_index=True, return_inverse=True)
    return firsts[places]


def merged(one: Ints, other: Ints) -> Ints:
    """The finest grouping that keeps together the groups of both."""
    firsts = np.array(one)
    join(firsts, np.column_stack([np.arange(len(other)), other]))
    return firsts


def first_rows(grouping: Ints) -> Ints:
    return np.flatnonzero(grouping == np.arange(len(grouping)))


def copy_radius(sample: Tensor, tolerance: float) -> float:
    """`tolerance` times the usual distance to the 10th neighbour, in a sample of centred rows.

    A row's own copies are not its neighbours, however many they are.
    """
    xp = namespace(sample)
    squares = xp.einsum("ij,ij->i", sample, sample)
    sums = squares[:_PROBES, None] + squares
    between = sums - 2 * sample[:_PROBES] @ sample.T
    distances = to_host(xp.sqrt(xp.where(between > 1e-12 * sums, between, 0)))
    if not distances.any():
        return 0.0
    usual = np.median(distances[distances > 0])
    distances[distances <= tolerance * usual] = usual
    k = min(_SCALE_NEIGHBOR, len(sample)) - 1
    return tolerance * float(np.median(np.partition(distances, k, axis=1)[:, k]))


def sketch_axes(width: int, rng: np.random.Generator) -> Floats:
    """A random projection to a few columns, which keeps squared distances on average."""
    axes = np.linalg.qr(rng.normal(size=(width, min(width, SKETCH_WIDTH))))[0]
    return np.asarray(axes * np.sqrt(width / axes.shape[1]))


def copies(sketch: Floats, radius: float) -> Ints:
    """The grouping of rows that were within `radius` of each other before their projection.

    A projection to 8 columns doubles one distance in 10,000, so links reach twice as far.
    """
    from scipy.spatial import KDTree

    reach = 2 * radius + 1e-13 * np.median(np.abs(sketch)) + 1e-100
    # A crowd of copies would slow the tree, so one row stands for all in its cell of a fine grid.
    cells = np.floor(sketch / (reach / SKETCH_WIDTH))
    firsts = by_value(cells.view(f"V{cells[0].nbytes}").ravel())
    rows = first_rows(firsts)
    tree = KDTree(sketch[rows], balanced_tree=False, compact_nodes=False)
    links = []
    for start in range(0, len(rows), _ROWS_A_QUERY):
        asked = tree.indices[start : start + _ROWS_A_QUERY]
        near = tree.query(tree.data[asked], _LINKS_A_ROW, distance_upper_bound=reach)[1]
        lines, places = np.nonzero((near < len(rows)) & (near != asked[:, None]))
        links.append(rows[np.column_stack([asked[lines], near[lines, places]])])
    join(firsts, np.concatenate(links))
    return firsts


class Draw(NamedTuple):
    scored: Ints
    """Rows of the groups that were drawn, no two of them copies."""
    unused: Ints
    """The other rows that may not be trained on."""
    n_distinct: int
    """The training rows, with copies counted once."""


def draw(groups: Ints, copied: Ints, share: float, most: int, seed: list[int]) -> Draw:
    """Hold out a share of the groups, with every copy of their rows, and score at most `most`.

    A copy does not take the rest of its own group along, or one blank image in every label would
    make all labels one.
    """
    rng, n = np.random.default_rng(seed), len(groups)
    firsts = first_rows(groups)
    n_rows, n_groups = (max(2, min(round(share * m), most, m - 3)) for m in (n, len(firsts)))
    # Rows are drawn first, so that pairs which differ in a few copies hold out much the same.
    drawn = rng.choice(n, n_rows, replace=False)
    drawn = drawn[groups[drawn] == drawn][:n_groups]
    others = firsts[~np.isin(firsts, drawn)]
    drawn = np.concatenate([drawn, rng.choice(others, n_groups - len(drawn), replace=False)])
    enough = np.searchsorted(np.bincount(groups)[drawn].cumsum(), most) + 1
    rows = rng.permutation(np.flatnonzero(np.isin(groups, drawn[: max(enough, ENOUGH_GROUPS)])))
    held, places = np.unique(copied[rows], return_index=True)
    scored = np.sort(rows[np.sort(places)[:most]])
    is_unused = np.isin(copied, held)
    is_unused[scored] = False
    n_distinct = np.count_nonzero(copied == np.arange(n)) - len(held)
    return Draw(scored, np.flatnonzero(is_unused), int(n_distinct))


def folds(groups: Ints, copied: Ints, count: int, seed: int) -> Ints:
    """Each row's fold, from 0 to `count` - 1. A copy follows its first row, and not its group."""
    places = np.unique(groups[copied], return_inverse=True)[1]
    order = np.random.default_rng(seed).permutation(places.max() + 1)
    return np.asarray(order[places] % count, np.int32)
