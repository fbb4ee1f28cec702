"""Wide rows are fitted from their inner products, which must give what their offsets do."""

import numpy as np
import pytest

import embedgeom
from embedgeom.jobs.geometry.anchors import Anchors

pytestmark = pytest.mark.filterwarnings("ignore::embedgeom.MeasureWarning")


def bent_cloud(decay):
    """A cap of a sphere of radius 3, with no gap in its spectrum."""
    x = np.random.default_rng(0).normal(size=(450, 230)) * np.arange(1, 231) ** -decay
    x[:, -1] = (x[:, :6] ** 2).sum(axis=1)
    return 3 * x / np.linalg.norm(x, axis=1, keepdims=True)


@pytest.mark.parametrize(("normalize", "decay"), [("l2", 0.3), ("l2", 0.7), ("none", 0.7)])
def test_products_give_what_offsets_do(normalize, decay, monkeypatch):
    x, original, routes = bent_cloud(decay), Anchors.products, []

    def spy(*arguments):
        routes.append(original(*arguments))
        return routes[-1]

    monkeypatch.setattr(Anchors, "products", spy)
    found = embedgeom.curvature(x, normalize=normalize, anchors=30)
    assert routes
    assert None not in routes
    monkeypatch.setattr(Anchors, "products", lambda *_: None)
    expected = embedgeom.curvature(x, normalize=normalize, anchors=30)
    assert expected.excess_curvature > 0
    assert found.values == pytest.approx(expected.values, rel=1e-8, nan_ok=True)
    np.testing.assert_allclose(found.points.mean_curvature, expected.points.mean_curvature, 1e-8)


def test_a_nearly_collapsed_space_keeps_its_digits():
    x = bent_cloud(0.7)
    x = (x - x.mean(axis=0)) * 1e-7 + np.eye(230)[50]
    turned = x @ np.linalg.qr(np.random.default_rng(1).normal(size=(230, 230)))[0]
    one, two = (embedgeom.curvature(each, anchors=30) for each in (x, turned))
    assert one.curvature_fit == pytest.approx(two.curvature_fit, rel=1e-5)
