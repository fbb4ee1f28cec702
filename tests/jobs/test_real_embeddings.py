"""Values that independent implementations gave on public data."""

import numpy as np
import pandas as pd
import pytest

import embedgeom
from embedgeom.demo import demo_study
from support.vectors import cells


def test_facenet_on_lfw(data):
    folder = data / "lfw_facenet"
    found = cells(
        {"facenet": folder / "embeddings.npy"},
        items=folder / "labels.csv",
        jobs=["curvature", "compactness", "spectrum"],
        settings={"curvature.method": "pointwise"},
    )
    assert (found["id_mle"], found["id_twonn"]) == pytest.approx((5.4512, 10.1236), abs=1e-4)
    assert found["id_labels"] == pytest.approx(19.14, abs=0.005)
    assert found["compactness_gap"] == pytest.approx(0.85283, abs=1e-5)
    assert found["spectral_gap"] == pytest.approx(0.48188, abs=1e-5)
    assert found["mean_curvature"] == pytest.approx(2.326, abs=1e-3)
    assert found["log10_gauss_curvature"] == pytest.approx(1.553, abs=1e-3)


def test_the_demo_ships_the_original_digits(data):
    spaces = demo_study("unused").space
    assert {space.name for space in spaces} == {path.stem for path in data.glob("mfeat/*.npy")}
    labels = pd.read_csv(data / "mfeat/labels.csv", dtype=str)
    for space in spaces:
        np.testing.assert_array_equal(
            space.source, np.load(data / f"mfeat/{space.name}.npy"), strict=True
        )
        pd.testing.assert_frame_equal(space.items[0], labels)


def test_cka_predicts_eer_between_views_of_digits(tmp_path):
    results = embedgeom.run(demo_study(str(tmp_path)), jobs=["cka", "matching", "correlate"])
    pairs = results.table("pairs").set_index(["space_a", "space_b"])
    assert set(pairs.matched_on) == {"item"}
    assert pairs.cka["fac", "pix"] == pytest.approx(0.8689, abs=1e-4)
    assert pairs.eer["fac", "pix"] == pytest.approx(0.020, abs=0.003)
    assert pairs.cka["fou", "kar"] == pytest.approx(0.2050, abs=1e-4)
    assert pairs.eer["fou", "kar"] == pytest.approx(0.29, abs=0.015)
    cka = results.table("correlations").set_index("predictor").loc["cka"]
    assert cka.n == 15
    assert cka.rho == pytest.approx(-0.7, abs=0.06)
