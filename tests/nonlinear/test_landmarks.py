"""Landmarks find the axes that a few unusual rows hold, whatever the seed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import ppca_tfp as pt
from ppca_tfp.linalg import eigen
from ppca_tfp.nonlinear import landmarks, spectral


def cloud(n_rows, n_columns):
    return np.random.default_rng(0).normal(size=(n_rows, n_columns)) * np.linspace(3, 1, n_columns)


@pytest.mark.parametrize("model", [pt.MDS(), pt.KernelPCA(kernel="linear", n_landmarks=500)])
@pytest.mark.parametrize(
    "groups",
    [[(8, 400)], [(1, 700)], [(40, 80)], [(300, 1e5), (3, 400)]],
    ids=["few", "one", "modest", "one behind another"],
)
def test_rare_groups_keep_their_axes(model, groups):
    data, start = cloud(20_000, 80), 0
    for column, (size, offset) in enumerate(groups, 1):
        data[start : start + size, -column] += offset
        start += size
    wanted = np.linalg.eigvalsh(np.cov(data.T))[::-1] * (len(data) - 1)
    for seed in range(3):
        got = model.set_params(random_state=seed).fit(data).eigenvalues_
        assert_allclose(got, wanted[:2], rtol=0.06)


@pytest.mark.parametrize(
    ("model", "prepare"),
    [
        (pt.Isomap(), np.asarray),
        (pt.KernelPCA(kernel="poly", degree=2), np.asarray),
        (pt.KernelPCA(kernel="precomputed"), lambda data: data @ data.T),
        (pt.MDS(metric="precomputed"), lambda data: cdist(data, data)),
        (pt.MDS(density_model=pt.PPCA(2)), lambda data: np.where(data < -6, np.nan, data)),
    ],
)
def test_every_similarity_finds_a_rare_group(model, prepare):
    data = cloud(1000, 60)
    data[:3, -1] += 200
    table = prepare(data)
    wanted = model.set_params(n_landmarks=None, random_state=0).fit(table).eigenvalues_[0]
    for seed in range(3):
        model.set_params(n_landmarks=40, random_state=seed).fit(table)
        assert model.eigenvalues_[0] == pytest.approx(wanted, rel=0.05)


def test_a_small_far_cluster_keeps_its_axis_under_the_rbf_kernel():
    data = cloud(1500, 3)
    data[:10] = 0.1 * data[:10] + 1000
    exact = pt.KernelPCA(3).fit(data).embedding_
    for seed in range(3):
        got = pt.KernelPCA(3, n_landmarks=30, random_state=seed).fit_transform(data)
        assert_allclose(np.abs(got[:10, 0]), np.abs(exact[:10, 0]), rtol=0.01)


def test_weights_undo_the_chances(rng):
    importances, totals = np.array([100, 20, 3, 2, 1, 1, 1, 1.0]), np.zeros(8)
    for _ in range(4000):
        chosen, weights = landmarks.draw(importances, 4, rng)
        assert len(chosen) == 4
        totals[chosen] += weights
    assert_allclose(totals / 4000, 1, atol=0.1)


def test_a_weight_counts_as_that_many_copies(rng):
    data, copies = cloud(12, 4), np.arange(12) % 3 + 1
    found = spectral.embed_exactly(data @ data.T, 2, rng, copies.astype(float))
    wanted = pt.PCA(2).fit(data.repeat(copies, axis=0)).transform(data)
    assert_allclose(np.abs(data @ data.T @ found.projection - found.shift), np.abs(wanted))


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_repeated_values_and_gaps_in_one_column_are_embedded_in_any_units(unit):
    """Every gap is equally far from every other, which ties most of the eigenvalues."""
    rng = np.random.default_rng(0)
    column = rng.normal(size=(91, 1))[rng.integers(91, size=2758)]
    column[rng.random(2758) < 0.3] = np.nan
    seen = ~np.isnan(column[:, 0])
    found = pt.MDS(random_state=0).fit_transform(column * unit)[seen, 0] / unit
    assert_allclose(abs(np.polyfit(column[seen, 0], found, 1)[0]), 1, atol=0.01)


@pytest.mark.parametrize("n_rows", [50, 400], ids=["LAPACK", "ARPACK"])
def test_an_eigensolver_that_gives_up_is_replaced(n_rows, monkeypatch):
    def giving_up(*_, **__):
        raise eigen.ArpackError(3)

    monkeypatch.setattr(eigen.lapack, "dsyevr", lambda *_, **__: (None, None, 0, None, 1))
    monkeypatch.setattr(eigen, "eigsh", giving_up)
    rows = cloud(n_rows, 4)
    wanted = np.linalg.svdvals(rows - rows.mean(axis=0))[:2] ** 2
    assert_allclose(pt.MDS().fit(rows).eigenvalues_, wanted)
