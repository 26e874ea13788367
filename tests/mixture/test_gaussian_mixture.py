import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import mixture

import ppca_tfp as pt
from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.mixture.diagonal import Diagonal
from ppca_tfp.mixture.full import Full
from ppca_tfp.mixture.low_rank import LowRank
from ppca_tfp.mixture.prior import Prior
from tests.gaussian import dense
from tests.mixture.simulated import table, truth


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_the_fit_is_scikit_learns_from_the_same_start(kind):
    data, centres = table(separation=1.5), truth(1.5).means_
    labels = np.square(data[:, None] - centres).sum(axis=2).argmin(axis=1)
    groups = [data[labels == k] for k in range(3)]
    invert = {
        "full": lambda rows: np.linalg.inv(np.cov(rows.T, bias=True)),
        "diag": lambda rows: 1 / rows.var(axis=0),
        "spherical": lambda rows: 1 / rows.var(axis=0).mean(),
    }[kind]
    shared = {"covariance_type": kind, "tol": 1e-13, "max_iter": 2000}
    theirs = mixture.GaussianMixture(
        3,
        reg_covar=0,
        init_params="random",
        weights_init=np.bincount(labels) / len(data),
        means_init=[rows.mean(axis=0) for rows in groups],
        precisions_init=[invert(rows) for rows in groups],
        **shared,
    ).fit(data)
    ours = pt.GaussianMixture(3, init=centres, prior_rows=0, **shared).fit(data)
    assert ours.history_[0] * 6 == pytest.approx(theirs.lower_bounds_[0], abs=1e-7)
    assert ours.score(data) == pytest.approx(theirs.score(data), abs=1e-8)
    assert ours.bic(data) == pytest.approx(theirs.bic(data))
    assert_allclose(ours.covariances_, theirs.covariances_, atol=1e-3)
    assert_allclose(ours.predict_proba(data), theirs.predict_proba(data), atol=1e-3)


