"""The Imputer's members and arithmetic, each against an independent route."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ppca_tfp as pt
from ppca_tfp.gaussian import predict, sampling
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer import piles, stacking, trend
from ppca_tfp.imputer.calibration import calibrate
from ppca_tfp.imputer.categories import find_categories
from ppca_tfp.imputer.members import LowRank, factor_analysers, gaussians
from ppca_tfp.imputer.members.local_gaussians import LocalGaussians
from ppca_tfp.imputer.scarcity import Margins
from ppca_tfp.imputer.warps import fit_warps
from ppca_tfp.selection.apart import find_separations


def in_three_forms(rng, n_clusters):
    """One mixture as a low-rank density, as precisions, and as local Gaussians."""
    weights, means = rng.dirichlet(np.full(n_clusters, 5)), rng.normal(size=(n_clusters, 6))
    loadings, noise = rng.normal(size=(n_clusters, 6, 2)), rng.uniform(0.5, 1, (n_clusters, 6))
    precisions = np.linalg.inv(loadings @ loadings.swapaxes(1, 2) + noise[..., None] * np.eye(6))
    log_peaks = np.log(weights) + np.linalg.slogdet(precisions)[1] / 2
    roots = np.linalg.cholesky(np.linalg.inv(precisions))
    return (
        Density(weights, means, loadings, noise),
        gaussians.Gaussians(log_peaks, means.T.copy(), precisions.T.copy()),
        LocalGaussians(
            weights, means, means, np.float32(roots.swapaxes(1, 2)[:, *np.triu_indices(6)])
        ),
    )


@pytest.mark.parametrize(
    ("form", "n_clusters", "tolerance"), [(1, 1, 1e-10), (1, 4, 0.01), (2, 1, 1e-6)]
)
def test_precision_form_agrees_with_the_low_rank_kernel(rng, form, n_clusters, tolerance):
    forms = in_three_forms(rng, n_clusters)
    density, member = forms[0], forms[form]
    data = pt.hide_at_random(rng.normal(size=(30, 6)), 0.4, random_state=0)
    data[0], data[1] = np.nan, 1.0
    gaps = np.isnan(data)
    mean, variance = predict.gap_moments(density, data, gaps)
    assert_allclose(member.gap_moments(data, gaps), [mean, variance], tolerance, tolerance)

    draws = member.sample_gaps(data, 6000, rng)
    assert_allclose(draws[0][~gaps], data[~gaps])
    assert_allclose(draws.mean(axis=0)[gaps], mean, atol=0.1)
    assert_allclose(draws.var(axis=0)[gaps], variance, rtol=0.12)
    reference = sampling.sample(density, 50_000, rng)
    for rows in draws[:, 0], member.sample(6000, rng):
        assert_allclose(np.corrcoef(rows.T), np.corrcoef(reference.T), atol=0.05)


@pytest.mark.parametrize("is_uncertain", [False, True])
def test_a_few_rows_get_the_kernels_answers_without_its_tables(rng, is_uncertain, monkeypatch):
    density, roots = in_three_forms(rng, 3)[0], rng.normal(size=(3, 6, 3, 3)) / 4
    uncertainty = roots @ roots.swapaxes(2, 3) if is_uncertain else None
    member = LowRank.of(replace(density, uncertainty=uncertainty))
    data = pt.hide_at_random(rng.normal(size=(6, 6)), 0.4, random_state=0)
    data[0], data[1] = np.nan, 1.0
    wanted = predict.gap_moments(member.density, data, np.isnan(data))
    monkeypatch.delattr(predict, "Kernel")
    assert_allclose(member.gap_moments(data, np.isnan(data)), wanted)


def test_one_unshrunk_gaussian_reaches_the_maximum_likelihood(rng):
    """With gaps in one column only, the answer is a regression (Anderson, 1957)."""
    data = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 300)
    data[data[:, 0] > 0.5, 1] = np.nan
    prior = gaussians.Prior(np.eye(2), 0.0, 1.0, 0.0)
    model = gaussians.from_partition(np.nan_to_num(data), np.zeros(300), 1, prior)
    for _ in range(200):
        model = model.step(data, np.ones(300), prior)
    gaps = np.isnan(data[:, 1])
    line = np.polyfit(*data[~gaps].T, 1)
    mean, variance = model.gap_moments(data, np.isnan(data))
    assert_allclose(mean, np.polyval(line, data[gaps, 0]), atol=1e-5)
    assert_allclose(variance, np.var(data[~gaps, 1] - np.polyval(line, data[~gaps, 0])), 1e-5)


def test_shrunk_factor_analysers_learn_each_clusters_own_direction(rng):
    labels = np.arange(400) % 2
    directions = np.array([[1.0, 1, 1, 1], [1, -1, 1, -1]])
    truth = rng.normal(20 * labels[:, None] + rng.normal(size=(400, 1)) * directions[labels], 0.2)
    table = Table(pt.hide_at_random(truth, 0.1, random_state=0))
    parent = Density.gaussian(np.zeros(4), np.array([[1.0], [0], [1], [0]]), np.array([1, 2, 1, 2]))
    mixture = factor_analysers.split(parent, 2)
    for _ in range(30):
        mixture = factor_analysers.hard_step(mixture, table, labels)
    assert_allclose(mixture.density.loadings[..., 0], directions, atol=0.15)
    # The clusters are so far apart that soft responsibilities are the labels.
    soft, hard = (
        factor_analysers.soft_step(mixture, table),
        factor_analysers.hard_step(mixture, table, labels),
    )
    assert_allclose(soft.density.coefficients, hard.density.coefficients, atol=1e-8)


@pytest.mark.parametrize("share", [0, 0.2])
def test_a_cluster_with_no_rows_keeps_its_parents_loadings(rng, share):
    table = Table(pt.hide_at_random(rng.normal(size=(30, 4)), share, random_state=0))
    parent = Density.gaussian(np.zeros(4), rng.normal(size=(4, 2)), np.arange(1.0, 5))
    mixture = factor_analysers.hard_step(factor_analysers.split(parent, 2), table, np.zeros(30))
    assert_allclose(mixture.density.coefficients[1], parent.coefficients[0], atol=1e-12)
    assert_allclose(mixture.density.weights, [31 / 32, 1 / 32])


def test_only_skewed_columns_are_bent_and_moments_return_exactly(rng):
    data = np.column_stack([rng.normal(size=2000), rng.lognormal(size=2000)])
    straight, bent = fit_warps(data)
    assert_allclose(bent.forward(data)[:, 0], straight.forward(data)[:, 0])
    assert abs(stats.skew(bent.forward(data)[:, 1])) < 0.5 < stats.skew(data[:, 1])
    assert_allclose(bent.inverse(bent.forward(data)), data, atol=1e-9)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    values = bent.inverse(0.3 + 0.8 * nodes[:, None])
    mean = np.average(values, 0, weights)
    wanted = mean, np.average((values - mean) ** 2, 0, weights)
    assert_allclose(bent.moments(np.full(2, 0.3), np.full(2, 0.64)), wanted, 1e-8)


def test_a_members_wild_guess_is_not_blown_up_by_a_bend(rng):
    data = np.column_stack([rng.normal(size=500), rng.lognormal(size=500)])
    bent, wild = fit_warps(data)[1], np.full(2, 20.0)
    mean, variance = bent.moments(wild, wild)
    assert mean[0] == pytest.approx(data[:, 0].mean() + 20 * data[:, 0].std(), rel=0.1)
    assert max(mean[1], bent.predicted(wild)[1], variance[1] ** 0.5) < 2 * data[:, 1].max()


def test_each_cell_is_left_out_as_if_it_were_a_gap(rng):
    density = in_three_forms(rng, 1)[0]
    data = pt.hide_at_random(rng.normal(size=(20, 6)), 0.3, random_state=0)
    each = [predict.impute(density, np.where(gap, np.nan, data)) for gap in np.eye(6, dtype=bool)]
    wanted = np.where(np.isnan(data), np.nan, np.einsum("dnd->nd", each))
    assert_allclose(trend.left_out(density, data), wanted)


def test_independent_rare_columns_are_not_taken_for_a_category():
    data = np.zeros((200, 3))
    data[:5, 0] = data[5:10, 1] = data[10:15, 2] = 1
    assert find_categories(data, np.ones(3, bool)) == []
    data[15:, 2] = 1
    assert find_categories(data, np.ones(3, bool)) == [(0, 3, True)]


def test_weights_are_those_of_a_general_optimiser(rng):
    errors = rng.normal(size=(4, 50_000)) * [[1], [1.5], [2], [0.1]]
    errors[3] += 2 * errors[0]
    products = errors @ errors.T / 50_000
    wanted = optimize.minimize(
        lambda w: w @ products @ w,
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    ).x
    assert_allclose(stacking.overall_weights(errors, 0 * errors), wanted, atol=0.005)


def test_each_column_can_prefer_its_own_predictor(rng):
    columns = np.arange(20_000) % 2
    errors = rng.normal(size=(2, 20_000)) * np.array([1 + 4 * columns, 5 - 4 * columns])
    assert_allclose(stacking.column_weights(errors, 0 * errors, columns, 2), np.eye(2), atol=0.1)


def test_calibration_learns_each_columns_scale_and_shape(rng):
    shapes = stats.norm(0, 3), stats.expon(-1)
    errors = np.concatenate([shape.rvs(20_000, rng) for shape in shapes])
    fitted = calibrate(errors, np.ones(40_000), np.repeat([0, 1], 20_000), np.ones(2))
    assert_allclose(fitted.scale, [3, 1], rtol=0.03)
    for level in 0.05, 0.3, 0.95:
        assert_allclose(fitted.quantile(level), [shape.ppf(level) for shape in shapes], rtol=0.05)


def test_a_few_very_wide_cells_do_not_narrow_the_rest(rng):
    errors, std = rng.normal(size=300) / 2, np.full(300, 0.5)
    std[:2] = 30
    assert calibrate(errors, std, np.zeros(300, int), np.ones(1)).scale == pytest.approx(1, abs=0.1)


def test_knots_recover_a_known_map_and_leave_precise_draws_alone(rng):
    def censored(x):
        return (2 * x - 1).clip(0)

    truth, grid = censored(rng.normal(size=20_000)), np.linspace(-3, 2, 20)
    knots = piles.fit_knots(rng.normal(size=(8, 20_000)), truth)
    assert_allclose(piles.mapped(grid, knots).clip(0), censored(grid), atol=0.08)
    knots = piles.fit_knots(np.tile(truth[:90], (8, 1)), truth[:90])
    assert_allclose(piles.mapped(grid, knots), grid, atol=1e-12)


def test_a_full_column_does_not_calibrate_one_that_holds_the_gaps(rng):
    errors, columns = rng.normal(size=302) / 4, np.repeat([0, 1], [300, 2])
    errors[-2:] = -1, 1
    fitted = calibrate(errors, np.ones(302), columns, np.array([0.1, 1.1]))
    assert_allclose(fitted.quantile(0.95), [0.41, 1.64], atol=0.35)


def test_two_cells_give_students_interval_whatever_the_members_say():
    cells = np.array([[1.0], [4.0]])
    mean, variance = Margins.of(cells).tempered(np.array([50.0]), np.array([1e-3]))
    wanted = stats.t.interval(0.9, 1, 2.5, cells.std(ddof=1) * np.sqrt(1.5))
    assert_allclose(np.ravel(stats.norm.interval(0.9, mean, np.sqrt(variance))), wanted)


def test_many_cells_leave_a_prediction_alone(rng):
    margins = Margins.of(rng.normal(size=(20_000, 1)))
    assert_allclose(margins.tempered(np.array([2.0]), np.array([0.1])), [[2], [0.1]], rtol=1e-3)


def test_a_cell_is_taken_out_of_its_columns_margins(rng):
    data = rng.normal(size=(6, 3))
    assert_allclose(Margins.of(data).without(data[0]), Margins.of(data[1:]))


def test_columns_are_apart_by_design_and_never_by_chance(rng):
    data = pt.hide_at_random(rng.normal(size=(300, 6)), 0.1, random_state=0)
    data[:150, :2] = data[150:, 5] = np.nan
    found = {tuple(tuple(np.flatnonzero(part)) for part in each) for each in find_separations(data)}
    assert found == {((0, 1), (5,)), ((5,), (0, 1))}
    for shape, share in ((300, 200), 0.9), ((12, 500), 0.5):
        assert find_separations(np.where(rng.random(shape) < share, np.nan, 1)) == []


def test_many_separations_are_merged_and_none_is_lost():
    """Each column is seen in a window of rows, which overlaps only its neighbours'."""
    data = np.where(np.abs(np.arange(3000)[:, None] // 200 - np.arange(15)) <= 1, 1, np.nan)
    separations = find_separations(data)
    assert len(separations) == 4
    covered = sum(np.outer(*each) for each in separations)
    assert covered[np.isfinite(data).T @ np.isfinite(data) == 0].all()
