"""Ordering pairs by predicted difficulty, with errors measured on held-out encoders."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from embedgeom.api.correlation import read_rows
from embedgeom.api.results import Results
from embedgeom.jobs.inference.correlate import MODELS
from embedgeom.jobs.inference.observations import POOLED, Group, groups, names_of
from embedgeom.jobs.job import Row
from embedgeom.jobs.kernels.stats import regression
from embedgeom.schemas.errors import InputError, check_known
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.storage.urls import Location

_RATES = ("eer", "auc")


@dataclass(frozen=True)
class Ranking:
    """What `rank` returns."""

    table: pd.DataFrame
    """A row a pair, lowest prediction first, with a 95% interval from `low` to `high`."""
    verdicts: list[str]
    """How far the model can be trusted, in plain sentences."""

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(index=False), "", *self.verdicts])


class _Trial(NamedTuple):
    """How a model did with each encoder on one side of the pairs held out in turn."""

    r2: float
    reach: float
    """Half the width of a 95% prediction interval."""
    encoders: Sequence[str]


def rank(
    results: Results | Location,
    using: Results | Location | None = None,
    *,
    target: str = "eer",
    predictors: Sequence[str] | None = None,
) -> Ranking:
    """Predict `target` for each pair of `results`, from the measured pairs of `using` or its own.

    Each may be results, their folder, or a CSV or Parquet table of pairs. The model is least
    squares on `predictors`: by default, the most of `gw`, `spectral`, `cka` and `id_mismatch` that
    the pairs allow. Its errors are measured with each encoder held out in turn.

    >>> import tempfile
    >>> pairs = pd.DataFrame({"space_a": [*"aabbcc"], "space_b": [*"xyxyxy"]})
    >>> pairs["cka"] = [0.1, 0.5, 0.3, 0.9, 0.2, 0.7]
    >>> pairs["eer"] = 0.5 - pairs.cka / 2
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pairs.to_csv(f"{folder}/pairs.csv", index=False)
    ...     easiest = rank(f"{folder}/pairs.csv").table.iloc[0]
    >>> easiest.space_a, easiest.space_b, round(float(easiest.predicted), 3)
    ('b', 'y', 0.05)
    """
    pairs, measures = _pairs(results)
    examples, known = (pairs, measures) if using is None else _pairs(using)
    check_known([target, *(predictors or ())], known, "rank: {!r} is not a measure of pairs.")
    if target in (predictors or ()):
        raise InputError(f"rank: {target!r} is both the target and a predictor. Remove one.")
    rows: list[dict[str, Any]] = []
    verdicts: list[str] = []
    own_groups = [group for group in groups(pairs) if group.dataset != POOLED]
    for group in own_groups:
        training = _training(group, examples).complete([target])
        model = predictors or _largest_model(group, training, target)
        found, said = _rank_group(group, training.complete(model), model, target)
        where = ", ".join(filter(None, [group.dataset, group.matched_on]))
        rows += found
        verdicts += [f"{where}: {each}" if len(own_groups) > 1 else each for each in said]
    if not rows:
        raise InputError(
            f"rank: no pair can be predicted. {' '.join(verdicts)} Run more pairs with the jobs "
            "cka, dimension and matching, or give --using results that have them."
        )
    return Ranking(pd.DataFrame(rows), verdicts)


def _pairs(source: Results | Location) -> tuple[list[Row], Sequence[str]]:
    (_, pairs), measures = read_rows(
        source.folder if isinstance(source, Results) else os.fspath(source)
    )
    pairs = [row for row in pairs if row["variant"] == DEFAULT_VARIANT]
    if not pairs or any(None in names_of(row) for row in pairs):
        raise InputError("rank needs pairs, with columns space_a and space_b. Give two spaces.")
    return pairs, list(measures["pairs"])


def _training(group: Group, examples: Sequence[Row]) -> Group:
    """The examples that were matched in the same way: of the same dataset, if there are any."""
    alike = [
        row
        for row in examples
        if None in (way := row.get("matched_on"), group.matched_on) or way == group.matched_on
    ]
    same = [row for row in alike if row["dataset"] == group.dataset]
    return Group(group.dataset, group.matched_on, same or alike)


def _largest_model(group: Group, training: Group, target: str) -> Sequence[str]:
    """The largest usual model that every pair can use, with two examples for each weight."""
    for model in MODELS["pairs"].values():
        is_known = len(group.complete(model).rows) == len(group.rows) and target not in model
        if is_known and len(training.complete(model).rows) >= 2 * (len(model) + 1):
            return model
    return ["rsa_direct" if target == "cka" else "cka"]


def _rank_group(
    group: Group, training: Group, model: Sequence[str], target: str
) -> tuple[list[dict[str, Any]], list[str]]:
    ranked, needs = group.complete(model), ", ".join(model)
    n = len(training.rows)
    if n < len(model) + 3 or not np.ptp(training.values(target)):
        fewest = f"{len(model) + 3} pairs with {needs} and differing {target}"
        return [], [f"The model needs {fewest}, and has {n}."]
    both = Group(group.dataset, group.matched_on, [*training.rows, *ranked.rows])
    design = regression.design_matrix(np.column_stack([both.values(name) for name in model]))
    y = training.values(target)
    ends = np.array([names_of(row) for row in training.rows])
    trials = [_trial(design[:n], y, ends, side) for side in (0, 1)]

    rows: list[dict[str, Any]] = []
    for row, features in zip(ranked.rows, design[n:], strict=True):
        # A pair that was measured must not predict itself.
        others = np.sort(ends) != sorted(names_of(row))
        others = others.any(axis=1) | [each["dataset"] != row["dataset"] for each in training.rows]
        predicted = float(features @ np.linalg.lstsq(design[:n][others], y[others])[0])
        new = [trial for trial, name in zip(trials, names_of(row), strict=True) if name not in ends]
        reach = float(np.max([trial.reach for trial in new or trials]))
        rows.append(
            {name: row[name] for name in ("dataset", "space_a", "space_b")}
            | {"predicted": predicted, "low": predicted - reach, "high": predicted + reach}
            | {"measured": row.get(target)}
            | {"beats_mean": all(trial.r2 > 0 for trial in new or trials)}
        )
    rows.sort(key=lambda row: row["predicted"])
    for place, row in enumerate(rows):
        if target in _RATES:
            row |= {name: float(np.clip(row[name], 0, 1)) for name in ("predicted", "low", "high")}
        rows[place] = {"rank": place + 1, **row}
    said = [f"{target} is predicted from {needs}, fitted to {n} pairs.", *_verdicts(trials)]
    if left_out := len(group.rows) - len(rows):
        said.append(f"Left out {left_out} pairs that lack one of {needs}.")
    return rows, said


def _trial(design: Any, y: Any, ends: Any, side: int) -> _Trial:
    predicted = regression.new_encoder_predictions(design, y, ends, side)
    encoders = list(dict.fromkeys(regression.sides(ends)[side].ravel().tolist()))
    # Pairs that share an encoder err together, so the encoders are what counts as the sample.
    reach = float(stdtrit(len(encoders), 0.975) * np.sqrt(np.mean((y - predicted) ** 2)))
    return _Trial(regression.r_squared(y, predicted), reach, encoders)


def _verdicts(trials: Sequence[_Trial]) -> Iterator[str]:
    for side, trial in zip(("space_a", "space_b"), trials, strict=True):
        names = ", ".join(trial.encoders[:3]) + ", ..." * (len(trial.encoders) > 3)
        case = f"For a new encoder as {side} (like {names}),"
        if math.isnan(trial.r2):
            yield f"{case} the model is untested: too few pairs remain when one is held out."
        elif trial.r2 > 0:
            yield f"{case} the model beats the mean: R2 is {trial.r2:.2f} on held-out encoders."
        else:
            yield (
                f"{case} the model does no better than the mean: R2 is {trial.r2:.2f} on held-out "
                "encoders. Do not rely on the order; measure those pairs."
            )
