from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import false_discovery_control, spearmanr

import embedgeom
from support.shell import refused, succeeds
from support.vectors import views

SPACES = {
    name: view + noise * np.random.default_rng(position).normal(size=view.shape)
    for position, (name, view, noise) in enumerate(
        zip("abcd", views(60, [5, 6, 7, 8]), [0, 0.5, 1, 2], strict=True)
    )
}
OUTCOMES = "space_a,space_b,error\na,b,0.1\nc,a,0.25\na,d,0.5\nb,c,0.2\nb,d,0.7\nd,c,0.6\n"
ERRORS = [0.1, 0.25, 0.5, 0.2, 0.7, 0.6]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_outcomes(text, jobs=("cka",), **settings):
    with open("outcomes.csv", "w") as file:
        file.write(text)
    correlate = {"outcomes": "outcomes.csv", **settings}
    return embedgeom.run(SPACES, jobs=[*jobs, "correlate"], settings={"correlate": correlate})


def correlations(results):
    return results.table("correlations").set_index("predictor")


def test_the_papers_published_pairs(data):
    succeeds(f"correlate {data}/paper1_results/pairs.csv --out out")
    results = embedgeom.open_results("out")
    found = correlations(results).query("dataset == 'voxceleb1'")
    expected = {"gw": -0.154, "spectral": 0.063, "cka": -0.874, "id_mismatch": -0.790}
    assert found.rho.to_dict() == pytest.approx(expected, abs=5e-4)
    assert found.p_encoder[["cka", "id_mismatch"]].tolist() == pytest.approx([4 / 144, 6 / 144])
    assert ((found.ci_low < found.rho) & (found.rho < found.ci_high)).all()

    models = results.table("regressions").set_index(["dataset", "model"])
    fits = models[["r2", "r2_adjusted", "r2_loo", "r2_new_a", "r2_new_b"]]
    full, reduced = (fits.loc["voxceleb1", name].tolist() for name in ("full", "reduced"))
    assert full == pytest.approx([0.918, 0.872, 0.765, 0.583, -3.906], abs=5e-4)
    assert reduced[:3] == pytest.approx([0.840, 0.804, 0.723], abs=5e-4)
    assert models.r2_loo["pooled", "full"] == pytest.approx(0.376, abs=5e-4)
    assert models.n["pooled", "full"] == 24


def test_the_target_is_pulled_in_and_predicts_nothing_of_its_own():
    results = embedgeom.run(SPACES, jobs=["cka", "correlate"])
    pairs, found = results.table("pairs"), correlations(results)
    assert set(found.index) == {"cka", "cka_debiased"}
    assert (found.rho["cka"], found.p["cka"]) == pytest.approx(
        tuple(spearmanr(pairs.cka, pairs.eer))
    )


def test_graph_measures_predict_too():
    settings = {"correlate.predictors": ["heat", "rsa_geodesic", "curvature_kl"]}
    results = embedgeom.run(SPACES, jobs=["correlate"], settings=settings)
    pairs, found = results.table("pairs"), correlations(results)
    assert len(found) == 3
    for name, rho in found.rho.items():
        assert rho == pytest.approx(spearmanr(pairs[name], pairs.eer).statistic)
    assert results.table("regressions").model.tolist() == ["custom"]


def test_outcomes_join_pairs_in_either_order():
    results = with_outcomes(OUTCOMES)
    found = correlations(results).loc["cka"]
    assert (found.target, found.n) == ("error", 6)
    assert found.rho == pytest.approx(spearmanr(results.table("pairs").cka, ERRORS).statistic)


def test_an_outcome_for_each_space_is_predicted_from_spaces():
    results = with_outcomes("Space,accuracy\nd,1\nc,3\nb,2\na,4\n", ["dimension"])
    expected = spearmanr(results.table("spaces").id_mle, [4, 2, 3, 1]).statistic
    assert correlations(results).rho["id_mle"] == pytest.approx(expected)


def test_the_users_own_eer_is_never_mixed_with_ours():
    text = OUTCOMES.replace("error", "eer").replace("d,c,0.6\n", "")
    assert correlations(with_outcomes(text, ["cka", "matching"])).n["cka"] == 5


