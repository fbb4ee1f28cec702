"""Matching difficulty: the equal error rate on held-out units after PCA and CCA."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from embedgeom.jobs import moments
from embedgeom.jobs.job import Job, Outcome, Settings
from embedgeom.jobs.kernels.stats.matching import Projection, error_rates, match_scores, project
from embedgeom.jobs.moments import Frame, Moments
from embedgeom.jobs.spaces import Pair, Space
from embedgeom.jobs.steps import Context, Layout, NotApplicable, Note, Rounds, Shard, Step, step
from embedgeom.schemas.records import Array, Record
from embedgeom.schemas.tables import count, measure, number


class MatchingSettings(Settings):
    components: int = Field(50, ge=1)
    """Principal components of each space to keep."""
    test_share: float = Field(0.2, gt=0, lt=1)
    """The share of the units to hold out."""
    max_test_units: int = Field(2000, ge=2)
    """The most units to hold out."""
    repeats: int = Field(10, ge=1)
    """Random splits to average over."""
    limit_components: bool = True
    """Keep the components under half the training units, above which CCA is always perfect."""

    paper: ClassVar[Mapping[str, Any]] = {"repeats": 1, "limit_components": False}


class _Split(Record):
    """A `Projection`, stored."""

    basis: Array
    held_out: Array


def of(pair: Pair) -> Step:
    settings = pair.config[MatchingSettings]
    pair.require("vectors", units=20)
    n_test = min(max(2, round(settings.test_share * pair.n)), settings.max_test_units, pair.n - 3)
    n_train = pair.n - n_test
    components = min(settings.components, (n_train - 1) // (2 if settings.limit_components else 1))

    def splits(space: Space) -> Step:
        frame, own = moments.frame(space), moments.between(space, space)
        projected = _project(frame, own, n_test, components, settings.repeats, pair.config.seed)
        width = min(space.n, space.width or 0)
        return projected.costing(memory=48 * width**2, flops=15 * settings.repeats * width**3)

    cross = moments.between(pair.a, pair.b)
    scored = _score(cross, splits(pair.a), splits(pair.b), n_train, settings.components)
    return scored.costing(memory=40 * n_test**2, flops=2000 * settings.repeats * n_test**2)


@step("matching", version=1)
def _project(
    layout: Layout,
    frame: Frame,
    own: Moments,
    n_test: int,
    components: int,
    repeats: int,
    seed: int,
) -> Rounds[list[_Split]]:
    return (
        yield [
            Shard(_project_split, frame, own, n_test, components, [seed, repeat])
            for repeat in range(repeats)
        ]
    )


def _project_split(
    context: Context, frame: Frame, own: Moments, n_test: int, components: int, seed: list[int]
) -> _Split:
    rows = np.sort(np.random.default_rng(seed).choice(frame.n, n_test, replace=False))
    scatter = context.to_device(own.cross)
    projection = project(scatter, frame.read(context, rows), frame.n - n_test, components)
    if not projection.basis.shape[1]:
        raise NotApplicable("no_spread", "All the training units of one space are the same point.")
    return _Split(*map(context.write, projection))


@step("matching", version=1)
def _score(
    context: Context,
    sums: Moments,
    splits_a: Sequence[_Split],
    splits_b: Sequence[_Split],
    n_train: int,
    asked: int,
) -> Outcome:
    load = context.to_device

    def rates(splits: tuple[_Split, _Split]) -> tuple[float, float]:
        a, b = (Projection(load(each.basis), load(each.held_out)) for each in splits)
        scores = match_scores(cross, a, b, n_train)
        return error_rates(scores.diagonal(), scores[~np.eye(len(scores), dtype=bool)])

    cross = load(sums.cross)
    eer, auc = np.transpose([rates(pair) for pair in zip(splits_a, splits_b, strict=True)])
    used = min(split.basis.shape[1] for split in (*splits_a, *splits_b))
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
        }
    },
    pair=of,
)
