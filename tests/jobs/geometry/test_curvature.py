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


@pytest.fixture(scope="module")
def sheet():
    rows = placed(manifolds.ellipsoid(rng(), 500).rows, 6, 0.05)
    rows[-20:] = rows[:20]
    found = curvature(rows)
    assert np.isfinite(list(found.values.values())).all()
    return rows, found


def assert_same(found, expected, order=slice(None)):
    assert found.values == pytest.approx(expected.values, rel=1e-6)
    ours, theirs = (each.points.drop(columns="item") for each in (found, expected))
    pd.testing.assert_frame_equal(ours, theirs.iloc[order].reset_index(drop=True), rtol=1e-6)


def test_devices_and_chunks_change_nothing(sheet, device):
    assert_same(curvature(sheet[0], chunk_rows=23, device=device), sheet[1])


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
