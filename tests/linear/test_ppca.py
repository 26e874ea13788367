import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, spatial, stats
from sklearn.datasets import load_digits, load_wine
from sklearn.model_selection import GridSearchCV

import ppca_tfp as pt
from tests.gaussian import dense


def per_cell(model, X):
    return model.score_samples(X).sum() / np.isfinite(X).sum()


def objective(model, X):
    covariance = model.loadings_ @ model.loadings_.T + model.noise_variance_ * np.eye(X.shape[1])
    penalty = dense.weak_prior_penalty(X, covariance, model.n_components_)
    return per_cell(model, X) - penalty / np.isfinite(X).sum()


@pytest.fixture(scope="module")
def digits():
    return load_digits().data


@pytest.mark.parametrize("shape", [(200, 8), (10, 40)])
def test_closed_form_is_tipping_and_bishops_solution(shape):
    X = pt.make_low_rank(*shape, 3, random_state=0).data
    model = pt.PPCA(3).fit(X)
    eigenvalues = np.linalg.eigvalsh(np.cov(X.T, bias=True))[::-1]
    assert model.method_ == "closed_form"
    assert model.noise_variance_ == pytest.approx(eigenvalues[3:].mean())
    assert_allclose(model.explained_variance_, eigenvalues[:3])
    assert_allclose(model.explained_variance_ratio_, eigenvalues[:3] / eigenvalues.sum())
    covariance = model.loadings_ @ model.loadings_.T + model.noise_variance_ * np.eye(shape[1])
    log_density = stats.multivariate_normal(X.mean(axis=0), covariance).logpdf(X)
    assert_allclose(model.score_samples(X), log_density, rtol=1e-9)
    assert model.history_[-1] == pytest.approx(per_cell(model, X))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rows", [slice(None), slice(40)], ids=["tall", "wide"])
def test_em_from_a_random_start_reaches_the_closed_form(digits, rows, seed):
    X = digits[rows]
    exact = pt.PPCA(8).fit(X)
    em = pt.PPCA(8, method="em", init="random", random_state=seed).fit(X)
    assert em.history_[0] < exact.history_[-1] - 0.1
    assert per_cell(em, X) == pytest.approx(per_cell(exact, X), abs=1e-6)
    assert em.noise_variance_ == pytest.approx(exact.noise_variance_, rel=1e-4)
    assert_allclose(em.components_, exact.components_, atol=2e-3)


@pytest.mark.parametrize("init", ["spectral", "random"])
def test_no_em_step_lowers_the_objective(digits, init, em_gains):
    X = digits[:400, digits[:400].var(axis=0) > 1]
    X = pt.hide_at_random(X, 0.4, random_state=0)
    model = pt.PPCA(6, init=init, tol=1e-9, random_state=0).fit(X)
    assert min(em_gains) > -1e-12
    assert model.history_[-1] == pytest.approx(objective(model, X), abs=1e-12)


@pytest.mark.parametrize("known_noise", [None, 0.4])
def test_em_with_gaps_finds_the_maximum_that_a_general_optimiser_does(known_noise):
    truth = pt.make_low_rank(40, 4, 1, random_state=1)
    X = pt.hide_at_random(truth.data, 0.3, random_state=1)

    def loss(vector):
        noise = known_noise or np.exp(vector[8])
        covariance = np.outer(vector[4:8], vector[4:8]) + noise * np.eye(4)
        penalty = dense.weak_prior_penalty(X, covariance, 1)
        # Each gap becomes an independent 0 of density 1.
        seen, residuals = np.isfinite(X), np.nan_to_num(X - vector[:4])
        each = np.where(seen[:, None] & seen[..., None], covariance, np.eye(4) / (2 * np.pi))
        squares = np.einsum("ni,nij,nj->", residuals, np.linalg.inv(each), residuals)
        return penalty + (np.linalg.slogdet(2 * np.pi * each)[1].sum() + squares) / 2

    start = np.concatenate([truth.mean, truth.loadings[:, 0], [0]])
    best = optimize.minimize(loss, start, method="L-BFGS-B")
    model = pt.PPCA(1, noise_variance=known_noise, tol=1e-12).fit(X)
    assert objective(model, X) * np.isfinite(X).sum() == pytest.approx(-best.fun, abs=1e-5)
    assert_allclose(model.mean_, best.x[:4], atol=1e-3)
    assert model.noise_variance_ == pytest.approx(known_noise or np.exp(best.x[8]), rel=1e-3)


