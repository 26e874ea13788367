"""Student's t noise: its integrals against quadrature, and what it does for gross cells."""

from dataclasses import replace
from functools import cache

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from sklearn.metrics import adjusted_rand_score

import ppca_tfp as pt
from ppca_tfp.data.readings import Readings
from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Kernel
from ppca_tfp.gaussian.partial_statistics import misfit, partial_sums
from ppca_tfp.likelihoods import student_t

ROBUST = {"likelihood": "student_t", "random_state": 0}
LINEAR = [pt.PPCA, pt.BayesianPCA, pt.FactorAnalysis]


@cache
def linear_table(kind, n_rows=400):
    """Return the loadings, the clean table, where it was spoiled, and the table with gaps."""
    rng = np.random.default_rng(0)
    loadings, shape = rng.normal(size=(16, 3)), (n_rows, 16)
    noise = rng.standard_t(3, shape) if kind == "t" else rng.normal(size=shape)
    truth = rng.normal(size=(n_rows, 3)) @ loadings.T + 0.3 * noise
    shifts = spoilage(truth, kind, rng)
    table = pt.hide_at_random(truth + shifts, 0.2, random_state=0)
    return loadings, truth, (shifts != 0) & ~np.isnan(table), table


def spoilage(truth, kind, rng):
    shifts = np.zeros(truth.shape)
    if kind == "gross":
        shifts = (
            (rng.random(truth.shape) < 0.03) * rng.choice([-10, 10], truth.shape) * truth.std(0)
        )
    if kind == "huge":
        shifts[np.arange(5) * 7, np.arange(5)] = 1e6
    return shifts


@cache
def fitted(model, kind):
    return model(**ROBUST).fit(linear_table(kind)[3])


def clustered_table(kind, shares=(0.5, 0.3, 0.2), distance=3):
    rng = np.random.default_rng(0)
    labels = rng.choice(len(shares), 300, p=shares)
    centres, axes = rng.normal(size=(2, len(shares), 6))
    truth = distance * centres[labels] + axes[labels] * rng.normal(size=(300, 1))
    truth += 0.5 * rng.normal(size=truth.shape)
    shifts = spoilage(truth, kind, rng)
    return labels, shifts != 0, truth + shifts


def error(model, table, truth):
    return np.sqrt(np.mean((model.impute(table) - truth)[np.isnan(table)] ** 2))


@pytest.mark.parametrize("degrees", [1, 4, 100])
@pytest.mark.parametrize(("residual", "others"), [(0.3, 0.1), (5, 2), (2, 50), (40, 0.5), (1e4, 3)])
def test_tilt_matches_quadrature_over_the_gaussian(degrees, residual, others):
    def log_mass(tails, log_noise=0.0):
        scale, grid = np.exp(log_noise / 2), np.sqrt(others) * np.linspace(-12, 12, 4001)
        logs = stats.t.logpdf(residual - grid, 1 / tails, scale=scale)
        logs += stats.norm.logpdf(grid, scale=np.sqrt(others))
        return special.logsumexp(logs) + np.log(grid[1] - grid[0])

    tails, step = 1 / degrees, 1e-6
    in_tails = (log_mass(tails + step) - log_mass(tails - step)) / (2 * step)
    in_noise = (log_mass(tails, step) - log_mass(tails, -step)) / (2 * step)
    found = student_t.tilt(np.array([residual**2.0]), np.array([others]), tails)
    assert np.ravel(found) == pytest.approx([log_mass(tails), in_tails, in_noise], 2e-3, 2e-3)


def test_without_latents_the_bound_and_the_trust_are_exact():
    values, noise = np.array([[0.4, -30, 2], [1e6, 0, -1]]), np.array([0.5, 2, 1])
    density = replace(
        Density.gaussian(np.zeros(3), np.empty((3, 0)), noise), tails=np.r_[0.25, 0.25, 0]
    )
    given = Kernel(density).condition(Block(values, None))
    cells = stats.t.logpdf(values, [4, 4, np.inf], scale=np.sqrt(noise))
    assert given.log_density == pytest.approx(cells.sum(axis=1))

    def moment(power):
        def integrand(u):
            return (
                u**power * stats.gamma.pdf(u, 2, scale=0.5) * stats.norm.pdf(-30, 0, np.sqrt(2 / u))
            )

        return integrate.quad(integrand, 0, 1, points=[0.01], epsabs=0)[0]

    assert given.block.trust[0, 0, 1] == pytest.approx(moment(1) / moment(0))


