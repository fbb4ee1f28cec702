"""The jobs on each device."""

import threading
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from dask.dataframe.dask_expr._backends import dataframe_creation_dispatch
from scipy.spatial.distance import cdist

import embedgeom
from embedgeom.execution import worker
from embedgeom.execution.cluster import Hardware
from embedgeom.execution.worker import Resources
from embedgeom.jobs import search
from embedgeom.jobs.graphs import ricci
from embedgeom.jobs.kernels.search import cuda as search_cuda
from support.devices import assert_same_tables

pytest_plugins = ["support.devices"]


def brute_force(x, k):
    distances = cdist(x, x)
    np.fill_diagonal(distances, np.inf)
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, indices, axis=1), indices


def assert_exact(x, k, **options):
    found, expected = embedgeom.knn(x, k, **options), brute_force(x, k)
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-12)


def noise(n, width, seed=0):
    return np.random.default_rng(seed).normal(size=(n, width))


def tight(spread, n=600):
    return spread * noise(n, 9) + 50 * noise(3, 9, 1).repeat(n // 3, axis=0)


@pytest.mark.parametrize(
    ("x", "k"),
    [
        pytest.param(noise(700, 19).astype(np.float32), 15, id="float32"),
        pytest.param(tight(1e-5), 10, id="tight clusters"),
        pytest.param(np.sign(noise(300, 3)), 12, id="ties and copies"),
        pytest.param(1e150 * noise(100, 4), 5, id="huge"),
        pytest.param(1e-150 * noise(100, 4), 5, id="tiny"),
        pytest.param((1e-40 * noise(100, 4)).astype(np.float32), 5, id="subnormal"),
        pytest.param(noise(400, 3), 200, id="large k"),
        pytest.param(noise(2, 1), 1, id="two rows"),
    ],
)
def test_neighbours_equal_brute_force(device, x, k):
    assert_exact(x, k, device=device, chunk_rows=256)


@pytest.mark.parametrize(
    "x",
    [noise(600, 32), tight(1e-2), np.where(noise(600, 1, 1) > 0, noise(600, 32), 0)],
    ids=["noise", "tight clusters", "half are one row, which is near all others"],
)
def test_the_card_leaves_the_host_no_row_to_search(gpu, monkeypatch, x):
    unsure, search_again = [], search.search_again

    def counting(context, space, rows, chosen, *rest):
        unsure.append(chosen.sum())
        search_again(context, space, rows, chosen, *rest)

    monkeypatch.setattr(search, "search_again", counting)
    monkeypatch.setattr(search, "search_clumps", lambda *arguments: None)
    assert_exact(x, 10, device="gpu")
    assert unsure == [0]


def test_a_space_and_its_panels_stay_on_the_card_between_shards(stand_in, monkeypatch):
    sizes, make_panel = [], search_cuda.make_panel

    def counting(values, *rest):
        sizes.append(len(values))
        return make_panel(values, *rest)

    monkeypatch.setattr(search_cuda, "make_panel", counting)
    x = noise(600, 400)
    assert_exact(x, 3, device="gpu", chunk_rows=75)
    assert sorted(sizes) == [75] * 8 + [600]
    assert x.nbytes < stand_in.card.uploaded < 1.2 * x.nbytes


def test_a_space_larger_than_the_card_is_searched_in_tiles(stand_in):
    x = noise(600, 64)
    stand_in.card.free, stand_in.card.largest_array = 10**6, x.nbytes - 1
    assert_exact(x, 5, device="gpu")
    assert stand_in.card.refusals == 0


def test_running_out_of_memory_halves_the_tiles(stand_in):
    stand_in.card.free, stand_in.card.largest_array = 10**8, 3 * 10**5
    assert_exact(noise(600, 16), 5, device="gpu")
    assert stand_in.card.refusals > 1


@pytest.mark.parametrize("status", ["CUBLAS_STATUS_ALLOC_FAILED", "CUSOLVER_STATUS_ALLOC_FAILED"])
def test_a_library_s_own_lack_of_memory_is_retried_too(gpu, monkeypatch, status):
    errors, scan = [RuntimeError(status)], search_cuda.scan

    def failing_once(*arguments):
        if errors:
            raise errors.pop()
        scan(*arguments)

    monkeypatch.setattr(search_cuda, "scan", failing_once)
    assert_exact(noise(100, 8), 5, device="gpu")
    assert not errors


def test_each_thread_has_a_stream_of_its_own_and_the_pooled_allocator(stand_in, monkeypatch):
    seen, scan = set(), search_cuda.scan

    def watched(*arguments):
        seen.add((threading.get_ident(), stand_in.current.stream, stand_in.current.allocator))
        scan(*arguments)

    monkeypatch.setattr(search_cuda, "scan", watched)
    assert_exact(noise(400, 8), 5, device="gpu", chunk_rows=25)
    threads, streams, allocators = map(set, zip(*seen, strict=True))
    assert len(threads) == len(streams - {None}) == len(seen) > 1
    assert allocators == {"pooled"}


def test_a_card_with_no_room_at_all_fails_the_step(stand_in):
    stand_in.card.largest_array = 100
    with pytest.raises(RuntimeError, match="OutOfMemoryError"):
        embedgeom.knn(noise(100, 16), 5, device="gpu")


@pytest.mark.parametrize(
    ("n", "width", "settings"),
    [(240, 10, {}), (60, 90, {"preset": "paper", "heat.exact_units": 0, "rsa.exact_units": 20})],
    ids=["tall", "wide"],
)
def test_every_table_of_a_study_equals_the_cpu_s(gpu, monkeypatch, n, width, settings):
    latent = noise(n, 3)
    latent[-5:] = latent[:5]
    spaces = {
        name: np.tanh(latent @ noise(3, width + seed, seed)) + 0.5
        for seed, name in enumerate("ab", 1)
    }
    items = pd.DataFrame({"item": [f"{i:03}" for i in range(n)], "label": np.arange(n) % 7})
    settings = {"flow.steps": 2, "matching.repeats": 2, "chunk_rows": 100, **settings}
    on_cpu = embedgeom.run(spaces, items=items, settings=settings, device="cpu")

    def namespace(context):
        assert context.device == "gpu", "A step that uses `xp` must be declared `dense`."
        return gpu

    monkeypatch.setattr(worker.ShardContext, "xp", property(namespace))
    on_gpu = embedgeom.run(spaces, items=items, settings=settings, device="gpu")
    assert_same_tables(on_gpu, on_cpu, 1e-4)
    on_card = {step["job"] for step in on_gpu.manifest["steps"] if step["device"] == "gpu"}
    assert on_card >= {"neighbors", "curvature", "spectrum", "gw", "matching", "heat", "similarity"}
    assert not on_card & {"ricci", "flow"}


def test_transport_on_a_gpu_worker_is_split_among_its_cores(stand_in, monkeypatch):
    pools, parts = [], []
    pool, solve = worker.ThreadPoolExecutor, ricci.edge_transports
    monkeypatch.setattr(Hardware, "local_resources", lambda self: Resources(2**32, 1, 6))
    monkeypatch.setattr(ricci, "_FEWEST_CELLS", 0)
    monkeypatch.setattr(worker, "ThreadPoolExecutor", lambda n: pools.append(n) or pool(n))
    monkeypatch.setattr(ricci, "edge_transports", lambda *a: parts.append(a[2]) or solve(*a))
    embedgeom.run({"a": noise(80, 4)}, jobs=["ricci"], device="gpu")
    assert pools == [6]
    assert sorted(parts) == list(range(16))


def test_a_large_table_is_handed_to_dask_s_cudf_backend(gpu, monkeypatch):
    results = embedgeom.run({"a": noise(60, 5)}, jobs=["dimension"], device="gpu")
    if find_spec("dask_cudf"):
        found = results.table("points", lazy=True, backend="cudf").compute().to_pandas()
    else:
        with pytest.raises(embedgeom.InputError, match="dask-cudf"):
            results.table("points", backend="cudf")
        monkeypatch.setattr("embedgeom.tables.results.find_spec", lambda name: name)
        asked = []
        backend = SimpleNamespace(read_parquet=lambda path: asked.append(path) or "a cuDF frame")
        monkeypatch.setitem(dataframe_creation_dispatch._lookup, "cudf", backend)
        assert results.table("points", lazy=True, backend="cudf") == "a cuDF frame"
        assert results.table("points", lazy=True).npartitions == len(asked) == 1
        found = pd.read_parquet(asked[0])
    assert found.id_mle.notna().sum() == 60
    np.testing.assert_array_equal(found.id_mle, results.table("points").id_mle)
