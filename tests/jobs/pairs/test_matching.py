import numpy as np
import pandas as pd
import pytest
from sklearn.cross_decomposition import CCA
from sklearn.decomposition import PCA

import embedgeom
from embedgeom.jobs.kernels.stats import splits
from support.vectors import cells, ignore_notes, roc_rates, unit, views

pytestmark = ignore_notes


def scikit_learn_rates(x, y, is_test, components, labels=None):
    pcas = [PCA(components, svd_solver="full").fit(each[~is_test]) for each in (x, y)]
    a, b = (pca.transform(each) for pca, each in zip(pcas, (x, y), strict=True))
    cca = CCA(components, max_iter=100_000, tol=1e-14).fit(a[~is_test], b[~is_test])
    a, b = (unit(each[is_test] / each[~is_test].std(axis=0)) for each in cca.transform(a, b))
    scores = a @ b.T
    labels = np.arange(len(scores)) if labels is None else labels[is_test]
    return roc_rates(scores.diagonal(), scores[labels[:, None] != labels])


@pytest.mark.parametrize("widths", [(8, 12), (8, 300)])
def test_it_equals_scikit_learn_on_the_same_splits(widths):
    x, y = views(150, widths, noise=1.5)
    splits = [np.random.default_rng([7, i]).choice(150, 30, replace=False) for i in range(3)]
    eer, auc = np.transpose(
        [scikit_learn_rates(unit(x), unit(y), np.isin(range(150), rows), 5) for rows in splits]
    )
    found = embedgeom.matching(x, y, components=5, repeats=3, seed=7)
    assert found.values == pytest.approx(
        {"eer": eer.mean(), "eer_sd": eer.std(ddof=1), "auc": auc.mean()}
        | {"components_used": 5, "split_by": "unit"},
        abs=1e-4,
    )


def test_components_stop_at_the_rank_and_at_half_the_training_units():
    assert embedgeom.matching(*views(200, [30, 30], noise=0)).components_used == 4
    with pytest.warns(embedgeom.MeasureWarning, match="uses 19 components"):
        assert embedgeom.matching(*views(50, [60, 60])).components_used == 19


def test_the_papers_preset_has_one_split_and_no_limit():
    found = embedgeom.matching(*views(50, [60, 60]), preset="paper")
    assert (found.components_used, found.eer_sd) == (39, None)


def test_a_linear_copy_is_matched_without_error():
    found = embedgeom.matching(*views(100, [6, 9], noise=0), normalize="none")
    assert (found.eer, found.auc) == (0, 1)


def test_it_needs_20_units():
    with pytest.raises(embedgeom.InputError, match=r"20 units.* 19"):
        embedgeom.matching(*views(19, [3, 3]))


def unrelated(times, noise=0.0, n=40):
    """Two independent arrays with each row repeated, and the number of each row's original."""
    rng, originals = np.random.default_rng(0), np.arange(n).repeat(times)
    x, y = rng.normal(size=(2, n, 64))[:, originals]
    return *(each + noise * rng.normal(size=x.shape) for each in (x, y)), originals


def labelled(x, y, labels_x, labels_y, **settings):
    ids = [f"{row:04}" for row in range(len(x))]
    spaces = [
        {"name": name, "source": rows, "items": pd.DataFrame({"item": ids, **about})}
        for name, rows, labels in (("x", x, labels_x), ("y", y, labels_y))
        for about in [{} if labels is None else {"label": labels}]
    ]
    study = embedgeom.Study(space=spaces, jobs=["matching"], **settings)
    return embedgeom.run(study).table("pairs").iloc[0]


@pytest.mark.parametrize(("times", "noise"), [(5, 0), (5, 1e-3), (30, 1e-6), (30, 1e-3)])
def test_copies_do_not_make_unrelated_spaces_match(times, noise):
    found = embedgeom.matching(*unrelated(times, noise)[:2])
    assert found.eer == pytest.approx(0.5, abs=0.1)
    assert (found.components_used, found.split_by) == (15, "unit")


@pytest.mark.parametrize("exact", [0, 1])
def test_copies_in_either_space_are_enough(exact):
    pair = list(unrelated(5, 0.1)[:2])
    pair[exact] = unrelated(5)[exact]
    assert embedgeom.matching(*pair).eer == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("sides", ["both", "first", "second", "halves"])
def test_labels_do_not_make_unrelated_spaces_match(sides):
    x, y, people = unrelated(5, 0.1)
    halves = [np.where(people % 2 == half, people.astype(str), "") for half in (0, 1)]
    labels = {"first": [people, None], "second": [None, people], "halves": halves}
    found = labelled(x, y, *labels.get(sides, [people, people]))
    assert (found.eer, found.split_by) == (pytest.approx(0.5, abs=0.1), "label")


def test_the_split_can_be_chosen():
    x, y, people = unrelated(5, 0.1)
    for settings in ({"matching": {"split": "unit"}}, {"preset": "paper"}):
        found = labelled(x, y, people, people, **settings)
        assert (found.eer < 0.2, found.split_by) == (True, "unit")
    assert labelled(x, y, people % 19, None).split_by == "unit"
    assert labelled(x, y, people % 19, None, matching={"split": "label"}).split_by == "label"
    with pytest.raises(embedgeom.InputError, match="3 or more labels"):
        embedgeom.matching(x, y, split="label")


def test_a_split_by_label_equals_scikit_learn():
    x, y = views(150, (8, 12), noise=1.5)
    people = np.arange(150) % 25
    is_test = np.isin(range(150), splits.draw(people, np.arange(150), 0.2, 2000, [0, 0]).scored)
    assert is_test.sum() == 6 * len(set(people[is_test])) == 30
    expected = scikit_learn_rates(unit(x), unit(y), is_test, 5, people)
    found = labelled(x, y, people, people, matching={"components": 5, "repeats": 1})
    assert (found.eer, found.auc) == pytest.approx(expected, abs=1e-4)


def test_copies_of_related_rows_are_not_each_others_impostors():
    x, y = (each.repeat(5, axis=0) for each in views(60, [6, 9], noise=0))
    assert embedgeom.matching(x, y, normalize="none").eer == 0


def test_a_blank_in_every_label_does_not_join_the_labels():
    x, y = views(400, [6, 9], noise=0)
    x[::2], y[::2] = x[0], y[0]
    people = np.arange(400) // 10
    found = labelled(x, y, people, people, normalize="none")
    assert (found.eer, found.split_by) == (0, "label")


def test_too_few_distinct_units_give_no_number():
    with pytest.raises(embedgeom.InputError, match=r"copies in neither space, and has 12"):
        embedgeom.matching(*unrelated(5, n=12)[:2])


@pytest.mark.parametrize("seed", range(20))
def test_no_scored_row_has_a_copy_or_a_label_mate_in_training(seed):
    rng = np.random.default_rng(seed)
    labels = splits.by_value(rng.geometric(0.05, 500))
    copied = splits.by_value(rng.integers(800, size=500))
    drawn = splits.draw(labels, copied, 0.2, 30, [seed])
    training = np.setdiff1d(range(500), [*drawn.scored, *drawn.unused])
    assert len(set(copied[drawn.scored])) == len(drawn.scored) <= 30
    assert drawn.n_distinct == len(set(copied[training]))
    for groups in (labels, copied):
        assert set(groups[drawn.scored]).isdisjoint(groups[training])


def test_one_distant_row_does_not_make_the_others_copies():
    x, y = views(200, [6, 6], noise=0)
    x[0] *= 1e5
    found = cells({"x": x, "y": y}, "pairs", jobs=["matching"], normalize="none")
    assert found["auc"] > 0.9
