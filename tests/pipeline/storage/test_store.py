"""The store's arrays are plain Zarr, and read back whole or not at all."""

import numpy as np
import pytest
import zarr
from zarr.codecs import Crc32cCodec

from embedgeom.schemas import records
from embedgeom.schemas.records import Damaged
from embedgeom.storage import store
from embedgeom.storage.urls import locate

ROWS = [slice(None), slice(0, 1), slice(30, 77), slice(100, 101), slice(50, 50)]


@pytest.fixture(params=["folder", "url"])
def small_chunks(request, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_CHUNK_BYTES", 64)
    return store.ZarrStore(str(tmp_path) if request.param == "folder" else f"memory:/{tmp_path}")


@pytest.mark.parametrize("shape", [(101,), (101, 3), (101, 2, 2)])
@pytest.mark.parametrize("dtype", ["f8", ">f4", "f2", "i4", "u8", "?", "c16"])
def test_any_rows_read_back_and_zarr_reads_the_same(small_chunks, shape, dtype):
    values = np.random.default_rng(0).integers(3, size=shape).astype(dtype)
    path = small_chunks.write_array("a", values)
    np.testing.assert_array_equal(zarr.open_array(f"{small_chunks.url}/{path}")[...], values)
    for rows in ROWS:
        np.testing.assert_array_equal(small_chunks.read_array(path, rows), values[rows])


def test_an_array_that_zarr_wrote_reads_back(tmp_path):
    values = np.random.default_rng(0).normal(size=(101, 3))
    zarr.create_array(tmp_path / "a", data=values, chunks=(40, 3), compressors=[Crc32cCodec()])
    for rows in ROWS:
        np.testing.assert_array_equal(
            store.ZarrStore(str(tmp_path)).read_array("a", rows), values[rows]
        )


@pytest.mark.parametrize(
    "spoil",
    [None, lambda old: b"", lambda old: old[:-1], lambda old: old[8:], lambda old: b"x" + old[1:]],
    ids=["deleted", "emptied", "cut short", "beheaded", "changed"],
)
@pytest.mark.parametrize("name", ["c/1", "zarr.json"])
def test_a_spoilt_file_is_damage(small_chunks, spoil, name):
    path = small_chunks.write_array("a", np.zeros(101))
    filesystem, file = locate(f"{small_chunks.url}/{path}/{name}")
    if spoil is None:
        filesystem.rm(file)
    else:
        filesystem.pipe_file(file, spoil(filesystem.cat_file(file)))
    with pytest.raises(Damaged):
        small_chunks.read_array(path, slice(None))
