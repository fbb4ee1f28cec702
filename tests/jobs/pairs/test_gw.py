import numpy as np
import ot
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import embedgeom
from support.vectors import ignore_notes, rotated, unit, views

pytestmark = ignore_notes


def costs(rows):
    return cdist(rows, rows, "cosine")


@pytest.mark.parametrize(("epsilon", "widths"), [("auto", (5, 8)), (0.05, (5, 8)), (0.05, (6, 90))])
def test_it_equals_pot(epsilon, widths):
    x, y = views(50, widths)
    a, b = costs(x), costs(y)
    weight = 0.1 * a.std() * b.std() if epsilon == "auto" else epsilon
    loss = ot.gromov.entropic_gromov_wasserstein2(a, b, epsilon=weight, tol=1e-10)
    found = embedgeom.gw(x, y, epsilon=epsilon)
    assert found.gw == pytest.approx(np.sqrt(loss), rel=1e-3)
    assert found.gw_converged
    independent = np.mean(a**2) + np.mean(b**2) - 2 * a.mean() * b.mean()
    assert found.gw_independent == pytest.approx(np.sqrt(independent))


@pytest.mark.parametrize("epsilon", [1, 0.1, 0.01, 1e-3, 1e-4])
def test_no_epsilon_gives_a_false_zero(epsilon):
    x, y = views(40, [5, 8])
    found = embedgeom.gw(x, y, epsilon=epsilon)
    # No coupling with the right marginals beats the best pairing of the sorted costs.
    floor = np.sqrt(np.mean((np.sort(costs(x), None) - np.sort(costs(y), None)) ** 2))
    if np.isnan(found.gw):
        assert epsilon < 1e-3, "only the smallest may be given up on"
        assert not found.gw_converged
    else:
        assert 0 < floor <= found.gw <= found.gw_independent + 1e-9


def test_it_needs_no_pairing_of_the_rows():
    x, y = views(40, [5, 8])
    shuffled = rotated(np.random.default_rng(1).permutation(y))
    assert embedgeom.gw(x, shuffled).gw == pytest.approx(embedgeom.gw(x, y).gw, rel=1e-4)


def test_a_coupling_that_stays_at_its_start_gets_a_note():
    with pytest.warns(embedgeom.MeasureWarning, match="never left its start"):
        embedgeom.gw(*views(40, [5, 8]), epsilon=100)


def test_samples_follow_the_seed_and_have_a_spread():
    x, y = views(90, [5, 8])
    first, again, other = (embedgeom.gw(x, y, max_units=30, seed=seed) for seed in (0, 0, 1))
    assert first.gw == again.gw != other.gw
    assert first.gw_sd > 0


def test_face_centroids_are_nearest_themselves(data):
    rows = unit(np.load(data / "lfw_facenet/embeddings.npy"))
    labels = pd.read_csv(data / "lfw_facenet/labels.csv").label
    centroids = unit(pd.DataFrame(rows).groupby(labels).mean())
    noise = np.random.default_rng(0).normal(size=centroids.shape)
    assert len(centroids) == 353
    assert embedgeom.gw(centroids, centroids).gw == pytest.approx(0.001, abs=0.001)
    assert embedgeom.gw(centroids, centroids + 0.02 * noise).gw == pytest.approx(0.03, abs=0.007)
    assert embedgeom.gw(centroids, noise).gw == pytest.approx(0.15, abs=0.01)
    # The paper's epsilon gets the order wrong.
    own, unrelated = (embedgeom.gw(centroids, y, preset="paper").gw for y in (centroids, noise))
    assert (own, unrelated) == pytest.approx((0.215, 0.187), abs=0.002)


@pytest.mark.parametrize("seed", range(6))
def test_a_dozen_units_keep_their_marginals(seed):
    """Their coupling is nearly a permutation, where scaling rows and columns hardly moves it."""
    x, y = views(12, [40, 60], noise=2, seed=seed)
    assert embedgeom.gw(x, y).gw_converged
