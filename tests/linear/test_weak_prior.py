import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import ppca_tfp as pt
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linear import em
from ppca_tfp.linear.prior import WeakPrior
from ppca_tfp.linear.starts import random_start
from tests.gaussian import dense


@pytest.mark.parametrize("noise", [1, 1e-4])
def test_the_penalty_equals_dense_algebra(noise, rng):
    data = pt.hide_at_random(rng.normal(size=(20, 6)) * np.arange(1, 7), 0.4, 0)
    table = Table(data)
    density = random_start(table, 2, rng)
    density.noise[0] *= noise * rng.uniform(0.5, 2, 6)
    covariance = density.loadings[0] @ density.loadings[0].T + np.diag(density.noise[0])
    wanted = dense.weak_prior_penalty(data, covariance, 2)
    assert WeakPrior.of(table, 2).penalty(density) == pytest.approx(wanted, rel=1e-8)


def test_the_prior_vanishes_as_a_table_becomes_complete_or_long(rng):
    data = rng.normal(size=(5000, 6))
    assert WeakPrior.of(Table(data[:10]), 3).n_rows == 0
    gappy = pt.hide_at_random(data, 0.5, 0)
    assert WeakPrior.of(Table(gappy[:20]), 3).n_rows > 3
    assert WeakPrior.of(Table(gappy), 3).n_rows < 0.02


@pytest.mark.parametrize("over_gaps", [False, True])
@pytest.mark.parametrize("noise", [0.25, 1e-4])
def test_no_step_falls_under_a_heavy_prior(over_gaps, noise, em_gains, rng):
    truth = pt.make_low_rank(40, 8, 2, noise_variance=noise, random_state=0).data
    table = Table(pt.hide_at_random(truth, 0.4, 0))
    em.fit_ppca(table, random_start(table, 3, rng), Controls(), None, over_gaps)
    assert min(em_gains) > -1e-9


@pytest.mark.parametrize("model", [pt.PCA, pt.PPCA, pt.FactorAnalysis])
def test_more_parameters_than_cells_still_beat_the_column_means(model):
    truth = pt.make_low_rank(30, 20, 2, random_state=0).data
    data = pt.hide_at_random(truth, 0.5, 0)
    fitted, gaps = model(8, random_state=0).fit(data), np.isnan(data)
    error = np.square(fitted.impute(data) - truth)[gaps].mean()
    assert error < 0.5 * np.square(np.nanmean(data, axis=0) - truth)[gaps].mean()
    assert np.min(fitted.noise_variance_) > 0.01


def test_repeated_answers_on_two_forms_are_filled_near_their_range():
    rng = np.random.default_rng(4)
    patterns = rng.normal(size=(9, 3)) @ rng.normal(size=(3, 50)) + rng.normal(size=(9, 50)) > 0.5
    data = pt.hide_at_random(patterns[rng.integers(9, size=48)].astype(float), 0.2, 0)
    data[:24, :17] = data[24:, -17:] = np.nan
    assert np.abs(pt.FactorAnalysis(random_state=0).fit(data).impute(data)).max() < 5


def test_pca_with_gaps_has_ppcas_density_and_completes_an_exact_table():
    noisy, exact = (
        pt.make_low_rank(100, 20, 3, noise_variance=noise, random_state=0).data for noise in (1, 0)
    )
    data = pt.hide_at_random(noisy, 0.4, 0)
    pca, ppca = (model(3, random_state=0).fit(data) for model in (pt.PCA, pt.PPCA))
    assert_allclose(pca.score_samples(data), ppca.score_samples(data))
    data = pt.hide_at_random(exact, 0.4, 0)
    assert_allclose(pt.PCA(3, random_state=0).fit(data).impute(data), exact, atol=1e-4)


@pytest.mark.parametrize("over_gaps", [False, True])
def test_a_start_below_the_noise_floor_does_not_make_a_step_fall(over_gaps, em_gains, rng):
    table = Table(pt.hide_at_random(rng.normal(size=(60, 4)) * [1e6, 1e5, 1e-6, 1e-6], 0.2, 0))
    start = em.fit_ppca(table, random_start(table, 2, rng), Controls()).parameters
    start.noise[:] /= 2
    assert em.fit_ppca(table, start, Controls(), None, over_gaps).converged
    assert min(em_gains) > -1e-3


@pytest.mark.parametrize("noise", [0.5, 1e-3])
def test_the_gradients_that_ica_uses_are_those_of_the_penalty(noise, rng):
    X = pt.hide_at_random(rng.normal(size=(20, 4)), 0.3, random_state=0)
    prior, point = WeakPrior.of(Table(X), 2), np.append(rng.normal(size=12), np.log(noise))

    def parts(vector):
        coefficients = vector[:-1].reshape(4, 3)
        return coefficients[:, -1], coefficients[:, :-1], np.exp(vector[-1])

    def gain(vector):
        _, loadings, variance = parts(vector)
        return -dense.weak_prior_penalty(X, loadings @ loadings.T + variance * np.eye(4), 2)

    value, by_coefficient, by_log_noise = prior.gradients(Density.gaussian(*parts(point)))
    assert value == pytest.approx(gain(point))
    wanted = optimize.approx_fprime(point, gain)
    assert_allclose(np.append(by_coefficient, by_log_noise), wanted, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_a_short_table_still_shows_that_a_total_is_exact(seed):
    parts = np.random.default_rng(seed).normal(size=(60, 4))
    data = pt.hide_at_random(np.column_stack([parts, parts.sum(axis=1)]), 0.2, seed)
    assert pt.PPCA(4).fit(data).noise_variance_ < 1e-6


@pytest.mark.parametrize("seed", range(10))
def test_leaps_leave_a_shared_noise_one_number(seed):
    data = pt.hide_at_random(pt.make_low_rank(60, 5, 3, random_state=seed).data, 0.2, seed)
    assert isinstance(pt.PPCA(4).fit(data).noise_variance_, float)
