import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn import datasets, decomposition

import ppca_tfp as pt
from ppca_tfp.linear.factor_analysis.rotation import promax, varimax
from ppca_tfp.plots.factors import factor_loadings
from tests.gaussian.dense import weak_prior_penalty


def simulate(rng, n_rows=400, n_columns=8, rank=2):
    signal = rng.normal(size=(n_rows, rank)) @ rng.normal(size=(rank, n_columns))
    return signal + rng.normal(size=signal.shape) * rng.uniform(0.4, 1.5, n_columns)


def covariance(model):
    common = model.loadings_ @ model.factor_correlation_ @ model.loadings_.T
    return common + np.diag(model.noise_variance_)


def test_the_profile_method_and_em_reach_one_maximum(em_gains, rng):
    data = simulate(rng)
    profile = pt.FactorAnalysis(2, method="profile").fit(data)
    em = pt.FactorAnalysis(2, method="em", tol=1e-12, random_state=0).fit(data)
    assert_allclose(profile.loadings_, em.loadings_, atol=2e-3)
    assert_allclose(np.diag(covariance(profile)), data.var(axis=0), rtol=1e-3)
    for model in profile, em:
        dense = stats.multivariate_normal(model.mean_, covariance(model)).logpdf(data)
        assert model.history_[-1] == pytest.approx(dense.mean() / 8, abs=1e-10)
    assert min(em_gains) > -1e-12


@pytest.mark.filterwarnings("ignore:FactorAnalysis did not converge. You")
@pytest.mark.parametrize(
    ("name", "rank"), [("iris", 2), ("wine", 3), ("breast_cancer", 8), ("diabetes", 4)]
)
def test_the_likelihood_is_at_least_scikit_learns(name, rank):
    data = getattr(datasets, f"load_{name}")().data
    model = pt.FactorAnalysis(rank).fit(data)
    assert model.score(data) >= decomposition.FactorAnalysis(rank).fit(data).score(data)
    assert (model.noise_variance_ > 0).all()


@pytest.mark.parametrize("shape", [(30, 300), (150, 200)])
def test_wide_tables_match_scikit_learn(shape, rng):
    data = simulate(rng, *shape, 3)
    peer = decomposition.FactorAnalysis(3).fit(data)
    assert pt.FactorAnalysis(3, random_state=0).fit(data).score(data) >= peer.score(data) - 1e-6


def test_em_with_gaps_maximises_the_penalised_likelihood(em_gains, rng):
    data = pt.hide_at_random(simulate(rng, 150, 4, 1), 0.2, random_state=0)
    model = pt.FactorAnalysis(1, tol=1e-12, random_state=0).fit(data)
    patterns, which = np.unique(~np.isnan(data), axis=0, return_inverse=True)

    def loss(vector):
        mean, loadings, log_noise = vector.reshape(3, 4)
        full = np.outer(loadings, loadings) + np.diag(np.exp(log_noise))
        return weak_prior_penalty(data, full, 1) - sum(
            stats.multivariate_normal(mean[seen], full[seen][:, seen])
            .logpdf(data[which == index][:, seen])
            .sum()
            for index, seen in enumerate(patterns)
            if seen.any()
        )

    found = np.concatenate([model.mean_, model.loadings_[:, 0], np.log(model.noise_variance_)])
    assert loss(found) == pytest.approx(-model.history_[-1] * np.isfinite(data).sum())
    assert min(em_gains) > -1e-12
    assert optimize.minimize(loss, found, options={"maxiter": 5}).fun > loss(found) - 1e-4


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("rotation", [None, "varimax", "promax", "oblimin"])
def test_nothing_depends_on_the_units_of_a_column(rotation, gaps, rng):
    data, units = pt.hide_at_random(simulate(rng), gaps, random_state=0), np.logspace(-8, 8, 8)
    plain = pt.FactorAnalysis(2, rotation=rotation, random_state=0).fit(data)
    other = pt.FactorAnalysis(2, rotation=rotation, scale=False, random_state=0).fit(data * units)
    assert_allclose(other.loadings_ / units[:, None], plain.loadings_, atol=1e-6)
    assert_allclose(other.transform(data * units), plain.transform(data), atol=1e-6)


