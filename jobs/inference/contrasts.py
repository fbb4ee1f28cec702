"""Whether one space is better than another: nearer to a reference, or at telling labels apart."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pyarrow.compute as pc
from pydantic import Field

from embedgeom.jobs import registry
from embedgeom.jobs.inference import explained, label_contrasts, uncertainty
from embedgeom.jobs.inference.explained import GRAPH_MEASURES, Explained, SubjectsSettings
from embedgeom.jobs.inference.rivals import Shared, meetings
from embedgeom.jobs.inference.subjects import DIRECT
from embedgeom.jobs.job import Job, Outcome, Row, Settings
from embedgeom.jobs.kernels.stats import crossed
from embedgeom.jobs.kernels.stats.anova import benjamini_hochberg
from embedgeom.jobs.kernels.types import Floats
from embedgeom.jobs.pairs.rsa import RsaSettings
from embedgeom.jobs.spaces import Dataset, Pair, Space
from embedgeom.jobs.steps import Context, NotApplicable, Note, Step, step
from embedgeom.schemas.errors import check_known
from embedgeom.schemas.tables import DATASET, VARIANT, Table, count, number, text


class ContrastsSettings(Settings):
    reference: str | tuple[str, ...] = ()
    """The spaces to explain. The default is the stacks, or the space that every pair has."""
    measures: tuple[str, ...] | None = Field(None, min_length=1)
    """Of pairs or of labels. The default is the direct RSA, any `graph_measures`, and labels'."""


def of(dataset: Dataset) -> Step | None:
    names = _measures(dataset)
    keys: list[Row] = []
    steps: dict[str, Step] = {}
    notes: list[Note] = []

    def add(reference: str | None, name: str, a: Space, b: Space, *found: Step) -> None:
        steps.update({each.key: each for each in found})
        key = {"reference": reference, "measure": name, "space_a": a.name, "space_b": b.name}
        keys.append({**key, "steps": [each.key for each in found]})

    plan = cache(_explained)
    for reference in _references(dataset):
        direct = "rsa_direct" if reference.stack is None else DIRECT
        wanted = [direct if name in ("rsa_direct", DIRECT) else name for name in names]
        wanted = [name for name in dict.fromkeys(wanted) if name in registry.measures("pairs")]
        for units, a, b in _meetings(dataset, reference, notes):
            for name in wanted:
                try:
                    add(reference.name, name, a, b, plan(units, a, name), plan(units, b, name))
                except NotApplicable as reason:
                    message = f"Some contrasts in {name} are missing. {reason.note.message}"
                    notes.append(Note(reason.note.code, message))
    by_labels = [name for name in names if name in label_contrasts.MEASURES]
    for found in label_contrasts.contrasted(dataset, by_labels, notes) if by_labels else ():
        add(None, *found)
    if keys or notes:
        distinct = {note.message: note for note in notes}
        return _contrast(keys, tuple(steps), [*steps.values()], [*distinct.values()])
    if dataset.is_named:
        raise NotApplicable(
            "no_contrasts", "Needs two spaces that pair with a third, or that share labelled items."
        )
    return None


def _measures(dataset: Dataset) -> Sequence[str]:
    names = dataset.config[ContrastsSettings].measures
    known = [*registry.measures("pairs"), *label_contrasts.MEASURES]
    check_known(names or (), known, "contrasts.measures: {!r} cannot be contrasted.")
    graph_measures = dataset.config[SubjectsSettings].graph_measures
    return names or (DIRECT, *graph_measures, *label_contrasts.MEASURES)


def _references(dataset: Dataset) -> Sequence[Space]:
    spaces, given = dataset.spaces, dataset.config[ContrastsSettings].reference
    if names := [given] if isinstance(given, str) else given:
        check_known(names, dataset.every_name, "contrasts.reference: there is no space named {!r}.")
        return [space for space in spaces if space.name in names]
    has_vectors = any(space.kind == "vectors" for space in spaces)
    choices = (
        [space for space in spaces if space.stack],
        [s for s in spaces if all(s in (pair.whole_a, pair.whole_b) for pair in dataset.pairs)],
        [space for space in spaces if has_vectors and space.kind in ("distance", "dissimilarity")],
    )
    return next(filter(None, choices), spaces if dataset.is_named else ())


def _meetings(
    dataset: Dataset, reference: Space, notes: list[Note]
) -> Iterator[tuple[Space, Space, Space]]:
    """The reference, with the labels to resample by, and two spaces that it is paired with."""
    pairs = [pair for pair in dataset.pairs if reference in (pair.whole_a, pair.whole_b)]
    units, models = [], []
    for pair in pairs if len(pairs) > 1 else ():
        try:
            own, model = (pair.a, pair.b) if pair.whole_a is reference else (pair.b, pair.a)
        except NotApplicable as reason:
            notes.append(reason.note)
            continue
        units.append(replace(own, labels=own.labels or model.labels))
        models.append(model)
    return meetings(units, models, partial(_shared_rows, notes), notes, is_named=dataset.is_named)


