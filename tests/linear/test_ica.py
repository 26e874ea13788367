import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.io import wavfile
from sklearn.decomposition import FastICA

import ppca_tfp as pt
from ppca_tfp.inference.fit import Controls
from ppca_tfp.inference.quasi_newton import Slope, run_quasi_newton
from ppca_tfp.linear.ica import GaussianSourcesWarning, sources
from ppca_tfp.plots.factors import signals

pytestmark = pytest.mark.filterwarnings("error::ppca_tfp.linear.ica.GaussianSourcesWarning")


def amari(product):
    size, n = np.abs(product), len(product)
    excess = sum((size.sum(axis) / size.max(axis) - 1).sum() for axis in (0, 1))
    return excess / (2 * n * (n - 1))


def mixed(rng, n_rows=3000, n_columns=3, noise=0.0):
    """Two Laplace sources and a uniform one. Returns the rows and the mixing matrix."""
    hidden = np.column_stack([rng.laplace(size=(n_rows, 2)), rng.uniform(-1, 1, n_rows)])
    mixing = rng.normal(size=(n_columns, 3))
    data = hidden / hidden.std(axis=0) @ mixing.T + 5
    return data + noise * rng.normal(size=data.shape), mixing


@pytest.fixture
def voices(real_data):
    clips = np.column_stack([wavfile.read(real_data(f"speech_{i}.wav"))[1] for i in (1, 2, 3)])
    return clips / clips.std(axis=0)


def test_quasi_newton_climbs_rosenbrocks_valley():
    from scipy.optimize import rosen, rosen_der

    def slope(point):
        return Slope(-rosen(point), -rosen_der(point), lambda gradient: gradient / 500)

    fit = run_quasi_newton(slope, np.add, np.array([-1.2, 1.0]), Controls(tol=1e-16))
    assert fit.converged
    assert (np.diff(fit.history) > 0).all()
    assert_allclose(fit.parameters, 1, atol=1e-5)
    assert not run_quasi_newton(slope, np.add, np.zeros(2), Controls(max_iter=3)).converged


@pytest.mark.parametrize("name", sources.FAMILIES)
def test_each_source_density_is_consistent(name, rng):
    family, grid = sources.FAMILIES[name], np.linspace(-30, 30, 6001)
    density = np.exp(family.log_density(grid))
    assert_allclose([integrate.trapezoid(density * grid**k, grid) for k in (0, 2)], 1, atol=1e-8)
    cumulative = integrate.cumulative_trapezoid(density, grid, initial=0)
    draws = sources.sample([name], 5000, rng)[:, 0]
    assert stats.kstest(draws, lambda s: np.interp(s, grid, cumulative)).pvalue > 0.01
    y, potential, h = rng.normal(size=(2, 100)), family.potential, 1e-4
    total, slope, curvature = family.terms(y)
    assert total == pytest.approx(potential(y).sum())
    assert_allclose(slope, (potential(y + h) - potential(y - h)) / (2 * h), atol=1e-6)
    assert_allclose(
        curvature, (potential(y + h) - 2 * potential(y) + potential(y - h)) / h**2, atol=1e-5
    )


def test_three_voices_come_apart(voices, rng):
    for seed in range(3):
        mixing = rng.normal(size=(3, 3))
        assert amari(pt.ICA(random_state=seed).fit(voices @ mixing.T).components_ @ mixing) < 0.003


