from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

from ppca_tfp.data.rows import Rows, centred_block
from ppca_tfp.gaussian import predict, sampling
from ppca_tfp.gaussian.bayesian_regression import regress_with_prior
from ppca_tfp.gaussian.kernel import Kernel
from ppca_tfp.gaussian.statistics import block_statistics, expected_statistics, regress_columns
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg import threads
from tests.gaussian import dense

EXACT = {"rtol": 1e-9, "atol": 1e-9}
KINDS = {
    "linear": (1, 2),
    "mixture": (3, 2),
    "rank 0": (4, 0, 1, True),
    "full rank": (2, 5),
    "negative": (3, 2, -1, True),
    "one negative": (1, 2, -1),
    "many": (11, 1),
    "many negative": (11, 2, -1, True),
}


@pytest.fixture(params=KINDS)
def density(request, rng):
    return dense.random_density(rng, *KINDS[request.param])


@pytest.fixture(params=["gaps", "complete"])
def rows(request, rng):
    data = rng.normal(50, 2, (25, 6))
    if request.param == "gaps":
        data[2:][rng.random((23, 6)) < 0.4] = np.nan
        data[0] = np.nan
    return data


def with_uncertainty(density, rng):
    size = density.rank + 1
    root = 0.3 * rng.normal(size=(*density.means.shape, size, size))
    return replace(density, uncertainty=root @ root.swapaxes(-1, -2))


def test_log_density_and_responsibilities_equal_dense_algebra(density, rows):
    log_density, weights, *_ = zip(*(dense.condition(density, row) for row in rows), strict=True)
    assert_allclose(predict.log_density(density, rows), log_density, **EXACT)
    assert_allclose(predict.responsibilities(density, rows), weights, **EXACT)
    assert_array_equal(predict.most_responsible(density, rows), np.argmax(weights, axis=1))


def test_conditionals_equal_dense_algebra(density, rows):
    moments = [dense.predictive_moments(density, row) for row in rows]
    variances = [covariance.diagonal() for _, covariance in moments]
    filled = predict.impute(density, rows)
    assert_allclose(filled, [mean for mean, _ in moments], **EXACT)
    assert_allclose(predict.impute_std(density, rows) ** 2, variances, **EXACT)
    assert_array_equal(filled[~np.isnan(rows)], rows[~np.isnan(rows)])


@pytest.mark.parametrize("n_clusters", [1, 3])
def test_latent_posteriors_equal_dense_algebra(n_clusters, rows, rng):
    density = dense.random_density(rng, n_clusters, 3)
    posterior = predict.latent_posteriors(density, rows)
    for row, k in np.ndindex(len(rows), n_clusters):
        mean, covariance = dense.latent_posterior(density, rows[row], k)
        assert_allclose(posterior.mean[row, k], mean, **EXACT)
        assert_allclose(posterior.covariance[row, k], covariance, **EXACT)


@pytest.mark.parametrize("spread", [1, 30])
def test_quantiles_invert_the_predictive_distribution(density, rows, spread):
    density = replace(density, means=50 + spread * (density.means - 50))
    levels = [0.001, 0.3, 0.95]
    for level, table in zip(levels, predict.impute_quantiles(density, rows, levels), strict=True):
        for row, quantiles in zip(rows, table, strict=True):
            gaps = np.isnan(row)
            _, weights, means, covariances = dense.condition(density, row)
            stds = np.sqrt(covariances.diagonal(axis1=1, axis2=2)[:, gaps])
            reached = weights @ stats.norm.cdf(quantiles[gaps], means[:, gaps], stds)
            assert_allclose(reached, level, **EXACT)
            assert_array_equal(quantiles[~gaps], row[~gaps])


def test_draws_have_the_joint_conditional_moments(density, rng):
    row = np.array([49, np.nan, np.nan, 51, np.nan, np.nan])
    draws = sampling.sample_gaps(density, np.tile(row, (20_000, 1)), 5, rng).reshape(-1, 6)
    mean, covariance = dense.predictive_moments(density, row)
    assert_allclose(draws.mean(axis=0), mean, atol=0.03)
    assert_allclose(np.cov(draws.T), covariance, atol=0.02 * covariance.max())


def test_samples_have_the_marginal_moments(density, rng):
    samples = sampling.sample(density, 100_000, rng)
    mean, covariance = dense.predictive_moments(density, np.full(6, np.nan))
    assert_allclose(samples.mean(axis=0), mean, atol=0.04)
    assert_allclose(np.cov(samples.T), covariance, atol=0.02 * covariance.max())