def test_an_outcome_that_names_no_pair_gets_a_note():
    results = with_outcomes(OUTCOMES.replace("d,c,", "d,see,"))
    assert correlations(results).n["cka"] == 5
    (message,) = results.table("notes").query("code == 'unused_outcomes'").message
    assert "'d' and 'see'" in message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OUTCOMES + "b,a,0.3\n", "two rows for 'b' and 'a'"),
        ("space_a,space_b,error\nx,y,1\n", "names none of the study's rows, such as 'a' and 'b'"),
        ("model,error\na,1\n", "needs a column `space`"),
        ("space,x,y\na,1,2\n", "one of the outcomes: x, y"),
        ("space,error\na,low\nb,high\n", "outcomes.csv has no columns of numbers"),
        ("space,error\na,1\nb,2\nc,oops\n", "line 4, column 'error': 'oops'"),
        ("space,error\na,1\n,2\n", "line 3 has no space"),
        ("space,Space,error\na,b,1\n", "two columns named 'space'"),
    ],
)
def test_bad_outcomes_are_refused(text, message):
    with pytest.raises(embedgeom.InputError, match=message):
        with_outcomes(text)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "err"}, "Did you mean 'eer'"),
        ({"target": "id_ml"}, "Did you mean 'id_mle'"),
        ({"predictors": ["ckaa"]}, "Did you mean 'cka'"),
        ({"predictors": ["eer"]}, "both the target and a predictor"),
        ({"predictors": ["cka", "cka"]}, "'cka' twice"),
        ({"models": {"empty": []}}, "models.empty"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(embedgeom.InputError, match=message):
        embedgeom.run(SPACES, jobs=["correlate"], settings={"correlate": settings})


def correlated(table, options=""):
    pd.DataFrame(table).to_csv("table.csv", index=False)
    succeeds(f"correlate table.csv --out out {options}")
    return embedgeom.open_results("out")


def test_datasets_are_pooled_but_ways_of_matching_are_not():
    cka, eer = np.random.default_rng(0).uniform(size=(2, 12))
    groups = {"dataset": np.repeat([*"xyz"], 4), "matched_on": ["item"] * 8 + ["label"] * 4}
    found = correlated({**groups, "cka": cka, "eer": eer}).table("correlations")
    assert found[["dataset", "matched_on", "n"]].to_numpy().tolist() == [
        ["x", "item", 4],
        ["y", "item", 4],
        ["pooled", "item", 8],
        ["z", "label", 4],
    ]
    assert found.rho[2] == pytest.approx(spearmanr(cka[:8], eer[:8]).statistic)


def all_pairs(order):
    """Six encoders. A pair's numbers do not depend on which is listed first."""
    cells = np.random.default_rng(0).normal(size=(4, 6, 6))
    cells[3] += 2 * cells[0]
    cells += cells.transpose(0, 2, 1)
    a, b = np.transpose(list(combinations(order, 2)))
    names = np.array([*"uvwxyz"])
    measures = dict(zip(("cka", "id_mismatch", "gw", "eer"), cells[:, a, b], strict=True))
    return {"space_a": names[a], "space_b": names[b], **measures}


def test_q_adjusts_for_the_predictors_of_one_dataset():
    table = pd.DataFrame(all_pairs(range(6)))
    both = pd.concat([table.assign(dataset="x"), table.assign(dataset="y", cka=table.gw**2)])
    for _, found in correlated(both).table("correlations").groupby("dataset"):
        assert len(found) == 3
        np.testing.assert_allclose(found.q, false_discovery_control(found.p))
        np.testing.assert_allclose(found.q_encoder, false_discovery_control(found.p_encoder))


def test_held_out_r2_does_not_depend_on_the_order_of_the_spaces():
    listed, shuffled = (
        correlated(all_pairs(order)).table("regressions")[["r2_new_a", "r2_new_b"]].iloc[0].tolist()
        for order in (range(6), [3, 5, 0, 2, 4, 1])
    )
    assert 0 < listed[0] < 1
    assert shuffled == pytest.approx(listed)


def test_heat_at_different_sizes_and_constants_are_not_correlated():
    rising = [1, 2, 3, 4]
    results = correlated({"n_units": rising, "heat": rising, "gw": 1, "cka": rising, "eer": rising})
    assert correlations(results).rho.to_dict() == {"cka": 1}
    messages = " ".join(results.table("notes").message)
    assert "heat grows" in messages
    assert "gw does not vary" in messages


def test_a_table_from_a_spreadsheet():
    rows = OUTCOMES.replace(",", ";").replace(".", ",").splitlines()[1:]
    lines = [f"{row};{position}" for position, row in enumerate(rows)]
    with open("table.csv", "w", encoding="utf-8-sig", newline="") as file:
        file.write("\r\n".join(["My results", "Space A;Space B;EER;CKA", *lines]))
    succeeds("correlate table.csv --out out")
    found = correlations(embedgeom.open_results("out")).loc["cka"]
    assert found.rho == pytest.approx(spearmanr(range(6), ERRORS).statistic)
    assert 0 < found.p_encoder <= 1


def test_an_empty_table_is_refused():
    pd.DataFrame({"cka": [], "eer": []}).to_parquet("empty.parquet")
    assert "empty.parquet has no rows" in refused("correlate empty.parquet --out out")


def test_names_in_a_parquet_files_index_are_read():
    table = pd.DataFrame({"space": [*"abcd"], "accuracy": [4, 2, 3, 1]})
    table.set_index("space").to_parquet("own.parquet")
    settings = {"correlate.outcomes": "own.parquet"}
    results = embedgeom.run(SPACES, jobs=["dimension", "correlate"], settings=settings)
    assert correlations(results).n["id_mle"] == 4
