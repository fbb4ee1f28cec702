"""How well a space explains each subject of a reference, and how that moves with the units.

Each space's table is a step of its own, which all its pairs share. The resamples depend only on
the units, so two spaces that meet one reference are resampled alike.
"""

from collections.abc import Sequence
from typing import get_args

import numpy as np
from pydantic import Field

from embedgeom.jobs.graphs.graph import GraphSettings
from embedgeom.jobs.graphs.ricci import RicciSettings
from embedgeom.jobs.job import Settings
from embedgeom.jobs.kernels.stats import crossed, graph_views, influence
from embedgeom.jobs.kernels.stats.graph_views import Measure
from embedgeom.jobs.kernels.stats.influence import Method
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.pairs import rsa
from embedgeom.jobs.spaces import Labels, Prepared, Space
from embedgeom.jobs.steps import Context, Layout, Rounds, Shard, Step, single_shard, step
from embedgeom.jobs.units import subset
from embedgeom.schemas.records import Array, Record

GRAPH_MEASURES: tuple[Measure, ...] = get_args(Measure)

_ENTRIES_A_SHARD = 2**20
_SCALE_NEIGHBOR = 10


class SubjectsSettings(Settings):
    method: Method = "spearman"
    """The kind of correlation."""
    graph_measures: tuple[Measure, ...] = ()
    """Any of `rsa_geodesic`, `rsa_curvature`, `heat` and `node_curvature_r`, to test as well."""
    max_units: int = Field(3000, ge=20)
    """Above this, a sample of this many units is used, and `sampling_se` says what that costs."""
    graph_units: int = Field(500, ge=20)
    """The same for the graph measures."""
    half_samples: int = Field(30, ge=5)
    """Random halves of the units, on each of which the graphs are built again."""


class Explained(Record):
    """One measure for each subject, and its `moves` as `crossed.estimate` takes them."""

    values: Floats
    moves: Array
    n_units: int
    chance: Floats | None = None
    """What each value is by chance, if that is known."""
    chance_moves: Array | None = None
    sign: int = 1
    """-1 if a lower value is better."""

    def estimate(self, context: Context) -> crossed.Estimate:
        return crossed.estimate(self.values, context.read(self.moves))

    def p(self, context: Context) -> float | None:
        """That it is no better than chance."""
        if self.chance is None:
            return None
        moves = context.read(self.moves)
        if self.chance_moves is not None:
            moves = moves - context.read(self.chance_moves)
        return crossed.estimate(self.sign * (self.values - self.chance), moves).p(sides=1)


class Ceilings(Record):
    """Each subject against the others, and against all."""

    low: Floats
    high: Floats
    sampling_se: float | None
    """The larger of their means' errors from using a sample of the units, if that is known."""


class Viewing(Record):
    """How a table of distances becomes a graph, and what is kept of that."""

    measure: Measure
    method: Method
    k_min: int
    k_max: int
    has_unit_lengths: bool
    alpha: float
    duplicate_tolerance: float

    def of(self, table: Floats) -> Floats:
        k = min(_SCALE_NEIGHBOR, len(table) - 1)
        floor = self.duplicate_tolerance * float(np.median(np.partition(table, k)[:, k]))
        recipe = self.k_min, self.k_max, self.has_unit_lengths, self.alpha, floor
        return graph_views.view(table, self.measure, self.method, graph_views.Recipe(*recipe))

    def compare(self, a: Floats, b: Floats) -> tuple[float, float]:
        return graph_views.compare(a, b, self.measure, self.method)


class Views(Record):
    """Of the whole space, and then of each half-sample."""

    values: Array
    ends: Ints
    n_units: Ints

    def read(self, context: Context) -> list[Floats]:
        return np.split(context.read(self.values), self.ends[:-1])


