"""Does geometry predict the target? Rank correlations and regressions over pairs or spaces."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator, Field

from embedgeom.jobs.inference.observations import (
    NAME_COLUMNS,
    Group,
    groups,
    names_of,
    with_outcomes,
)
from embedgeom.jobs.job import Findings, Job, Outcome, Row, Settings
from embedgeom.jobs.kernels.stats import rank_correlation, regression
from embedgeom.jobs.kernels.stats.anova import benjamini_hochberg
from embedgeom.jobs.kernels.ties import is_constant
from embedgeom.jobs.steps import Context, NotApplicable, Note, Step, step
from embedgeom.schemas.errors import InputError, check_known
from embedgeom.schemas.tables import VARIANT, Table, count, measure, number, text

MODELS = {
    "pairs": {"full": ("gw", "spectral", "cka", "id_mismatch"), "reduced": ("cka", "id_mismatch")},
    "spaces": {
        "full": ("id_mle", "mean_curvature", "compactness_gap", "spectral_gap"),
        "reduced": ("id_mle",),
    },
}


def _each_once(names: tuple[str, ...]) -> tuple[str, ...]:
    for position, name in enumerate(names):
        if name in names[:position]:
            raise ValueError(f"it lists {name!r} twice")
    return names


Predictors = Annotated[tuple[str, ...], Field(min_length=1), AfterValidator(_each_once)]


class CorrelateSettings(Settings):
    target: str = "eer"
    """What to predict: a measure of pairs or of spaces, or a column of `outcomes`."""
    predictors: Predictors | None = None
    """The default is every measure from another job. If given, they are also the model `custom`."""
    models: dict[str, Predictors] | None = None
    """Regressions, as names and their predictors, in place of `full` and `reduced`."""
    outcomes: str | None = None
    """A CSV or Parquet file of your own measurements, by `space` or by `space_a` and `space_b`."""
    bootstrap: int = Field(1000, ge=0)
    """Resamples for the interval."""

    files: ClassVar[Sequence[str]] = ("outcomes",)


def _reads(settings: CorrelateSettings) -> Iterable[str]:
    is_ours = settings.outcomes is None or "target" in settings.model_fields_set
    return [*[settings.target] * is_ours, *_named_predictors(settings)]


def _named_predictors(settings: CorrelateSettings) -> list[str]:
    in_models = (name for model in (settings.models or {}).values() for name in model)
    return [*(settings.predictors or ()), *in_models]


def of(findings: Findings) -> Step:
    settings = findings.config[CorrelateSettings]
    table, rows, measures, target, notes = _observations(findings, settings)
    if target not in measures and settings.outcomes is None:
        choices = [name for each in findings.measures.values() for name in each]
        check_known([target], choices, "correlate: there is no measure named {!r}.")
    named = [target, *_named_predictors(settings)]
    check_known(named, measures, f"correlate: {{!r}} is not a measure of {table}.")
    if target in _named_predictors(settings):
        raise InputError(f"correlate: {target!r} is both the target and a predictor. Remove one.")
    related = {name for name, job in measures.items() if job == measures[target]}
    predictors = settings.predictors or [name for name in measures if name not in related]
    models = settings.models or (
        {"custom": settings.predictors}
        if settings.predictors
        else {name: m for name, m in MODELS[table].items() if related.isdisjoint(m)}
    )
    modality = {(row["dataset"], row.get("space")): row.get("modality") for row in findings.spaces}
    kept = {*NAME_COLUMNS, "n_units", *measures} - {"variant"}
    known = [
        {name: value for name, value in row.items() if name in kept}
        | {"modalities": [modality.get((row["dataset"], names_of(row)[end])) for end in (0, -1)]}
        for row in rows
        if row.get(target) is not None
    ]
    if len(known) < 3:
        message = f"Needs {target} for at least 3 {table}, and has it for {len(known)}."
        raise NotApplicable("too_few_rows", message)
    seed = findings.config.seed
    return _correlate(known, target, predictors, models, settings.bootstrap, seed, notes)


def _observations(
    findings: Findings, settings: CorrelateSettings
) -> tuple[str, Sequence[Row], Mapping[str, str], str, list[Note]]:
    """The table to work on, its rows, its measures with their jobs, the target, and any notes."""
    target, tables = settings.target, {"pairs": findings.pairs, "spaces": findings.spaces}
    if settings.outcomes is None:
        table = "spaces" if target in findings.measures["spaces"] else "pairs"
        return table, tables[table], findings.measures[table], target, []
    outcomes = findings.files[settings.outcomes]
    table = "pairs" if "space_a" in outcomes[0] else "spaces"
    if not (outcomes[0].keys() >= {"space_a", "space_b"} or "space" in outcomes[0]):
        raise InputError("correlate.outcomes needs a column `space`, or `space_a` and `space_b`.")
    own = [name for name in outcomes[0] if name not in NAME_COLUMNS]
    if "target" not in settings.model_fields_set and target not in own:
        if len(own) != 1:
            raise InputError(f"Set correlate.target to one of the outcomes: {', '.join(own)}.")
        target = own[0]
    # Where the user has measured something, rows that they left out must not keep our value.
    rows = [{**row, **dict.fromkeys(own)} for row in tables[table]]
    measures = {name: name for name in own} | dict(findings.measures[table])
    joined, notes = with_outcomes(rows, outcomes, "correlate.outcomes")
    return table, joined, measures, target, notes


@step("correlate", version=3)
def _correlate(
    context: Context,
    rows: Sequence[Row],
    target: str,
    predictors: Sequence[str],
    models: Mapping[str, Sequence[str]],
    resamples: int,
    seed: int,
    input_notes: Sequence[Note],
) -> Outcome:
    correlations, regressions, notes = [], [], list(input_notes)
    for group in groups(rows):
        keys = {"dataset": group.dataset, "matched_on": group.matched_on, "target": target}
        tested, where = [], "" if group.dataset == "default" else f" in {group.dataset}"
        for name in predictors:
            if not (known := group.complete([name])).rows:
                continue
            if obstacle := _obstacle(known, target, [name]):
                notes.append(Note("no_correlation", f"{name}{where} is not tested: {obstacle}."))
            else:
                tested.append(keys | _correlation(known, name, target, resamples, seed))
        for p, q in (("p", "q"), ("p_encoder", "q_encoder")):
            adjusted = benjamini_hochberg(np.array([row[p] for row in tested], np.float64))
            tested = [row | {q: each} for row, each in zip(tested, adjusted.tolist(), strict=True)]
        correlations += tested
        for name, columns in models.items():
            if obstacle := _obstacle(known := group.complete(columns), target, columns):
                message = f"The regression {name!r}{where} is not fitted: {obstacle}."
                notes.append(Note("no_regression", message))
            else:
                regressions.append(keys | {"model": name} | _regression(known, columns, target))
    return Outcome(rows={"correlations": correlations, "regressions": regressions}, notes=notes)


def _obstacle(group: Group, target: str, predictors: Sequence[str]) -> str | None:
    if len(group.rows) < len(predictors) + 2:
        needed = f"{len(predictors) + 2} rows with {', '.join(predictors)}"
        return f"it needs {needed}, and has {len(group.rows)}"
    if "heat" in (target, *predictors) and len({row.get("n_units") for row in group.rows}) > 1:
        return "heat grows with the number of units, which differs between these pairs"
    for name in (target, *predictors):
        if is_constant(group.values(name)):
            return f"{name} does not vary"
    return None


def _correlation(group: Group, name: str, target: str, resamples: int, seed: int) -> dict[str, Any]:
    x, y, design = group.values(name), group.values(target), group.design()
    rho, p = rank_correlation.spearman(x, y)
    low, high = rank_correlation.bootstrap_interval(x, y, resamples, seed)
    p_encoder = design and rank_correlation.encoder_p(x, y, *design, seed)
    found = {"rho": rho, "p": p, "ci_low": low, "ci_high": high, "p_encoder": p_encoder}
    return {"predictor": name, "n": len(x), **found}


def _regression(group: Group, predictors: Sequence[str], target: str) -> dict[str, Any]:
    y = group.values(target)
    matrix = regression.design_matrix(np.column_stack([group.values(name) for name in predictors]))
    row = dict(zip(("r2", "r2_adjusted", "r2_loo"), regression.fit(matrix, y), strict=True))
    if (design := group.design()) is not None:
        for side, name in enumerate(("r2_new_a", "r2_new_b")):
            predicted = regression.new_encoder_predictions(matrix, y, design[0][:, 1:], side)
            row[name] = regression.r_squared(y, predicted)
    return {"predictors": ",".join(predictors), "n": len(y), **row}


_GROUP = {
    "dataset": text("A dataset, or `pooled` for all of them."),
    **VARIANT,
    "matched_on": text("How these pairs were matched. Null when spaces are correlated."),
}
_SAMPLE = {"target": text("What is predicted."), "n": count("Pairs, or spaces, used.")}

JOB = Job(
    "correlate",
    "Whether the measures predict matching difficulty, or an outcome of your own.",
    CorrelateSettings,
    tables=[
        Table(
            "correlations",
            "Each measure against the target.",
            {**_GROUP, "predictor": text("The measure.")},
            {
                **_SAMPLE,
                "rho": measure("Spearman's rank correlation."),
                "p": number("Its two-sided p, if the pairs were independent."),
                "ci_low": number("The 95% bootstrap interval's lower end."),
                "ci_high": number("Its upper end."),
                "p_encoder": number("The two-sided p from permuting whole encoders."),
                "q": number("`p`, adjusted for the group's predictors (Benjamini and Hochberg)."),
                "q_encoder": number("The same for `p_encoder`."),
            },
        ),
        Table(
            "regressions",
            "Least-squares models of the target.",
            {**_GROUP, "model": text("The model's name.")},
            {
                "predictors": text("Its predictors, separated by commas."),
                **_SAMPLE,
                "r2": measure("The share of variance explained."),
                "r2_adjusted": measure("The same, adjusted for the number of predictors."),
                "r2_loo": measure("R2 when each pair is predicted from the others."),
                "r2_new_a": measure("R2 when no pair with its first encoder is used either."),
                "r2_new_b": measure("The same for its second. Equal, if the pairs have no sides."),
            },
        ),
    ],
    study=of,
    reads=_reads,
)
