import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.cluster import hierarchy
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.datasets import load_wine
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin

import ppca_tfp as pt
from ppca_tfp.gaussian.table import Table
from ppca_tfp.topographic import negentropy_merging
from ppca_tfp.topographic.negentropy_merging import Cluster, merge_cost, negentropy
from ppca_tfp.topographic.negentropy_pieces import neighbouring_pairs
from tests.topographic.groups import censored_catalogue, round_groups, separated_groups


def test_negentropy_is_near_the_true_value_for_a_mild_mixture():
    x = np.linspace(-9, 9, 4001)
    gaussian = stats.norm.pdf(x)
    assert negentropy(3 * x + 7, gaussian / gaussian.sum()) == pytest.approx(0, abs=1e-12)
    mixture = 0.6 * stats.norm.pdf(x, -0.8) + 0.4 * stats.norm.pdf(x, 1.2)
    variance = 1 + 0.6 * 0.8**2 + 0.4 * 1.2**2
    true = np.log(2 * np.pi * np.e * variance) / 2 + np.trapezoid(mixture * np.log(mixture), x)
    assert negentropy(x, mixture / mixture.sum()) == pytest.approx(true, rel=0.2)


def test_the_fisher_direction_parts_parallel_cigars(rng):
    first, second = rng.normal(0, [10, 0.3], (2, 3000, 2))
    pair = Cluster.of(first, rng), Cluster.of(second + np.array([8, 3]), rng)
    assert merge_cost(*pair, np.eye(2)) > 0.2
    union, rows = pair[0] | pair[1], np.vstack([first, second + np.array([8, 3])])
    assert_allclose(union.scatter / 6000, np.cov(rows.T, bias=True))


@pytest.mark.parametrize("n_groups", range(2, 9))
@pytest.mark.parametrize("n_columns", [2, 6])
def test_separated_groups_are_recovered(n_groups, n_columns):
    data, truth = separated_groups(n_groups, n_columns, seed=100 + n_groups, n_rows=1200)
    model = pt.NegentropyClustering(random_state=0).fit(data)
    assert model.n_clusters_ == n_groups
    assert adjusted_rand_score(truth, model.labels_) > 0.95


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "hidden"),
    [(40, 10, 0), (500, 1, 0), (3000, 2, 0), (300, 50, 0), (1000, 6, 0.3)],
)
def test_one_gaussian_is_left_whole(n_rows, n_columns, hidden):
    data = pt.hide_at_random(separated_groups(1, n_columns, 5, n_rows)[0], hidden, random_state=0)
    assert pt.NegentropyClustering(random_state=0).fit(data).n_clusters_ == 1


@pytest.mark.parametrize(
    "base", [None, pt.GTM((12, 12)), pt.SphericalPPS(120), KMeans(40), AgglomerativeClustering(40)]
)
def test_any_over_clustering_will_do(base):
    data, truth = separated_groups(4, 8, seed=7, n_rows=1200)
    if not isinstance(base, KMeans | AgglomerativeClustering):
        data = pt.hide_at_random(data, 0.15, random_state=0)
    model = pt.NegentropyClustering(base, random_state=0).fit(data[:800])
    assert adjusted_rand_score(truth, np.append(model.labels_, model.predict(data[800:]))) > 0.95
    assert not hasattr(base, "n_features_in_")


def test_cuts_agree_with_scipy_and_a_frozen_base_is_not_refitted(tmp_path):
    data, _ = separated_groups(3, 3, seed=1, n_rows=500)
    som = pt.SOM(random_state=0).fit(data[:200])
    prototypes = som.prototypes_.copy()
    model = pt.NegentropyClustering(FrozenEstimator(som), random_state=0).fit(data)
    assert_array_equal(model.base_.prototypes_, prototypes)
    assert hierarchy.is_valid_linkage(model.linkage_)
    assert hierarchy.is_monotonic(model.linkage_)
    leaves = np.searchsorted(model.leaves_, som.predict(data))
    for threshold in 0.005, 0.02, model.threshold_, 5:
        wanted = hierarchy.fcluster(model.linkage_, threshold, "distance")[leaves]
        assert adjusted_rand_score(wanted, model.cut(threshold)) == 1
    assert_array_equal(model.cut(model.threshold_), model.labels_)
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()
    model.save(tmp_path / "model.ppca")
    assert_array_equal(pt.load(tmp_path / "model.ppca").predict(data), model.labels_)
    for count in 1, 2, 7:
        assert len(set(model.set_params(n_clusters=count).fit_predict(data))) == count


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("sizes", "n_columns"),
    [
        ([25, 25], 10),
        ([25, 25], 40),
        ([100, 100], 100),
        ([30, 30], 500),
        ([33, 33, 34], 20),
        ([100], 40),
        ([60], 300),
    ],
)
def test_short_and_wide_tables(sizes, n_columns, seed):
    data, truth = round_groups(sizes, n_columns, 20, seed)
    labels = pt.NegentropyClustering(random_state=seed).fit_predict(data)
    assert adjusted_rand_score(truth, labels) == 1