def of(reference: Space, model: Space, measure: str, method: Method, labels: Labels | None) -> Step:
    """The step whose result is `Explained`. Row i is one unit in both spaces, and in `labels`."""
    rows = _sample(reference, measure)
    spaces = [subset(each, rows) for each in _checked([model, *reference.subjects], measure)]
    groups = crossed.groups_of(len(rows), labels.codes[rows] if labels else None)
    if measure not in GRAPH_MEASURES:
        own, *theirs = (_scores(space, method) for space in spaces)
        return _correlate(own, theirs, method, groups).costing(
            memory=60 * len(rows) ** 2, flops=2000 * len(theirs) * len(rows) ** 2
        )
    count, seed = reference.config[SubjectsSettings].half_samples, reference.config.seed
    own, *theirs = (
        _view(rsa.distances(space), _viewing(space, measure, method), groups, count, seed).costing(
            memory=(64 + 4 * count) * len(rows) ** 2, flops=2e4 * count * len(rows) ** 2
        )
        for space in spaces
    )
    return _compare(own, theirs, _viewing(reference, measure, method))


def ceilings(stack: Space, measure: str, method: Method) -> Step:
    """The step whose result is `Ceilings`, on the units that `of` would use."""
    rows = _sample(stack, measure)
    subjects = [subset(each, rows) for each in _checked(stack.subjects, measure)]
    sizes = len(rows), stack.n
    if measure in GRAPH_MEASURES:
        found = _ceilings([*map(rsa.distances, subjects)], _viewing(stack, measure, method), *sizes)
    else:
        found = _ceilings([_scores(each, method) for each in subjects], method, *sizes)
    return found.costing(memory=60 * len(rows) ** 2, flops=3000 * len(subjects) * len(rows) ** 2)


def _checked(spaces: list[Space], measure: str) -> list[Space]:
    for space in spaces:
        if measure in GRAPH_MEASURES:
            space.require("vectors", "distance", rows=10)
        else:
            space.require("vectors", "distance", "dissimilarity", rows=5)
    return spaces


def _sample(space: Space, measure: str) -> Ints:
    settings = space.config[SubjectsSettings]
    most = settings.graph_units if measure in GRAPH_MEASURES else settings.max_units
    return np.sort(np.random.default_rng(space.config.seed).permutation(space.n)[:most])


def _viewing(space: Space, measure: Measure, method: Method) -> Viewing:
    graph, alpha = space.config[GraphSettings], space.config[RicciSettings].alpha
    recipe = graph.k_min, graph.k_max, graph.lengths == "unit", alpha, space.duplicate_tolerance
    return Viewing(measure, method, *recipe)


def _scores(space: Space, method: Method) -> Step:
    scored = _score(rsa.distances(space), "pearson" if method == "pearson" else "spearman")
    return scored.costing(memory=40 * space.n**2, flops=2000 * space.n**2)


@step("subjects", version=1)
def _score(context: Context, table: Prepared, method: Method) -> Array:
    return context.write(influence.scores(influence.condensed(context.read(table.values)), method))


