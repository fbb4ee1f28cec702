import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import rbf_kernel

import embedgeom
from embedgeom import InputError, MeasureWarning, drift
from embedgeom.jobs.kernels.stats.mmd import shuffled_sides, squared_mmd
from support.vectors import clustered, rotated

pytest_plugins = ["support.devices"]


def noise(n, width, seed):
    return np.random.default_rng(seed).normal(size=(n, width))


def plain_mmd(x, y):
    distances = pdist(np.vstack([x, y]))
    median = np.median(distances) or np.median(distances[distances > 0])
    xx, yy, xy = (rbf_kernel(p, q, gamma=0.5 / median**2) for p, q in ((x, x), (y, y), (x, y)))
    within = sum((each.sum() - len(each)) / len(each) / (len(each) - 1) for each in (xx, yy))
    return within - 2 * xy.mean()


def test_it_equals_the_definitions(device):
    x, y = clustered(30, 10, 9)[0], 3 * rotated(clustered(23, 10, 9, seed=1)[0]) + 0.2
    found = drift(x, y, normalize="none", chunk_rows=70, device=device)
    gap, a, b = np.linalg.norm(x.mean(0) - y.mean(0)), np.cov(x.T), np.cov(y.T)
    offsets = np.vstack([x - x.mean(0), y - y.mean(0)])
    assert found.mean_shift == pytest.approx(gap / np.sqrt((offsets**2).sum(1).mean()), 1e-12)
    assert found.frechet == pytest.approx(gap**2 + np.trace(a + b - 2 * sqrtm(a @ b)), 1e-10)
    assert found.mmd == pytest.approx(plain_mmd(x, y), 1e-6)
    assert found.mmd_p == pytest.approx(1 / 200)


def test_the_known_value_of_faces(data):
    faces = np.load(data / "lfw_facenet/embeddings.npy")
    assert drift(faces[::2], faces[1::2], max_items=50).frechet == pytest.approx(0.008661, 1e-4)


@pytest.mark.parametrize(("width", "scale"), [(30, 1e-100), (70, 1), (500, 1e100)])
def test_further_columns_and_a_common_scale_change_nothing(width, scale):
    x, y = noise(90, 4, 0), 2 * noise(50, 4, 1) + 1
    expected = drift(x, y, normalize="none").values
    found = drift(scale * rotated(x, width), scale * rotated(y, width), normalize="none").values
    assert found == pytest.approx({**expected, "frechet": scale**2 * expected["frechet"]}, 1e-6, 0)


def test_a_copy_has_not_drifted_even_when_it_is_sampled():
    x = noise(500, 8, 0)
    found = drift(x, x.copy(), max_items=100)
    assert [found.mean_shift, found.frechet, found.mmd_p] == [0, 0, 1]


def test_each_shuffle_has_its_own_unbiased_estimate():
    rows = noise(300, 3, 0)
    sides = shuffled_sides(np.r_[np.arange(100) // 7, 100:300], 100, 5, np.random.default_rng(0))
    assert sides[:, 0].tolist() == [True] * 100 + [False] * 200
    assert (sides[:7] == sides[0]).all()
    expected = [plain_mmd(rows[side], rows[~side]) for side in sides.T]
    np.testing.assert_allclose(squared_mmd(rows, sides), expected, atol=1e-8)


@pytest.mark.parametrize("spread", [1e-4, 0])
def test_a_crowd_that_holds_most_pairs_is_resolved(spread):
    x, y = noise(100, 3, 0), noise(100, 3, 1)
    x[:90], y[:95] = 5 + spread * x[:90], 5 + 2 * spread * y[:95]
    assert drift(x, y, normalize="none").mmd == pytest.approx(plain_mmd(x, y), abs=1e-6)


def test_p_is_uniform_when_nothing_has_drifted():
    rng, p = np.random.default_rng(0), []
    for _ in range(300):
        sides = shuffled_sides(np.arange(40), 15, 39, rng)
        estimates = squared_mmd(rng.normal(size=(40, 3)), sides)
        p.append(np.mean(estimates >= estimates[0]))
    np.testing.assert_allclose(np.quantile(p, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.07)


def test_other_people_from_one_population_are_not_drift():
    x, people = clustered(60, 10, 8, spread=0.2)
    halves, labels = (x[:300], x[300:]), (people[:300], people[300:])
    assert drift(*halves).mmd_p < 0.01
    assert drift(*halves, labels=labels).mmd_p > 0.05
    assert drift(x[:300], x[300:] + 0.5, labels=labels).mmd_p < 0.01


def test_two_points_have_a_distance_but_no_spread():
    with pytest.warns(MeasureWarning, match="no mean_shift"):
        found = drift(np.tile([1, 0], (9, 1)), np.tile([0, 1], (9, 1)))
    assert found.frechet == pytest.approx(2)
    assert np.isnan(found.mean_shift)


def test_unequal_widths_are_refused():
    with pytest.raises(InputError, match="equal widths"):
        drift(noise(9, 2, 0), noise(9, 3, 0))


def test_spaces_with_nothing_in_common_are_compared_as_wholes():
    spaces = {"a": noise(70, 4, 0), "b": noise(90, 4, 1)}
    jobs = ["drift", "dimension", "cka", "changes"]
    with pytest.raises(InputError, match='match = "none"'):
        embedgeom.run(spaces, jobs=jobs)
    results = embedgeom.run(spaces, jobs=jobs, settings={"match": "none"})
    (pair,) = results.arrow("pairs").to_pylist()
    assert pair["frechet"] == pytest.approx(drift(*spaces.values()).frechet)
    assert pair["id_mismatch"] > 0
    assert [pair["cka"], pair["n_units"], pair["matched_on"]] == [None] * 3
    assert results.table("notes").query("code == 'no_units'").job.tolist() == ["cka", "changes"]
    assert results.table("changes").empty