def test_the_trust_is_a_fixed_point_by_dense_algebra():
    rng = np.random.default_rng(0)
    roots = 0.1 * rng.normal(size=(2, 5, 3, 3))
    parts = rng.normal(size=(2, 5)), rng.normal(size=(2, 5, 2)), rng.uniform(0.2, 1, (2, 5))
    density = Density(np.r_[0.5, 0.5], *parts, 1, roots @ roots.mT, tails=np.full(5, 0.25))
    values = pt.hide_at_random(rng.standard_t(2, (40, 5)), 0.2, random_state=0)
    errors = rng.uniform(0, 1, values.shape) * ~np.isnan(values)
    trust = Kernel(density).condition(Readings(values, errors).block(np.zeros(5))).block.trust
    for k, row in np.ndindex(2, 40):
        seen = ~np.isnan(values[row])
        x, s, u = values[row, seen], errors[row, seen], trust[k, row, seen]
        c, doubt, noise = (
            density.coefficients[k, seen],
            density.uncertainty[k, seen],
            parts[2][k, seen],
        )
        precision = 1 / (noise / u + s)
        gram = (c.T * precision) @ c + np.tensordot(precision, doubt, 1)
        covariance = np.pad(np.linalg.inv(np.eye(2) + gram[:2, :2]), (0, 1))
        mean = covariance @ (c.T @ (precision * x) - gram[2]) + [0, 0, 1]
        squares = (x - c @ mean) ** 2 + np.vecdot(c @ covariance, c)
        squares += np.tensordot(doubt, covariance + np.outer(mean, mean), 2)
        share = precision * noise / u
        expected = share**2 * squares + share * s
        assert u == pytest.approx(5 / (4 + expected / noise), rel=0.02)


def test_the_noise_statistic_is_the_slope_of_the_bound():
    rng = np.random.default_rng(0)
    density = Density.gaussian(np.zeros(4), rng.normal(size=(4, 1)), rng.uniform(0.3, 1, 4))
    density = replace(density, tails=np.full(4, 0.25))
    block = Readings(rng.standard_t(2, (200, 4)), rng.uniform(0, 1, (200, 4))).block(np.zeros(4))
    sums = partial_sums(Kernel(density), block)
    slope = ((misfit(density, *sums[2:5]) + sums.excess) / density.noise - sums.counts).sum() / 2
    up, down = (
        partial_sums(Kernel(replace(density, noise=density.noise * np.exp(step))), block)[0]
        for step in (0.01, -0.01)
    )
    assert slope == pytest.approx((up - down) / 0.02, rel=0.02)


def test_scores_match_the_tfp_joint_integrated_over_z():
    from ppca_tfp.joints.student_t import student_t_ppca

    rng = np.random.default_rng(0)
    table = rng.normal(size=(300, 1)) * rng.normal(size=8) + 0.5 * rng.standard_t(3, (300, 8))
    model, rows = (
        pt.PPCA(1, **ROBUST).fit(table),
        pt.hide_at_random(table[:20], 0.2, random_state=0),
    )
    density, seen = model._tails_.of(model.density_), ~np.isnan(rows)
    grid = np.linspace(-6, 6, 601)
    values = [
        model.loadings_,
        model.mean_,
        density.noise[0, 0],
        np.float64(model.degrees_of_freedom_),
    ]
    latent = np.broadcast_to(grid[:, None, None], (len(grid), 20, 1))
    # One row of the joint's cells for each node of the grid.
    wide = student_t_ppca(20 * len(grid), 8, 1, np.tile(seen, (len(grid), 1)))
    cells = wide.sample_distributions(value=[*values, latent.reshape(-1, 1), None], seed=0)[0][-1]
    logs = cells.log_prob(np.tile(np.nan_to_num(rows), (len(grid), 1))).numpy()
    logs = logs.reshape(len(grid), 20, 8).sum(axis=2) + stats.norm.logpdf(grid)[:, None]
    exact = special.logsumexp(logs, axis=0) + np.log(grid[1] - grid[0])
    assert np.abs(model.score_samples(rows) - exact).mean() < 0.03
    bound = Kernel(density).condition(Readings(rows).block(np.zeros(8))).log_density
    assert (bound < exact).all()
    means = grid @ special.softmax(logs, axis=0)
    assert model.transform(rows)[:, 0] == pytest.approx(means, abs=0.15)

    whole, z = table[:20], rng.normal(size=(20, 1))
    theirs = student_t_ppca(20, 8, 1).log_prob_parts([*values, z, whole])
    ours = model.joint_distribution(20).log_prob([z, whole])
    assert float(ours) == pytest.approx(float(theirs.latent + theirs.x))


