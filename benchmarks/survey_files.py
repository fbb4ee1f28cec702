"""The survey's rows for readers, and for the commands that work on results."""

import re
import tempfile
from pathlib import Path

import h5py
import kaldiio
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
import scipy.io
import zarr
from common import command, paper_study, timed
from shapes import clustered

from embedgeom.ingest import open_source
from embedgeom.ingest.source import row_blocks
from embedgeom.schemas.space import SpaceSpec


def _as_table(x):
    return pa.table({"embedding": pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])})


def _write_hdf5(path, x):
    with h5py.File(path, "w") as file:
        file["x"] = x


# For each ending: how to write it, and the library and call that read it whole.
FORMATS = {
    "npy": (np.save, "NumPy", np.load),
    "npz": (np.savez, "NumPy", lambda path: np.load(path)["arr_0"]),
    "zarr": (zarr.save_array, "Zarr", lambda path: zarr.open_array(path)[:]),
    "parquet": (lambda path, x: pq.write_table(_as_table(x), path), "PyArrow", pq.read_table),
    "csv": (lambda path, x: np.savetxt(path, x, "%.7g", ","), "pandas", pd.read_csv),
    "h5": (_write_hdf5, "h5py", lambda path: h5py.File(path)["x"][:]),
    "mat": (lambda path, x: scipy.io.savemat(path, {"x": x}), "SciPy", scipy.io.loadmat),
    "safetensors": (
        lambda path, x: safetensors.numpy.save_file({"x": x}, path),
        "safetensors",
        safetensors.numpy.load_file,
    ),
    "ark": (
        lambda path, x: kaldiio.save_ark(path, {f"u{i}": row for i, row in enumerate(x)}),
        "kaldiio",
        lambda path: np.stack([row for _, row in kaldiio.load_ark(path)]),
    ),
}


def _read(path):
    rows = open_source(SpaceSpec(name="x", source=path)).rows
    for block in row_blocks(rows.shape):
        rows.read(*block)


def file_rows(only):
    """Each row's name, its measurement, and its peer's name and measurement."""
    with tempfile.TemporaryDirectory() as folder:
        for ending, (write, library, read) in FORMATS.items():
            if re.search(only, name := f"read .{ending}, 25,000 x 256"):
                write(path := f"{folder}/x.{ending}", clustered(25_000, 256))
                yield (
                    name,
                    lambda path=path: (timed(lambda: _read(path), 20, budget=2)[0], None),
                    library,
                    lambda path=path, read=read: (timed(lambda: read(path), 20, budget=2)[0], None),
                )

        study, out = paper_study(Path(folder) / "study", 100), f"{folder}/study/results"
        vectors = study.with_name("clip.npy")
        commands = {
            "--help": [],
            "init": [vectors],
            "import": [vectors, "--to", f"{folder}/clip.zarr"],
            "run": [study],
            "plan": [study],
            "show": [out],
            "correlate": [out, "--out", f"{folder}/correlated"],
            "report": [out],
            "rank": [out],
            "diff": [out, out],
            "gc": [f"{out}/store.zarr"],
            "doctor": [],
        }
        if re.search(only, "commands"):
            for word, arguments in commands.items():
                yield f"embedgeom {word}", lambda w=word, a=arguments: command(w, *a), "", None
