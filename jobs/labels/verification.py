"""How well one threshold on the distance tells pairs of one label from pairs of two."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from embedgeom.jobs.job import Job, Outcome, Row, Settings
from embedgeom.jobs.kernels.labels import rates
from embedgeom.jobs.kernels.types import Ints, Mask
from embedgeom.jobs.labels import all_trials, listed_trials, scores
from embedgeom.jobs.labels.gauge import label_codes
from embedgeom.jobs.labels.scores import Scored
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import Context, NotApplicable, Note, Step, step
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.schemas.tables import SPACE, VARIANT, Table, count, measure, number, text

_MOST_GROUPS = 200
_RENAMED = {name: f"verification_{name}" for name in ("eer", "auc", "threshold")}


class VerificationSettings(Settings):
    trials: str | None = None
    """A file of trials, in place of all pairs: `item_a,item_b,same`, VoxCeleb's or Kaldi's."""
    by: str | tuple[str, ...] = ()
    """Columns of `items`. Each of their values gets a row of `groups`."""
    prior: float = Field(0.01, gt=0, lt=1)
    """For `min_dcf`: the share of trials that would be genuine in use."""
    miss_cost: float = Field(1.0, gt=0)
    """For `min_dcf`: the cost of rejecting a genuine trial."""
    false_accept_cost: float = Field(1.0, gt=0)
    """For `min_dcf`: the cost of accepting an impostor."""
    exact_items: int = Field(50_000, ge=20)
    """With more labelled items, the impostor trials are a sample."""

    files: ClassVar[Sequence[str]] = ("trials",)

    @property
    def costs(self) -> tuple[float, float, float]:
        return self.prior, self.miss_cost, self.false_accept_cost


def of(space: Space) -> Step:
    space.require("vectors", "distance", "dissimilarity")
    settings, notes = space.config[VerificationSettings], []
    if settings.trials is None:
        used = label_codes(space) >= 0
        whole = all_trials.scored(space, settings.exact_items)
        among = partial(all_trials.scored, space, settings.exact_items, also=_threshold(whole))
    else:
        trials = space.trials(settings.trials)
        among = partial(listed_trials.scored, space, trials)
        used, whole = np.isin(np.arange(space.n), trials.pairs), among()
        if trials.n_dropped:
            message = f"Left out {trials.n_dropped:,} trials of rows that were dropped."
            notes.append(Note("trials_dropped", message))
    if space.kind == "dissimilarity":
        message = "Thresholds are on the matrix's values after a constant made them all positive."
        notes.append(Note("shifted_thresholds", message))
    columns = [settings.by] if isinstance(settings.by, str) else dict.fromkeys(settings.by)
    groups = {(name, value): rows for name in columns for value, rows in _groups(space, name, used)}
    parts = [among(rows) for rows in groups.values()]
    return _summarise(whole, [*groups], parts, settings.costs, notes)


def _groups(space: Space, name: str, used: Mask) -> Iterator[tuple[str, Ints]]:
    """Each value of a column of items, and its rows among those that are in trials."""
    if name in space.texts:
        cells = space.texts[name].take(space.numbers)
    elif name in space.features:
        cells = pa.array(space.features[name], from_pandas=True)
    else:
        known = [*space.texts, *space.features]
        hint = suggestion(name, known) if known else "Give an items file that has it."
        raise InputError(f"verification.by: {space.title} has no column {name!r}. {hint}")
    cells = pc.if_else(used, cells, None)
    values = pc.unique(cells).drop_null().sort()
    if len(values) > _MOST_GROUPS:
        raise InputError(
            f"verification.by: {name!r} has {len(values):,} values in {space.title}, and the limit "
            f"is {_MOST_GROUPS}. Add a column that puts them in a few groups."
        )
    codes = pc.index_in(cells, values).fill_null(-1).to_numpy()
    for code, value in enumerate(values.cast(pa.string()).to_pylist()):
        yield value, np.flatnonzero(codes == code)


@step("verification", version=1)
def _threshold(context: Context, whole: Scored) -> float:
    return whole.curve(context).threshold


@step("verification", version=1)
def _summarise(
    context: Context,
    whole: Scored,
    names: Sequence[Sequence[str]],
    parts: Sequence[Scored],
    costs: Sequence[float],
    input_notes: Sequence[Note],
) -> Outcome:
    curve = whole.curve(context)
    if not curve.has_both_kinds:
        kind = "impostor" if curve.n_genuine else "genuine"
        message = f"No {kind} trial is left without the pairs of duplicates and the dropped rows."
        raise NotApplicable("no_trials", message)
    found = scores.describe(curve, costs)
    values = {_RENAMED.get(name, name): value for name, value in found.values.items()}
    values = {"verification_eer": None, "verification_eer_se": whole.error, **values}
    groups = [
        {"column": column, "value": value, **_describe_group(context, part, curve.threshold)}
        for (column, value), part in zip(names, parts, strict=True)
    ]
    notes = [*input_notes, *found.notes]
    if lacking := [row for row in groups if row["eer"] is None]:
        message = (
            f"{len(lacking)} of {len(groups)} groups lack genuine or impostor trials, and so an "
            f"eer. The first is {lacking[0]['column']} = {lacking[0]['value']}."
        )
        notes.append(Note("too_few_trials", message))
    return Outcome(values, {**found.rows, **({"groups": groups} if groups else {})}, notes=notes)


def _describe_group(context: Context, part: Scored, threshold: float) -> Row:
    curve = part.curve(context)
    at = np.searchsorted(curve.thresholds, threshold * (1 + 1e-14), "right") - 1
    return {
        "eer": rates.equal_error_rate(curve) if curve.has_both_kinds else None,
        "eer_se": part.error,
        "far": curve.far[at] if curve.n_impostor else None,
        "frr": curve.frr[at] if curve.n_genuine else None,
        **scores.sizes(curve),
    }


_SIZES = {
    "n_genuine": count("Trials between two items of one label."),
    "n_impostor": count("Trials between items of two labels, or as many as were sampled."),
}

JOB = Job(
    "verification",
    "How well a threshold on the distance tells whether two items have the same label.",
    VerificationSettings,
    columns={
        "spaces": {
            "verification_eer": measure("The rate at which false accepts equal false rejects."),
            "verification_eer_se": number("Its standard error."),
            "verification_auc": measure("The chance that a genuine trial beats an impostor."),
            "verification_threshold": number("The largest distance accepted at the equal rate."),
            "tar_1e2": measure("The share of genuine trials accepted, with 1 impostor in 100."),
            "tar_1e3": measure("The same with 1 in 1,000."),
            "tar_1e4": measure("The same with 1 in 10,000."),
            "min_dcf": measure("The least detection cost. At 1, the distances are of no use."),
            **_SIZES,
        }
    },
    tables=[
        Table(
            "det",
            "Points of the trade-off between the two errors of `verification`.",
            {**SPACE, **VARIANT, "point": count("Its place along the curve, from 0.")},
            {
                "threshold": number("The largest distance accepted."),
                "far": number("The share of impostor trials accepted."),
                "frr": number("The share of genuine trials rejected."),
            },
        ),
        Table(
            "groups",
            "`verification` on the trials within each group of items that `by` names.",
            {
                **SPACE,
                **VARIANT,
                "column": text("A column of `items`."),
                "value": text("Its value for both items of a trial."),
            },
            {
                "eer": number("The group's own equal error rate."),
                "eer_se": number("Its standard error."),
                "far": number("Its share of impostors accepted at the whole space's threshold."),
                "frr": number("Its share of genuine trials rejected there."),
                **_SIZES,
            },
        ),
    ],
    space=of,
)