def _shared_rows(notes: list[Note], a: Space, b: Space) -> Shared:
    partners = pc.index_in(a.item_names, b.item_names).fill_null(-1).to_numpy()
    rows = np.flatnonzero(partners >= 0)
    if len(rows) and a.is_by_label == b.is_by_label:
        return rows, partners[rows]
    message = f"Some spaces meet {a.name!r} on different units, so they are not contrasted."
    notes.append(Note("too_few_units", message))
    return None


def _explained(reference: Space, model: Space, name: str) -> Step:
    config = reference.config
    method = (config[SubjectsSettings] if reference.stack else config[RsaSettings]).method
    has_tables = reference.stack or "graph" not in (reference.kind, model.kind)
    if name in (DIRECT, "rsa_direct") or (name in GRAPH_MEASURES and has_tables):
        return explained.of(reference, model, name, method, reference.labels)
    pair = Pair(reference, model, lambda: (reference, model))
    whole = uncertainty.job_of(name)(pair)
    count = config[SubjectsSettings].half_samples
    groups = crossed.groups_of(pair.n, reference.labels.codes if reference.labels else None)
    draws = (crossed.half_of(groups, config.seed, number) for number in range(count))
    if (halves := uncertainty.on_halves(pair, name, whole, draws, "contrasts.measures")) is None:
        raise NotApplicable("too_few_units", "It cannot be measured on half of the units.")
    return _from_halves(whole, halves, name, pair.n)


@step("contrasts", version=1)
def _from_halves(context: Context, whole: Outcome, halves: Floats, name: str, n: int) -> Explained:
    values = np.array([whole.values.get(name)], np.float64)
    return Explained(values, context.write(crossed.from_halves(halves[None])), n)


@step("contrasts", version=1)
def _contrast(
    context: Context,
    keys: Sequence[Row],
    step_keys: Sequence[str],
    found: Sequence[Explained],
    notes: Sequence[Note],
) -> Outcome:
    by_key = dict(zip(step_keys, found, strict=True))
    beats_chance = {key: each.p(context) for key, each in by_key.items()}
    moves_of = {key: context.read(each.moves) for key, each in by_key.items()}
    rows = []
    for key in keys:
        a, b = (by_key[each] for each in key["steps"])
        moves = np.empty((len(a.values), 0))
        if a.moves.shape == b.moves.shape:
            moves = np.subtract(*map(moves_of.__getitem__, key["steps"]))
        estimate = crossed.estimate(a.values - b.values, moves)
        row = {name: value for name, value in key.items() if name != "steps"}
        row |= {"difference": estimate.value, "se": estimate.se, "p": estimate.p(sides=2)}
        row |= dict(zip(("ci_low", "ci_high"), estimate.interval, strict=True))
        row |= dict(zip(("p_a", "p_b"), map(beats_chance.get, key["steps"]), strict=True))
        row |= {"value_a": a.values.mean(), "value_b": b.values.mean(), "n_units": a.n_units}
        rows.append(row)
    for reference in {row["reference"] for row in rows}:
        own = [row for row in rows if row["reference"] == reference]
        for row, q in zip(own, benjamini_hochberg(np.array([r["p"] for r in own])), strict=True):
            row["q"] = q
    if n_undefined := sum(np.isnan(row["p"]) for row in rows):
        message = f"{n_undefined} contrasts have no p, since a measure is undefined on some units."
        notes = [*notes, Note("undefined", message)]
    return Outcome(rows={"contrasts": rows}, notes=notes)


JOB = Job(
    "contrasts",
    "Whether one space is nearer to a reference than another, or better on the same labels.",
    ContrastsSettings,
    tables=[
        Table(
            "contrasts",
            "Differences between two spaces, both resampled alike.",
            {
                **DATASET,
                **VARIANT,
                "reference": text("What both are compared with. Null for a measure of labels."),
                "measure": text("What is compared."),
                "space_a": text("The space listed first."),
                "space_b": text("The space listed second."),
            },
            {
                "difference": number("`value_a` less `value_b`."),
                "se": number("Its standard error, over the units and any subjects."),
                "ci_low": number("The 95% interval's lower end."),
                "ci_high": number("Its upper end."),
                "p": number("The two-sided p that there is no difference."),
                "q": number(
                    "`p`, adjusted for the reference's contrasts (Benjamini and Hochberg)."
                ),
                "value_a": number("The first space's measure, on the units that both have."),
                "value_b": number("The second's."),
                "p_a": number("The one-sided p that the first is no better than chance."),
                "p_b": number("The same for the second."),
                "n_units": count("Units that were used."),
            },
        )
    ],
    dataset=of,
)
