"""What every variational fit owes: its twin's predictions, and a posterior its joint scores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.datasets import load_wine

import ppca_tfp as pt
from ppca_tfp.gaussian import predict
from ppca_tfp.inference.fit import Controls
from ppca_tfp.inference.hmc import run_hmc
from ppca_tfp.inference.tensorflow import tf
from ppca_tfp.joints.bayesian_pca import collapsed_bayesian_pca
from ppca_tfp.joints.factors import CoupledNormal

TRUTHS = {
    "wine": load_wine().data,
    "wide": pt.make_low_rank(40, 300, 3, random_state=0).data,
    "unlike units": pt.make_low_rank(200, 12, 3, random_state=0).data * np.geomspace(1e-3, 1e3, 12),
}


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (pt.PPCA(), "wine"),
        (pt.PPCA(11), "unlike units"),
        (pt.BayesianPCA(), "wide"),
        (pt.BayesianPCA(), "unlike units"),
        (pt.FactorAnalysis(), "wide"),
        (pt.MixturePPCA(), "wine"),
    ],
)
def test_vi_fills_and_covers_as_well_as_its_twin(model, name):
    truth = TRUTHS[name]
    X = pt.hide_at_random(truth, 0.2, random_state=1)
    gaps, errors, uncalibrated, covered = np.isnan(X), [], [], []

    def coverage(low, high):
        return ((low < truth) & (truth < high))[gaps].mean()

    for method in "auto", "vi":
        density = model.set_params(method=method, random_state=0).fit(X).density_
        misses = (predict.impute(density, X) - truth) / truth.std(axis=0)
        errors.append(np.sqrt(np.mean(misses[gaps] ** 2)))
        uncalibrated.append(coverage(*predict.impute_quantiles(density, X, [0.05, 0.95])))
        covered.append(coverage(*model.impute_interval(X, 0.9)))
    assert model.converged_
    assert errors[1] < 1.1 * errors[0]
    assert abs(uncalibrated[1] - 0.9) < abs(uncalibrated[0] - 0.9) + 0.025
    assert 0.85 < covered[1] < max(0.95, covered[0] + 0.02)
    assert name != "wide" or density.noise.mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("model", [pt.PPCA, pt.BayesianPCA])
def test_a_wide_table_keeps_its_unequal_axes(model, rng):
    latent = rng.normal(size=(40, 3)) * [3, 1, 0.5]
    X = rng.normal(latent @ rng.normal(size=(3, 300)), 0.5)
    fitted = model(3, method="vi", random_state=0).fit(X)
    eigenvalues = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:3] ** 2 / 40
    assert_allclose(fitted.explained_variance_, eigenvalues, rtol=0.2)


def test_the_coupled_normal_equals_dense_algebra(rng):
    loc, axes, turn = rng.normal(size=(5, 2)), rng.normal(size=(5, 3)), rng.normal(size=(2, 2))
    variance, coupling = rng.uniform(0.1, 1, (5, 2)), rng.uniform(0.1, 1, (3, 2))
    # The entries, row by row, are a linear map of the independent normals ε and η.
    to_entries = np.hstack([np.kron(np.eye(5), turn.T), np.kron(axes, turn.T)])
    covariance = (to_entries * np.append(variance, coupling)) @ to_entries.T
    normal = CoupledNormal(loc, variance, axes, coupling, turn)
    draws = normal.sample(20_000, seed=[0, 1]).numpy()
    expected = stats.multivariate_normal((loc @ turn).ravel(), covariance)
    assert_allclose(normal.log_prob(draws[:4]), expected.logpdf(draws[:4].reshape(4, -1)))
    for shape in (), (3,):
        drawn, log_density = normal.experimental_sample_and_log_prob(shape, seed=[0, 2])
        assert_allclose(log_density, expected.logpdf(np.reshape(drawn, (*shape, -1))))
    assert_allclose(np.ravel(normal.variance()), covariance.diagonal())
    assert_allclose(np.cov(draws.reshape(-1, 10).T), covariance, atol=0.04 * covariance.max())


@pytest.mark.parametrize(
    "model",
    [
        pt.PPCA(2, scale=True),
        pt.PPCA(2, noise_variance=0.1, scale=True),
        pt.PPCA(2, surrogate="mean_field"),
        pt.BayesianPCA(2, scale=True),
        pt.FactorAnalysis(2, rotation="promax"),
        pt.ICA(2, scale=True),
        pt.MixturePPCA(2, 1, scale=True),
        pt.MixturePPCA(2, 1, noise="diagonal"),
    ],
    ids=repr,
)
def test_the_saved_surrogate_scores_the_elbo_that_the_fit_reached(model, rng, tmp_path):
    sources = rng.laplace(size=(200, 2)) + rng.choice([-3, 3], (200, 1))
    truth = rng.normal(sources @ rng.normal(size=(2, 6)), 0.5) * np.geomspace(10, 100, 6) + 1000
    X = pt.hide_at_random(truth, 0.2, random_state=0)
    model.set_params(method="vi", random_state=0).fit(X).save(tmp_path / "model")
    model = pt.load(tmp_path / "model")
    joint, surrogate = model.pinned_joint(X), model.surrogate_posterior_
    draws = [surrogate.sample(seed=[0, seed]) for seed in range(6)]
    elbo = np.mean([joint.unnormalized_log_prob(draw) - surrogate.log_prob(draw) for draw in draws])
    assert elbo / np.isfinite(X).sum() == pytest.approx(model.history_[-50:].mean(), abs=0.015)


def test_the_conjugate_posterior_is_scored_by_the_public_joint():
    X = pt.make_low_rank(100, 6, 2, random_state=0).data
    model = pt.BayesianPCA(random_state=0).fit(X)
    draw = model.surrogate_posterior_.sample(seed=[0, 1])
    parts = collapsed_bayesian_pca(100, 6, 2).log_prob_parts(**draw, x=X)
    drawn = pt.PPCA.from_parameters(draw["mean"], draw["loadings"], float(draw["noise_variance"]))
    assert float(parts.x) == pytest.approx(drawn.score_samples(X).sum())
    assert np.isfinite(sum(parts))
    assert_allclose(model.surrogate_posterior_.mean()["precision"], model.precisions_, rtol=0.1)


@pytest.mark.parametrize("scale", [False, True])
def test_one_noise_variance_is_drawn_once_for_all_columns(scale):
    X = pt.make_low_rank(30, 5, 1, random_state=0).data * np.arange(1, 6)
    X = np.column_stack([X, 3 * X[:, 0]])
    model = pt.BayesianPCA(scale=scale, random_state=0).fit(X)
    draws = model.surrogate_posterior_.sample(50, seed=[0, 1])
    ratios = draws["noise_variance"].numpy() / model.noise_variance_
    assert_allclose(ratios, ratios[:, :1] * np.ones(6))
    assert ratios.std() > 0.05
    first = {name: draw[0] for name, draw in draws.items()}
    assert np.isfinite(float(model.pinned_joint(X).unnormalized_log_prob(first)))


def test_a_posterior_without_components_is_scored(rng):
    X = np.vstack([np.eye(4), -np.eye(4)] * 10)
    model = pt.BayesianPCA(method="vi", random_state=0).fit(X)
    assert model.n_components_ == 0
    assert model.noise_variance_ == pytest.approx(0.25, rel=0.05)
    assert_allclose(model.mean_std_, np.sqrt(0.25 / 80), rtol=0.05)
    draw = model.surrogate_posterior_.sample(seed=[0, 1])
    assert np.isfinite(float(model.pinned_joint(X).unnormalized_log_prob(draw)))


@pytest.mark.parametrize(
    "X",
    [
        load_wine().data,
        pt.hide_at_random(pt.make_low_rank(40, 10, 3, random_state=0).data, 0.3, random_state=0),
    ],
    ids=["wine", "small, with gaps"],
)
def test_error_bars_are_within_half_as_much_again_as_hmcs(X):
    sampled = pt.BayesianPCA(3, method="hmc", random_state=0).fit(X)
    assert sampled.converged_
    assert sampled.n_divergences_ == 0
    assert {"mean 1", "variance 10", "loading 10, 3"} < set(sampled.diagnostics_.index)
    for method in "vb", "em", "vi":
        model = pt.BayesianPCA(3, method=method, random_state=0).fit(X)
        ratios = np.append(
            model.mean_std_ / sampled.mean_std_, model.loadings_std_ / sampled.loadings_std_
        )
        assert np.abs(np.log(ratios)).max() < np.log(1.5)
    assert_allclose(*(predict.impute_std(m.density_, X) for m in (sampled, model)), rtol=0.25)


def test_a_constant_column_has_no_error_bars():
    X = np.insert(pt.make_low_rank(100, 6, 2, random_state=0).data, 2, 7.0, axis=1)
    model = pt.BayesianPCA(random_state=0).fit(X)
    assert_allclose(model.mean_std_, X.std(axis=0) / 10, rtol=0.1, atol=1e-5)
    assert model.loadings_std_[2].max() < 1e-5


def test_chains_that_agree_but_diverge_have_not_converged(rng):
    def walled(position):
        """A normal with a cliff, which no step size keeps a path from running over."""
        beyond = tf.cast(position[0] > 2, tf.float64)
        return -tf.reduce_sum(position**2) / 2 - 1e6 * beyond

    fit = run_hmc(walled, rng.uniform(-1, 1, (4, 2)), np.copy, Controls(2000, 0.02), rng)
    assert fit.parameters.r_hat.max() < 1.02
    assert fit.parameters.effective_size.min() > 400
    assert fit.parameters.n_divergences > 0
    assert "diverged" in fit.obstacle
    assert not fit.converged


def test_hmcs_diagnostics_number_the_users_columns():
    X = np.insert(pt.make_low_rank(40, 4, 1, random_state=0).data, 1, 7.0, axis=1)
    rows = pt.BayesianPCA(1, method="hmc", random_state=0).fit(X).diagnostics_.index
    assert [row for row in rows if row.startswith("mean")] == [f"mean {d}" for d in (1, 3, 4, 5)]
