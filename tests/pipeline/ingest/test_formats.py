import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import EntryPoint

import fsspec
import h5py
import kaldiio
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import feather
from safetensors.numpy import save_file

from embedgeom.ingest.formats import registry
from embedgeom.ingest.strict_zarr import MissingChunkError, open_strict
from embedgeom.storage.urls import redacted

IDS = [f"id{row}" for row in range(11)]


def listed(x):
    return pa.table({"item": IDS, "tokens": [[1]] * len(x), "embedding": list(x)})


def wide(x):
    return pd.DataFrame(x, index=IDS).add_prefix("d")


def save_stream(path, x):
    with pa.ipc.new_stream(path, listed(x).schema) as stream:
        stream.write_table(listed(x), max_chunksize=4)


def save_hdf5(path, x):
    with h5py.File(path, "w") as file:
        file["run/embeddings"], file["run/ids"] = x, IDS


def save_mat73(path, x):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["X"] = x.T
        file["ids"] = np.array([[ord(c) for c in name.ljust(4)] for name in IDS], np.uint16).T
        file["ids"].attrs["MATLAB_class"] = np.bytes_("char")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_torch(path, x):
    torch = pytest.importorskip("torch")
    torch.save({"ids": IDS, "features": torch.from_numpy(x), "epoch": 3}, path)


def save_zarr(**options):
    return lambda path, x: zarr.create_array(path, data=x, **options)


def by_id(x):
    return dict(zip(IDS, x, strict=True))


WITHOUT_IDS = {
    "plain.npy": np.save,
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "big_endian.npy": lambda path, x: np.save(path, x.astype(">f4")),
    "middle_axis.npy": lambda path, x: np.save(path, x[:, None]),
    "v2.zarr": save_zarr(zarr_format=2, chunks=(3, 4)),
    "by_column.zarr": save_zarr(chunks=(11, 1)),
    "sharded.zarr": save_zarr(chunks=(2, 4), shards=(6, 4)),
    "one.safetensors": lambda path, x: save_file({"x": x}, path),
    "spaces.txt": np.savetxt,
    "commented.csv": lambda path, x: np.savetxt(path, x, delimiter=",", header="a,b,c,d"),
    "pandas.csv.gz": lambda path, x: pd.DataFrame(x.astype(float)).to_csv(path),
    "tensor.parquet": lambda path, x: pq.write_table(
        pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(x)}), path
    ),
}
WITH_IDS = {
    "stored.npz": lambda path, x: np.savez(path, x=x, ids=IDS),
    "compressed.npz": lambda path, x: np.savez_compressed(path, x=x, ids=IDS),
    "dictionary.npz": lambda path, x: np.savez(path, **by_id(x)),
    "list.parquet": lambda path, x: pq.write_table(listed(x), path, row_group_size=4),
    "wide.parquet": lambda path, x: wide(x).to_parquet(path),
    "file.feather": lambda path, x: feather.write_feather(listed(x), path, chunksize=4),
    "stream.arrow": save_stream,
    "wide.tsv": lambda path, x: wide(x.astype(float)).to_csv(path, sep="\t"),
    "group.h5": save_hdf5,
    "old.mat": lambda path, x: scipy.io.savemat(path, {"X": x, "ids": IDS}),
    "new.mat": save_mat73,
    "saved.pt": save_torch,
    "binary.ark": lambda path, x: kaldiio.save_ark(path, by_id(x)),
    "text.ark": lambda path, x: kaldiio.save_ark(path, by_id(x), text=True),
}


@pytest.mark.parametrize("remote", [False, True], ids=["path", "url"])
@pytest.mark.parametrize("name", WITHOUT_IDS | WITH_IDS)
def test_every_format_gives_the_same_rows(load, tmp_path, vectors, name, remote):
    source = str(tmp_path / name)
    (WITHOUT_IDS | WITH_IDS)[name](source, vectors)
    if remote:
        fsspec.filesystem("memory").put(source, source, recursive=True)
        source = f"memory://{source}"
    opened = load(source)
    assert_array_equal(opened.values, vectors)
    assert opened.ids == (IDS if name in WITH_IDS else None)
    rows = pickle.loads(pickle.dumps(opened.source.rows))
    for start, stop in [(5, 9), (0, 3), (3, 4), (9, 11)]:
        assert_array_equal(rows.read(start, stop), vectors[start:stop])


@pytest.mark.parametrize("name", ["plain.npy", "stored.npz", "list.parquet", "group.h5"])
def test_a_truncated_file_is_named(refusal, tmp_path, vectors, name):
    path = tmp_path / name
    (WITHOUT_IDS | WITH_IDS)[name](str(path), vectors)
    path.write_bytes(path.read_bytes()[:-40])
    assert name in refusal(path)


