import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import subspace_angles
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning

import ppca_tfp as pt
from ppca_tfp.gaussian import predict

exact_methods = pytest.mark.parametrize("method", ["em", "vb"])


def three_strong_directions(seed, hidden=0.0):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(300, 10)) * np.repeat([1.0, 0.5], [3, 7])
    return pt.hide_at_random(data @ stats.ortho_group.rvs(10, random_state=rng), hidden, seed)


def fit(data, method="auto", **arguments):
    return pt.BayesianPCA(method=method, random_state=0, **arguments).fit(data)


def gap_error(model, data, truth):
    return np.sqrt(np.mean((model.impute(data) - truth)[np.isnan(data)] ** 2))


@exact_methods
@pytest.mark.parametrize(("hidden", "needed"), [(0, 95), (0.2, 90)])
def test_three_directions_are_found(method, hidden, needed):
    found = [fit(three_strong_directions(s, hidden), method).n_components_ for s in range(100)]
    assert found.count(3) >= needed


@exact_methods
@pytest.mark.parametrize("hidden", [0, 0.2])
def test_pure_noise_has_no_components(method, hidden, rng):
    tables = [pt.hide_at_random(rng.normal(size=(200, 12)), hidden, s) for s in range(20)]
    assert [fit(table, method).n_components_ for table in tables].count(0) >= 16


def test_a_model_without_components_still_answers(rng, tmp_path):
    data = pt.hide_at_random(np.vstack([np.eye(4), -np.eye(4)] * 10), 0.05, 0)
    fit(data).save(tmp_path / "model")
    model = pt.load(tmp_path / "model")
    assert model.transform(data).shape == (80, 0)
    assert_allclose(model.inverse_transform(model.transform(data))[0], model.mean_)
    assert_allclose(model.impute(np.full((1, 4), np.nan))[0], np.nanmean(data, axis=0), atol=1e-3)
    assert model.sample(5).shape == (5, 4)
    assert model.sample_imputations(data, 2).shape == (2, 80, 4)


@exact_methods
def test_weak_structure_survives_in_a_table_that_is_nine_tenths_gaps(method):
    truth = pt.make_low_rank(1000, 100, 3, noise_variance=9, random_state=1)
    data = pt.hide_at_random(truth.data, 0.9, 1)
    model = fit(data, method)
    assert model.n_components_ == 3
    oracle = pt.PPCA.from_parameters(truth.mean, truth.loadings, 9)
    assert gap_error(model, data, truth.data) < 1.05 * gap_error(oracle, data, truth.data)


@exact_methods
@pytest.mark.parametrize("rank", [2, 4])
def test_intervals_cover_on_small_tables(method, rank):
    covered = []
    for seed in range(25):
        truth = pt.make_low_rank(30, 20, rank, random_state=seed).data
        data = pt.hide_at_random(truth, 0.2, seed)
        low, high = fit(data, method).impute_interval(data, 0.9)
        covered.extend(((low < truth) & (truth < high))[np.isnan(data)])
    assert 0.87 < np.mean(covered) < 0.93


@exact_methods
@pytest.mark.parametrize("shape", [(400, 60), (60, 400)])
def test_more_columns_are_tried_when_the_first_all_survive(method, shape):
    data = pt.make_low_rank(*shape, 25, noise_variance=0.05, random_state=0).data
    assert fit(data, method).n_components_ == 25
    assert fit(data, method, max_components=7).n_components_ <= 7


@exact_methods
@pytest.mark.parametrize("hidden", [0, 0.2])
def test_a_noiseless_table_keeps_its_rank(method, hidden):
    truth = pt.make_low_rank(80, 12, 2, noise_variance=0, random_state=0).data
    data = pt.hide_at_random(truth, hidden, 0)
    model = fit(data, method)
    assert model.n_components_ == 2
    assert_allclose(model.impute(data), truth, atol=1e-4)


@exact_methods
def test_strong_directions_do_not_smother_weak_ones(method, rng):
    latent = rng.normal(size=(300, 6)) * np.geomspace(1, 1e-3, 6)
    truth = rng.normal(latent @ rng.normal(size=(6, 20)), 1e-4)
    data = pt.hide_at_random(truth, 0.2, 0)
    model = fit(data, method)
    assert model.n_components_ == 6
    assert gap_error(model, data, truth) < 2e-4


def test_a_wide_table_is_not_fitted_exactly_by_all_its_rows():
    data = pt.make_low_rank(20, 300, 10, random_state=0).data
    model = fit(data)
    assert model.n_components_ == 10
    assert model.noise_variance_ == pytest.approx(0.25, rel=0.15)


