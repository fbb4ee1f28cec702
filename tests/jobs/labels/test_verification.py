import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import embedgeom
from embedgeom.jobs import duplicates
from embedgeom.jobs.kernels.labels import bins
from embedgeom.jobs.labels import gauge
from support.labels import all_trials, assert_close, uneven, verified
from support.vectors import clustered, ignore_notes, rotated, unit

pytest_plugins = ["support.devices", "support.labels"]
pytestmark = ignore_notes


def test_the_known_values_of_facenet(lfw):
    found = embedgeom.verification(*lfw)
    assert_close(found, {"verification_eer": 0.006626, "verification_auc": 0.999130}, 5e-7)
    assert_close(found, {"tar_1e3": 0.96840, "min_dcf": 0.10726}, 5e-6)


@pytest.mark.usefixtures("small_tiles")
def test_it_agrees_with_scikit_learn(device):
    x, labels = uneven(200)
    distances, same = all_trials(cdist(x, x), labels)
    found = embedgeom.verification(x, labels, normalize="none", prior=0.3, device=device)
    assert_close(found, verified(distances, same, prior=0.3))
    assert (found.n_genuine, found.n_impostor) == (same.sum(), (~same).sum())


def test_the_threshold_and_each_point_of_det_give_their_rates():
    x, labels = uneven(200)
    distances, same = all_trials(cdist(x, x), labels)
    found = embedgeom.verification(x, labels, normalize="none")
    accepted = distances <= found.det.threshold.to_numpy()[:, None]
    np.testing.assert_allclose(found.det.far, accepted[:, ~same].mean(axis=1), atol=1e-12)
    np.testing.assert_allclose(found.det.frr, 1 - accepted[:, same].mean(axis=1), atol=1e-12)
    assert 150 < len(found.det) <= 301
    assert found.det.frr.iloc[-1] == 0
    threshold = embedgeom.error_rates(-distances, same).threshold
    assert found.verification_threshold == pytest.approx(-threshold, rel=2e-4)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("kind", ["vectors", "distance"])
def test_ties_stay_tied_and_copies_are_left_out(kind):
    x, labels = uneven(160, width=3)
    distances = cdist(lattice := np.round(x), lattice)
    source = distances if kind == "distance" else rotated(lattice, 9) + 100
    found = embedgeom.verification(source, labels, kind=kind, normalize="none")
    assert_close(found, verified(*all_trials(distances, labels)))


