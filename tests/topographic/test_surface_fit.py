"""The surfaces' maths, against dense algebra and TFP."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import ppca_tfp as pt
from ppca_tfp.gaussian.table import Table
from ppca_tfp.topographic import lattice, surface_e_step, surface_fit
from ppca_tfp.topographic.surface import Design, Surface
from ppca_tfp.topographic.surface_e_step import node_sums


def sheet(rng, n_rows=300, n_columns=5, noise=0.1):
    angles = rng.uniform(-1, 1, (n_rows, 2)) @ rng.normal(size=(2, n_columns))
    return rng.normal(np.sin(angles + np.arange(n_columns)), noise)


def stated_covariance(jacobian, alpha, variance):
    n_columns, rank = jacobian.shape
    along = jacobian @ np.linalg.pinv(jacobian)
    across = (n_columns - alpha * rank) / (n_columns - rank) * (np.eye(n_columns) - along)
    return variance * (alpha * along + across)


def differences(function, point, directions, step=1e-6):
    ahead, behind = function(point + step * directions), function(point - step * directions)
    return (ahead - behind).T / (2 * step)


@pytest.mark.parametrize("shape", [(6,), (3, 4), (2, 3, 2)])
@pytest.mark.parametrize("alpha", [0.2, 1, 1.5])
@pytest.mark.parametrize("hidden", [0, 0.4])
def test_the_e_step_and_the_density_match_dense_algebra(rng, shape, alpha, hidden):
    table = Table(pt.hide_at_random(sheet(rng, 12), hidden, random_state=0))
    nodes, rank = lattice.grid_points(shape), len(shape)
    basis = lattice.Basis(rng.uniform(-1, 1, (5, rank)), rng.uniform(0.7, 1.3, rank))
    weights, rows = rng.normal(size=(6, 5)), table.working_rows()
    surface = Surface(Design(basis(nodes), basis.slopes(nodes), alpha), weights, 0.3)
    logs = np.empty((len(nodes), len(rows)))
    for k, node in enumerate(nodes):
        jacobian = differences(lambda z: basis(z) @ weights, node, np.eye(rank))
        covariance = stated_covariance(jacobian, alpha, 0.3)
        density = surface.density()
        low_rank = density.sign * density.loadings[k] @ density.loadings[k].T
        assert_allclose(np.diag(density.noise[0]) + low_rank, covariance, atol=1e-7)
        for n, seen in enumerate(~np.isnan(rows)):
            mean, part = surface.means[k, seen], covariance[np.ix_(seen, seen)]
            logs[k, n] = multivariate_normal.logpdf(rows[n, seen], mean, part) if seen.any() else 0
    shares = np.exp(logs - logsumexp(logs, axis=0))
    sums = node_sums(surface, table)
    assert sums.log_likelihood == pytest.approx(logsumexp(logs, 0, 1 / len(nodes)).sum(), rel=1e-7)
    assert_allclose(sums.cells, shares @ np.nan_to_num(rows), atol=1e-6)
    assert_allclose(sums.counts * np.ones(5), shares @ ~np.isnan(rows), atol=1e-6)


@pytest.mark.parametrize(("hidden", "unit"), [(0, 1e-60), (0.3, 1e60)])
def test_a_long_table_loses_little_to_single_precision(rng, monkeypatch, hidden, unit):
    data = unit * pt.hide_at_random(sheet(rng, 10_000), hidden, random_state=0)
    model, table = pt.GTM((6, 6)).fit(data[:300]), Table(data, weights=rng.integers(1, 3, 10_000))
    surface = Surface(model._design(), model.basis_weights_, model.noise_variance_)
    single = node_sums(surface := surface.shifted(-table.mean), table)
    monkeypatch.setattr(surface_e_step, "_FEWEST_SINGLE_ROWS", np.inf)
    double = node_sums(surface, table)
    assert 0 < abs(single.log_likelihood - double.log_likelihood) < 1e-6 * table.n_observed
    assert_allclose(single.cells / unit, double.cells / unit, atol=0.01)
    assert_allclose(single.counts, double.counts, atol=0.01)


@pytest.mark.parametrize("hidden", [0, 0.3])
def test_em_ends_at_a_peak_of_the_tfp_joint(rng, hidden):
    from ppca_tfp.inference.tensorflow import tf
    from ppca_tfp.joints.gtm import gtm

    data = pt.hide_at_random(sheet(rng, 80, noise=0.3), hidden, random_state=0)
    data = (data - np.nanmean(data, axis=0)) / np.nanstd(data, axis=0)
    model = pt.GTM((4, 5), basis=(2, 3), regularisation=0.5, tol=1e-13, random_state=0).fit(data)
    basis = lattice.Basis(model.basis_centres_, model.basis_width_)(model.nodes_)[:, :-1]
    joint = gtm(80, 5, basis, 0.5, ~np.isnan(data) if hidden else None)
    values = model.basis_weights_[:-1], model.basis_weights_[-1], np.float64(model.noise_variance_)
    variables = [tf.Variable(value) for value in values]
    with tf.GradientTape() as tape:
        parts = joint.log_prob_parts(*variables, np.nan_to_num(data))
        objective = parts.x + parts.weights
    assert float(parts.x) == pytest.approx(model.score_samples(data).sum(), rel=1e-9)
    for gradient in tape.gradient(objective, variables):
        assert_allclose(gradient, 0, atol=1e-3)
    assert joint.sample(seed=[0, 1]).x.shape == data.shape


def test_alpha_one_is_gtm(rng):
    data = pt.hide_at_random(sheet(rng), 0.2, random_state=0)
    gtm, pps = pt.GTM(random_state=0).fit(data), pt.PPS(alpha=1, random_state=0).fit(data)
    assert_array_equal(pps.transform(data), gtm.transform(data))
    nearly = pt.PPS(alpha=1 - 1e-9, random_state=0).fit(data)
    assert_allclose(nearly.score_samples(data), gtm.score_samples(data), atol=1e-5)


def test_pps_keeps_the_best_likelihood_seen(rng, monkeypatch):
    data, seen = sheet(rng), []

    def recording(surface, table):
        sums = node_sums(surface, table)
        seen.append(sums.log_likelihood)
        return sums

    monkeypatch.setattr(surface_fit, "node_sums", recording)
    model = pt.PPS((8, 8), alpha=0.05, regularisation=0, tol=0, random_state=0).fit(data)
    assert seen[-1] < max(seen)
    assert model.score_samples(data).sum() == pytest.approx(max(seen), rel=1e-8)
    assert model.history_[-1] == pytest.approx(max(seen) / data.size)


@pytest.mark.parametrize("kind", [pt.GTM, pt.PPS, pt.SphericalPPS])
def test_a_warm_start_begins_where_the_last_fit_ended(rng, kind):
    data = pt.hide_at_random(sheet(rng, 100), 0.2, random_state=0) * [9, 1, 1, 1, 1]
    model = kind(scale=True, warm_start=True, random_state=0).fit(data)
    ended = model.history_[-1]
    assert model.fit(data).history_[0] == pytest.approx(ended, abs=1e-8)
    assert len(model.fit(data[:40]).nodes_) == 100
    with pytest.raises(ValueError, match="warm_start needs nodes to stay at 100"):
        model.set_params(**{"n_nodes" if kind is pt.SphericalPPS else "grid": 50}).fit(data)


def test_a_start_on_a_sample_loses_nothing(rng, monkeypatch):
    data = pt.hide_at_random(sheet(rng, 4400), 0.1, random_state=0) + 50
    staged = pt.GTM((8, 8), basis=(3, 3), random_state=0).fit(data)
    monkeypatch.setattr(surface_fit, "_FEWEST_SAMPLED_ROWS", 10**9)
    direct = pt.GTM((8, 8), basis=(3, 3), random_state=0).fit(data)
    assert staged.n_iter_ < direct.n_iter_
    assert staged.score(data) > direct.score(data) - 0.03


@pytest.mark.parametrize("model", [pt.GTM((5, 6)), pt.GTM(9), pt.SphericalPPS(30)])
def test_magnification_is_the_stretch_of_the_mapping(rng, model):
    model.fit(sheet(rng))
    for node, factor in zip(model.nodes_, model.magnification(), strict=True):
        directions = np.linalg.svd(node[None])[2][1:] if len(node) == 3 else np.eye(len(node))
        jacobian = differences(model.inverse_transform, node, directions)
        assert factor == pytest.approx(np.linalg.svd(jacobian)[1].prod(), rel=1e-5)
