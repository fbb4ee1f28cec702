"""The default jobs on a Dask worker, with one array saved in each format and with the report."""

import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import google_crc32c
import h5py
import kaldiio
import ml_dtypes
import numpy as np
import pandas as pd
import zarr
from safetensors.numpy import save_file
from scipy.io import savemat
from scipy.spatial.distance import cdist

import embedgeom


def write_inputs(folder, x):
    """Returns the files' names."""
    ids = [f"{row:03}" for row in range(len(x))]
    items = pd.DataFrame({"item": ids, "label": [f"c{row % 8}" for row in range(len(x))]})
    items.to_csv(folder / "items.csv", index=False)
    np.save(folder / "x.npy", x)
    np.savez_compressed(folder / "x.npz", x=x)
    zarr.save_array(folder / "x.zarr", x)
    savemat(folder / "x.mat", {"x": x})
    with h5py.File(folder / "x.h5", "w") as file:
        file["x"] = x
    save_file({"x": x.astype(ml_dtypes.bfloat16)}, folder / "x.safetensors")
    kaldiio.save_ark(str(folder / "x.ark"), dict(zip(ids, x, strict=True)))
    pd.DataFrame({"item": ids, "vector": list(x)}).to_parquet(folder / "x.parquet")
    table = pd.DataFrame(x.astype(float)).add_prefix("d").assign(item=ids)
    table.to_csv(folder / "x.csv", index=False)
    return sorted(path.name for path in folder.glob("x.*"))


def command(*words):
    line = [sys.executable, "-m", "embedgeom", *map(str, words)]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout


def check(folder):
    assert google_crc32c.implementation == "c", "every chunk's checksum would crawl"
    rng = np.random.default_rng(0)
    x = np.tanh(rng.normal(size=(96, 3)) @ rng.normal(size=(3, 10)) / 2)
    x = x.astype(ml_dtypes.bfloat16).astype(np.float32)
    names = write_inputs(folder, x)
    spaces = (f'[[space]]\nname = "{n}"\nsource = "{n}"\nitems = "items.csv"\n' for n in names)
    (folder / "study.toml").write_text('pairs = { against = "x.npy" }\n' + "".join(spaces))

    assert "Usage:" in command("run", "--help")
    command("run", folder / "study.toml", "--workers", 1, "--device", "cpu")
    command("report", folder / "results", "--figures", folder / "figures")
    results = embedgeom.open_results(folder / "results")
    assert not results.failed, results.failed
    assert len(results.table("points", lazy=True).compute()) == len(names) * len(x)
    np.testing.assert_allclose(results.table("pairs").cka, 1, rtol=1e-6)
    measures = results.table("spaces")[["id_mle", "mean_curvature", "ricci_mean", "modularity"]]
    np.testing.assert_allclose(measures, measures.iloc[[0] * len(names)], 1e-4, equal_nan=False)
    assert "x.parquet" in (folder / "results/report.html").read_text(encoding="utf-8")
    assert list((folder / "figures").glob("*.pdf"))
    nearest = np.sort(cdist(x, x))[:, 1:6]
    np.testing.assert_allclose(embedgeom.knn(x, 5)[0], nearest, rtol=1e-12)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
    print(f"The study passed on Python {platform.python_version()}, with NumPy {np.__version__}.")
