import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, get_worker
from threadpoolctl import threadpool_info

import embedgeom
from embedgeom.execution import cluster, dask_workers, gpus, placement
from embedgeom.execution.cluster import Hardware
from embedgeom.execution.gpus import Card, NoCard
from embedgeom.jobs import batches
from embedgeom.jobs.pairs import procrustes
from embedgeom.schemas.errors import InputError
from support.devices import STAND_INS, assert_same_tables

pytest_plugins = ["support.devices"]


def spaces(n, count):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(n, 4))
    return {f"s{i}": np.tanh(latent @ rng.normal(size=(4, 12))) for i in range(count)}


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def choice(hardware):
    said = []
    with cluster.start(hardware, said.append) as workers:
        return workers, " ".join(said)


@pytest.fixture
def no_driver(monkeypatch):
    monkeypatch.setattr(gpus, "DRIVER_FILES", ())


@pytest.fixture
def client():
    """Two one-thread workers in this process."""
    options = {"dashboard_address": "127.0.0.1:0", "host": "127.0.0.1", "protocol": "tcp://"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **options) as local,
        Client(local, set_as_default=False) as connected,
    ):
        yield connected


def test_four_workers_share_the_work_and_equal_one(stand_in, monkeypatch):
    sources, settings = (
        spaces(360, 1),
        {"curvature": {"method": "pointwise", "k": 12, "m": 4}, "chunk_rows": 30},
    )
    study = {"jobs": ["curvature"], "settings": settings}
    alone = embedgeom.run(sources, device="cpu", **study)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    with cluster.start(Hardware("gpu")) as workers:
        client = workers.cards.all().client
        pids = {os.getpid(), *client.run(os.getpid).values()}
        sockets = [each for pid in pids for each in psutil.Process(pid).net_connections()]
        assert len(pids) == 5
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}

        for device in ("gpu", "cpu"):
            found = embedgeom.run(sources, device=device, client=client, **study)
            steps = found.manifest["steps"]
            for job in ("neighbors", "curvature"):
                assert max(each["workers"] for each in steps if each["job"] == job) == 4, job
            assert {each["device"] for each in steps} == {device, "cpu"}
            assert_same_tables(found, alone, 1e-4 if device == "gpu" else 1e-9)


def test_a_study_s_pairs_go_to_every_worker(client, monkeypatch):
    monkeypatch.setattr(batches, "_SMALLEST_FLOPS", 1)
    client.cluster.scale(4)
    client.wait_for_workers(4)
    study = {"jobs": ["cka", "procrustes"], "device": "cpu"}
    alone, places, solve = embedgeom.run(spaces(20, 8), **study), set(), procrustes.shape_distance

    def watched(*arguments):
        places.add(get_worker().address)
        return solve(*arguments)

    with mock.patch.object(procrustes, "shape_distance", watched):
        assert_same_tables(embedgeom.run(spaces(20, 8), client=client, **study), alone, 1e-12)
    assert len(places) == 4


def test_a_script_needs_no_main_guard_and_ends_quietly(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import embedgeom, numpy\n"
        "x = numpy.random.default_rng(0).normal(size=(50, 3))\n"
        "results = embedgeom.run({'a': x, 'b': -x}, jobs=['cka'], workers=1, device='cpu')\n"
        "print(round(results.table('pairs').cka[0], 6))\n"
    )
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=200)
    assert (ran.stdout, ran.stderr) == ("1.0\n", "")


def test_importing_and_choosing_load_nothing_of_cuda_without_a_driver():
    code = (
        "import sys, embedgeom.cli, embedgeom.jobs.registry as registry\n"
        "from embedgeom.api import doctor, runner\n"
        "from embedgeom.execution import cluster, gpus\n"
        "registry.jobs()\n"
        "gpus.DRIVER_FILES = ()\n"
        "with cluster.start(cluster.Hardware()): pass\n"
        "print({'cupy', 'cupyx', 'cuml', 'dask_cuda', 'numba.cuda'} & set(sys.modules))\n"
    )
    env = {**os.environ, "PYTHONPATH": str(STAND_INS)}
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=env)
    assert ran.stdout == "set()\n", ran.stderr


def test_auto_says_why_it_takes_the_cpu(no_driver):
    workers, said = choice(Hardware())
    assert workers.resources.device == "cpu"
    assert "CPU core" in said
    assert "no NVIDIA driver" in said
    assert choice(Hardware("cpu"))[1] == ""


@pytest.mark.parametrize("workers", [None, 2])
def test_asking_for_a_gpu_without_one_is_an_error(no_driver, workers):
    with pytest.raises(InputError, match="found no GPU: this machine has no NVIDIA driver"):
        choice(Hardware("gpu", workers))


def test_auto_loads_nothing_of_cuda_for_a_small_study(stand_in, monkeypatch):
    monkeypatch.setattr(gpus, "count", None)
    results = embedgeom.run(spaces(200, 2), jobs=["dimension", "cka"])
    assert {step["device"] for step in results.manifest["steps"]} == {"cpu"}


