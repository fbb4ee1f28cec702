from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import embedgeom
from embedgeom.jobs.pairs import kernel_sums
from support.vectors import cells, rotated, unit, views

pytest_plugins = ["support.devices"]


def plain_hsic(first, second):
    centring = np.eye(len(first)) - 1 / len(first)
    return np.trace(first @ centring @ second @ centring)


def unbiased_hsic(first, second):
    n = len(first)
    first, second = (gram - np.diag(np.diag(gram)) for gram in (first, second))
    product = first @ second
    return (
        np.trace(product)
        + first.sum() * second.sum() / (n - 1) / (n - 2)
        - 2 * product.sum() / (n - 2)
    )


@pytest.mark.parametrize(("debiased", "hsic"), [(False, plain_hsic), (True, unbiased_hsic)])
@pytest.mark.parametrize("widths", [(5, 9), (7, 200)])
def test_it_equals_the_gram_matrices(debiased, hsic, widths):
    x, y = views(60, widths)
    a, b = (unit(each) @ unit(each).T for each in (x, y))
    expected = hsic(a, b) / np.sqrt(hsic(a, a) * hsic(b, b))
    assert embedgeom.cka(x, y, debiased=debiased, chunk_rows=17) == pytest.approx(expected)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e12, 0), (1e-200, 0), (1, 1e12)])
def test_five_numbers_in_three_blocks(scale, shift):
    spaces = {"a": scale * np.arange(1.0, 6) + shift, "b": np.array([1, 3, 2, 5, 4])}
    found = cells(spaces, "pairs", jobs=["cka"], normalize="none", settings={"chunk_rows": 2})
    assert found["cka"] == pytest.approx(0.64)
    assert found["cka_debiased"] == pytest.approx(0.6258, abs=1e-4)


def test_unrelated_wide_spaces_are_at_chance():
    x, y = np.random.default_rng(0).normal(size=(2, 40, 1024))
    found = cells({"a": x, "b": y}, "pairs", jobs=["cka", "matching"])
    assert found["cka"] > 0.9
    assert found["cka_debiased"] == pytest.approx(0, abs=0.1)
    assert found["eer"] == pytest.approx(0.5, abs=0.08)


def test_a_rotated_copy_is_alike():
    (x,) = views(50, [6])
    assert embedgeom.cka(x, rotated(x, 20)) == pytest.approx(1)


def test_a_constant_space_has_no_value_and_says_why():
    results = embedgeom.run({"a": np.ones((30, 3)), "b": views(30, [3])[0]}, jobs=["cka"])
    assert results.arrow("pairs")["cka"].to_pylist() == [None]
    assert results.table("notes").code.tolist() == ["no_spread"]


@pytest.mark.parametrize("scale", [1, 1e100])
@pytest.mark.parametrize("kinds", [("distance", "distance"), ("vectors", "distance")])
def test_a_matrix_gives_what_its_vectors_do(device, kinds, scale):
    x, y = map(unit, views(40, [5, 9]))
    a, b = x if kinds[0] == "vectors" else cdist(x, x), scale * cdist(y, y)
    for debiased in (False, True):
        found = embedgeom.cka(a, b, kind=kinds, debiased=debiased, chunk_rows=17, device=device)
        assert found == pytest.approx(embedgeom.cka(x, y, debiased=debiased))


def test_matrices_have_the_intervals_and_baselines_of_their_vectors():
    x, y = map(unit, views(40, [5, 9]))
    settings = {"uncertainty": {"intervals": ["cka_debiased"], "baselines": ["cka"]}}
    found, expected = (
        embedgeom.run(spaces, kind=kind, jobs=["uncertainty"], settings=settings).table(
            "uncertainty"
        )
        for kind, spaces in {
            "distance": {"x": cdist(x, x), "y": cdist(y, y)},
            "vectors": {"x": x, "y": y},
        }.items()
    )
    assert len(found) == 2
    pd.testing.assert_frame_equal(found, expected)


def by_grams(x, y):
    a, b = (each - each.mean(axis=0) for each in (x, y))
    a, b = a @ a.T, b @ b.T
    plain = np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)
    return plain, unbiased_hsic(a, b) / np.sqrt(unbiased_hsic(a, a) * unbiased_hsic(b, b))


@pytest.mark.parametrize("route", ["_sum_tiles", "_sum_pairs", "_sum_run"])
@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-12), ("float32", 1e-6)])
def test_every_route_through_many_pairs_gives_the_same(device, monkeypatch, route, dtype, error):
    used, function = [], getattr(kernel_sums, route)
    monkeypatch.setattr(kernel_sums, route, lambda *a: used.append(a) or function(*a))
    monkeypatch.setattr(kernel_sums, "_SINGLE_FLOPS", 0 if dtype == "float32" else np.inf)
    monkeypatch.setattr(kernel_sums, "_BLOCK_SPACES", 3)
    monkeypatch.setattr(kernel_sums, "_column_flops", lambda *_: 1e10 * (route == "_sum_tiles"))
    monkeypatch.setattr(kernel_sums, "shard_count", lambda *_: 40 if route == "_sum_run" else 1)
    monkeypatch.setattr("embedgeom.api.runner.write_report", lambda *_: None)
    spaces = dict(zip("abcde", (x + 100 for x in views(70, [3, 9, 50, 5, 200])), strict=True))
    options = {"normalize": "none", "settings": {"chunk_rows": 30}, "device": device}
    found = embedgeom.run(spaces, jobs=["cka"], **options).table("pairs")
    expected = [by_grams(x, y) for x, y in combinations(spaces.values(), 2)]
    np.testing.assert_allclose(found[["cka", "cka_debiased"]], expected, atol=error, rtol=0)
    # A space's own sums take the last two routes in any case.
    assert any(a[1] is not a[2] if route == "_sum_run" else len(a[2]) > 1 for a in used)


@pytest.mark.parametrize("shape", ["noise", "far", "one-hot", "outlier", "equidistant"])
@pytest.mark.parametrize(("n", "width"), [(900, 150), (260, 280)])
def test_float32_products_stay_within_their_bound(shape, n, width):
    x, y = np.random.default_rng(0).normal(size=(2, n, width))
    x = {
        "noise": x,
        "far": 1e9 + x,
        "one-hot": np.eye(width)[np.arange(n) % 3],
        "outlier": x * np.r_[1e3, np.ones(n - 1)][:, None],
        "equidistant": np.eye(n, width) + 1e-4 * x,
    }[shape]
    y += x - x.mean(axis=0)
    found = [embedgeom.cka(x, y, debiased=each, normalize="none") for each in (False, True)]
    assert found == pytest.approx(by_grams(x, y), abs=1e-5)
