"""Whether a sweep changes the order of the spaces or pairs, measure by measure."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from embedgeom.jobs.inference.observations import names_of
from embedgeom.jobs.job import Findings, Job, Outcome, Row
from embedgeom.jobs.kernels.stats.rank_correlation import spearman
from embedgeom.jobs.steps import Context, Step, step
from embedgeom.schemas.tables import DATASET, VARIANT, Table, count, number, text


def of(findings: Findings) -> Step | None:
    if findings.default is None:
        return None
    spaces = _side_by_side(findings.default.spaces, findings.spaces, [*findings.measures["spaces"]])
    pairs = _side_by_side(findings.default.pairs, findings.pairs, [*findings.measures["pairs"]])
    return _compare((*spaces, *pairs))


def _side_by_side(
    default: Sequence[Row], varied: Sequence[Row], measures: Sequence[str]
) -> Iterator[tuple[str, str, list[tuple[float, float]]]]:
    """Each dataset and measure, with the values that both variants have."""
    for dataset in dict.fromkeys(row["dataset"] for row in varied):
        before = {names_of(row): row for row in default if row["dataset"] == dataset}
        rows = [(before[names_of(row)], row) for row in varied if row["dataset"] == dataset]
        for name in measures:
            values = [(old.get(name), new.get(name)) for old, new in rows]
            if known := [(old, new) for old, new in values if old is not None and new is not None]:
                yield dataset, name, known


@step("stability", version=1)
def _compare(
    context: Context, measures: Sequence[tuple[str, str, list[tuple[float, float]]]]
) -> Outcome:
    rows = []
    for dataset, name, values in measures:
        old, new = np.array(values, np.float64).T
        has_order = len(values) >= 3 and np.ptp(old) > 0 and np.ptp(new) > 0
        rho = spearman(old, new)[0] if has_order else math.nan
        found = {"n": len(values), "rho": rho, "largest_change": np.abs(new - old).max()}
        rows.append({"dataset": dataset, "measure": name, **found})
    return Outcome(rows={"stability": rows})


JOB = Job(
    "stability",
    "How far each variant of a sweep reorders the spaces and pairs.",
    tables=[
        Table(
            "stability",
            "Each measure in each variant, against the default variant.",
            {**DATASET, **VARIANT, "measure": text("A measure of spaces or of pairs.")},
            {
                "n": count("Spaces, or pairs, that have it in both variants."),
                "rho": number("Spearman's rho between the two. Null under 3 rows, or if constant."),
                "largest_change": number("The largest absolute difference."),
            },
        )
    ],
    study=of,
    follows=["sweep"],
)
