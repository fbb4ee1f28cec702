"""One-call functions for which model explains a group of subjects, and whether that is real."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from embedgeom.api import options as typed
from embedgeom.api.graph_measures import by_job
from embedgeom.api.keywords import spelled_out
from embedgeom.api.one_call import Measurement, measurement, session
from embedgeom.jobs.inference import contrasts as contrasts_job
from embedgeom.jobs.inference import subjects as subjects_job
from embedgeom.jobs.inference.explained import SubjectsSettings
from embedgeom.jobs.job import Outcome
from embedgeom.jobs.spaces import Dataset
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.space import SpaceSpec

_REFERENCE = "reference"
_KINDS = {"kind": ("distance", None)}


@spelled_out(**_KINDS)
def subjects(x: Any, y: Any = None, **options: Unpack[typed.SubjectsOptions]) -> Measurement:
    """The noise ceiling of the stack `x`: `n_subjects`, `ceiling_low` and `ceiling_high`.

    With a model `y`, also `rsa_subjects`, its `_se` and `_p`, and the tables `explained` and
    `subjects`. Unless `kind` says otherwise, `x` holds distances and `y` vectors.

    Nili and others (2014), A Toolbox for Representational Similarity Analysis.
    Schütt and others (2023), Statistical Inference on Representational Geometries.

    >>> import numpy as np
    >>> from scipy.spatial.distance import pdist
    >>> rng = np.random.default_rng(0)
    >>> model = rng.normal(size=(30, 3))
    >>> stack = [pdist(model + rng.normal(size=(30, 3))) for _ in range(8)]
    >>> found = subjects(stack, model, normalize="none")
    >>> found.ceiling_low < found.rsa_subjects < found.ceiling_high, found.rsa_subjects_p < 0.01
    (True, True)
    """
    sources = {"x": x} if y is None else {"x": x, "y": y}
    given = _spread({**_KINDS, "stack": (True, None), **options}, len(sources))
    with session("subjects", sources, by_job("subjects", given, given.get("key"))) as active:
        found: Outcome = active.compute(lambda: subjects_job.of_space(active.spaces[0]))
        if y is not None:
            fit: Outcome = active.compute(lambda: subjects_job.of_pair(active.pair))
            notes = [*found.notes, *fit.notes]
            found = Outcome({**found.values, **fit.values}, fit.rows, notes=notes)
    return measurement(replace(found, notes=subjects_job.JOB.notes_of(found)), stacklevel=3)


@spelled_out(**_KINDS)
def contrasts(
    models: Mapping[str, Any], reference: Any = None, **options: Unpack[typed.ContrastsOptions]
) -> Measurement:
    """Whether each two `models` differ, in the table `contrasts`.

    They are compared in how well they explain `reference`, and in how well they tell any `labels`
    apart. An option with two values gives the first to the reference and the second to every
    model. Unless `kind` says otherwise, the reference holds distances and the models vectors.

    Schütt and others (2023), Statistical Inference on Representational Geometries.

    >>> import numpy as np
    >>> from scipy.spatial.distance import pdist
    >>> rng = np.random.default_rng(0)
    >>> right, wrong = rng.normal(size=(2, 30, 3))
    >>> stack = [pdist(right + rng.normal(size=(30, 3))) for _ in range(8)]
    >>> table = contrasts({"right": right, "wrong": wrong}, stack, normalize="none").contrasts
    >>> bool(table.difference[0] > 0), bool(table.q[0] < 0.01)
    (True, True)
    """
    if not isinstance(models, Mapping) or len(models) < 2 or _REFERENCE in models:
        raise InputError(f"Give two or more models by name, in a dict. None may be {_REFERENCE!r}.")
    sources, given = dict(models), dict[str, Any](options)
    if reference is not None:
        sources = {_REFERENCE: reference, **models}
        given = _spread({**_KINDS, **given, "reference": _REFERENCE}, len(sources))
    own = {name: given.pop(name) for name in SubjectsSettings.model_fields.keys() & given.keys()}
    given |= {"subjects": own, **({"rsa": {"method": own["method"]}} if "method" in own else {})}
    with session("contrasts", sources, by_job("contrasts", given, given.get("key"))) as active:
        others = range(1, len(sources)) if reference is not None else ()
        dataset = Dataset(active.spaces, [*map(active.pair_with, others)], [*sources])
        plan: Any = contrasts_job.of
        return measurement(active.compute(lambda: plan(dataset)), stacklevel=3)


def _spread(options: Mapping[str, Any], n_sources: int) -> dict[str, Any]:
    """Of a space's option with two values, the second goes to every source but the first."""
    return {
        name: (value[0], *[value[1]] * (n_sources - 1))
        if name in {"labels", *SpaceSpec.model_fields}
        and isinstance(value, tuple)
        and len(value) == 2
        else value
        for name, value in options.items()
    }
