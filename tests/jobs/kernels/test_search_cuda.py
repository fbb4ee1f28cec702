import re
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from embedgeom.jobs.kernels.search import cuda as cuda
from embedgeom.jobs.kernels.search import exact as exact
from embedgeom.jobs.kernels.search.tiles import unit_scale
from support.devices import program

pytest_plugins = ["support.devices"]


def scan(xp, x, n_queries, fewest, precision, panel_rows):
    scale, values, centre = unit_scale(np.abs(x).max()), xp.asarray(x), xp.asarray(x.mean(axis=0))
    queries = cuda.make_panel(values[:n_queries], centre, scale, precision)
    lists = cuda.empty_candidates(xp, n_queries, fewest)
    for first in range(0, len(x), panel_rows):
        panel = cuda.make_panel(values[first : first + panel_rows], centre, scale, precision)
        cuda.scan(queries, xp.arange(n_queries, dtype=np.int32), panel, first, lists)
    listed, bounds = cuda.unpack(queries, lists, scale)
    squares = cdist(x[:n_queries] * scale, x * scale, "sqeuclidean")
    np.fill_diagonal(squares, np.inf)
    return listed, bounds, squares


def spaces(name):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(1500, 13))
    return {
        "noise": noise,
        "line": noise[:, :1],
        "tight": 1e-4 * noise + rng.normal(size=(5, 13)).repeat(300, axis=0) + 100,
        "outlier": np.vstack([1e-12 * noise, np.ones((1, 13))]),
        "lattice": rng.integers(3, size=(1500, 4)).astype(float),
        "nearer_and_nearer": np.r_[np.zeros(20), np.arange(1480.0, 0, -1)][:, None] + noise / 99,
    }[name]


@pytest.mark.parametrize("precision", [np.float16, np.float64])
@pytest.mark.parametrize(
    "name", ["noise", "line", "tight", "outlier", "lattice", "nearer_and_nearer"]
)
def test_no_unlisted_row_is_under_the_bound(gpu, name, precision):
    listed, bounds, squares = scan(gpu, spaces(name), 60, 12, precision, panel_rows=701)
    for line, (rows, bound) in enumerate(zip(listed, bounds, strict=True)):
        rows = rows[rows >= 0]
        assert len(set(rows)) == len(rows)
        assert line not in rows
        assert np.delete(squares[line], rows).min() >= bound


@pytest.mark.parametrize(("name", "precision"), [("noise", np.float16), ("tight", np.float64)])
def test_bounds_are_close_enough_to_prove_the_nearest(gpu, name, precision):
    _, bounds, squares = scan(gpu, spaces(name), 60, 23, precision, panel_rows=701)
    assert (np.sort(squares, axis=1)[:, 9] < bounds).all()


def test_a_list_may_be_longer_than_a_block_has_threads(gpu):
    _, bounds, squares = scan(
        gpu, np.random.default_rng(0).normal(size=(9000, 5)), 4, 3000, np.float16, 4000
    )
    assert (np.sort(squares, axis=1)[:, 2500] < bounds).all()
    assert np.isfinite(bounds).all()


def test_full_blocks_of_threads_stay_within_their_lists(stand_in, monkeypatch):
    monkeypatch.setattr(sys.modules["kernels_on_host"], "most_threads", 1024)
    x = np.arange(3000.0, 0, -1)[:, None]
    x[:4] = -np.arange(4)[:, None]
    listed, _, squares = scan(stand_in, x, 4, 12, np.float64, panel_rows=3000)
    for rows, line in zip(listed, squares, strict=True):
        assert set(np.argsort(line)[:12]) <= set(rows)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reranking_orders_by_distance_and_then_by_row(xp, dtype):
    values = np.array([[4096, 0], [4097, 0], [4095, 0], [4096, 3], [4096, 0]], dtype)
    candidates = np.array([[3, 2, 1, 4], [0, -1, -1, -1]], np.int32)
    where = np.column_stack([[0, 3], np.maximum(candidates, 0)])
    lists = exact.empty_lists(2, 3)
    rerank = exact.rerank if xp is np else cuda.rerank
    rerank(xp.asarray(values), xp.asarray(where), candidates, 2.0**-13, lists)
    assert lists.indices.tolist() == [[4, 1, 2], [0, -1, -1]]
    assert lists.distances.tolist() == [[0, 1, 1], [3, np.inf, np.inf]]


def test_the_source_compiles_for_an_h100(tmp_path):
    uses = ", ".join(f"(void*) {name}" for name in cuda.KERNELS)
    source = tmp_path / "kernels.cu"
    source.write_text(f"{cuda.SOURCE.read_text()}\nvoid* used[] = {{{uses}}};\n")
    options = ["-cubin", "-arch=sm_90", "-Werror=all-warnings", "--resource-usage"]
    built = subprocess.run(
        [program("nvcc"), *options, source, "-o", tmp_path / "kernels.cubin"],
        capture_output=True,
        text=True,
    )
    assert built.returncode == 0, built.stderr
    assert re.findall(r"(\d+) bytes spill stores", built.stderr) == ["0"] * len(cuda.KERNELS)
