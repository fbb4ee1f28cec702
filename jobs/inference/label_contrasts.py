"""The measures of a labelled space, in the form in which two spaces' can be contrasted."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow.compute as pc

from embedgeom.jobs.inference.explained import Explained
from embedgeom.jobs.inference.rivals import Shared, meetings
from embedgeom.jobs.kernels.labels import errors, rates
from embedgeom.jobs.labels import all_trials, listed_trials, retrieval
from embedgeom.jobs.labels import gauge as gauges
from embedgeom.jobs.labels.gauge import Gauge
from embedgeom.jobs.labels.retrieval import Ranked
from embedgeom.jobs.labels.scores import Scored
from embedgeom.jobs.labels.verification import VerificationSettings
from embedgeom.jobs.spaces import Dataset, Space
from embedgeom.jobs.steps import Context, NotApplicable, Note, Step, step

MEASURES = ("rank1", "mean_ap", "verification_eer")


def contrasted(
    dataset: Dataset, measures: Sequence[str], notes: list[Note]
) -> Iterator[tuple[str, Space, Space, Step, Step]]:
    """For each measure and two spaces that share labelled items: each one's `Explained`."""
    usable = [
        s for s in dataset.spaces if s.labels or s.config[VerificationSettings].trials is not None
    ]
    planned = cache(_of)
    for _, a, b in meetings(usable, usable, _shared_rows, notes, is_named=dataset.is_named):
        for name in measures:
            with suppress(NotApplicable):  # The measure's own job leaves the note.
                yield name, a, b, planned(a, name), planned(b, name)


def _shared_rows(a: Space, b: Space) -> Shared:
    """The items that both have, with the same label. Without ids, only equal counts pair rows."""
    has_ids = a.ids is not None and b.ids is not None
    if not (a.labels and b.labels and (has_ids or a.n + a.n_dropped == b.n + b.n_dropped)):
        return None
    partners = pc.index_in(a.item_names, b.item_names).fill_null(-1).to_numpy()
    translated = pc.index_in(a.labels.names, b.labels.names).fill_null(-2).to_numpy()
    agree = np.append(translated, -2)[a.labels.codes] == b.labels.codes[partners]
    rows = np.flatnonzero((partners >= 0) & agree)
    # Where labels often disagree, the ids only happen to be alike.
    is_same = len(rows) > 0.9 * np.count_nonzero(partners >= 0)
    return (rows, partners[rows]) if is_same else None


def _of(space: Space, measure: str) -> Step:
    if measure != "verification_eer":
        return _queries(gauges.of(space), retrieval.ranked(space), measure)
    settings = space.config[VerificationSettings]
    if settings.trials is None:
        return _trials(all_trials.scored(space, settings.exact_items), space.n)
    space.require("vectors", "distance", "dissimilarity")
    if space.is_cut:
        raise NotApplicable("no_trials", "Listed trials are between the items of a whole space.")
    return _trials(listed_trials.scored(space, space.trials(settings.trials)), space.n)


@step("contrasts", version=1)
def _queries(context: Context, gauge: Gauge, found: Ranked, measure: str) -> Explained:
    each = context.read(found.measures)[:, [*retrieval.MEANS].index(measure)]
    every_code = context.read(gauge.codes)
    each, codes = each[~np.isnan(each)], every_code[context.read(found.positions)][~np.isnan(each)]
    moves = errors.query_moves(each, codes, gauge.n, retrieval.MEANS[measure])
    mates = float(np.bincount(every_code)[codes].mean()) - 1
    chance = errors.query_chance(measure, gauge.n - 1, mates)
    return Explained(
        np.array([each.mean()]), context.write(moves[None]), gauge.n, np.array([chance])
    )


@step("contrasts", version=1)
def _trials(context: Context, scored: Scored, n_items: int) -> Explained:
    if scored.moves is None:
        return Explained(np.array([np.nan]), context.write(np.zeros((1, 1))), n_items)
    values = np.array([rates.equal_error_rate(scored.curve(context))])
    moves = context.write(context.read(scored.moves)[None])
    return Explained(values, moves, n_items, np.array([0.5]), sign=-1)
