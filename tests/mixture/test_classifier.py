import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn import datasets

import ppca_tfp as pt


@pytest.mark.parametrize("scale", [False, True])
def test_probabilities_follow_bayes_rule_on_the_observed_cells(scale):
    data, labels = datasets.load_iris(return_X_y=True)
    priors, gaussian = np.array([0.2, 0.5, 0.3]), pt.GaussianMixture(1, prior_rows=0)
    model = pt.DensityClassifier(gaussian, priors=priors, scale=scale).fit(data, labels)
    classes = [data[labels == label, :2] for label in range(3)]
    normals = [stats.multivariate_normal(c.mean(axis=0), np.cov(c.T, bias=True)) for c in classes]
    log_joint = np.column_stack([normal.logpdf(data[:, :2]) for normal in normals]) + np.log(priors)
    data[:, 2:] = np.nan
    assert_allclose(model.predict_proba(data), special.softmax(log_joint, axis=1), atol=1e-6)
    assert_allclose(model.score_samples(data), special.logsumexp(log_joint, axis=1), atol=1e-6)


def test_digits_with_a_third_of_their_pixels_hidden_keep_their_text_labels():
    data, digits = datasets.load_digits(return_X_y=True)
    data, labels = (
        pt.hide_at_random(data, 0.33, random_state=0),
        np.array(list("abcdefghij"))[digits],
    )
    model = pt.DensityClassifier(pt.PPCA(6), random_state=0).fit(data[::2], labels[::2])
    assert model.score(data[1::2], labels[1::2]) > 0.92


def test_a_class_that_never_observed_a_column_borrows_the_tables():
    data, labels = datasets.load_iris(return_X_y=True)
    gappy = data.copy()
    gappy[labels == 0, 1] = np.nan
    model = pt.DensityClassifier(random_state=0).fit(gappy, labels)
    assert model.score(data, labels) > 0.95
    assert_allclose(model.impute(gappy)[:50, 1], data[50:, 1].mean(), atol=1e-3)


def test_progress_reaches_each_class_unless_the_model_has_its_own(capsys):
    data, labels = datasets.load_iris(return_X_y=True)
    pt.DensityClassifier(pt.GaussianMixture(1, progress=False), progress=True).fit(data, labels)
    assert capsys.readouterr().err == ""
    pt.DensityClassifier(pt.GaussianMixture(1), progress=True).fit(data, labels)
    assert "GaussianMixture" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "labels", "message"),
    [
        ({}, ["a"] * 9 + ["rare"], "class 'rare'.*2 rows"),
        ({}, ["a"] * 9 + [None], "row 9"),
        ({}, [0, 1], "10 rows but 2 labels"),
        ({"priors": [1]}, [0, 1] * 5, "priors"),
        ({"model": "PPCA"}, [0, 1] * 5, "density model"),
    ],
)
def test_bad_input_is_named(arguments, labels, message, rng):
    with pytest.raises((ValueError, TypeError), match=message):
        pt.DensityClassifier(**arguments).fit(rng.normal(size=(10, 3)), labels)
