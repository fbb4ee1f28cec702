"""The commands say how they read each space, and take the settings that change it."""

import tomllib
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import embedgeom
from support.shell import refused, succeeds
from support.vectors import clustered

X, CLASSES = clustered(4, 8, 5)
WORDS = [f"w{row}" for row in range(len(X))]
TABLE = pd.DataFrame(
    {"word": WORDS, "note\x1b[2J": "x", "label": np.where(CLASSES, CLASSES, -1), "emb": list(X)}
)
READ_AS = (
    "32 x 5 vectors from the column 'emb'; ids from 'word'; "
    "labels from 'label' (3 classes, 8 unlabelled); left out note"
)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_parquet("a.parquet")
    TABLE[::-1].to_parquet("b.parquet", index=False)
    np.save("x.npy", X)
    np.save("y.npy", X[:, :3])


@pytest.mark.parametrize("command", ["init", "plan", "run --jobs cka"])
def test_each_space_and_pair_gets_a_line(command):
    finished = succeeds(f"{command} a.parquet b.parquet")
    said = finished.out + finished.err
    assert said.count(READ_AS) == 2
    assert "Matched by item, on 'word'" in said
    assert "\x1b" not in said
    if command.startswith("run"):
        results = embedgeom.open_results("results")
        assert results.table("pairs").cka[0] == pytest.approx(1)
        assert results.table("spaces").n_unlabelled.tolist() == [8, 8]
        assert results.manifest["inputs"][0]["read_as"].startswith(READ_AS)


def test_pairing_by_row_is_said_on_the_terminal_and_in_the_report():
    assert "Matched by row" in succeeds("run x.npy y.npy --jobs cka").err
    assert "matched by position" in Path("results/report.html").read_text(encoding="utf-8")


def test_settings_for_reading_apply_to_every_space():
    as_bytes = TABLE.assign(emb=[row.tobytes() for row in X], file=WORDS[1:] + WORDS[:1])
    as_bytes.to_parquet("a.parquet")
    as_bytes.assign(file=WORDS).to_parquet("b.parquet")
    assert "dtype" in refused("plan a.parquet b.parquet")
    assert "Set id" in refused("plan a.parquet b.parquet --set dtype=float64")
    line = "plan a.parquet b.parquet --set dtype=float64 --set id=file --set unlabelled=[]"
    assert succeeds(line).out.count("ids from 'file'; labels from 'label' (4 classes)") == 2
    spaces, settings = {"a": "a.parquet", "b": "b.parquet"}, {"dtype": "float64", "id": "word"}
    results = embedgeom.run(spaces, jobs=["cka"], settings=settings)
    assert results.table("pairs").cka[0] == pytest.approx(1)


def test_a_graph_s_values_are_asked_for():
    nx.write_weighted_edgelist(nx.karate_club_graph(), "g.txt")
    assert "Set values" in refused("plan g.txt --kind graph")
    assert "lengths of 1 / " in succeeds("plan g.txt --kind graph --set values=strength").out


def test_import_keeps_what_identifies_the_rows():
    assert READ_AS in succeeds("import a.parquet --to a.zarr").err
    assert embedgeom.cka("a.zarr", "b.parquet") == pytest.approx(1)
    succeeds("import a.parquet --to c.zarr --set id=word --set unlabelled=[1,2]")
    items = embedgeom.read_space("c.zarr").items
    assert (items["item"].tolist(), set(items.label.dropna())) == (WORDS, {"-1", "3"})
    assert "Did you mean 'id'" in refused("import a.parquet --to d.zarr --set idd=word")


@pytest.mark.parametrize("source", ["x.npy", "a.parquet"])
def test_the_same_rows_are_not_appended_twice(source):
    succeeds(f"import {source} --to s.zarr --append")
    assert "already has" in refused(f"import {source} --to s.zarr --append")
    assert embedgeom.read_space("s.zarr").vectors.shape == X.shape


def test_init_leaves_a_study_to_fix_where_a_pair_is_in_doubt():
    TABLE.assign(item=range(32)).drop(columns="word").to_parquet("a.parquet")
    TABLE[::-1].assign(item=range(32)).drop(columns="word").to_parquet("b.parquet", index=False)
    study = succeeds("init a.parquet b.parquet").out
    assert len(tomllib.loads(study)["space"]) == 2
    assert 'set match = "label"' in study
