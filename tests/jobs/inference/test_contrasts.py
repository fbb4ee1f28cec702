import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import squareform

import embedgeom
from embedgeom.jobs.spaces import Dataset
from embedgeom.planning import planner
from support.subjects import simulate

STACK, MODELS = simulate()
RAW = {"normalize": "none"}


def run(reference=STACK, models=MODELS, **study):
    spaces = [{"name": name, "source": values, **RAW} for name, values in models.items()]
    spaces.insert(1, {"name": "people", "source": reference, "kind": "distance"})
    study = {"jobs": ["subjects", "contrasts"], **study}
    return embedgeom.run(embedgeom.Study(space=spaces, **study))


def test_a_study_contrasts_the_values_of_its_pairs():
    results = run()
    table, pairs = results.table("contrasts"), results.table("pairs").dropna(subset="rsa_subjects")
    value = dict(zip(MODELS, pairs.rsa_subjects, strict=True))
    assert set(zip(table.reference, table.measure, strict=True)) == {("people", "rsa_subjects")}
    assert table.difference.tolist() == pytest.approx(
        [value[a] - value[b] for a, b in (("all", "half"), ("all", "none"), ("half", "none"))]
    )
    assert table.q.tolist() == pytest.approx(stats.false_discovery_control(table.p))
    assert (table.ci_low > 0).all()
    assert (table.ci_low + table.ci_high).tolist() == pytest.approx(2 * table.difference)
    assert results.table("spaces").n_subjects.dropna().tolist() == [6]
    assert not results.failed


def test_both_are_resampled_alike():
    near = MODELS["half"] + np.random.default_rng(1).normal(size=(40, 2)) / 100
    models = {"half": MODELS["half"], "same": 2 * MODELS["half"], "near": near}
    same, close, _ = embedgeom.contrasts(models, STACK, **RAW).contrasts.itertuples()
    assert (same.difference, same.se, same.p) == (0, 0, 1)
    assert 0 < close.se < embedgeom.subjects(STACK, near, **RAW).rsa_subjects_se / 20


def test_a_single_matrix_is_a_reference_for_any_measure_of_pairs():
    names, mean = ["rsa_direct", "rsa_geodesic", "mutual_knn"], STACK.mean(axis=0)
    settings = {"contrasts": {"measures": names}, "subjects": {"half_samples": 5}}
    results = run(mean, jobs=["rsa", "mutual_knn", "contrasts"], **settings)
    table, pairs = results.table("contrasts"), results.table("pairs")
    found = table[(table.space_a == "all") & (table.space_b == "none")].set_index("measure")
    expected = pairs[(pairs.space_a == "people") | (pairs.space_b == "people")][names]
    assert found.difference.tolist() == pytest.approx(expected.iloc[0] - expected.iloc[2])
    assert set(table.reference) == {"people"}
    assert (found.p < 0.05).all()


def test_two_models_meet_on_the_units_that_both_have():
    ids = pd.Index([f"id{at:02}" for at in range(40)], name="item")
    frames = {name: pd.DataFrame(each, ids).add_prefix("d") for name, each in MODELS.items()}
    items = pd.DataFrame({"item": ids}), None
    found, expected = (
        embedgeom.contrasts({"a": frames["all"][a], "b": frames["half"][b]}, STACK, items=items)
        for a, b in ((slice(2, None), slice(-2)), (slice(2, -2),) * 2)
    )
    pd.testing.assert_frame_equal(found.contrasts, expected.contrasts)
    assert found.contrasts.n_units[0] == 36


@pytest.mark.parametrize("n_labels", [8, 40])
def test_labelled_spaces_are_contrasted_with_no_reference(n_labels):
    rng, labels = np.random.default_rng(0), np.arange(240) % n_labels
    items = rng.normal(size=(n_labels, 6))[labels] + rng.normal(size=(240, 6)) / 3
    spaces = {"clean": items, "noisy": items + rng.normal(size=(240, 6)) / 2, "copy": -items}
    table = embedgeom.contrasts(spaces, labels=labels).contrasts
    clean, noisy = (
        {**embedgeom.retrieval(x, labels).values, **embedgeom.verification(x, labels).values}
        for x in (items, spaces["noisy"])
    )
    assert table.reference.isna().all()
    assert table.measure[:3].tolist() == ["rank1", "mean_ap", "verification_eer"]
    for row in table[:3].itertuples():
        assert row.difference == pytest.approx(clean[row.measure] - noisy[row.measure])
        errors = clean[f"{row.measure}_se"], noisy[f"{row.measure}_se"]
        assert abs(errors[0] - errors[1]) < row.se < np.hypot(*errors) * 1.1
        assert max(row.q, row.p_a, row.p_b) < 0.01
    assert table.p[3:6].tolist() == [1, 1, 1]


