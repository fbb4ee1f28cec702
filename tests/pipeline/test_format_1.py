"""What commit cd06960 wrote opens whole, and is reused.

`format_1.tar.xz` is a project as that release left it, without its report. Never make it again: it
stands for what users have on their disks.
"""

import gzip
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import embedgeom
from embedgeom.api.forecast import forecast
from embedgeom.execution import cluster, inputs
from embedgeom.jobs.steps import Step
from embedgeom.planning.planner import make_plan
from embedgeom.schemas.records import digest, stored_paths
from embedgeom.schemas.study import StudySpace
from embedgeom.storage.store import ZarrStore
from embedgeom.study.loading import load_study
from support.shell import refused, succeeds
from support.studies import assert_shows_whole, files, steps

RUN = "run study.toml --jobs cka --device cpu"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """With a report, and with the absolute paths that the release would have recorded here."""
    folder = tmp_path / "project"
    shutil.unpack_archive(Path(__file__).with_name("format_1.tar.xz"), folder, filter="data")
    (folder / "results/runs/.current/report.html").write_text("<html>The old report</html>")
    (folder / "results/report.html").symlink_to("runs/.current/report.html")
    manifest = folder / "results/run.json"
    was = json.loads(manifest.read_text())["settings"]["out"].removesuffix("/results")
    manifest.write_text(manifest.read_text().replace(was, str(folder)))
    (entry,) = folder.glob("cache/store.zarr/runs/*")
    text = gzip.decompress(entry.read_bytes()).decode().replace(was, str(folder))
    entry.write_bytes(gzip.compress(text.encode()))
    monkeypatch.chdir(folder)
    return folder


def test_the_space_opens_with_its_ids_labels_and_feature():
    items = pd.read_csv("items.csv")
    results = embedgeom.run({"a": "a.zarr"}, jobs=["features"])
    points = results.table("points")
    assert (points.item.tolist(), points.label.tolist()) == (list(items.item), list(items.label))
    old = embedgeom.open_results("results")
    assert set(results.table("features").feature) == set(old.table("features").feature) == {"age"}


def test_every_table_record_and_array_opens(project):
    old = embedgeom.open_results("results")
    rows = {name: len(old.table(name)) for name in old.tables}
    assert (len(rows), rows["points"], rows["edges"]) == (17, 48, 373)
    assert sum(map(len, old.batches("edges", ["ricci"]))) == 373
    assert "0.8787" in succeeds("show results").out

    store = ZarrStore(str(project / "cache/store.zarr"))
    names = [path.relative_to(store.url).as_posix() for path in Path(store.url).rglob("*.json.gz")]
    records = store.load_many(name.removesuffix(".json.gz") for name in names)
    assert len(records) > 100
    assert all(record is not None for record in records)
    arrays = [store.read_array(path, slice(None)) for path in set(stored_paths(records))]
    values = np.load("b.npy").astype(float)
    unit = values / np.linalg.norm(values, axis=1, keepdims=True)
    assert any(each.shape == unit.shape and np.allclose(each, unit) for each in arrays)


def test_every_step_whose_method_is_unchanged_is_reused(project):
    store = ZarrStore(str(project / "cache/store.zarr"))
    recipes = [each.recipe for each in store.load_all("latest").values() if hasattr(each, "recipe")]
    versions = {recipe["step"]: recipe["version"] for recipe in recipes}
    study = load_study("study.toml")
    with cluster.start(cluster.Hardware("cpu")) as workers:
        plan = make_plan(study, inputs.read_inputs(study, store, workers))
    unchanged = {}
    for key, node in plan.graph.nodes.items():
        step = node.step
        # The release stored each pair apart, where there is now one batch.
        is_same = versions.get(step.kind.name) == step.recipe["version"] and type(step) is Step
        if is_same and all(parent.key in unchanged for parent in step.parents):
            unchanged[key] = node
    jobs = {node.step.kind.job for node in unchanged.values()}
    assert jobs >= {"prepare", "neighbors", "moments", "compactness"}
    assert not [node.step.recipe for node in unchanged.values() if store.load(node.record) is None]
    planned = forecast(study, cluster.Hardware("cpu")).steps
    assert {step["action"] for step in planned if step["job"] == "compactness"} == {"reuse"}


