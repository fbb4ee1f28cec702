"""A small study on disk, and ways to compare its runs."""

from pathlib import Path

import numpy as np
import pandas as pd

import embedgeom

JOBS = ["dimension", "cka"]


def vectors(seed, n=600, width=24):
    """The first rows are the same whatever `n` is."""
    mixing = np.random.default_rng([seed, 1]).normal(size=(6, width))
    latent = np.random.default_rng(0).normal(size=(n, 6))
    return np.tanh(latent @ mixing) + 0.05 * np.random.default_rng(seed).normal(size=(n, width))


def write_study(folder, names="ab", jobs=JOBS, top="", n=600):
    """Large enough for Zarr arrays in the store, and split so that steps have several shards."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    lines = [f"jobs = {list(jobs)}", "chunk_rows = 300", top]
    for name in names:
        np.save(folder / f"{name}.npy", vectors(ord(name), n))
        lines += ["[[space]]", f'name = "{name}"', f'source = "{name}.npy"']
    (folder / "study.toml").write_text("\n".join(lines) + "\n")
    return folder / "study.toml"


def from_scratch(study, **options):
    """The study's results, from a store of their own."""
    out = Path(study).parent / "scratch"
    assert not out.exists()
    return embedgeom.run(study, out=out, store=out / "store.zarr", **options)


def steps(results, status):
    """The steps with this status, each as `job space space`."""
    chosen = (step for step in results.manifest["steps"] if step["status"] == status)
    return {" ".join([step["job"], *step["spaces"]]) for step in chosen}


def shards(results, job=None):
    return sum(step["shards"] for step in results.manifest["steps"] if job in (None, step["job"]))


def assert_same_tables(found, expected):
    assert not found.failed
    assert found.tables == expected.tables
    for name in expected.tables:
        pd.testing.assert_frame_equal(
            found.table(name), expected.table(name), rtol=1e-9, atol=1e-12, obj=name
        )


def files(folder):
    """The bytes of each file below a folder."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_shows_whole(out, *runs):
    """Each table in `out` is a real file that holds one of these runs' tables."""
    assert not [path for path in Path(out).rglob("*") if path.is_symlink()]
    for name in runs[0].tables:
        path = Path(out, f"{name}.parquet")
        assert path.is_file()
        found = pd.read_parquet(path)
        assert any(_are_close(found, run.table(name)) for run in runs), name


def _are_close(found, expected):
    try:
        pd.testing.assert_frame_equal(found, expected, rtol=1e-9, atol=1e-12)
    except AssertionError:
        return False
    return True