def test_labelled_spaces_meet_on_their_shared_items_and_may_be_at_chance():
    rng, ids = np.random.default_rng(0), pd.Index([f"id{at}" for at in range(200)], name="item")
    a, b = (
        pd.DataFrame(values, ids).add_prefix("d").assign(label=[f"p{at % 25}" for at in range(200)])
        for values in rng.normal(size=(2, 200, 4))
    )
    found, expected = (embedgeom.contrasts({"a": x, "b": b[30:]}).contrasts for x in (a, a[30:]))
    pd.testing.assert_frame_equal(found, expected)
    assert found[["p_a", "p_b"]].stack().between(0.005, 0.9995).all()


def test_mistakes_are_refused():
    with pytest.raises(embedgeom.InputError, match=r"no space named 'peple'.*people"):
        run(contrasts={"reference": "peple"})
    with pytest.raises(embedgeom.InputError, match=r"'rank_1' cannot be contrasted.*rank1"):
        run(contrasts={"measures": ["rank_1"]})
    with pytest.raises(embedgeom.InputError, match="Needs two spaces that pair with a third"):
        embedgeom.contrasts(MODELS)


def test_half_samples_move_whole_labels():
    labels = np.arange(120) // 3
    people, models = (
        squareform(STACK.mean(axis=0)),
        {name: MODELS[name] for name in ("all", "half")},
    )
    copies = {name: each[labels] for name, each in models.items()}, people[labels][:, labels]
    options = {"measures": ["cka"], "half_samples": 10, "match": "row", **RAW}
    once, labelled = (
        embedgeom.contrasts(*sources, **more, **options).contrasts.se[0]
        for sources, more in (
            ((models, people), {}),
            (copies, {"labels": [f"{at:02}" for at in labels]}),
        )
    )
    assert labelled == pytest.approx(once)


@pytest.mark.parametrize("reference", [None, "people"])
def test_by_default_many_lists_of_items_are_not_each_measured_against_all(reference, monkeypatch):
    ids = pd.Index([f"id{at:02}" for at in range(40)], name="item")
    frame = pd.DataFrame(MODELS["all"], ids).add_prefix("d")
    frame = frame if reference else frame.assign(label=["x", "y"] * 20)
    spaces = [{"name": f"m{at}", "source": frame[min(at, 7) :]} for at in range(3, 9)]
    spaces += [{"name": "people", "source": frame}] * bool(reference)
    pairs = {"against": reference} if reference else []
    study = {"jobs": ["contrasts"], "pairs": pairs, "match": "item"}

    def contrasted(spaces):
        results = embedgeom.run(embedgeom.Study(space=spaces, **study))
        table = results.table("contrasts")
        return set(zip(table.space_a, table.space_b, strict=True)), set(results.table("notes").code)

    assert len(contrasted(spaces)[0]) == 6 * 5 / 2
    # As a default job, without the time that all the others would take.
    monkeypatch.setattr(planner, "Dataset", lambda *given, is_named: Dataset(*given, False))
    found, notes = contrasted(spaces)
    assert found == {("m7", "m8")}
    assert "not_contrasted" in notes
    assert len(contrasted(spaces[1:])[0]) == 5 * 4 / 2


def test_the_findings_rank_by_no_measure_that_is_at_chance():
    unrelated = dict(zip("ab", np.random.default_rng(1).normal(size=(2, 40, 4)), strict=True))
    findings = run(models=unrelated).findings
    assert "rsa_subjects ranks nothing: no space beats chance" in findings[0]
    assert not [each for each in findings if "explains" in each]
