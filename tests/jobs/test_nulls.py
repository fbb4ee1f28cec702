"""A value that is null although its job ran has a note."""

import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import embedgeom
from embedgeom.jobs import registry
from embedgeom.jobs.job import Job, Outcome
from embedgeom.jobs.steps import Note
from embedgeom.schemas.tables import measure

N = 24
X = np.random.default_rng(0).normal(size=(N, 4))
DEGENERATE = {
    "line": np.outer(np.arange(1, N + 1), [1, 2, 3]),
    "point": np.ones((N, 3)),
    "simplex": np.eye(N, N + 1),
    "ring": nx.to_scipy_sparse_array(nx.cycle_graph(N)),
}
LABELS = [row % 3 for row in range(N)]


def test_every_null_measure_of_degenerate_spaces_has_a_note():
    settings = {"pairs": {"against": "x"}, "match": "row"}
    items = pd.DataFrame({"label": LABELS})
    results = embedgeom.run(
        {"x": X, **DEGENERATE}, items=items, normalize="none", settings=settings
    )
    notes = results.arrow("notes").to_pylist()
    noted = {(note["job"], note["space_a"], note["space_b"]) for note in notes}
    nulls = {
        (job, row.get("space") or row["space_a"], row.get("space_b"))
        for table in ("spaces", "pairs")
        for row in results.arrow(table).to_pylist()
        for name, job in registry.measures(table).items()
        if row[name] is None
    }
    assert not results.failed
    assert nulls >= {("curvature", "line", None), ("cka", "x", "simplex")}
    assert nulls <= noted


def test_a_function_warns_of_its_nan():
    with pytest.warns(embedgeom.MeasureWarning, match="no cka_debiased: it needs 4 or more units"):
        assert math.isnan(embedgeom.cka(X[:3], X[:3], debiased=True))


def test_a_job_that_gives_no_reason_still_leaves_a_note():
    columns = {name: measure("A number.") for name in ("known", "lost", "unasked")}
    job = Job("own", "A plug-in.", columns={"spaces": columns})
    values = {"known": 1.0, "lost": np.float32("inf"), "unasked": None}
    _, added = job.notes_of(Outcome(values, notes=[Note("k_lowered", "k is 3.")]))
    assert added.message == "There is no lost: the data leave it undefined."
    assert len(job.notes_of(Outcome(values, notes=[Note("flat", "It is flat.")]))) == 1
