import numpy as np
import pytest
from numpy.testing import assert_allclose

import ppca_tfp as pt

TRUTH = pt.make_low_rank(200, 12, 3, random_state=0).data
X = pt.hide_at_random(TRUTH, 0.3, random_state=0)


@pytest.fixture(scope="module")
def model():
    return pt.PPCA(3, random_state=0).fit(X)


def test_spectrum_distortion_and_trace_show_the_models_numbers(model):
    pca = pt.PCA(3).fit(TRUTH)
    kept, left_out, noise = (line.get_ydata() for line in pt.plots.spectrum(pca).lines)
    assert_allclose([*kept, *left_out], pca.spectrum_)
    assert_allclose(noise, pca.noise_variance_)
    assert_allclose(pt.plots.distortion(pca).lines[0].get_ydata(), pca.distortion_)
    assert_allclose(pt.plots.trace({"EM": model}).lines[0].get_ydata(), model.history_)


def test_an_ellipse_holds_its_share_of_the_posterior(model, rng):
    ellipse = pt.plots.latent_scatter(model, X[:1], dimensions=(2, 0), level=0.8).collections[1]
    mean, covariance = model.posterior(X[:1])
    draws = rng.multivariate_normal(mean[0], covariance[0], 20_000)[:, [2, 0]]
    turned = (
        (draws - ellipse.get_offsets()) @ [1, 1j] * np.exp(-1j * np.radians(ellipse.get_angles()))
    )
    radius = np.hypot(turned.real / ellipse.get_widths(), turned.imag / ellipse.get_heights())
    assert np.mean(radius < 0.5) == pytest.approx(0.8, abs=0.01)


def test_labels_are_drawn_as_text_or_as_a_scale(model):
    ax = pt.plots.latent_scatter(model, X, ["$\\oops$", None, "_b", "c"] * 50)
    ax.figure.canvas.draw()
    assert len(ax.get_legend().get_texts()) == 4
    assert len(pt.plots.latent_scatter(model, X, X[:, 0]).figure.axes) == 2


def test_components_are_shown_in_their_shape(model):
    images = pt.plots.component_images(model, (3, 4)).images
    assert_allclose([image.get_array().ravel() for image in images], model.components_)
    with pytest.raises(ValueError, match="12 columns"):
        pt.plots.component_images(model, (5, 5))


def test_imputed_against_true_states_the_error(model):
    ax = pt.plots.imputed_against_true(model, X, TRUTH, n_cells=50)
    error = np.sqrt(np.mean((model.impute(X) - TRUTH)[np.isnan(X)] ** 2))
    assert f"RMSE {error:.3g}" in ax.get_title()
    assert sum(len(line.get_xdata()) for line in ax.lines[:2]) == 50


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"whiten": True}, {"solver": "power"}])
def test_a_pcas_loadings_are_the_correlations_of_columns_with_components(options):
    table = np.column_stack([TRUTH * np.arange(1, 13), np.full(200, 7.0)])
    pca = pt.PCA(2, random_state=0, **options).fit(table)
    shown = pt.plots.factor_loadings(pca, sort=False).images[0].get_array()
    assert_allclose(shown[:12], np.corrcoef(TRUTH.T, pca.transform(table).T)[:12, 12:], atol=1e-4)
    assert_allclose(shown[12], 0)


def test_a_pcas_loadings_with_gaps_are_near_those_without():
    complete, gappy = (
        pt.plots.factor_loadings(pt.PCA(3, random_state=0).fit(table), sort=False).images[0]
        for table in (TRUTH, pt.hide_at_random(TRUTH, 0.05, random_state=0))
    )
    assert_allclose(gappy.get_array(), complete.get_array(), atol=0.08)
