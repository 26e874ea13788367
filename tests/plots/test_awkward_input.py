import inspect

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.exceptions import NotFittedError

import ppca_tfp as pt
from ppca_tfp.plots.canvas import scatter
from ppca_tfp.plots.colours import GREY, colouring_of

NAMES = [f"How much, in $\\oops$, does your household spend\nmonthly on {x}" * 2 for x in "abcd"]
TRUTH = pd.DataFrame(pt.make_low_rank(120, 4, 2, random_state=0).data, columns=NAMES)
X = pt.hide_at_random(TRUTH, 0.1, random_state=0)
LABELS = pd.Series(NAMES * 30, name=NAMES[0])
OF_A_MODEL = [
    name
    for name in pt.plots.__all__
    if next(iter(inspect.signature(getattr(pt.plots, name)).parameters)).startswith("model")
    and name not in ("projection", "bic_curve")
]


@pytest.fixture(scope="module")
def model():
    return pt.PPCA(2, random_state=0).fit(X)


@pytest.mark.filterwarnings("error:constrained_layout")
@pytest.mark.parametrize(
    "draw",
    [
        lambda model: pt.plots.hinton(model),
        lambda model: pt.plots.factor_loadings(model),
        lambda model: pt.plots.signals(X),
        lambda model: pt.plots.latent_scatter(model, X, LABELS),
        lambda model: pt.plots.scatter_matrix(X, LABELS),
        lambda model: pt.plots.cluster_scatter(pt.KMeans(2, random_state=0).fit(X), X),
    ],
)
def test_long_names_stay_inside_the_figure_and_leave_room_for_the_plot(draw, model):
    ax = draw(model)
    ax.figure.canvas.draw()
    page = ax.figure.bbox.padded(4)
    assert all(page.contains(*corner) for corner in ax.get_tightbbox().corners())
    assert ax.bbox.width > 0.15 * page.width


def test_long_names_that_differ_only_at_the_end_stay_different(model):
    assert len({label.get_text() for label in pt.plots.hinton(model).get_yticklabels()}) == 4


@pytest.mark.parametrize("name", OF_A_MODEL)
def test_an_unfitted_or_wrong_model_is_refused_before_a_figure_is_opened(name):
    draw = getattr(pt.plots, name)
    values = {"X": X, "truth": TRUTH, "column": 0, "shape": (2, 2)}
    given = {key: values[key] for key in inspect.signature(draw).parameters if key in values}
    with pytest.raises(NotFittedError):
        draw(pt.PPCA(), **given)
    with pytest.raises(TypeError, match=r"This plot needs .*; got KernelPCA"):
        draw(pt.KernelPCA(2).fit(TRUTH[:20]), **given)
    assert not plt.get_fignums()


def test_one_component_is_drawn_against_the_row_with_its_interval():
    fitted = pt.PPCA(1, random_state=0).fit(X)
    # Given parameters are not calibrated, so the gaps have just the density's own spread.
    model = pt.PPCA.from_parameters(fitted.mean_, fitted.loadings_, fitted.noise_variance_)
    mean, covariance = model.posterior(X)
    places = pt.plots.projection(model, X).collections[0].get_offsets()
    assert_allclose(places[np.argsort(places[:, 1]), 0], mean[:, 0])
    # What the gaps add to a row's posterior variance is the variance of its complete place.
    added = covariance[:, 0, 0] - model.posterior(TRUTH[:1]).covariance[0, 0, 0]
    for (low, row), (high, _) in pt.plots.latent_scatter(model, X).collections[1].get_segments():
        ends = stats.norm.interval(0.9, mean[int(row), 0], added[int(row)] ** 0.5)
        assert_allclose([low, high], ends, atol=0.06 * (high - low))


def test_a_crowd_is_thinned_but_keeps_its_odd_rows(rng):
    points = rng.normal(size=(200_000, 2))
    points[:20] = np.column_stack([np.arange(20) + 10, np.full(20, 9)])
    ax = plt.gca()
    assert scatter(ax, points).shape == (200_000, 4)
    drawn = ax.collections[0].get_offsets()
    assert 50_000 <= len(drawn) < 60_000
    assert (drawn[:, 1] == 9).sum() == 20


