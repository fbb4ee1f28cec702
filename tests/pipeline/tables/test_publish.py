"""Only bytes that a run wrote are replaced, and what it publishes survives any copy."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import embedgeom
from embedgeom.storage import files as storage_files
from embedgeom.storage.seals import BLANK_SEAL, intact_seal, writing_sealed
from embedgeom.tables import partitions
from support.shell import call, refused, succeeds
from support.studies import assert_same_tables, assert_shows_whole, files, steps, vectors

RUN = "run a.npy b.npy --jobs cka --device cpu"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    np.save("a.npy", vectors(1, 30))
    np.save("b.npy", vectors(2, 30))
    return folder


def run(line=RUN):
    succeeds(line)
    return embedgeom.open_results("results")


def own_table(path):
    pd.DataFrame(vectors(3, 30)).rename(columns=str).to_parquet(path)


def own_folder(path):
    path.unlink()
    path.mkdir()
    own_table(path / "part.0.parquet")


def edit(path):
    path.write_bytes(path.read_bytes().replace(b"embedgeom", b"embedGeom", 1))


def append(path):
    path.write_bytes(path.read_bytes() + b"\n")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("features.parquet", own_table),
        ("pairs.parquet", lambda path: pd.read_parquet(path).to_parquet(path)),
        ("points.parquet", own_folder),
        ("report.html", edit),
        ("run.json", append),
        ("runs/.current/mine.parquet", own_table),
    ],
)
def test_a_users_file_in_out_is_never_replaced(name, change):
    run()
    change(Path("results", name))
    before = files(".")
    assert f"results/{name} exists" in refused(RUN)
    assert files(".") == before


def test_nor_by_correlate_or_report():
    pairs = pd.DataFrame({"space_a": [*"abcde"], "space_b": "z", "cka": range(5), "eer": range(5)})
    pairs.to_csv("pairs.csv", index=False)
    succeeds(line := "correlate pairs.csv --out results")
    succeeds("report results")
    succeeds(line)
    assert not Path("results/report.html").exists()
    succeeds("report results")
    edit(Path("results/report.html"))
    own_table(Path("results/correlations.parquet"))
    before = files(".")
    assert "correlations.parquet" in refused(line)
    assert "report.html" in refused("report results")
    assert files(".") == before


def test_a_file_that_arrives_during_the_run_is_kept(monkeypatch):
    first, summarise = run(), partitions.summarise
    monkeypatch.setattr(
        partitions, "summarise", lambda *a: own_table("results/notes.parquet") or summarise(*a)
    )
    np.save("a.npy", vectors(1, 31))
    np.save("b.npy", vectors(2, 31))
    assert "notes.parquet" in call(RUN).err
    assert pd.read_parquet("results/notes.parquet").shape == (30, 24)
    assert embedgeom.open_results("results").folder == first.folder


def test_gc_frees_only_what_the_old_run_wrote():
    old = Path(run().folder)
    run()
    edit(old / "report.html")
    own_table(old / "features.parquet")
    shutil.copy(old / "pairs.parquet", old / "pairs_for_the_paper.parquet")
    succeeds("gc results/store.zarr --yes")
    assert set(os.listdir(old)) == {
        "report.html",
        "features.parquet",
        "pairs_for_the_paper.parquet",
    }


@pytest.mark.parametrize("size", [0, 10, 2**20 - 40, 5 * 2**20 + 3])
def test_a_seal_covers_every_byte(size):
    noise = np.random.default_rng(0).bytes(size)
    with writing_sealed("file") as file:
        file.writelines([BLANK_SEAL.encode(), noise, BLANK_SEAL.encode(), b"end"])
    assert intact_seal("file") == file.seal
    whole = Path("file").read_bytes()
    for at in (0, len(whole) // 2, len(whole) - 10, len(whole) - 1):
        Path("file").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert intact_seal("file") is None


@pytest.mark.parametrize(
    "text",
    [
        "[1]",
        "\udcff",
        '{"format_version": 1}',
        '{"format_version": "two", "id": "20270101T000000-abcdef"}',
        '{"format_version": 7, "id": 3, "tables": null}',
        '{"format_version": 1, "id": "20270101T000000-abcdef"}',
    ],
)
def test_another_programs_run_json_is_refused_at_once(text):
    Path("results").mkdir()
    Path("results/run.json").write_text(text, errors="surrogateescape")
    before = files(".")
    assert "run.json exists" in refused(RUN)
    assert "holds no results" in refused("show results")
    assert files(".") == before


def test_what_users_see_survives_any_copy_and_needs_no_links(monkeypatch):
    def unsupported(*arguments, **options):
        raise OSError("This file system has no links.")

    monkeypatch.setattr(os, "symlink", unsupported)
    monkeypatch.setattr(os, "link", unsupported)
    run()
    results = run()
    shutil.unpack_archive(shutil.make_archive("archive", "zip", "results"), "unpacked")
    Path("flat").mkdir()
    for path in Path("results").glob("*.*"):
        if path.is_file():
            shutil.copy(path, "flat", follow_symlinks=False)
    for folder in ("unpacked", "flat", "results/runs/.current"):
        assert_shows_whole(folder, results)
        assert_same_tables(embedgeom.open_results(folder), results)
        assert results.manifest["id"] in Path(folder, "report.html").read_text()
    succeeds(f"{RUN} --out unpacked")
    succeeds(f"{RUN} --out flat")


def test_a_nightly_script_compares_with_the_run_before():
    first = run()
    assert "first run" in succeeds("diff results --fail-above cka=0").err
    last, held = (
        os.path.realpath("results/runs/.current"),
        embedgeom.open_results("results/runs/.current"),
    )
    np.save("b.npy", np.random.default_rng(0).normal(size=(30, 4)))
    run()
    assert_same_tables(held, first)
    for line in (f"diff {last} results", "diff results"):
        assert call(f"{line} --fail-above cka=0.02").status == 1
    succeeds("diff results results --fail-above cka=0")
    succeeds("gc results/store.zarr --yes")
    assert "cannot be found" in refused("diff results")


@pytest.mark.parametrize("at", ["results/spaces.parquet", "results/run.json", "runs/.current"])
def test_a_kill_in_mid_publish_leaves_whole_files_that_the_next_run_replaces(at, monkeypatch):
    """The folder is copied at the moment of the kill, which is all that a kill would leave."""
    old = run()
    np.save("a.npy", vectors(1, 31))
    np.save("b.npy", vectors(2, 31))
    replace = os.replace

    def copy_first(source, target):
        if target.endswith(at):
            shutil.copytree("results", "killed", dirs_exist_ok=True)
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_first)
        new = run()
    assert_shows_whole("killed", old, new)
    assert_same_tables(embedgeom.open_results("killed"), new if "current" in at else old)
    succeeds(f"{RUN} --out killed")
    succeeds("gc killed/store.zarr --yes")
    assert_shows_whole("killed", new)
    assert not list(Path("killed").rglob("*.partial"))
    assert len(os.listdir("killed/runs")) == 2


def test_a_file_that_a_reader_holds_for_a_moment_is_replaced_after_it(monkeypatch):
    replace, refusals = os.replace, [PermissionError()] * 2

    def as_on_windows(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    storage_files.write_whole("file", b"new")
    assert Path("file").read_bytes() == b"new"


STUDY = """
store = "cache/store.zarr"
jobs = ["cka"]
space = [{ name = "a", source = "photos", encoder = "pixels" }, { name = "b", source = "b.npy" }]
match = "row"
"""


def test_a_copied_or_moved_project_refers_to_nothing_outside_itself(project, monkeypatch):
    Path("study.toml").write_text(STUDY)
    Path("photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(30, 4, 4))):
        Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{number}.png")
    line = "run study.toml --device cpu"
    run(line), run(line)
    before = files(project)

    shutil.copytree("cache", "backup")
    succeeds("gc backup/store.zarr --yes")
    shutil.rmtree("backup")
    monkeypatch.chdir(shutil.copytree(project, project.parent / "copy"))
    run(line)
    succeeds("gc cache/store.zarr --yes")
    assert len(os.listdir("results/runs")) == 2
    assert files(project) == before

    monkeypatch.chdir(project.rename(project.parent / "moved"))
    succeeds("gc cache/store.zarr --yes")
    monkeypatch.setattr(Image, "open", None)
    spaces = os.listdir("cache/store.zarr/spaces")
    assert not steps(run(line), "computed")
    assert os.listdir("cache/store.zarr/spaces") == spaces


@pytest.mark.parametrize(
    ("line", "is_refused"),
    [
        ("parts --out parts/results", True),
        ("parts --out parts", True),
        ("parts --store parts/store.zarr", True),
        ("'parts/**/*.parquet' --out parts/results", True),
        ("'parts/*.parquet' --out parts", True),
        ("'parts/*.parquet' --out parts/results", False),
        ("parts --out parts/.results", False),
    ],
)
def test_results_never_become_part_of_a_source(line, is_refused):
    Path("parts").mkdir()
    own_table("parts/0.parquet")
    if is_refused:
        assert "would read what it wrote" in refused(f"run {line} --jobs cka")
        assert os.listdir("parts") == ["0.parquet"]
    else:
        assert succeeds(f"run {line} --jobs cka").out == succeeds(f"run {line} --jobs cka").out


def test_an_unchanged_rerun_reuses_the_large_tables_without_dask_dataframes():
    first = run()
    command = [sys.executable, "-X", "importtime", "-m", "embedgeom", *RUN.split()]
    command += ["--out", "another-date", "--store", "results/store.zarr"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "pyarrow.parquet" in imports
    assert "dask.dataframe" not in imports
    assert_same_tables(embedgeom.open_results("another-date"), first)


def test_a_large_table_is_not_reused_once_its_labels_or_its_file_have_changed():
    for labels in ("xy", "xz", "zx", "zx"):
        pd.DataFrame({"label": [*labels * 15]}).to_csv("items.csv", index=False)
        results = run(f"{RUN} --items items.csv")
        assert results.table("points").label.tolist() == [*labels * 30]
        if labels == "zx":
            os.unlink(results.path("points"))
            own_table(results.path("points"))
