"""Which of the items' features tell the communities apart."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from embedgeom.jobs.graphs import flow, graph
from embedgeom.jobs.job import Job, Outcome, Settings
from embedgeom.jobs.kernels.stats.anova import benjamini_hochberg, one_way
from embedgeom.jobs.kernels.types import Floats
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import Context, NotApplicable, Note, Step, step
from embedgeom.schemas.tables import SPACE, VARIANT, Table, flag, measure, number, text

Correction = Literal["bh", "none"]


class FeaturesSettings(Settings):
    paper: ClassVar[Mapping[str, Any]] = {"correction": "none"}

    top: int = Field(10, ge=1)
    """The most features to select."""
    level: float = Field(0.05, gt=0, le=1)
    """A selected feature's q, or its p with no correction, is under this."""
    correction: Correction = "bh"
    """`bh` is Benjamini and Hochberg's control of the false discovery rate."""


def of(space: Space) -> Step:
    if not space.features:
        message = f"Needs numeric columns in `items`, and {space.name!r} has none."
        raise NotApplicable("no_features", message)
    settings = space.config[FeaturesSettings]
    features = dict(space.features)
    return _test(flow.of(space), features, settings.top, settings.level, settings.correction)


def selected(outcome: Outcome) -> set[str]:
    return {row["feature"] for row in outcome.rows["features"] if row["selected"]}


@step("features", version=1)
def _test(
    context: Context,
    found: Outcome,
    features: dict[str, Floats],
    top: int,
    level: float,
    correction: Correction,
) -> Outcome:
    community, names = context.read(found.points["community"]), sorted(features)
    f, p = np.array([one_way(features[name], community) for name in names]).T
    q = benjamini_hochberg(p)
    passes = (q if correction == "bh" else p) < level
    # A strong feature's p underflows to 0, and then F decides.
    rows = [
        {
            "feature": names[i],
            "f": f[i],
            "p": p[i],
            "q": q[i],
            "selected": bool(passes[i] and rank < top),
        }
        for rank, i in enumerate(np.lexsort((-f, p)))
    ]
    notes = []
    if found.values["n_communities"] == 1:
        notes.append(Note("one_community", "There is one community, so no feature can differ."))
    return Outcome(rows={"features": rows}, notes=notes)


JOB = Job(
    "features",
    "The items' features that differ most between communities.",
    FeaturesSettings,
    tables=[
        Table(
            "features",
            "One-way ANOVA of each numeric column of `items` over the communities.",
            {**SPACE, **VARIANT, "feature": text("The column's name.")},
            {
                "f": measure("The F statistic. Null, with p = 0, if no community varies inside."),
                "p": number("Its p-value."),
                "q": number("The p-value after Benjamini and Hochberg's correction."),
                "selected": flag("Whether it is significant and among the `top`."),
            },
        )
    ],
    space=of,
    needs=["flow"],
    max_rows=graph.MAX_ROWS,
)
