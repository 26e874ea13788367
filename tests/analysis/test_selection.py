import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition._pca import _assess_dimension

import ppca_tfp as pt
from ppca_tfp.plots.dimension import hinton, selection


def rank_four(n_rows=200, n_columns=15, hidden=0.0):
    data = pt.make_low_rank(n_rows, n_columns, 4, random_state=0).data
    return pt.hide_at_random(data, hidden, 0)


def test_minka_scores_are_those_of_scikit_learn(rng):
    data = rng.normal(size=(500, 8)) * np.geomspace(8, 0.5, 8)
    eigenvalues = np.linalg.eigvalsh(np.cov(data.T, bias=True))[::-1]
    wanted = [_assess_dimension(eigenvalues, rank, 500) for rank in range(1, 8)]
    assert_allclose(pt.select_n_components(data, "minka").scores.loc[1:], wanted, rtol=1e-10)


@pytest.mark.parametrize("hidden", [0, 0.2])
def test_bic_is_the_penalised_likelihood_of_the_fitted_model(hidden):
    data = rank_four(hidden=hidden)
    n_parameters = 15 * 4 - 6 + 15 + 1
    wanted = pt.PPCA(4, scale=True).fit(data).score(data) * 200 - n_parameters / 2 * np.log(200)
    got = pt.select_n_components(data, "bic", scale=True, random_state=0).scores[4]
    assert got == pytest.approx(wanted, abs=0.1)


@pytest.mark.parametrize(
    ("criterion", "shape", "hidden"),
    [
        ("minka", (200, 15), 0),
        ("bic", (200, 15), 0),
        ("bic", (200, 15), 0.3),
        ("cv", (200, 15), 0),
        ("cv", (200, 15), 0.3),
        ("cv", (600, 60), 0.8),
        ("cv", (30, 200), 0),
    ],
)
def test_the_true_dimension_is_chosen(criterion, shape, hidden):
    result = pt.select_n_components(rank_four(*shape, hidden), criterion, random_state=0)
    assert result.n_components == 4


@pytest.mark.parametrize("criterion", ["minka", "bic", "cv"])
def test_noise_has_no_dimensions(criterion, rng):
    tables = rng.normal(size=(10, 300, 10))
    found = [pt.select_n_components(data, criterion, random_state=0) for data in tables]
    assert [result.n_components for result in found].count(0) >= 8


@pytest.mark.parametrize("criterion", ["minka", "bic", "cv"])
@pytest.mark.parametrize(
    "data", [np.vstack([np.eye(4), -np.eye(4)]), np.ones((6, 3)), np.eye(2), np.eye(3, 50)]
)
def test_tied_eigenvalues_give_finite_scores(criterion, data):
    assert np.isfinite(pt.select_n_components(data, criterion, random_state=0).scores).all()


@pytest.mark.parametrize(("hidden", "criterion"), [(0, "minka"), (0.2, "cv")])
def test_the_default_is_what_ppca_chooses(hidden, criterion, rng):
    data = pt.hide_at_random(rng.normal(size=(80, 12)) / np.arange(1, 13), hidden, 0)
    result = pt.select_n_components(data, random_state=3)
    assert result.criterion == criterion
    assert result.n_components == pt.PPCA(random_state=3).fit(data).n_components_


def test_max_components_bounds_the_search():
    assert pt.select_n_components(rank_four(), max_components=2).scores.index.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"criterion": "minka"}, "without gaps"),
        ({"criterion": "aic"}, "criterion must be"),
        ({"max_components": 15}, "from 1 to 14"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        pt.select_n_components(rank_four(hidden=0.1), **arguments)


def test_the_plot_marks_the_choice():
    result = pt.select_n_components(rank_four())
    curve, mark = selection(result).lines
    assert_allclose(curve.get_ydata(), result.scores)
    assert mark.get_xydata().tolist() == [[4, result.scores[4]]]


def test_hinton_squares_show_the_size_and_sign_of_each_loading():
    model = pt.PPCA.from_parameters(np.zeros(3), [[4, 0.5], [-1, 2], [0.1, -3]], 1.0)
    ax = hinton(model, n_components=5)
    (squares,) = ax.collections
    boxes = [path.get_extents() for path in squares.get_paths()]
    areas = np.array([box.width * box.height for box in boxes])
    signs = 2 * squares.get_facecolor()[:, 0] - 1
    assert_allclose(4 * signs * areas / areas.max(), model.loadings_.ravel())
    assert ax.get_xlim() == (0.5, 5.5)


def test_hinton_takes_awkward_names_and_a_model_with_no_components():
    frame = pd.DataFrame(np.vstack([np.eye(3), -np.eye(3)] * 9), columns=["$a_$", "b", "c"])
    ax = hinton(pt.BayesianPCA().fit(frame))
    ax.figure.canvas.draw()
    assert not ax.collections[0].get_paths()


@pytest.mark.parametrize("hidden", [0, 0.1])
def test_unequal_noise_on_a_long_table_is_not_counted_as_dimensions(hidden, rng):
    noise = rng.normal(size=(3000, 20)) * np.linspace(0.75, 1.25, 20)
    data = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 20)) + noise
    data = pt.hide_at_random(data, hidden, 0)
    result = pt.select_n_components(data, random_state=0)
    assert result.n_components in (3, 4)
    assert pt.select_n_components(data, result.criterion, random_state=0).n_components > 8


@pytest.mark.parametrize("signal", [[9] * 14, [9, 9, 0.4, 0.4, 0.4], [9] * 8 + [0.4]])
def test_many_strong_axes_or_a_few_weak_ones_are_no_scree(signal, rng):
    loadings = np.linalg.qr(rng.normal(size=(20, len(signal))))[0] * np.sqrt(signal)
    data = rng.normal(size=(5000, len(signal))) @ loadings.T + rng.normal(size=(5000, 20))
    assert pt.select_n_components(data).n_components == len(signal)


@pytest.mark.parametrize("scale", [False, True])
def test_a_personality_questionnaire_has_a_handful_of_dimensions(scale, real_data):
    items = pd.read_csv(real_data("bfi.csv")).iloc[:, :25]
    for table in items, items.dropna():
        assert 5 <= pt.select_n_components(table, scale=scale, random_state=0).n_components <= 8


@pytest.mark.parametrize(
    ("n_columns", "rank", "signal"), [(20, 16, 3), (12, 8, 0.7), (20, 10, 0.7)]
)
def test_a_plateau_that_ends_in_a_step_is_no_scree(n_columns, rank, signal, rng):
    lengths = np.sqrt([9, 5, *[signal] * (rank - 2)])
    loadings = np.linalg.qr(rng.normal(size=(n_columns, rank)))[0] * lengths
    data = rng.normal(size=(5000, rank)) @ loadings.T + rng.normal(size=(5000, n_columns))
    assert pt.select_n_components(data).n_components == rank
