import numpy as np
import pytest

import embedgeom
from embedgeom.jobs.kernels.stats import resampling

EVERY_BASELINE = ["cka", "cka_debiased", "rsa_direct", "rsa_geodesic", "rsa_curvature", "heat"]


@pytest.fixture(scope="module")
def spaces():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 5))
    return {"x": x, "near": x + rng.normal(size=x.shape), "noise": rng.normal(size=(80, 300))}


def uncertainty(spaces, **settings):
    results = embedgeom.run(spaces, jobs=["uncertainty"], settings={"uncertainty": settings})
    return results.table("uncertainty").set_index(["space_a", "space_b", "measure"]).sort_index()


def test_a_related_pair_stands_out_from_chance_and_noise_does_not(spaces):
    table = uncertainty(spaces, baselines=EVERY_BASELINE)
    near, noise = table.loc["x", "near"], table.loc["x", "noise"]
    assert set(near.index) == set(EVERY_BASELINE)
    assert (near.p < 0.01).all()
    assert (noise.p > 0.01).all()
    np.testing.assert_allclose(near.tested.drop("heat"), near.value.drop("heat"))
    assert 0.9 * near.value["heat"] < near.tested["heat"] <= near.value["heat"] + 1e-9
    assert noise.value["cka"] > 0.15
    assert noise.chance["cka"] == pytest.approx(noise.value["cka"], abs=0.02)
    assert list(near.ci_low.dropna().index) == ["cka_debiased", "rsa_direct"]
    assert (near.ci_low.dropna() > 0).all()


@pytest.mark.filterwarnings("ignore::embedgeom.MeasureWarning")
@pytest.mark.parametrize(
    ("name", "measure"),
    [
        ("cka_debiased", lambda x, y: embedgeom.cka(x, y, debiased=True)),
        ("rsa_direct", lambda x, y: embedgeom.rsa(x, y).rsa_direct),
        ("mutual_knn", embedgeom.mutual_knn),
    ],
)
def test_the_error_is_the_spread_of_separate_runs_on_the_halves(spaces, name, measure):
    pair = {key: spaces[key] for key in ("x", "near")}
    row = uncertainty(pair, intervals=[name], half_samples=5, baselines=[]).iloc[0]
    halves = [resampling.half_sample(80, 0, number) for number in range(5)]
    values = [measure(pair["x"][rows], pair["near"][rows]) for rows in halves]
    assert row.se == pytest.approx(np.std(values, ddof=1))
    assert row.ci_high - row.value == pytest.approx(2.7764 * row.se, rel=1e-4)


def test_a_sample_of_the_units_still_gives_the_error_of_all_of_them(spaces):
    whole, sampled = (uncertainty(spaces, max_units=n).loc["x", "near"] for n in (80, 50))
    assert (sampled.n_tested == 50).all()
    np.testing.assert_allclose(sampled.value, whole.value)
    assert not np.allclose(sampled.tested, whole.tested)
    np.testing.assert_allclose(sampled.se, whole.se, rtol=0.5)


@pytest.mark.parametrize(
    ("name", "message"), [("ckaa", "cka"), ("id_mismatch", "compares the whole spaces")]
)
def test_measures_without_an_interval_are_refused(spaces, name, message):
    with pytest.raises(embedgeom.InputError, match=message):
        uncertainty(spaces, intervals=[name])
