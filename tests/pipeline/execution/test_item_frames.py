"""Ids and labels that the workers read, against the same ones read by the calling process."""

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import embedgeom
from embedgeom.execution import cluster, item_frames
from embedgeom.execution.inputs import read_inputs
from embedgeom.planning.planner import make_plan
from embedgeom.storage.store import MemoryStore
from embedgeom.study.loading import load_study
from support.studies import assert_same_tables, vectors

N = 300
RNG = np.random.default_rng(0)
ITEMS = pd.DataFrame(
    {
        "item": [f"{'aZé_'[row % 4]}{row}" for row in RNG.permutation(N)],
        "label": ["alone", *RNG.choice(["cat", "Dog", "émeu", "NA", None], N - 1)],
        "age": RNG.random(N),
        "site": RNG.choice(["north", "south"], N),
    }
)


@pytest.fixture(scope="module")
def client():
    options = {"processes": False, "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **options) as local,
        Client(local, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr(item_frames, "MANY_ITEMS", N)
    monkeypatch.setattr(item_frames, "_PARTITION_ROWS", 100)

    def write(items, other=None, *, has_nan=False, **general):
        spaces = []
        for name, own in (("a", items), ("b", other)):
            rows, path = vectors(ord(name), N), tmp_path / f"{name}.parquet"
            rows[[0, 17] if has_nan else []] = np.nan
            np.save(tmp_path / f"{name}.npy", rows)
            if own is not None:
                own.to_parquet(sheet := path, row_group_size=110, index=False)
            source = {"source": str(tmp_path / f"{name}.npy"), "on_invalid": "drop"}
            spaces.append({"name": name, "items": str(sheet), **source})
        return load_study({}, {"space": spaces, "jobs": ["compactness", "cka"], **general})

    return write


def planned(study, client):
    with cluster.start(cluster.Hardware("cpu", client=client)) as workers:
        inputs = read_inputs(study, MemoryStore(), workers)
        return make_plan(study, inputs), [each.source.many is not None for each in inputs]


CASES = {
    "one file": ((ITEMS,), {"jobs": ["cka", "features", "projection"]}),
    "dropped rows": ((ITEMS,), {"has_nan": True}),
    "two files": ((ITEMS, ITEMS[::-1]), {}),
    "labels alone": ((ITEMS[["label"]],), {}),
    "numbers as ids": ((pd.DataFrame({"id": RNG.permutation(N)}),), {"match": "row"}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_plan_is_the_same(case, study, client):
    made = study(*CASES[case][0], **CASES[case][1])
    (expected, _), (found, are_many) = planned(made, None), planned(made, client)
    assert are_many == [True, True]
    assert found.graph.nodes.keys() == expected.graph.nodes.keys()
    assert (found.decisions, found.cells) == (expected.decisions, expected.cells)
    rows = RNG.integers(N - 2, size=20)
    for subject, space in expected.spaces.items():
        assert found.spaces[subject].names_of(rows) == space.names_of(rows)


def test_the_tables_are_the_same_and_this_process_never_reads_the_items(study, client, monkeypatch):
    made = study(ITEMS, jobs=["cka", "compactness"])
    expected = embedgeom.run(made)
    monkeypatch.setattr(item_frames, "open_source", None)
    assert_same_tables(embedgeom.run(made, client=client), expected)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("item", ITEMS.item[0], "twice, at row 0 and row 299"),
        ("item", None, "row 299 has no id"),
        ("label", "dog", "Spell them one way"),
    ],
)
def test_a_fault_in_a_far_part_gets_the_usual_message(column, value, message, study, client):
    items = ITEMS.copy()
    items.loc[N - 1, column] = value
    with pytest.raises(embedgeom.InputError, match=message):
        planned(study(items), client)