@pytest.mark.parametrize("kind", ["gross", "huge"])
@pytest.mark.parametrize("model", LINEAR)
def test_gross_cells_cost_no_more_than_gaps(model, kind):
    loadings, truth, is_bad, table = linear_table(kind)
    robust, cleaned = fitted(model, kind), np.where(is_bad, np.nan, table)
    assert robust.n_components_ == 3
    bases = np.linalg.qr(loadings)[0], np.linalg.qr(robust.loadings_)[0]
    assert np.linalg.svd(bases[0].T @ bases[1])[1].min() > 0.999
    gaps, told = np.isnan(table), pt.PPCA(3, random_state=0).fit(cleaned).impute(cleaned)
    assert error(robust, table, truth) < 1.03 * np.sqrt(np.mean((told - truth)[gaps] ** 2))
    marks = robust.outlier_cells(table)
    assert marks[is_bad].all()
    assert marks[~is_bad].sum() <= 3
    assert robust.anomaly_score(table)[is_bad.any(axis=1)].min() > 10


def test_weak_components_survive_gross_cells():
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(20, 4)))[0] * np.sqrt([30, 5, 1.5, 0.7])
    truth = rng.normal(size=(1000, 4)) @ axes.T + rng.normal(size=(1000, 20))
    model = pt.BayesianPCA(8, **ROBUST).fit(truth + spoilage(truth, "gross", rng))
    assert model.n_components_ == 4


def test_the_degrees_of_freedom_are_recovered():
    assert 2.5 < fitted(pt.BayesianPCA, "t").degrees_of_freedom_ < 3.6
    assert fitted(pt.BayesianPCA, "clean").degrees_of_freedom_ > 30
    drawn = fitted(pt.BayesianPCA, "t").sample(1000)
    assert 2.5 < pt.PPCA(3, **ROBUST).fit(drawn).degrees_of_freedom_ < 3.6


def test_gaussian_data_lose_nothing():
    _, truth, _, table = linear_table("clean")
    robust, plain = fitted(pt.BayesianPCA, "clean"), pt.BayesianPCA(random_state=0).fit(table)
    assert robust.loadings_ == pytest.approx(plain.loadings_)
    assert error(robust, table, truth) < 1.002 * error(plain, table, truth)
    assert robust.score(table) == pytest.approx(plain.score(table), abs=0.02)
    assert plain.degrees_of_freedom_ == np.inf
    assert robust.outlier_cells(table).sum() <= 2
    spoiled = truth[:20].copy()
    spoiled[:, 0] += 50
    assert robust.transform(spoiled) == pytest.approx(robust.transform(truth[:20]), abs=0.3)
    assert (robust.outlier_cells(spoiled) == (spoiled != truth[:20])).all()


@pytest.mark.parametrize("kind", ["t", "gross"])
def test_intervals_cover_and_draws_agree(kind):
    (_, truth, _, table), model = linear_table(kind), fitted(pt.BayesianPCA, kind)
    gaps, (low, high) = np.isnan(table), model.impute_interval(table)
    assert 0.87 < ((low < truth) & (truth < high))[gaps].mean() < 0.94
    draws = model.sample_imputations(table, 20)
    assert ((low < draws) & (draws < high))[:, gaps].mean() == pytest.approx(0.9, abs=0.015)
    assert 0.3 < np.median(model.impute_std(table)[gaps]) < 0.6


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (pt.GaussianMixture(**ROBUST), "gross"),
        (pt.GaussianMixture(3, covariance_type="diagonal", **ROBUST), "huge"),
        (pt.MixturePPCA(n_components=1, **ROBUST), "gross"),
    ],
)
def test_mixtures_find_their_clusters(model, kind):
    labels, is_bad, table = clustered_table(kind)
    assert model.fit(table).n_clusters_ == 3
    assert adjusted_rand_score(labels, model.predict(table)) > 0.97
    assert (model.outlier_cells(table) != is_bad).sum() <= 2


def test_a_small_distant_cluster_is_not_taken_for_outliers():
    labels, _, table = clustered_table("gross", (0.94, 0.06), 10)
    assert (pt.MixturePPCA(2, 1, **ROBUST).fit_predict(table) == labels).all()


@pytest.mark.parametrize("covariance_type", ["spherical", "full"])
def test_heavy_tails_do_not_buy_clusters(covariance_type):
    rng = np.random.default_rng(0)
    table = rng.standard_t(3, (600, 8)) + 12 * (np.arange(600) % 2)[:, None]
    model = pt.GaussianMixture(covariance_type=covariance_type, **ROBUST).fit(table)
    assert model.n_clusters_ == min(model.bic_scores_, key=model.bic_scores_.get) == 2