@pytest.mark.parametrize("name", ["x.npy", "x.parquet", "x.safetensors", "x.pt"])
def test_large_files_pickle_small_and_read_from_threads(load, tmp_path, name):
    x = np.arange(40_000 * 64, dtype=np.float32).reshape(-1, 64)
    path = tmp_path / name
    if name == "x.pt":
        torch = pytest.importorskip("torch")
        torch.save(torch.from_numpy(x), path)
    elif name == "x.parquet":
        column = pa.FixedSizeListArray.from_arrays(x.ravel(), 64)
        pq.write_table(pa.table({"x": column}), path, use_dictionary=False)
    else:
        np.save(path, x) if name == "x.npy" else save_file({"x": x}, path)
    rows = load(path).source.rows
    assert len(pickle.dumps(rows)) < 2000
    with ThreadPoolExecutor(3) as pool:
        blocks = pool.map(lambda start: rows.read(start, start + 5000), range(0, 40_000, 5000))
    assert_array_equal(np.concatenate(list(blocks)), x)


def test_bfloat16_becomes_float32(load, tmp_path, vectors):
    torch = pytest.importorskip("torch")
    short = vectors.astype(ml_dtypes.bfloat16)
    save_file({"x": short}, tmp_path / "x.safetensors")
    tensor = torch.from_numpy(vectors).bfloat16().requires_grad_()
    torch.save(tensor, tmp_path / "x.pt")
    for source in (tmp_path / "x.safetensors", tmp_path / "x.pt", tensor, short):
        assert_array_equal(load(source).values, short.astype(np.float32), strict=True)


def test_objects_in_memory(load, refusal, vectors):
    assert load([0, 0, 5]).values.tolist() == [[0], [0], [5]]
    assert_array_equal(load(zarr.create_array({}, data=vectors)).values, vectors)
    for frame in (wide(vectors), listed(vectors).drop(["tokens"]).to_pandas()):
        assert load(frame).ids == IDS
        assert_array_equal(load(frame).values, vectors)
    assert "different lengths" in refusal([[1, 2], [3]])
    assert "(5, 7, 3)" in refusal(np.ones((5, 7, 3)))
    assert "complex" in refusal(np.ones((5, 2), complex))
    assert "(0, 3)" in refusal(np.ones((0, 3)))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["x.pkl", "raw.npy", "x.npy", "x.npz", "x.pt", "x.ark"])
def test_pickles_are_never_loaded(refusal, tmp_path, name):
    trap, path = Trap(tmp_path / "sprung"), tmp_path / name
    if name == "x.pt":
        pytest.importorskip("torch").save(trap, path)
    elif name in ("x.npy", "x.npz"):
        (np.save if name == "x.npy" else np.savez)(path, np.array([trap, trap]))
    else:
        path.write_bytes((b"key PKL" if name == "x.ark" else b"") + pickle.dumps(trap))
    assert "save" in refusal(path).lower()
    assert not trap.path.exists()


def test_key_picks_among_several_arrays(load, refusal, tmp_path, vectors):
    path = tmp_path / "x.npz"
    np.savez(path, train=vectors, test=vectors[:3], labels=np.arange(11) % 2)
    assert "train (11, 4), test (3, 4)" in refusal(path)
    assert "Did you mean 'train'?" in refusal(path, key="trian")
    assert load(path, key="train").labels[:3] == ["0", "1", "0"]
    assert load(path, key="test").labels is None


def test_parquet_lists_that_are_null_or_uneven(load, refusal, tmp_path):
    path = tmp_path / "x.parquet"
    pq.write_table(pa.table({"x": [[1.0, 2.0], None, [3.0, 4.0]], "label": [7, None, 8]}), path)
    assert_array_equal(load(path).values, [[1, 2], [np.nan, np.nan], [3, 4]])
    assert load(path).labels == ["7", None, "8"]
    pq.write_table(pa.table({"x": [[1.0, 2.0], [1.0], [1.0, 2.0, 3.0]]}), path)
    assert "row 1 has 1 values" in refusal(path)
    pq.write_table(pa.table({"x": [[[1.0, 2.0], [3.0, 4.0]]]}), path)
    assert "2, 2)" in refusal(path)


@pytest.mark.parametrize("options", [{}, {"zarr_format": 2}, {"shards": (4, 4)}])
def test_a_missing_chunk_is_an_error(refusal, tmp_path, vectors, options):
    path = tmp_path / "x.zarr"
    zarr.create_array(path, data=vectors, chunks=(2, 4), **options)
    chunk = "1.0" if "zarr_format" in options else "c/1/0"
    (path / chunk).unlink()
    assert f"lacks the chunk {chunk}" in refusal(path)
    assert_array_equal(open_strict(path)[:2], vectors[:2])
    with pytest.raises(MissingChunkError):
        open_strict(path)[2:5]


