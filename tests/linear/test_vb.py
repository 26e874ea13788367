import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppca_tfp as pt
from ppca_tfp.gaussian.bayesian_regression import regress_with_prior
from ppca_tfp.gaussian.statistics import expected_statistics
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linalg.small_systems import unpack
from ppca_tfp.linear.bayesian_pca.analytic import analytic_posterior
from ppca_tfp.linear.bayesian_pca.vb import fit_vb
from ppca_tfp.linear.starts import random_start


def sampled_elbo(density, table, noise, rng, n_draws=20_000):
    """E_q[log p - log q] by Monte Carlo over every variable, from the model's definition."""
    (mean,), (covariance,), (psi,) = density.coefficients, density.uncertainty, density.noise
    if noise == "diagonal":
        spread, shape, counts = table.variance, 1.0, table.counts
        rate = max(stats.hmean(psi / spread), 0.01) * spread
    else:
        spread, shape = np.full(table.n_columns, table.variance.mean()), 1e-3
        psi, counts, rate = psi[:1], table.n_observed, 1e-15 * spread[0]
    q_noise = stats.gamma(shape + counts / 2, scale=1 / (psi * (shape + counts / 2)))
    tau = q_noise.rvs((n_draws, len(psi)), rng)
    total = (stats.gamma.logpdf(tau, shape, scale=1 / rate) - q_noise.logpdf(tau)).sum(axis=1)

    moments = covariance + mean[:, :, None] * mean[:, None, :]
    variances = np.append(np.mean(moments.diagonal(0, 1, 2).T[:-1] / spread, axis=1), 1)
    columns = [stats.multivariate_normal(*part) for part in zip(mean, covariance, strict=True)]
    draws = np.stack([q.rvs(n_draws, rng) for q in columns], axis=1)
    total += stats.norm.logpdf(draws, 0, np.sqrt(np.outer(spread, variances))).sum(axis=(1, 2))
    total -= sum(q.logpdf(draws[:, d]) for d, q in enumerate(columns))

    for row in table.working_rows():
        seen = ~np.isnan(row)
        weighted = np.tensordot(seen / psi, moments, 1)
        spread_z = np.linalg.inv(np.eye(density.rank) + weighted[:-1, :-1])
        pull = (np.nan_to_num(row) / psi) @ mean[:, :-1] - weighted[-1, :-1]
        q_latent = stats.multivariate_normal(spread_z @ pull, spread_z)
        latent = q_latent.rvs(n_draws, rng)
        signal = np.einsum("sdm,sm->sd", draws[..., :-1], latent) + draws[..., -1]
        total += stats.norm.logpdf(row, signal, tau**-0.5)[:, seen].sum(axis=1)
        total += stats.norm.logpdf(latent).sum(axis=1) - q_latent.logpdf(latent)
    return total.mean(), total.std() / np.sqrt(n_draws)


@pytest.mark.parametrize("noise", ["isotropic", "diagonal"])
@pytest.mark.parametrize("hidden", [0, 0.2])
def test_the_history_ends_at_the_elbo(noise, hidden, rng):
    table = Table(pt.hide_at_random(pt.make_low_rank(40, 7, 2, random_state=2).data, hidden, 0))
    fit = fit_vb(table, 5, rng, Controls(), noise)
    assert fit.parameters.rank == 2
    elbo, error = sampled_elbo(fit.parameters, table, noise, rng)
    assert fit.history[-1] * table.n_observed == pytest.approx(elbo, abs=4 * error)


@pytest.mark.parametrize("noise", ["isotropic", "diagonal"])
def test_sweeps_rise_quickly_to_one_optimum_from_any_start(noise, em_gains, rng):
    table = Table(pt.hide_at_random(pt.make_low_rank(200, 15, 3, random_state=0).data, 0.3, 0))
    controls = Controls(tol=1e-10)
    fit = fit_vb(table, 8, rng, controls, noise)
    other = fit_vb(table, 3, rng, controls, noise, start=random_start(table, 3, rng))
    assert len(fit.history) < 100
    assert min(em_gains) > -1e-12
    assert fit.history[-1] == pytest.approx(other.history[-1], abs=1e-8)


def test_diagonal_noise_is_recovered_in_any_units(rng):
    std, units = np.linspace(0.3, 1.5, 12), np.geomspace(1e-3, 1e3, 12)
    data = pt.make_low_rank(2000, 12, 2, noise_variance=0, random_state=0).data
    data = pt.hide_at_random(rng.normal(data, std) * units, 0.2, 0)
    table = Table(data, standardise=True)
    density = fit_vb(table, 6, rng, Controls(), "diagonal").parameters
    assert density.rank == 2
    assert_allclose(np.sqrt(density.noise[0]) * table.scale, std * units, rtol=0.15)


@pytest.mark.parametrize("hidden", [0, 0.3])
@pytest.mark.parametrize("n_own", [1, 6])
def test_the_regression_matches_dense_algebra(hidden, n_own, rng):
    table = Table(pt.hide_at_random(rng.normal(size=(30, 6)), hidden, 0))
    sums = expected_statistics(random_start(table, 2, rng), table)
    noise, alpha = rng.uniform(0.5, 2, (1, n_own)), rng.uniform(0.5, 2, (n_own, 3))
    posterior = regress_with_prior(sums, noise, alpha)
    for d in range(6):
        gram, cross = unpack(sums.gram)[0, d if hidden else 0], sums.cross[:, 0, d]
        psi, precision = noise[0, d % n_own], np.diag(alpha[d % n_own])
        covariance = np.linalg.inv(gram / psi + precision)
        mean = covariance @ (cross / psi)
        second = covariance + np.outer(mean, mean)
        residual = sums.squares[0, d] - 2 * mean @ cross + np.sum(gram * second)
        wanted = mean, covariance, np.linalg.slogdet(covariance)[1], residual
        for got, part in zip(posterior, wanted, strict=True):
            assert_allclose(got[0, d], part, rtol=1e-9)


@pytest.mark.parametrize("shape", [(200, 15), (30, 90)])
def test_the_closed_form_is_where_sweeps_end_on_a_complete_table(shape, rng):
    table = Table(pt.make_low_rank(*shape, 3, random_state=0).data)
    swept = fit_vb(table, 8, rng, Controls(tol=1e-13), start=random_start(table, 8, rng)).parameters
    closed = analytic_posterior(table, 8)
    assert closed.rank == swept.rank == 3
    assert_allclose(closed.noise, swept.noise, rtol=1e-6)
    assert_allclose(np.abs(closed.loadings), np.abs(swept.loadings), atol=1e-5)
    assert_allclose(closed.uncertainty[0, 0], swept.uncertainty[0, 0], rtol=1e-5, atol=1e-8)
