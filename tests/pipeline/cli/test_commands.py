"""The command line, as a user meets it: what it writes, what it refuses and how it exits."""

import csv
import io
import json
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import embedgeom
from embedgeom.jobs import registry
from support.encoders import needs
from support.shell import call, refused, succeeds
from support.vectors import views

X, Y = views(30, [4, 6])
RUN = "run a.npy b.npy --jobs cka"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    np.save("a.npy", X)
    np.save("b.npy", Y)
    write_items("items.csv", [f"i{row:02}" for row in range(30)])


def write_items(path, ids, labels=None):
    pd.DataFrame({"item": ids, "label": labels or np.arange(len(ids)) % 3}).to_csv(
        path, index=False
    )


def table(name, folder="results"):
    return pd.read_parquet(f"{folder}/{name}.parquet")


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "embedgeom", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "dask", "numba", "pydantic", "scipy"}
    assert "correlate" in finished.stdout


def test_a_run_prints_findings_to_stdout_and_notes_to_stderr():
    finished = succeeds("run a.npy b.npy --jobs cka,compactness")
    assert all(said in finished.out for said in embedgeom.open_results("results").findings)
    assert "Which spaces are alike?" in finished.out
    assert "two different labels" in finished.err
    assert "two different labels" not in finished.out
    assert f"{embedgeom.cka(X, Y):.4g}" in succeeds("show results").out
    (pair,) = json.loads(succeeds("show results pairs --format json").out)
    assert (pair["space_a"], pair["space_b"], pair["eer"]) == ("a", "b", None)
    assert pair["cka"] == table("pairs").cka[0]


def test_init_writes_a_study_that_plans_and_runs():
    Path("study.toml").write_text(succeeds("init a.npy b.npy items.csv").out)
    assert "to compute" in succeeds("plan study.toml --jobs cka").out
    assert not Path("results").exists()
    succeeds("run study.toml --jobs cka")
    assert table("pairs").matched_on.tolist() == ["item"]


def test_import_makes_a_space_that_can_grow():
    succeeds("import a.npy --items items.csv --to a.zarr")
    assert "--append" in refused("import a.npy --items items.csv --to a.zarr")
    np.save("more.npy", X[:5] + 1)
    write_items("more.csv", [*"vwxyz"])
    succeeds("import more.npy --items more.csv --to a.zarr --append")
    succeeds("run a.zarr --jobs compactness")
    assert table("spaces")[["n_items", "n_labels"]].to_numpy().tolist() == [[35, 3]]


def test_embed_makes_a_space_once():
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(6, 8, 8, 3))):
        Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype("u1")).save(f"photos/{number % 2}/{number}.png")
    command = "embed photos --encoder pixels --set preprocess.size=4 --to p.zarr"
    assert "Embedded 6 items" in succeeds(command).err
    assert "reused 6" in succeeds(command).err
    succeeds("run p.zarr --jobs compactness")
    assert table("spaces")[["n_labels", "width"]].to_numpy().tolist() == [[2, 48]]


def test_align_makes_a_space_and_reports_its_accuracy():
    needs("torch")
    trials = [[f"i{row:02}" for row in rows] for rows in combinations(range(9), 3)]
    pd.DataFrame(trials, columns=["item_a", "item_b", "item_c"]).eval("odd = item_c").to_csv(
        "trials.csv", index=False
    )
    command = "align trials.csv --space a.npy --items items.csv --max-epochs 1 --to aligned.zarr"
    assert "test accuracy" in succeeds(command).out
    succeeds("run aligned.zarr --jobs compactness")
    assert table("spaces")[["n_items", "width"]].to_numpy().tolist() == [[30, 300]]


