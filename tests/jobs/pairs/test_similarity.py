import numpy as np
import pandas as pd
import pytest
from scipy.linalg import orthogonal_procrustes, subspace_angles
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.decomposition import PCA

import embedgeom
from embedgeom.jobs.kernels.stats.resampling import half_sample
from support.vectors import brute_force, ignore_notes, rotated, unit, views

pytest_plugins = ["support.devices"]
pytestmark = ignore_notes

SAMPLED = ["distance_correlation", "second_order_cosine", "imbalance", "imbalance_reverse"]
NAMES = [*SAMPLED, "aligned_cosine", "svcca"]


def distance_correlation(a, b):
    centring = np.eye(len(a)) - 1 / len(a)
    a, b = (centring @ table @ centring for table in (a, b))
    return np.sqrt(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b))


def imbalance(a, b):
    a, b = (table + np.diag(np.full(len(table), np.inf)) for table in (a, b))
    return 2 * rankdata(b, axis=1)[np.arange(len(a)), a.argmin(axis=1)].mean() / len(a)


def second_order_cosine(x, y):
    cosines = []
    for row, lists in enumerate(zip(brute_force(x, 10)[1], brute_force(y, 10)[1], strict=True)):
        a, b = (cdist(z[[row]], z[np.union1d(*lists)], "cosine") for z in (x, y))
        cosines.append(np.vdot(unit(a), unit(b)))
    return np.mean(cosines)


def aligned_cosine(x, y):
    x, y = (np.pad(z, [(0, 0), (0, max(x.shape[1], y.shape[1]) - z.shape[1])]) for z in (x, y))
    return np.vdot(unit(x @ orthogonal_procrustes(x, y)[0]), unit(y)) / len(x)


def svcca(x, y):
    return np.cos(subspace_angles(*(PCA(0.99).fit_transform(z) for z in (x, y)))).mean()


def of_tables(a, b):
    return {
        "distance_correlation": distance_correlation(a, b),
        "imbalance": imbalance(a, b),
        "imbalance_reverse": imbalance(b, a),
    }


def plain(x, y):
    functions = second_order_cosine, aligned_cosine, svcca
    return of_tables(cdist(x, x), cdist(y, y)) | {f.__name__: f(x, y) for f in functions}


def measured(x, y, **options):
    values = embedgeom.similarity(x, y, **{"normalize": "none", **options}).values
    return {name: values[name] for name in NAMES if name in values}


@pytest.mark.parametrize("widths", [(5, 9), (90, 7)])
def test_it_equals_the_definitions(device, widths):
    x, y = (view + 1 for view in views(60, widths))
    assert measured(x, y, device=device, chunk_rows=17) == pytest.approx(plain(x, y))


def test_a_rotated_copy_is_alike_and_nothing_has_an_error():
    (x,) = views(50, [6])
    found = embedgeom.similarity(x, rotated(x, 20)).values
    for name in NAMES:
        assert found[name] == pytest.approx(2 / 50 if "imbalance" in name else 1), name
    assert [found[f"{name}_se"] for name in SAMPLED] == [0] * 4


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_changes_nothing(scale):
    x, y = views(40, [5, 9])
    assert measured(scale * x, y) == pytest.approx(measured(x, y))
    a, b = cdist(x, x), cdist(y, y)
    assert measured(scale * a, b, kind="distance") == pytest.approx(of_tables(a, b))


@pytest.mark.parametrize("max_units", [80, 20])
def test_tied_distances_share_a_rank_in_vectors_and_matrices_alike(device, max_units):
    x, y = (np.round(view / 2) for view in views(80, [3, 4]))
    a, b = cdist(x, x), cdist(y, y)
    options = {"measures": ["distance_correlation", "imbalance"], "max_units": max_units}
    found = measured(x + 1e6, y, device=device, **options)
    assert measured(a, y, kind=("distance", None), device=device, **options) == pytest.approx(found)
    assert (found == pytest.approx(of_tables(a, b))) == (max_units == 80)


def test_negative_dissimilarities_have_only_their_order():
    a, b = (cdist(x, x) for x in views(30, [3, 4]))
    with pytest.warns(embedgeom.MeasureWarning, match="negative values gives no distance_corr"):
        found = measured(a - 2 * (1 - np.eye(30)), b, kind="distance")
    assert found == pytest.approx(
        {"imbalance": imbalance(a, b), "imbalance_reverse": imbalance(b, a)}
    )
    with pytest.raises(embedgeom.InputError, match="A matrix gives no svcca"):
        measured(a, b, kind="distance", measures=["svcca"])


