import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import ppca_tfp as pt
from ppca_tfp.gaussian.table import Table
from ppca_tfp.mixture import selection
from ppca_tfp.mixture.low_rank import LowRank
from ppca_tfp.mixture.selection import log_likelihood, plain_groups, removal_losses, select_clusters
from ppca_tfp.mixture.small_clusters import with_small_clusters
from tests.mixture.simulated import groups, table, truth


@pytest.mark.parametrize(
    ("sizes", "n_columns", "n_shared", "hidden", "arguments"),
    [
        ([20] * 4, 600, 0, 0, {}),
        ([20] * 4, 600, 2, 0.2, {}),
        ([130] * 3, 200, 0, 0, {"n_components": 3}),
        ([25] * 8, 300, 2, 0, {"n_clusters": 8}),
        ([100, 40, 20], 300, 4, 0, {"n_clusters": 3, "n_components": 4}),
    ],
)
def test_the_groups_of_a_wide_table_are_found(sizes, n_columns, n_shared, hidden, arguments, rng):
    data, labels = groups(sizes, n_columns, n_shared, rng)
    data = pt.hide_at_random(data, hidden, random_state=0)
    model = pt.MixturePPCA(random_state=0, **arguments).fit(data)
    assert model.n_clusters_ == len(sizes)
    assert adjusted_rand_score(labels, model.predict(data)) == 1


def test_groups_along_one_line_are_separate(rng):
    labels = np.repeat(np.arange(5), 40)
    data = groups([200], 200, 2, rng)[0] + np.outer(labels, rng.normal(size=200))
    assert plain_groups(Table(data), 64, rng).sizes.tolist() == [40] * 5


@pytest.mark.parametrize("kind", ["uniform", "skewed", "triplicates", "two instruments", "binary"])
def test_one_group_is_not_cut(kind, rng):
    for _ in range(5):
        draw = {"uniform": rng.uniform, "skewed": rng.lognormal}.get(kind, rng.normal)
        latent = draw(size=(90, 5))
        if kind == "triplicates":
            latent = latent[np.arange(90) // 3]
        data = latent @ rng.normal(size=(5, 60)) + rng.normal(0, 0.05, (90, 60))
        if kind == "two instruments":
            data[:45, :45] = np.nan
        if kind == "binary":
            data = np.sign(data)
        assert plain_groups(Table(data), 64, rng) is None


def test_rounded_rows_of_groups_that_take_turns_are_sampled_from_all(rng):
    labels = np.arange(3 * (2**18 // 100 - 1) + 1) % 3
    data = (8 * labels[:, None] + rng.normal(size=(len(labels), 100))).round(1)
    assert pt.KMeans(random_state=0).fit(data).n_clusters_ == 3


def test_a_small_group_in_a_long_table_keeps_all_its_rows(rng):
    sizes = [20_000, 2000, 200, 40]
    centres = np.eye(4, 10) * np.array([[8], [8], [40], [80]])
    data = centres.repeat(sizes, axis=0) + rng.normal(size=(sum(sizes), 10))
    found = [pt.GaussianMixture(4, random_state=seed).fit_predict(data) for seed in range(8)]
    # The starts' sample holds four of its rows on average, and now and then too few.
    assert sum(np.bincount(labels).tolist() == sizes for labels in found) >= 7


def test_the_cluster_to_drop_is_not_a_small_far_one(rng):
    centres = np.array([[0, 0], [6, 0], [1000, 1000]]).repeat([15_000, 15_000, 12], axis=0)
    data = centres + rng.normal(size=centres.shape)
    found = [pt.GaussianMixture(random_state=seed).fit(data).n_clusters_ for seed in range(6)]
    assert found == [3] * 6


def test_a_long_table_is_searched_on_a_sample_yet_keeps_a_cluster_too_small_for_it(rng):
    sizes = [30_000, 14_000, 12]
    data = (np.eye(3, 24) * [[4], [4], [30]]).repeat(sizes, axis=0) + rng.normal(size=(44_012, 24))
    model = pt.GaussianMixture(covariance_type="spherical", random_state=0).fit(data)
    assert_allclose(model.weights_ * len(data), sizes, rtol=0.01)
    assert min(model.bic_scores_, key=model.bic_scores_.get) == 3
    assert model.bic_scores_[3] == pytest.approx(model.bic(data), rel=0.01)


@pytest.mark.parametrize("sizes", [[], [40, 25]])
def test_the_worst_rows_give_only_the_clusters_that_are_there(sizes, rng):
    far = [rng.normal(rng.normal(0, 15, 6), 0.5, (size, 6)) for size in sizes]
    data = pt.hide_at_random(np.vstack([table(20_000), *far]), 0.1, random_state=0)
    rows = Table(data)
    known = truth().density_.shifted(-rows.mean)
    found = list(with_small_clusters(rows, known, LowRank(2, is_isotropic=True), rng))
    assert len(found) == len(sizes)
    for density, fall in found[-1:]:
        assert_allclose(np.sort(density.weights[3:])[::-1] * len(data), sizes, atol=1)
        assert fall > 0


def test_the_loss_from_dropping_a_cluster_is_that_of_the_smaller_mixture():
    rows = Table(table(hidden=0.2, separation=10))
    known = truth(separation=10).density_.shifted(-rows.mean)
    smaller = [select_clusters(known, np.delete(np.arange(3), k)) for k in range(3)]
    losses = [log_likelihood(known, rows) - log_likelihood(rest, rows) for rest in smaller]
    assert_allclose(removal_losses(known, rows), losses)


def test_a_search_that_reaches_the_limit_stays_on_its_first_sample(rng, monkeypatch):
    monkeypatch.setattr(selection, "MOST_TRIED", 6)
    monkeypatch.setattr(selection, "_FEWEST_SEARCHED_ROWS", 400)
    lengths, fit = [], selection.fit_mixture
    monkeypatch.setattr(
        selection,
        "fit_mixture",
        lambda rows, *rest: lengths.append(rows.n_rows) or fit(rows, *rest),
    )
    along = rng.uniform(0, 12, 6400)
    helix = np.c_[np.cos(along), np.sin(along), along] + rng.normal(0, 0.02, (6400, 3))
    model = pt.MixturePPCA(n_components=1, random_state=0)
    assert model.fit(pt.hide_at_random(helix, 0.1, random_state=0)).n_clusters_ == 6
    assert set(lengths) == {400}