def as_it_is(project):
    pass


def with_links_followed(project):
    shutil.copytree(project / "results", project / "copy")
    shutil.rmtree(project / "results")
    (project / "copy").rename(project / "results")


def through_an_archive(project):
    archive = shutil.make_archive(project / "results", "zip", project / "results")
    shutil.rmtree(project / "results")
    shutil.unpack_archive(archive, project / "results")


def through_git_without_links(project):
    for link in [path for path in project.rglob("*") if path.is_symlink()]:
        target = os.readlink(link)
        link.unlink()
        link.write_text(target)


def as_on_an_object_store(project):
    with_links_followed(project)
    shutil.rmtree(project / "results/runs/.current")
    for folder in (project / "results/points.parquet", project / "results/edges.parquet"):
        parts = [pq.read_table(part) for part in sorted(folder.iterdir())]
        shutil.rmtree(folder)
        with pq.ParquetWriter(folder, parts[0].schema) as writer:
            for part in parts:
                writer.write_table(part)


@pytest.mark.parametrize(
    "copied",
    [
        as_it_is,
        with_links_followed,
        through_an_archive,
        through_git_without_links,
        as_on_an_object_store,
    ],
)
def test_a_rerun_replaces_the_links_and_gc_frees_the_old_tables(project, copied):
    old = embedgeom.open_results("results")
    cka = old.table("pairs").cka[0]
    copied(project)
    succeeds(RUN)
    results = embedgeom.open_results("results")
    assert steps(results, "computed") == {"cka a", "cka b", "cka a b"}  # Its method has changed.
    assert results.table("pairs").cka[0] == pytest.approx(cka, abs=1e-14)
    assert old.table("pairs").cka[0] == cka
    assert_shows_whole("results", results)
    succeeds("gc cache/store.zarr --yes")
    # Nothing shows that nobody edited the report.
    assert os.listdir(old.folder) == ["report.html"]


@pytest.mark.parametrize("copied", [as_it_is, with_links_followed])
@pytest.mark.parametrize("name", ["features.parquet", "points.parquet/mine.parquet"])
def test_a_table_that_was_saved_over_the_old_one_is_kept(project, copied, name):
    copied(project)
    pd.DataFrame({"dataset": ["mine"]}).to_parquet(f"results/{name}")
    before = files(project)
    assert name.partition("/")[0] in refused(RUN)
    assert files(project) == before


def test_an_edited_copy_of_a_large_table_is_kept(project):
    as_on_an_object_store(project)
    points = pq.read_table("results/points.parquet")
    pq.write_table(points.take(np.arange(48)[::-1]), "results/points.parquet", row_group_size=24)
    assert "points.parquet" in refused(RUN)


def test_writing_the_report_again_keeps_the_old_one(project):
    succeeds("report results")
    assert "Findings" in Path("results/report.html").read_text()
    assert "The old report" in Path("results/runs/.current/report.html").read_text()
    succeeds(RUN)


def test_gc_of_a_copy_leaves_the_original_alone(project, monkeypatch):
    old = embedgeom.open_results("results").manifest["id"]
    succeeds(RUN)
    before = files(project)
    monkeypatch.chdir(shutil.copytree(project, project.parent / "copy"))
    succeeds(RUN)
    succeeds("gc cache/store.zarr --yes")
    assert files(project) == before
    assert not Path(f"results/runs/{old}/pairs.parquet").exists()


def test_a_space_that_was_embedded_under_its_absolute_path_is_found(tmp_path):
    spec = StudySpace(name="a", source=str(tmp_path / "photos"), encoder="pixels")
    old = tmp_path / "spaces" / f"{digest(['default', 'a', 'pixels', spec.source])}.zarr"
    assert inputs.embedded_url(spec, str(tmp_path)) != str(old)
    old.mkdir(parents=True)
    assert inputs.embedded_url(spec, str(tmp_path)) == str(old)
