"""The regressions of one column, against other routes to the same answers."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from ppca_tfp.imputer.columns import growing, ridge
from ppca_tfp.imputer.columns.predictors import Rows
from ppca_tfp.imputer.columns.regression import fit_regression
from ppca_tfp.imputer.columns.trees import Bins, Growth, fit_trees, folds_of
from ppca_tfp.imputer.curves import find_curve


def test_a_lines_left_out_predictions_are_those_of_refitting(rng):
    design = np.insert(rng.normal(size=(40, 3)), 0, 1, axis=1)
    target, most = rng.normal(design @ [1, 2, 0, -1]), np.full(4, 1e-7)
    slopes, left_out = ridge.fit_line(design, target, np.arange(4).clip(0, 1), most)
    assert_allclose(slopes[:, 0], np.linalg.lstsq(design, target)[0], atol=1e-6)
    refits = [np.linalg.lstsq(np.delete(design, i, 0), np.delete(target, i))[0] for i in range(40)]
    assert_allclose(left_out[:, 0], (design * refits).sum(axis=1), atol=1e-6)


def test_odds_under_a_weak_penalty_are_scikit_learns(rng):
    design = np.insert(rng.normal(size=(600, 2)), 0, 1, axis=1)
    classes = (design @ rng.normal(size=(3, 3)) + rng.gumbel(size=(600, 3))).argmax(axis=1)
    slopes, _ = ridge.fit_odds(design, classes, 3, np.array([0, 1, 1]), np.full(3, 0.03))
    peer = LogisticRegression(C=1 / 0.03).fit(design[:, 1:], classes)
    assert_allclose(softmax(design @ slopes, axis=1), peer.predict_proba(design[:, 1:]), atol=0.005)


def test_trees_find_a_step_and_give_the_scores_that_they_were_stopped_by(rng):
    features = rng.normal(size=(1000, 4))
    signal = 2.0 * ((features[:, 0] > 0) ^ (features[:, 2] > 0.5))
    start, bins = np.ones((1000, 1)), Bins.of(features)
    trees, held_out = fit_trees(
        growing.SQUARED, bins, rng.normal(signal, 0.3), start, Growth(), rng
    )
    assert_allclose(1 + trees.predict(features, folds_of(1000)), held_out, atol=1e-5)
    assert np.std(1 + trees.predict(features)[:, 0] - signal) < 0.3
    trees, _ = fit_trees(growing.SQUARED, bins, rng.normal(1, 1, 1000), start, Growth(), rng)
    assert trees.predict(features).std() < 0.08


def test_a_curves_pieces_have_the_moments_of_the_table_that_it_was_fitted_to(rng):
    x, z, w = rng.multivariate_normal([1, 0, 0], (np.eye(3) + 1) / 2, 40_000).T
    rows = np.column_stack([x, rng.normal(x - w + 0.5 * x * z, 0.5), z, w])
    curve = find_curve(rows[:500])
    assert curve.response == 1
    assert find_curve(rows[:500, [0, 2, 3]]) is None
    drawn = curve.mixture(rows, np.ones(len(rows)), 200, rng).sample(len(rows), rng)
    assert_allclose(np.cov(drawn.T), np.cov(rows.T), atol=0.08)
    x, y, z, w = drawn.T
    slopes = np.linalg.lstsq(np.column_stack([x**0, x, z, w, x * z]), y)[0]
    assert_allclose(slopes, [0, 1, 0, -1, 0.5], atol=0.04)


def test_a_parabola_is_not_followed_beyond_its_rows(rng):
    def rows(x):
        return Rows(x[:, None], np.zeros((len(x), 1)), np.empty((len(x), 0)))

    x = rng.uniform(-1, 1, 500)
    model = fit_regression(rows(x), np.array([0]), rng.normal(-(x**2), 0.1), 0, rng).model
    predicted = model.predict(rows(np.array([0, 0.5, 1, 3, -3])))[:, 0]
    assert_allclose(predicted, [0, -0.25, -1, -1, -1], atol=0.1)
