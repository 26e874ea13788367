"""The regressions of one column, against other routes to the same answers."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from ppca_tfp.imputer.columns import growing, ridge
from ppca_tfp.imputer.columns.trees import Bins, Growth, fit_trees, folds_of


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
