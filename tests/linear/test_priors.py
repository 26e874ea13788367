"""The default priors of the joints, and the user's own."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import ppca_tfp as pt
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.tensorflow import tfb, tfd
from ppca_tfp.joints.bayesian_pca import bayesian_pca
from ppca_tfp.joints.factor_analysis import factor_analysis
from ppca_tfp.joints.ica import ica
from ppca_tfp.joints.mixture import collapsed_mixture
from ppca_tfp.joints.ppca import ppca
from ppca_tfp.joints.units import Units

X = pt.make_low_rank(100, 6, 2, random_state=0).data * np.geomspace(10, 40, 6) + 1000
NORMAL = tfd.Normal(0.0, 1.0)


@pytest.mark.parametrize(
    ("joint", "sizes"),
    [
        (ppca, [5]),
        (factor_analysis, [5]),
        (bayesian_pca, [5]),
        (ica, [["peaked"] * 5]),
        (collapsed_mixture, [1, 5]),
    ],
)
def test_tables_drawn_from_the_default_priors_are_about_as_wide_as_the_data(joint, sizes):
    program = joint(30, 6, *sizes, units=Units.of(Table(X, standardise=True)))
    tables = np.array([program.sample(seed=[0, seed]).x for seed in range(12)])
    ratios = np.sqrt(np.mean(tables.var(axis=1) / X.var(axis=0), axis=1))
    assert 0.3 < ratios.min() < ratios.max() < 3
    assert np.abs((tables.mean(axis=1) - X.mean(axis=0)) / X.std(axis=0)).max() < 12


def test_a_prior_on_the_mean_gives_the_conjugate_posterior_and_survives_copying(tmp_path):
    prior = tfd.MultivariateNormalDiag(np.full(6, 1003.0), np.full(6, 2.0))
    priors = {"mean": prior, "noise_variance": tfd.LogNormal(np.log(0.5), 0.01)}
    model = clone(pt.PPCA(2, method="vi", priors=priors, scale=True, random_state=0)).fit(X)
    model = pickle.loads(pickle.dumps(model))
    assert_allclose(model.noise_variance_, 0.5 * X.var(axis=0), rtol=0.04)
    covariance = model.loadings_ @ model.loadings_.T + np.diag(model.noise_variance_)
    from_rows = len(X) * np.linalg.inv(covariance)
    posterior = np.linalg.inv(from_rows + np.eye(6) / 4)
    expected = posterior @ (from_rows @ X.mean(axis=0) + 1003 / 4)
    assert_allclose((model.mean_ - expected) / np.sqrt(posterior.diagonal()), 0, atol=0.3)
    assert np.abs(X.mean(axis=0) - expected).max() > 2

    model.save(tmp_path / "model")
    loaded = pt.load(tmp_path / "model")
    gappy = pt.hide_at_random(X, 0.2, random_state=0)
    assert_allclose(loaded.impute(gappy), model.impute(gappy))
    with pytest.raises(ValueError, match=r"set_params\(priors="):
        loaded.pinned_joint(X)
    assert_elbo_is_that_of_the_fit(loaded.set_params(priors=priors), X)


@pytest.mark.parametrize("copied", [clone, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_prior_built_on_other_distributions_can_be_copied(copied):
    mixture = tfd.MixtureSameFamily(tfd.Categorical([0.0, 1.0]), tfd.Normal(0.0, [0.1, 2.0]))
    priors = {"loadings": mixture, "noise_variance": tfb.Scale(2.0)(tfb.Exp())(NORMAL)}
    found = copied(pt.ICA(priors=priors)).get_params()["priors"]
    assert [found[name].log_prob(0.5) for name in priors] == [
        prior.log_prob(0.5) for prior in priors.values()
    ]


def assert_elbo_is_that_of_the_fit(model, table):
    joint, surrogate = model.pinned_joint(table), model.surrogate_posterior_
    draws = [surrogate.sample(seed=[0, seed]) for seed in range(6)]
    elbo = np.mean([joint.unnormalized_log_prob(draw) - surrogate.log_prob(draw) for draw in draws])
    assert elbo / table.size == pytest.approx(model.history_[-50:].mean(), abs=0.015)


@pytest.mark.parametrize("cls", [pt.PPCA, pt.FactorAnalysis, pt.ICA])
def test_a_pattern_of_zeros_sets_the_axes(cls, rng):
    truth = 10 * np.array([[1, 0], [1, 0], [0.8, 2], [0, 2], [0, 2], [0, 1.5]])
    table = rng.normal(rng.laplace(size=(300, 2)) @ truth.T / np.sqrt(2), 4)
    priors = {"loadings": tfd.Normal(5.0 * (truth > 0), np.where(truth > 0, 20, 0.1))}
    model = cls(2, method="vi", priors=priors, random_state=0).fit(table)
    assert_allclose(model.loadings_, truth, rtol=0.2, atol=0.1)
    assert_elbo_is_that_of_the_fit(model, table)


def test_a_prior_on_the_precisions_shrinks_the_loadings():
    priors = {"precision": tfd.Gamma(2000.0, 2000.0 * 5**2)}
    model = pt.BayesianPCA(2, method="vi", priors=priors, random_state=0).fit(X)
    assert_allclose(model.surrogate_posterior_.mean()["precision"], 5**-2, rtol=0.1)
    assert model.explained_variance_[0] < 0.7 * pt.BayesianPCA(2).fit(X).explained_variance_[0]
    assert_elbo_is_that_of_the_fit(model, X)


@pytest.mark.parametrize(
    ("model", "priors", "message"),
    [
        (pt.PPCA(2), {"mean": NORMAL}, "'closed_form' cannot use priors"),
        (pt.BayesianPCA(), {"mean": NORMAL}, "'vb' cannot use priors"),
        (pt.FactorAnalysis(2, method="em"), {"mean": NORMAL}, "'em' cannot use priors"),
        (pt.ICA(2), {"mean": NORMAL}, "'ml' cannot use priors"),
        (pt.PPCA(2, method="vi"), {"W": NORMAL}, "'loadings', 'mean', 'noise_variance'; got 'W'"),
        (pt.PPCA(2, method="vi", noise_variance=1), {"noise_variance": NORMAL}, "'mean'; got"),
        (pt.BayesianPCA(method="hmc"), {"loadings": NORMAL}, "priors for 'precision'"),
        (pt.PPCA(2, method="vi"), NORMAL, "must be a dict"),
        (pt.PPCA(2, method="vi"), {"mean": 1.0}, "must be a TFP distribution"),
        (pt.PPCA(2, method="vi"), {"loadings": tfd.Exponential(1.0)}, "all real numbers"),
        (pt.PPCA(2, method="vi"), {"mean": tfd.Poisson(1.0)}, "all real numbers"),
        (pt.PPCA(2, method="hmc"), {"mean": tfd.Normal(0.0, -1.0)}, "density of NaN"),
        (pt.PPCA(2, method="vi"), {"noise_variance": NORMAL}, "the positive numbers"),
        (pt.PPCA(2, method="hmc"), {"mean": tfd.Normal(np.zeros(5), 1)}, r"\(5,\).*\(6,\)"),
        (pt.FactorAnalysis(2, method="vi", rotation="varimax"), {"loadings": NORMAL}, "rotation"),
    ],
)
def test_a_prior_that_cannot_be_used_is_refused(model, priors, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.set_params(priors=priors).fit(X)


def test_partial_fit_refuses_priors():
    with pytest.raises(ValueError, match="cannot use priors"):
        pt.PPCA(2).fit(X).set_params(priors={"mean": NORMAL}).partial_fit(X)
