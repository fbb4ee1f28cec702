"""Matching difficulty: the equal error rate on held-out units after PCA and CCA."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from embedgeom.jobs import moments
from embedgeom.jobs.job import Job, Outcome, Settings
from embedgeom.jobs.kernels.stats import splits
from embedgeom.jobs.kernels.stats.matching import (
    Projection,
    error_rates,
    match_scores,
    principal_axes,
)
from embedgeom.jobs.moments import Frame, Moments
from embedgeom.jobs.pairs import held_out
from embedgeom.jobs.pairs.held_out import Copies
from embedgeom.jobs.spaces import Pair, Space
from embedgeom.jobs.steps import (
    Context,
    Layout,
    NotApplicable,
    Note,
    Rounds,
    Shard,
    Step,
    single_shard,
    split,
    step,
)
from embedgeom.schemas.records import Array, Record
from embedgeom.schemas.tables import count, measure, number, text

_ENOUGH = 20

_BLOCK_ROWS = 4096


class MatchingSettings(Settings):
    components: int = Field(50, ge=1)
    """Principal components of each space to keep."""
    split: Literal["auto", "label", "unit"] = "auto"
    """What to hold out. `auto` takes whole labels if the units have 20 or more."""
    test_share: float = Field(0.2, gt=0, lt=1)
    """The share of the units, or of the labels, to hold out."""
    max_test_units: int = Field(2000, ge=2)
    """The most held-out units to score."""
    repeats: int = Field(10, ge=1)
    """Random splits to average over."""
    limit_components: bool = True
    """Keep the components under half the training units, above which CCA is always perfect."""

    paper: ClassVar[Mapping[str, Any]] = {"repeats": 1, "limit_components": False, "split": "unit"}


class _SplitRule(Record):
    labels: NDArray[Any] | None
    """For each unit, the first of its label. None to hold out units."""
    share: float
    most: int
    components: int
    units_a_component: int
    repeats: int
    seed: int


class _Split(Record):
    """A `Projection`, stored. The units to score come first."""

    basis: Array
    held_out: Array
    groups: NDArray[Any] = field(default_factory=lambda: np.empty(0, int))
    """What each scored unit was drawn with."""
    n_distinct: int = 0
    """The training units, with copies counted once."""


_Side = tuple[Frame, Moments, Copies, Sequence[_Split]]


def of(pair: Pair) -> Step:
    settings = pair.config[MatchingSettings]
    pair.require("vectors", units=_ENOUGH)
    rule = _SplitRule(
        held_out.labels(pair, settings.split),
        settings.test_share,
        settings.max_test_units,
        settings.components,
        2 if settings.limit_components else 1,
        settings.repeats,
        pair.config.seed,
    )

    def side(space: Space) -> list[Step]:
        frame, own = moments.frame(space), moments.between(space, space)
        copies = held_out.copies(space)
        width = min(space.n, space.width or 0)
        projected = _project(frame, own, copies, rule).costing(
            memory=48 * (width**2 + space.n),
            flops=settings.repeats * width**2 * (6 * width + space.n),
        )
        return [frame, own, copies, projected]

    by_label = rule.labels is not None or settings.split == "label"
    cross = moments.between(pair.a, pair.b)
    scored = _score(cross, side(pair.a), side(pair.b), rule, "label" if by_label else "unit")
    n_test = min(round(settings.test_share * pair.n), settings.max_test_units)
    return scored.costing(memory=40 * n_test**2, flops=2000 * settings.repeats * n_test**2)


def _merge_copies(context: Context, a: Copies, b: Copies) -> Copies:
    merged = splits.merged(context.read(a.firsts), context.read(b.firsts))
    return held_out.stored_copies(context, merged)


@step("matching", version=2, dense=True)
def _project(
    layout: Layout, frame: Frame, own: Moments, copies: Copies, rule: _SplitRule
) -> Rounds[list[_Split]]:
    return (yield _split_shards(frame, own, copies, rule))


def _split_shards(frame: Frame, own: Moments, copies: Copies, rule: _SplitRule) -> list[Shard]:
    return [Shard(_project_split, frame, own, copies, rule, each) for each in range(rule.repeats)]


def _project_split(
    context: Context, frame: Frame, own: Moments, copies: Copies, rule: _SplitRule, repeat: int
) -> _Split:
    if copies.n_distinct < _ENOUGH:
        raise NotApplicable(
            "too_few_units",
            f"Needs at least {_ENOUGH} units that are copies in neither space, and has "
            f"{copies.n_distinct}. If they are not copies, lower `duplicate_tolerance`.",
        )
    copied = context.read(copies.firsts)
    groups = copied if rule.labels is None else rule.labels
    drawn = splits.draw(groups, copied, rule.share, rule.most, [rule.seed, repeat])
    if drawn.n_distinct < 3 or not np.ptp(groups[drawn.scored]):
        message = 'A split by label leaves too few distinct units on one side. Try split = "unit".'
        raise NotApplicable("too_few_units", message)
    rows = np.concatenate([drawn.scored, drawn.unused])
    blocks = [rows[block] for block in split(len(rows), _BLOCK_ROWS)]
    basis = principal_axes(
        context.to_device(own.cross),
        (frame.read(context, block) for block in blocks),
        frame.n - len(rows),
        min(rule.components, (drawn.n_distinct - 1) // rule.units_a_component),
    )
    if not basis.shape[1]:
        raise NotApplicable("no_spread", "All the training units of one space are the same point.")
    projected = context.xp.concatenate([frame.read(context, block) @ basis for block in blocks])
    return _Split(
        context.write(basis), context.write(projected), groups[drawn.scored], drawn.n_distinct
    )


@step("matching", version=2, dense=True)
def _score(
    layout: Layout, sums: Moments, a: _Side, b: _Side, rule: _SplitRule, split_by: str
) -> Rounds[Outcome]:
    copies, n = a[2], a[0].n
    if min(a[2].n_distinct, b[2].n_distinct) < n:
        copies = yield from single_shard(_merge_copies, a[2], b[2])
    both = []
    # A space's own splits serve all its pairs, unless the other space has further copies.
    for frame, own, own_copies, own_splits in (a, b):
        is_same = own_copies.n_distinct == copies.n_distinct
        both.append(own_splits if is_same else (yield _split_shards(frame, own, copies, rule)))
    return (yield from single_shard(_rates, sums, both, n, rule.components, split_by))


def _rates(
    context: Context,
    sums: Moments,
    both: Sequence[Sequence[_Split]],
    n: int,
    asked: int,
    split_by: str,
) -> Outcome:
    load = context.to_device

    def rates(one: _Split, other: _Split) -> tuple[float, float]:
        a, b = (Projection(load(each.basis), load(each.held_out)) for each in (one, other))
        scores = match_scores(cross, a, b, n - len(one.held_out), len(one.groups))
        return error_rates(scores.diagonal(), scores[one.groups[:, None] != one.groups])

    cross = load(sums.cross)
    eer, auc = np.transpose(list(map(rates, *both)))
    used = min(each.basis.shape[1] for side in both for each in side)
    n_train = min(each.n_distinct for each in both[0])
    notes = []
    if used < asked and used == (n_train - 1) // 2:
        message = f"With {n_train} training units, CCA uses {used} components instead of {asked}."
        notes.append(Note("components_lowered", message))
    return Outcome(
        {
            "eer": eer.mean(),
            "eer_sd": eer.std(ddof=1) if len(eer) > 1 else None,
            "auc": auc.mean(),
            "components_used": used,
            "split_by": split_by,
        },
        notes=notes,
    )


JOB = Job(
    "matching",
    "How hard it is to find a held-out unit of one space in the other.",
    MatchingSettings,
    columns={
        "pairs": {
            "eer": measure("The equal error rate, as a fraction. Chance is 0.5."),
            "eer_sd": number("Its standard deviation over the splits."),
            "auc": measure("The area under the ROC curve."),
            "components_used": count("Canonical coordinates compared."),
            "split_by": text("What was held out: `label` or `unit`."),
        }
    },
    pair=of,
)