def test_known_noise_gives_one_answer_by_both_exact_routes():
    X = pt.make_low_rank(300, 6, 2, random_state=0).data
    exact, em = (pt.PPCA(2, method=m, noise_variance=0.7).fit(X) for m in ("closed_form", "em"))
    assert exact.noise_variance_ == em.noise_variance_ == 0.7
    assert_allclose(em.loadings_, exact.loadings_, atol=1e-3)


@pytest.mark.parametrize("hide", [pt.hide_at_random, pt.hide_blocks])
def test_intervals_cover_model_data(hide):
    truth = pt.make_low_rank(2000, 20, 4, random_state=0).data
    X = hide(truth, 0.3, random_state=0)
    low, high = pt.PPCA(4, random_state=0).fit(X).impute_interval(X)
    assert 0.88 < ((low <= truth) & (truth <= high))[np.isnan(X)].mean() < 0.92


def test_oil_flow_keeps_its_shape_with_gaps(real_data):
    X = pd.read_csv(real_data("oil_flow.csv")).iloc[:, :-1]
    gappy = pt.hide_at_random(X, 0.3, random_state=0)
    complete = pt.PPCA(2).fit_transform(X)
    assert spatial.procrustes(complete, pt.PPCA(2).fit_transform(gappy))[2] < 0.1


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_auto_finds_the_rank(gaps):
    X = pt.hide_at_random(pt.make_low_rank(500, 20, 5, random_state=0).data, gaps, random_state=0)
    assert pt.PPCA(random_state=0).fit(X).n_components_ == 5


def test_auto_copes_with_tied_eigenvalues():
    X = np.vstack([np.eye(4), -np.eye(4)])
    model = pt.PPCA("auto").fit(X)
    assert 1 <= model.n_components_ <= 3
    assert np.isfinite(model.score(X))


@pytest.mark.parametrize("method", ["closed_form", "em"])
def test_rows_that_are_all_the_same(method):
    X = np.tile([0.1, 5.0, -3.0], (3, 1))
    model = pt.PPCA(1, method=method).fit(X)
    assert np.isfinite(model.score(X))
    assert_array_equal(model.impute([[np.nan, 5.0, np.nan]]), X[:1])


@pytest.mark.parametrize("rank", [2, 4])
@pytest.mark.parametrize("factor", [1e-8, 1, 1e8])
def test_noiseless_data_is_completed_exactly(rank, factor):
    truth = factor * pt.make_low_rank(200, 12, 2, noise_variance=0, random_state=0).data
    X = pt.hide_at_random(truth, 0.2, random_state=0)
    model = pt.PPCA(rank, random_state=0).fit(X)
    assert 0 < model.noise_variance_ < 1e-9 * factor**2
    assert_allclose(model.impute(X), truth, atol=1e-4 * factor)


def test_scale_equals_standardising_by_hand():
    X = pt.hide_at_random(load_wine().data, 0.2, random_state=0)
    std = np.nanstd(X, axis=0)
    inside, outside = (
        pt.PPCA(3, scale=True, random_state=0).fit(X),
        pt.PPCA(3, random_state=0).fit(X / std),
    )
    assert_allclose(inside.impute(X), outside.impute(X / std) * std, rtol=1e-7)
    assert_allclose(inside.noise_variance_, outside.noise_variance_ * std**2, rtol=1e-7)
    assert_allclose(inside.components_, outside.components_, atol=1e-7)
    assert inside.history_[-1] == pytest.approx(objective(inside, X))


def test_from_parameters_keeps_them_and_answers_every_call(tmp_path):
    loadings = np.array([[1.0, 0.5], [-2.0, 0.0], [0.0, -1.0]])
    pt.PPCA.from_parameters([1, 2, 3], loadings, 0.5).save(tmp_path / "model")
    model = pt.load(tmp_path / "model")
    assert_array_equal(model.loadings_, loadings)
    assert_allclose(model.inverse_transform([[1, 0]]), [[2, 0, 3]])
    covariance = loadings @ loadings.T + 0.5 * np.eye(3)
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(covariance)[:0:-1])
    assert_allclose(model.impute_std([[np.nan] * 3])[0] ** 2, covariance.diagonal())
    with pytest.raises(ValueError, match=r"\(D, M\)"):
        pt.PPCA.from_parameters([1, 2], loadings, 0.5)


