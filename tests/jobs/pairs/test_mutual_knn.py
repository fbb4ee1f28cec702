import numpy as np
import pytest
from scipy.spatial.distance import cdist

import embedgeom
from support.vectors import brute_force, unit, views


@pytest.mark.parametrize("k", [1, 10])
def test_it_counts_shared_neighbours_of_vectors_or_a_matrix(k):
    x, y = map(unit, views(80, [5, 9]))
    lists = zip(brute_force(x, k)[1], brute_force(y, k)[1], strict=True)
    expected = np.mean([len(set(a) & set(b)) / k for a, b in lists])
    assert embedgeom.mutual_knn(x, y, k=k, chunk_rows=30) == pytest.approx(expected)
    assert embedgeom.mutual_knn(x, cdist(y, y), k=k, kind=(None, "distance")) == pytest.approx(
        expected
    )
