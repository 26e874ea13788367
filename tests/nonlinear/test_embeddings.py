"""Kernel PCA, MDS, Isomap and LLE, against scikit-learn, simulation and known geometry."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr
from sklearn import datasets, decomposition, manifold
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

import ppca_tfp as pt
from benchmarks.harness import peak_bytes
from ppca_tfp.nonlinear import barycentric, kernel_pca, kernels, neighbours, points, spectral

EMBEDDINGS = [pt.KernelPCA, pt.MDS, pt.Isomap, pt.LLE]


def roll(n_rows):
    return datasets.make_swiss_roll(n_rows, noise=0.05, random_state=0)


def assert_equal_up_to_sign(got, wanted, tolerance=1e-6):
    signs = np.sign((got * wanted).sum(axis=0))
    assert_allclose(got * signs, wanted, 0, tolerance * np.abs(wanted).max())


def kernel_pair(kernel):
    arguments = {"kernel": kernel, "gamma": 0.004, "coef0": 0.5}
    return pt.KernelPCA(2, **arguments), decomposition.KernelPCA(2, **arguments)


@pytest.mark.parametrize("n_rows", [90, 600])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *map(kernel_pair, ["rbf", "linear", "poly", "sigmoid", "cosine"]),
        (pt.MDS(), decomposition.PCA(2)),
        (pt.Isomap(), manifold.Isomap(n_neighbors=12)),
        (pt.LLE(), manifold.LocallyLinearEmbedding(n_neighbors=12, eigen_solver="dense")),
    ],
)
def test_training_rows_and_new_rows_match_scikit_learn(ours, theirs, n_rows):
    data = roll(n_rows + 20)[0]
    old, new = data[:n_rows], data[n_rows:]
    got, wanted = (np.vstack([m.fit_transform(old), m.transform(new)]) for m in (ours, theirs))
    assert ours.solver_ == "exact"
    assert_equal_up_to_sign(got, wanted, 1e-5)


def test_distances_and_inner_products_are_the_averages_over_completions():
    data = pt.hide_at_random(pt.make_low_rank(30, 5, 2, random_state=0).data, 0.3, random_state=1)
    density = pt.PPCA(2).fit(data)
    rows = points.expected_points(data, np.zeros(5), np.ones(5), density)
    draws = density.sample_imputations(data, 20_000, random_state=0)
    products = np.einsum("sid,sjd->ij", draws, draws) / len(draws)
    squared = products.diagonal() + products.diagonal()[:, None] - 2 * products
    got = -2 * spectral.similarity_matrix(kernels.closeness, rows)
    assert_allclose(got, squared, rtol=0.04, atol=1e-9)
    got = spectral.similarity_matrix(lambda left, right: left @ right.T, rows)
    assert_allclose(got, products, atol=0.015 * products.max())
    distances, _ = neighbours.Search(rows).nearest_others(4)
    assert_allclose(distances**2, np.sort(squared)[:, 1:5], rtol=0.04)

    found = np.array([[1, 2, 3]])
    offsets = draws[:, 1:4] - draws[:, :1]
    weights = np.linalg.solve(np.einsum("sid,sjd->ij", offsets, offsets), np.ones(3))
    got = barycentric.barycentric_weights(rows[:1], rows, found, 1e-12)
    assert_allclose(got[0], weights / weights.sum(), atol=0.02)


@pytest.mark.filterwarnings("ignore:The neighbour graph")
@pytest.mark.parametrize("model", EMBEDDINGS)
def test_gaps_are_handled_better_than_by_mean_filling(model, real_data):
    data = pd.read_csv(real_data("oil_flow.csv")).to_numpy()[:500, :-1]
    gappy = pt.hide_at_random(data, 0.2, random_state=0)
    filled = np.where(np.isnan(gappy), np.nanmean(gappy, axis=0), gappy)
    ours, plain = (model(random_state=0).fit_transform(table) for table in (gappy, filled))
    assert manifold.trustworthiness(data, ours) > manifold.trustworthiness(data, plain) + 0.01


@pytest.mark.parametrize("model", EMBEDDINGS)
def test_a_complete_fit_places_rows_with_gaps(model, tmp_path):
    data = 50 + pt.make_low_rank(200, 12, 2, noise_variance=0.01, random_state=0).data
    fitted, gappy = model(scale=True).fit(data), pt.hide_at_random(data, 0.2, random_state=0)
    fitted.save(tmp_path / "model")
    placed = fitted.transform(gappy)
    assert np.mean((placed - fitted.embedding_) ** 2) < 0.02 * fitted.embedding_.var()
    assert_array_equal(pt.load(tmp_path / "model").transform(gappy), placed)


@pytest.mark.parametrize("seed", range(5))
def test_the_default_density_follows_the_shape_of_the_data(seed):
    flat = pt.make_low_rank(300, 20, 8, noise_variance=0.05, random_state=seed).data
    rng = np.random.default_rng(seed)
    angle = rng.uniform(0, 2 * np.pi, (400, 1))
    harmonics = np.hstack([wave(angle * [1, 2, 3]) for wave in (np.sin, np.cos)])
    curve = rng.normal(harmonics, 0.05)
    for data, wanted in (flat, pt.BayesianPCA), (curve, pt.MixturePPCA):
        model = pt.MDS(random_state=seed).fit(pt.hide_at_random(data, 0.1, random_state=seed))
        assert type(model.density_model_) is wanted


def test_a_column_seen_once_in_a_long_table_has_a_density(rng):
    data = rng.normal(size=(15_000, 3))
    data[:-1, 0] = np.nan
    assert np.isfinite(pt.MDS(random_state=0).fit_transform(data)).all()


def test_rows_that_could_be_on_either_fold_are_no_short_cut():
    data, along = roll(1800)
    gappy = pt.hide_at_random(data, 0.2, random_state=0)
    filled = np.where(np.isnan(gappy), np.nanmean(gappy, axis=0), gappy)
    model, whole = pt.Isomap(random_state=0).fit(gappy), ~np.isnan(gappy).any(axis=1)
    assert abs(spearmanr(model.embedding_[whole, 0], along[whole]).statistic) > 0.99
    assert np.isin(np.flatnonzero(whole), model.waypoints_).all()
    assert_array_equal(model.landmarks_, model.waypoints_)
    plain = manifold.Isomap(n_neighbors=12).fit_transform(filled)
    ours, theirs = (manifold.trustworthiness(data, each) for each in (model.embedding_, plain))
    assert ours > theirs + 0.02


@pytest.mark.parametrize("model", [pt.Isomap, pt.LLE])
def test_a_second_fit_forgets_the_first_ones_neighbours(model):
    first, second, new = np.split(roll(180)[0], 3)
    refitted = model().fit(first)
    refitted.transform(new)
    assert_allclose(refitted.fit(second).transform(new), model().fit(second).transform(new))


def test_the_users_density_is_copied_and_used():
    gappy = pt.hide_at_random(roll(150)[0], 0.1, random_state=0)
    density = pt.MixturePPCA(4, 1, tol=1e-2)
    model = pt.MDS(density_model=density, random_state=0).fit(gappy)
    assert not hasattr(density, "density_")
    wanted = decomposition.PCA(2).fit_transform(model.density_model_.impute(gappy))
    assert_allclose(pdist(model.embedding_), pdist(wanted), atol=0.05 * pdist(wanted).max())
    with pytest.raises(ValueError, match="density_model must be"):
        pt.MDS(density_model=pt.PPCA).fit(gappy)


@pytest.mark.parametrize("model", EMBEDDINGS[:3])
def test_landmarks_come_close_to_the_exact_answer(model):
    data = roll(1200)[0]
    exact, rough = model().fit(data), model(n_landmarks=300, random_state=0).fit(data)
    assert (rough.solver_, len(rough.landmarks_)) == ("landmarks", 300)
    assert_equal_up_to_sign(rough.embedding_, exact.embedding_, 0.03)
    assert_allclose(rough.eigenvalues_, exact.eigenvalues_, rtol=0.05)
    assert_allclose(rough.transform(data), rough.embedding_, atol=1e-8)


@pytest.mark.parametrize("model", [pt.Isomap, pt.LLE])
def test_landmarks_unroll_the_roll(model):
    data, along = roll(3000)
    first = model(n_landmarks=1500 if model is pt.LLE else 50, random_state=0).fit_transform(data)
    assert abs(spearmanr(first[:, 0], along).statistic) > 0.99


def test_a_large_table_never_meets_an_n_by_n_matrix():
    data = roll(30_000)[0]
    assert peak_bytes(lambda: pt.KernelPCA(random_state=0).fit(data)) < 100e6
    with pytest.raises(ValueError, match=r"limit.*n_landmarks"):
        pt.KernelPCA(n_landmarks=None).fit(np.vstack([data, data]))


def test_a_narrow_kernel_gets_more_landmarks_or_a_warning(monkeypatch):
    data = roll(2500)[0]
    model = pt.KernelPCA(gamma=0.07, random_state=0).fit(data)
    assert len(model.landmarks_) == 1000
    exact = pt.KernelPCA(gamma=0.07, n_landmarks=None).fit(data)
    assert_allclose(model.eigenvalues_, exact.eigenvalues_, 0.03)
    assert model.set_params(gamma=1).fit(data).solver_ == "exact"
    monkeypatch.setattr(kernel_pca, "_MOST_LANDMARKS", 500)
    with pytest.warns(UserWarning, match="narrow"):
        model.fit(data)


@pytest.mark.parametrize("n_landmarks", [None, 60])
def test_precomputed_matrices_give_what_the_table_does(n_landmarks):
    data, shared = roll(170)[0], {"n_landmarks": n_landmarks, "random_state": 0}
    old, new = data[:150], data[150:]
    direct = pt.KernelPCA(gamma=0.01, **shared).fit(old).transform(new)
    model = pt.KernelPCA(kernel="precomputed", **shared).fit(rbf_kernel(old, gamma=0.01))
    assert_allclose(model.transform(rbf_kernel(new, old, gamma=0.01)), direct, atol=1e-8)
    for method in "classical", "stress":
        direct = pt.MDS(method=method, **shared).fit(old).transform(new)
        model = pt.MDS(method=method, metric="precomputed", **shared).fit(cdist(old, old))
        assert_allclose(model.transform(cdist(new, old)), direct, atol=1e-6)


@pytest.mark.parametrize(
    ("matrix", "fault"),
    [
        ([[0, 1, 2], [1, 0, 1]], "square"),
        ([[0, 1], [2, 0]], "symmetric"),
        ([[0, -1], [-1, 0]], "Negative"),
        ([[1, 0.5], [0.5, 1]], "diagonal"),
        ([[0, np.nan], [np.nan, 0]], "gaps"),
    ],
)
def test_bad_distances_are_refused(matrix, fault):
    with pytest.raises(ValueError, match=fault):
        pt.MDS(1, metric="precomputed").fit(matrix)


def test_stress_is_lowered_and_new_rows_minimise_their_own():
    data = datasets.load_iris().data
    old, new = data[::2], data[1::2]
    model, classical = pt.MDS(method="stress").fit(old), pt.MDS().fit(old)
    assert model.stress_ == pytest.approx(np.square(pdist(old) - pdist(model.embedding_)).sum())
    assert model.stress_ < 0.8 * np.square(pdist(old) - pdist(classical.embedding_)).sum()
    assert_array_equal(model.transform(old), model.embedding_)

    def row_stress(placed):
        return np.square(cdist(new, old) - cdist(placed, model.embedding_)).sum(axis=1)

    placed = model.transform(new)
    for nudge in 0.02 * np.vstack([np.eye(2), -np.eye(2)]):
        assert (row_stress(placed + nudge) > row_stress(placed)).all()
    with pytest.warns(ConvergenceWarning):
        assert not pt.MDS(method="stress", max_iter=2).fit(old).converged_


@pytest.mark.parametrize(("kernel", "n_landmarks"), [("rbf", None), ("rbf", 300), ("poly", None)])
def test_pre_images_denoise_better_than_pca(kernel, n_landmarks, rng):
    data = rng.permutation(datasets.load_digits().data)
    old, clean = data[:800], data[800:950]
    noisy = clean + rng.normal(0, 4, clean.shape)

    def error(model):
        return np.mean((model.fit(old).inverse_transform(model.transform(noisy)) - clean) ** 2)

    model = pt.KernelPCA(100, kernel=kernel, n_landmarks=n_landmarks, random_state=0)
    assert error(model) < 0.8 * min(error(pt.PCA(rank)) for rank in (8, 16, 24, 32))


def test_the_linear_kernel_reconstructs_as_pca_does():
    data = datasets.load_iris().data
    got, wanted = (
        model.inverse_transform(model.fit_transform(data))
        for model in (pt.KernelPCA(2, kernel="linear"), decomposition.PCA(2))
    )
    assert_allclose(got, wanted, atol=1e-9)


@pytest.mark.parametrize("model", [pt.Isomap, pt.LLE])
@pytest.mark.parametrize("n_rows", [40, 300])
def test_distant_blobs_stay_apart(model, n_rows, rng):
    side = np.arange(n_rows) % 2
    with pytest.warns(UserWarning, match="2 separate groups.*joined"):
        embedding = model().fit_transform(rng.normal(size=(n_rows, 3)) + 100 * side[:, None])
    distances = squareform(pdist(embedding[:, :1]))
    assert distances[side == side[:, None]].max() < distances[side != side[:, None]].min()


def test_many_groups_of_duplicates_are_joined_along_their_line():
    line = np.cumsum(np.arange(40.0) % 7 + 1).repeat(4)[:, None]
    with pytest.warns(UserWarning, match="40 separate groups"):
        model = pt.Isomap(1, n_neighbors=3).fit(line)
    assert_allclose(model.geodesics_, cdist(line, line), atol=1e-9)


@pytest.mark.parametrize("model", EMBEDDINGS)
@pytest.mark.parametrize(("factor", "offset"), [(1e-8, 0), (1e8, 0), (1, 1e9)])
def test_units_do_not_matter(model, factor, offset):
    data = roll(300)[0]
    moved = model().fit_transform(data * factor + offset)
    moved /= factor if model in (pt.MDS, pt.Isomap) else 1
    wanted = model().fit_transform(data)
    assert_allclose(moved, wanted, atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("model", EMBEDDINGS[:3])
@pytest.mark.parametrize("n_landmarks", [None, 50])
def test_identical_rows_all_land_on_the_origin(model, n_landmarks):
    assert_allclose(model(n_landmarks=n_landmarks).fit_transform(np.ones((200, 3))), 0, atol=1e-12)


def test_axes_beyond_the_rank_are_zero_and_one_column_may_have_gaps(rng):
    column = rng.normal(size=(40, 1))
    assert_array_equal(pt.MDS(3).fit(column).transform(column + 1)[:, 1:], 0)
    column[3] = np.nan
    assert abs(pt.MDS(1).fit_transform(column)[3, 0]) < 0.01