@pytest.mark.parametrize(
    ("n_columns", "hidden"), [(5, 0), (35, 0), (5, 0.4), (18, 0.05), (80, 0.002)]
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_full_e_step_is_dense_algebra(n_columns, hidden, is_weighted, rng):
    density = dense.random_density(rng, 3, 2, n_columns=n_columns)
    data = pt.hide_at_random(rng.normal(50, 1.5, (170, n_columns)), hidden, random_state=0)
    weights = rng.dirichlet(np.ones(170)) * 170 if is_weighted else np.ones(170)
    rows = Table(data, weights=weights if is_weighted else None)
    density = density.shifted(-rows.mean)
    got = Gaussians.of(density).moments(rows)
    log_likelihood, products = 0, 0
    for row, weight in zip(data - rows.mean, weights, strict=True):
        log_density, shares, means, covariances = dense.condition(density, row)
        means = np.insert(means, 0, 1, axis=1)
        moments = means[:, None] * means[..., None] + np.pad(covariances, [(0, 0), (1, 0), (1, 0)])
        log_likelihood += weight * log_density
        products += weight * shares[:, None, None] * moments
    assert got.log_likelihood == pytest.approx(log_likelihood, rel=1e-11)
    assert_allclose(got.products, products, atol=1e-9)


@pytest.mark.parametrize(
    ("lean", "general"), [(Full(6), LowRank(5, True)), (Diagonal(0, False), LowRank(0, False))]
)
def test_the_lean_routes_reach_the_kernels_optimum_under_a_prior(lean, general):
    rows = Table(table(hidden=0.1))
    start = pt.MixturePPCA(3, 5, random_state=0).fit(rows.data).density_.shifted(-rows.mean)
    start = start.with_latent_map(np.eye(5)[:, : general.rank])
    fits = [
        family.run(rows, start, Prior(3.0, rows.variance / 5), Controls(3000, 1e-12))
        for family in (lean, general)
    ]
    assert fits[0].history[-1] == pytest.approx(fits[1].history[-1], abs=1e-7)
    assert_allclose(*(dense.covariances(fit.parameters) for fit in fits), atol=5e-3)


@pytest.mark.parametrize("hidden", [0, 0.2])
def test_auto_finds_the_clusters_or_that_there_are_none(hidden, rng):
    model = pt.GaussianMixture(random_state=0).fit(table(hidden=hidden))
    assert_allclose(model.weights_, truth().weights_, atol=0.06)
    assert model.bic_scores_[3] == pytest.approx(model.bic(table(hidden=hidden)), abs=5)
    assert pt.GaussianMixture(random_state=0).fit(rng.normal(size=(200, 3))).n_clusters_ == 1


def test_a_large_table_is_started_on_a_sample_and_finished_on_all_of_it():
    data = table(6000, hidden=0.1)
    assert pt.GaussianMixture(3, random_state=0).fit(data).score(data) > truth().score(data)


def test_clusters_in_a_narrow_column_are_found_beside_a_wide_one(rng):
    labels = np.arange(300) % 2
    data = np.column_stack([rng.normal(0, 1000, 300), rng.normal(labels, 0.05)])
    found = pt.GaussianMixture(2, random_state=0).fit_predict(data)
    assert abs(np.corrcoef(found, labels)[0, 1]) > 0.999


@pytest.mark.parametrize("kind", ["full", "diagonal", "spherical", "ppca"])
def test_a_lone_row_and_an_empty_cluster_do_not_collapse(kind, rng):
    data = np.vstack([rng.normal(size=(100, 3)), np.full(3, 40)])
    centres = np.array([[0], [40], [-900]]) * np.ones(3)
    model = pt.GaussianMixture(covariance_type=kind, init=centres)
    model = (pt.MixturePPCA(3, 1, init=centres) if kind == "ppca" else model).fit(data)
    assert_allclose(model.weights_, [0.99, 0.01, 0], atol=0.003)
    assert np.linalg.eigvalsh(dense.covariances(model.density_)).min() > 0.01


@pytest.mark.parametrize("kind", ["full", "diagonal", "ppca"])
def test_a_column_that_one_cluster_never_observes_gets_honest_error_bars(kind):
    data = table()
    data[truth().predict(data) == 1, 0] = np.nan
    model = pt.MixturePPCA(3, 2) if kind == "ppca" else pt.GaussianMixture(3, covariance_type=kind)
    std = model.set_params(random_state=0).fit(data).impute_std(data)[np.isnan(data)]
    assert 0.3 < std.min() <= std.max() < 20


def test_intervals_are_quantiles_of_the_mixture():
    model = pt.GaussianMixture.from_parameters([0.8, 0.2], [[0, 0], [10, 0]], [1.0, 1.0])
    low, high = model.impute_interval([[np.nan, 0.3]], level=0.9)
    assert low[0, 0] == pytest.approx(stats.norm.ppf(0.05 / 0.8))
    assert high[0, 0] == pytest.approx(10 + stats.norm.ppf(0.75))


def test_given_parameters_are_kept_and_the_latent_variable_is_the_cluster():
    covariances, data = dense.covariances(truth(0.5).density_), table(5, 0.3, 0.5)
    model = pt.GaussianMixture.from_parameters(truth().weights_, truth(0.5).means_, covariances)
    assert_allclose(model.covariances_, covariances, atol=1e-12)
    assert_allclose(model.score_samples(data), truth(0.5).score_samples(data))
    shares, covariance = model.posterior(data)
    assert_allclose(covariance[0], stats.multinomial.cov(1, shares[0]), atol=1e-12)
    assert_allclose(model.inverse_transform(np.eye(3)), model.means_)


@pytest.mark.parametrize(
    ("weights", "covariances", "message"),
    [
        ([0.5, 0.6], [1, 1], "sum to 1"),
        ([1], [1, 1], r"\(K,\)"),
        ([0.5, 0.5], [1, 0], "positive"),
        ([0.5, 0.5], [1, np.nan], "finite"),
        ([0.5, 0.5], [np.eye(2), [[1, 2], [2, 1]]], "Covariance 1"),
    ],
)
def test_bad_parameters_are_named(weights, covariances, message):
    with pytest.raises(ValueError, match=message):
        pt.GaussianMixture.from_parameters(weights, np.eye(2), covariances)


@pytest.mark.parametrize(
    "bad", [{"covariance_type": "tied"}, {"n_init": 0}, {"prior_rows": -1}, {"init": np.eye(2)}]
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        pt.GaussianMixture(2, **bad).fit(table(30))


def test_full_covariances_of_a_very_wide_table_are_refused():
    with pytest.raises(ValueError, match="limit"):
        pt.GaussianMixture(2).fit(np.eye(4, 40_000))


@pytest.mark.parametrize("kind", ["full", "diagonal", "spherical"])
def test_streaming_and_resuming_keep_the_clusters_numbers(kind):
    data = table(separation=6)
    model = pt.GaussianMixture(3, covariance_type=kind, random_state=0).fit(data)
    labels = model.predict(data)
    mostly_last = np.vstack([data, *[data[labels == 2]] * 8])
    for carry_on in model.partial_fit, model.set_params(warm_start=True).fit:
        carry_on(mostly_last)
        assert model.weights_.argmax() == 2
        assert np.mean(model.predict(data) == labels) > 0.95


@pytest.mark.parametrize("covariance_type", ["full", "diagonal"])
def test_auto_does_not_put_a_cluster_on_each_tied_value(covariance_type, rng):
    data = np.column_stack([rng.normal(size=500), rng.binomial(4, 0.5, 500)])
    model = pt.GaussianMixture(covariance_type=covariance_type, random_state=0)
    assert model.fit(data).n_clusters_ == 1
    data[:200, 0] += 8
    assert model.fit(data).n_clusters_ == 2


def test_full_covariances_of_a_wide_table_with_gaps_are_refused(rng):
    with pytest.raises(ValueError, match="rank 255 at most"):
        pt.GaussianMixture(2).fit(pt.hide_at_random(rng.normal(size=(20, 300)), 0.1, 0))


@pytest.mark.parametrize("model", [pt.GaussianMixture, pt.MixturePPCA])
@pytest.mark.parametrize("n_clusters", [1, 2])
def test_no_step_falls_when_a_constant_column_has_gaps(model, n_clusters, em_gains, rng):
    data = pt.hide_at_random(np.c_[rng.normal(size=(60, 3)), np.full(60, 7.0)], 0.5, 0)
    assert model(n_clusters, random_state=0).fit(data).converged_
    assert min(em_gains) > -1e-4
