"""Answers about gaps are corrected where a model is wrong, and left alone where it is right."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_diabetes, load_wine

import ppca_tfp as pt
from ppca_tfp.gaussian import sampling
from tests.contract.cases import IN_TIME, fit, models
from tests.gaussian import dense


def covered(model, X, truth, level=0.9):
    low, high = model.impute_interval(X, level)
    return np.where(np.isnan(X), (low <= truth) & (truth <= high), np.nan)


def relative_error(filled, X, truth):
    gaps = np.isnan(X)
    return np.sqrt(
        np.mean((filled - truth)[gaps] ** 2) / np.mean((np.nanmean(X, 0) - truth)[gaps] ** 2)
    )


def skewed_counts(rng, n_rows, n_columns):
    scores = stats.zscore(pt.make_low_rank(n_rows, n_columns, 3, random_state=1).data)
    return rng.poisson(np.exp(rng.uniform(-1, 3, n_columns) + 0.8 * scores)).astype(float)


def gaussian_conditionals(model, X):
    """Fill and standard deviation by the textbook formula."""
    covariance = dense.covariances(model.density_)[0]
    filled, std = X.copy(), np.zeros(X.shape)
    for row, gaps in enumerate(np.isnan(X)):
        gain = np.linalg.solve(covariance[np.ix_(~gaps, ~gaps)], covariance[np.ix_(~gaps, gaps)]).T
        filled[row, gaps] = model.mean_[gaps] + gain @ (X[row] - model.mean_)[~gaps]
        left = covariance[np.ix_(gaps, gaps)] - gain @ covariance[np.ix_(~gaps, gaps)]
        std[row, gaps] = np.sqrt(left.diagonal())
    return filled, std


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_a_model_that_is_right_gives_its_exact_conditionals(gaps):
    truth = pt.make_low_rank(2000, 12, 3, random_state=0).data
    model = pt.PPCA(3, random_state=0).fit(pt.hide_at_random(truth, gaps, random_state=0))
    X = pt.hide_at_random(truth[:20], 0.4, random_state=1)
    assert_allclose([model.impute(X), model.impute_std(X)], gaussian_conditionals(model, X))


def test_the_density_stays_as_fitted_and_given_parameters_stay_exact():
    X = pt.hide_at_random(load_wine().data, 0.2, random_state=0)
    model = pt.PPCA(2, random_state=0).fit(X)
    scores, std = model.score_samples(X), model.impute_std(X)
    given = pt.PPCA.from_parameters(model.mean_, model.loadings_, model.noise_variance_)
    assert_allclose([model.score_samples(X), given.score_samples(X)], [scores, scores])
    assert_allclose([given.impute(X), given.impute_std(X)], gaussian_conditionals(model, X))
    assert not np.allclose(std, given.impute_std(X), rtol=0.5)


def test_each_column_gets_its_own_width():
    truth = load_wine().data
    X = pt.hide_at_random(truth, 0.3, random_state=0)
    model = pt.PPCA(1, random_state=0).fit(X)
    assert np.nanmean(covered(model, X, truth), axis=0).min() > 0.75
    assert (model.impute_std(X).max(axis=0) < 1.3 * truth.std(axis=0)).all()
    given = pt.PPCA.from_parameters(model.mean_, model.loadings_, model.noise_variance_)
    corrected, own = (np.linalg.norm(each.impute_std(X), axis=0) for each in (model, given))
    assert_allclose(model.calibration_.widening, corrected / own, rtol=0.2)
    assert (given.calibration_[["trust", "widening"]] == 1).all(axis=None)


@pytest.mark.parametrize(
    "model",
    [pt.PPCA(12), pt.ICA(), pt.MixturePPCA(2, 6), pt.GaussianMixture(2), pt.GTM()],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_overfitted_model_is_neither_wild_nor_overconfident(model, rng):
    truth = skewed_counts(rng, 60, 30)
    X = pt.hide_at_random(truth, 0.4, random_state=0)
    model.set_params(random_state=0).fit(X)
    assert relative_error(model.impute(X), X, truth) < 1.05
    assert 0.85 < np.nanmean(covered(model, X, truth)) < 0.96


@pytest.mark.parametrize(
    "model", [pt.PCA(), pt.ICA(), pt.PPCA(15), pt.GaussianMixture(1)], ids=repr
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_fit_to_a_short_complete_table_is_honest_about_new_rows(model):
    truth = pt.make_low_rank(325, 40, 3, random_state=0).data
    X = pt.hide_at_random(truth[25:], 0.3, random_state=0)
    model.set_params(random_state=0).fit(truth[:25])
    assert 0.84 < np.nanmean(covered(model, X, truth[25:])) < 0.97


def test_a_model_too_large_to_test_allows_for_its_parameters():
    truth = pt.make_low_rank(703, 330, 3, random_state=0).data
    X = pt.hide_at_random(truth[700:], 0.3, random_state=0)
    assert 0.85 < np.nanmean(covered(pt.PCA().fit(truth[:700]), X, truth[700:])) < 0.99


@pytest.mark.parametrize("name", ["GTM", "PPS", "SphericalPPS", "SOM", "KMeans", "PPCA"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_mistyped_cell_spoils_no_other_row(name):
    truth = load_diabetes().data[:, :3]
    X = pt.hide_at_random(truth, 0.1, random_state=0)
    mistyped = X.copy()
    mistyped[np.isfinite(X).all(axis=1).argmax(), 0] = 500
    filled = getattr(pt, name)(random_state=0).fit(mistyped).impute(mistyped)
    assert relative_error(filled, X, truth) < 1.2  # Against the means of the table without it.


def test_a_small_minority_that_other_columns_reveal_is_not_fenced_out(rng):
    truth = rng.normal(size=(3000, 4))
    truth[:25] += [100, 30, 30, 30]
    X = pt.hide_at_random(truth, 0.2, random_state=0)
    filled = pt.GaussianMixture(2, random_state=0).fit(X).impute(X)
    assert_allclose(filled[:25, 0], truth[:25, 0], atol=10)


def test_columns_that_never_meet_are_not_trusted_to_predict_each_other(rng):
    truth = skewed_counts(rng, 400, 6)
    X = truth.copy()
    X[:200, :2] = X[200:, -2:] = np.nan
    assert np.nanmean(covered(pt.GaussianMixture(3, random_state=0).fit(X), X, truth)) > 0.85


@models("sample_imputations", without=["Imputer", *IN_TIME])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_answer_comes_from_one_corrected_distribution(name, rng):
    X = pt.hide_at_random(skewed_counts(rng, 50, 6), 0.3, random_state=0)
    model, rows = fit(name, X), X[:6]
    assert not model._calibration.is_exact
    gaps, mean, std = np.isnan(rows), model.impute(rows), model.impute_std(rows)
    assert_allclose(model.predict_cells(rows, *np.nonzero(gaps)), [mean[gaps], std[gaps]])
    draws = model.sample_imputations(rows, 4000, random_state=0)[:, gaps]
    assert_allclose((draws.mean(axis=0) - mean[gaps]) / std[gaps], 0, atol=0.07)
    assert_allclose(draws.std(axis=0), std[gaps], rtol=0.12)
    low, high = (end[gaps] for end in model.impute_interval(rows, 0.8))
    assert_allclose([(draws < low).mean(axis=0), (draws > high).mean(axis=0)], 0.1, atol=0.025)


@models("impute", without=["Imputer"])
def test_rows_set_aside_are_a_copy_and_never_leave_the_process(name, tmp_path):
    X = pt.hide_at_random(pt.make_low_rank(60, 5, 2, random_state=0).data, 0.1, random_state=0)
    wanted, table = fit(name, X).impute(X), X.copy()
    saved, pickled = fit(name, table), fit(name, table)
    table[:] = 0
    saved.save(tmp_path / "model.ppca")
    for held in (tmp_path / "model.ppca").read_bytes(), pickle.dumps(pickled):
        assert not any(row.tobytes() in held for row in X)
    assert_array_equal(pt.load(tmp_path / "model.ppca").impute(X), wanted)
    assert_array_equal(pickle.loads(pickle.dumps(pickled)).impute(X), wanted)


def test_a_stream_is_calibrated_on_its_latest_batch():
    truth = pt.make_low_rank(3000, 6, 2, random_state=0).data
    truth[:, 0] += np.random.default_rng(0).normal(0, 2, 3000)
    X, model = pt.hide_at_random(truth, 0.2, random_state=0), pt.PPCA(1, random_state=0)
    for batch in np.split(X, 5):
        model.partial_fit(batch)
    assert_allclose(np.nanmean(covered(model, X, truth), axis=0), 0.9, atol=0.06)


def test_a_total_is_still_filled_exactly_beside_columns_that_are_shrunk(rng):
    truth = np.exp(1.5 * rng.normal(size=(150, 15)))
    truth[:, :2] = rng.normal(size=(150, 2))
    truth[:, 2] = truth[:, 0] + truth[:, 1]
    X = pt.hide_at_random(truth, 0.03, random_state=0)
    model = pt.PPCA(14, scale=True, random_state=0).fit(X)
    assert model.calibration_.trust[3:].max() < 0.7
    rows = np.where(np.arange(15) == 2, np.nan, truth)
    assert_allclose(model.impute(rows)[:, 2], truth[:, 2], atol=0.1)


def test_an_exact_relation_does_not_widen_the_gaps_that_it_cannot_fill(rng):
    share = rng.uniform(size=300)
    truth = np.column_stack([share, 1 - share])
    X = pt.hide_at_random(truth, 0.4, random_state=0)
    std, n_gaps = pt.PPCA(1, random_state=0).fit(X).impute_std(X), np.isnan(X).sum(axis=1)
    assert_allclose(std[n_gaps == 2], share.std(), rtol=0.2)
    assert std[n_gaps == 1].max() < 0.01


def test_a_column_of_two_cells_is_filled_with_their_mean(rng):
    X = rng.normal(size=(60, 2))
    X[2:, 0], X[:2, 1] = np.nan, [0.1, 0.11]
    assert_allclose(pt.GaussianMixture(1).fit(X).impute(X)[2:, 0], X[:2, 0].mean())


def test_forms_that_share_too_few_columns_get_honest_intervals():
    truth = pt.make_low_rank(600, 9, 4, noise_variance=0.001, random_state=0).data
    X = truth.copy()
    X[:300, :3] = X[300:, -3:] = np.nan
    assert np.nanmean(covered(pt.PPCA(4, random_state=0).fit(X), X, truth)) > 0.8


@pytest.mark.parametrize("name", ["SOM", "KMeans", "GTM"])
def test_two_columns_that_never_meet_are_filled_with_their_means(name, rng):
    X = rng.poisson(3, size=(200, 2)).astype(float)
    X[:100, 0] = X[100:, 1] = np.nan
    assert_allclose(fit(name, X).impute(X), np.where(np.isnan(X), np.nanmean(X, axis=0), X))


def test_a_constant_column_in_tiny_units_draws_no_huge_values(rng):
    X = 1e-12 * np.column_stack([rng.normal(size=(50, 4)), np.ones(50)])
    assert np.abs(pt.PPCA(1, scale=True).fit(X).sample(100, 0)[:, -1] - 1e-12).max() < 1e-11


@pytest.mark.parametrize("n_cells", [0, 2])
def test_a_batch_that_lacks_a_column_does_not_speak_for_it(n_cells):
    truth = 100 + pt.make_low_rank(1200, 6, 2, random_state=0).data
    X = truth.copy()
    X[1000 + n_cells :, 3] = np.nan
    model = pt.PPCA(2, random_state=0).fit(X[:1000]).partial_fit(X[1000:])
    assert np.nanmean(covered(model, X, truth)) == pytest.approx(0.9, abs=0.06)


def test_short_batches_keep_the_last_test_until_it_is_stale():
    X = pt.hide_at_random(load_wine().data, 0.2, random_state=0)
    model = pt.PPCA(1, random_state=0).fit(X)
    tested = model.calibration_
    assert model.partial_fit(X[:90]).calibration_.equals(tested)
    assert (model.partial_fit(X[80:170]).calibration_.widening == 1).all()


def test_a_stray_in_one_column_does_not_stop_others_from_extrapolating(rng):
    X = rng.normal(size=(500, 1)) + 0.05 * rng.normal(size=(500, 5))
    X[:, 4], X[0, 4] = rng.normal(size=500), 1000
    model = pt.PPCA(2, scale=True).fit(X)
    assert np.isfinite(model.calibration_.high).tolist() == [False] * 4 + [True]
    assert model.impute([[20, 20, 20, np.nan, 1]])[0, 3] == pytest.approx(20, abs=0.5)


def test_extremes_that_their_rows_predict_are_not_strays(rng):
    X = rng.lognormal(0, 2, size=(400, 1)) * [1, 2, 3] + 0.1 * rng.normal(size=(400, 3))
    X[0] = [1e4, 2e4, 3e4]
    model = pt.PPCA(1).fit(pt.hide_at_random(X, 0.05, random_state=0))
    assert model.impute([[5e3, 1e4, np.nan]])[0, 2] == pytest.approx(1.5e4, rel=0.01)


def test_strays_are_read_alike_from_every_kind_of_table(rng, tmp_path):
    X = pt.hide_at_random(pt.make_low_rank(300, 5, 1, random_state=0).data, 0.2, random_state=0)
    X[0] = [500, np.nan, 0, 0, 0]
    model, (rows, columns) = pt.PPCA(1, scale=True).fit(X), np.nonzero(np.isfinite(X))
    np.save(tmp_path / "table.npy", X)
    mapped = np.load(tmp_path / "table.npy", mmap_mode="r")
    assert np.isfinite(model.calibration_.high[0])
    for table in X, mapped, pt.observed(rows, columns, X[rows, columns], shape=X.shape):
        assert_allclose(model.predict_cells(table, [0, 0], [0, 1])[0], model.impute(X)[0, :2])


def test_clusters_of_noise_are_not_trusted(rng):
    truth = rng.normal(size=(60, 20))
    X = pt.hide_at_random(truth, 0.2, random_state=0)
    assert relative_error(pt.KMeans(20, random_state=0).fit(X).impute(X), X, truth) < 1.03


def test_a_sorted_stream_is_not_drawn_to_its_last_batch():
    truth = pt.make_low_rank(3000, 8, 2, random_state=0).data
    truth = truth[truth[:, 0].argsort()]
    X, model = pt.hide_at_random(truth, 0.2, random_state=0), pt.PPCA(2, random_state=0)
    for batch in np.split(X, 6):
        model.partial_fit(batch)
    assert_allclose(model._marginals_[1:], [np.nanmean(X, axis=0), np.nanvar(X, axis=0)])
    assert np.nanmean(covered(model, X, truth)) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_draws_keep_an_exact_total(gaps, rng):
    truth = rng.normal(size=(100, 4)) * [1, 2, 3, 4]
    truth = np.column_stack([truth, truth.sum(axis=1)])
    X = pt.hide_at_random(truth, 0.1, random_state=0)
    model = pt.PPCA(4, random_state=0).fit(X if gaps else truth)
    (drawn,) = model.sample_imputations(X[np.isnan(X).sum(axis=1) == 1], 1)
    assert_allclose(drawn[:, :4].sum(axis=1), drawn[:, 4], atol=0.02)


def test_widening_a_mixture_keeps_the_correlation_between_gaps(rng):
    truth = rng.standard_t(4, size=(300, 1)) + rng.normal(size=(300, 4)) * [0.2, 0.2, 1, 2]
    model = pt.GTM(random_state=0).fit(pt.hide_at_random(truth, 0.2, random_state=0))
    assert not model._calibration.is_exact
    row = np.array([[np.nan, np.nan, np.nan, 0.5]])
    own = sampling.sample_gaps(model.density_, row, 3000, rng)
    found = [np.corrcoef(d[:, 0, :2].T)[0, 1] for d in (own, model.sample_imputations(row, 3000))]
    assert found[1] == pytest.approx(found[0], abs=0.04)
