import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import subspace_angles
from sklearn import decomposition
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.neighbors import NearestNeighbors

import ppca_tfp as pt

SOLVERS = ["covariance", "gram", "power", "em"]


@pytest.fixture(scope="module")
def digits():
    return load_digits().data


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(300, 120), (110, 300)])
@pytest.mark.parametrize("whiten", [False, True])
def test_every_solver_equals_scikit_learn(solver, shape, whiten):
    X = pt.make_low_rank(*shape, 6, random_state=0).data
    ours = pt.PCA(4, solver=solver, whiten=whiten, tol=1e-14, random_state=0).fit(X)
    theirs = decomposition.PCA(4, svd_solver="full", whiten=whiten).fit(X)
    assert_allclose(ours.components_, theirs.components_, atol=1e-5)
    assert_allclose(ours.explained_variance_, theirs.explained_variance_, rtol=1e-6)
    assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_, rtol=1e-6)
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-3)
    restored = theirs.inverse_transform(theirs.transform(X))
    assert_allclose(ours.inverse_transform(ours.transform(X)), restored, atol=1e-3)
    assert ours.noise_variance_ == pytest.approx(pt.PPCA(4).fit(X).noise_variance_, rel=1e-6)


@pytest.mark.parametrize(
    ("shape", "gaps", "solver"),
    [
        ((50, 5), 0, "covariance"),
        ((5, 50), 0, "gram"),
        ((500, 500), 0, "power"),
        ((50, 5), 0.1, "em"),
    ],
)
def test_the_solver_is_chosen_by_shape(shape, gaps, solver):
    X = pt.hide_at_random(pt.make_low_rank(*shape, 2, random_state=0).data, gaps, random_state=0)
    assert pt.PCA(2).fit(X).solver_ == solver


@pytest.mark.parametrize("rank", [0, 2, 200])
def test_power_iteration_on_flat_and_deficient_spectra(rank):
    X = pt.make_low_rank(200, 200, rank, noise_variance=0, random_state=0).data
    power, exact = (pt.PCA(5, solver=s, random_state=0).fit(X) for s in ("power", "covariance"))
    assert_allclose(power.components_ @ power.components_.T, np.eye(5), atol=1e-8)
    assert_allclose(power.explained_variance_, exact.explained_variance_, rtol=1e-7, atol=1e-9)


def test_distortion_is_the_reconstruction_error_for_every_count(digits):
    distortion = pt.PCA(2).fit(digits).distortion_
    assert distortion[0] == pytest.approx(digits.var(axis=0).sum())
    for count in 1, 10, 40, 64:
        model = pt.PCA(count).fit(digits)
        error = np.square(model.inverse_transform(model.transform(digits)) - digits).sum(axis=1)
        assert distortion[count] == pytest.approx(error.mean(), abs=1e-9)


@pytest.mark.parametrize("solver", ["auto", "power"])
def test_a_fraction_keeps_just_enough_axes(digits, solver):
    assert (
        pt.PCA(0.9, solver=solver).fit(digits).n_components_
        == decomposition.PCA(0.9).fit(digits).n_components_
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_whitening_does_not_blow_up_empty_directions(solver):
    X = pt.make_low_rank(40, 8, 2, noise_variance=0, random_state=0).data
    model = pt.PCA(5, whiten=True, solver=solver, random_state=0).fit(X)
    assert_allclose(np.cov(model.transform(X).T), np.diag([1, 1, 0, 0, 0]), atol=1e-6)
    assert np.abs(model.transform(X + 1e-3)).max() < 10


@pytest.mark.parametrize("gaps", [0.3, 0.7])
def test_em_with_gaps_finds_the_complete_tables_axes_and_variances(gaps):
    X = pt.make_low_rank(2000, 30, 3, random_state=0).data
    gappy = pt.hide_at_random(X, gaps, random_state=0)
    exact, model = pt.PCA(3).fit(X), pt.PCA(3, random_state=0).fit(gappy)
    assert np.degrees(subspace_angles(exact.components_.T, model.components_.T)[0]) < 4
    assert_allclose(model.explained_variance_, exact.explained_variance_, rtol=0.06)
    assert model.noise_variance_ == pytest.approx(0.25, rel=0.06)
    assert_allclose(model.transform(gappy), model.transform(model.impute(gappy)), atol=1e-9)


def test_oil_flow_has_the_published_162_errors(real_data):
    table = pd.read_csv(real_data("oil_flow.csv"))
    phase = table.pop("phase").to_numpy()
    nearest = NearestNeighbors(n_neighbors=1).fit(pt.PCA(2).fit_transform(table)).kneighbors()[1]
    assert (phase[nearest[:, 0]] != phase).sum() == 162


def test_direct_solvers_refuse_gaps_and_huge_matrices():
    with pytest.raises(ValueError, match="without gaps"):
        pt.PCA(1, solver="gram").fit([[1, 2], [3, np.nan], [0, 1]])
    with pytest.raises(ValueError, match="50,000 x 50,000"):
        pt.PCA(1, solver="gram").fit(np.ones((50_000, 2)))


def test_gaps_in_columns_of_very_different_units():
    X = load_breast_cancer().data
    gappy = pt.hide_at_random(X, 0.3, random_state=0)
    model = pt.PCA(8, random_state=0).fit(gappy)
    assert np.sqrt(np.mean(((model.impute(gappy) - X) / X.std(axis=0))[np.isnan(gappy)] ** 2)) < 0.7
    first, second = model.explained_variance_[:2] / pt.PCA(2).fit(X).explained_variance_
    assert (first, second) == (pytest.approx(1, abs=0.015), pytest.approx(1, abs=0.25))


def test_power_iteration_looks_past_a_dominant_column(rng):
    X = rng.normal(size=(600, 300)) * np.linspace(1.5, 0.5, 300)
    X[:, 0] *= 1e5
    power, exact = (pt.PCA(3, solver=s, random_state=0).fit(X) for s in ("power", "covariance"))
    assert_allclose(power.explained_variance_, exact.explained_variance_, rtol=1e-4)


def test_keeping_every_axis_gives_the_full_gaussian():
    X = load_breast_cancer().data
    row = pt.hide_at_random(X[:1], 0.3, random_state=0)
    seen, std = ~np.isnan(row[0]), X.std(axis=0)
    gaussian = stats.multivariate_normal((X.mean(axis=0) / std)[seen], np.corrcoef(X[:, seen].T))
    expected = gaussian.logpdf((row[0] / std)[seen]) - np.log(std[seen]).sum()
    assert pt.PCA().fit(X).score(row) == pytest.approx(expected, abs=1e-3)