@pytest.fixture
def search_repays_a_card(monkeypatch):
    monkeypatch.setattr(placement, "_SMALLEST_FLOPS", 4 * batches.CALL_FLOPS)
    monkeypatch.setattr(placement, "_START_SECONDS", 0)


@pytest.mark.usefixtures("search_repays_a_card")
def test_auto_gives_a_card_only_the_large_steps_and_starts_no_cluster_for_them(
    stand_in, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setattr(dask_workers, "local", None)
    steps = embedgeom.run(spaces(200, 2), jobs=["dimension", "cka"]).manifest["steps"]
    assert {step["job"] for step in steps if step["device"] == "gpu"} == {"neighbors", "dimension"}


def test_the_host_keeps_all_its_cores_beside_a_card(stand_in, monkeypatch):
    monkeypatch.setattr("dask.system.CPU_COUNT", 16)
    workers, said = choice(Hardware("gpu"))
    cards = workers.cards.all()
    assert (workers.slots, workers.resources.device) == (16, "cpu")
    assert (cards.slots, cards.resources.device, cards.resources.card_memory) == (4, "gpu", 8e9)
    assert said == "Running on 1 GPU (Stand-in, 8GB free)."


@pytest.mark.usefixtures("search_repays_a_card")
def test_auto_leaves_a_card_that_does_not_work(stand_in):
    stand_in.card.largest_array, said = 0, []
    with cluster.start(Hardware(), said.append) as workers:
        assert workers.cards.all() is None
    assert "Out of memory" in said[-1]
    results = embedgeom.run(spaces(200, 1), jobs=["dimension"])
    assert not results.failed
    assert {step["device"] for step in results.manifest["steps"]} == {"cpu"}


def test_a_space_has_one_card_unless_it_would_keep_the_others_waiting():
    def homes(*flops):
        steps = [
            SimpleNamespace(key=f"{space}{part}", spaces=(space,), flops=each)
            for space, each in zip("abcd", flops, strict=False)
            for part in (1, 2)
        ]
        return placement.homes(steps, 2)

    assert homes(30, 20, 10) == {"a1": 0, "a2": 0, "b1": 1, "b2": 1, "c1": 1, "c2": 1}
    assert homes(1000, 10) == {"b1": 0, "b2": 0}
    assert homes(10) == {}


@pytest.mark.parametrize(
    ("visible", "missing", "workers", "reason"),
    [
        ("", None, None, "no CUDA-capable device"),
        ("0,1", None, 3, "needs a card for each, and there are 2"),
        ("0", "cupy", None, r"CuPy is not installed: pip install \"\.\[cuda12"),
        ("0,1", "dask_cuda", None, "Dask-CUDA is not installed"),
    ],
)
def test_the_error_says_what_is_lacking(stand_in, monkeypatch, visible, missing, workers, reason):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    if missing:
        sys.modules[missing] = None
    with pytest.raises(InputError, match=reason):
        choice(Hardware("gpu", workers))


def test_a_one_call_function_stays_in_this_process_with_many_cards(stand_in, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert embedgeom.knn([[0.0], [1.0], [5.0]], 1, device="gpu")[1].ravel().tolist() == [1, 0, 1]
    assert stand_in.card.uploaded


def test_one_thread_gpu_workers_divide_the_host_s_cores(stand_in, client, monkeypatch):
    monkeypatch.setattr(dask_workers, "cpu_count", lambda: 16)
    resources = choice(Hardware("gpu", client=client))[0].resources
    assert (resources.slots, resources.cores) == (1, 8)
    assert choice(Hardware("cpu", client=client))[0].resources.cores == 1


def test_a_mixed_cluster_uses_only_its_gpu_workers(client, monkeypatch):
    answers = iter([Card("A", 10**9)])

    def first():
        if card := next(answers, None):
            return card
        raise NoCard("none here")

    monkeypatch.setattr(gpus, "first", first)
    with cluster.start(Hardware(client=client)) as workers:
        futures = [workers.executor.submit(lambda: get_worker().address) for _ in range(20)]
        assert len({future.result() for future in futures}) == workers.count == 1
    with pytest.raises(InputError, match=r"found no GPU: at tcp://127.*none here"):
        choice(Hardware("gpu", client=client))


def test_workers_have_one_blas_thread_for_the_run_and_no_longer(client):
    choice(Hardware("cpu"))
    before = blas_threads()
    with dask_workers.borrowed(client):
        assert client.submit(blas_threads).result() == {1}
    assert blas_threads() == before


def test_a_scheduler_without_workers_is_an_error(client, monkeypatch):
    client.cluster.scale(0)
    client.retire_workers(list(client.nthreads()))
    monkeypatch.setattr(dask_workers, "PATIENCE_SECONDS", 0.2)
    with pytest.raises(InputError, match="has 0 of 1 workers"):
        choice(Hardware(client=client))
