"""The default method, on noisy shapes whose curvature is known."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import embedgeom
from support import manifolds
from support.manifolds import placed, spheres
from support.vectors import ignore_notes, rotated

pytest_plugins = ["support.devices"]
pytestmark = ignore_notes
curvature = partial(embedgeom.curvature, normalize="none", anchors=60)


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize(
    ("make", "noise"),
    [
        pytest.param(manifolds.cube, 0.1, id="cube"),
        pytest.param(partial(spheres, dimensions=[2]), 0.1, id="2-sphere"),
        pytest.param(partial(spheres, dimensions=[4], radius=3), 0.3, id="wide 4-sphere"),
        pytest.param(partial(spheres, dimensions=[10]), 0.3, id="10-sphere"),
        pytest.param(partial(manifolds.cylinder, m=4), 0.2, id="5-cylinder"),
        pytest.param(partial(spheres, dimensions=[20]), 0, id="20-sphere"),
        pytest.param(partial(spheres, dimensions=[1, 1]), 0.1, id="flat torus"),
        pytest.param(manifolds.cylinder, 0.1, id="cylinder"),
        pytest.param(manifolds.flat_clusters, 0.1, id="flat clusters"),
    ],
)
def test_noise_is_not_read_as_curvature(make, noise):
    shape = make(rng(), 2000)
    found = curvature(placed(shape.rows, 32, noise))
    assert found.curvature_m == shape.m
    assert found.mean_curvature == pytest.approx(shape.mean, abs=0.04)
    assert found.scalar_curvature == pytest.approx(shape.scalar, rel=0.1, abs=0.05)


def test_each_point_has_the_sign_and_size_of_its_curvature():
    shape = manifolds.torus(rng(), 600)
    found = curvature(shape.rows, anchors="all").points.scalar_curvature
    assert np.corrcoef(found, shape.scalar)[0, 1] > 0.95
    assert np.mean(np.sign(found) == np.sign(shape.scalar)) > 0.9


def test_a_thick_torus_shows_where_it_bends_but_not_how_much():
    shape = manifolds.torus(rng(), 5000)
    rows = shape.rows + 0.2 * rng(1).normal(size=shape.rows.shape)
    with pytest.warns(embedgeom.MeasureWarning, match="as thick as the bend is deep"):
        found = curvature(rows, anchors=1000)
    assert np.isnan(found.mean_curvature)
    assert np.corrcoef(found.points.scalar_curvature, shape.scalar)[0, 1] > 0.65


def test_a_bend_that_noise_flattens_is_null_even_where_the_tangent_is_clear():
    tube = manifolds.cylinder(rng(), 2000).rows
    thin, thick = (
        curvature(tube + noise * rng(1).normal(size=tube.shape)) for noise in (0.1, 0.25)
    )
    assert thin.mean_curvature == pytest.approx(0.5, rel=0.07)
    assert thick.curvature_m == 2
    assert np.isnan(thick.mean_curvature)
    assert thick.points.mean_curvature.notna().all()


def test_unit_rows_report_their_bend_beyond_the_sphere():
    """A 2-sphere of radius 0.6, on the unit 3-sphere."""
    rows = np.column_stack([spheres(rng(), 1500, [2], 0.6).rows, np.full(1500, 0.8)])
    found = curvature(placed(rows, 16, 0.03), normalize="l2")
    assert found.mean_curvature == pytest.approx(1 / 0.6, rel=0.02)
    assert found.excess_curvature == pytest.approx(0.8 / 0.6, rel=0.03)
    assert found.scalar_curvature == pytest.approx(2 / 0.6**2, rel=0.04)
    assert found.log10_gauss_curvature == pytest.approx(np.log10(1 / 0.6**2), abs=0.03)


def test_the_standard_error_is_the_spread_over_fresh_samples():
    samples = (placed(spheres(rng(seed), 400, [2]).rows, 8, 0.15, seed) for seed in range(25))
    found = [curvature(rows, anchors=100, k=50, m=2) for rows in samples]
    spread = np.std([each.mean_curvature for each in found], ddof=1)
    assert 0.6 < np.mean([each.mean_curvature_se for each in found]) / spread < 1.7


def test_crowds_of_one_label_are_not_read_as_curvature():
    labels = np.arange(2400) // 8
    rows = placed(manifolds.cube(rng(), 300, 3).rows, 32, 0.2)[labels]
    rows += 0.01 * rng(1).normal(size=rows.shape)
    with pytest.warns(embedgeom.MeasureWarning, match="one of each: 300 rows"):
        found = curvature(rows, labels=labels)
    assert found.curvature_m == 3
    assert found.mean_curvature < 0.04 < curvature(rows, m=3).mean_curvature
    scattered = curvature(rows, labels=rng().permutation(labels), m=3)
    assert scattered.mean_curvature == curvature(rows, m=3).mean_curvature


def test_faces_hardly_bend_beyond_their_sphere(data):
    folder = data / "lfw_facenet"
    found = embedgeom.curvature(folder / "embeddings.npy", items=folder / "labels.csv", anchors=100)
    assert 1 <= found.mean_curvature < 1.03


@pytest.mark.parametrize(
    ("rows", "column", "code"),
    [
        (rng().normal(size=(12, 4)), "mean_curvature", "too_few_rows"),
        (rng().normal(size=(21, 40)), "mean_curvature", "too_noisy"),
        (rng().normal(size=(600, 25)), "mean_curvature", "no_tangent"),
        (np.outer(rng().normal(size=200), [1, 2, 3]), "log10_gauss_curvature", "flat_direction"),
    ],
)
def test_what_cannot_be_told_is_null_with_the_reason(rows, column, code):
    results = embedgeom.run({"x": rows}, jobs=["curvature"], normalize="none")
    assert results.table("spaces")[column].isna().all()
    assert results.table("points")[column].isna().all()
    assert code in set(results.table("notes").query("job == 'curvature'").code)


@pytest.mark.parametrize("setting", [{"ridge": 1e-6}, {"tangent": "centered"}, {"form": "shape"}])
def test_a_setting_of_the_pointwise_method_selects_it(setting):
    rows = placed(spheres(rng(), 100, [2]).rows, 5, 0.1)
    assert curvature(rows, **setting).values == curvature(rows, method="pointwise").values


@pytest.fixture(scope="module")
def sheet():
    rows = placed(manifolds.ellipsoid(rng(), 500).rows, 6, 0.05)
    rows[-20:] = rows[:20]
    found = curvature(rows)
    assert np.isfinite(list(found.values.values())).all()
    return rows, found


def assert_same(found, expected, order=slice(None)):
    assert found.values == pytest.approx(expected.values, rel=1e-6, nan_ok=True)
    ours, theirs = (each.points.drop(columns="item") for each in (found, expected))
    pd.testing.assert_frame_equal(ours, theirs.iloc[order].reset_index(drop=True), rtol=1e-6)


def test_devices_and_chunks_change_nothing(sheet, device):
    assert_same(curvature(sheet[0], chunk_rows=23, device=device), sheet[1])


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (placed(spheres(rng(), 400, [6]).rows, 9, 0.1), {}),
        (rng().normal(size=(400, 60)) / np.arange(1, 61) ** 0.2, {"normalize": "l2"}),
        (
            rng().normal(size=(150, 9)).repeat(3, 0) + 0.1 * rng(1).normal(size=(450, 9)),
            {"normalize": "l2", "labels": np.arange(450) // 3, "m": 3, "anchors": "all"},
        ),
    ],
    ids=["quadric", "no gap", "crowds"],
)
def test_every_kind_of_fit_agrees_on_both_devices(gpu, rows, options):
    expected = curvature(rows, **options)
    assert np.isfinite(expected.mean_curvature)
    assert_same(curvature(rows, **options, device="gpu", chunk_rows=170), expected)


def test_the_order_of_rows_changes_nothing_even_without_ids(sheet):
    order = rng().permutation(len(sheet[0]))
    assert_same(curvature(sheet[0][order]), sheet[1], order)


def test_turning_and_moving_change_nothing(sheet):
    assert_same(curvature(rotated(sheet[0], 40) + 100), sheet[1])


@pytest.mark.parametrize("factor", [1e-100, 3, 1e100])
def test_scale_changes_only_the_units(sheet, factor):
    found, expected = curvature(factor * sheet[0]), sheet[1]
    assert found.mean_curvature * factor == pytest.approx(expected.mean_curvature)
    assert found.mean_curvature_se * factor == pytest.approx(expected.mean_curvature_se)
    assert found.scalar_curvature * factor**2 == pytest.approx(expected.scalar_curvature)
    assert found.curvature_radius / factor == pytest.approx(expected.curvature_radius)