@pytest.mark.parametrize("n_clusters", [1, 2])
def test_uncertain_coefficients_widen_error_bars_and_draws_alike(n_clusters, rng):
    certain = dense.random_density(rng, n_clusters, 2)
    density = with_uncertainty(certain, rng)
    rows = np.tile([49, np.nan, np.nan, 51, np.nan, 50], (20, 1))
    draws = sampling.sample_gaps(density, rows, 4000, rng).reshape(-1, 6)
    assert_allclose(draws.mean(axis=0), predict.impute(density, rows)[0], atol=0.05)
    assert_allclose(draws.std(axis=0), predict.impute_std(density, rows)[0], rtol=0.03)
    (upper,) = predict.impute_quantiles(density, rows[:1], [0.8])
    assert_allclose((draws < upper)[:, [1, 2, 4]].mean(axis=0), 0.8, atol=0.02)

    extra = density.weights @ np.trace(density.uncertainty, axis1=2, axis2=3)
    variance = dense.predictive_moments(certain, np.full(6, np.nan))[1].diagonal() + extra
    assert_allclose(sampling.sample(density, 100_000, rng).var(axis=0), variance, rtol=0.03)


def test_statistics_and_regressions_equal_sums_over_rows(rows, rng):
    table = Table(rows)
    density = dense.random_density(rng, 2, 2).shifted(-table.mean)
    gram, cross, squares = np.zeros((2, 6, 3, 3)), np.zeros((2, 6, 3)), np.zeros((2, 6))
    for row in table.working_rows():
        seen = ~np.isnan(row)
        for k, weight in enumerate(dense.condition(density, row)[1]):
            mean, covariance = dense.latent_posterior(density, row, k)
            mean = np.append(mean, 1)
            gram[k, seen] += weight * (np.outer(mean, mean) + np.pad(covariance, (0, 1)))
            cross[k, seen] += weight * np.outer(row[seen], mean)
            squares[k, seen] += weight * row[seen] ** 2
    statistics = expected_statistics(density, table)
    solution = np.linalg.solve(gram, cross[..., None])[..., 0]
    plain = regress_columns(statistics)
    assert_allclose(plain.coefficients, solution, **EXACT)
    assert_allclose(plain.residual, squares - (solution * cross).sum(axis=-1), **EXACT)

    alpha, noise = np.array([1.0, 2, 3]), density.noise
    covariance = np.linalg.inv(gram / noise[..., None, None] + np.diag(alpha))
    mean = np.einsum("kdij,kdj->kdi", covariance, cross / noise[..., None])
    second = covariance + mean[..., None] * mean[..., None, :]
    residual = squares - 2 * (mean * cross).sum(axis=-1) + (gram * second).sum(axis=(-2, -1))
    expected = mean, covariance, np.linalg.slogdet(covariance)[1], residual
    for got, wanted in zip(regress_with_prior(statistics, noise, alpha), expected, strict=True):
        assert_allclose(got, wanted, **EXACT)


def test_blocks_and_threads_do_not_change_the_answers(rng, monkeypatch):
    data = rng.normal(50, 2, (1500, 6))
    data[rng.random(data.shape) < 0.1] = np.nan
    density = dense.random_density(rng, 2, 2)
    table = Table(data)
    centred = density.shifted(-table.mean)
    whole = table.total(lambda block: block.values.T @ block.values, once=True)
    statistics, filled = expected_statistics(centred, table), predict.impute(density, data)
    assert_allclose(statistics.log_likelihood, predict.log_density(density, data).sum())
    monkeypatch.setattr(threads, "_BLOCK_CELLS", 1)
    with threadpool_limits(2, "blas"):
        assert_allclose(table.total(lambda block: block.values.T @ block.values), whole, **EXACT)
        assert_allclose(predict.impute(density, data), filled, **EXACT)
        for got, wanted in zip(expected_statistics(centred, table), statistics, strict=True):
            assert_allclose(got, wanted, **EXACT)
        blas = [library for library in threadpool_info() if library["user_api"] == "blas"]
        assert {library["num_threads"] for library in blas} == {2}


def test_a_condensed_table_has_the_same_statistics(rng):
    table = Table(rng.normal(size=(200, 6)) @ rng.normal(size=(6, 6)))
    density = dense.random_density(rng, 1, 2).shifted(np.full(6, -50))
    full, condensed = (expected_statistics(density, t) for t in (table, table.condensed()))
    assert table.condensed() is not table
    for got, wanted in zip(condensed, full, strict=True):
        assert_allclose(got, wanted, **EXACT)


def test_column_moments_survive_a_large_offset(rng):
    data = rng.normal(size=(500, 3))
    data[:100, 0] = np.nan
    data[:, 2] = 0.1
    table = Table(data + np.array([1e9, 1e9, 0]))
    assert_allclose(table.variance[:2], np.nanvar(data[:, :2], axis=0), rtol=1e-6)
    assert (table.mean[2], table.variance[2]) == (0.1, 0)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("size", [1, 2, 9, 20])