def test_labels_of_any_kind_get_colours_that_mean_one_thing():
    def names(cells):
        return [entry.name for entry in colouring_of(pd.Series(cells)).entries]

    many = colouring_of(pd.Series([*map(str, range(30)), "29", "29"])).entries
    assert len({entry.colour for entry in many}) == len(many) == 21
    assert many[-1] == ("10 other classes", GREY, 10)
    assert ("29", 3) in [(entry.name, entry.n_rows) for entry in many]
    assert names([1, "a", [2], None]) == ["1", "[2]", "a", "no value"]
    assert names([1.0, 2.0, np.nan]) == ["1", "2", "no value"]
    assert names([np.nan] * 2) == ["no value"]
    assert colouring_of(pd.Series([*np.linspace(0, 1, 500), 1e9, np.inf])).span[1] <= 1


def test_a_trace_names_each_objective_and_every_model(model):
    ax = pt.plots.trace({"_em": model, "vb": pt.BayesianPCA().fit(X)})
    assert ax.get_ylabel() == "log-likelihood or ELBO\n(nats per observed cell)"
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_em", "vb"]
    assert "distance" in pt.plots.trace(pt.SOM((3, 3)).fit(X)).get_ylabel()


def test_imputations_are_matched_to_the_truth_by_name_and_judged_in_each_columns_units():
    units = [1e6, 1, 1, 1]
    gappy, truth = (table.mul(units).assign(note="text") for table in (X, TRUTH))
    imputer = pt.Imputer(random_state=0).fit(gappy)
    errors = (imputer.impute(gappy)[NAMES] / units - TRUTH) / TRUTH.std(ddof=0)
    error = np.sqrt(np.mean(errors.to_numpy()[X.isna()] ** 2))
    ax = pt.plots.imputed_against_true(imputer, gappy, truth.iloc[::-1, ::-1])
    assert f"RMSE {error:.3g};" in ax.get_title()


def test_long_names_that_differ_in_the_middle_can_be_told_apart():
    topics = ["the price", "the power", "its colour", "its comfort"]
    names = [f"How satisfied are you, in general, with {x} of your car overall?" for x in topics]
    table = X.set_axis(names, axis=1)
    pca = pt.PCA(2).fit(table)
    for texts in (
        pt.plots.factor_loadings(pca).get_yticklabels(),
        pt.plots.gap_pattern(table).get_yticklabels(),
        pt.plots.correlation_circle(pca).texts,
        pt.plots.projection(pca, table, names * 30).get_legend().texts,
    ):
        shown = " ".join(text.get_text() for text in texts)
        assert all(topic.split()[1] in shown for topic in topics)


@pytest.mark.parametrize("name", ["projection", "latent_scatter", "biplot"])
def test_labels_in_another_order_than_the_rows_are_refused(name, model):
    for option in "labels", "names":
        with pytest.raises(ValueError, match=f"{option} has the index of X in another order"):
            getattr(pt.plots, name)(model, X, **{option: LABELS.sort_values()})


def test_an_empty_row_neither_tints_the_plot_nor_displaces_other_ellipses(model):
    table = X.copy()
    table.iloc[7] = np.nan
    ellipses = pt.plots.latent_scatter(model, table).collections[1]
    assert len(ellipses.get_widths()) > 5
    assert ellipses.get_facecolors()[ellipses.get_widths().argmax(), 3] == 0


def test_every_arrow_of_a_bundle_is_named(rng):
    table = rng.normal(size=(200, 2)).repeat([12, 1], axis=1) + 0.7 * rng.normal(size=(200, 13))
    table = pd.DataFrame(table).add_prefix("question ")
    assert len(pt.plots.correlation_circle(pt.PCA(2).fit(table)).texts) == 13


def test_selection_shows_every_size_tried_or_says_why_there_is_none():
    mixture = pt.MixturePPCA(random_state=0).fit(TRUTH)
    drawn = np.concatenate([line.get_ydata() for line in pt.plots.selection(mixture).lines])
    assert set(drawn) == set(mixture.size_scores_["bic"])
    with pytest.raises(ValueError, match="switches components off"):
        pt.plots.selection(pt.BayesianPCA().fit(TRUTH))
