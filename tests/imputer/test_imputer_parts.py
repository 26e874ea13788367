"""The Imputer's members and arithmetic, each against an independent route."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ppca_tfp as pt
from ppca_tfp.data.readings import Readings
from ppca_tfp.gaussian import predict, sampling
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer import families, scarcity, stacking
from ppca_tfp.imputer.calibration import calibrate
from ppca_tfp.imputer.categories import find_categories
from ppca_tfp.imputer.cavities import cavities
from ppca_tfp.imputer.columns.shape import Shape
from ppca_tfp.imputer.effort import Effort
from ppca_tfp.imputer.families import LOW_RANK
from ppca_tfp.imputer.members import LocalGaussians
from ppca_tfp.imputer.starts import Fold, uncentred
from ppca_tfp.imputer.warps import fit_warps
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls
from ppca_tfp.mixture import full
from ppca_tfp.mixture.shrinkage import Shrinkage
from ppca_tfp.selection.apart import find_separations
from ppca_tfp.selection.calibration import Marginals


def in_three_forms(rng, n_clusters):
    """One mixture as a low-rank density, with full covariances, and as local Gaussians."""
    weights, means = rng.dirichlet(np.full(n_clusters, 5)), rng.normal(size=(n_clusters, 6))
    loadings, noise = rng.normal(size=(n_clusters, 6, 2)), rng.uniform(0.5, 1, (n_clusters, 6))
    covariances = loadings @ loadings.swapaxes(1, 2) + noise[..., None] * np.eye(6)
    gaussians = Gaussians.from_covariances(weights, means, covariances)
    rounded = Gaussians(weights, means, gaussians.packed_roots.astype(np.float32))
    return Density(weights, means, loadings, noise), gaussians, LocalGaussians(rounded, means)


@pytest.mark.parametrize(
    ("form", "n_clusters", "tolerance"), [(1, 1, 1e-10), (1, 4, 1e-10), (2, 1, 1e-6)]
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


def test_local_gaussians_answer_each_row_from_its_nearest_cluster(rng):
    density, _, local = in_three_forms(rng, 3)
    data = pt.hide_at_random(rng.normal(size=(30, 6)), 0.3, random_state=0)
    wanted = []
    for row in data[:, None]:
        k = np.nansum((row - density.means) ** 2, axis=1).argmin()
        own = Density.gaussian(density.means[k], density.loadings[k], density.noise[k])
        wanted.append(predict.gap_moments(own, row, np.isnan(row)))
    assert_allclose(local.gap_moments(data, np.isnan(data)), np.hstack(wanted), atol=1e-5)
    assert_allclose(local.filled(data)[np.isnan(data)], np.hstack(wanted)[0], atol=1e-5)
    rows = local.sample(40_000, rng)[:20_000]
    assert_allclose([rows.mean(0), rows.var(0)], [density.mean, density.variance], 0.05, 0.05)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_one_unshrunk_gaussian_reaches_the_maximum_likelihood(rng, is_weighted):
    """With gaps in one column only, the answer is a regression (Anderson, 1957)."""
    data = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 300)
    data[data[:, 0] > 0.5, 1] = np.nan
    table, gaps, weights = uncentred(data), np.isnan(data[:, 1]), np.ones(300)
    if is_weighted:
        table = table.reweighted(weights := 300 * rng.dirichlet(weights))
    start = Gaussians.from_covariances(np.ones(1), np.zeros((1, 2)), np.eye(2)[None])
    step = partial(full.step, table, prior=Shrinkage())
    model = run_em(step, start, Controls(200, -np.inf), is_monotone=False).parameters
    line = np.polyfit(*data[~gaps].T, 1, w=np.sqrt(weights[~gaps]))
    mean, variance = model.gap_moments(data, np.isnan(data))
    assert_allclose(mean, np.polyval(line, data[gaps, 0]), atol=1e-5)
    squares = (data[~gaps, 1] - np.polyval(line, data[~gaps, 0])) ** 2
    assert_allclose(variance, np.average(squares, weights=weights[~gaps]), 1e-5)


def test_a_run_of_fixed_length_takes_every_step_and_no_more():
    visited = []

    def step(count):
        visited.append(count)
        return -count, count + 1

    assert run_em(step, 0, Controls(4, -np.inf), is_monotone=False).parameters == 4
    assert visited == [0, 1, 2, 3]


def test_shrinkage_lends_a_cluster_the_pooled_covariance_as_rows(rng):
    groups = [rng.normal(3, 2, (40, 3)), rng.normal(size=(2, 3)), np.empty((0, 3))]
    products = np.array([u.T @ u for u in (np.insert(rows, 0, 1, axis=1) for rows in groups)])
    scatters = [len(rows) * np.cov(rows.T, bias=True) for rows in groups[:2]] + [np.zeros((3, 3))]
    within, sizes = sum(scatters) / 42, np.array([40, 2, 0])[:, None, None]
    pooled = 0.9 * within + 0.1 * np.cov(np.vstack(groups).T, bias=True)
    ridge = 0.5 * np.diag(1 / np.linalg.inv(pooled).diagonal()) * 3 / (sizes + 3)
    fitted = Shrinkage(5, 1e12, 0.5).maximise(products)
    assert_allclose(fitted.covariances, (scatters + 5 * pooled) / (sizes + 5) + ridge, atol=1e-6)
    assert_allclose(fitted.means, [groups[0].mean(axis=0), groups[1].mean(axis=0), np.zeros(3)])
    assert_allclose(fitted.weights, np.array([40.5, 2.5, 0.5]) / 43.5)


def factor_fold(data, hidden):
    data = np.where(hidden, np.nan, data)
    linear = pt.PPCA(1, random_state=0).fit(data).density_
    return Fold.of(data, hidden, Effort.of(data, [hidden], 1), linear)


def test_factor_analysers_learn_each_clusters_own_direction(rng):
    labels = np.arange(400) % 2
    directions = np.array([[1.0, 1, 1, 1], [1, -1, 1, -1]]).repeat(2, axis=1)
    truth = rng.normal(20 * labels[:, None] + rng.normal(size=(400, 1)) * directions[labels], 0.2)
    fold = factor_fold(truth, rng.random(truth.shape) < 0.1)
    trial = families.LOW_RANK.trial(fold, 2, rng)
    density = trial.finish(uncentred(truth)).density
    wanted = directions[:, None] * directions[..., None] + 0.04 * np.eye(8)
    assert_allclose(full.covariances(density)[density.means[:, 0].argsort()], wanted, atol=0.3)


def test_a_cluster_with_no_rows_is_dropped(rng):
    data = rng.normal(size=(2, 4))[np.arange(30) % 2]
    fold = factor_fold(data, np.zeros(data.shape, bool))
    density = families.LOW_RANK.trial(fold, 3, rng).member.density
    assert np.isfinite(full.covariances(density)).all()
    assert_allclose(density.weights, [0.5, 0.5])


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


def test_a_bent_column_of_two_peaks_keeps_its_mean_where_the_row_says_nothing(rng):
    data = np.exp(rng.normal(0, 0.5, (2000, 1)) + rng.choice([0, 2.0], (2000, 1), p=[0.6, 0.4]))
    bent, zero, one = fit_warps(data)[1], np.zeros(1), np.ones(1)
    assert bent.moments(zero, one)[0] != pytest.approx(data.mean(), rel=0.02)
    assert bent.smeared_moments(zero, one)[0] == pytest.approx(data.mean())
    assert_allclose(bent.smeared_moments(one, zero)[0], bent.inverse(one))


def test_an_empty_row_gets_the_means_of_columns_that_regressions_correct(rng):
    x = rng.normal(size=(600, 3))
    data = np.column_stack([x, 3 * (np.abs(x).max(axis=1) > 1.2) + rng.normal(0, 0.2, 600)])
    imputer = pt.Imputer(random_state=0).fit(pt.hide_at_random(data, 0.05, random_state=0))
    assert 3 in imputer._ensemble_.corrections
    assert_allclose(imputer.impute(np.full((1, 4), np.nan))[0], data.mean(axis=0), atol=0.1)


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
    assert_allclose(cavities(density, Readings(data))[0], np.einsum("dnd->nd", each))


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
    assert_allclose(stacking.best_weights(errors, 0 * errors), wanted, atol=0.005)


def test_calibration_learns_each_columns_scale_and_shape(rng):
    shapes = stats.norm(0, 3), stats.expon(-1)
    errors = np.concatenate([shape.rvs(20_000, rng) for shape in shapes])
    fitted = calibrate(errors, np.ones(40_000), np.repeat([0, 1], 20_000), np.ones(2))
    assert_allclose(fitted.scale, [3, 1], rtol=0.03)
    for level in 0.05, 0.3, 0.95:
        assert_allclose(
            fitted.scores(stats.norm.ppf(level), np.arange(2)),
            [shape.ppf(level) for shape in shapes],
            rtol=0.05,
        )


def test_a_few_very_wide_cells_do_not_narrow_the_rest(rng):
    errors, std = rng.normal(size=300) / 2, np.full(300, 0.5)
    std[:2] = 30
    assert calibrate(errors, std, np.zeros(300, int), np.ones(1)).scale == pytest.approx(1, abs=0.1)


def test_knots_recover_a_known_map_and_leave_precise_draws_alone(rng):
    def censored(x):
        return (2 * x - 1).clip(0)

    truth, grid = censored(rng.normal(size=20_000)), np.linspace(-3, 2, 20)
    shape = Shape.of(
        np.zeros(20_000),
        np.ones(20_000),
        rng.normal(size=(8, 20_000)),
        truth,
        np.zeros((2, 20_000)),
    )
    assert_allclose(
        shape.values(np.zeros(20), np.ones(20), grid).clip(0), censored(grid), atol=0.08
    )
    precise = rng.normal(size=90)
    shape = Shape.of(precise, np.ones(90), np.zeros((8, 90)), precise, np.zeros((2, 90)))
    assert_allclose(shape.values(np.zeros(20), np.ones(20), grid), grid, atol=1e-12)
    assert not np.isin(shape.knots, precise).any()


def test_a_full_column_does_not_calibrate_one_that_holds_the_gaps(rng):
    errors, columns = rng.normal(size=302) / 4, np.repeat([0, 1], [300, 2])
    errors[-2:] = -1, 1
    fitted = calibrate(errors, np.ones(302), columns, np.array([0.1, 1.1]))
    assert_allclose(fitted.scores(np.array(1.645), np.arange(2)), [0.41, 1.64], atol=0.35)


def test_two_cells_give_students_interval_whatever_the_members_say():
    cells = np.array([[1.0], [4.0]])
    mean, variance = scarcity.tempered(
        Marginals.of(Table(cells)), np.array([50.0]), np.array([1e-3])
    )
    wanted = stats.t.interval(0.9, 1, 2.5, cells.std(ddof=1) * np.sqrt(1.5))
    assert_allclose(np.ravel(stats.norm.interval(0.9, mean, np.sqrt(variance))), wanted)


def test_many_cells_leave_a_prediction_alone(rng):
    margins = Marginals.of(Table(rng.normal(size=(20_000, 1))))
    assert_allclose(
        scarcity.tempered(margins, np.array([2.0]), np.array([0.1])), [[2], [0.1]], rtol=1e-3
    )


def test_a_cell_is_taken_out_of_its_columns_margins(rng):
    data = rng.normal(size=(6, 3))
    assert_allclose(
        scarcity.without(Marginals.of(Table(data)), data[0]), Marginals.of(Table(data[1:]))
    )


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


def test_factor_analysers_start_with_the_noise_that_the_fills_lack(rng):
    truth = pt.make_low_rank(600, 60, 2, noise_variance=0.5, random_state=0).data
    data = pt.hide_at_random(truth, 0.85, random_state=0)
    hidden = np.zeros(data.shape, bool)
    fold = Fold.of(data, hidden, Effort.of(data, [hidden], 1), pt.PPCA(2).fit(data).density_)
    density = LOW_RANK.trial(fold, 3, rng).member.density
    assert 0.35 < density.weights @ density.noise.mean(axis=1) < 0.55
