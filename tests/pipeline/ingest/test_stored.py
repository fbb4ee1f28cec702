import json
import os

import numpy as np
import pyarrow as pa
import pytest
import zarr
from numpy.testing import assert_array_equal

from embedgeom.ingest import source, stored
from embedgeom.ingest.importing import import_space
from embedgeom.ingest.source import Items, hash_block, row_blocks
from embedgeom.ingest.stored import has_space, read_space, write_space
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.space import SpaceSpec
from embedgeom.storage import chunks


@pytest.fixture(autouse=True)
def blocks_of_three_rows(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_VALUES", 12)


@pytest.fixture
def to(tmp_path):
    return tmp_path / "x.zarr"


def put(to, vectors, start, stop, **options):
    rows = np.arange(start, stop)
    items = Items(
        ids=pa.array([f"{row:03}" for row in rows]),
        labels=pa.array(["odd" if row % 2 else None for row in rows], pa.string()),
        features={"row": rows.astype(float)},
    )
    blocks = np.array_split(vectors[start:stop], 3)
    write_space(to, blocks, items, provenance={"to": stop}, **options)


def assert_holds(opened, vectors):
    assert_array_equal(opened.values, vectors, strict=True)
    assert opened.ids == [f"{row:03}" for row in range(len(vectors))]
    assert opened.labels == ["odd" if row % 2 else None for row in range(len(vectors))]
    assert opened.features["row"].tolist() == list(range(len(vectors)))


@pytest.mark.parametrize("remote", [False, True], ids=["path", "url"])
@pytest.mark.parametrize("split", [1, 3, 7])
def test_appending_equals_writing_at_once(load, to, vectors, split, remote):
    to = f"memory://{to}" if remote else to
    put(to, vectors, 0, split, append=True)
    put(to, vectors, split, 11, append=True)
    opened = load(to)
    assert_holds(opened, vectors)
    hashes = tuple(hash_block(vectors[start:stop]) for start, stop in row_blocks(vectors.shape))
    assert opened.source.block_hashes == hashes
    assert read_space(to).provenance == {"to": 11}


def test_an_edit_by_hand_is_noticed(load, to, vectors):
    put(to, vectors, 0, 8)
    zarr.open_group(to)["vectors"][4, 0] = vectors[4, 0] = 9
    assert load(to).source.block_hashes is None
    put(to, vectors, 8, 11, append=True)
    assert_holds(load(to), vectors)
    assert load(to).source.block_hashes[1] == hash_block(vectors[3:6])


def test_damage_is_an_error(refusal, to, vectors):
    put(to, vectors, 0, 11)
    chunk = to / "vectors/c/1/0"
    chunk.write_bytes(b"!" + chunk.read_bytes()[1:])
    os.utime(chunk, (0, chunk.stat().st_mtime + 1))  # The clock may not have ticked yet.
    assert read_space(to).block_hashes is None
    assert "checksum" in refusal(to)
    chunk.unlink()
    assert read_space(to).block_hashes is None
    assert "lacks the chunk c/1/0" in refusal(to)


@pytest.mark.parametrize("mode", ["new", "append", "replace"])
def test_a_write_killed_at_any_file_leaves_the_old_space_or_none(
    load, monkeypatch, tmp_path, vectors, mode
):
    options = {} if mode == "new" else {mode: True}
    start = 4 if mode == "append" else 0
    real = stored.write_whole
    for n_writes in range(20):
        to = tmp_path / f"{n_writes}.zarr"
        if mode != "new":
            put(to, vectors, 0, 4)
        allowed = iter(range(n_writes))

        def dying(*arguments, allowed=allowed):
            if next(allowed, None) is None:
                raise KeyboardInterrupt
            real(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(stored, "_remove", lambda url: None)
            for module in (stored, chunks, stored.stored_items):
                patch.setattr(module, "write_whole", dying)
            try:
                put(to, vectors, start, 11, **options)
                break
            except KeyboardInterrupt:
                pass
        if mode == "new":
            assert not has_space(to)
        else:
            assert_holds(load(to), vectors[:4])
        put(to, vectors, start, 11, **options)
        assert_holds(load(to), vectors)
    assert 4 < n_writes < 19


def test_refused_writes_change_nothing(load, to, vectors):
    put(to, vectors, 0, 5)
    for arguments, options, cause in [
        ((vectors, 5, 11), {}, "already holds a space"),
        ((vectors, 4, 11), {"append": True}, "004"),
        ((vectors[:, :3], 5, 11), {"append": True}, "width 4"),
        ((vectors.astype(float), 5, 11), {"append": True}, "float32"),
        ((vectors, 5, 12), {"append": True}, "6 rows for 7 items"),
    ]:
        with pytest.raises(InputError, match=cause):
            put(to, *arguments, **options)
    assert_holds(load(to), vectors[:5])


def test_other_folders_are_never_overwritten(to, vectors):
    zarr.create_array(to, data=vectors)
    with pytest.raises(InputError, match="not a space that embedgeom wrote"):
        put(to, vectors, 0, 5, replace=True)
    assert_array_equal(zarr.open_array(to)[:], vectors)


def test_a_newer_format_is_refused(refusal, to, vectors):
    put(to, vectors, 0, 5)
    root = json.loads((to / "zarr.json").read_text())
    root["attributes"][stored.MARK]["format"] = 2
    (to / "zarr.json").write_text(json.dumps(root))
    assert "Upgrade embedgeom" in refusal(to)


def test_import_records_its_sources(load, to, tmp_path, vectors):
    np.save(tmp_path / "x.npy", vectors)
    spec = SpaceSpec(name="x", source=tmp_path / "x.npy")
    assert import_space(spec, to).rows.shape == (11, 4)
    np.save(tmp_path / "x.npy", -vectors)
    import_space(spec, to, append=True)
    assert_array_equal(load(to).values, np.vstack([vectors, -vectors]))
    assert read_space(to).provenance["imported"] == [str(spec.source)] * 2
