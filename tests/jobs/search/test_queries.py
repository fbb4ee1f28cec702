import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import embedgeom
from embedgeom.jobs.search import queries as search

pytest_plugins = ["support.devices"]


def noise(n, width, seed=0):
    return np.random.default_rng(seed).normal(size=(n, width))


def assert_exact(x, queries, k, **options):
    between = cdist(queries, x)
    nearest = np.argsort(between, axis=1, kind="stable")[:, :k]
    distances, indices = embedgeom.knn(x, k, queries=queries, **options)
    np.testing.assert_array_equal(indices, nearest)
    np.testing.assert_allclose(distances, np.take_along_axis(between, nearest, 1), rtol=1e-12)


CLUMPS = 50 * noise(3, 9, 1).repeat(100, axis=0) + 1e-5 * noise(300, 9)


@pytest.mark.parametrize(
    ("x", "queries", "k"),
    [
        pytest.param(noise(700, 19).astype(np.float32), noise(300, 19, 1), 15, id="two dtypes"),
        pytest.param(CLUMPS, CLUMPS[::7] + 1e-6, 10, id="tight clusters"),
        pytest.param(np.sign(noise(300, 3)), np.sign(noise(40, 3, 1)), 50, id="ties and copies"),
        pytest.param(noise(200, 4), 1e3 * noise(20, 4, 1), 5, id="far queries"),
        pytest.param(1e-150 * noise(100, 4), 1e-150 * noise(9, 4, 1), 5, id="tiny"),
        pytest.param(noise(300, 3), noise(1, 3, 1), 300, id="one query for all rows"),
        pytest.param(noise(1, 2), noise(5, 2, 1), 1, id="one row"),
    ],
)
def test_they_equal_brute_force(device, x, queries, k):
    assert_exact(x, queries, k, device=device, chunk_rows=128)


def test_a_gpu_leaves_the_host_no_ordinary_query(gpu, monkeypatch):
    monkeypatch.setattr(search, "search_on_host", None)
    assert_exact(noise(600, 32), noise(50, 32, 1), 10, device="gpu")


def test_rows_with_ids_come_back_in_the_order_given():
    x, queries = (pd.DataFrame(noise(n, 3, n)).add_prefix("d") for n in (30, 8))
    named = [each.assign(item=[f"i{99 - row}" for row in each.index]) for each in (x, queries)]
    indices = embedgeom.knn(named[0], 1, queries=named[1])[1]
    np.testing.assert_array_equal(indices[:, 0], cdist(queries, x).argmin(axis=1))


@pytest.mark.parametrize(
    ("queries", "options", "message"),
    [
        (np.ones(3), {"k": 1}, "'queries' has width 1, and 'x' 3"),
        (np.ones((2, 3)), {"k": 11}, "at least 11 rows"),
        (np.ones((2, 3)), {"k": 1, "normalize": "zscore"}, "differently"),
    ],
)
def test_what_cannot_be_searched_is_refused(queries, options, message):
    with pytest.raises(embedgeom.InputError, match=message):
        embedgeom.knn(noise(10, 3), queries=queries, **options)