def test_xarray_packing_and_coordinates(load, tmp_path):
    group = zarr.open_group(tmp_path / "x.zarr", zarr_format=2)
    packing = {"_ARRAY_DIMENSIONS": ["face", "d"], "scale_factor": 0.5, "add_offset": 10}
    packed = np.array([[0, 2], [4, -99]], np.int16)
    group.create_array("x", data=packed, fill_value=-99, attributes=packing)
    group.create_array("face", data=np.array(["a", "b"]))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    opened = load(tmp_path / "x.zarr")
    assert_array_equal(opened.values, [[10, 11], [12, np.nan]])
    assert opened.ids == ["a", "b"]
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_scp_finds_a_moved_archive_and_runs_no_command(load, refusal, write, tmp_path, vectors):
    scp = tmp_path / "x.scp"
    kaldiio.save_ark(str(tmp_path / "x.ark"), by_id(vectors), scp=str(scp))
    scp.write_text(scp.read_text().replace(str(tmp_path), "exp/xvectors"))
    assert_array_equal(load(scp).values, vectors)
    assert "line 1" in refusal(write(f"a touch {tmp_path}/sprung |\n", "pipe.scp"))
    assert not (tmp_path / "sprung").exists()


def test_real_kaldi_archive(load, data):
    folder = data / "ami_xvectors"
    archive = load(folder / "ES2005a.ark", items=folder / "ark_windows.csv")
    clean = load(folder / "embeddings.npy", items=folder / "labels.csv")
    assert_allclose(archive.values[[archive.ids.index(i) for i in clean.ids]], clean.values)


def test_a_folder_with_one_file_an_item(load, refusal, write, tmp_path, vectors):
    for row, name in enumerate(["ann/2", "ann/10", "bob/x/1"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / f"{name}.npy", vectors[row])
    write("notes", "README.txt")
    write("junk", "ann/._2.npy")
    opened = load(tmp_path)
    assert (opened.ids, opened.labels) == (["ann/2", "ann/10", "bob/x/1"], ["ann", "ann", "bob"])
    assert_array_equal(opened.values, vectors[:3])
    np.save(tmp_path / "ann/3.npy", vectors[0, :2])
    assert "ann/3.npy" in refusal(tmp_path)


@pytest.mark.parametrize("protocol", ["", "memory://"])
def test_a_glob_of_batches_in_natural_order(load, refusal, tmp_path, vectors, protocol):
    for name, rows in {"1": slice(5), "2": slice(5, 10), "10": slice(10, 11)}.items():
        with fsspec.open(f"{protocol}{tmp_path}/batch{name}.parquet", "wb") as file:
            pq.write_table(listed(vectors)[rows], file)
    opened = load(f"{protocol}{tmp_path}/batch*.parquet")
    assert opened.ids == IDS
    assert_array_equal(opened.source.rows.read(4, 11), vectors[4:])
    assert "matches no files" in refusal(f"{protocol}{tmp_path}/*.npy")


def test_a_folder_of_images_points_to_encoders(refusal, data):
    assert "encoder" in refusal(data / "orl_faces")


def test_a_plug_in_adds_an_ending(load, refusal, monkeypatch, tmp_path, vectors):
    with open(tmp_path / "x.mine", "wb") as file:
        np.save(file, vectors)
    assert "no reader knows the ending '.mine'" in refusal(tmp_path / "x.mine")
    entry = EntryPoint("mine", "embedgeom.ingest.formats.numpy:read_npy", registry.GROUP)
    monkeypatch.setattr(registry, "entry_points", lambda group: [entry])
    monkeypatch.setattr(registry, "readers", registry.readers.__wrapped__)
    assert_array_equal(load(tmp_path / "x.mine").values, vectors)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://KEY:se/cr@et@bucket/a.npy", "s3://bucket/a.npy"),
        ("https://token@host/a.npy?X-Amz-Signature=abc&b=1", "https://host/a.npy"),
        ("simplecache::ftp://u:p@host/a", "simplecache::ftp://host/a"),
        ("https://host:80/me@home/a.npy", "https://host:80/me@home/a.npy"),
        ("/data/me@home/a?.npy", "/data/me@home/a?.npy"),
    ],
)
def test_credentials_are_not_shown(url, expected):
    assert redacted(url) == expected


def test_credentials_stay_out_of_messages(refusal):
    assert refusal("memory://me:secret@bucket/x.npy").startswith("memory://bucket/x.npy does not")


def test_importing_loads_no_heavy_library():
    script = "import sys, embedgeom.ingest; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pandas", "zarr", "scipy", "torch", "h5py", "networkx", "fsspec"} & set(loaded)
