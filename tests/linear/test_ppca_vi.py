import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import ppca_tfp as pt
from ppca_tfp.analysis.cross_check import compare_fits
from ppca_tfp.gaussian import predict
from ppca_tfp.inference.tensorflow import tf
from ppca_tfp.joints.masked import MaskedLowRankNormal
from ppca_tfp.joints.ppca import collapsed_ppca, ppca
from tests.gaussian import dense


@pytest.mark.parametrize("gaps", [0, 0.4])
def test_masked_normal_and_its_gradient_equal_dense_algebra(gaps, rng):
    density = dense.random_density(rng, 1, 2)
    rows = pt.hide_at_random(rng.normal(50, 2, (9, 6)), gaps, random_state=0)
    mask = ~np.isnan(rows) if gaps else None

    def log_prob(*parameters):
        return MaskedLowRankNormal(*parameters, 9, mask).log_prob(rows)

    parameters = [tf.constant(part[0]) for part in (density.means, density.loadings, density.noise)]
    expected = [dense.condition(density, row)[0] for row in rows]
    assert_allclose(log_prob(*parameters), expected, rtol=1e-9)
    with tf.GradientTape() as tape:
        tape.watch(parameters)
        total = tf.reduce_sum(log_prob(*parameters))
    for index, gradient in enumerate(tape.gradient(total, parameters)):
        step = 1e-6 * rng.normal(size=gradient.shape)
        up, down = (
            [p + s * step if i == index else p for i, p in enumerate(parameters)] for s in (1, -1)
        )
        change = np.sum(log_prob(*up) - log_prob(*down)) / 2
        assert np.sum(gradient * step) == pytest.approx(change, rel=1e-5)


def test_the_collapsed_joint_is_the_full_joint_with_z_integrated_out(rng):
    """p(x) = p(x, z) / p(z | x), for any z."""
    mask = rng.random((6, 4)) > 0.3
    draw = ppca(6, 4, 2).sample(noise_variance=np.float64(0.3), seed=[1, 2])._asdict()
    full = ppca(6, 4, 2, mask=mask).log_prob(**draw)
    latent = draw.pop("latent").numpy()
    model = pt.PPCA.from_parameters(draw["mean"], draw["loadings"], 0.3)
    mean, covariance = model.posterior(np.where(mask, draw["x"], np.nan))
    posterior = sum(
        stats.multivariate_normal(m, c).logpdf(z)
        for z, m, c in zip(latent, mean, covariance, strict=True)
    )
    collapsed = collapsed_ppca(6, 4, 2, mask=mask).log_prob(**draw)
    assert float(collapsed) == pytest.approx(float(full) - posterior, rel=1e-9)


@pytest.mark.parametrize(
    ("surrogate", "n_rows", "gaps", "noise", "factor"),
    [
        ("collapsed", 1000, 0.3, 0.25, 1e8),
        ("collapsed", 5000, 0.3, 1e-6, 1e-8),
        ("mean_field", 1000, 0, 0.25, 1),
        ("mean_field", 1000, 0.3, 1e-4, 1e4),
    ],
)
def test_vi_from_a_random_start_agrees_with_em(surrogate, n_rows, gaps, noise, factor):
    data = pt.make_low_rank(n_rows, 25, 3, noise_variance=noise, random_state=0).data
    X = pt.hide_at_random(factor * (data + 1000), gaps, random_state=0)
    em = pt.PPCA(3, method="em", tol=1e-9).fit(X)
    vi = pt.PPCA(3, method="vi", surrogate=surrogate, init="random", random_state=0).fit(X)
    assert vi.history_[0] < em.history_[-1] - 0.5
    assert compare_fits({"em": em, "vi": vi}, X).shortfall.max() < 1e-3
    assert vi.noise_variance_ == pytest.approx(em.noise_variance_, rel=0.02)
    # The first two axes nearly tie, so only the covariance that they make is well determined.
    relative = np.linalg.pinv(em.loadings_) @ vi.loadings_
    assert_allclose(relative @ relative.T, np.eye(3), atol=0.03)
    assert_allclose(em.loadings_ @ relative, vi.loadings_, atol=0.01 * np.abs(em.loadings_).max())
    posterior = vi.surrogate_posterior_.model
    assert_allclose(posterior["loadings"].mean(), vi.loadings_)
    assert float(posterior["noise_variance"].mean()) == pytest.approx(vi.noise_variance_, rel=1e-3)
    if surrogate == "mean_field":
        assert_allclose(posterior["latent"].mean(), vi.transform(X), atol=0.15)


def test_three_routes_agree_on_a_complete_table():
    table = pt.cross_check(pt.make_low_rank(1000, 12, 3, random_state=1).data, 3, random_state=0)
    assert list(table.index) == ["closed_form", "em", "vi"]
    assert table.shortfall["em"] < 1e-6
    assert table.shortfall["vi"] < 1e-3
    assert_allclose(table.noise_variance, table.noise_variance["closed_form"], rtol=0.02)
    assert table.angle.max() < 0.5


def test_a_small_fit_carries_its_uncertainty_in_w(tmp_path):
    X = pt.hide_at_random(pt.make_low_rank(25, 8, 2, random_state=0).data, 0.2, random_state=0)
    pt.PPCA(2, method="vi", noise_variance=0.25, random_state=0).fit(X).save(tmp_path / "model")
    model, gaps = pt.load(tmp_path / "model"), np.isnan(X)
    std = model.impute_std(X)[gaps]
    assert model.noise_variance_ == pytest.approx(0.25)
    whole, point = (
        predict.impute_std(density, X)[gaps]
        for density in (model.density_, model.density_.point_estimate())
    )
    assert np.mean(whole / point) > 1.03
    assert_allclose(model.sample_imputations(X, 4000).std(axis=0)[gaps], std, rtol=0.06)
    # N rows fix the mean only to within the column's whole deviation over √N.
    mean_std = model.surrogate_posterior_.model["mean"].stddev()
    assert_allclose(mean_std, np.sqrt(model.density_.variance / 25), rtol=0.3)


def test_a_cut_short_fit_warns_and_repeats_exactly():
    X = pt.hide_at_random(pt.make_low_rank(600, 5, 2, random_state=0).data, 0.2, random_state=0)
    with pytest.warns(ConvergenceWarning):
        fits = [pt.PPCA(2, method="vi", max_iter=25, random_state=0).fit(X) for _ in range(2)]
    assert (fits[0].n_iter_, fits[0].converged_) == (25, False)
    assert_array_equal(fits[0].loadings_, fits[1].loadings_)
