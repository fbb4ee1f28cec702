"""`diff`, `gc` and the JSON log."""

import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import embedgeom
from embedgeom.api import runner
from embedgeom.cli.app import app
from embedgeom.ingest.importing import import_space
from embedgeom.ingest.stored import read_space
from embedgeom.schemas.space import SpaceSpec
from embedgeom.storage import locks
from embedgeom.storage.files import writing_whole
from embedgeom.storage.garbage import collect_garbage
from embedgeom.storage.registration import GC_LOCK, Registration
from embedgeom.storage.store import ZarrStore
from support import faults
from support.studies import JOBS, assert_same_tables, steps, vectors, write_study


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return embedgeom.run(write_study(tmp_path_factory.mktemp("old"), "abc")).folder


def edited(old, folder, table, edit):
    """A copy of a run with one table changed."""
    copy = shutil.copytree(old, folder / "edited")
    rows = edit(pd.read_parquet(path := copy / f"{table}.parquet"))
    (shutil.rmtree if path.is_dir() else os.unlink)(path)
    rows.to_parquet(path, index=False)
    return copy


def moved(rows):
    return rows.assign(cka=rows.cka - [0, 0.1, 0])


def nulled(rows):
    return rows.assign(cka=rows.cka.mask(rows.index == 1))


@pytest.mark.parametrize(
    ("edit", "gate", "shown", "status", "reverse_status"),
    [
        (moved, "cka=0.09", "-0.1", 1, 1),
        (moved, "cka=0.11", "-0.1", 0, 0),
        (moved, "id_mismatch=0", "moved", 0, 0),
        (nulled, "pairs.cka=9", "now null", 1, 0),
        (lambda rows: rows.drop(columns="cka"), "cka=9", "now null", 1, 0),
        (lambda rows: rows[1:], "cka=9", "row missing", 1, 0),
        (lambda rows: rows[:0], "cka=9", "row missing", 1, 0),
        (lambda rows: rows.assign(n_units=599), "n_units=0", "599", 1, 1),
        (lambda rows: rows.assign(cka=rows.cka + 1e-13), "cka=0", "TRIPPED", 1, 1),
    ],
)
def test_gates(old, tmp_path, edit, gate, shown, status, reverse_status):
    new = edited(old, tmp_path, "pairs", edit)
    result = invoke("diff", old, new, "--fail-above", gate)
    assert result.exit_code == status
    assert shown in result.stdout
    assert invoke("diff", new, old, "--fail-above", gate).exit_code == reverse_status
    assert invoke("diff", old, new).exit_code == 0


def test_the_order_of_rows_is_no_change(old, tmp_path):
    result = invoke("diff", old, edited(old, tmp_path, "pairs", lambda rows: rows[::-1]))
    assert (result.stdout, result.stderr.strip()) == ("", "Changes: 0.")


def test_points_are_compared_when_a_gate_names_them(old, tmp_path):
    new = edited(old, tmp_path, "points", lambda rows: rows.assign(id_mle=rows.id_mle + 1))
    assert invoke("diff", old, new, "--fail-above", "id_mle=0.5").exit_code == 0
    result = invoke("diff", old, new, "--fail-above", "points.id_mle=0.5")
    assert result.exit_code == 1
    assert "1,750 more" in result.stdout


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ("ckaa=1", "Did you mean 'cka'"),
        ("gw=1", "neither run has a value"),
        *((gate, "needs a limit") for gate in ("cka", "cka=nan", "cka=-1", "cka=inf")),
    ],
)
def test_a_gate_that_could_never_trip_is_refused(old, gate, message):
    with pytest.raises(embedgeom.InputError, match=message):
        invoke("diff", old, old, "--fail-above", gate)


def test_diff_names_the_inputs_and_settings_that_changed(old, tmp_path):
    new = embedgeom.run(write_study(tmp_path, n=610), settings={"dimension.k": 12})
    shown = invoke("diff", old, new.folder).stdout
    for cause in ("dimension.k: 20 -> 12", "default/c: removed", "-> 610 x 24"):
        assert cause in shown


