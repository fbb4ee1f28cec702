from functools import partial

import numpy as np
import pytest

import embedgeom
from support.vectors import clustered, curvatures, ignore_notes, rotated, sphere, unit

pytestmark = ignore_notes
pointwise = partial(embedgeom.curvature, method="pointwise")


@pytest.mark.parametrize("tangent", ["centered", "point"])
@pytest.mark.parametrize("form", ["shape", "paper"])
@pytest.mark.parametrize(("k", "m", "width"), [(30, 3, 8), (20, 9, 40)])
def test_each_point_equals_its_own_svd(tangent, form, k, m, width):
    rows = clustered(12, 10, width)[0]
    found = pointwise(rows, k=k, m=m, tangent=tangent, form=form)
    expected = curvatures(unit(rows), k, m, tangent, form)
    points = found.points[["mean_curvature", "log10_gauss_curvature"]]
    np.testing.assert_allclose(points, expected, rtol=1e-4, atol=1e-4)
    assert found.mean_curvature == pytest.approx(np.median(expected[:, 0]), rel=1e-4)
    assert found.curvature_determined == (m == 3)


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize("radius", [1e-3, 1e3])
def test_a_sphere_curves_by_one_over_its_radius(dimension, radius):
    found = pointwise(radius * rotated(sphere(4000, dimension), 32), normalize="none")
    assert found.curvature_m == dimension
    assert found.mean_curvature == pytest.approx(1 / radius, rel=0.03)
    assert found.curvature_fit > 0.9


@pytest.mark.parametrize(("tangent", "expected"), [("centered", 0.92), ("point", 0.01)])
def test_a_20_sphere_is_curved_unless_the_tangent_is_the_papers(tangent, expected):
    found = pointwise(sphere(20_000, 20), m=20, tangent=tangent)
    assert found.mean_curvature == pytest.approx(expected, abs=0.01)
    assert not found.curvature_determined


def test_a_cylinder_curves_by_half():
    angle, height = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, 4000))
    rows = rotated(np.column_stack([np.cos(angle), np.sin(angle), height]), 8)
    assert pointwise(rows, normalize="none").mean_curvature == pytest.approx(0.5, abs=0.01)


def test_a_plane_is_flat():
    rows = 5 + rotated(np.random.default_rng(0).uniform(size=(1000, 2)), 8)
    assert pointwise(rows, normalize="none").mean_curvature == pytest.approx(0, abs=1e-6)


def test_doubtful_fits_get_notes():
    noise = np.random.default_rng(0).normal(size=(200, 40))
    settings = {"curvature.method": "pointwise"}
    notes = embedgeom.run({"noise": noise}, jobs=["curvature"], settings=settings).table("notes")
    assert {"underdetermined", "not_local"} <= set(notes.code)


def test_a_tangent_as_wide_as_the_space_is_refused():
    with pytest.raises(embedgeom.InputError, match=r"curvature\.m = 3 .* Lower it to 2"):
        pointwise(sphere(100, 2), m=3)
