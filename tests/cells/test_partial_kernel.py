"""Limits and errors in the kernel, against quadrature and dense algebra."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, special, stats

import ppca_tfp as pt
from ppca_tfp.gaussian import predict, sampling
from ppca_tfp.gaussian.calibration import Calibration
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.gaussian.kernel import Kernel
from ppca_tfp.gaussian.partial_statistics import misfit, partial_sums
from ppca_tfp.likelihoods import interval
from ppca_tfp.linalg import small_systems as small

INF = np.inf
LIMITS = [(-INF, 0.3), (1, INF), (-1, 2), (-INF, -50), (70, 70.5), (0.2, 0.20001), (-INF, 9)]


@pytest.mark.parametrize(("low", "high"), LIMITS)
def test_truncated_moments_match_quadrature(low, high):
    mean, variance = 0.5, 2.0
    peak = np.clip(mean, low, high)
    log_peak = stats.norm.logpdf(peak, mean, variance**0.5)

    def moment(power, end=high):
        def integrand(y):
            return (y - peak) ** power * np.exp(
                stats.norm.logpdf(y, mean, variance**0.5) - log_peak
            )

        return integrate.quad(
            integrand,
            max(low, peak - 12),
            min(end, peak + 12),
            epsabs=1e-12 * min(high - low, 1) ** 3,
        )[0]

    mass, shift = moment(0), moment(1) / moment(0)
    arguments = np.array([[mean], [variance], [low], [high]], float)
    log_mass, found_mean, found_variance = interval.truncated(*arguments)[:, 0]
    assert log_mass == pytest.approx(np.log(mass) + log_peak, abs=1e-8)
    assert found_mean == pytest.approx(peak + shift, abs=1e-8)
    assert found_variance == pytest.approx(moment(2) / mass - shift**2, rel=1e-4)
    quantile = interval.quantile(*arguments, special.ndtri(0.2))[0]
    assert moment(0, quantile) / mass == pytest.approx(0.2, abs=1e-6)


def mixture(n_clusters, rank, sign=1, n_columns=5):
    rng = np.random.default_rng(n_clusters + rank)
    loadings = rng.normal(size=(n_clusters, n_columns, rank)) * (1 if sign > 0 else 0.15)
    noise = rng.uniform(0.4, 1, (n_clusters, n_columns))
    means = rng.normal(2.8, 0.6, (n_clusters, n_columns))
    return Density(rng.dirichlet(np.full(n_clusters, 5)), means, loadings, noise, sign)


def covariances(density):
    low_rank = density.sign * density.loadings @ density.loadings.swapaxes(1, 2)
    return low_rank + density.column_noise[:, None] * np.eye(density.n_columns)


SHAPES = [(1, 2, 1), (3, 0, 1), (3, 2, 1), (2, 4, 1), (2, 2, -1)]
ROW = np.array([[3.5, np.nan, np.nan, 2.0, np.nan]])
BELOW, ABOVE = [np.nan, 2.5, 4, np.nan, np.nan], [np.nan, np.nan, 2, np.nan, np.nan]
ERRORS = np.array([0.7, 0, 0, 0, 0])


def rejection_sample(density, n_draws=400_000):
    """Return the log evidence of that row, and draws of its three gaps."""
    rng, seen, gaps = np.random.default_rng(0), [0, 3], [1, 2, 4]
    logs, draws = [], []
    for weight, mean, matrix in zip(
        density.weights, density.means, covariances(density), strict=True
    ):
        own = matrix[np.ix_(seen, seen)] + np.diag(ERRORS[seen] ** 2)
        gain = np.linalg.solve(own, matrix[np.ix_(seen, gaps)]).T
        logs.append(
            np.log(weight) + stats.multivariate_normal(mean[seen], own).logpdf(ROW[0, seen])
        )
        rest = matrix[np.ix_(gaps, gaps)] - gain @ matrix[np.ix_(seen, gaps)]
        draws.append(
            rng.multivariate_normal(mean[gaps] + gain @ (ROW[0] - mean)[seen], rest, n_draws)
        )
    labels = rng.choice(len(logs), n_draws, p=special.softmax(logs))
    draws = np.array(draws)[labels, np.arange(n_draws)]
    is_kept = (draws[:, 0] < 2.5) & (draws[:, 1] > 2) & (draws[:, 1] < 4)
    assert is_kept.sum() > 10_000
    return special.logsumexp(logs) + np.log(is_kept.mean()), draws[is_kept]


@pytest.mark.parametrize("shape", SHAPES)
def test_answers_match_rejection_sampling(shape):
    density, gaps = mixture(*shape), np.isnan(ROW[0])
    rows = pt.measured(ROW, BELOW, ABOVE, ERRORS).rows()
    log_evidence, truth = rejection_sample(density)
    assert predict.log_density(density, rows)[0] == pytest.approx(log_evidence, abs=0.02)
    np.testing.assert_allclose(predict.impute(density, rows)[0, gaps], truth.mean(0), atol=0.03)
    np.testing.assert_allclose(predict.impute_std(density, rows)[0, gaps], truth.std(0), rtol=0.03)
    quantiles = predict.impute_quantiles(density, rows, [0.1, 0.9])[:, 0, gaps]
    np.testing.assert_allclose(quantiles, np.quantile(truth, [0.1, 0.9], axis=0), atol=0.06)
    many = pt.measured(ROW.repeat(20_000, axis=0), BELOW, ABOVE, ERRORS).rows()
    draws = sampling.sample_gaps(density, many, 1, np.random.default_rng(1))[0][:, gaps]
    assert draws[:, 0].max() <= 2.5
    assert 2 <= draws[:, 1].min() <= draws[:, 1].max() <= 4
    np.testing.assert_allclose(draws.mean(0), truth.mean(0), atol=0.05)
    np.testing.assert_allclose(draws.std(0), truth.std(0), rtol=0.04)
    np.testing.assert_allclose(np.corrcoef(draws.T), np.corrcoef(truth.T), atol=0.05)


def censored_block(density, n_rows=40):
    rng = np.random.default_rng(2)
    values = sampling.sample(density, n_rows, rng)
    below = np.where(values < 2.5, 2.5, np.nan)
    values[(values < 2.5) | (rng.random(values.shape) < 0.1)] = np.nan
    errors = rng.uniform(0, 1, values.shape) * (rng.random(values.shape) < 0.5)
    return pt.measured(values, below, errors=errors).readings().block(np.zeros(5))


@pytest.mark.parametrize("shape", SHAPES)
def test_errors_alone_are_exact(shape):
    density, rng = mixture(*shape), np.random.default_rng(3)
    values, errors = sampling.sample(density, 12, rng), rng.uniform(0, 2, (12, 5))
    logs = [
        [
            np.log(weight) + stats.multivariate_normal(mean, matrix + np.diag(own**2)).logpdf(row)
            for weight, mean, matrix in zip(
                density.weights, density.means, covariances(density), strict=True
            )
        ]
        for row, own in zip(values, errors, strict=True)
    ]
    found = predict.log_density(density, pt.measured(values, errors=errors).rows())
    np.testing.assert_allclose(found, special.logsumexp(logs, axis=1), rtol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_statistics_give_the_likelihoods_gradient(shape):
    density, rng = mixture(*shape), np.random.default_rng(4)
    block = censored_block(density)
    sums = partial_sums(Kernel(density), block)
    residual = misfit(density, sums.gram, sums.cross, sums.squares) + sums.excess
    fitted = np.einsum("kdij,kdj->kdi", small.unpack(sums.gram), density.coefficients)
    pull = (sums.cross.transpose(1, 2, 0) - fitted) / density.noise[..., None]
    gradients = {
        "means": pull[..., -1],
        "loadings": pull[..., :-1],
        "noise": (residual / density.noise - sums.counts) / (2 * density.noise),
    }
    for name, gradient in gradients.items():
        step = 1e-5 * rng.normal(size=gradient.shape)
        ends = (replace(density, **{name: getattr(density, name) + s}) for s in (step, -step))
        high, low = (Kernel(end).condition(block).log_density.sum() for end in ends)
        assert (high - low) / 2 == pytest.approx(np.vdot(gradient, step), rel=0.02, abs=1e-6)


@pytest.mark.parametrize("shape", [(1, 2), (3, 4)])
def test_full_covariances_agree_with_the_kernel(shape):
    density = mixture(*shape)
    block = censored_block(density)
    log_likelihood, products = Gaussians.of(density)._of_block(block)
    log_likelihood -= block.mask.sum() * np.log(2 * np.pi) / 2

    def total(moved):
        return Kernel(moved).condition(block).log_density.sum()

    assert log_likelihood == pytest.approx(total(density), abs=1e-4)
    # Fisher's identity: the expected moments give the gradient in ψ.
    shift = np.concatenate(
        [-density.means[..., None], np.tile(np.eye(5), (len(products), 1, 1))], 2
    )
    scatter, precision = (
        shift @ products @ shift.swapaxes(1, 2),
        np.linalg.inv(covariances(density)),
    )
    gradient = (precision @ scatter @ precision - products[:, :1, :1] * precision) / 2
    step = 1e-5 * np.random.default_rng(5).normal(size=density.noise.shape)
    high, low = (total(replace(density, noise=density.noise + s)) for s in (step, -step))
    assert (high - low) / 2 == pytest.approx(np.einsum("kdd,kd", gradient, step), rel=0.02)


def test_a_doubted_tail_keeps_its_mean_and_its_draws_match_its_intervals():
    density, doubting = mixture(3, 2), Calibration(doubts_tails=True)
    rows = pt.measured(ROW, BELOW, ABOVE, ERRORS).rows()
    np.testing.assert_allclose(
        predict.impute(density, rows, doubting), predict.impute(density, rows)
    )
    std, plain = (predict.impute_std(density, rows, how)[0] for how in (doubting, Calibration()))
    depth, mean_square = BELOW[1] - predict.impute(density, rows)[0, 1], np.exp(0.25**2)
    assert std[1] ** 2 == pytest.approx(
        mean_square * (plain[1] ** 2 + depth**2) - depth**2, rel=0.005
    )
    assert std[2] == pytest.approx(plain[2])
    many = pt.measured(ROW.repeat(20_000, axis=0), BELOW, ABOVE, ERRORS).rows()
    draws = sampling.sample_gaps(density, many, 1, np.random.default_rng(1), doubting)[0][:, 1]
    low, high = predict.impute_quantiles(density, rows, [0.05, 0.95], doubting)[:, 0, 1]
    np.testing.assert_allclose([(draws < low).mean(), (draws > high).mean()], 0.05, atol=0.006)
    assert draws.std() == pytest.approx(std[1], rel=0.04)
