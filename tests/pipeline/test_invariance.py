"""What must change no result: chunks, workers, the order of rows, rotation, scale and dtype."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import embedgeom
from support.vectors import rotated, unit, views

JOBS = ["curvature", "compactness", "spectrum", "cka", "gw", "matching", "mutual_knn", "procrustes"]
JOBS += ["verification", "retrieval"]
KEYS = {"spaces": [], "pairs": [], "points": ["space", "item"], "spectra": [], "dimensions": []}
N = 60
ITEMS = pd.DataFrame({"item": [f"i{row}" for row in range(N)], "label": np.arange(N) % 20})


def smooth():
    return views(N, [6, 9])


def with_copies():
    x, y = smooth()
    x[40:] = x[:4].repeat(5, axis=0)
    y[50:] = y[7] + 1e-9 * np.random.default_rng(0).normal(size=(10, 9))
    return [x, y]


def with_ties():
    return [np.round(each) for each in smooth()]


def measured(arrays, items=(ITEMS, ITEMS), jobs=JOBS, workers=None, kind=None, **study):
    spaces = [
        {"name": name, "source": rows, "items": about, "kind": kind}
        for name, rows, about in zip("ab", arrays, items, strict=True)
    ]
    # These rows are too few for the default curvature, whose own tests try the same changes.
    study = {"gw": {"epsilon": 0.05}, "curvature": {"method": "pointwise"}} | study
    study = embedgeom.Study(space=spaces, jobs=jobs, **study)
    results = embedgeom.run(study, workers=workers)
    assert not results.failed
    return {
        name: results.table(name).sort_values(keys, ignore_index=True)
        for name, keys in KEYS.items()
    }


def assert_same(found, expected, ignoring=()):
    for name in KEYS:
        ours, theirs = (
            each[name].drop(columns=[*ignoring], errors="ignore") for each in (found, expected)
        )
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-5, atol=1e-7, obj=name)


@pytest.fixture(scope="module", params=[smooth, with_copies, with_ties])
def case(request):
    arrays = request.param()
    expected = measured(arrays, normalize="none")
    assert expected["pairs"][["cka", "gw", "eer", "spectral", "mutual_knn"]].notna().all(axis=None)
    assert expected["spaces"][["id_mle", "mean_curvature", "intra"]].notna().all(axis=None)
    return arrays, expected


@settings(max_examples=3)
@given(chunk_rows=st.integers(9, N), seed=st.integers(0, 2**16))
def test_chunks_and_the_order_of_rows(case, chunk_rows, seed):
    arrays, expected = case
    orders = [np.random.default_rng([seed, side]).permutation(N) for side in (0, 1)]
    shuffled = [rows[order] for rows, order in zip(arrays, orders, strict=True)]
    items = [ITEMS.iloc[order].reset_index(drop=True) for order in orders]
    assert_same(measured(shuffled, items, normalize="none", chunk_rows=chunk_rows), expected)


@pytest.mark.parametrize(("normalize", "match"), [("zscore", "item"), ("l2", "label")])
def test_chunks_while_preparing_and_averaging(normalize, match):
    whole, chunked = (
        measured(smooth(), normalize=normalize, match=match, chunk_rows=rows) for rows in (None, 7)
    )
    assert_same(chunked, whole)


def test_worker_processes():
    assert_same(measured(with_copies(), workers=2, chunk_rows=31), measured(with_copies()))


@pytest.mark.parametrize("make", [smooth, with_copies])
@pytest.mark.parametrize("normalize", ["l2", "none"])
def test_rotation_into_more_columns(make, normalize):
    turned = [rotated(rows, width) for rows, width in zip(make(), (6, 100), strict=True)]
    assert_same(
        measured(turned, normalize=normalize), measured(make(), normalize=normalize), ["width"]
    )


@pytest.mark.parametrize("power", [-800, 800])
def test_scale_changes_only_the_units(case, power):
    arrays, expected = case
    found = measured([np.ldexp(rows, power) for rows in arrays], normalize="none")
    assert_same(
        found, expected, ["mean_curvature", "log10_gauss_curvature", "verification_threshold"]
    )
    thresholds = (each["spaces"].verification_threshold for each in (found, expected))
    np.testing.assert_allclose(np.ldexp(next(thresholds), -power), next(thresholds))
    np.testing.assert_allclose(
        np.ldexp(found["spaces"].mean_curvature, power), expected["spaces"].mean_curvature
    )


@pytest.mark.parametrize(
    ("dtype", "normalize"), [("int8", "l2"), ("float16", "none"), ("uint64", "zscore")]
)
def test_integers_and_float16_equal_their_float64_copy(dtype, normalize):
    arrays = [np.abs(10 * rows).astype(dtype) for rows in smooth()]
    copies = [rows.astype(float) for rows in arrays]
    assert_same(measured(arrays, normalize=normalize), measured(copies, normalize=normalize))


@pytest.mark.parametrize("make", [smooth, with_copies])
def test_a_distance_matrix_gives_what_needs_no_vectors(make):
    found = measured([cdist(unit(x), unit(x)) for x in make()], kind="distance", chunk_rows=25)
    jobs = ["dimension", "spectrum", "cka", "gw", "mutual_knn", "verification", "retrieval"]
    expected = measured(make(), jobs=jobs, gw={"epsilon": 0.05, "cost": "own"})
    assert_same(found, expected, ["width", "id_pca", "id_labels"])
