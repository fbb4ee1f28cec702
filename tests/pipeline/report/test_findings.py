"""Sentences against the tables that they describe, on tables made to be awkward."""

import pyarrow as pa
import pytest

from embedgeom.api.results import Results
from embedgeom.jobs import registry
from embedgeom.report.data import Data
from embedgeom.report.findings.notes import limits

PAIRS = [("a", "b"), ("a", "c"), ("b", "c")]


class Given(Results):
    def __init__(self, settings=None, **tables):
        tables = {"spaces": [{"space": name} for name in "abc"], **tables}
        super().__init__("", {"tables": list(tables), "settings": settings or {}})
        self.given = tables

    def arrow(self, name, **_):
        usual = {"dataset": "default", "variant": "default", "matched_on": "item", "n_units": 100}
        rows = [usual | row for row in self.given[name]]
        return pa.Table.from_pylist(rows, registry.tables()[name].schema())


def of_pairs(**columns):
    return [
        {"space_a": a, "space_b": b, **dict(zip(columns, values, strict=True))}
        for (a, b), *values in zip(PAIRS, *columns.values(), strict=False)
    ]


def likeness(values, p, n_tested=100):
    tests = of_pairs(p=p, measure=["cka_debiased"] * 3, n_tested=[n_tested] * 3)
    settings = {"uncertainty": {"permutations": 999}}
    return Given(settings, pairs=of_pairs(cka_debiased=values), uncertainty=tests).findings[0]


@pytest.mark.parametrize(
    ("values", "p", "expected"),
    [
        (
            [0.9, 0.9, 0.2],
            [0.001] * 3,
            "most alike are a / b and a / c (cka_debiased 0.9), and the",
        ),
        ([0.5] * 3, [0.001] * 3, "All 3 pairs are equally alike (cka_debiased 0.5)."),
        ([0.9, 0.5, 0.2], [0.001] * 3, "Every pair is more alike than chance (p ≤ 0.001)."),
        ([0.9, None, 0.2], [0.001, None, 0.001], "There is no cka_debiased for a / c."),
        ([0.9, 0.5, 0.2], [0.001, 0.001, None], "Each of the 2 pairs tested is more alike"),
        ([0.9, 0.5, 0.0], [0.001, 0.001, 0.5], "b / c cannot be told from chance"),
        ([0.02], [0.3], "a / b has cka_debiased 0.02. It cannot be told from chance (p = 0.3)."),
        ([0.9, 0.5, 0.2], [], "They were not tested against chance."),
    ],
)
def test_likeness(values, p, expected):
    assert expected in likeness(values, p)


@pytest.mark.parametrize("p", [[0.3, 0.6, 0.9], [0.04, 0.6, 0.9], [0.3, 0.001, 0.9]])
def test_a_measure_that_does_not_beat_chance_ranks_nothing(p):
    said = likeness([0.03, 0.02, -0.01], p)
    assert "ranks nothing" in said
    assert "a / b is" not in said
    assert "most alike" not in said


def test_a_sample_is_called_one():
    assert "on a sample of 60 units" in likeness([0.9, 0.5, 0.2], [0.001] * 3, n_tested=60)


def test_pairing_by_row_is_mentioned():
    said = Given(pairs=of_pairs(cka=[0.5], matched_on=["row"])).findings
    assert "paired by row" in said[-1]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([4.0], "is 4.0 for a."),
        ([4.0, 4.01, 3.99], "is 4.0 for a, b and c."),
        ([4.0, 9.0, 9.0], "runs from 4.0 for a to 9.0 for b and c."),
        ([None, 2.0, 3.0], "runs from 2.0 for b to 3.0 for c. There is no id_mle for a."),
    ],
)
def test_a_range(values, expected):
    spaces = [{"space": name, "id_mle": v} for name, v in zip("abc", values, strict=False)]
    assert Given(spaces=spaces).findings == [f"Intrinsic dimension (id_mle) {expected}"]


def test_tables_of_nulls_say_nothing():
    assert Given(pairs=of_pairs(cka=[None] * 3), correlations=[{"predictor": "gw"}]).findings == []


@pytest.mark.parametrize(
    ("shuffles", "p", "expected"),
    [
        (199, 0.005, "has drifted from a (mmd_p ≤ 0.005, the least that 199 shuffles can show)"),
        (19, 0.05, "may have drifted"),
        (199, 0.4, "shows no drift from a (mmd_p = 0.4)"),
    ],
)
def test_p_at_its_floor_is_a_bound(shuffles, p, expected):
    pairs = of_pairs(mmd_p=[p], mean_shift=[0.1])
    assert expected in Given({"drift": {"permutations": shuffles}}, pairs=pairs).findings[0]


def correlations(*rows):
    names = ("predictor", "rho", "q")
    return [dict(zip(names, row, strict=True)) | {"target": "eer", "n": 12} for row in rows]


def test_predictors_that_tie_are_both_named_and_every_model_is_quoted():
    models = [
        {"model": name, "target": "eer", "r2": 0.8, "r2_new_a": new, "r2_new_b": new}
        for name, new in (("full", -3.0), ("reduced", 0.25))
    ]
    rows = correlations(("gw", 0.8, 0.01), ("cka", -0.8, 0.01), ("heat", 0.1, 0.7))
    tracks, fits = Given(correlations=rows, regressions=models).findings
    assert "tracking eer are gw and cka, in a tie" in tracks
    assert "does worse than the mean (R² -3.00)" in fits
    assert "still beats the mean (R² 0.25)" in fits


def test_no_predictor_is_best_if_none_beats_chance():
    (said,) = Given(correlations=correlations(("gw", 0.3, 0.6), ("cka", 0.1, 0.7))).findings
    assert "could be chance" in said
    assert "best" not in said


def test_a_note_names_all_its_spaces_and_keeps_each_ones_numbers():
    notes = [
        {"space_a": name, "job": "spectrum", "code": "parts", "message": f"{count} components."}
        for name, count in (("a", 2), ("c", 5))
    ]
    (limit,) = limits(Data(Given(notes=notes)))
    assert limit.text == "spectrum (a and c): For a: 2 components."
    assert limit.messages == {"2 components.": "a", "5 components.": "c"}
