"""The survey's rows for readers, and for the commands other than a study's `run`."""

import gzip
import multiprocessing
import shutil
from functools import cache, partial
from itertools import combinations
from pathlib import Path

import h5py
import kaldiio
import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import safetensors.numpy
import scipy.io
import scipy.sparse
import typer
import zarr
from common import paper_study
from PIL import Image
from shapes import clustered
from survey_rows import Row, launch, no_peers

from embedgeom.cli import app
from embedgeom.ingest import open_source
from embedgeom.ingest.source import row_blocks
from embedgeom.schemas.space import SpaceSpec


def _names(x):
    return [f"u{row}" for row in range(len(x))]


def _as_lists(x):
    vectors = pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
    return pa.table({"item": _names(x), "embedding": vectors})


def _as_columns(x):
    return pa.table({f"d{at}": column for at, column in enumerate(x.T)})


def _from_lists(table):
    return table["embedding"].combine_chunks().flatten().to_numpy()


def _write_hdf5(path, x):
    with h5py.File(path, "w") as file:
        file["X"] = x


def _write_gzip(path, x):
    with gzip.open(path, "wb", compresslevel=1) as file:
        pyarrow.csv.write_csv(_as_columns(x), file)


def _write_words(path, x):
    table = _as_columns(x).add_column(0, "word", [_names(x)])
    style = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    with open(path, "wb") as file:
        file.write(f"{len(x)} {x.shape[1]}\n".encode())
        pyarrow.csv.write_csv(table, file, style)


def _write_kaldi(path, x):
    stem = path.rpartition(".")[0]
    kaldiio.save_ark(f"{stem}.ark", dict(zip(_names(x), x, strict=True)), scp=f"{stem}.scp")


