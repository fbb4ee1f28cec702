"""The chance levels and best values that questions.md states as plain numbers."""

import re
import tomllib

import numpy as np
import pandas as pd
import pytest

import embedgeom
from support.source import ROOT

PAGE = tomllib.loads((ROOT / "docs/questions.toml").read_text("utf-8"))
JOBS = [
    *("retrieval", "verification", "cka", "rsa", "similarity", "procrustes", "mutual_knn"),
    *("matching", "compatibility", "spectrum", "drift", "compactness"),
]
UNITS, WIDTH, A_LABEL = 400, 16, 40


def stated(pattern, cell):
    for question in PAGE["question"]:
        for columns, *cells in question["measures"]:
            if found := re.search(pattern, cells[cell]):
                yield from ((name, float(found[1])) for name in columns.split())


@pytest.fixture(scope="module")
def values():
    """Of a space with random labels beside an unrelated one, and beside itself."""
    x, y = np.random.default_rng(0).normal(size=(2, UNITS, WIDTH))
    results = embedgeom.run(
        {"x": x, "y": y, "same": x},
        items=pd.DataFrame({"item": range(UNITS), "label": np.arange(UNITS) // A_LABEL}),
        jobs=JOBS,
        settings={"pairs.against": "x"},
    )
    unrelated, same = (row.dropna() for _, row in results.table("pairs").iterrows())
    return {**unrelated, **results.table("spaces").iloc[0].dropna()}, dict(same)


def test_unrelated_spaces_and_random_labels_read_chance(values):
    levels = {name: level for name, level in stated(r"^([\d.]+)$", 1) if name in values[0]}
    levels |= {
        "cka": WIDTH / (WIDTH + UNITS),
        "mutual_knn": 10 / (UNITS - 1),
        "cross_rank1": 1 / UNITS,
        "compactness_gap": A_LABEL**-0.5,
        "mean_shift": (2 / UNITS) ** 0.5,
        "rank1": A_LABEL / UNITS,
    }
    assert len(levels) > 15
    # The noisiest is rank1, with a standard error of 0.02.
    assert {name: values[0][name] for name in levels} == pytest.approx(levels, abs=0.05)


def test_a_space_beside_itself_reads_the_bold_end(values):
    ends = {name: end for name, end in stated(r"\*\*(\d)\*\*", 0) if name in values[1]}
    assert len(ends) > 15
    assert {name: values[1][name] for name in ends} == pytest.approx(ends, abs=0.005)
