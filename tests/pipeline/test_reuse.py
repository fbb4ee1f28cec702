"""A rerun pays only for what changed, and `plan` says so beforehand."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import embedgeom
from embedgeom.api.forecast import forecast
from embedgeom.execution import inputs
from embedgeom.execution.cluster import Hardware
from embedgeom.ingest.importing import import_space
from embedgeom.jobs.search import growth as search_growth
from embedgeom.jobs.search import panels as search_panels
from embedgeom.jobs.steps import Shard
from embedgeom.schemas.space import SpaceSpec
from embedgeom.study.loading import load_study
from support.studies import JOBS, assert_same_tables, from_scratch, steps, vectors, write_study


@pytest.fixture
def study(tmp_path):
    """One that has been run."""
    path = write_study(tmp_path)
    embedgeom.run(path)
    return path


def plan(study, **changes):
    return forecast(load_study(study, changes), Hardware("cpu"))


def reasons(study, **changes):
    """Why `plan` would compute each step."""
    chosen = (step for step in plan(study, **changes).steps if step["action"] == "compute")
    return {f"{step['job']} {step['spaces'].replace(',', '')}": step["why"] for step in chosen}


def test_an_unchanged_rerun_computes_nothing(study):
    first = embedgeom.open_results(study.parent / "results")
    os.utime(study.parent / "a.npy")
    assert not reasons(study)
    results = embedgeom.run(study, memory="1GB", settings={"chunk_rows": 77})
    assert not steps(results, "computed")
    assert_same_tables(results, first)


def test_a_new_space_computes_only_itself_and_its_pairs(study):
    write_study(study.parent, "abc")
    why = reasons(study)
    results = embedgeom.run(study)
    assert steps(results, "computed") == why.keys() >= {"neighbors c", "cka a c", "cka b c"}
    assert all("c" in step.split() for step in why)
    assert set(why.values()) == {"new"}
    assert_same_tables(results, from_scratch(study))


def test_a_changed_setting_computes_only_what_depends_on_it(study):
    change = {"dimension.k": 12}
    why = reasons(study, **change)
    assert why["dimension a"] == "k: 20 -> 12"
    results = embedgeom.run(study, settings=change)
    assert (
        steps(results, "computed") == why.keys() == {"dimension a", "dimension b", "dimension a b"}
    )
    assert_same_tables(results, from_scratch(study, settings=change))


def test_only_a_larger_k_searches_again(study):
    assert reasons(study, **{"dimension.k": 80})["neighbors a"] == "needs a larger k"
    embedgeom.run(study, settings={"dimension.k": 80})
    assert "neighbors a" not in steps(
        embedgeom.run(study, settings={"dimension.k": 60}), "computed"
    )


def test_changed_bytes_with_the_same_size_and_time_are_noticed(study):
    path = study.parent / "a.npy"
    before, values = path.stat(), np.load(path)
    values[599, 23] += 1
    np.save(path, values)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert reasons(study)["prepare a"] == "source changed"
    results = embedgeom.run(study)
    assert all("a" in step.split() for step in steps(results, "computed"))
    assert_same_tables(results, from_scratch(study))


def test_plan_marks_a_large_source_as_unread_and_writes_nothing(study, monkeypatch):
    monkeypatch.setattr(inputs, "_QUICK_VALUES", 0)
    np.save(study.parent / "b.npy", vectors(5))
    before = sorted(study.parent.rglob("*"))
    assert plan(study).unread == [str(study.parent / f"{name}.npy") for name in "ab"]
    assert not reasons(study)
    write_study(study.parent, n=610)
    assert reasons(study)["prepare a"] == "source changed"
    assert sorted(study.parent.rglob("*")) == before


def test_plan_does_not_take_one_array_for_another_of_its_shape(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "_QUICK_VALUES", 0)
    embedgeom.run({"a": vectors(1)}, jobs=JOBS, out=tmp_path)
    assert not reasons({"a": vectors(1)}, jobs=JOBS, out=tmp_path)
    assert "prepare a" in reasons({"a": vectors(2)}, jobs=JOBS, out=tmp_path)


def test_an_imported_space_is_not_read_again(tmp_path, monkeypatch):
    import_space(SpaceSpec(name="a", source=vectors(1)), tmp_path / "a.zarr")
    arguments = {"study": {"a": tmp_path / "a.zarr"}, "jobs": JOBS, "out": tmp_path / "out"}
    embedgeom.run(**arguments)
    monkeypatch.setattr("embedgeom.planning.prepare._scan_block", None)
    assert not steps(embedgeom.run(**arguments), "computed")


def test_two_runs_embed_into_one_store_at_once(tmp_path):
    (images := tmp_path / "images").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(30, 8, 8))):
        Image.fromarray(pixels.astype(np.uint8)).save(images / f"{number}.png")
    study = embedgeom.Study(space=[{"name": "a", "source": str(images), "encoder": "pixels"}])

    def run(out):
        return embedgeom.run(study, jobs=JOBS, out=tmp_path / out, store=tmp_path / "store.zarr")

    with ThreadPoolExecutor(2) as pool:
        assert_same_tables(*pool.map(run, "xy"))
    assert not steps(run("z"), "computed")


@pytest.fixture
def searched(monkeypatch):
    """The rows of each panel that has been searched, against itself or against a grown space."""
    sizes = []

    def spy(function, *arguments):
        if function.__name__ == "_search_within":
            sizes.append(arguments[1].stop - arguments[1].start)
        elif function.__name__ == "_pick":
            sizes.append(len(arguments[1]))
        return Shard(function, *arguments)

    monkeypatch.setattr(search_panels, "Shard", spy)
    monkeypatch.setattr(search_growth, "Shard", spy)
    return sizes


@pytest.mark.parametrize(("normalize", "rows"), [("l2", 12), ("none", 12), ("zscore", 612)])
def test_a_longer_file_searches_only_its_new_rows(tmp_path, searched, normalize, rows):
    top = f'normalize = "{normalize}"'
    embedgeom.run(write_study(tmp_path, "a", top=top))
    searched.clear()
    results = embedgeom.run(study := write_study(tmp_path, "a", top=top, n=612))
    assert sum(searched) == rows
    assert_same_tables(results, from_scratch(study))


def test_appended_items_may_sort_among_the_old_ones_and_repeat_them(tmp_path, searched):
    values = np.concatenate([vectors(1, 610), vectors(1, 10)])
    items = pd.DataFrame({"item": [f"id{n}" for n in np.random.default_rng(0).permutation(620)]})
    spaces = {"a": tmp_path / "a.zarr"}
    for rows in (slice(600), slice(600, 610), slice(610, 620)):
        spec = SpaceSpec(name="a", source=values[rows], items=items[rows].reset_index(drop=True))
        import_space(spec, spaces["a"], append=True)
        searched.clear()
        results = embedgeom.run(spaces, jobs=JOBS, out=tmp_path / "out")
        assert sum(searched) == len(values[rows])
    assert_same_tables(results, embedgeom.run(spaces, jobs=JOBS))


def test_growth_from_a_damaged_search_starts_afresh(study):
    for path in study.parent.glob("results/store.zarr/steps/*/*/c"):
        shutil.rmtree(path)
    write_study(study.parent, n=612)
    assert_same_tables(embedgeom.run(study), from_scratch(study))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"source": np.full((9, 2), np.nan)}, "NaN"),
        ({"source": "no-such-folder", "encoder": "pixels"}, "no-such-folder"),
    ],
)
def test_bad_input_leaves_no_folder(tmp_path, space, message):
    with pytest.raises(embedgeom.InputError, match=message):
        embedgeom.run(embedgeom.Study(space=[{"name": "a", **space}]), out=tmp_path / "new" / "out")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("path", "field"), [("store.zarr/zarr.json", "embedgeom_store"), ("run.json", "format_version")]
)
def test_a_newer_format_is_refused(study, path, field):
    file = study.parent / "results" / path
    file.write_text(file.read_text().replace(f'"{field}": 1', f'"{field}": 2'))
    with pytest.raises(embedgeom.InputError, match=r"format version 2.*Upgrade"):
        embedgeom.run(study)


@pytest.mark.parametrize("name", ["notes.txt", "zarr.json"])
def test_a_folder_that_is_no_store_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(embedgeom.InputError, match="is not an embedgeom store"):
        embedgeom.run({"a": vectors(1)}, jobs=JOBS, store=tmp_path)
    assert os.listdir(tmp_path) == [name]