@pytest.mark.parametrize("searched_rows", [4096, 0])
def test_near_copies_are_left_out_with_or_without_a_search(monkeypatch, searched_rows):
    monkeypatch.setattr(duplicates, "_SEARCHED_ROWS", searched_rows)
    x, labels = clustered(30, 4, 8)
    copies = np.vstack([x, x + 1e-5, np.ones((200, 8))])
    found = embedgeom.verification(copies, np.r_[labels, labels, np.arange(200) + 100])
    assert found.n_genuine == 30 * (8 * 7 // 2 - 4)
    assert found.n_genuine + found.n_impostor == 440 * 439 // 2 - 120 - 200 * 199 // 2


def test_a_matrix_with_negative_values_needs_only_its_order():
    x, labels = uneven(60)
    distances = cdist(x, x)
    with pytest.warns(embedgeom.MeasureWarning, match="after a constant"):
        found = embedgeom.verification(distances - 0.9 * (distances > 0), labels, kind="distance")
    assert_close(found, verified(*all_trials(distances, labels)))


@pytest.mark.parametrize(
    ("shape", "precision", "is_even"),
    [
        (lambda x: x, "float32", True),
        (np.sign, "float32", False),
        (lambda x: x + 300 * (np.arange(len(x)) // 450)[:, None], "float64", False),
    ],
    ids=["smooth", "binary", "far clusters"],
)
def test_many_trials_are_binned_to_within_1e_4(monkeypatch, shape, precision, is_even):
    chosen, index = set(), bins.index
    monkeypatch.setattr(gauge, "_FEW_ITEMS", 0)
    monkeypatch.setattr(
        bins, "index", lambda *a: chosen.add((a[1], a[0][-1] == np.inf)) or index(*a)
    )
    x, labels = clustered(4, 225, 200, spread=3)
    x = shape(x)
    found = embedgeom.verification(x, labels, normalize="none")
    assert chosen == {(precision, is_even)}
    assert_close(found, verified(*all_trials(cdist(x, x), labels)), 1e-4)


def test_float32_results_do_not_depend_on_the_shards(monkeypatch, small_tiles):
    monkeypatch.setattr(gauge, "_FEW_ITEMS", 0)
    x, labels = uneven(200, width=70, spread=3)
    one, other = (embedgeom.verification(x, labels, chunk_rows=rows) for rows in (None, 30))
    assert one.values == other.values


def test_sampled_impostors_keep_every_genuine_trial(lfw):
    found = embedgeom.verification(*lfw, exact_items=500)
    assert found.n_genuine == 15789
    assert found.n_impostor == pytest.approx(2921 * 486 / 2, rel=0.01)
    assert found.verification_eer == pytest.approx(0.006626, abs=3e-4)


def test_a_sampled_large_label_keeps_its_weight():
    """One large, loose label has most genuine trials, although few of them are counted."""
    x, labels = clustered(60, 10, 12, spread=0.3)
    labels[:300] = 0
    exact, sampled = (embedgeom.verification(x, labels, exact_items=most) for most in (600, 60))
    assert sampled.n_genuine == exact.n_genuine
    assert sampled.verification_auc == pytest.approx(exact.verification_auc, abs=0.01)


def test_groups_have_their_own_eer_and_errors_at_the_common_threshold():
    x, labels = uneven(180)
    items = pd.DataFrame({"item": [f"i{999 - row}" for row in range(180)], "label": labels})
    items["site"] = np.where(np.arange(180) < 170, np.where(labels % 3, "north", "south"), None)
    items["take"] = np.arange(180) % 2
    items.loc[0, "site"] = "alone"
    with pytest.warns(embedgeom.MeasureWarning, match="1 of 5 groups.* site = alone"):
        found = embedgeom.verification(x, items=items, by=["site", "take"])
    groups = found.groups.set_index(["column", "value"])
    assert groups.loc["site", "alone"][["eer", "far", "frr"]].isna().all()
    for (column, value), row in groups.dropna().iterrows():
        own = (items[column].astype(str) == value).to_numpy()
        distances, same = all_trials(cdist(unit(x[own]), unit(x[own])), labels[own])
        accepted = distances <= found.verification_threshold
        expected = verified(distances, same)["verification_eer"], accepted[~same].mean()
        assert (row.eer, row.far, row.frr) == pytest.approx((*expected, 1 - accepted[same].mean()))
    assert len(groups.dropna()) == 4


@pytest.mark.parametrize(
    ("by", "message"), [("sight", "Did you mean 'site'"), ("age", "300 values")]
)
def test_a_column_that_makes_no_groups_is_refused(by, message):
    x, labels = uneven(300)
    items = pd.DataFrame({"label": labels, "site": "north", "age": np.arange(300) / 7})
    with pytest.raises(embedgeom.InputError, match=message):
        embedgeom.verification(x, items=items, by=by)


def test_a_rate_with_too_few_impostors_is_null_with_a_note():
    with pytest.warns(embedgeom.MeasureWarning, match="no tar_1e3 or tar_1e4"):
        found = embedgeom.verification(*clustered(20, 5, 4))
    assert found.tar_1e2 > 0
    assert found.tar_1e3 is found.tar_1e4 is None


def test_labels_that_are_far_apart_have_no_error():
    found = embedgeom.verification(*clustered(20, 12, 30, spread=0.01))
    assert (found.verification_eer, found.verification_auc, found.min_dcf) == (0, 1, 0)


def test_a_collapsed_model_has_no_trials():
    with pytest.raises(embedgeom.InputError, match="No genuine trial is left"):
        embedgeom.verification(np.ones((40, 3)), np.arange(40) // 4)


def test_both_jobs_share_one_pass_and_predict_each_other():
    spaces = {f"noise{at}": uneven(80, spread=0.3 * at)[0] for at in range(1, 5)}
    settings = {"correlate": {"target": "mean_ap", "predictors": ["verification_eer"]}}
    items = pd.DataFrame({"label": uneven(80)[1]})
    results = embedgeom.run(spaces, items=items, jobs=["correlate"], settings=settings)
    assert results.table("correlations").rho.tolist() == pytest.approx([-1])
    one = embedgeom.run({"x": spaces["noise1"]}, items=items, jobs=["verification"]).manifest
    passes = [
        [s["shards"] for s in m["steps"] if s["job"] == "labels"] for m in (results.manifest, one)
    ]
    assert passes[0] == 4 * passes[1] > []