def test_correlate_reads_earlier_results_and_leaves_them():
    np.save("c.npy", X + Y[:, :4])
    succeeds("run a.npy b.npy c.npy --jobs cka,procrustes")
    assert "rho" in succeeds("correlate results --target procrustes --out again").out
    assert set(table("correlations", "again").predictor) == {"cka", "cka_debiased"}
    assert "another --out" in refused("correlate results --out results")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("run missing.toml", "missing.toml"),
        ("run a.npy missing.npy", "missing.npy"),
        ("run study.toml a.npy", "not both"),
        ("run a.npy --jobs ckaa", "Did you mean 'cka'"),
        ("run a.npy --kind vector", "'vectors'"),
        ("run a.npy --normalize unit", "'zscore'"),
        ("run a.npy --set curvature.k", "lacks a value"),
        ("run a.npy --set curvature.k=30", "has 30"),
        ("run a.npy --workers 0", "--workers"),
        ("run a.npy --memory lots", "--memory"),
        ("run a.npy --out a.npy", "is a file"),
        ("run a.npy --out a.npy/results", "a.npy"),
        ("run a.npy --items missing.csv", "missing.csv"),
        ("plan missing.toml", "missing.toml"),
        ("plan a.npy --set gw.epsilon=-1", "gw.epsilon"),
        ("demo --out a.npy", "is a file"),
        ("show missing", "missing holds no results"),
        ("init missing.npy", "missing.npy"),
        ("import missing.npy --to x.zarr", "missing.npy"),
        ("import a.npy --to b.npy", "b.npy"),
        ("import a.npy --to x.zarr --append --replace", "--replace"),
        ("import a.npy --to x.zarr --items items.csv --label person", "person"),
        ("embed missing --encoder pixels --to x.zarr", "missing"),
        ("embed . --encoder pixel --to x.zarr", "Did you mean 'pixels'"),
        ("embed . --encoder pixels --to x.zarr --set layers=3", "Did you mean 'layer'"),
        ("correlate missing.csv --out x", "missing.csv"),
        ("correlate items.csv --out x", "eer"),
        ("correlate a.npy --out x", "a.npy"),
        ("align missing.csv --to x.zarr", "missing.csv"),
        ("align items.csv --to x.zarr", "item_a"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(line, named):
    before = snapshot(".")
    assert named in refused(line)
    assert snapshot(".") == before


@pytest.mark.parametrize(
    "line",
    [
        "walk",
        "run",
        "run a.npy --wrokers 2",
        "import a.npy",
        "align items.csv --to x.zarr --head deep",
        "align items.csv --to x.zarr --seed -1",
        "embed . --encoder pixels --to x.zarr --seed -1",
    ],
)
def test_bad_usage_exits_with_2(line):
    finished = call(line)
    assert finished.status == 2
    assert "Usage:" in finished.err


@pytest.mark.parametrize("value", [np.nan, np.inf, np.finfo(float).min, 0])
def test_invalid_rows_are_named_or_dropped_and_earlier_results_stay_whole(value):
    succeeds(f"{RUN} --items items.csv")
    before = snapshot("results")
    np.save("b.npy", np.where(np.isin(np.arange(30), [4, 11])[:, None], value, Y))
    message = refused(f"{RUN} --items items.csv")
    assert all(part in message for part in ("b.npy", "2 of 30", "i04, i11", "on_invalid"))
    assert snapshot("results") == before

    succeeds(f"{RUN} --items items.csv --set on_invalid=drop")
    assert table("spaces").n_dropped.tolist() == [0, 2]
    kept = np.delete(np.arange(30), [4, 11])
    assert table("pairs").cka[0] == pytest.approx(embedgeom.cka(X[kept], Y[kept]))


def test_a_short_items_file_and_a_repeated_id():
    write_items("short.csv", range(29))
    assert all(count in refused(f"{RUN} --items short.csv") for count in ("29", "30"))
    write_items("twice.csv", ["twin", *range(28), "twin"])
    assert "'twin'" in refused(f"{RUN} --items twice.csv")


def test_ids_are_kept_as_typed():
    ids = ["007", "7", "NA", "null", "1e3", "Zoë"]
    np.save("six.npy", X[:6])
    write_items("six.csv", ids)
    succeeds("run six.npy --items six.csv --jobs dimension")
    assert sorted(table("points").item) == sorted(ids)


@pytest.mark.parametrize("n", [1, 2, 3, 5])
def test_a_few_rows_lower_k_or_leave_notes_for_every_job(n):
    np.save("a.npy", X[:n])
    np.save("b.npy", Y[:n])
    succeeds("run a.npy b.npy --kind vectors")
    assert table("pairs").cka.notna().all() == table("spaces").id_mle.notna().all() == (n >= 3)
    codes = set(table("notes").code)
    assert "too_few_units" in codes
    assert ("k_lowered" if n >= 3 else "too_few_rows") in codes


def test_a_smaller_rerun_has_only_its_own_rows_in_the_same_schema():
    succeeds("run a.npy b.npy --items items.csv --jobs dimension,cka")
    before = embedgeom.open_results("results")
    np.save("few.npy", X[:10])
    succeeds("run few.npy --jobs neighbors")
    assert table("points").space.tolist() == ["few"] * 10
    assert table("pairs").empty
    assert table("dimensions").empty
    for name in registry.tables():
        assert embedgeom.open_results("results").arrow(name).schema == before.arrow(name).schema


def test_a_column_that_is_null_for_one_space_keeps_its_type():
    Path("study.toml").write_text(
        'space = [{ name = "a", source = "a.npy" },'
        '{ name = "b", source = "b.npy", items = "items.csv" }]'
    )
    succeeds("run study.toml --jobs neighbors")
    labelled = table("points").groupby("space").label.count()
    assert labelled.to_dict() == {"a": 0, "b": 30}


def test_files_that_are_not_ours_are_left_alone():
    Path("results/runs").mkdir(parents=True)
    for name in ("thesis.txt", "mine.parquet", "runs/marathon.txt"):
        Path("results", name).write_text("mine")
    before = snapshot("results")
    succeeds(RUN)
    succeeds(RUN)
    assert before.items() <= snapshot("results").items()

    Path("other").mkdir()
    Path("other/pairs.parquet").write_text("mine")
    assert "did not write it" in refused(f"{RUN} --out other")
    assert snapshot("other") == {Path("other/pairs.parquet"): b"mine"}


def test_hostile_names_stay_text(tmp_path):
    write_items("items.csv", [f"i{row:02}" for row in range(30)], ["<script>", "=1+1"] * 15)
    names = ["../x", "../../../../y", "\\u001b[2J"]
    spaces = [f'[[space]]\nname = "{n}"\nsource = "a.npy"\nitems = "items.csv"\n' for n in names]
    Path("study.toml").write_text('jobs = ["dimension"]\n' + "".join(spaces))
    before = snapshot(tmp_path)
    finished = succeeds("run study.toml")
    assert "\x1b" not in finished.out + finished.err
    written = snapshot(tmp_path).keys() - before.keys()
    assert all(path.is_relative_to(tmp_path / "work/results") for path in written)
    assert set(table("points").label) == {"<script>", "=1+1"}
    exported = csv.DictReader(io.StringIO(succeeds("show results points --format csv").out))
    assert {row["label"] for row in exported} == {"<script>", "'=1+1"}


def test_a_job_that_fails_on_one_space_loses_nothing_else(monkeypatch):
    from embedgeom.jobs.kernels.geometry import dimension

    def fails_on_25_rows(distances, ks):
        if len(distances) == 25:
            raise ArithmeticError("out of luck")
        return original(distances, ks)

    original = dimension.point_estimates
    np.save("c.npy", Y[:25])
    command = "run a.npy c.npy --jobs curvature,spectrum --set curvature.method=pointwise"
    with monkeypatch.context() as patch:
        patch.setattr(dimension, "point_estimates", fails_on_25_rows)
        finished = call(command)
    assert finished.status == 1
    assert "out of luck" in finished.err
    assert "Traceback" not in finished.err
    spaces = table("spaces")
    assert spaces.id_mle.notna().tolist() == spaces.mean_curvature.notna().tolist() == [True, False]
    assert spaces.spectral_gap.notna().all()

    succeeds(command)
    assert table("spaces").mean_curvature.notna().all()


def test_50_000_rows_fit_in_1gb():
    rng = np.random.default_rng(0)
    np.save("large.npy", np.float32(rng.normal(size=(50_000, 8)) @ rng.normal(size=(8, 64))))
    # The kernel counts a child's peak from its parent's size, so a small process starts the run.
    peak = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    run = "-m embedgeom run large.npy --jobs dimension --workers 1 --memory 1GB"
    command = [sys.executable, "-c", peak, sys.executable, *run.split()]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert int(printed.split()[-1]) * (1 if sys.platform == "darwin" else 1024) < 1e9
    assert table("spaces").id_twonn[0] == pytest.approx(7, abs=0.5)