@pytest.mark.parametrize("hidden", [0, 0.2])
def test_a_stream_finds_directions_that_its_first_batch_could_not(hidden, rng):
    data = rng.normal(size=(6000, 10)) * np.repeat([1.0, 0.5], [3, 7])
    data = pt.hide_at_random(data, hidden, 0)
    model = pt.BayesianPCA(random_state=0).partial_fit(data[:10])
    assert model.n_components_ < 3
    for batch in np.array_split(data[10:], 40):
        model.partial_fit(batch)
    assert model.n_components_ == 3
    assert model.noise_variance_ == pytest.approx(0.25, rel=0.08)


@exact_methods
@pytest.mark.parametrize("hidden", [0, 0.2])
def test_a_constant_column_changes_nothing_else(method, hidden, tmp_path):
    data = pt.hide_at_random(pt.make_low_rank(200, 8, 2, random_state=0).data, hidden, 0)
    plain, wider = fit(data, method), np.insert(data, 3, 7.0, axis=1)
    np.save(tmp_path / "table.npy", wider)
    rows, columns = np.nonzero(~np.isnan(wider))
    cells = pt.observed(rows, columns, wider[rows, columns], shape=wider.shape)
    for table in wider, np.load(tmp_path / "table.npy", mmap_mode="r"), cells:
        model = fit(table, method)
        assert model.n_components_ == 2
        assert model.mean_[3] == pytest.approx(7)
        assert_allclose(model.loadings_, np.insert(plain.loadings_, 3, 0, axis=0), atol=1e-6)
        assert model.history_[-1] == pytest.approx(plain.history_[-1])
        assert model.set_params(warm_start=True).fit(table).n_components_ == 2
        assert pt.select_n_components(table, random_state=0).n_components == 2
        assert pt.PPCA(random_state=0).fit(table).n_components_ == 2


def test_the_collapsed_joint_is_the_full_one_with_z_integrated_out(rng):
    """Bayes' rule: p(θ, x) = p(θ, z, x) / p(z | θ, x), at any z."""
    from ppca_tfp.joints.bayesian_pca import bayesian_pca, collapsed_bayesian_pca

    mask = rng.random((6, 4)) < 0.7
    x, latent = rng.normal(size=(6, 4)), rng.normal(size=(6, 2))
    loadings, mean = rng.normal(size=(4, 2)), rng.normal(size=4)
    given = {"loadings": loadings, "mean": mean, "noise_variance": np.float64(0.3), "x": x}
    given["precision"] = np.array([0.5, 4.0])
    model = pt.PPCA.from_parameters(mean, loadings, 0.3)
    rows = zip(latent, *model.posterior(np.where(mask, x, np.nan)), strict=True)
    of_latent = sum(stats.multivariate_normal.logpdf(*row) for row in rows)
    full = float(bayesian_pca(6, 4, 2, mask).log_prob(**given, latent=latent))
    collapsed = float(collapsed_bayesian_pca(6, 4, 2, mask).log_prob(**given))
    assert collapsed == pytest.approx(full - of_latent, rel=1e-10)


def test_the_evidence_fit_is_a_fixed_point_of_bishops_equations():
    data = three_strong_directions(0)
    model = fit(data, "em", tol=1e-14)
    loadings, noise, centred = model.loadings_, model.noise_variance_, data - model.mean_
    inverse = np.linalg.inv(loadings.T @ loadings + noise * np.eye(3))
    latent = centred @ loadings @ inverse
    moments = 300 * noise * inverse + latent.T @ latent
    alpha = 10 / np.square(loadings).sum(axis=0)
    updated = centred.T @ latent @ np.linalg.inv(moments + noise * np.diag(alpha))
    assert_allclose(updated, loadings, atol=1e-6)


def test_the_posterior_is_stated_in_the_data_units():
    data, units = three_strong_directions(0, 0.2), np.geomspace(0.01, 100, 10)
    model, plain = fit(data * units, scale=True), fit(data, scale=True)
    assert_allclose(model.precisions_, plain.precisions_, rtol=1e-6)
    assert_allclose(model.loadings_std_, plain.loadings_std_ * units[:, None], rtol=1e-6)
    posterior = model.surrogate_posterior_.model
    assert_allclose(posterior["loadings"].stddev(), model.loadings_std_)
    assert_allclose(posterior["mean"].stddev(), model.mean_std_)
    assert_allclose(posterior["noise_variance"].mean(), model.noise_variance_, rtol=0.01)


@pytest.mark.parametrize(("seed", "hidden"), [(0, 0), (1, 0.2)])
def test_tfp_vi_agrees_with_the_conjugate_fit(seed, hidden):
    data = three_strong_directions(seed, hidden)
    model, conjugate = fit(data, "vi"), fit(data)
    assert model.n_components_ == 3
    assert model.noise_variance_ == pytest.approx(conjugate.noise_variance_, rel=0.04)
    assert np.degrees(subspace_angles(model.loadings_, conjugate.loadings_)[0]) < 3


