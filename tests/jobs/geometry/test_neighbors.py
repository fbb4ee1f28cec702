import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import embedgeom
from support.vectors import brute_force, cells, clustered

CHUNKS = [None, 1, 2, 3]


def assert_exact(rows, k, **options):
    distances, indices = embedgeom.knn(rows, k, **options)
    expected_distances, expected_indices = brute_force(np.asarray(rows, float), k)
    np.testing.assert_array_equal(indices, expected_indices)
    np.testing.assert_allclose(distances, expected_distances, rtol=1e-12)


def test_float32_far_from_the_origin_keeps_its_distance():
    assert embedgeom.knn(np.float32([4096, 4097]), 1)[0].tolist() == [[1], [1]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("chunk_rows", [None, 70])
def test_tight_clusters_far_from_each_other_and_the_origin(dtype, chunk_rows):
    rng = np.random.default_rng(0)
    centres = 1e4 + 1e3 * rng.normal(size=(3, 24))
    rows = np.repeat(centres, 100, axis=0) + 1e-2 * rng.normal(size=(300, 24))
    assert_exact(rows.astype(dtype), 10, chunk_rows=chunk_rows)


@pytest.mark.parametrize("chunk_rows", CHUNKS)
def test_self_is_left_out_by_row_and_ties_go_to_the_lower_row(chunk_rows):
    assert embedgeom.knn([0, 0, 5], 1, chunk_rows=chunk_rows)[1].ravel().tolist() == [1, 0, 0]
    assert embedgeom.knn([-1, 0, 1], 1, chunk_rows=chunk_rows)[1].ravel().tolist() == [1, 0, 1]


def test_ties_go_to_the_id_that_sorts_first():
    items = pd.DataFrame({"item": ["z", "m", "a"]})
    assert embedgeom.knn([-1, 0, 1], 1, items=items)[1].ravel().tolist() == [1, 2, 1]


@given(
    seed=st.integers(0, 2**16),
    n=st.integers(2, 90),
    width=st.integers(1, 20),
    levels=st.sampled_from([1, 2, 4, 1000]),
    chunk_rows=st.integers(8, 100),
    draw=st.data(),
)
def test_lattices_full_of_ties_and_copies(seed, n, width, levels, chunk_rows, draw):
    rows = np.random.default_rng(seed).integers(levels, size=(n, width))
    assert_exact(rows, draw.draw(st.integers(1, n - 1)), chunk_rows=chunk_rows)


@pytest.mark.parametrize("power", [-900, -100, 100, 900])
def test_any_scale_finds_the_same_neighbours(power):
    rows = clustered(20, 10, 12)[0]
    distances, indices = embedgeom.knn(np.ldexp(rows, power), 7)
    expected_distances, expected_indices = brute_force(rows, 7)
    np.testing.assert_array_equal(indices, expected_indices)
    np.testing.assert_allclose(np.ldexp(distances, -power), expected_distances, rtol=1e-12)


def test_one_far_outlier_hides_no_neighbours():
    rows = clustered(20, 10, 12)[0]
    rows[17] = 1e9
    assert_exact(np.delete(rows, 17, axis=0), 5)
    found, expected = embedgeom.knn(rows, 5)[1], brute_force(rows, 5)[1]
    np.testing.assert_array_equal(np.delete(found, 17, axis=0), np.delete(expected, 17, axis=0))


def test_a_distance_matrix_gives_the_neighbours_of_its_vectors():
    rows = clustered(10, 10, 5)[0]
    found = embedgeom.knn(cdist(rows, rows), 9, kind="distance", chunk_rows=30)
    np.testing.assert_array_equal(found[1], brute_force(rows, 9)[1])


def test_too_many_neighbours_are_refused_with_both_numbers():
    with pytest.raises(embedgeom.InputError, match=r"k = 5 .* has 5"):
        embedgeom.knn(np.arange(5), 5)


@pytest.mark.parametrize(("copies", "jitter"), [(3, 0), (3, 1e-7), (40, 0), (40, 1e-7)])
def test_duplicates_are_the_connected_groups_of_close_rows(copies, jitter):
    rng = np.random.default_rng(copies)
    rows = rng.normal(size=(300, 6))
    rows = np.vstack([rows, np.repeat(rows[:4], copies, axis=0)])
    rows = rng.permutation(rows + jitter * rng.normal(size=rows.shape))
    spacing = np.median(brute_force(np.unique(rows, axis=0), 10)[0][:, -1])
    groups = connected_components(cdist(rows, rows) < 0.005 * spacing)[0]
    found = cells({"x": rows}, jobs=["neighbors"], normalize="none", settings={"chunk_rows": 150})
    assert found["n_duplicates"] == len(rows) - groups == 4 * copies


def test_a_chain_of_near_copies_is_one_group():
    rows = np.r_[np.arange(100.0), 50 + 0.02 * np.arange(1, 21)]
    assert cells({"x": rows}, jobs=["neighbors"], normalize="none")["n_duplicates"] == 20
