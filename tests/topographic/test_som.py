import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import ppca_tfp as pt
from ppca_tfp.gaussian.table import Table
from ppca_tfp.topographic import lattice, som_fit


def distances_over_observed(rows, prototypes):
    return np.nansum((rows[:, None] - prototypes) ** 2, axis=2)


@pytest.mark.parametrize(("shape", "hexagonal"), [((6,), False), ((3, 4), False), ((4, 3), True)])
@pytest.mark.parametrize("hidden", [0, 0.2])
def test_an_epoch_follows_the_textbook(rng, shape, hexagonal, hidden):
    table = Table(pt.hide_at_random(rng.normal(size=(40, 5)), hidden, random_state=0))
    nodes, rows = lattice.grid_positions(shape, hexagonal), table.working_rows()
    start = rng.normal(size=(len(nodes), 5))
    pull = np.exp(-cdist(nodes, nodes, "sqeuclidean") / (2 * 1.3**2))

    def epoch(train):
        arguments = som_fit.Neighbourhood(nodes), np.array([1.3]), np.random.default_rng(1)
        return train(table, start, *arguments, lambda _: None)

    weights = pull[:, distances_over_observed(rows, start).argmin(axis=1)]
    means = weights @ np.nan_to_num(rows) / (weights @ ~np.isnan(rows))
    assert_allclose(epoch(som_fit.train_batch), means)
    moved = start.copy()
    for row in np.random.default_rng(1).permutation(rows):
        winner = distances_over_observed(row[None], moved).argmin()
        moved += 0.5 * pull[winner, :, None] * np.nan_to_num(row - moved)
    assert_allclose(epoch(som_fit.train_online), moved)


@pytest.mark.parametrize("method", ["batch", "online"])
def test_an_11_by_7_hexagonal_map_keeps_its_rows_and_columns(rng, method):
    data = rng.uniform(0, [7, 10], (1500, 2))
    som = pt.SOM((11, 7), topology="hexagonal", method=method, random_state=0).fit(data)
    nodes = som.nodes_.reshape(11, 7, 2)
    assert_allclose(nodes[:2, :, 0], [np.arange(7), np.arange(7) + 0.5])
    assert_allclose(nodes[:, 0, 1], np.arange(11) * 3**0.5 / 2)
    touching = np.isclose(cdist(som.nodes_, som.nodes_), 1)
    assert touching.sum(axis=1).max() == 6
    wanted = (cdist(som.prototypes_, som.prototypes_) * touching).sum(1) / touching.sum(1)
    assert_allclose(som.u_matrix(), wanted.reshape(11, 7))
    assert (np.diff(som.component_planes()[1], axis=0) > 0).all()
    assert som.hits(data).shape == (11, 7)
    assert som.topographic_error(data) < 0.05
    assert som.quantisation_error(data) < 0.45


def test_answers_come_from_the_nearest_prototypes(rng):
    data = pt.hide_at_random(rng.normal(size=(200, 6)) * [50, 1, 1, 1, 1, 1], 0.15, random_state=0)
    som = pt.SOM((5, 6), scale=True, random_state=0).fit(data)
    distances = distances_over_observed(data / som.scale_, som.prototypes_ / som.scale_)
    best, second = distances.argsort(axis=1)[:, :2].T
    assert_array_equal(som.predict(data), best)
    assert_array_equal(som.inverse_transform(som.transform(data) + 0.2), som.prototypes_[best])
    assert som.hits(data)[2, 4] == np.sum(best == 2 * 6 + 4)
    assert som.quantisation_error(data) == pytest.approx(np.sqrt(distances.min(axis=1)).mean())
    apart = np.maximum(abs(best // 6 - second // 6), abs(best % 6 - second % 6)) > 1
    assert som.topographic_error(data) == apart.mean() > 0
    central = np.linalg.norm((som.prototypes_ - som.prototypes_.mean(0)) / som.scale_, axis=1)
    assert som.predict(np.full((1, 6), np.nan)) == central.argmin()


def test_early_epochs_on_a_sample_lose_little(rng, monkeypatch):
    data = pt.hide_at_random(rng.normal(size=(25_000, 3)) * [4, 2, 1], 0.1, random_state=0)
    staged = pt.SOM((6, 6), random_state=0).fit(data)
    monkeypatch.setattr(som_fit, "_EPOCHS_ON_EVERY_ROW", 30)
    direct = pt.SOM((6, 6), random_state=0).fit(data)
    assert staged.history_[0] != direct.history_[0]
    assert staged.quantisation_error(data) < 1.01 * direct.quantisation_error(data)


def test_a_chain_orders_a_line(rng):
    prototypes = pt.SOM(12, random_state=0).fit(rng.uniform(size=(300, 1))).prototypes_[:, 0]
    assert (np.diff(prototypes) > 0).all()


@pytest.mark.parametrize(
    "arguments",
    [{"grid": (3, 3, 3)}, {"topology": "torus"}, {"method": "x"}, {"radius": 0}, {"n_epochs": 0}],
)
def test_bad_arguments_are_named(rng, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        pt.SOM(**arguments).fit(rng.normal(size=(30, 3)))
