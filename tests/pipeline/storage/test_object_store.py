"""Stores, sources and results on a real S3 server."""

import io
import json
import os
import shutil
import signal
import sys

import fsspec
import numpy as np
import pandas as pd
import pytest

import embedgeom
from embedgeom.storage import locks
from embedgeom.storage.files import file_sizes, writing_whole
from embedgeom.storage.garbage import collect_garbage
from embedgeom.storage.urls import locate
from support import faults
from support.encoders import needs
from support.object_store import KEY_ID, SECRET, ObjectStore
from support.studies import assert_same_tables, shards, steps, vectors, write_study


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if shutil.which("weed") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs SeaweedFS's weed on PATH")
    server = ObjectStore(tmp_path_factory.mktemp("seaweed"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        server.start()
        yield server
        server.kill()
        fsspec.get_filesystem_class("s3").clear_instance_cache()


@pytest.fixture
def out(server, tmp_path):
    return f"s3://bucket/{tmp_path.name}"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def clean(study):
    return embedgeom.run(study)


def test_workers_that_share_only_the_object_store(out):
    """One space is an object, and the other an array that only the client has."""
    with fsspec.open(f"{out}-a.npy", "wb") as file:
        np.save(file, vectors(ord("a"), 1400))
    spaces = {"a": f"{out}-a.npy", "b": vectors(ord("b"), 1400)}
    options = {"jobs": ["dimension", "cka"], "settings": {"chunk_rows": 500}}
    results = embedgeom.run(spaces, out=out, workers=2, **options)
    assert max(step["workers"] for step in results.manifest["steps"]) == 2
    assert_same_tables(results, embedgeom.run(spaces, **options))
    assert not file_sizes(f"{out}/store.zarr/uploads")
    assert not steps(embedgeom.run(spaces, out=out, **options), "computed")


def test_a_rerun_replaces_the_tables_and_gc_frees_the_old_run(out, study, clean):
    old = embedgeom.run({"c": vectors(1)}, jobs=["dimension"], out=out)
    embedgeom.run(study, out=out)
    assert_same_tables(embedgeom.open_results(out), clean)
    filesystem = locate(out)[0]
    for name in ("pairs", "points"):
        copy = pd.read_parquet(io.BytesIO(filesystem.cat_file(f"{out}/{name}.parquet")))
        pd.testing.assert_frame_equal(copy, clean.table(name))

    freed = collect_garbage(f"{out}/store.zarr", 1, True, print, print).garbage
    assert {each.what for each in freed} >= {"unused steps", "replaced results"}
    assert not file_sizes(old.folder)
    assert not steps(embedgeom.run(study, out=out), "computed")


def test_a_server_that_dies_stops_the_run_and_a_restart_resumes_it(
    server, out, study, clean, monkeypatch
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with faults.paused("run", study, "--out", out, "--log-format=json", at="4 /result") as process:
        server.kill()
        status, log = faults.resume(process)
    server.start()
    assert status == 1
    assert "run again to resume" in log.splitlines()[-1]
    assert "Traceback" not in log

    monkeypatch.setattr(locks, "LEASE_SECONDS", 1)
    results = embedgeom.run(study, out=out)
    assert shards(results) < shards(clean)
    assert_same_tables(results, clean)


def test_a_live_lease_refuses_a_run_and_a_dead_one_does_not(out, study, clean, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3)
    with (
        locks.holding(f"{out}/runs/.lock"),
        pytest.raises(embedgeom.InputError, match=f"Another run .*process {os.getpid()}"),
    ):
        embedgeom.run(study, out=out)
    assert (
        faults.command("run", study, "--out", out, fault="SIGKILL 2 /result")[0] == -signal.SIGKILL
    )
    assert file_sizes(f"{out}/runs/.lock")
    assert_same_tables(embedgeom.run(study, out=out), clean)


@pytest.mark.parametrize("ending", ["safetensors", "pt"])
def test_a_replaced_tensor_file_is_fetched_again(out, tmp_path, ending):
    torch = needs("torch")
    save = torch.save if ending == "pt" else needs("safetensors.torch").save_file
    source, folder = f"{out}.{ending}", tmp_path / "results"
    for seed in (1, 2):
        save({"x": torch.from_numpy(x := vectors(seed))}, tmp_path / "saved")
        locate(source)[0].put_file(tmp_path / "saved", source)
        results = embedgeom.run({"x": source}, jobs=["dimension"], out=folder)
        assert results.table("spaces").id_mle[0] == pytest.approx(embedgeom.dimension(x).id_mle)


@pytest.mark.parametrize("repeats", [1, 2**21])
def test_a_failed_upload_leaves_the_old_object(out, repeats):
    def write(content, then):
        with writing_whole(f"{out}/table") as file:
            file.write(content * repeats)
            file.write(b"end")
            then()

    write(b"old", lambda: None)
    with pytest.raises(SystemExit):
        write(b"half", sys.exit)
    assert locate(out)[0].cat_file(f"{out}/table") == b"old" * repeats + b"end"


def test_credentials_reach_no_log_and_no_result(out, study):
    status, log = faults.command("run", study, "--out", out, "--log-format=json")
    assert status == json.loads(log.splitlines()[-1])["exit_status"] == 0
    wrong = {"AWS_SECRET_ACCESS_KEY": f"{SECRET}-wrong"}
    status, refusal = faults.command("run", study, "--out", out, env=wrong)
    assert status == 1
    assert refusal.startswith(f"Error: {out}")
    written = [locate(out)[0].cat_file(f"{out}/{path}") for path in file_sizes(out)]
    written += [log.encode(), refusal.encode()]
    assert len(written) > 20
    assert not any(word.encode() in text for word in (KEY_ID, SECRET) for text in written)
