"""`points`, `edges` and their summaries, on each kind of DataFrame."""

import shutil
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import embedgeom
from embedgeom.tables import large_tables, partitions
from support.devices import assert_same_tables
from support.studies import steps

pytest_plugins = ["support.devices"]

JOBS = ["dimension", "ricci"]


def study(scale=1.0):
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"item": [f"é{i}" for i in range(90)], "label": ["a", None, "b"] * 30})
    return {
        "study": {name: scale * rng.normal(size=(90, 5)) for name in "xy"},
        "items": items,
        "jobs": JOBS,
        "normalize": "none",
        "settings": {"graph.lengths": "distance", "pairs": []},
    }


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(large_tables, "_PARTITION_ROWS", 64)


@pytest.mark.parametrize("scale", [1, 1e200])
def test_summaries_are_those_of_the_tables(device, scale):
    results = embedgeom.run(**study(scale), device=device)
    summaries = results.table("summaries")
    assert len(summaries) == 2 * len(["id_mle", "ricci", "length", "ricci"])
    for row in summaries.itertuples():
        table = results.table(row.table)
        size = scale if row.column == "length" else 1
        values = table[row.column][table.space == row.space].dropna() / size
        assert row.n == len(values)
        expected = [values.mean(), values.std(ddof=0), values.min(), values.max()]
        np.testing.assert_allclose(np.divide([row.mean, row.sd, row.min, row.max], size), expected)


def test_a_gpu_builds_every_partition_with_cudf(gpu, monkeypatch):
    if not find_spec("cudf"):
        pytest.skip("needs cuDF")
    expected, kinds, summarise = embedgeom.run(**study(), device="cpu"), [], partitions.summarise

    def watched(frame, schema):
        kinds.append(type(frame).__module__.partition(".")[0])
        return summarise(frame, schema)

    monkeypatch.setattr(partitions, "summarise", watched)
    found = embedgeom.run(**study(), device="gpu")
    assert_same_tables(found, expected, 1e-9)
    parts = sum(pq.read_metadata(found.path(name)).num_row_groups for name in ("points", "edges"))
    assert kinds == ["cudf"] * parts


def test_a_gpu_without_cudf_writes_the_same_tables(gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "cudf", None)
    found, expected = (embedgeom.run(**study(), device=each) for each in ("gpu", "cpu"))
    assert_same_tables(found, expected, 1e-9)


def test_a_column_that_is_found_damaged_is_computed_again(device, tmp_path, monkeypatch):
    monkeypatch.setattr("embedgeom.execution.worker._INLINE_BYTES", 0)
    options = {**study(), "store": tmp_path / "store.zarr", "device": device}
    expected = embedgeom.run(**options)
    for chunks in tmp_path.glob("store.zarr/steps/*/*/c"):
        shutil.rmtree(chunks)
    # Without the earlier table to copy, only the new one reads the columns.
    points, edges = (expected.table(name) for name in ("points", "edges"))
    shutil.rmtree(expected.folder)
    found = embedgeom.run(**options)
    assert "dimension x" in steps(found, "computed")
    pd.testing.assert_frame_equal(found.table("points"), points)
    pd.testing.assert_frame_equal(found.table("edges"), edges)