def files(folder):
    return {path for path in Path(folder).rglob("*") if path.is_file()}


def run(seed, out, **options):
    return embedgeom.run({"a": vectors(seed), "b": vectors(0)}, jobs=JOBS, out=out, **options)


def gc(store, keep=1):
    return collect_garbage(str(store), keep, True, print, print)


def test_gc_shows_first_and_then_frees_what_the_last_run_does_not_use(tmp_path):
    out, store = tmp_path / "out", tmp_path / "out" / "store.zarr"
    first, last = run(1, out), run(2, out)
    imported = [store / "mine.zarr", store / "spaces" / f"{'0' * 32}.zarr", out / "runs" / "a.zarr"]
    for url in imported:
        import_space(SpaceSpec(name="a", source=vectors(3)), url)
    before = files(out)
    preview = invoke("gc", store)
    assert first.folder in preview.stdout
    assert "Add --yes" in preview.stderr
    assert files(out) == before

    assert invoke("gc", store, "--yes").stdout == preview.stdout
    assert not os.path.exists(first.folder)
    run(2, tmp_path / "fresh")
    assert len(files(store / "steps")) == len(files(tmp_path / "fresh" / "store.zarr" / "steps"))
    assert all(read_space(url).block_hashes for url in imported)
    assert not gc(store).garbage
    assert_same_tables(rerun := run(2, out), last)
    assert not steps(rerun, "computed")
    assert "neighbors a" in steps(run(1, out), "computed")


def test_gc_keeps_the_newest_runs_of_each_study_and_forgets_deleted_results(tmp_path):
    store = tmp_path / "store.zarr"
    ids = [run(n, tmp_path / out, store=store).manifest["id"] for n, out in enumerate("xxxyz", 1)]
    shutil.rmtree(tmp_path / "z")
    assert gc(store, keep=2).kept.keys() == set(ids[1:4])
    assert not steps(run(2, tmp_path / "x", store=store), "computed")


def test_gc_frees_the_steps_of_earlier_dates_but_not_their_tables(tmp_path, monkeypatch):
    store = tmp_path / "store.zarr"
    for day in (1, 2):
        with monkeypatch.context() as patch:
            patch.setattr(runner, "locations", lambda _, day=day: (f"{tmp_path}/{day}", str(store)))
            run(day, tmp_path / "{date}")
    before = files(tmp_path / "1")
    survey = gc(store)
    assert [out for out, _ in survey.kept.values()] == [f"{tmp_path}/2"]
    assert "unused steps" in {each.what for each in survey.garbage}
    assert files(tmp_path / "1") == before


def test_gc_of_a_copy_leaves_the_original_alone(tmp_path):
    run(1, tmp_path / "out"), run(2, tmp_path / "out")
    before = files(tmp_path / "out")
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy")
    assert gc(copy / "store.zarr").garbage
    assert files(tmp_path / "out") == before
    assert not steps(run(2, copy), "computed")


def test_gc_spares_an_array_that_a_later_result_still_points_to(tmp_path):
    """A larger search replaces the record of the smaller one, whose arrays others have taken."""
    run(1, tmp_path)
    run(1, tmp_path, settings={"neighbors.k": 90})
    gc(tmp_path / "store.zarr")
    computed = steps(run(1, tmp_path, settings={"dimension.k": 12}), "computed")
    assert {step.split()[0] for step in computed} == {"dimension"}


def test_gc_keeps_an_interrupted_run_until_a_later_one_finishes(tmp_path):
    study, store = write_study(tmp_path), tmp_path / "results" / "store.zarr"
    faults.command("run", study, fault="SIGKILL 6 /shards/")
    records = set(store.glob("steps/*/shards/*.gz"))
    survey = gc(store)
    assert [why for _, why in survey.kept.values()] == ["interrupted"]
    assert "abandoned attempts" in {each.what for each in survey.garbage}
    assert set(store.glob("steps/*/shards/*.gz")) == records != set()
    embedgeom.run(study)
    assert [why for _, why in gc(store).kept.values()] == ["published"]
    assert not files(store / "locks")