def test_vi_separates_noisy_voices_with_gaps(voices, rng):
    mixing = rng.normal(size=(5, 3))
    data = voices[::4] @ mixing.T + 0.1 * rng.normal(size=(40_000, 5))
    model = pt.ICA(3, method="vi", random_state=0).fit(pt.hide_at_random(data, 0.2, random_state=0))
    assert amari(model.components_ @ mixing) < 0.02
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("kind", ["laplace", "uniform", "exponential"])
def test_the_amari_index_is_below_fasticas(kind, rng):
    hidden, mixing = getattr(rng, kind)(size=(5000, 8)), rng.normal(size=(8, 8))
    data = hidden / hidden.std(axis=0) @ mixing.T
    ours, peer = (kind(random_state=0).fit(data).components_ for kind in (pt.ICA, FastICA))
    assert amari(ours @ mixing) < amari(peer @ mixing)


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_skewed_sources_with_a_gaussians_kurtosis_are_separated(gaps, rng):
    hidden, mixing = rng.beta(1, 3, (3000, 4)), rng.normal(size=(4, 4))
    data = pt.hide_at_random(hidden / hidden.std(axis=0) @ mixing.T, gaps, random_state=0)
    model = pt.ICA(random_state=0).fit(data)
    assert amari(model.components_ @ mixing) < 0.03
    leans_right = stats.skew(model.transform(data)) > 0
    assert model.source_densities_ == np.where(leans_right, "right_skewed", "left_skewed").tolist()


def test_a_tone_with_a_few_spikes_is_separated(rng):
    tone = np.sin(np.arange(5000) / 3)
    tone[::1000] = 6
    hidden = np.column_stack([tone, rng.uniform(size=5000), rng.laplace(size=5000)])
    mixing = rng.normal(size=(3, 3))
    model = pt.ICA(random_state=0).fit(hidden / hidden.std(axis=0) @ mixing.T)
    assert sorted(model.source_densities_) == ["bimodal", "flat", "peaked"]
    assert amari(model.components_ @ mixing) < 0.03


def test_sources_have_unit_variance_and_an_order_that_ignores_the_seed(rng):
    data, _ = mixed(rng)
    model, other = (pt.ICA(random_state=seed).fit(data) for seed in (0, 1))
    found = model.transform(data)
    assert_allclose(found.std(axis=0), 1)
    assert_allclose(model.inverse_transform(found), data)
    assert_allclose(other.transform(data), found, atol=2e-3)
    assert model.explained_variance_ratio_.sum() == pytest.approx(1)
    assert (np.diff(model.explained_variance_) < 0).all()
    assert 0 <= model.history_[-1] - model.score(data) / 3 < 0.01


@pytest.mark.parametrize(
    ("factor", "offset"), [(1e-8, 0), (1e8, 0), (1, 1e9), (np.array([1e7, 1, 1e-7]), 0)]
)
def test_units_do_not_change_the_sources(factor, offset, rng):
    data, _ = mixed(rng)
    moved = data * factor + offset
    found = [pt.ICA(random_state=0).fit_transform(table) for table in (data, moved)]
    assert_allclose(*(np.sort(np.abs(each), axis=1) for each in found), atol=1e-4)


def test_spare_sensors_are_not_taken_for_sources(rng):
    data, mixing = mixed(rng, n_columns=6)
    assert pt.ICA(random_state=0).fit(data).n_components_ == 3
    with pytest.raises(ValueError, match="from 1 to 3"):
        pt.ICA(4).fit(data)
    noisy = data + 0.1 * rng.normal(size=data.shape)
    model = pt.ICA("auto", random_state=0).fit(noisy)
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.05)
    assert amari(model.components_ @ mixing) < 0.03
    assert 0 <= model.history_[-1] - model.score(noisy) / 6 < 0.01


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("n_gaussian", [2, 5])
def test_gaussian_sources_draw_a_warning(n_gaussian, gaps, rng):
    hidden = np.column_stack([rng.normal(size=(1500, n_gaussian)), rng.laplace(size=1500)])
    data = hidden @ rng.normal(size=(n_gaussian + 1, 9)) + 0.1 * rng.normal(size=(1500, 9))
    with pytest.warns(GaussianSourcesWarning, match=f"{n_gaussian} of the"):
        pt.ICA(n_gaussian + 1, random_state=0).fit(pt.hide_at_random(data, gaps, random_state=0))


def test_one_gaussian_source_is_allowed(rng):
    hidden = np.column_stack([rng.normal(size=3000), rng.laplace(size=(3000, 2)) / np.sqrt(2)])
    mixing = rng.normal(size=(3, 3))
    assert amari(pt.ICA(random_state=0).fit(hidden @ mixing.T).components_ @ mixing) < 0.06