def _batches(layout: Layout, items: Sequence[Array]) -> list[Sequence[Array]]:
    blocks = layout.blocks(len(items), max(1, _ENTRIES_A_SHARD // len(items[0])))
    return [items[block] for block in blocks]


@step("subjects", version=1)
def _correlate(
    layout: Layout, model: Array, subjects: Sequence[Array], method: Method, groups: Ints
) -> Rounds[Explained]:
    batches = _batches(layout, subjects)
    found = yield [Shard(_jackknife, model, batch, method, groups) for batch in batches]
    values, moves = zip(*found, strict=True)
    chance = np.zeros(len(subjects))
    return Explained(np.concatenate(values), Array.concatenate(moves), len(groups), chance)


def _jackknife(
    context: Context, model: Array, subjects: Sequence[Array], method: Method, groups: Ints
) -> tuple[Floats, Array]:
    own, values, moves = context.read(model), [], []
    for subject in subjects:
        value, each = influence.influences(own, context.read(subject), method)
        values.append(value)
        moves.append(influence.jackknife(each, groups))
    return np.array(values), context.write(np.array(moves))


@step("subjects", version=1)
def _view(
    context: Context, table: Prepared, how: Viewing, groups: Ints, count: int, seed: int
) -> Views:
    whole = context.read(table.values)
    draws = [np.arange(table.n), *(crossed.half_of(groups, seed, each) for each in range(count))]
    views = context.map(lambda rows: how.of(whole[np.ix_(rows, rows)]), draws)
    ends, sizes = np.cumsum([*map(len, views)]), np.array([*map(len, draws)])
    return Views(context.write(np.concatenate(views)), ends, sizes)


@step("subjects", version=1)
def _compare(context: Context, model: Views, subjects: Sequence[Views], how: Viewing) -> Explained:
    own, n_units = model.read(context), model.n_units
    found = np.array(context.map(lambda s: [*map(how.compare, own, s.read(context))], subjects))
    if how.measure == "heat":  # It is a sum over the units.
        found *= n_units[0] / n_units[:, None]
    values, chance = found[:, 0].T.copy()
    moves, chance_moves = (context.write(crossed.from_halves(found[:, 1:, at])) for at in (0, 1))
    sign = -1 if how.measure == "heat" else 1
    return Explained(values, moves, int(n_units[0]), chance, chance_moves, sign)


@step("subjects", version=2)
def _ceilings(
    layout: Layout,
    subjects: Sequence[Array | Prepared],
    how: Viewing | Method,
    n_used: int,
    n_units: int,
) -> Rounds[Ceilings]:
    """From tables for a graph measure, and from scores for a correlation."""
    arrays = [each.values if isinstance(each, Prepared) else each for each in subjects]
    total, group = yield from single_shard(_pool, arrays, how)
    batches = [[each] for each in arrays] if isinstance(how, Viewing) else _batches(layout, arrays)
    n_moved = n_used * (n_used < n_units and not isinstance(how, Viewing))
    found = yield [Shard(_against_group, batch, total, group, how, n_moved) for batch in batches]
    ends = np.concatenate(found).swapaxes(0, 1)
    error = max(crossed.sampling_error(end[:, 1:], n_used, n_units) for end in ends)
    low, high = ends[..., 0].copy()
    return Ceilings(low, high, error if n_moved or n_used == n_units else None)


def _share(context: Context, subject: Array, how: Viewing | Method) -> Floats:
    """What a subject adds to the group. No scale of a table gives one more weight than another."""
    values = context.read(subject)
    return values / (values.mean() or 1) if isinstance(how, Viewing) else values


def _pooled(total: Floats, how: Viewing | Method) -> Floats:
    return how.of(total) if isinstance(how, Viewing) else influence.scores(total, how)


def _pool(context: Context, subjects: Sequence[Array], how: Viewing | Method) -> list[Array]:
    total = np.zeros(subjects[0].shape)
    for subject in subjects:
        total += _share(context, subject, how)
    return [context.write(total), context.write(_pooled(total, how))]


def _against_group(
    context: Context,
    subjects: Sequence[Array],
    total: Array,
    group: Array,
    how: Viewing | Method,
    n_moved: int,
) -> Floats:
    """For each subject and ceiling: the value, and then how `n_moved` units each move it."""
    found: list[list[tuple[float, ...]]] = []
    for subject in subjects:
        own = _share(context, subject, how)
        groups = _pooled(context.read(total) - own, how), context.read(group)
        if isinstance(how, Viewing):
            own = how.of(own)
            found.append([how.compare(own, each)[:1] for each in groups])
        elif n_moved:
            both = (influence.influences(own, each, how) for each in groups)
            found.append([(r, *influence.jackknife(e, np.arange(n_moved))) for r, e in both])
        else:
            found.append([(influence.correlation(own, each, how),) for each in groups])
    return np.array(found)
