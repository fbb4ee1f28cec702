"""Many pairs as one step: what is computed, what is reused, and what one pair's fault costs."""

from itertools import combinations

import numpy as np
import pytest

import embedgeom
from embedgeom.api.forecast import forecast
from embedgeom.execution.cluster import Hardware
from embedgeom.jobs.batches import Recent, blocks_of_pairs
from embedgeom.jobs.pairs import mutual_knn
from embedgeom.jobs.steps import Layout
from embedgeom.planning import planner
from embedgeom.study.loading import load_study
from support.studies import steps, vectors

SPACES = {name: vectors(ord(name), 60, 8) for name in "abcdefxy"}


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("embedgeom.api.runner.write_report", lambda *_: None)


def run(names, out, jobs=("mutual_knn",), **changed):
    return embedgeom.run({name: SPACES[name] for name in names} | changed, jobs=jobs, out=out)


def pairs_of(results, status):
    return {"".join(step.split()[1:]) for step in steps(results, status) if step.count(" ") == 2}


@pytest.mark.parametrize("job", ["cka", "mutual_knn"])
def test_only_pairs_that_the_store_has_not_seen_are_computed(tmp_path, job):
    run("abde", tmp_path, [job])
    assert pairs_of(run("xy", tmp_path, [job]), "computed") == {"xy"}
    assert not pairs_of(run("ade", tmp_path, [job]), "computed")
    results = run("abcde", tmp_path, [job], e=SPACES["f"])
    assert pairs_of(results, "reused") == {"ab", "ad", "bd"}
    alone, spaces = getattr(embedgeom, job), SPACES | {"e": SPACES["f"]}
    expected = [alone(spaces[a], spaces[b]) for a, b in combinations("abcde", 2)]
    assert results.table("pairs")[job].tolist() == pytest.approx(expected, rel=1e-12)


def test_the_store_has_no_record_for_each_pair(tmp_path):
    def records(names):
        run(names, tmp_path / names, ["cka", "procrustes", "mutual_knn"])
        return len(list((tmp_path / names).glob("store.zarr/steps/*")))

    two, four, six = map(records, ("ab", "abcd", "abcdef"))
    assert six - four == four - two


def test_a_pair_that_fails_costs_no_other_and_is_tried_again(tmp_path, monkeypatch):
    count, calls = mutual_knn.count_shared, iter(range(9))

    def faulty(*arguments):
        return count(*arguments) if next(calls) else 1 / 0

    monkeypatch.setattr(mutual_knn, "count_shared", faulty)
    with pytest.warns(RuntimeWarning, match="1 steps failed"):
        first = run("abc", tmp_path)
    assert first.table("pairs").mutual_knn.isna().sum() == 1
    assert "ZeroDivisionError" in first.failed[0]["traceback"]
    second = run("abc", tmp_path)
    assert pairs_of(second, "computed") == pairs_of(first, "failed")
    assert second.table("pairs").mutual_knn.notna().all()


def test_a_space_with_no_result_costs_only_its_own_pairs(tmp_path):
    results = run("abc", tmp_path, ["cka"], b=np.ones((60, 3)))
    assert results.table("pairs").cka.isna().tolist() == [True, False, True]
    notes = results.table("notes")
    assert (notes.space_a + notes.space_b + notes.code).tolist() == ["abno_spread", "bcno_spread"]


def test_a_long_batch_is_listed_by_how_its_pairs_went(tmp_path, monkeypatch):
    monkeypatch.setattr(planner, "_MOST_PAIRS_LISTED", 5)
    run("abc", tmp_path)
    changes = {"jobs": ["mutual_knn"], "out": str(tmp_path)}
    planned = forecast(load_study({n: SPACES[n] for n in "abcde"}, changes), Hardware("cpu")).steps
    lines = {(s["action"], s["spaces"]) for s in planned if s["job"] == "mutual_knn"}
    assert lines == {("reuse", "3 pairs"), ("compute", "7 pairs")}
    ran = run("abcde", tmp_path).manifest["steps"]
    assert {s["status"]: s["pairs"] for s in ran if "pairs" in s} == {"reused": 3, "computed": 7}


def test_a_block_of_pairs_involves_few_spaces():
    pairs = np.array(list(combinations(range(200), 2)))
    blocks = blocks_of_pairs(Layout(2**29, slots=16), pairs, 1e12)
    assert sorted(np.concatenate(blocks)) == list(range(len(pairs)))
    assert len(blocks) == 64
    assert np.mean([len(np.unique(pairs[block])) for block in blocks]) < 4 * len(blocks[0]) ** 0.5


def test_what_was_used_longest_ago_makes_way():
    recent, loaded = Recent(20), []
    for key in "abacab":
        recent.get(key, 10, lambda key=key: loaded.append(key))
    assert loaded == list("abcb")