def test_limits_and_errors_go_with_heavy_tails():
    _, truth, _, _ = linear_table("clean")
    rng, limits = np.random.default_rng(1), np.quantile(truth, 0.2, axis=0)
    shifts, errors = spoilage(truth, "gross", rng), rng.uniform(0, 0.6, truth.shape)
    read = truth + shifts
    cells = np.where(read < limits, np.nan, read + errors * rng.normal(size=truth.shape))
    table = pt.measured(cells, below=limits, errors=errors)
    model = pt.PPCA(3, **ROBUST).fit(table)
    # A cell that dropped out from just above its limit cannot be told from noise, and adds to it.
    assert 0.08 < model.noise_variance_ < 0.15 < pt.PPCA(3).fit(table).noise_variance_ / 10
    marks, (low, high) = model.outlier_cells(table), model.impute_interval(table)
    assert marks[(shifts > 0) | ((shifts < 0) & (truth > limits + 3))].mean() > 0.97
    assert marks[shifts == 0].sum() <= 5
    assert 0.85 < ((low < truth) & (truth < high))[np.isnan(cells) & (shifts == 0)].mean() < 0.95
    assert np.isfinite(model.sample_imputations(table, 1)).all()


def test_weights_disk_dask_and_sparse_tables_give_the_same_fit(tmp_path):
    table = linear_table("gross")[3][:150]
    weights = np.arange(150) % 3
    repeated = table.repeat(weights, axis=0)
    cells = np.nonzero(~np.isnan(repeated))
    np.save(tmp_path / "table.npy", repeated)
    expected, lazy = pt.PPCA(3, **ROBUST).fit(repeated), da.from_array(repeated, (75, -1))
    for given in (
        (table, None, weights),
        (np.load(tmp_path / "table.npy", "r"),),
        (lazy,),
        (pt.observed(*cells, repeated[cells], shape=repeated.shape),),
    ):
        model = pt.PPCA(3, **ROBUST).fit(*given)
        assert model.loadings_ == pytest.approx(expected.loadings_, abs=2e-3)
        assert model.degrees_of_freedom_ == pytest.approx(expected.degrees_of_freedom_, 1e-2)
    assert (expected.outlier_cells(lazy).compute() == expected.outlier_cells(repeated)).all()


def test_a_long_table_is_piloted_on_a_sample():
    _, _, is_bad, table = linear_table("gross", 5000)
    model = pt.PPCA(3, **ROBUST).fit(table)
    assert model.noise_variance_ == pytest.approx(0.09, rel=0.03)
    assert model.outlier_cells(table)[is_bad].all()


def test_a_saved_model_and_a_frame_keep_their_form(tmp_path):
    (_, _, _, table), model = linear_table("gross"), fitted(pt.BayesianPCA, "gross")
    model.save(tmp_path / "model")
    loaded = pt.load(tmp_path / "model")
    for call in "impute", "impute_std", "score_samples", "outlier_cells":
        assert (getattr(loaded, call)(table) == getattr(model, call)(table)).all()
    frame = pd.DataFrame(table, index=np.arange(400)[::-1]).add_prefix("c")
    marks = pt.FactorAnalysis(3, **ROBUST).fit(frame).outlier_cells(frame)
    assert marks.index.equals(frame.index)
    assert (marks.dtypes == np.dtype(bool)).all()


def test_only_the_named_columns_have_heavy_tails():
    table = linear_table("clean")[1].copy()
    table[:5, 0], table[5, 1] = 1e6, table[5, 1] + 5
    model = pt.PPCA(3, likelihood={0: "student_t"}, random_state=0).fit(table)
    marks = model.outlier_cells(table)
    assert marks[:5, 0].all()
    assert not marks[:, 1:].any()
    assert model.noise_variance_ < 0.11


def test_a_column_of_one_value_keeps_gaussian_noise():
    table = linear_table("clean")[1].copy()
    table[:, 0] = table[:, 0] > np.quantile(table[:, 0], 0.9)
    with pytest.warns(UserWarning, match="Over half of the values in column 0"):
        model = pt.FactorAnalysis(3, **ROBUST).fit(table)
    assert model.mean_[0] == pytest.approx(0.1, abs=0.01)


def test_what_needs_other_noise_says_so():
    table, model = linear_table("gross")[3], fitted(pt.BayesianPCA, "gross")
    for call in (
        model.distribution,
        lambda: model.pinned_joint(table),
        lambda: model.to_arviz(table),
        lambda: model.partial_fit(table),
        lambda: pt.PPCA(**ROBUST).partial_fit(table),
        lambda: pt.PPCA(method="hmc", **ROBUST).fit(table),
        lambda: pt.MixturePPCA(method="vi", **ROBUST).fit(table),
    ):
        with pytest.raises(ValueError, match="needs Gaussian noise"):
            call()
    with pytest.raises(ValueError, match="Fit it with likelihood='student_t'"):
        pt.PPCA(1).fit(table).outlier_cells(table)
    with pytest.raises(ValueError, match="likelihood must be"):
        pt.GaussianMixture(likelihood="poisson").fit(table)
    with pytest.raises(ValueError, match="Every cell is missing in column 16"):
        pt.PPCA(**ROBUST).fit(np.column_stack([table, np.full(400, np.nan)]))