def test_one_row_of_a_gaussian_is_cheap_to_merge_and_a_far_one_is_not(rng):
    rows = rng.normal(size=(41, 30))
    rest, guard = Cluster.of(rows[1:], rng), 150 * np.eye(30)
    assert merge_cost(Cluster.of(rows[:1], rng), rest, guard) < 0.02
    assert merge_cost(Cluster.of(rows[:1] + 10, rng), rest, guard) > 0.1


@pytest.mark.parametrize("seed", range(3))
def test_rows_that_lack_most_bands_form_no_cluster_of_their_own(seed):
    data, truth = censored_catalogue(seed)
    model = pt.NegentropyClustering(random_state=seed).fit(data)
    gaps = np.isnan(data).mean(axis=1)
    assert (np.bincount(model.labels_, gaps) / np.bincount(model.labels_)).max() < 0.3
    assert adjusted_rand_score(truth[gaps < 0.3], model.labels_[gaps < 0.3]) > 0.95
    assert hierarchy.is_valid_linkage(model.linkage_)
    assert model.linkage_[-1, 3] == len(model.leaves_)


@pytest.mark.parametrize("seed", range(3))
def test_a_group_that_lacks_whole_columns_is_kept_and_not_split(seed):
    data, truth = round_groups([600, 600, 150], 8, 14, seed)
    data[truth == 2, :3] = np.nan
    model = pt.NegentropyClustering(random_state=seed).fit(data)
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(truth, model.labels_) > 0.95


def test_costs_carried_over_give_the_tree_of_costs_measured_afresh(monkeypatch):
    data, _ = separated_groups(4, 3, seed=3)
    quick = pt.NegentropyClustering(random_state=0).fit(data)
    monkeypatch.setattr(negentropy_merging, "_TRUSTED_GROWTH", 1)
    exact = pt.NegentropyClustering(random_state=0).fit(data)
    assert_array_equal(quick.labels_, exact.labels_)
    assert_allclose(quick.linkage_[-3:, 2], exact.linkage_[-3:, 2], rtol=0.02)


def test_identical_rows_are_one_cluster():
    assert pt.NegentropyClustering().fit(np.ones((20, 3))).n_clusters_ == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"threshold": 0.1, "n_clusters": 2}, "not both"),
        ({"threshold": -1}, "threshold"),
        ({"base": "som"}, "a map or a clusterer"),
        ({"base": pt.PCA(2)}, "no label for each row"),
    ],
)
def test_bad_arguments_are_named(rng, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pt.NegentropyClustering(**arguments).fit(rng.normal(size=(30, 3)))


def test_the_pairs_to_compare_do_not_grow_with_the_rows(rng):
    data = rng.normal(size=(20_000, 20))
    pieces = pairwise_distances_argmin(data, data[:100])
    table = Table(data)
    pairs = neighbouring_pairs(table, pieces, table.working_rows(np.arange(100)))
    assert len(pairs) < 21 * 100
    assert connected_components(coo_array((np.ones(len(pairs)), pairs.T), (100, 100)))[0] == 1


def test_a_few_strays_do_not_use_up_the_clusters():
    wine, cultivars = load_wine(return_X_y=True)
    model = pt.NegentropyClustering(n_clusters=3, scale=True)
    for seed in range(4):
        data = pt.hide_at_random(wine, 0.1, random_state=seed)
        labels = model.set_params(random_state=seed).fit_predict(data)
        assert adjusted_rand_score(cultivars, labels) > 0.65


def test_a_few_far_rows_are_a_cluster_if_the_rest_are_one_group(rng):
    data = rng.normal(size=(608, 10)) + np.repeat([[0], [20]], [600, 8], axis=0)
    labels = pt.NegentropyClustering(n_clusters=2, random_state=0).fit_predict(data)
    assert np.bincount(labels).tolist() == [600, 8]
