"""Statistics over many blocks, and the jobs that rest on them, against one block in memory."""

import warnings

import numpy as np
import pandas as pd
import pytest

import embedgeom
from embedgeom.execution.worker import Resources, ShardContext
from embedgeom.jobs import columns
from embedgeom.jobs.geometry import anchors
from embedgeom.jobs.graphs import graph
from embedgeom.jobs.steps import ALL
from embedgeom.storage.store import MemoryStore
from support.studies import assert_same_tables, shards

CONTEXT = ShardContext(MemoryStore(), Resources(2**30, 1, 1), "step")


@pytest.mark.parametrize("seed", range(40))
def test_quantiles_are_numpys(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([1, 2, 7, 100, 3000]))
    monkeypatch.setattr(columns, "BLOCK_ROWS", int(rng.integers(n // 20 + 1, n + 2)))
    monkeypatch.setattr(columns, "_MARKS", int(rng.choice([1, 5, 64])))
    smooth = rng.standard_cauchy(n)
    gaps = np.where(np.arange(n) < rng.integers(n), np.nan, smooth)
    table = np.column_stack([smooth, np.sort(smooth), smooth > 0, gaps, np.full(n, np.nan)])
    shares = [0, 0.5, 0.95, 1, rng.random()]
    found = columns.run_here(CONTEXT, columns.quantiles(CONTEXT.write(table), shares, ALL))
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_allclose(found, np.nanquantile(table, shares, axis=0), atol=1e-12)


@pytest.mark.parametrize("method", ["robust", "pointwise"])
def test_many_blocks_give_what_one_does(method, monkeypatch):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(900, 3))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows[rng.choice(900, 30)] = rows[:30]
    items = pd.DataFrame({"label": rng.integers(30, size=900)})
    options = {
        "jobs": ["curvature", "health", "graph"] + ["ricci"] * (method == "robust"),
        "items": items,
        "normalize": "none",
        "settings": {"curvature.method": method, "graph.k_max": 4},
    }
    monkeypatch.setattr(anchors, "POOL_ROWS", 500)
    expected = embedgeom.run({"x": rows}, **options)
    assert expected.table("points").mean_curvature.notna().all()
    monkeypatch.setattr(columns, "BLOCK_ROWS", 250)
    monkeypatch.setattr(anchors, "_COPIED_ABOVE", 600)
    monkeypatch.setattr(graph, "MAX_ROWS", 600)
    found = embedgeom.run({"x": rows}, **options)
    assert shards(found) > 2 * shards(expected)
    assert_same_tables(found, expected)