def test_grid_search_picks_the_rank_by_likelihood():
    X = pt.hide_at_random(pt.make_low_rank(150, 10, 3, random_state=0).data, 0.1, random_state=0)
    search = GridSearchCV(pt.PPCA(random_state=0), {"n_components": [1, 3, 7]}, cv=3).fit(X)
    assert search.best_params_ == {"n_components": 3}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "closed_form"}, "without gaps"),
        ({"method": "svd"}, "method must be one of"),
        ({"n_components": 2.5}, "from 1 to 4"),
        ({"noise_variance": 0}, "above 0"),
        ({"max_iter": 0}, "max_iter"),
        ({"random_state": "seed"}, "random_state"),
    ],
)
def test_bad_arguments_are_named(arguments, message, rng):
    with pytest.raises(ValueError, match=message):
        pt.PPCA(**arguments).fit(pt.hide_at_random(rng.normal(size=(30, 5)), 0.1, 0))


def test_the_exact_route_loads_no_heavy_library():
    program = (
        "import sys, ppca_tfp as pt\n"
        "X = pt.hide_at_random(pt.make_low_rank(50, 5, 2).data, 0.2)\n"
        "pt.PPCA(2).fit(X).impute_interval(X)\n"
        "print([name for name in ('tensorflow', 'matplotlib', 'numba') if name in sys.modules])"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[]\n", "")


@pytest.mark.parametrize("seed", range(5))
def test_em_revives_axes_that_early_noise_smothered(seed, em_gains):
    X = load_wine().data
    em = pt.PPCA(5, method="em", init="random", random_state=seed).fit(X)
    assert per_cell(em, X) == pytest.approx(per_cell(pt.PPCA(5).fit(X), X), abs=1e-6)
    assert min(em_gains) > -1e-9


def test_masks_count_in_a_list_of_rows_and_set_output_is_saved(tmp_path):
    rows = list(np.ma.masked_equal([[1, 2], [3, -9], [4, 7]], -9))
    pt.PPCA(1).set_output(transform="pandas").fit(rows).save(tmp_path / "model")
    model = pt.load(tmp_path / "model")
    assert 2 < model.impute(rows)[1, 1] < 7
    assert isinstance(model.transform(rows), pd.DataFrame)


@pytest.mark.parametrize(
    ("model", "forms"),
    [
        (pt.PPCA(None), "'auto'"),
        (pt.FactorAnalysis(None), "'auto'"),
        (pt.PCA("auto"), "a fraction .* or None"),
        (pt.PCA(1.5), "a fraction .* or None"),
        (pt.ICA(0.5), "'auto' or None"),
        (pt.BayesianPCA("auto"), "None"),
    ],
)
def test_a_bad_size_is_told_every_allowed_form(model, forms, rng):
    with pytest.raises(ValueError, match=f"whole number from 1 to .*, or {forms};"):
        model.fit(rng.normal(size=(30, 5)))


@pytest.mark.parametrize("model", [pt.PPCA, pt.FactorAnalysis, pt.BayesianPCA])
def test_a_further_batch_is_fitted_by_em_and_says_so(model):
    X = pt.make_low_rank(200, 6, 2, random_state=0).data
    fitted = model(2).fit(X[:100])
    assert fitted.method_ != "em"
    assert fitted.partial_fit(X[100:]).method_ == "em"


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_log_densities_keep_their_digits_when_the_noise_is_faint(gaps, rng):
    """The reference whitens by singular values, and so subtracts nothing."""
    loadings, noise = rng.normal(size=(12, 2)), 1e-12
    X = rng.normal(size=(20, 2)) @ loadings.T + np.sqrt(noise) * rng.normal(size=(20, 12))
    X = pt.hide_at_random(X, gaps, random_state=0)
    scores = pt.PPCA.from_parameters(np.zeros(12), loadings, noise).score_samples(X)
    for row, score in zip(X, scores, strict=True):
        seen = ~np.isnan(row)
        axes, lengths, _ = np.linalg.svd(loadings[seen])
        std = np.sqrt(np.pad(lengths**2, (0, seen.sum() - 2)) + noise)
        assert score == pytest.approx(stats.norm.logpdf(row[seen] @ axes, 0, std).sum(), abs=1e-7)


def test_em_converges_on_columns_in_wildly_unlike_units():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(150, 2)) @ rng.normal(size=(2, 6)) + rng.normal(size=(150, 6))
        X = pt.hide_at_random(X * 10.0 ** rng.integers(-6, 7, 6), 0.2, random_state=0)
        assert pt.PPCA(random_state=0).fit(X).converged_