def test_the_posterior_with_gaps_matches_quadrature(rng):
    mixing, families = rng.normal(size=(3, 2)), ["peaked", "flat"]
    model = pt.ICA.from_parameters(np.ones(3), mixing, 0.3, families)
    rows = pt.hide_at_random(model.sample(12, random_state=0), 0.4, random_state=0)
    axis = np.linspace(-9, 9, 181)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    cells = stats.norm(grid @ mixing.T + 1, np.sqrt(0.3)).logpdf(rows[:, None])
    weights = np.exp(np.nansum(cells, axis=-1) + sources.log_density(families, grid)) * 0.01
    assert_allclose(model.score_samples(rows), np.log(weights.sum(axis=1)), atol=0.05)
    weights /= weights.sum(axis=1, keepdims=True)
    mean, covariance = model.posterior(rows)
    assert_allclose(mean, weights @ grid, atol=0.05)
    variance = weights @ grid**2 - (weights @ grid) ** 2
    assert_allclose(np.einsum("nii->ni", covariance), variance, rtol=0.15)


def test_gaps_are_filled_better_than_by_ppca_and_with_honest_intervals(rng):
    data, mixing = mixed(rng, n_columns=6, noise=0.2)
    gappy = pt.hide_at_random(data, 0.4, random_state=0)
    model, gaps = pt.ICA(3, random_state=0).fit(gappy), np.isnan(gappy)
    assert model.method_ == "ep"
    assert amari(model.components_ @ mixing) < 0.04
    peer = pt.PPCA(3, random_state=0).fit(gappy)
    assert np.square(model.impute(gappy) - data).sum() < np.square(peer.impute(gappy) - data).sum()
    low, high = model.impute_interval(gappy)
    assert 0.88 < ((low < data) & (data < high))[gaps].mean() < 0.92
    mean, covariance = model.posterior(gappy)
    assert_allclose(mean.var(axis=0) + covariance.mean(axis=0).diagonal(), 1, atol=0.02)
    rows, columns = np.nonzero(gaps[:20])
    assert_allclose(
        model.predict_cells(gappy, rows, columns)[0], model.impute(gappy)[rows, columns]
    )


def test_a_square_mixture_with_gaps_is_separated(rng):
    data, mixing = mixed(rng)
    model = pt.ICA(random_state=0).fit(pt.hide_at_random(data, 0.2, random_state=0))
    assert amari(model.components_ @ mixing) < 0.04


def test_a_noiseless_fit_answers_for_rows_with_gaps(rng):
    data, _ = mixed(rng, n_columns=5)
    model, rows = pt.ICA(random_state=0).fit(data), data[:5].copy()
    rows[1:, 0] = np.nan
    assert_allclose(model.impute(rows), data[:5], atol=1e-4)
    assert_allclose(model.transform(rows), model.transform(data[:5]), atol=1e-4)


def test_vi_agrees_with_expectation_propagation(rng):
    data, _ = mixed(rng, 2000, 6, noise=0.3)
    data = pt.hide_at_random(data, 0.2, random_state=0)
    ep, vi = (pt.ICA(3, method=method, random_state=0).fit(data) for method in ("ep", "vi"))
    assert amari(vi.components_ @ ep.mixing_) < 0.015
    assert vi.score(data) == pytest.approx(ep.score(data), abs=0.01)
    assert_allclose(vi.surrogate_posterior_.mean()["loadings"], vi.mixing_)


@pytest.mark.parametrize("n_columns", [3, 5])
def test_the_tfp_distribution_is_the_noiseless_density(n_columns, rng):
    data, _ = mixed(rng, n_columns=n_columns, noise=0.05)
    model = pt.ICA(3, random_state=0).fit(data)
    distribution = model.distribution()
    assert_allclose(distribution.log_prob(data[:9]), model.score_samples(data[:9]), rtol=1e-8)
    for drawn in distribution.sample(20_000, seed=[0, 1]), model.sample(20_000, random_state=0):
        assert_allclose(np.cov(np.transpose(drawn)), np.cov(data.T), atol=0.06 * data.var())


