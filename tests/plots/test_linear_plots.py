import numpy as np
import pandas as pd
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


@pytest.mark.parametrize("kind", [pt.PPCA, pt.PCA])
def test_an_ellipse_holds_its_share_of_the_places_that_complete_rows_have(kind):
    truth = pt.make_low_rank(3000, 12, 3, noise_variance=1, random_state=1).data
    model = kind(3).fit(truth)
    table = truth.copy()
    table[:, :6] = np.nan  # All rows have the same gaps, and so the same ellipse.
    ax = pt.plots.latent_scatter(model, table, dimensions=(2, 0), level=0.8)
    ellipse = ax.collections[1]
    moves = (model.transform(truth) - model.transform(table))[:, [2, 0]] @ [1, 1j]
    turned = moves[:, None] * np.exp(-1j * np.radians(ellipse.get_angles()))
    radius = np.hypot(turned.real / ellipse.get_widths(), turned.imag / ellipse.get_heights())
    assert np.mean(radius < 0.5) == pytest.approx(0.8, abs=0.03)


def test_latent_scatter_is_the_projection_with_ellipses_only_for_gaps():
    pca = pt.PCA(3).fit(TRUTH)
    for table, n_layers in (TRUTH, 1), (X, 3):
        plain, marked = pt.plots.projection(pca, table), pt.plots.latent_scatter(pca, table)
        assert_allclose(marked.collections[0].get_offsets(), plain.collections[0].get_offsets())
        assert len(marked.collections) == n_layers
    assert plain.get_ylabel() == f"PC2 ({pca.explained_variance_ratio_[1]:.1%})"


def test_a_scree_plot_shows_the_eigenvalues_that_ppca_dropped(model):
    def drawn(*arguments):
        return np.concatenate([ln.get_ydata() for ln in pt.plots.spectrum(*arguments).lines[:2]])

    eigenvalues = np.linalg.eigvalsh(np.cov(TRUTH.T, bias=True))[::-1]
    assert_allclose(drawn(pt.PPCA(3).fit(TRUTH)), eigenvalues)
    assert_allclose(drawn(model, X), eigenvalues, rtol=0.25)


def test_names_sit_by_their_rows_and_never_overlap():
    pca, frame = pt.PCA(2).fit(TRUTH), pd.DataFrame(TRUTH).rename(index="$row {}".format)
    ax = pt.plots.projection(pca, frame, names=True)
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent().padded(-1) for text in ax.texts]
    assert 30 < len(boxes) < 200
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    rows = [int(text.get_text().split()[1]) for text in ax.texts]
    assert_allclose([text.xy for text in ax.texts], pca.transform(TRUTH)[rows])
    with pytest.raises(ValueError, match="200 rows"):
        pt.plots.projection(pca, frame, names=["one"])


def test_a_biplots_row_names_keep_clear_of_its_arrows_and_their_names():
    rng = np.random.default_rng(0)
    ratings = rng.normal(size=(43, 1)) + 0.3 * rng.normal(size=(43, 12))
    frame = pd.DataFrame(ratings).add_prefix("TRAIT ").rename(index="Judge no. {}".format)
    ax = pt.plots.biplot(pt.PCA(2, scale=True).fit(frame), frame, names=True)
    ax.figure.canvas.draw()
    boxes = {text.get_text(): text.get_window_extent().padded(-1) for text in ax.texts}
    assert all(box.count_overlaps(list(boxes.values())) == 1 for box in boxes.values())
    tips = np.column_stack([ax.collections[-1].U, ax.collections[-1].V])
    shafts = ax.transData.transform(np.linspace(0, tips, 200).reshape(-1, 2))
    rows = [box for name, box in boxes.items() if name.startswith("Judge")]
    assert len(rows) > 8
    assert not any(box.count_contains(shafts) for box in rows)


def test_arrows_and_bars_are_the_summarys_numbers():
    def tips(ax):
        return np.column_stack([ax.collections[-1].U, ax.collections[-1].V])

    pca, extra = pt.PCA(3, scale=True).fit(TRUTH[:, :10]), pd.DataFrame(TRUTH[:, 10:])
    correlations = np.corrcoef(TRUTH.T, pca.transform(TRUTH[:, :10]).T)[:12, [14, 12]]
    circle = pt.plots.correlation_circle(pca, TRUTH[:, :10], supplementary=extra, dimensions=(2, 0))
    assert_allclose(tips(circle), correlations)
    ax = pt.plots.biplot(pca, TRUTH[:, :10], dimensions=(2, 0))
    ax.figure.canvas.draw()
    stretch = ax.get_xlim()[1] / ax.child_axes[0].get_xlim()[1]
    assert_allclose(tips(ax) / stretch, correlations[:10])
    bars = [bar.get_width() for bar in pt.plots.contributions(pca, dimension=1).patches]
    assert_allclose(bars, np.sort(pca.summary().contributions["PC2"])[::-1])
    with pytest.raises(ValueError, match="two components"):
        pt.plots.biplot(pt.PCA(1).fit(TRUTH), TRUTH)


def test_the_scores_behind_a_size_are_drawn(model):
    fitted, parallel = pt.FactorAnalysis().fit(TRUTH), pt.select_n_components(X, "parallel")
    assert_allclose(pt.plots.selection(fitted).lines[0].get_ydata(), fitted.size_scores_["bic"])
    lines = pt.plots.selection(parallel).lines[:2]
    assert_allclose([line.get_ydata() for line in lines], parallel.eigenvalues.T)
    with pytest.raises(ValueError, match="'auto'"):
        pt.plots.selection(model)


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