@pytest.mark.parametrize("rotation", ["varimax", "promax", "oblimin"])
def test_rotation_changes_the_factors_but_not_the_density(rotation, rng):
    data = simulate(rng, n_columns=12, rank=3)
    plain, model = (pt.FactorAnalysis(3, rotation=name).fit(data) for name in (None, rotation))
    assert_allclose(covariance(model), covariance(plain), atol=1e-10)
    prior, gain = model.factor_correlation_, model.loadings_ @ model.factor_correlation_
    weights = np.linalg.solve(covariance(model), gain)
    mean, spread = model.posterior(data)
    assert_allclose(mean, (data - model.mean_) @ weights, atol=1e-10)
    assert_allclose(spread[0], prior - gain.T @ weights, atol=1e-10)
    assert_allclose(model.inverse_transform(mean), plain.inverse_transform(plain.transform(data)))
    assert_allclose(model.transform(data), mean)
    assert_allclose(np.diag(prior), 1)
    assert (np.diff(model.explained_variance_) <= 0).all()
    assert model.explained_variance_.sum() == pytest.approx(model.communalities_.sum())


@pytest.mark.parametrize("rank", [2, 3, 4, 7])
def test_varimax_finds_a_hidden_simple_structure(rank, rng):
    simple = np.kron(np.eye(rank), np.ones((3, 1))) * rng.uniform(0.3, 1, (3 * rank, 1))
    hidden = simple @ stats.ortho_group.rvs(rank, random_state=rng)
    found = np.abs(hidden @ varimax(hidden))
    assert_allclose(found[:, found[::3].argmax(axis=1)], simple, atol=1e-7)


def test_varimax_leaves_a_start_that_is_its_worst_point():
    loadings = np.array([[1.0, 1], [1, 1], [1, -1], [1, -1]])
    assert_allclose(np.abs(loadings @ varimax(loadings)).min(axis=1), 0, atol=1e-12)


def test_promax_recovers_the_correlation_of_the_factors():
    correlation = np.array([[1, 0.4], [0.4, 1]])
    loadings = np.kron(np.eye(2), np.full((4, 1), 0.8)) @ np.linalg.cholesky(correlation)
    shear = promax(loadings @ varimax(loadings))
    assert_allclose(np.abs(np.linalg.inv(shear.T @ shear)), correlation, atol=0.01)


@pytest.mark.parametrize("rotation", ["varimax", "promax", "oblimin"])
def test_more_factors_than_the_table_holds_can_be_rotated(rotation, rng):
    data = rng.normal(size=(50, 2)) @ rng.normal(size=(2, 8))
    model = pt.FactorAnalysis(4, rotation=rotation).fit(data)
    assert_allclose(model.inverse_transform(model.transform(data)), data, atol=1e-3)


@pytest.mark.parametrize("rotation", ["varimax", "promax", "oblimin"])
def test_five_factors_recover_the_five_personality_scales(rotation, real_data):
    items = pd.read_csv(real_data("bfi.csv")).iloc[:, :25]
    model = pt.FactorAnalysis(5, rotation=rotation, random_state=0).fit(items)
    strongest = np.abs(model.standardised_loadings_).argmax(axis=1).reshape(5, 5)
    expected = np.repeat(strongest[:, :1], 5, axis=1)
    if rotation == "oblimin":  # In psych too, N4 loads 0.420 on extraversion and 0.413 on its own.
        expected[3, 3] = strongest[2, 0]
    assert (strongest == expected).all()
    assert sorted(strongest[:, 0]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "gaps"), [(500, 15, 0), (500, 15, 0.3), (60, 200, 0)]
)
def test_auto_finds_the_number_of_factors(n_rows, n_columns, gaps, rng):
    data = pt.hide_at_random(simulate(rng, n_rows, n_columns, 4), gaps, random_state=0)
    assert pt.FactorAnalysis(random_state=0).fit(data).n_components_ == 4


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_too_few_factors_still_reach_the_best_of_several_maxima(gaps):
    data = pt.make_low_rank(6000, 5, 2, noise_variance=0.1, random_state=3).data
    data += 4 * (np.arange(6000) % 2)[:, None]
    peer = decomposition.FactorAnalysis(2, tol=1).fit(data)
    peer = pt.FactorAnalysis.from_parameters(peer.mean_, peer.components_.T, peer.noise_variance_)
    data = pt.hide_at_random(data, gaps, random_state=0)
    assert pt.FactorAnalysis(2, random_state=0).fit(data).score(data) >= peer.score(data)


def test_a_scarce_column_does_not_claim_to_be_known(rng):
    data = simulate(rng)
    data[3:, 0] = np.nan
    std = pt.FactorAnalysis(2, random_state=0).fit(data).impute_std(data)[3:, 0]
    assert std.min() > 0.5 * data[:3, 0].std()


def test_a_stream_and_a_warm_start_reach_the_batch_fit(rng):
    data = simulate(rng, 4000) * np.logspace(-2, 2, 8)
    best = pt.FactorAnalysis(2).fit(data).score(data)
    model = pt.FactorAnalysis(2, warm_start=True)
    for batch in np.split(data, 20):
        model.partial_fit(batch)
    assert model.score(data) > best - 0.01
    assert model.fit(data).score(data) == pytest.approx(best, abs=1e-5)


