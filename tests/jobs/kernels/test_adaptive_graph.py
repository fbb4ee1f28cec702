import numpy as np

from embedgeom.jobs.kernels.graphs.adaptive_graph import (
    listings,
    listings_with_ties,
    neighbor_counts,
    undirected,
)


def test_counts_rise_with_density():
    assert neighbor_counts(1 / np.array([1.0, 2, 3, 11]), 0.0, 10, 20).tolist() == [10, 11, 12, 20]


def test_densities_equal_up_to_rounding_list_the_middle_count():
    assert neighbor_counts(np.array([0.3, 0.1 + 0.2, 0.3]), 0.0, 10, 20).tolist() == [15] * 3


def test_duplicates_are_densest_but_do_not_set_the_scale():
    radii = np.array([0, 1e-9, 1, 1 / 2, 1 / 3])
    assert neighbor_counts(radii, 1e-3, 10, 20).tolist() == [20, 20, 10, 15, 20]


def test_either_end_makes_one_edge():
    distances = np.array([[1.0, 3], [1, 2], [2, 3]])
    indices = np.array([[1, 2], [0, 2], [1, 0]])
    graph = undirected(3, listings(distances, indices, np.array([1, 1, 1]), 0))
    assert [column.tolist() for column in graph[1:]] == [[0, 1], [1, 2], [1, 2]]


def test_a_matrix_lists_all_that_tie_with_the_last():
    rows = np.array([[2.0, 0, 1, 2, 3], [1e-9, 1, 0, 0, 3]])
    lister, other, _ = listings_with_ties(rows, np.array([2, 1]), 1e-3, first_row=1)
    assert list(zip(lister, other, strict=True)) == [(1, 0), (1, 2), (1, 3), (2, 0), (2, 3)]
