import numpy as np
import pytest
from scipy.spatial.distance import cosine, pdist

import embedgeom
from support.vectors import clustered, unit


@pytest.mark.parametrize("normalize", ["l2", "none"])
@pytest.mark.parametrize("chunk_rows", [None, 7])
def test_it_follows_its_equations_with_uneven_labels(normalize, chunk_rows):
    rows = clustered(9, 10, 6)[0]
    labels = np.random.default_rng(0).geometric(0.25, len(rows))
    prepared = unit(rows) if normalize == "l2" else rows
    centroids = {label: prepared[labels == label].mean(axis=0) for label in set(labels)}
    in_company = np.flatnonzero(np.bincount(labels)[labels] > 1)
    assert 0 < len(in_company) < len(rows)
    intra = np.mean([cosine(rows[row], centroids[labels[row]]) for row in in_company])
    inter = pdist(list(centroids.values()), "cosine").mean()
    found = embedgeom.compactness(rows, labels, normalize=normalize, chunk_rows=chunk_rows)
    assert found.values == pytest.approx(
        {"intra": intra, "inter": inter, "compactness_gap": inter - intra}
    )


@pytest.mark.parametrize("empty", ["", None, float("nan")])
def test_items_with_no_label_are_not_a_class(empty):
    rows, labels = clustered(5, 8, 6)
    some = [f"n{label}" for label in labels[:32]] + [empty] * 8
    expected = embedgeom.compactness(rows[:32], labels[:32])
    assert embedgeom.compactness(rows, some).values == pytest.approx(expected.values)


@pytest.mark.parametrize("labels", [None, ["same"] * 10])
def test_it_needs_two_labels(labels):
    with pytest.raises(embedgeom.InputError, match="two different labels"):
        embedgeom.compactness(clustered(2, 5, 3)[0], labels)


@pytest.mark.parametrize("labels", [np.eye(10), "person"])
def test_labels_must_be_one_a_row(labels):
    with pytest.raises(embedgeom.InputError, match="one label a row"):
        embedgeom.compactness(clustered(2, 5, 3)[0], labels)


def test_rows_of_very_different_lengths_keep_their_angles():
    rows = np.array([[1, 0], [1e-200, 1e-200], [0, 1], [0, 1e-200]])
    found = embedgeom.compactness(rows, [0, 0, 1, 1], normalize="none")
    assert found.intra == pytest.approx((1 - np.sqrt(0.5)) / 4)


def test_labels_in_order_in_a_space_too_large_to_keep_in_memory(monkeypatch):
    x = np.random.default_rng(0).normal(size=(900, 12))
    labels = [f"{row // 30:02}" for row in range(900)]
    expected = embedgeom.compactness(x, labels).intra
    monkeypatch.setattr("embedgeom.ingest.source.BLOCK_VALUES", 1200)
    monkeypatch.setattr("embedgeom.execution.worker.Resources.resident_memory", 20_000)
    found = embedgeom.compactness(x, labels, chunk_rows=7).intra
    assert found == pytest.approx(expected, rel=1e-12)


def test_lone_items_do_not_make_noise_look_compact():
    rows = np.random.default_rng(0).normal(size=(60, 64))
    found = embedgeom.compactness(rows, [*range(50), *[50] * 5, *[51] * 5])
    assert found.intra == pytest.approx(embedgeom.compactness(rows[50:], [0] * 5 + [1] * 5).intra)
    assert found.intra == pytest.approx(1 - 5**-0.5, abs=0.05)


def test_only_lone_items_leave_a_null_and_a_note():
    rows = np.random.default_rng(0).normal(size=(10, 4))
    with pytest.warns(embedgeom.MeasureWarning, match="No label has two items"):
        found = embedgeom.compactness(rows, range(10))
    assert (found.intra, found.compactness_gap) == (None, None)
    assert found.inter == pytest.approx(pdist(rows, "cosine").mean())
