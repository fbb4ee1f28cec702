"""Faults in real processes. After each, a rerun must give a clean run's tables."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import embedgeom
from embedgeom.api.correlation import correlate_into
from embedgeom.execution import engine
from embedgeom.execution.progress import Progress
from embedgeom.storage.garbage import collect_garbage
from embedgeom.storage.outages import Outage
from support import faults
from support.studies import assert_same_tables, shards, steps, vectors, write_study


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return embedgeom.run(write_study(tmp_path_factory.mktemp("clean")))


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path)


@pytest.fixture
def earlier(study):
    """Results for other data, in the study's `out`."""
    return embedgeom.run({"a": vectors(1), "b": vectors(2)}, jobs=["cka"], out=out_of(study))


def out_of(study):
    return study.parent / "results"


def assert_shows(out, expected):
    assert_same_tables(embedgeom.open_results(out), expected)
    for name in ("pairs", "points"):
        pd.testing.assert_frame_equal(
            pd.read_parquet(out / f"{name}.parquet"), expected.table(name)
        )


def test_a_killed_client_resumes_in_the_middle_of_a_step(tmp_path):
    study = write_study(tmp_path, "a", n=1500)
    expected = embedgeom.run(study, out=tmp_path / "clean")
    assert faults.command("run", study, fault="SIGKILL 10 /shards/")[0] == -signal.SIGKILL
    assert not (out_of(study) / "run.json").exists()

    results = embedgeom.run(study)
    assert 0 < shards(results, "neighbors") <= shards(expected, "neighbors") - 5
    assert_same_tables(results, expected)


@pytest.mark.parametrize("at", ["1 points.parquet", "1 runs/.*/run.json"])
def test_a_kill_while_publishing_leaves_the_old_tables(study, earlier, clean, at):
    assert faults.command("run", study, fault=f"SIGKILL {at}")[0] == -signal.SIGKILL
    assert_shows(out_of(study), earlier)
    assert not steps(embedgeom.run(study), "computed")
    assert_shows(out_of(study), clean)


@pytest.mark.parametrize(("name", "options"), [("SIGINT", []), ("SIGTERM", ["--workers", 1])])
def test_a_signal_stops_the_run_with_one_message(study, earlier, clean, name, options):
    status, messages = faults.command("run", study, *options, fault=f"{name} 3 result.json")
    assert status == 128 + signal.Signals[name]
    assert messages.splitlines()[-1].startswith(f"Stopped by {name}")
    assert "Traceback" not in messages
    assert sorted(os.listdir(out_of(study) / "runs")) == [".current", earlier.manifest["id"]]

    assert shards(embedgeom.run(study)) < shards(clean)
    assert_shows(out_of(study), clean)


@pytest.mark.parametrize("at", ["5 /c/0", "1 runs/.*/pairs.parquet"])
def test_a_full_disk_stops_the_run_and_keeps_the_old_tables(study, earlier, clean, at):
    status, messages = faults.command("run", study, fault=f"ENOSPC {at}")
    assert status == 1
    assert "No space left on device" in messages
    assert "Traceback" not in messages
    assert_shows(out_of(study), earlier)
    assert_same_tables(embedgeom.run(study), clean)


def test_a_worker_is_killed_in_each_kind_of_step(tmp_path):
    study = write_study(tmp_path, "a", ["neighbors"])
    env = faults.killing_workers(tmp_path / "deaths", "{module}")
    status, messages = faults.command("run", study, "--workers", 1, env=env)
    assert status in (0, 1), messages
    assert set(os.listdir(tmp_path / "deaths")) >= {"prepare", "panels", "partitions"}
    assert_same_tables(embedgeom.run(study), embedgeom.run(study, out=tmp_path / "clean"))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("steps/*/*/c/0/*", os.unlink),
        ("steps/*/*/c/0/*", flip_a_bit),
        ("steps/*/*/c/0/*", lambda path: os.truncate(path, 0)),
        ("steps/*/*/zarr.json", lambda path: os.truncate(path, 10)),
        ("**/*.json.gz", flip_a_bit),
        ("**/*.json.gz", lambda path: os.truncate(path, 0)),
    ],
)
def test_damage_in_the_store_is_computed_again(study, clean, pattern, harm):
    embedgeom.run(study, settings={"dimension.k": 5}, jobs=["dimension"])
    victims = list((out_of(study) / "store.zarr").glob(pattern))
    assert victims
    for path in victims:
        harm(path)
    results = embedgeom.run(study)
    assert "neighbors a" in steps(results, "computed")
    assert_same_tables(results, clean)


def test_beside_a_run_under_way(study, clean, tmp_path):
    """Its `out` is refused, while its store serves another run and is safe from gc."""
    out, store = out_of(study), str(out_of(study) / "store.zarr")
    with faults.paused("run", study, at="6 /shards/") as first:
        refusal = f"Another run is writing to .*process {first.pid} on"
        with pytest.raises(embedgeom.InputError, match=refusal):
            embedgeom.run(study)
        with pytest.raises(embedgeom.InputError, match=refusal):
            correlate_into(clean.folder, str(out), {})

        survey = collect_garbage(store, 1, True, print, print)
        assert [why for _, why in survey.kept.values()] == ["running"]
        assert not survey.garbage

        # This one adopts the first run's shards, and then deletes those that were only a means.
        assert_same_tables(embedgeom.run(study, out=tmp_path / "other", store=store), clean)
        assert faults.resume(first)[0] == 0
    assert_shows(out, clean)


def test_a_lost_scheduler_ends_the_run(study, earlier, clean, tmp_path):
    about = tmp_path / "scheduler.json"
    line = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--scheduler-file", about]
    line += ["--host=127.0.0.1", "--port=0", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as scheduler:
        try:
            while not (about.exists() and about.read_text().endswith("}")):
                assert scheduler.poll() is None
                time.sleep(0.1)
            address = json.loads(about.read_text())["address"]
            with pytest.raises(Outage, match="scheduler is gone"):
                run_until(study, address, lambda worker: scheduler.kill())
        finally:
            scheduler.kill()
    assert_shows(out_of(study), earlier)
    assert_same_tables(embedgeom.run(study), clean)


def test_a_cluster_that_has_lost_every_worker_ends_the_run(study, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(engine, "SECONDS_WITHOUT_WORKERS", 0)
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        pytest.raises(Outage, match="lost all its workers"),
    ):
        run_until(study, cluster.scheduler_address, lambda worker: worker.kill())


def run_until(study, address, strike):
    """Run on one new worker of a scheduler, and call `strike` with it after the first shard."""
    import dask

    from embedgeom.api.runner import run_study
    from embedgeom.execution.cluster import Hardware
    from embedgeom.study.loading import load_study

    class Striking(Progress):
        def on_shard(self, step, share_done):
            strike(worker)

    line = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
    line += [
        "--host=127.0.0.1",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
        "--nthreads=1",
    ]
    with (
        subprocess.Popen(line, stderr=subprocess.DEVNULL) as worker,
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),
    ):
        try:
            run_study(load_study(study, {}), Hardware("cpu", scheduler=address), Striking())
        finally:
            worker.kill()


def test_a_source_that_changes_during_the_run_is_not_stored_under_its_old_hash(
    study, clean, monkeypatch
):
    from embedgeom.api import runner

    path, remember = study.parent / "a.npy", runner.remember_scans
    original = np.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(
            runner, "remember_scans", lambda *a: (remember(*a), np.save(path, -(original**2)))
        )
        with pytest.warns(RuntimeWarning, match="changed during the run"):
            embedgeom.run(study)
    np.save(path, original)
    assert_same_tables(embedgeom.run(study), clean)
