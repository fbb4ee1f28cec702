import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import hmean

import embedgeom
from support.manifolds import cube, placed, spheres
from support.vectors import brute_force, cells, clustered, ignore_notes, mle, rotated, unit

pytestmark = ignore_notes


@pytest.mark.parametrize(
    ("average", "combine"), [("mean", np.mean), ("median", np.median), ("harmonic", hmean)]
)
def test_the_estimates_follow_their_equations(average, combine):
    rows = clustered(30, 10, 8)[0]
    found = embedgeom.dimension(rows, k=15, average=average)
    nearest, second = brute_force(unit(rows), 2)[0].T
    assert found.id_twonn == pytest.approx(len(rows) / np.log(second / nearest).sum())
    assert found.id_mle == pytest.approx(combine(mle(unit(rows), 15)))
    np.testing.assert_allclose(found.points.id_mle, mle(unit(rows), 15))
    by_k = {k: combine(mle(unit(rows), k)) for k in (10, 15, 20, 50)}
    assert dict(found.dimensions.to_numpy()) == pytest.approx(by_k)


@pytest.mark.parametrize("gap", [0, 1e-16, 1e-9])
def test_a_repeated_row_counts_once(gap):
    found = cells({"x": np.array([0, gap, 1, 3, 7])}, jobs=["dimension"], normalize="none")
    assert found["n_duplicates"] == 1
    assert found["id_twonn"] == pytest.approx(1.5369, abs=1e-4)


def test_one_row_repeated_500_times_changes_nothing():
    clean = np.random.default_rng(0).normal(size=(501, 6))
    rows = np.vstack([clean, np.tile(clean[7], (499, 1))])
    results = embedgeom.run({"x": rows, "clean": clean}, jobs=["curvature"], settings={"pairs": []})
    repeated, expected = results.arrow("spaces").to_pylist()
    assert repeated["n_duplicates"] == 499
    for name in ("id_mle", "id_twonn", "id_pca", "mean_curvature", "scalar_curvature"):
        assert np.isfinite(repeated[name])
        assert repeated[name] == pytest.approx(expected[name])
    points = results.table("points").query("space == 'x'")
    copies = points[points.item.astype(int).isin([7, *range(501, 1000)])]
    assert len(copies) == 500
    assert copies.id_mle.nunique(dropna=False) == copies.mean_curvature.nunique(dropna=False) == 1
    spectra = [embedgeom.spectrum(each).spectra.eigenvalue for each in (rows, clean)]
    np.testing.assert_allclose(*spectra, rtol=1e-6)


def test_float16_copies_of_real_embeddings_leave_the_dimension(data):
    clean = np.load(data / "lfw_facenet/embeddings.npy").astype(np.float32)[:1500]
    clean *= np.random.default_rng(0).uniform(0.9, 1.1, (len(clean), 1)).astype(np.float32)
    copies = clean[::20].astype(np.float16)
    assert not (copies == clean[::20]).all(axis=1).any()
    found, expected = embedgeom.dimension(np.vstack([clean, copies])), embedgeom.dimension(clean)
    assert found.values == pytest.approx(expected.values, nan_ok=True)


def test_near_copies_in_zernike_moments(data):
    found = cells({"zer": data / "mfeat/zer.npy"}, jobs=["dimension"], normalize="zscore")
    assert found["n_duplicates"] == 112
    assert found["id_twonn"] == pytest.approx(8.451, abs=1e-3)


def test_equal_distances_give_no_estimate_rather_than_a_huge_one():
    spaces, settings = {"simplex": rotated(np.eye(30), 40)}, {"curvature.method": "pointwise"}
    results = embedgeom.run(spaces, jobs=["curvature"], settings=settings)
    (found,) = results.arrow("spaces").to_pylist()
    assert found["id_mle"] is found["id_twonn"] is found["mean_curvature"] is None
    assert {"no_estimate", "no_dimension"} <= set(results.table("notes").code)


def test_labels_of_about_k_rows_get_a_note():
    with pytest.warns(embedgeom.MeasureWarning, match="depends on k"):
        embedgeom.dimension(clustered(20, 15, 40, spread=0.1)[0])


@pytest.mark.parametrize("estimate", ["mle", "twonn"])
def test_mismatch_compares_whole_spaces_that_share_no_rows(estimate):
    x, y = clustered(20, 5, 3)[0], clustered(30, 5, 12)[0]
    a, b = (embedgeom.dimension(each).values[f"id_{estimate}"] for each in (x, y))
    assert embedgeom.id_mismatch(x, y, mismatch=estimate) == pytest.approx(abs(a - b))


def test_scales_equal_dadapy_s(data):
    found = embedgeom.dimension(data / "dadapy_cases/two_gaussians.npy", normalize="none").scales
    expected = {
        "k": [1, 2, 4, 8, 16, 32],
        "id_gride": [2.000755, 2.032137, 1.911833, 2.000557, 1.674724, 0.720821],
        "id_gride_se": [0.200076, 0.146643, 0.097668, 0.072239, 0.042758, 0.013014],
        "radius": [0.394766, 0.567405, 0.801395, 1.134574, 1.647769, 3.572639],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-6)


@pytest.mark.parametrize("m", [2, 3])
def test_the_edge_of_a_solid_is_not_a_lower_dimension(m):
    for seed in range(5):
        rows = cube(np.random.default_rng(seed), 200, m).rows
        assert embedgeom.dimension(rows, normalize="none").id_pca == m


def test_the_findings_say_why_the_estimates_disagree():
    rng, labels = np.random.default_rng(0), np.arange(1500) // 10
    noisy = placed(spheres(rng, 1500, [2]).rows, 64, 0.2)
    crowded = placed(cube(rng, 150, 8).rows, 64)[labels] + 0.002 * rng.normal(size=(1500, 64))
    items = pd.DataFrame({"label": labels})
    spaces = {"noisy": noisy, "crowded": crowded}
    results = embedgeom.run(spaces, items=items, jobs=["dimension"], normalize="none")
    assert results.table("spaces").set_index("space").id_pca.to_dict() == {"noisy": 2, "crowded": 8}
    noise, crowds = results.findings[0].split("The estimates of dimension disagree")[1:]
    assert re.search(r"for noisy .* id_pca 2\).* noise", noise)
    assert re.search(r"for crowded .* crowd by label", crowds)


@pytest.mark.parametrize("seed", [0, 2])
def test_the_line_between_two_clusters_is_not_a_tangent(seed):
    centres = 3 * np.random.default_rng(seed + 9).normal(size=(4, 3))
    rows = np.random.default_rng(seed).normal(size=(2000, 3)) + centres.repeat(500, axis=0)
    assert embedgeom.dimension(rows, normalize="none").id_pca == 3
