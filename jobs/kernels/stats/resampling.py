"""Half-samples and permutations of the units, for measures that compare two n x n tables."""

import math
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.graphs.heat import TIMES, shuffled_distances
from embedgeom.jobs.kernels.stats import influence
from embedgeom.jobs.kernels.types import Floats, Ints


class Baseline(NamedTuple):
    """What a measure reads when the units of one space are shuffled."""

    tested: float
    chance: float
    chance_low: float
    chance_high: float
    p: float


def half_sample(n: int, seed: int, number: int) -> Ints:
    """Half of n units, without replacement: a repeated unit would match itself in both spaces."""
    return np.sort(np.random.default_rng([seed, number]).permutation(n)[: n // 2])


def memberships(n: int, count: int, seed: int) -> Floats:
    """One row a half-sample, with 1 for each unit in it."""
    members = np.zeros((count, n))
    for number, row in enumerate(members):
        row[half_sample(n, seed, number)] = 1
    return members


def standard_error(estimates: Floats, n_drawn_from: int, n_units: int) -> float:
    """The error of an estimate on `n_units`, from half-samples of `n_drawn_from` of them.

    Samples of m out of N units vary by v (1/m - 1/N), and the estimate by v / n_units.
    """
    unit_variance = estimates.var(ddof=1) / (1 / (n_drawn_from // 2) - 1 / n_drawn_from)
    return math.sqrt(unit_variance / n_units)


def interval(value: float, error: float, n_samples: int) -> tuple[float, float]:
    """95%, with Student's t because the error itself comes from few samples."""
    from scipy.special import stdtrit

    reach = float(stdtrit(n_samples - 1, 0.975)) * error
    return value - reach, value + reach


def half_sample_alignments(a: Floats, b: Floats, members: Floats, *, by_unit: bool) -> Floats:
    """The correlation of two symmetric tables with zero diagonals, within each half-sample.

    With `by_unit` each row and column is centred within the half-sample, which makes it the
    debiased CKA of two Gram matrices. Otherwise it is Pearson's r.
    """
    m = members[0].sum()
    sums_a, sums_b = (members @ table * members for table in (a, b))

    def covariance(x: Floats, y: Floats, sums_x: Floats, sums_y: Floats) -> Floats:
        products: Floats = (members @ (x * y) * members).sum(axis=1)
        totals: Floats = sums_x.sum(axis=1) * sums_y.sum(axis=1)
        if by_unit:
            products += totals / ((m - 1) * (m - 2)) - 2 * (sums_x * sums_y).sum(axis=1) / (m - 2)
        else:
            products -= totals / (m * (m - 1))
        return products

    spreads = covariance(a, a, sums_a, sums_a) * covariance(b, b, sums_b, sums_b)
    return covariance(a, b, sums_a, sums_b) / np.sqrt(np.where(spreads > 0, spreads, np.nan))


def debiased(gram: Floats) -> Floats:
    """A Gram matrix centred off its diagonal, so that products of two are the unbiased HSIC."""
    n = len(gram)
    sums = gram.sum(axis=0) - gram.diagonal()
    centred: Floats = gram - (sums + sums[:, None]) / (n - 2) + sums.sum() / ((n - 1) * (n - 2))
    np.fill_diagonal(centred, 0)
    return centred


def shuffled_products(a: Floats, b: Floats, count: int, seed: int) -> Floats:
    """The sum of a * b under at least `count` permutations of b's units. Both are symmetric.

    The units stand on a ring in random order, and each turn of the ring is one permutation. The
    turns form a group, so they give an exact test, and one FFT gives all n - 1 of them.
    """
    n, rng = len(a), np.random.default_rng(seed)
    gaps = np.arange(n // 2 + 1)
    # A gap g stands for n - g as well.
    copies = np.where((gaps == 0) | (2 * gaps == n), 1.0, 2.0)
    products = []
    for _ in range(-(-count // (n - 1))):
        ring = rng.permutation(n)
        ahead = np.lib.stride_tricks.sliding_window_view(np.tile(ring, 2), n)[: len(gaps)]
        waves_a, waves_b = (np.fft.rfft(table[ring, ahead]) for table in (a, b))
        products.append(np.fft.irfft(copies @ (waves_a.conj() * waves_b), n)[1:])
    return np.concatenate(products)


def alignment_baseline(a: Floats, b: Floats, count: int, seed: int) -> Baseline | None:
    """For the cosine of two centred tables, as CKA and RSA are. None if one is all zeros."""
    if not (size := float(np.linalg.norm(a) * np.linalg.norm(b))):
        return None
    return baseline_of(np.vdot(a, b) / size, shuffled_products(a, b, count, seed) / size, sign=1)


def concordance(a: Floats, b: Floats, rows: Ints) -> float:
    """Tau-a of two symmetric tables, among these units."""
    return influence.correlation(_ranks(a, rows), _ranks(b, rows), "tau_a")


def _ranks(table: Floats, rows: Ints) -> Floats:
    return influence.scores(influence.condensed(table[np.ix_(rows, rows)]), "tau_a")


def concordance_baseline(
    a: Floats, b: Floats, rows: Ints, count: int, seed: int
) -> Baseline | None:
    """For `concordance`. None if one table is constant. The entries are ranked only once."""
    rng, n, ours = np.random.default_rng(seed), len(rows), _ranks(a, rows)
    theirs = np.zeros((n, n))
    theirs[np.triu_indices(n, 1)] = _ranks(b, rows)
    theirs += theirs.T
    tested, *shuffled = (
        influence.correlation(ours, influence.condensed(theirs[np.ix_(order, order)]), "tau_a")
        for order in (np.arange(n), *(rng.permutation(n) for _ in range(count)))
    )
    return None if math.isnan(tested) else baseline_of(tested, np.array(shuffled), sign=1)


def heat_baseline(
    a: tuple[Floats, Floats], b: tuple[Floats, Floats], count: int, seed: int
) -> Baseline:
    """For the heat distance, from each Laplacian's eigenvalues and eigenvectors.

    The time is where the mean over all permutations peaks, so the true pairing does not choose it.
    """
    time = TIMES[shuffled_distances(a[0], b[0]).argmax()]
    heat_a, heat_b = ((shapes * np.exp(-time * rates)) @ shapes.T for rates, shapes in (a, b))
    own = np.vdot(heat_a, heat_a) + np.vdot(heat_b, heat_b)
    shuffled = own - 2 * shuffled_products(heat_a, heat_b, count, seed)
    return baseline_of(max(own - 2 * np.vdot(heat_a, heat_b), 0.0), shuffled, sign=-1)


def baseline_of(tested: float, shuffled: Floats, sign: int) -> Baseline:
    """`sign` is 1 if alike spaces score high, and -1 if they score low."""
    rounding = 1e-10 * np.abs(shuffled).max()
    as_alike = int(np.count_nonzero(sign * shuffled >= sign * tested - rounding))
    low, high = np.percentile(shuffled, [2.5, 97.5])
    p = (1 + as_alike) / (1 + len(shuffled))
    return Baseline(float(tested), float(shuffled.mean()), float(low), float(high), p)
