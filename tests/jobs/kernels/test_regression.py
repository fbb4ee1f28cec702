from itertools import combinations, product

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from embedgeom.jobs.kernels.stats.regression import design_matrix, fit, new_encoder_predictions

X = np.random.default_rng(0).normal(size=(12, 3))
Y = X @ [1, -2, 0] + np.random.default_rng(1).normal(size=12)


@pytest.mark.parametrize("units", [[1, 1, 1], [1e-12, 1, 1e12]])
def test_it_equals_scikit_learn_in_any_units(units):
    r2 = LinearRegression().fit(X, Y).score(X, Y)
    left_out = r2_score(Y, cross_val_predict(LinearRegression(), X, Y, cv=LeaveOneOut()))
    expected = (r2, 1 - (1 - r2) * 11 / 8, left_out)
    assert fit(design_matrix(X * units), Y) == pytest.approx(expected)


def test_a_repeated_predictor_adds_nothing():
    assert fit(design_matrix(X[:, [0, 1, 0]]), Y) == pytest.approx(fit(design_matrix(X[:, :2]), Y))


def test_too_few_training_pairs_predict_nothing():
    against_one = np.column_stack([np.zeros(12, int), np.arange(1, 13)])
    assert np.isnan(new_encoder_predictions(design_matrix(X), Y, against_one, 0)).all()
    assert np.isfinite(new_encoder_predictions(design_matrix(X), Y, against_one, 1)).all()


def predicted_without(encoder, pairs, row):
    train = ~(pairs == encoder).any(axis=1)
    x, y = X[: len(pairs), :1], Y[: len(pairs)]
    return LinearRegression().fit(x[train], y[train]).predict(x[[row]])[0]


@pytest.mark.parametrize("side", [0, 1])
def test_pairs_with_no_sides_hold_out_each_end_in_turn(side):
    pairs = np.array(list(combinations(range(5), 2)))
    expected = [[predicted_without(e, pairs, row) for row, e in enumerate(end)] for end in pairs.T]
    found = new_encoder_predictions(design_matrix(X[:10, :1]), Y[:10], pairs, side)
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("side", [0, 1])
def test_two_camps_are_the_sides_however_they_are_listed(side):
    pairs = np.array(list(product([5, 0, 2, 4], [1, 3, 6])))
    expected = [predicted_without(e, pairs, row) for row, e in enumerate(pairs[:, side])]
    listed = np.vstack([pairs[:1], np.sort(pairs[1:])])
    found = new_encoder_predictions(design_matrix(X[:, :1]), Y, listed, side)
    np.testing.assert_allclose(found, [expected])
