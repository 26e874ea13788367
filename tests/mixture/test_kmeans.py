import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, datasets
from sklearn.metrics import adjusted_rand_score

import ppca_tfp as pt
from tests.mixture.simulated import table


@pytest.mark.parametrize("n_empty_rows", [0, 1])
def test_lloyds_steps_give_scikit_learns_centres(n_empty_rows):
    data = table(separation=1)
    theirs = cluster.KMeans(4, init=data[:4], tol=0).fit(data)
    rows = np.vstack([data, np.full((n_empty_rows, 6), np.nan)])
    ours = pt.KMeans(init=data[:4], tol=0).fit(rows)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    assert_allclose(ours.transform(data), theirs.transform(data), atol=1e-6)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)


def test_with_gaps_each_centre_is_the_mean_of_its_observed_cells():
    data = table(hidden=0.3)
    model = pt.KMeans(3, tol=0, random_state=0).fit(data)
    squares = np.nansum(np.square(data[:, None] - model.cluster_centers_), axis=2)
    assert_array_equal([model.labels_, model.predict(data)], [squares.argmin(axis=1)] * 2)
    assert model.inertia_ == pytest.approx(squares.min(axis=1).sum())
    assert_allclose(model.means_, [np.nanmean(data[model.labels_ == k], axis=0) for k in range(3)])


@pytest.mark.parametrize("hidden", [0, 0.2])
def test_auto_counts_round_and_elongated_clusters(hidden, rng):
    data, labels = datasets.make_blobs(600, 10, centers=7, random_state=0)
    found = pt.KMeans(random_state=0).fit_predict(pt.hide_at_random(data, hidden, random_state=0))
    assert adjusted_rand_score(found, labels) > 0.99
    assert pt.KMeans(random_state=0).fit(table(hidden=hidden, separation=6)).n_clusters_ == 3
    assert pt.KMeans(random_state=0).fit(rng.normal(size=(200, 3))).n_clusters_ == 1


@pytest.mark.parametrize("hidden", [0, 0.1])
def test_groups_far_apart_do_not_end_the_fit_early(hidden, rng):
    data = rng.normal(size=(3000, 4)) + 1000 * rng.integers(2, size=(3000, 1))
    data = pt.hide_at_random(data, hidden, random_state=0)
    model = pt.KMeans(12, random_state=0).fit(data)
    settled = pt.KMeans(init=model.cluster_centers_, tol=0).fit(data)
    assert model.inertia_ < 1.005 * settled.inertia_


@pytest.mark.parametrize("hidden", [0, 0.2])
def test_a_given_centre_that_wins_no_row_is_put_to_use(hidden):
    centres = np.vstack([table()[:2], np.full(6, 1000)])
    assert np.bincount(pt.KMeans(init=centres).fit_predict(table(hidden=hidden))).size == 3


@pytest.mark.parametrize("seed", range(3))
def test_a_few_far_rows_that_a_sample_would_miss_get_their_own_centre(seed, rng):
    data = np.vstack([rng.normal(size=(10_000, 4)), rng.normal(300, 1, (2, 4))])
    assert np.bincount(pt.KMeans(3, random_state=seed).fit_predict(data))[-1] == 2


@pytest.mark.parametrize(("offset", "scale"), [(0, False), (1e9, False), (1e9, True)])
@pytest.mark.parametrize("last_cell", [1, np.nan])
def test_rows_are_measured_wherever_they_lie_and_however_late_a_gap(offset, scale, last_cell):
    data = table(separation=1) * [1, 1, 1, 1, 1, 5] + offset
    model = pt.KMeans(3, scale=scale, random_state=0).fit(data)
    data[-1, -1] *= last_cell
    squares = 6 * np.nanmean(np.square((data[:, None] - model.means_) / model.scale_), axis=2)
    assert_array_equal(model.predict(data), squares.argmin(axis=1))
    assert_allclose(model.transform(data), np.sqrt(squares), rtol=1e-6)


def test_an_empty_row_is_labelled_as_it_is_predicted():
    data = np.vstack([table(), np.full(6, np.nan)])
    assert {pt.KMeans(3, random_state=seed).fit_predict(data)[-1] for seed in range(6)} == {0}


def test_tied_values_do_not_each_earn_a_cluster(rng):
    answers = rng.random((400, 12)) < np.repeat([0.1, 0.9], 200)[:, None]
    assert pt.KMeans(random_state=0).fit(answers).n_clusters_ == 2


def test_given_centres_measure_rows_with_gaps_on_the_whole_rows_scale():
    model = pt.KMeans.from_parameters([[0, 0, 0, 0], [3, 3, 3, 3]])
    assert_allclose(model.transform([[1, 1, 1, 1], [1, np.nan, np.nan, np.nan]]), [[2, 4], [2, 4]])


def test_centres_given_far_from_the_rows_do_not_end_the_fit_early(rng):
    data = rng.normal(size=(4000, 2)) + np.tile([[0, 1000], [2, 1000]], (2000, 1))
    ours = pt.KMeans(init=[[-3, 0], [-1, 0]], random_state=0).fit(data)
    assert ours.inertia_ == pytest.approx(cluster.KMeans(2, n_init=3).fit(data).inertia_, rel=1e-3)


def test_a_given_centre_that_loses_its_rows_to_a_moved_one_is_moved_too():
    model = pt.KMeans(init=table()[:4], random_state=0).fit(table() + 1000)
    assert np.bincount(model.labels_, minlength=4).min() > 0


@pytest.mark.parametrize("hidden", [0, 0.1])
def test_the_inertia_of_remote_groups_keeps_its_digits(hidden, rng):
    data = rng.normal(size=(300, 6)) + 1e8 * (np.arange(300) % 2)[:, None]
    data = pt.hide_at_random(data, hidden, random_state=0)
    model = pt.KMeans(2, random_state=0).fit(data)
    squares = np.nansum(np.square(data - model.cluster_centers_[model.labels_]))
    assert model.inertia_ == pytest.approx(squares, rel=1e-6)


@pytest.mark.parametrize("seed", [7, 35])
def test_a_fit_with_nothing_left_to_gain_ends(seed):
    rows = np.eye(3)[np.random.default_rng(seed).integers(3, size=60)] * [0.1, 7, 300]
    model = pt.KMeans(5, random_state=0).fit(pt.hide_at_random(rows, 0.3, seed))
    assert model.inertia_ == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("n_clusters", [3, "auto"])
def test_weighted_rows_each_keep_one_label(n_clusters, rng):
    data, weights = table(hidden=0.2), rng.integers(4, size=400)
    weighted = pt.KMeans(n_clusters, random_state=0).fit(data, sample_weight=weights)
    repeated = pt.KMeans(n_clusters, random_state=0).fit(data.repeat(weights, axis=0))
    assert_array_equal(weighted.labels_.repeat(weights), repeated.labels_)
    assert_array_equal(weighted.labels_, repeated.predict(data))
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)
