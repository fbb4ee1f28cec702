import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from scipy.stats import kstest
from threadpoolctl import threadpool_limits

from embedgeom.jobs.kernels.linalg.moments import KernelSums, cka
from embedgeom.jobs.kernels.stats import resampling


@pytest.fixture(autouse=True)
def _one_thread():
    """Threads only slow down thousands of tiny products."""
    with threadpool_limits(1):
        yield


def related(n, rng, strength=0.8):
    """Two skewed, noisy views of the same three traits."""
    traits = rng.normal(size=(n, 3))
    x = np.hstack([traits, np.zeros((n, 3))]) + 0.5 * rng.normal(size=(n, 6))
    y = strength * np.hstack([traits, traits**2 / 2]) + rng.normal(size=(n, 6))
    return x, y


def cka_debiased(x, y):
    def sums(a, b):
        a, b = a - a.mean(axis=0), b - b.mean(axis=0)
        own_a, own_b = (a**2).sum(axis=1), (b**2).sum(axis=1)
        return KernelSums(((a.T @ b) ** 2).sum(), own_a @ own_b, own_a.sum(), own_b.sum())

    return cka(sums(x, y), sums(x, x), sums(y, y), len(x), debiased=True)


def rsa_direct(x, y):
    return np.corrcoef(pdist(x), pdist(y))[0, 1]


def centred_distances(x):
    return squareform(pdist(x) - pdist(x).mean())


MEASURES = {
    "cka_debiased": (cka_debiased, lambda x: resampling.debiased(x @ x.T), True),
    "rsa_direct": (rsa_direct, centred_distances, False),
}


@pytest.mark.parametrize("name", MEASURES)
def test_half_samples_equal_the_measure_on_those_rows(name):
    measure, table, by_unit = MEASURES[name]
    x, y = related(41, np.random.default_rng(0))
    members = resampling.memberships(41, 5, seed=1)
    found = resampling.half_sample_alignments(table(x), table(y), members, by_unit=by_unit)
    assert members.sum(axis=1).tolist() == [20] * 5
    np.testing.assert_allclose(found, [measure(x[row == 1], y[row == 1]) for row in members])


@pytest.mark.parametrize("name", MEASURES)
@pytest.mark.parametrize(("n", "n_drawn_from"), [(100, 100), (300, 100)])
def test_intervals_cover_the_truth(name, n, n_drawn_from):
    measure, table, by_unit = MEASURES[name]
    rng = np.random.default_rng(0)
    truth = np.mean([measure(*related(1000, rng)) for _ in range(60)])
    members = resampling.memberships(n_drawn_from, 40, seed=0)
    covered = []
    for _ in range(400):
        x, y = related(n, rng)
        tables = table(x[:n_drawn_from]), table(y[:n_drawn_from])
        estimates = resampling.half_sample_alignments(*tables, members, by_unit=by_unit)
        error = resampling.standard_error(estimates, n_drawn_from, n)
        low, high = resampling.interval(measure(x, y), error, len(estimates))
        covered.append(low <= truth <= high)
    assert 0.90 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize("n", [9, 10])
def test_shuffled_products_are_those_of_real_permutations(n):
    a, b = (x @ x.T for x in related(n, np.random.default_rng(0)))
    ring = np.random.default_rng(3).permutation(n)
    turned = [np.roll(ring, -turn) for turn in range(1, n)]
    expected = [np.vdot(a[np.ix_(ring, ring)], b[np.ix_(each, each)]) for each in turned]
    np.testing.assert_allclose(resampling.shuffled_products(a, b, n - 1, seed=3), expected)


def centred_gram(x):
    return (x - x.mean(axis=0)) @ (x - x.mean(axis=0)).T


def heat_modes(x):
    distances = squareform(pdist(x))
    near = distances <= np.sort(distances)[:, [5]]
    links = (near | near.T).astype(float)
    return np.linalg.eigh(np.diag(links.sum(axis=1)) - links)


@pytest.mark.parametrize(
    ("prepare", "baseline"),
    [
        (centred_gram, resampling.alignment_baseline),
        (MEASURES["cka_debiased"][1], resampling.alignment_baseline),
        (centred_distances, resampling.alignment_baseline),
        (heat_modes, resampling.heat_baseline),
    ],
    ids=["cka", "cka_debiased", "rsa_direct", "heat"],
)
def test_p_is_uniform_for_unrelated_spaces_and_small_for_related_ones(prepare, baseline):
    def p(strength, seed):
        x, y = related(40, np.random.default_rng([seed, 1]), strength)
        return baseline(prepare(x), prepare(y), 199, seed).p

    null = np.array([p(0, seed) for seed in range(400)])
    assert kstest(null, "uniform").pvalue > 0.01
    assert 0.025 <= np.mean(null <= 0.05) <= 0.08
    assert p(3, seed=0) < 0.01
