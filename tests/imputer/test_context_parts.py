"""The parts of the Imputer's layer for groups and time, against dense algebra."""

import numpy as np
import pytest
from scipy import stats

from ppca_tfp.dynamic import timeline
from ppca_tfp.imputer.context import constants, multilevel
from ppca_tfp.imputer.context.blend import Blend
from ppca_tfp.imputer.context.multilevel import Multilevel
from ppca_tfp.imputer.context.neighbours import Pooling, dependence
from ppca_tfp.imputer.warps import fit_warps

TRUE = Multilevel(
    np.array([1.0, 0, -1]),
    np.array([[0.5, 0.3, 0], [0.3, 0.4, 0.1], [0, 0.1, 0.2]]),
    np.array([[0.5, -0.2, 0.2], [-0.2, 0.6, 0], [0.2, 0, 0.8]]),
)


def grouped(sizes):
    rng = np.random.default_rng(0)
    rows = rng.multivariate_normal(TRUE.mean, TRUE.between, len(sizes)).repeat(sizes, axis=0)
    rows += rng.multivariate_normal(np.zeros(3), TRUE.within, len(rows))
    return np.where(rng.random(rows.shape) < 0.4, np.nan, rows), np.cumsum(sizes) - sizes


def test_a_multilevel_model_conditions_and_draws_as_one_large_gaussian_does(monkeypatch):
    rows, starts = grouped(sizes := [4, 1, 3, 2])
    groups, cells = np.repeat(np.arange(4), sizes), rows.ravel()
    covariance = np.kron(groups[:, None] == groups, TRUE.between) + np.kron(np.eye(10), TRUE.within)
    centre, gaps = np.tile(TRUE.mean, 10), np.isnan(cells)
    among = covariance[np.ix_(~gaps, ~gaps)]
    gain = np.linalg.solve(among, covariance[np.ix_(~gaps, gaps)]).T
    left = covariance[np.ix_(gaps, gaps)] - gain @ among @ gain.T
    rng = np.random.default_rng(0)
    draws = [TRUE.draw(rows, starts, rng).ravel()[gaps] for _ in range(1500)]
    np.testing.assert_allclose(np.cov(np.transpose(draws)), left, atol=0.09)
    monkeypatch.setattr(multilevel, "_BLOCK_NUMBERS", 36)
    mean, variance = TRUE.moments(rows, starts).reshape(2, -1)
    np.testing.assert_allclose(mean[gaps], centre[gaps] + gain @ (cells - centre)[~gaps])
    np.testing.assert_allclose(variance[gaps], left.diagonal())
    posterior = multilevel._Posterior(TRUE, multilevel._Layout.of(rows, starts))
    assert posterior.statistics(np.ones(4))[0] - (~gaps).sum() * np.log(2 * np.pi) / 2 == (
        pytest.approx(stats.multivariate_normal(centre[~gaps], among).logpdf(cells[~gaps]))
    )


def test_a_multilevel_fit_finds_both_covariances_and_its_resamples_their_error():
    rows, starts = grouped(np.full(800, 5))
    model = Multilevel.fit(rows, starts)
    for found, true in zip(model, TRUE, strict=True):
        np.testing.assert_allclose(found, true, atol=0.08)
    means = [own.mean for own in model.resamples(rows, starts, np.random.default_rng(0))]
    expected = np.sqrt((TRUE.between + TRUE.within / 3).diagonal() / 800)
    np.testing.assert_allclose(np.std(means, axis=0), expected, rtol=0.35)


def test_pooling_weighs_the_other_cells_of_a_series_by_their_distance_in_time():
    times, series = np.array([0, 1, 2, 2, 5, 0, 1]), np.array([0, 0, 0, 0, 0, 1, 1])
    values = np.array([1, np.nan, 2, -1, 3, 4, np.nan])
    weights = 0.7 ** np.abs(times[:, None] - times) * (series[:, None] == series) - np.eye(7)
    weights *= np.isfinite(values)
    pooling = Pooling(np.array([0.7]), np.array([0.5]))
    mean, _ = pooling.predict(values[:, None], timeline(times, series).steps)
    np.testing.assert_allclose(mean[:, 0], weights @ np.nan_to_num(values) / (0.5 + weights.sum(1)))


@pytest.mark.parametrize("decay", [0.5, 1.0])
def test_independent_cells_have_standard_scores_of_dependence(decay):
    noise = np.random.default_rng(0).standard_t(4, (400, 500))
    scores = dependence(noise, timeline(None, np.arange(400) // 5).steps, decay)
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.25)


def test_a_blend_finds_each_columns_best_weights():
    rng, columns = np.random.default_rng(0), np.arange(6000) % 2
    errors = rng.normal(size=(2, 6000)) * np.where(columns, [[1], [1]], [[1], [2]])
    forecasts = np.stack([errors, np.ones(errors.shape)], axis=1)
    weights = Blend.of(
        forecasts, np.zeros(6000), columns, np.full(2, 3000), np.zeros(2), np.zeros(2, bool)
    )(forecasts, columns)[2]
    np.testing.assert_allclose(weights[0, :2], [0.8, 0.5], atol=0.03)


def test_a_column_is_constant_only_if_luck_would_not_explain_its_agreement():
    groups = np.arange(60) // 2
    rare = np.where(groups == 0, 1.0, 0)
    cells = np.column_stack([groups % 3, rare, np.arange(60) % 3])
    assert constants.constant_columns(cells, np.arange(0, 60, 2)).tolist() == [0]


def test_a_warp_recovers_the_gaussian_behind_a_lognormals_moments():
    rng = np.random.default_rng(0)
    table = np.column_stack([np.exp(rng.normal(size=500)), rng.normal(50, 1, 500)])
    warp = fit_warps(table, with_logs=True)[-1]
    assert warp.is_log.tolist() == [True, False]
    known = stats.lognorm(0.8, scale=2), stats.norm(49, 0.5)
    centre, variance = warp.matched(*np.transpose([own.stats() for own in known]))
    for score in -1, 2:
        wanted = [own.ppf(stats.norm.cdf(score)) for own in known]
        np.testing.assert_allclose(warp.inverse(centre + score * variance**0.5), wanted, rtol=1e-5)
