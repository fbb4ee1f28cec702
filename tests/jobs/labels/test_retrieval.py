import numpy as np
import pytest
from scipy.spatial.distance import cdist

import embedgeom
from embedgeom.jobs.kernels.labels import ranks
from embedgeom.jobs.labels import all_pairs, gauge, retrieval
from support.labels import assert_close, retrieved, uneven
from support.vectors import clustered, rotated

pytest_plugins = ["support.devices", "support.labels"]

MEANS = ["rank1", "map_at_r", "mean_ap"]


def assert_agrees(found, expected, tolerance=1e-12):
    assert_close(found, expected[MEANS].mean().to_dict(), tolerance)
    points = found.points.dropna()
    assert points.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(points.average_precision, expected.mean_ap, atol=tolerance)
    np.testing.assert_allclose(points.label_agreement, expected.label_agreement, atol=tolerance)


@pytest.fixture(params=["shared pass", "own pass"])
def route(request, monkeypatch, small_tiles):
    if request.param == "own pass":
        monkeypatch.setattr(all_pairs, "keeps_marks", lambda codes: False)
        monkeypatch.setattr(retrieval, "_MARKS_A_SHARD", 2**11)


def test_the_known_values_of_facenet(lfw):
    known = {"rank1": 0.997261, "mean_ap": 0.986436, "map_at_r": 0.970002}
    assert_close(embedgeom.retrieval(*lfw), known, 5e-7)


@pytest.mark.usefixtures("route")
def test_it_agrees_with_scikit_learn(device):
    x, labels = uneven(150)
    found = embedgeom.retrieval(x, labels, normalize="none", device=device)
    assert_agrees(found, expected := retrieved(cdist(x, x), labels))
    assert found.n_queries == len(expected) < len(x)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("kind", ["vectors", "distance"])
def test_ties_and_copies_count_against_the_query_however_they_round(kind):
    x, labels = uneven(120, width=3)
    distances = cdist(lattice := np.round(x), lattice)
    source = distances if kind == "distance" else rotated(lattice, 9) + 100
    found = embedgeom.retrieval(source, labels, kind=kind, normalize="none", k=4)
    assert_agrees(found, retrieved(distances, labels, k=4))


def test_large_labels_are_searched_rather_than_compared():
    x, labels = clustered(2, ranks._FEW_MARKS + 30, 4, spread=1.5)
    found = embedgeom.retrieval(x, labels, normalize="none")
    expected = retrieved(cdist(x, x), labels, range(0, len(x), 5))
    np.testing.assert_allclose(found.points.average_precision[::5], expected.mean_ap)
    np.testing.assert_allclose(found.points.label_agreement[::5], expected.label_agreement)


@pytest.mark.usefixtures("route")
def test_float32_products_keep_the_order(monkeypatch):
    monkeypatch.setattr(gauge, "_FEW_ITEMS", 0)
    x, labels = uneven(150, width=40, spread=2)
    signs = np.sign(x)
    assert_agrees(embedgeom.retrieval(signs, labels), retrieved(cdist(signs, signs), labels))


@pytest.mark.usefixtures("route")
def test_labels_within_very_tight_clusters():
    x, labels = uneven(120)
    x = 1e-7 * x + np.random.default_rng(0).normal(size=(2, 6))[labels % 2]
    found = embedgeom.retrieval(x, labels, normalize="none")
    assert_agrees(found, retrieved(cdist(x, x), labels))


def test_items_with_no_label_are_not_ranked():
    x, labels = uneven(90)
    found = embedgeom.retrieval(x, np.where(np.arange(90) < 70, labels, -1), normalize="none")
    assert_agrees(found, retrieved(cdist(x[:70], x[:70]), labels[:70]))


def test_a_collapsed_model_finds_nothing():
    found = embedgeom.retrieval(np.ones((40, 3)), np.arange(40) // 4)
    assert (found.rank1, found.map_at_r, found.mean_ap) == (0, 0, pytest.approx(3 / 39))


def test_sampled_queries_are_exact_and_every_item_keeps_its_agreement(monkeypatch):
    monkeypatch.setattr(retrieval, "_FEWEST_QUERIES", 10)
    x, labels = uneven(210)
    labels[200:] = -1
    found = embedgeom.retrieval(x, labels, normalize="none", exact_items=100)
    expected = retrieved(cdist(x[:200], x[:200]), labels[:200])
    asked = found.points.average_precision.dropna().index
    assert found.n_queries == len(asked) == 50
    assert_close(found, expected.loc[asked, MEANS].mean().to_dict())
    np.testing.assert_allclose(found.points.label_agreement.dropna(), expected.label_agreement)


@pytest.mark.parametrize("exact_items", [50_000, 1000])
def test_two_percent_of_wrong_labels_have_the_lowest_agreement(lfw, exact_items):
    x, labels = lfw[0], lfw[1].to_numpy(copy=True)
    rng = np.random.default_rng(0)
    wrong = rng.choice(len(x), len(x) // 50, replace=False)
    labels[wrong] = [rng.choice(labels[labels != labels[row]]) for row in wrong]
    agreement = embedgeom.retrieval(x, labels, exact_items=exact_items).points.label_agreement
    assert np.isin(wrong, agreement.nsmallest(len(wrong)).index).mean() >= 0.9


@pytest.mark.parametrize(
    ("labels", "message"),
    [(None, "two different labels"), ([0] * 6, "two different labels"), (range(6), "two items")],
)
def test_it_needs_a_label_to_find_and_one_to_avoid(labels, message):
    with pytest.raises(embedgeom.InputError, match=message):
        embedgeom.retrieval(np.eye(6), labels)


@pytest.mark.usefixtures("route")
def test_a_space_too_large_to_keep_in_memory(monkeypatch):
    monkeypatch.setattr("embedgeom.execution.worker.Resources.resident_memory", 1000)
    x, labels = uneven(120)
    assert_agrees(embedgeom.retrieval(x, labels, normalize="none"), retrieved(cdist(x, x), labels))
