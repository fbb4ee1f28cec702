"""Arrays that a worker cannot hold, and tasks that must not grow with them."""

import pickle
from functools import partial

import fsspec
import numpy as np
import pytest
from distributed import Client, LocalCluster

from embedgeom.execution import parcels
from embedgeom.execution.dask_workers import borrowed
from embedgeom.execution.owners import owner
from embedgeom.execution.parcels import Post
from embedgeom.execution.worker import Resources, ShardContext, run_shard, serving
from embedgeom.jobs.steps import Shard
from embedgeom.schemas import records
from embedgeom.schemas.records import Array, Damaged, Part
from embedgeom.storage.files import file_sizes
from embedgeom.storage.outages import Outage
from embedgeom.storage.store import MemoryStore, ZarrStore

VALUES = np.random.default_rng(0).normal(size=(9000, 8))


@pytest.fixture(params=["folder", "objects", "memory"])
def context(request, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_CHUNK_BYTES", 2**14)
    urls = {"folder": str(tmp_path), "objects": f"memory://{tmp_path.name}"}
    store = ZarrStore(urls[request.param]) if request.param in urls else MemoryStore()
    with serving():
        yield ShardContext(store, Resources(VALUES.nbytes, 1, 1), "step")
    if request.param == "objects":
        fsspec.filesystem("memory").rm(tmp_path.name, recursive=True)


def stored(context):
    """Parts of many chunks, of one, of none, and one that is held in its record."""
    return Array.concatenate(map(context.write, np.split(VALUES, [4001, 4010, 4010, 4700])))


def test_scattered_and_consecutive_rows_are_right_at_every_visit(context):
    array, rng = stored(context), np.random.default_rng(1)
    for size in (1, 30, 300, 3000, 30):
        rows = rng.integers(len(VALUES), size=(size, 3))
        values, where = context.gather(array, rows)
        assert len(values) <= rows.size
        np.testing.assert_array_equal(values[where], VALUES[rows])
        span = slice(*np.sort(rng.integers(len(VALUES), size=2)).tolist())
        np.testing.assert_array_equal(context.read(array, span), VALUES[span])


@pytest.mark.parametrize("context", ["folder", "objects"], indirect=True)
def test_only_the_wanted_chunks_are_read_and_at_most_twice(context, monkeypatch):
    array, reads, read = stored(context), [], ZarrStore.read_array
    monkeypatch.setattr(ZarrStore, "read_array", lambda *a: reads.append(a[2]) or read(*a))
    for _ in range(5):
        np.testing.assert_array_equal(context.take(array, np.array([8999, 0])), VALUES[[-1, 0]])
    assert len(reads) == (4 if context.store.is_remote else 2)
    assert max(rows.stop - rows.start for rows in reads) <= 256


@pytest.mark.parametrize("context", ["folder"], indirect=True)
def test_a_chunk_that_is_cut_short_between_visits_is_damaged(context, tmp_path):
    array, rows = stored(context), np.array([0, 8999])
    context.take(array, rows)
    (tmp_path / array.parts[0].path / "c/0/0").write_bytes(b"short")
    with pytest.raises(Damaged):
        context.take(array, rows)


def describe(array, hashes, blocks):
    return len(array), array.parts[-1].path, int(hashes.sum()), blocks[-1]


def task_of(n_parts):
    parts = tuple(Part(1000, f"steps/{at:064}") for at in range(n_parts))
    array, blocks = Array((1000 * n_parts,), "<f8", parts), [slice(at) for at in range(n_parts)]
    return partial(describe, array, np.arange(1000 * n_parts), blocks)


def test_a_packed_task_does_not_grow_and_gives_the_same_result(tmp_path):
    post = Post(ZarrStore(str(tmp_path)), "uploads")
    for n_parts in (2, 100, 2000):
        task = task_of(n_parts)
        sent = [pickle.dumps(post.pack(task)) for _ in range(3)]
        assert pickle.loads(sent[0])() == task()
        assert len(sent[0]) < (20_000 if n_parts == 2 else 1000)
    assert len(file_sizes(str(tmp_path))) == 6


def test_a_changed_parcel_is_never_unpickled(tmp_path):
    packed = Post(ZarrStore(str(tmp_path)), "uploads").pack(task_of(101))
    for path in (tmp_path / "uploads").iterdir():
        path.write_bytes(pickle.dumps("something else"))
    parcels.opened.clear()
    with pytest.raises(Outage, match="was changed"):
        packed()


def test_owners_keep_their_rows_however_a_round_is_cut():
    for n_shards in (48, 96, 480):
        owners = [owner(at, n_shards, 3, 6) for at in range(n_shards)]
        assert owners == np.repeat([0, 1, 2], n_shards // 3).tolist()
    assert owner(0, 6, 3, 6) is None


@pytest.mark.parametrize(("limit", "n_made"), [(10**6, 2), (10**15, 1)])
def test_a_crowded_worker_keeps_nothing_for_another_step(limit, n_made):
    made = []
    shard = Shard(lambda context: context.keep("key", 8, lambda: made.append(1) or 1))
    with serving():
        for step in ("one", "one", "other", "other"):
            run_shard(shard, ShardContext(MemoryStore(), Resources(limit, 1, 1), step), None)
    assert len(made) == n_made


def test_a_worker_that_is_nearly_full_is_not_left_paused():
    options = {"processes": False, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with (
        LocalCluster(n_workers=1, protocol="tcp://", **options) as local,
        Client(local, set_as_default=False) as client,
    ):

        def status_when_full(dask_worker):
            manager = dask_worker.memory_manager
            manager._maybe_pause_or_unpause(dask_worker, 0.9 * manager.memory_limit)
            return dask_worker.status.name

        with borrowed(client):
            assert [*client.run(status_when_full).values()] == ["running"]
        assert [*client.run(status_when_full).values()] == ["paused"]
