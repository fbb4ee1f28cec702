import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes, polar
from scipy.spatial.distance import cdist

import embedgeom
from embedgeom import MeasureWarning, compatibility
from embedgeom.jobs.kernels.stats.splits import folds
from support.vectors import clustered, ignore_notes, rotated, unit, views

pytest_plugins = ["support.devices"]


def looked_up(old, new):
    found = cdist(new, old).argmin(axis=1) == np.arange(len(old))
    return [(unit(old) * unit(new)).sum(axis=1).mean(), found.mean()]


def held_out_map(old, new):
    mapped, own = np.empty(old.shape), folds(np.arange(len(old)), np.arange(len(old)), 5, 0)
    fit = orthogonal_procrustes if old.shape == new.shape else np.linalg.lstsq
    for fold in range(5):
        mapped[own == fold] = new[own == fold] @ fit(new[own != fold], old[own != fold])[0]
    return mapped


@ignore_notes
@pytest.mark.parametrize("widths", [(9, 9), (9, 14), (14, 9), (170, 190), (9, 190)])
def test_it_equals_a_plain_cross_validation(device, widths):
    old, new = views(160, widths)
    new = old + 0.3 * new if widths[0] == widths[1] else 40 * new
    found = compatibility(old, new, normalize="none", chunk_rows=50, device=device)
    expected = looked_up(old, held_out_map(old, new))
    assert [found.mapped_cosine, found.mapped_rank1] == pytest.approx(expected, 1e-8)
    assert found.mapped_rank1 > 0.1
    if widths[0] == widths[1]:
        assert [found.same_item_cosine, found.cross_rank1] == pytest.approx(looked_up(old, new))
    else:
        assert np.isnan(found.cross_rank1)


@pytest.mark.parametrize("scale", [1e-150, 1, 1e150])
def test_a_rotated_copy_needs_the_map(scale):
    old = scale * clustered(30, 10, 16)[0]
    found = compatibility(old, rotated(old), normalize="none")
    assert found.cross_rank1 < 0.03
    assert [found.mapped_cosine, found.mapped_rank1] == pytest.approx([1, 1], abs=1e-12)


def test_a_rotation_is_found_in_a_space_wider_than_tall():
    old = rotated(clustered(10, 10, 6)[0], 150)
    with pytest.warns(MeasureWarning, match="80 units of width 150"):
        found = compatibility(old, rotated(old, seed=1))
    assert [found.mapped_cosine, found.mapped_rank1] == pytest.approx([1, 1], abs=1e-12)


def test_a_copy_of_its_own_vector_counts_as_its_own():
    old = clustered(20, 10, 8)[0].repeat(2, axis=0)
    jitter = 1e-7 * np.random.default_rng(1).normal(size=(2, *old.shape))
    found = compatibility(*(old + jitter))
    assert [found.cross_rank1, found.mapped_rank1] == [1, 1]


@ignore_notes
@pytest.mark.parametrize("spread", [0, 0.1], ids=["copies", "labels"])
def test_unrelated_spaces_are_not_mapped_from_memory(spread):
    (old, people), (new, _) = (clustered(40, 5, w, seed=w, spread=spread) for w in (64, 60))
    options = {"labels": people, "match": "row"} if spread else {}
    assert compatibility(old, new, **options).mapped_cosine < 0.2


def test_a_collapsed_model_finds_one_item():
    old = clustered(20, 10, 8)[0]
    assert compatibility(old, np.ones(old.shape)).cross_rank1 == 1 / 200


def test_a_sample_of_queries_is_looked_up_among_all_units():
    old, other = map(unit, views(900, (6, 6)))
    new = unit(old + 0.25 * other)
    whole, sampled = (compatibility(old, new, max_queries=n, chunk_rows=200) for n in (900, 300))
    assert sampled.n_looked_up == 300
    assert sampled.same_item_cosine == whole.same_item_cosine
    assert 0.3 < whole.cross_rank1 < 0.9
    for name in ("cross_rank1", "mapped_rank1"):
        assert sampled.values[name] == pytest.approx(whole.values[name], abs=0.06)


def test_a_stored_lookup_serves_a_smaller_sample(tmp_path):
    spaces = dict(zip("ab", views(300, (6, 7)), strict=True))
    found = [
        embedgeom.run(
            spaces, jobs=["compatibility"], out=tmp_path, settings={"compatibility.max_queries": n}
        ).table("pairs")
        for n in (300, 100)
    ]
    with pytest.warns(MeasureWarning, match="widths differ"):
        expected = compatibility(*spaces.values(), max_queries=100).mapped_rank1
    assert found[1].mapped_rank1[0] == expected != found[0].mapped_rank1[0]


@ignore_notes
@pytest.mark.parametrize("width", [60, 150])
def test_a_map_that_the_units_leave_open_is_the_nearest_to_the_identity(device, width):
    old, noise = np.random.default_rng(0).normal(size=(2, 50, width))
    new, mapped, own = old + noise, np.empty(old.shape), folds(np.arange(50), np.arange(50), 5, 0)
    for fold in range(5):
        nudged = new[own != fold].T @ old[own != fold] + 1e-6 * np.eye(width)
        mapped[own == fold] = new[own == fold] @ polar(nudged)[0]
    found = compatibility(old, new, normalize="none", device=device)
    assert [found.mapped_cosine, found.mapped_rank1] == pytest.approx(looked_up(old, mapped), 1e-5)
