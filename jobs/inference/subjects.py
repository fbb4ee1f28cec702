"""How much of a stack any model could explain, and how much a given one does."""

import math
from collections.abc import Sequence

from embedgeom.jobs.inference import explained
from embedgeom.jobs.inference.explained import Ceilings, Explained, SubjectsSettings
from embedgeom.jobs.job import Job, Outcome, Row
from embedgeom.jobs.kernels.stats import crossed
from embedgeom.jobs.spaces import Pair, Space
from embedgeom.jobs.steps import Context, NotApplicable, Note, Step, step
from embedgeom.schemas.tables import PAIR, VARIANT, Column, Table, count, measure, number, text

DIRECT = "rsa_subjects"

_CONSTANT = "all of one matrix's values are equal"
_SE = "Its standard error, over both subjects and units."
_FEW_SUBJECTS = 5


def of_space(space: Space) -> Step:
    if space.stack is None:
        raise NotApplicable("no_stack", "Needs a stack of subjects.")
    found = explained.ceilings(space, DIRECT, space.config[SubjectsSettings].method)
    return _describe(found, space.n, space.config[SubjectsSettings].max_units)


@step("subjects", version=2)
def _describe(context: Context, found: Ceilings, n_units: int, most: int) -> Outcome:
    values = {
        "n_subjects": len(found.low),
        **_means(found),
        "ceiling_sampling_se": found.sampling_se,
    }
    message = f"The ceilings come from a sample of {most:,} of the {n_units:,} items."
    return Outcome(values, notes=[Note("sampled", message)] * (n_units > most))


def _means(found: Ceilings) -> Row:
    return {"ceiling_low": found.low.mean(), "ceiling_high": found.high.mean()}


def of_pair(pair: Pair) -> Step:
    if pair.whole_a.stack is None and pair.whole_b.stack is None:
        raise NotApplicable("no_stack", "Needs a stack of subjects.")
    pair.require("vectors", "distance", "dissimilarity", units=5)
    settings = pair.config[SubjectsSettings]
    keys, names, found, ceilings, notes = [], [], [], [], []
    for stack, model in ((pair.a, pair.b), (pair.b, pair.a)):
        if stack.stack is None:
            continue
        for name in dict.fromkeys((DIRECT, *settings.graph_measures)):
            try:
                labels = stack.labels or model.labels
                found.append(explained.of(stack, model, name, settings.method, labels))
            except NotApplicable as reason:
                notes.append(Note(reason.note.code, f"There is no {name}. {reason.note.message}"))
                continue
            ceilings.append(explained.ceilings(stack, name, settings.method))
            keys.append({"reference": stack.name, "measure": name})
            names.append(tuple(stack.stack.rows))
    return _summarise(pair.n, keys, names, found, ceilings, notes)


@step("subjects", version=2)
def _summarise(
    context: Context,
    n_units: int,
    keys: Sequence[Row],
    names: Sequence[Sequence[str]],
    found: Sequence[Explained],
    ceilings: Sequence[Ceilings],
    notes: Sequence[Note],
) -> Outcome:
    means, subjects = [], []
    for key, called, each, ceiling in zip(keys, names, found, ceilings, strict=True):
        means.append({**key, **_mean(context, each, n_units), **_means(ceiling)})
        subjects += [
            {**key, "subject": name, "value": value, "ceiling_low": low, "ceiling_high": high}
            for name, value, low, high in zip(
                called, each.values, ceiling.low, ceiling.high, strict=True
            )
        ]
    if (fewest := min(map(len, names))) < _FEW_SUBJECTS:
        message = f"With {fewest} subjects, how they vary is barely known, so errors are rough."
        notes = [*notes, Note("few_subjects", message)]
    for row in (row for row in means if row["measure"] != DIRECT and math.isnan(row["se"])):
        message = f"{row['measure']} has no error, since it is undefined on some of the units."
        notes = [*notes, Note("undefined", message)]
    cells = {DIRECT: "value", f"{DIRECT}_se": "se", f"{DIRECT}_p": "p"}
    values = {name: means[0][column] for name, column in cells.items()}
    return Outcome(values, {"explained": means, "subjects": subjects}, notes=notes)


def _mean(context: Context, found: Explained, n_units: int) -> Row:
    estimate = found.estimate(context)
    low, high = estimate.interval
    least, most = (-1, 1) if found.sign > 0 else (0, high)
    return {
        "value": estimate.value,
        "se": estimate.se,
        "ci_low": max(low, least),
        "ci_high": min(high, most),
        "chance": None if found.chance is None else found.chance.mean(),
        "p": found.p(context),
        "n_units": found.n_units,
        "sampling_se": crossed.sampling_error(context.read(found.moves), found.n_units, n_units),
    }


_KEYS = {
    **PAIR,
    **VARIANT,
    "reference": text("Which of the two is the stack."),
    "measure": text("`rsa_subjects`, or a graph measure."),
}

JOB = Job(
    "subjects",
    "How well a space explains each subject of a stack, and how well any could.",
    SubjectsSettings,
    columns={
        "spaces": {
            "n_subjects": count("Subjects in the stack."),
            "ceiling_low": measure("A subject's mean correlation with the others.", _CONSTANT),
            "ceiling_high": measure("The same with all, itself included.", _CONSTANT),
            "ceiling_sampling_se": Column(
                "float64",
                "Their error from sampling the items; 0 if all are used.",
                undefined=_CONSTANT,
            ),
        },
        "pairs": {
            DIRECT: measure("The mean of the correlations with each subject.", _CONSTANT),
            f"{DIRECT}_se": Column("float64", _SE, undefined=_CONSTANT),
            f"{DIRECT}_p": Column("float64", "The one-sided p against 0.", undefined=_CONSTANT),
        },
    },
    tables=[
        Table(
            "explained",
            "Each measure's mean over a stack's subjects, between chance and the noise ceiling.",
            _KEYS,
            {
                "value": number("The mean over subjects. For `heat`, lower is better."),
                "se": number(_SE),
                "ci_low": number("The 95% interval's lower end."),
                "ci_high": number("Its upper end."),
                "chance": number("What it reads when the other space's units are shuffled."),
                "p": number("The one-sided p that it is no better than that."),
                "ceiling_low": number("What the other subjects score, on the pair's units."),
                "ceiling_high": number("What all the subjects score."),
                "n_units": count("Units that were used."),
                "sampling_se": number("The error from using only those; 0 if they are all."),
            },
        ),
        Table(
            "subjects",
            "The same measures for each subject.",
            {**_KEYS, "subject": text("The subject's name, or its number.")},
            {
                "value": number("The measure, between this subject and the other space."),
                "ceiling_low": number("Between this subject and the others."),
                "ceiling_high": number("Between this subject and all."),
            },
        ),
    ],
    space=of_space,
    pair=of_pair,
)