def test_from_parameters_keeps_them(rng):
    mean, loadings, noise = rng.normal(size=4), rng.normal(size=(4, 2)), rng.uniform(1, 2, 4)
    model, rows = pt.FactorAnalysis.from_parameters(mean, loadings, noise), rng.normal(size=(5, 4))
    dense = stats.multivariate_normal(mean, loadings @ loadings.T + np.diag(noise))
    assert_allclose(model.score_samples(rows), dense.logpdf(rows))
    assert_allclose(model.loadings_, loadings)
    assert model.transform(rows).shape == (5, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"rotation": "geomin"}, "varimax"), ({"method": "profile"}, "without gaps")],
)
def test_bad_arguments_are_named(arguments, message, rng):
    with pytest.raises(ValueError, match=message):
        pt.FactorAnalysis(2, **arguments).fit(pt.hide_at_random(simulate(rng), 0.1))


def test_vi_agrees_with_em(rng):
    data = pt.hide_at_random(simulate(rng, 500) * np.logspace(-2, 2, 8), 0.2, random_state=0)
    em, vi = (
        pt.FactorAnalysis(2, method=method, rotation="promax", random_state=0).fit(data)
        for method in ("em", "vi")
    )
    assert em.score(data) - 0.01 < vi.score(data) < em.score(data)
    assert_allclose(vi.standardised_loadings_, em.standardised_loadings_, atol=0.05)
    assert_allclose(vi.surrogate_posterior_.mean()["loadings"], vi.loadings_)
    assert not hasattr(em, "surrogate_posterior_")


def test_the_two_joints_differ_by_the_posterior_of_the_factors(rng):
    from ppca_tfp.joints.factor_analysis import collapsed_factor_analysis, factor_analysis

    mean, loadings, noise = rng.normal(size=4), rng.normal(size=(4, 2)), rng.uniform(1, 2, 4)
    rows, mask = rng.normal(size=(6, 4)), rng.random((6, 4)) < 0.7
    model = pt.FactorAnalysis.from_parameters(mean, loadings, noise)
    latent, spread = model.posterior(np.where(mask, rows, np.nan))
    given = {"loadings": loadings, "mean": mean, "noise_variance": noise, "x": rows}
    full = factor_analysis(6, 4, 2, mask).log_prob(latent=latent, **given)
    peak = -np.linalg.slogdet(2 * np.pi * spread)[1].sum() / 2
    assert_allclose(full - peak, collapsed_factor_analysis(6, 4, 2, mask).log_prob(**given))


def test_the_loadings_plot_groups_columns_by_factor():
    loadings = [[0.9, 0], [0, 2], [3, 0]]
    ax = factor_loadings(pt.FactorAnalysis.from_parameters(np.zeros(3), loadings, 1))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["2", "0", "1"]
    assert [text.get_text() for text in ax.texts] == ["0.95", "0.67", "0.89"]


@pytest.mark.parametrize(("n_columns", "rank", "bound"), [(5, 3, 2), (6, 4, 3), (2, 1, 0)])
def test_more_factors_than_the_columns_determine_draw_a_warning(n_columns, rank, bound, rng):
    data = np.c_[simulate(rng, n_columns=n_columns), np.ones(400)]
    with pytest.warns(UserWarning, match=f"not identified: {n_columns} .* at most {bound} factor"):
        pt.FactorAnalysis(rank).fit(data)


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_a_heywood_case_names_its_column(gaps, rng):
    """One factor would need a squared loading of 0.8 * 0.8 / 0.5 on the middle column."""
    correlation = [[1, 0.8, 0.5], [0.8, 1, 0.8], [0.5, 0.8, 1]]
    frame = pd.DataFrame(rng.multivariate_normal([0] * 3, correlation, 500), columns=list("abc"))
    with pytest.warns(UserWarning, match="Heywood case: the factors leave column 'b' with"):
        pt.FactorAnalysis(1, random_state=0).fit(pt.hide_at_random(frame, gaps, 0))


@pytest.mark.filterwarnings("error")
def test_precise_and_constant_columns_are_no_heywood_case():
    data = pt.make_low_rank(300, 12, 2, noise_variance=1e-3, random_state=0).data
    assert pt.FactorAnalysis(2).fit(np.c_[data, np.ones(300)]).communalities_.max() > 0.999


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_the_default_fit_finds_no_strong_factor_in_noise(gaps):
    for seed in range(8):
        data = pt.hide_at_random(np.random.default_rng(seed).normal(size=(300, 10)), gaps, 0)
        assert pt.FactorAnalysis(random_state=0).fit(data).communalities_.max() < 0.55