def test_gc_frees_dead_runs_uploads_and_embeddings(tmp_path):
    store, name = ZarrStore(str(tmp_path / "store.zarr")), "a" * 32
    run_id = "20000101T000000-abcdef"
    with Registration(store, run_id, str(tmp_path), str(tmp_path), print) as registration:
        registration.keep(spaces=[name])
        for folder in (f"uploads/{run_id}", f"spaces/{name}.zarr", f"spaces/{name}.zarr.parts"):
            store.write_array(folder, vectors(1))
        assert not gc(store.url).garbage
    run(1, tmp_path)
    gc(store.url)
    assert store.names("uploads") == store.names("spaces") == []


def test_a_run_that_starts_during_gc_waits_for_it(tmp_path):
    store, is_waiting = ZarrStore(str(tmp_path / "store.zarr")), threading.Event()
    store.create()
    with Registration(store, "id", "out", "out", lambda _: is_waiting.set()) as registration:
        with locks.holding(f"{store.url}/{GC_LOCK}"):
            starting = threading.Thread(target=registration.keep)
            starting.start()
            assert is_waiting.wait(60)
            assert starting.is_alive()
        starting.join()


def test_gc_refuses_what_is_no_store(old):
    with pytest.raises(embedgeom.InputError, match="is not an embedgeom store"):
        gc(old)


def test_overlapping_writers_of_one_file_do_not_mix(tmp_path):
    with writing_whole(f"{tmp_path}/record") as slow:
        slow.write(b"the slow writer")
        with writing_whole(f"{tmp_path}/record") as quick:
            quick.write(b"quick")
        assert (tmp_path / "record").read_bytes() == b"quick"
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"the slow writer"]


def logged(*arguments, **options):
    status, log = faults.command("run", *arguments, "--log-format", "json", **options)
    events = [json.loads(line) for line in log.splitlines()]
    assert events[-1]["exit_status"] == status
    return events


def test_the_json_log_has_every_step_and_ends_with_the_outcome(tmp_path):
    events = logged(write_study(tmp_path), "--workers", 1)
    manifest = embedgeom.open_results(tmp_path / "results").manifest
    assert sum(event["event"] == "step" for event in events) == len(manifest["steps"])
    assert (events[-1]["run"], events[-1]["computed"]) == (manifest["id"], len(manifest["steps"]))


def test_the_json_log_ends_with_bad_input_or_a_signal(tmp_path):
    last = logged(tmp_path / "none.toml")[-1]
    assert (last["level"], last["exit_status"]) == ("error", 2)
    assert "none.toml does not exist" in last["message"]
    assert logged(write_study(tmp_path), fault="SIGTERM 1 result.json")[-1]["exit_status"] == 143


def test_rounding_is_no_change_even_beside_zero(tmp_path):
    x, jobs = vectors(0, 200), ["dimension", "spectrum", "procrustes", "health", "drift"]
    noise = 1e-7 * np.random.default_rng(0).normal(size=(2, *x.shape))
    runs = [
        embedgeom.run({"a": x, "b": (x * (1 + each)).astype("f4")}, jobs=jobs) for each in noise
    ]
    folders = [each.folder for each in runs]
    assert "Changes: 0." in invoke("diff", *folders).stderr
    assert "id_mismatch" in invoke("diff", *folders, "--rounding", 0).stdout


def test_a_count_is_never_rounding(old, tmp_path):
    new = edited(old, tmp_path, "pairs", lambda rows: rows.assign(n_units=599))
    assert "Changes: 3." in invoke("diff", old, new, "--rounding", 0.1).stderr
