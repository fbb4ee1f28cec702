import numpy as np
import pandas as pd
import pytest
from scipy.linalg import orthogonal_procrustes, subspace_angles
from sklearn.linear_model import LinearRegression

from embedgeom import InputError, fit_map, load_map
from support.vectors import rotated, unit, views

pytest_plugins = ["support.devices"]

X, Y = (each + 2 for each in views(200, (6, 9)))


def test_each_method_equals_its_reference(device):
    options = {"device": device, "chunk_rows": 70}
    x, y = 1e5 * X, Y
    expected = orthogonal_procrustes(x, y[:, :6])[0]
    np.testing.assert_allclose(fit_map(x, y[:, :6], **options).matrix, expected, atol=1e-10)
    for method, has_offset in (("linear", False), ("cca", True)):
        expected = LinearRegression(fit_intercept=has_offset).fit(x, y).predict(x)
        found = fit_map(x, y, method, **options).transform(x)
        np.testing.assert_allclose(found, expected, atol=1e-9)


def test_canonical_coordinates_correlate_in_pairs():
    fitted = fit_map(X, Y, "cca", components=3)
    expected = np.cos(subspace_angles(X - X.mean(0), Y - Y.mean(0)))[::-1][:3]
    np.testing.assert_allclose(fitted.canonical["correlations"], expected)
    shared = np.hstack([fitted.project(X, "x"), fitted.project(Y, "y")])
    np.testing.assert_allclose(shared.mean(axis=0), 0, atol=1e-12)
    across = np.diag(expected, 3)
    np.testing.assert_allclose(np.cov(shared.T), np.eye(6) + across + across.T, atol=1e-10)
    assert np.linalg.matrix_rank(fitted.matrix) == 3


@pytest.mark.parametrize("n", [200, 4])
def test_an_orthogonal_map_keeps_all_lengths_however_few_the_rows(n):
    fitted = fit_map(X[:n], rotated(X[:n], 11))
    np.testing.assert_allclose(fitted.transform(X[:n]), rotated(X[:n], 11), atol=1e-9)
    np.testing.assert_allclose(fitted.matrix @ fitted.matrix.T, np.eye(6), atol=1e-12)


def test_rows_are_joined_by_id_and_scaled_as_in_the_fit():
    ids = pd.DataFrame({"item": [f"id{i}" for i in range(200)]})
    fitted = fit_map(X, 5 * rotated(X)[::-1], normalize="l2", items=(ids, ids[::-1]))
    np.testing.assert_allclose(fitted.transform(3 * X[7]), unit(rotated(X))[7], atol=1e-12)


@pytest.mark.parametrize("method", ["orthogonal", "cca"])
def test_a_saved_map_is_plain_arrays(tmp_path, method):
    fitted = fit_map(X, Y, method, normalize="l2")
    fitted.save(path := tmp_path / "map")
    with np.load(path, allow_pickle=False) as arrays:
        by_hand = unit(X) @ arrays["matrix"] + arrays["offset"]
    loaded = load_map(path)
    np.testing.assert_allclose(fitted.transform(X), by_hand)
    np.testing.assert_equal(vars(loaded), vars(fitted))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_map(X, Y, "orthogonl"), "Did you mean 'orthogonal'"),
        (lambda: fit_map(X, Y, components=2), 'needs method = "cca"'),
        (lambda: fit_map(X, Y, normalize="zscore"), '"none" or "l2"'),
        (lambda: fit_map(X, Y[:50]), "200 and 50 rows"),
        (lambda: fit_map(X, Y).transform(Y), "width 6"),
        (lambda: fit_map(X, Y).project(X, "x"), 'method = "cca"'),
        (lambda: load_map("missing.npz"), "missing.npz"),
        (lambda: np.save("x.npy", X) or load_map("x.npy"), "not a saved map"),
        (lambda: np.savez("x.npz", matrix=[{}]) or load_map("x.npz"), "x.npz"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, call, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        call()
