import numpy as np
import pytest
from sklearn.cross_decomposition import CCA
from sklearn.decomposition import PCA

import embedgeom
from support.vectors import ignore_notes, roc_rates, unit, views

pytestmark = ignore_notes


def scikit_learn_rates(x, y, is_test, components):
    pcas = [PCA(components, svd_solver="full").fit(each[~is_test]) for each in (x, y)]
    a, b = (pca.transform(each) for pca, each in zip(pcas, (x, y), strict=True))
    cca = CCA(components, max_iter=100_000, tol=1e-14).fit(a[~is_test], b[~is_test])
    a, b = (unit(each[is_test] / each[~is_test].std(axis=0)) for each in cca.transform(a, b))
    scores = a @ b.T
    return roc_rates(scores.diagonal(), scores[~np.eye(len(scores), dtype=bool)])


@pytest.mark.parametrize("widths", [(8, 12), (8, 300)])
def test_it_equals_scikit_learn_on_the_same_splits(widths):
    x, y = views(150, widths, noise=1.5)
    splits = [np.random.default_rng([7, i]).choice(150, 30, replace=False) for i in range(3)]
    eer, auc = np.transpose(
        [scikit_learn_rates(unit(x), unit(y), np.isin(range(150), rows), 5) for rows in splits]
    )
    found = embedgeom.matching(x, y, components=5, repeats=3, seed=7)
    assert found.values == pytest.approx(
        {"eer": eer.mean(), "eer_sd": eer.std(ddof=1), "auc": auc.mean(), "components_used": 5},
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
