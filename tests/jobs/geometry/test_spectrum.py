import networkx as nx
import numpy as np
import pytest

import embedgeom
from embedgeom.jobs.geometry import shared_eigensolver
from embedgeom.storage.store import ZarrStore
from support.vectors import clustered, ignore_notes, laplacian_spectrum, unit

pytestmark = ignore_notes


@pytest.mark.parametrize(
    ("n", "laplacian", "weights"),
    [
        (150, "unnormalized", "gaussian"),
        (150, "normalized", "gaussian"),
        (150, "unnormalized", "binary"),
        (1500, "unnormalized", "gaussian"),
        (1500, "normalized", "binary"),
    ],
)
def test_it_equals_a_dense_solver(n, laplacian, weights):
    rows = clustered(n // 10, 10, 10)[0]
    found = embedgeom.spectrum(rows, laplacian=laplacian, weights=weights)
    expected = laplacian_spectrum(unit(rows), 20, laplacian, weights)[1:51]
    np.testing.assert_allclose(found.spectra.eigenvalue, expected, rtol=1e-6, atol=1e-9)
    assert found.spectral_gap == found.spectra.eigenvalue[0]
    assert found.spectrum_converged


def test_two_triangles():
    found = embedgeom.spectrum(nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(3)))
    assert found.spectra.eigenvalue.tolist() == pytest.approx([0, 3, 3, 3, 3])
    assert found.n_components == 2


def test_each_further_component_adds_a_zero():
    parts = [nx.random_regular_graph(6, size, seed=size) for size in [*range(20, 40), 1500]]
    graph = nx.disjoint_union_all(parts)
    found = embedgeom.spectrum(graph)
    assert found.n_components == 21
    assert np.count_nonzero(found.spectra.eigenvalue == 0) == 20
    expected = np.sort(np.concatenate([nx.laplacian_spectrum(part) for part in parts]))
    np.testing.assert_allclose(found.spectra.eigenvalue, expected[1:51], atol=1e-6)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 19, 50])
def test_a_cycle_repeats_its_eigenvalues_however_many_are_asked_for(count):
    found = embedgeom.spectrum(nx.cycle_graph(20), laplacian="normalized", count=count)
    assert len(found.spectra) == min(count, 19)
    expected = [0.048943, 0.048943, 0.190983, 0.190983][:count]
    assert found.spectra.eigenvalue[:4].tolist() == pytest.approx(expected, abs=1e-6)


def test_the_sparse_solver_skips_no_repeated_eigenvalue():
    ring = 2 - 2 * np.cos(2 * np.pi * np.arange(45) / 45)
    found = embedgeom.spectrum(nx.grid_2d_graph(45, 45, periodic=True))
    expected = np.sort(np.add.outer(ring, ring).ravel())[1:51]
    np.testing.assert_allclose(found.spectra.eigenvalue, expected, atol=1e-6)


def test_spectral_is_the_distance_between_the_spectra():
    x, y = clustered(12, 10, 5)[0], clustered(15, 10, 9)[0]
    a, b = (laplacian_spectrum(unit(each), 20)[1:51] for each in (x, y))
    assert embedgeom.spectral(x, y) == pytest.approx(np.linalg.norm(a - b))


def test_two_well_clustered_spaces_do_not_look_identical():
    spaces = {str(seed): clustered(8, 25, 16, seed, spread=0.05)[0] for seed in (0, 1)}
    results = embedgeom.run(spaces, jobs=["spectrum"], settings={"spectrum.count": 5})
    assert results.arrow("pairs")["spectral"].to_pylist() == [None]
    assert "zero_spectrum" in set(results.table("notes").code)


def test_hubs_and_a_crowded_low_end_do_not_stall_the_eigensolver():
    rng = np.random.default_rng(0)
    offsets = rng.normal(size=(1500, 100)) * rng.uniform(0.3, 1, (1500, 1))
    distances, indices = embedgeom.knn(offsets, 20)
    weights = np.zeros((1500, 1500))
    np.put_along_axis(weights, indices, np.exp(-0.5 * (distances / np.median(distances)) ** 2), 1)
    weights = np.maximum(weights, weights.T)
    expected = np.linalg.eigvalsh(np.diag(weights.sum(axis=1)) - weights)[1:51]

    found = embedgeom.spectrum(offsets, normalize="none")
    assert found.spectrum_converged
    np.testing.assert_allclose(found.spectra.eigenvalue, expected, rtol=1e-7)


@pytest.mark.parametrize("strip", [16, 32])
def test_strips_of_columns_give_what_one_shard_does(strip, monkeypatch, tmp_path):
    """Two rings: they have a null space to remove, and need float64 and a second whitening."""
    graph = nx.disjoint_union(nx.cycle_graph(500), nx.cycle_graph(400))
    monkeypatch.setattr(shared_eigensolver, "strip_width", lambda *_: strip)
    stored, write = [], ZarrStore.write_array

    def counting(store, folder, values):
        stored.append(len(store.names(folder)))
        return write(store, folder, values)

    monkeypatch.setattr(ZarrStore, "write_array", counting)
    found = embedgeom.run({"g": graph}, jobs=["spectrum"], settings={"chunk_rows": 600})
    expected = np.sort([2 - 2 * np.cos(2 * np.pi * j / n) for n in (500, 400) for j in range(n)])
    np.testing.assert_allclose(found.table("spectra").eigenvalue, expected[1:51], 1e-7, 1e-11)
    assert found.table("spaces").spectrum_converged[0]
    assert max(stored) < len(stored) / 2