def _write_parts(count, path, x):
    folder = _fresh(path)
    for at, part in enumerate(np.array_split(x, count) if count else x[: len(x) // 10]):
        np.save(f"{folder}/{at}.npy", part)


def _read_parts(path):
    return np.vstack([np.load(file) for file in Path(path).iterdir()])


def _fresh(path):
    shutil.rmtree(path, ignore_errors=True)
    Path(path).mkdir(parents=True)
    return path


def _write_torch(path, x):
    import torch

    torch.save(torch.from_numpy(x), path)


def _read_torch(path):
    import torch

    return torch.load(path, weights_only=True)


def _write_delta(path, x):
    import deltalake

    # Its runtime does not survive a fork, so this process must not start it.
    fork = multiprocessing.get_context("fork")
    writer = fork.Process(target=deltalake.write_deltalake, args=(path, _as_columns(x)))
    writer.start()
    writer.join()


def _read_delta(path):
    import deltalake

    return deltalake.DeltaTable(path).to_pyarrow_table().to_pandas().to_numpy()


def _read_arrow_csv(path):
    return pyarrow.csv.read_csv(path).to_pandas().to_numpy()


def _network(x):
    return nx.random_regular_graph(10, len(x) // 10 * 2, seed=0)


def _pairs(x):
    first, second = np.triu_indices(len(x) // 25, 1)
    return pd.DataFrame({"item_a": first, "item_b": second, "distance": 1.0 + first % 7})


def _triplets(x):
    shown = np.array([*combinations(range(round(len(x) ** 0.46)), 3)])
    return pd.DataFrame(shown, columns=["item_a", "item_b", "item_c"]).assign(odd=shown[:, 0])


def _pivoted(path):
    return pd.read_csv(path).pivot(index="item_a", columns="item_b", values="distance").to_numpy()


# For each file: how to write it, and the library and call that make an array or a graph of it.
VECTORS = {
    "x.npy": (np.save, "NumPy", np.load),
    "x.npz": (np.savez, "NumPy", lambda path: np.load(path)["arr_0"]),
    "sparse.npz": (
        lambda path, x: scipy.sparse.save_npz(path, scipy.sparse.csr_array(x * (x > 0.1))),
        "SciPy",
        lambda path: scipy.sparse.load_npz(path).toarray(),
    ),
    "x.zarr": (zarr.save_array, "Zarr", lambda path: zarr.open_array(path)[:]),
    "lists.parquet": (
        lambda path, x: pq.write_table(_as_lists(x), path),
        "PyArrow",
        lambda path: _from_lists(pq.read_table(path)),
    ),
    "columns.parquet": (
        lambda path, x: pq.write_table(_as_columns(x), path),
        "pandas",
        lambda path: pd.read_parquet(path).to_numpy(),
    ),
    "lists.feather": (
        lambda path, x: pyarrow.feather.write_feather(_as_lists(x), path),
        "PyArrow",
        lambda path: _from_lists(pyarrow.feather.read_table(path)),
    ),
    "x.csv": (
        lambda path, x: pyarrow.csv.write_csv(_as_columns(x), path),
        "PyArrow",
        _read_arrow_csv,
    ),
    "x.csv.gz": (_write_gzip, "PyArrow", _read_arrow_csv),
    "words.vec": (
        _write_words,
        "pandas",
        lambda path: pd.read_csv(path, sep=" ", skiprows=1, header=None, index_col=0).to_numpy(),
    ),
    "x.h5": (_write_hdf5, "h5py", lambda path: h5py.File(path)["X"][:]),
    "x.mat": (lambda path, x: scipy.io.savemat(path, {"x": x}), "SciPy", scipy.io.loadmat),
    "x.safetensors": (
        lambda path, x: safetensors.numpy.save_file({"x": x}, path),
        "safetensors",
        safetensors.numpy.load_file,
    ),
    "x.pt": (_write_torch, "PyTorch", _read_torch),
    "x.ark": (
        _write_kaldi,
        "kaldiio",
        lambda path: np.stack([row for _, row in kaldiio.load_ark(path)]),
    ),
    "x.scp": (
        _write_kaldi,
        "kaldiio",
        lambda path: np.stack([row for _, row in kaldiio.load_scp_sequential(path)]),
    ),
    "100 batches": (partial(_write_parts, 100), "NumPy", _read_parts),
    "a file a row, for a tenth of the rows": (partial(_write_parts, 0), "NumPy", _read_parts),
    "a Delta table": (_write_delta, "deltalake", _read_delta),
}
OTHER_KINDS = {
    "graph": {
        "g.edgelist": (
            lambda path, x: nx.write_edgelist(_network(x), path, data=False),
            "NetworkX",
            nx.read_edgelist,
        ),
        "g.gml": (lambda path, x: nx.write_gml(_network(x), path), "NetworkX", nx.read_gml),
        "g.graphml": (
            lambda path, x: nx.write_graphml(_network(x), path),
            "NetworkX",
            nx.read_graphml,
        ),
    },
    "distance": {
        "pairs.csv": (lambda path, x: _pairs(x).to_csv(path, index=False), "pandas", _pivoted)
    },
    "triplets": {"trials.csv": (lambda path, x: _triplets(x).to_csv(path, index=False), "", None)},
}


def _read(path, kind):
    source = open_source(SpaceSpec(name="x", source=path, kind=kind))
    for block in row_blocks(source.rows.shape) if kind != "graph" else ():
        # A mapped file is read only once its values are used.
        source.rows.read(*block)[:, :1].sum()


def reader_row(folder, n, kind, name, write, library, read):
    def prepare():
        path = f"{_fresh(folder / 'read')}/{name}"
        write(path, _vectors(n))
        return partial(
            _read, path, kind
        ), lambda **_: {library: partial(read, path)} if read else {}

    size = f", {n:,} x 256" if kind == "vectors" else f", as {kind}"
    return Row("Readers", f"read {name}{size}", prepare)


@cache
def _vectors(n):
    return clustered(n, 256)


@cache
def _files(folder, n_labels):
    """A study that has been run, some images and some trials."""
    study = paper_study(folder, n_labels, jobs=["dimension", "cka", "matching", "correlate"])
    launch("run", study)
    rng, pictures = np.random.default_rng(0), _fresh(folder / "pictures")
    for at in range(5 * n_labels):
        Image.fromarray(rng.integers(256, size=(96, 96, 3), dtype=np.uint8)).save(
            pictures / f"{at}.jpg"
        )
    _triplets(range(2000)).to_csv(folder / "trials.csv", index=False)


def command_rows(folder, n_labels):
    """On seven spaces, each of 20 rows a label."""
    study, out, vectors = folder / "study.toml", folder / "results", folder / "clip.npy"
    commands = {
        "--help": [],
        "init": [vectors],
        "import": [vectors, "--to", folder / "clip.zarr"],
        "embed": [folder / "pictures", "--encoder", "pixels", "--to", folder / "pixels.zarr"],
        "align": [folder / "trials.csv", "--to", folder / "aligned.zarr", "--max-epochs", 3],
        "plan": [study, "--out", folder / "unused"],
        "run, unchanged": [study],
        "show": [out],
        "show, sorted": [out, "points", "--sort", "id_mle", "--top", 10],
        "check": [out, "cka >= 0"],
        "correlate": [out, "--out", folder / "correlated"],
        "report": [out],
        "report, with figures": [out, "--figures", folder / "figures"],
        "rank": [out],
        "diff": [out, out],
        "gc": [out / "store.zarr"],
        "doctor": [],
        "demo": ["--out", folder / "demo"],
    }
    words = {name: name.partition(",")[0] for name in commands}
    assert typer.main.get_command(app).commands.keys() <= {*words.values()}, "A row is missing."

    def prepare(name):
        if name not in ("--help", "doctor", "demo"):
            _files(folder, n_labels)
        return partial(launch, words[name], *commands[name]), no_peers

    for name in commands:
        yield Row("Commands", f"embedgeom {name}", partial(prepare, name), name == "demo")
    for code in ("import embedgeom", "import embedgeom; embedgeom.knn([[0], [1], [5]], 1)"):
        yield Row(
            "Commands",
            f"python -c '{code}'",
            lambda c=code: (partial(launch, c, program="-c"), no_peers),
        )


def rows(folder, options):
    for kind, files in {"vectors": VECTORS, **OTHER_KINDS}.items():
        for name, how in files.items():
            yield reader_row(folder, int(25_000 * options.scale), kind, name, *how)
    yield from command_rows(folder / "commands", max(25, int(100 * options.scale)))
