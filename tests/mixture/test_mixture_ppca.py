import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppca_tfp as pt
from tests.gaussian import dense
from tests.mixture.simulated import table, truth


@pytest.mark.parametrize("hidden", [0, 0.2])
def test_one_cluster_is_ppca(hidden):
    data = table(hidden=hidden)
    mixture, single = pt.MixturePPCA(1, 2, tol=1e-13).fit(data), pt.PPCA(2, tol=1e-13).fit(data)
    assert_allclose(mixture.loadings_[0], single.loadings_, atol=1e-3)
    assert mixture.score(data) == pytest.approx(single.score(data), abs=1e-8)


@pytest.mark.parametrize("hidden", [0, 0.2])
def test_one_cluster_with_diagonal_noise_is_factor_analysis(hidden, rng):
    data = rng.normal(size=(500, 2)) @ rng.normal(size=(2, 8))
    data = pt.hide_at_random(data + rng.normal(0, np.linspace(0.5, 1.5, 8), data.shape), hidden, 0)
    mixture = pt.MixturePPCA(1, 2, noise="diagonal", tol=1e-12, random_state=0).fit(data)
    single = pt.FactorAnalysis(2, tol=1e-12, random_state=0).fit(data)
    assert_allclose(mixture.noise_variance_[0], single.noise_variance_, rtol=1e-2)
    assert mixture.score(data) == pytest.approx(single.score(data), abs=1e-6)


@pytest.mark.parametrize("hidden", [0, 0.1])
def test_the_highest_rank_is_the_full_gaussian_mixture(hidden):
    data = table(hidden=hidden)
    shared = {"init": truth().means_, "prior_rows": 0, "tol": 1e-12}
    low_rank, full = (
        pt.MixturePPCA(3, 5, **shared).fit(data),
        pt.GaussianMixture(**shared).fit(data),
    )
    assert low_rank.score(data) == pytest.approx(full.score(data), abs=1e-6)
    assert_allclose(dense.covariances(low_rank.density_), full.covariances_, atol=5e-3)


def test_auto_recovers_the_size_and_the_parameters():
    model = pt.MixturePPCA(random_state=0).fit(table(800, hidden=0.15))
    assert (model.n_clusters_, model.n_components_) == (3, 2)
    whole, labels = table(800), truth().predict(table(800))
    assert_allclose(model.means_, [whole[labels == k].mean(axis=0) for k in range(3)], atol=0.1)
    assert_allclose(model.noise_variance_, truth().noise_variance_, rtol=0.2)


@pytest.mark.parametrize("seed", range(4))
def test_one_unlucky_trial_does_not_add_a_cluster(seed):
    assert pt.GaussianMixture(random_state=seed).fit(table(hidden=0.2)).n_clusters_ == 3


@pytest.mark.parametrize("n_clusters", ["auto", 2])
def test_auto_finds_a_rank_between_the_rungs_of_its_search(n_clusters, rng):
    loadings = rng.normal(size=(2, 16, 7))
    planes = pt.MixturePPCA.from_parameters([0.5, 0.5], np.zeros((2, 16)), loadings, 0.2)
    model = pt.MixturePPCA(n_clusters, random_state=0).fit(planes.sample(500, 0))
    assert (model.n_clusters_, model.n_components_) == (2, 7)


@pytest.mark.parametrize("seed", range(3))
def test_planes_through_one_point_are_told_apart(seed):
    data = table(1000, hidden=0.1, separation=0)
    assert pt.MixturePPCA(3, 2, random_state=seed).fit(data).score(data) > truth(0).score(data)


@pytest.mark.parametrize(
    ("n_clusters", "noise"), [(3, "isotropic"), (3, "diagonal"), (1, "isotropic")]
)
def test_the_variational_fit_agrees_with_em(n_clusters, noise, tmp_path):
    data = table(500, hidden=0.1)
    shared = {"noise": noise, "init": truth().means_[:n_clusters], "random_state": 0}
    em = pt.MixturePPCA(n_clusters, 2, **shared).fit(data)
    pt.MixturePPCA(n_clusters, 2, method="vi", **shared).fit(data).save(tmp_path / "model")
    vi = pt.load(tmp_path / "model")
    assert vi.score(data) == pytest.approx(em.score(data), abs=0.05)
    assert_allclose(vi.weights_, em.weights_, atol=0.02)
    assert_allclose(np.squeeze(vi.means_), vi.surrogate_posterior_.model["mean"].mean())
    assert np.shape(vi.surrogate_posterior_.sample(seed=[0, 1])["noise_variance"]) == np.shape(
        np.squeeze(vi.noise_variance_)
    )


def test_the_joint_scores_rows_as_the_kernel_does():
    from ppca_tfp.joints.mixture import collapsed_mixture

    model, data = truth(), table(9, hidden=0.3)
    joint = collapsed_mixture(9, 6, 3, 2, mask=~np.isnan(data))
    parts = joint.log_prob_parts(
        model.loadings_, model.means_, model.noise_variance_, model.weights_, np.nan_to_num(data)
    )
    assert float(parts.x) == pytest.approx(model.score_samples(data).sum())
    assert joint.sample(seed=[0, 1]).x.shape == (9, 6)


@pytest.mark.parametrize("hidden", [0, 0.3])
def test_coordinates_are_those_of_the_rows_own_cluster(hidden):
    model, data = truth(), table(8, hidden)
    labels, (mean, covariance) = model.predict(data), model.posterior(data)
    for n, k in enumerate(labels):
        wanted = dense.latent_posterior(model.density_, data[n], k)
        assert_allclose([mean[n], model.local_coordinates(data)[n, k]], [wanted[0]] * 2)
        assert_allclose(covariance[n], wanted[1])
    assert np.nanmax(np.abs(model.inverse_transform(mean, labels) - data)) < 2
    with pytest.warns(UserWarning, match="clusters="):
        assert_allclose(model.inverse_transform([[0, 0]])[0], model.weights_ @ model.means_)
    with pytest.raises(ValueError, match="from 0 to 2"):
        model.inverse_transform(mean, 3)


@pytest.mark.parametrize("hidden", [0, 0.4])
def test_anomaly_scores_are_calibrated_whatever_is_missing(hidden):
    scores = truth(10).anomaly_score(table(4000, hidden, separation=10))
    assert stats.kstest(10**-scores, "uniform").statistic < 0.035


def test_anomaly_scores_of_empty_and_far_rows():
    model = pt.GaussianMixture.from_parameters([1], [[0, 0]], [1])
    scores = model.anomaly_score([[np.nan, np.nan], [3, np.nan], [300, np.nan]])
    assert_allclose(scores, -(np.log(2) + stats.norm.logsf([0, 3, 300])) / np.log(10), 1e-7, 1e-12)


def test_one_cluster_can_be_sampled_alone():
    rows = truth().sample(4000, 0, cluster=2)
    assert_allclose(rows.mean(axis=0), truth().means_[2], atol=0.15)
    assert_allclose(np.cov(rows.T), dense.covariances(truth().density_)[2], atol=0.4)