def test_the_joints_state_the_model_and_a_tight_lower_bound(rng):
    from ppca_tfp.joints.ica import collapsed_ica, ica

    mixing, families = rng.normal(size=(8, 5)), list(sources.FAMILIES)
    model = pt.ICA.from_parameters(np.zeros(8), mixing, 0.2, families)
    assert not hasattr(model, "distribution")
    joint = model.joint_distribution(50)
    latent, rows = map(np.asarray, joint.sample(seed=[0, 1]))
    cells = stats.norm(latent @ mixing.T, np.sqrt(0.2)).logpdf(rows)
    prior = sources.log_density(families, latent).sum()
    assert_allclose(joint.log_prob(latent, rows), prior + cells.sum())
    mask = rng.random(rows.shape) < 0.8
    given = {"loadings": mixing, "mean": np.zeros(8), "noise_variance": np.float64(0.2), "x": rows}
    parts = ica(50, 8, families, mask).log_prob_parts(latent=latent, **given)
    assert_allclose([parts.latent, parts.x], [prior, cells[mask].sum()])
    bound = collapsed_ica(50, 8, families, mask).log_prob_parts(**given).x
    assert 0 < model.score_samples(np.where(mask, rows, np.nan)).sum() - bound < 50 * 0.05


def test_bad_arguments_are_named(rng):
    with pytest.raises(ValueError, match="without gaps"):
        pt.ICA(method="ml").fit(pt.hide_at_random(mixed(rng)[0], 0.1))
    with pytest.raises(ValueError, match="no sources"):
        pt.ICA().fit(np.ones((9, 3)))
    with pytest.raises(ValueError, match="'peaked'"):
        pt.ICA.from_parameters(np.zeros(2), np.eye(2), 1, "laplace")


def test_a_long_signal_keeps_its_one_spike_when_drawn():
    data = np.zeros((100_000, 2))
    data[54_321, 1] = 3
    flat, spiked = (each.get_paths()[0].vertices for each in signals(data, rate=1000).collections)
    assert np.ptp(flat[:, 1]) == 0
    assert_allclose(spiked[spiked[:, 1].argmin()], [54.3, 0.55], atol=0.07)


@pytest.mark.parametrize("seed", [2, 4])
def test_gaps_do_not_make_a_flat_source_look_peaked(seed):
    rng = np.random.default_rng(seed)
    sources = np.c_[rng.laplace(size=(600, 3)), rng.uniform(-2, 2, 600)]
    mixing = rng.normal(size=(4, 4))
    is_gap = np.random.default_rng(seed + 50).random((600, 4)) < 0.15
    found = pt.ICA(4, random_state=0).fit(np.where(is_gap, np.nan, sources @ mixing.T)).loadings_
    cosines = (found / np.linalg.norm(found, axis=0)).T @ (mixing / np.linalg.norm(mixing, axis=0))
    assert np.abs(cosines).max(axis=0).min() > 0.95


@pytest.mark.parametrize(("n_rows", "n_sources"), [(25, 2), (200, 8)])
def test_with_gaps_only_a_long_table_gets_a_source_for_every_column(n_rows, n_sources):
    X = pt.hide_at_random(pt.make_low_rank(n_rows, 8, 2, random_state=0).data, 0.1, random_state=0)
    with pytest.warns(GaussianSourcesWarning):
        assert pt.ICA(random_state=0).fit(X).n_components_ == n_sources


@pytest.mark.parametrize("seed", range(14))
def test_two_valued_sources_are_separated_from_any_start(seed):
    """Their sum and difference are a local maximum, which a fifth of these starts reach."""
    rng = np.random.default_rng(seed)
    hidden, mixing = rng.random((1000, 2)) < 0.25, rng.normal(size=(2, 2))
    model = pt.ICA(random_state=seed).fit(hidden @ mixing)
    assert amari(model.components_ @ mixing.T) < 0.1


def test_many_columns_with_gaps_get_only_the_sources_that_they_show(rng):
    data = rng.laplace(size=(400, 3)) @ rng.normal(size=(3, 40)) + rng.normal(size=(400, 40))
    assert pt.ICA(random_state=0).fit(pt.hide_at_random(data, 0.1, 0)).n_components_ == 3
