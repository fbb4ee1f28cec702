import numpy as np
import pytest
from scipy.sparse import load_npz
from scipy.spatial.distance import cdist, pdist
from scipy.stats import entropy, skew
from sklearn.neighbors import LocalOutlierFactor

from embedgeom import MeasureWarning, health
from support.vectors import brute_force, clustered, rotated, unit

pytest_plugins = ["support.devices"]


def plain(x, k):
    variances = np.linalg.eigvalsh(np.cov(x.T))
    return {
        "effective_rank": np.exp(entropy(np.linalg.svd(x, compute_uv=False))),
        "participation_ratio": variances.sum() ** 2 / (variances**2).sum(),
        "mean_cosine": 1 - pdist(x, "cosine").mean(),
        "hub_skewness": skew(np.bincount(brute_force(x, k)[1].ravel(), minlength=len(x))),
    }


@pytest.mark.parametrize("width", [12, 300], ids=["tall", "wide"])
def test_it_equals_the_definitions_and_scikit_learn(device, width):
    x = clustered(20, 10, width)[0] + 0.3
    found = health(x, k=7, normalize="none", chunk_rows=37, device=device)
    assert found.values == pytest.approx(plain(x, 7), rel=1e-9)
    expected = -LocalOutlierFactor(7).fit(x).negative_outlier_factor_
    np.testing.assert_allclose(found.points.outlier, expected, rtol=1e-8)


def test_known_values_of_faces(data):
    found = health(data / "lfw_facenet/embeddings.npy")
    expected = [61.635, 44.239, 0.033474, 0.60339]
    assert list(found.values.values()) == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize(("k", "expected"), [(5, 4.2221317), (10, 3.9770709)])
def test_the_published_hubness_of_dexter(data, k, expected):
    texts = load_npz(data / "dexter/vectors.npz").toarray()
    assert health(texts, k=k).hub_skewness == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_scale_and_rotation_change_nothing(scale):
    x = clustered(10, 10, 6)[0]
    found, expected = (health(each, normalize="none") for each in (scale * rotated(x, 40), x))
    assert found.values == pytest.approx(expected.values, rel=1e-9)
    np.testing.assert_allclose(found.points.outlier, expected.points.outlier, rtol=1e-9)


def test_a_nearly_collapsed_space_keeps_the_shape_of_what_is_left():
    x = clustered(10, 10, 6)[0]
    found = health(1 + 1e-9 * x, normalize="none")
    assert [found.effective_rank, found.mean_cosine] == pytest.approx([1, 1], abs=1e-6)
    assert found.participation_ratio == pytest.approx(plain(x, 10)["participation_ratio"], 1e-5)


@pytest.mark.parametrize("width", [5, 80])
def test_one_point_is_measured_and_not_skipped(width):
    with pytest.warns(MeasureWarning, match="same point"):
        found = health(np.tile(np.arange(1.0, width + 1), (40, 1)))
    assert [found.effective_rank, found.mean_cosine] == pytest.approx([1, 1], abs=1e-12)
    assert np.isnan(found.participation_ratio)
    assert (found.points.outlier == 1).all()


def test_a_row_of_zeros_has_cosine_zero():
    assert health([[1, 0], [2, 0], [0, 0]], k=1, normalize="none").mean_cosine == pytest.approx(
        1 / 3
    )


def test_a_crowd_of_copies_makes_no_outliers_of_its_neighbours():
    x = np.random.default_rng(0).normal(size=(300, 3))
    x[:50], x[-1] = 1e-9 * x[:50], 12
    outlier = health(x, normalize="none").points.outlier
    assert outlier.idxmax() == 299
    assert outlier[:-1].max() < 4


def test_a_matrix_has_hubs_and_outliers():
    x = unit(clustered(10, 10, 6)[0])
    found, expected = health(cdist(x, x), kind="distance"), health(x)
    assert found.values == pytest.approx({"hub_skewness": expected.hub_skewness})
    np.testing.assert_allclose(found.points.outlier, expected.points.outlier)