def test_a_sample_estimates_the_whole_pair_and_knows_its_error():
    x, y = views(500, [4, 6], noise=1.5)
    x *= np.random.default_rng(1).lognormal(0, 0.3, (500, 1))
    options = {"measures": SAMPLED[:3], "normalize": "none"}
    whole = pd.Series(embedgeom.similarity(x, y, **options).values)[SAMPLED]
    runs = pd.DataFrame(
        embedgeom.similarity(x, y, max_units=200, seed=seed, **options).values for seed in range(40)
    )
    misses = (runs[SAMPLED] - whole) / runs[[f"{name}_se" for name in SAMPLED]].to_numpy()
    assert (misses.mean().abs() < 0.5).all()
    assert misses.std().between(0.7, 1.4).all()


def test_chunks_change_no_sampled_value(device):
    x, y = views(150, [4, 6])
    found = embedgeom.similarity(x, y, max_units=45, chunk_rows=9, device=device).values
    assert found == pytest.approx(embedgeom.similarity(x, y, max_units=45).values)


def test_as_many_components_as_units_get_a_note():
    with pytest.warns(embedgeom.MeasureWarning, match="high whatever the data"):
        found = embedgeom.similarity(*np.random.default_rng(0).normal(size=(2, 20, 50)))
    assert found.svcca > 0.95


def test_three_units_are_enough():
    x, y = views(3, [2, 4])
    with pytest.warns(embedgeom.MeasureWarning, match="k is 2"):
        found = measured(x, y)
    assert found["imbalance"] == pytest.approx(imbalance(cdist(x, x), cdist(y, y)))


def test_each_is_a_predictor():
    spaces = dict(zip("abcd", views(40, [3, 5, 7, 9], noise=2), strict=True))
    settings = {"correlate.target": "cka"}
    results = embedgeom.run(spaces, jobs=["similarity", "correlate"], settings=settings)
    assert set(results.table("correlations").predictor) == set(NAMES)


def test_each_has_an_interval():
    x, y = views(40, [4, 5])
    settings = {"uncertainty": {"intervals": NAMES, "baselines": [], "half_samples": 5}}
    results = embedgeom.run({"x": x, "y": y}, jobs=["uncertainty"], settings=settings)
    halves = (half_sample(40, 0, number) for number in range(5))
    expected = pd.DataFrame(plain(unit(x[rows]), unit(y[rows])) for rows in halves).std()
    found = results.table("uncertainty").set_index("measure").se
    assert found.to_dict() == pytest.approx(expected.to_dict())


def test_each_has_a_baseline(device):
    x, near = views(60, [4, 5])
    spaces = {"x": x, "near": near, "noise": np.random.default_rng(1).normal(size=(60, 5))}
    asked = {"intervals": [], "baselines": NAMES, "permutations": 199}
    settings = {"uncertainty": asked, "pairs": {"against": "x"}}
    results = embedgeom.run(spaces, jobs=["uncertainty"], settings=settings, device=device)
    table = results.table("uncertainty").set_index(["space_b", "measure"])
    assert len(table) == 2 * len(NAMES)
    np.testing.assert_allclose(table.tested, table.value)
    assert (table.p["near"] <= 1 / 200).all()
    assert (table.p["noise"] > 0.01).all()
    shuffled = (unit(near)[np.random.default_rng(seed).permutation(60)] for seed in range(15))
    others = pd.DataFrame(plain(unit(x), y) for y in shuffled)[NAMES]
    assert ((table.chance["near"][NAMES] - others.mean()).abs() < others.std()).all()


@pytest.mark.parametrize(
    ("kept", "expected"),
    [
        ([0], (0.1440, 0.5978)),
        ([1], (0.1500, 0.5128)),
        ([2], (0.9680, 0.9696)),
        ([0, 1], (0.0200, 0.0200)),
        ([0, 2], (0.1426, 0.6208)),
        ([1, 2], (0.1492, 0.5434)),
    ],
)
def test_dadapy_s_imbalances(data, kept, expected):
    x = np.load(data / "dadapy_cases/flat_gaussian.npy")
    found = measured(x, x[:, kept], measures=["imbalance"])
    assert (found["imbalance"], found["imbalance_reverse"]) == pytest.approx(expected)


def test_two_views_of_digits(data):
    x, y = (data / f"mfeat/{name}.npy" for name in ("fac", "pix"))
    found = measured(x, y, normalize="zscore", measures=["distance_correlation", "imbalance"])
    assert found["distance_correlation"] == pytest.approx(0.94059, abs=5e-6)
    imbalances = found["imbalance"], found["imbalance_reverse"]
    assert imbalances == pytest.approx((0.00704, 0.00651), abs=2e-5)
