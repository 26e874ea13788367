"""HMC for the linear models, against EM and against importance sampling from the prior."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ppca_tfp as pt
from ppca_tfp.inference.tensorflow import tfd
from ppca_tfp.linear.draws import matching
from ppca_tfp.linear.ica import sources


def test_ppca_agrees_with_em_and_hands_real_chains_to_arviz(tmp_path):
    az = pytest.importorskip("arviz")
    X = 30 * pt.make_low_rank(300, 6, 2, random_state=0).data + 500
    pt.PPCA(2, method="hmc", scale=True, random_state=0).fit(X).save(tmp_path / "model")
    model, exact = pt.load(tmp_path / "model"), pt.PPCA(2, scale=True).fit(X)
    assert model.converged_
    assert_allclose(model.loadings_, exact.loadings_, atol=0.03 * exact.loadings_.max())
    assert_allclose(model.noise_variance_, exact.noise_variance_, rtol=0.04)
    assert_allclose(
        model.draws_["mean"].std((0, 1)), np.sqrt(exact.density_.variance / 300), rtol=0.15
    )
    found = model.to_arviz()
    assert found.posterior.loadings.shape == (4, model.n_iter_, 6, 2)
    assert az.rhat(found).to_array().max() < 1.03
    assert_allclose(found.posterior.loadings.mean(["chain", "draw"]), model.loadings_, atol=0.05)
    assert not hasattr(model.partial_fit(X), "draws_")


@pytest.mark.parametrize("cls", [pt.FactorAnalysis, pt.ICA])
def test_draws_and_predictions_match_importance_sampling_from_a_given_prior(cls, rng):
    """With few rows the prior's own draws, weighted by a likelihood on a grid, are exact enough."""
    centre, n_draws = np.array([[8.0], [-6], [5]]), 30_000
    X = rng.normal(rng.laplace(size=(14, 1)) * centre.T * 0.8 + 101, 4)
    X[0, 1] = X[1, 2] = np.nan
    priors = {
        "loadings": tfd.Normal(centre, 1.5),
        "mean": tfd.Normal(100.0, 1.0),
        "noise_variance": tfd.Gamma(8.0, 0.5),
    }
    model = cls(1, method="hmc", priors=priors, random_state=0).fit(X)
    assert model.converged_

    drawn = {
        "loadings": rng.normal(centre, 1.5, (n_draws, 3, 1)),
        "mean": rng.normal(100, 1, (n_draws, 3)),
        "noise_variance": rng.gamma(8, 2, (n_draws, 1 if cls is pt.ICA else 3)),
    }
    grid, families = np.linspace(-6, 6, 49), getattr(model, "source_densities_", None)
    on_grid = sources.log_density(families, grid[:, None]) if families else stats.norm.logpdf(grid)
    signal = drawn["loadings"] * grid + drawn["mean"][..., None]
    noise = drawn["noise_variance"][..., None]
    log_weights = 0
    for row in X[::-1]:
        cells = (row[:, None] - signal) ** 2 / noise + np.log(noise)
        log_joint = on_grid - cells[:, ~np.isnan(row)].sum(axis=1) / 2
        log_weights += special.logsumexp(log_joint, axis=1)
    weights = special.softmax(log_weights)
    assert 1 / np.sum(weights**2) > 500
    for name, values in drawn.items():
        values, sampled = values.reshape(n_draws, -1), np.concatenate(model.draws_[name])
        mean = weights @ values
        std = np.sqrt(weights @ (values - mean) ** 2)
        assert_allclose((sampled.mean(axis=0).ravel() - mean) / std, 0, atol=0.2)
        assert_allclose(sampled.std(axis=0).ravel(), std, rtol=0.15)

    both = weights[:, None] * special.softmax(log_joint, axis=1)
    fill = np.sum(both * signal[:, 1])
    std = np.sqrt(np.sum(both * ((signal[:, 1] - fill) ** 2 + noise[:, 1 % noise.shape[1]])))
    (found,), (variance,) = model._gap_moments(X[:1], np.isnan(X[:1]))
    assert found == pytest.approx(fill, abs=0.1 * std)
    assert np.sqrt(variance) == pytest.approx(std, rel=0.06)
    assert model.density_.uncertainty is not None


def test_sources_are_matched_whatever_their_order_and_signs(rng):
    target = rng.normal(size=(5, 3))
    draws = np.array([target[:, [2, 0, 1]] * [1, -1, 1], -target])
    assert_allclose(matching(draws, target), [target, target])


def test_ica_counts_every_row_against_the_limit(rng):
    with pytest.raises(ValueError, match="20,000 cells; got 5,001 x 4"):
        pt.ICA(1, method="hmc").fit(rng.laplace(size=(5001, 1)) + rng.normal(0, 0.1, (5001, 4)))
