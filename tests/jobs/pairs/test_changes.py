from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import embedgeom
from embedgeom import MeasureWarning, changes
from embedgeom.jobs import registry
from support.vectors import brute_force, clustered, rotated, unit, views


def test_each_unit_has_its_part_of_the_pair_s_measures():
    old, new = map(unit, views(150, (6, 6)))
    results = embedgeom.run(
        {"old": old, "new": new},
        jobs=["changes", "compatibility", "mutual_knn", "ricci"],
        settings={"chunk_rows": 40, "mutual_knn.k": 7},
    )
    found, pair = results.table("changes", lazy=True).compute(), results.table("pairs").iloc[0]
    assert found.unit.tolist() == list(map(str, range(150)))
    lists = zip(brute_force(old, 7)[1], brute_force(new, 7)[1], strict=True)
    assert found.neighbor_overlap.tolist() == [len({*a} & {*b}) / 7 for a, b in lists]
    assert found.neighbor_overlap.mean() == pytest.approx(pair.mutual_knn)
    assert 1 - found.residual.mean() == pytest.approx(pair.mapped_cosine)
    before, after = results.table("points").ricci.to_numpy().reshape(2, -1)
    np.testing.assert_array_equal(found.ricci_change, after - before)


def corrupted(vectors, how, rng):
    """A retrained and rotated model with 2% of its rows spoilt, and those rows."""
    new = rotated(unit(vectors) + 0.1 * unit(rng.normal(size=vectors.shape)))
    rows = rng.choice(len(new), len(new) // 50, replace=False)
    noise = unit(rng.normal(size=new[rows].shape))
    spoilt = {"swapped": new[np.roll(rows, 1)], "noisy": new[rows] + noise, "blank": noise[0]}
    new[rows] = spoilt[how]
    return new, rows


def share_on_top(ranked, rows):
    return np.isin(rows, ranked.unit[: len(rows)]).mean()


@pytest.mark.parametrize("how", ["swapped", "noisy", "blank"])
def test_corrupted_items_come_first(how):
    old = clustered(100, 10, 32)[0]
    new, rows = corrupted(old, how, np.random.default_rng(0))
    found = changes(old, new, ricci=False).changes
    assert share_on_top(found.sort_values("residual", ascending=False), rows) >= 0.9


@pytest.mark.filterwarnings("ignore::embedgeom.MeasureWarning")
@pytest.mark.parametrize("width", [150, 400])
def test_with_more_columns_than_items_only_the_spoilt_ones_have_changed(width):
    old = np.random.default_rng(0).normal(size=(100, width))
    assert changes(old, old, ricci=False).changes.residual.max() < 1e-12
    found = changes(old, old[np.r_[1, 0, 2:100]], ricci=False).changes
    assert found.query("residual > 0.1").unit.tolist() == [0, 1]


def test_swapped_faces_come_first_by_either_column(data):
    old = np.load(data / "lfw_facenet/embeddings.npy")
    new, rows = corrupted(old, "swapped", np.random.default_rng(0))
    found = changes(old, new, ricci=False).changes
    assert share_on_top(found.sort_values("residual", ascending=False), rows) >= 0.9
    assert share_on_top(found.sort_values("neighbor_overlap"), rows) >= 0.9


def test_units_keep_their_names_when_the_spaces_share_only_some():
    old = clustered(20, 10, 8)[0]
    new, names = rotated(old), np.array([f"photo{i}" for i in range(200)])
    new[77] *= -1
    rows = np.random.default_rng(0).permutation(np.arange(10, 200))
    spaces = [
        {"name": name, "source": values[kept], "items": pd.DataFrame({"item": names[kept]})}
        for name, values, kept in (("old", old, slice(195)), ("new", new, rows))
    ]
    found = embedgeom.run(embedgeom.Study(space=spaces, jobs=["changes"])).table("changes")
    assert set(found.unit) == set(names[10:195])
    assert found.query("residual > 0.01").unit.tolist() == ["photo77"]


def test_matrices_and_graphs_have_the_columns_that_they_allow():
    old, new = map(unit, views(60, (5, 5)))
    with pytest.warns(MeasureWarning, match="residual needs vectors"):
        found = changes(old, cdist(new, new), kind=("vectors", "distance")).changes
    pd.testing.assert_frame_equal(found, changes(old, new).changes.drop(columns="residual"))
    with pytest.warns(MeasureWarning):
        found = changes(nx.cycle_graph(5), nx.complete_graph(5), kind="graph").changes
    assert found.ricci_change.tolist() == pytest.approx([0.625 - 0.25] * 5)


@pytest.mark.parametrize("limit", [{"max_pairs": 0}, {"max_rank": 4}])
def test_above_a_limit_it_runs_only_when_named(monkeypatch, limit):
    for name, job in registry.jobs().items():
        changed = limit if name == "changes" else {"space": None, "pair": None, "study": None}
        monkeypatch.setitem(registry.jobs(), name, replace(job, **changed))
    spaces = dict(zip("ab", views(30, (5, 5)), strict=True))
    by_default = embedgeom.run(spaces)
    assert by_default.table("changes").empty
    assert by_default.table("notes").code.tolist() == ["not_by_default"]
    assert len(embedgeom.run(spaces, jobs=["changes"]).table("changes")) == 30