def test_hmc_agrees_with_the_conjugate_fit_and_with_theory(capfd, tmp_path):
    data = 50 * three_strong_directions(0) + 7
    fit(data, "hmc", max_components=4).save(tmp_path / "model")
    model, conjugate = pt.load(tmp_path / "model"), fit(data)
    assert "complex128" not in capfd.readouterr().err
    assert model.n_components_ == 3
    assert (model.diagnostics_.r_hat < 1.02).all()
    assert (model.diagnostics_.effective_size >= 400).all()
    assert model.noise_variance_ == pytest.approx(conjugate.noise_variance_, rel=0.03)
    assert_allclose(model.explained_variance_, conjugate.explained_variance_, rtol=0.05)
    assert np.degrees(subspace_angles(model.loadings_, conjugate.loadings_)[0]) < 2
    assert_allclose(model.mean_std_, data.std(axis=0) / np.sqrt(300), rtol=0.15)
    assert model.draws_["loadings"].shape == (model.n_iter_, 4, 10, 4)
    assert_allclose(model.draws_["mean"].mean(axis=(0, 1)), data.mean(axis=0), atol=0.5)


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((20, 5), {"max_components": 5}, "max_components .* from 1 to 4"),
        ((20, 5), {"method": "gibbs"}, "method must be one of"),
        ((3000, 10), {"method": "hmc"}, "20,000 cells"),
        ((50, 50), {"method": "hmc"}, "Lower max_components"),
    ],
)
def test_bad_arguments_are_named(shape, arguments, message, rng):
    with pytest.raises(ValueError, match=message):
        pt.BayesianPCA(**arguments).fit(pt.hide_at_random(rng.normal(size=shape), 0.1, 0))


@exact_methods
def test_running_out_of_steps_is_reported(method):
    with pytest.warns(ConvergenceWarning):
        assert not fit(three_strong_directions(0, 0.2), method, max_iter=2).converged_


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("scale", [False, True])
def test_copies_of_a_column_add_no_dimension(gaps, scale):
    X = pt.hide_at_random(pt.make_low_rank(300, 12, 3, random_state=0).data, gaps, random_state=0)
    copied = np.column_stack([X, X[:, 2], 32 - 1.8 * X[:, 5]])
    plain, model = (pt.BayesianPCA(scale=scale, random_state=0).fit(rows) for rows in (X, copied))
    assert model.n_components_ == plain.n_components_
    covariance = model.loadings_[:12] @ model.loadings_[:12].T
    np.testing.assert_allclose(covariance, plain.loadings_ @ plain.loadings_.T, atol=1e-6)
    filled, std = (call(model.density_, copied) for call in (predict.impute, predict.impute_std))
    np.testing.assert_allclose(filled[:, 13], 32 - 1.8 * filled[:, 5])
    np.testing.assert_allclose(std[:, 13], 1.8 * std[:, 5])
    assert scale or pt.PPCA(random_state=0).fit(copied).n_components_ == 3


@pytest.mark.parametrize("method", ["vb", "em"])
@pytest.mark.parametrize("n_rows", [5000, 20_000])
def test_a_long_table_gains_no_spare_columns(n_rows, method):
    data = pt.hide_at_random(pt.make_low_rank(n_rows, 20, 5, random_state=0).data, 0.2, 0)
    model = pt.BayesianPCA(method=method, random_state=0).fit(data)
    assert model.n_components_ == 5
    assert model.noise_variance_ == pytest.approx(0.25, rel=0.02)


def test_a_long_table_keeps_a_weak_column_that_is_real(rng):
    lengths = np.sqrt([30, 10, 0.3])
    loadings = np.linalg.qr(rng.normal(size=(20, 3)))[0] * lengths
    data = rng.normal(size=(20_000, 3)) @ loadings.T + rng.normal(size=(20_000, 20))
    assert pt.BayesianPCA(random_state=0).fit(pt.hide_at_random(data, 0.2, 0)).n_components_ == 3


def test_rounding_never_leaves_dead_columns_in_a_noiseless_fit():
    tables = (pt.make_low_rank(80, 12, 2, noise_variance=0, random_state=s).data for s in range(24))
    assert {fit(pt.hide_at_random(truth, 0.2, 0), "vb").n_components_ for truth in tables} == {2}


@pytest.mark.parametrize("seed", range(4))
def test_a_few_distinct_rows_give_their_own_rank_whether_repeated_or_weighted(seed):
    rows = pt.make_low_rank(10, 90, 3, random_state=seed).data
    counts = np.random.default_rng(seed).integers(2, 4, len(rows))
    assert fit(rows.repeat(counts, axis=0)).n_components_ == 9
    assert pt.BayesianPCA(random_state=0).fit(rows, sample_weight=counts).n_components_ == 9


@pytest.mark.parametrize("seed", [0, 3])
def test_sweeps_do_not_crawl_when_one_column_dwarfs_the_rest(seed):
    data = pt.hide_at_random(load_wine().data, 0.6, seed)
    assert fit(data).n_iter_ < 100