def test_small_systems_equal_lapack(size, compiled, rng):
    factor, vectors = rng.normal(size=(2, 7, size, size + 2)), rng.normal(size=(size, 2, 7))
    matrices = factor @ factor.swapaxes(-1, -2)
    inverses = np.linalg.inv(matrices)
    root, solution, explained = small.solve(small.pack(matrices), vectors, compiled)
    assert_allclose(
        root.transpose(2, 3, 0, 1), np.linalg.inv(np.linalg.cholesky(matrices)), **EXACT
    )
    assert_allclose(solution, np.einsum("knij,jkn->ikn", inverses, vectors), **EXACT)
    assert_allclose(explained, (solution * vectors).sum(axis=0), **EXACT)
    assert_allclose(small.unpack(small.packed_inverse(root, compiled)), inverses, **EXACT)
    for unit in 1, 1e-90, 1e90:
        expected = np.linalg.slogdet(matrices / unit**2)[1]
        assert_allclose(small.log_determinant(root * unit), expected, **EXACT)


def test_a_long_table_gets_the_same_statistics_from_compiled_loops(density, rng):
    data = np.where(rng.random((43, 6)) < 0.3, np.nan, rng.normal(50, 2, (43, 6)))
    block = centred_block(data, np.zeros(6))._replace(weights=rng.random(43))
    short, long = Kernel(density), Kernel(density, 10**9)
    assert long.condition(block).compiled
    for got, expected in zip(
        block_statistics(long, block), block_statistics(short, block), strict=True
    ):
        assert_allclose(got, expected, **EXACT)


@pytest.mark.parametrize("compiled", [False, True])
def test_small_systems_stay_stable_when_the_noise_is_at_its_floor(compiled, rng):
    """A row with 6 cells and 10 latent dimensions has P = I + a huge matrix of rank 6."""
    factor = 1e6 * rng.normal(size=(5000, 10, 6))
    packed = small.pack(factor @ factor.swapaxes(1, 2) + np.eye(10))[:, None]
    root = small.solve(packed, np.ones((10, 1, 5000)), compiled).root[:, :, 0]
    expected = np.linalg.slogdet(factor.swapaxes(1, 2) @ factor + np.eye(6))[1]
    assert_allclose(small.log_determinant(root), expected, atol=0.02)


def test_a_cell_of_precision_t_is_one_whose_noise_is_divided_by_t(density, rng):
    """Each row is checked by dense algebra, under a density with that row's own noise."""
    data = rng.normal(50, 2, (25, 6))
    data[rng.random(data.shape) < 0.3] = np.nan
    precision = np.isfinite(data) * rng.uniform(0.1, 1, data.shape)
    block = centred_block(data, density.mean)._replace(precision=precision)
    kernel = Kernel(density.shifted(-density.mean))
    given, cross = kernel.condition(block), np.zeros(density.means.shape)
    for number, (row, own) in enumerate(zip(data, precision, strict=True)):
        noisier = replace(density, noise=density.noise / np.where(own > 0, own, 1))
        log_density, weights, *_ = dense.condition(noisier, row)
        assert_allclose(given.log_density[number], log_density, **EXACT)
        assert_allclose(given.responsibilities[:, number], weights, **EXACT)
        cross += np.outer(weights, own * block.values[number])
        if density.sign > 0:
            mean = dense.latent_posterior(noisier, row, 0)[0]
            assert_allclose(given.latent[:-1, 0, number], mean, **EXACT)
    assert_allclose(block_statistics(kernel, block).cross[-1], cross, **EXACT)


@pytest.mark.parametrize("is_uncertain", [False, True])
def test_the_fast_paths_equal_the_general_one(density, is_uncertain, rng):
    """Those for a few rows, for complete rows, and for scattered cells."""
    density = with_uncertainty(density, rng) if is_uncertain and density.sign > 0 else density
    data = rng.normal(50, 2, (40, 6))
    data[20:][rng.random((20, 6)) < 0.4] = np.nan
    every = np.ones(data.shape, bool)
    general = np.reshape(predict.gap_moments(density, data, every), (2, 40, 6))
    for part in slice(20), slice(25, 28), slice(3), slice(30, 31):
        got = predict.gap_moments(density, data[part], every[part])
        assert_allclose(got, general[:, part].reshape(2, -1), **EXACT)
    rows, columns = rng.integers(40, size=50), rng.integers(6, size=50)
    scattered = predict.cell_moments(density, data, rows, columns)
    assert_allclose(scattered, general[:, rows, columns], **EXACT)


def test_a_block_knows_which_rows_it_holds(rng):
    data = rng.normal(size=(2000, 3))
    data[rng.random(2000) < 0.3, 1] = np.nan
    for source in data, Rows(data):
        table = Table(source)

        def misplaced(block, table=table):
            return np.abs(block.values[:, 0] - (data[block.ids, 0] - table.mean[0])).sum()

        assert table.total(misplaced, width=10_000) == 0
