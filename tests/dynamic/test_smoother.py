"""The Kalman smoother against the dense Gaussian of all cells."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

from ppca_tfp.dynamic import em, smoother
from ppca_tfp.dynamic.smoother import Cells
from ppca_tfp.dynamic.system import System
from ppca_tfp.dynamic.times import BEGINS, RESUMES

STEPS = np.array([BEGINS, 1, 1, 0, 5, 1, 1, RESUMES, 1, BEGINS, 1, 2, 1])
D, K = 3, 9


def small_system(rng):
    T = block_diag(1, [[0.7, 0.4], [-0.3, 0.8]], np.diag([0.9, 0.5, 0.2]), np.eye(3))
    T[1:6, 0] = rng.normal(size=5) / 5
    Q = block_diag(0, [[1, 0.3], [0.3, 0.5]], np.diag([0.2, 0.4, 0.1]), np.zeros((3, 3)))
    H = np.hstack([rng.normal(size=(3, 3)), np.eye(3), np.eye(3)])
    first = block_diag(0, np.diag([2, 1.5, 1, 0.6, 0.3]), 0.5 + np.eye(3))
    return System(
        2, T, Q, H, np.array([0.3, 0.1, 0.2]), np.r_[1, rng.normal(size=5), 0, 0, 0], first
    )


def dense_states(system):
    """Return the mean and covariance of all the states, taking one step at a time."""
    means, roots = [], []

    def shocked(root, covariance):
        variances, axes = np.linalg.eigh(covariance)
        return np.hstack([root, axes * np.sqrt(variances.clip(0))])

    mean, root = np.zeros(K), np.zeros((K, 0))
    for steps in STEPS:
        if steps < 0:
            kept = (np.arange(K) >= 6) & (steps == RESUMES)
            mean = system.first_mean
            root = shocked(root * kept[:, None], system.first_covariance * np.outer(~kept, ~kept))
        for _ in range(steps):
            mean, root = (
                system.transition @ mean,
                shocked(system.transition @ root, system.innovation),
            )
        means.append(mean)
        roots.append(root)
    root = np.vstack([np.pad(each, [(0, 0), (0, root.shape[1] - each.shape[1])]) for each in roots])
    return np.concatenate(means), root @ root.T


@pytest.fixture(params=[False, True], ids=["exact", "with errors"])
def case(request, rng, monkeypatch):
    """Return a system, cells, their log density, and the moments of all states and then cells."""
    monkeypatch.setattr(smoother, "_STRETCH_NUMBERS", 650)
    system, N = small_system(rng), len(STEPS)
    values = np.where(rng.random((N, D)) < 0.3, np.nan, 2 * rng.normal(size=(N, D)))
    values[5] = np.nan
    errors = rng.random((N, D)) * request.param
    mean, covariance = dense_states(system)
    lift = np.vstack([np.eye(N * K), np.kron(np.eye(N), system.emission)])
    mean, covariance = lift @ mean, lift @ covariance @ lift.T
    covariance += np.diag(np.r_[np.zeros(N * K), np.tile(system.noise, N)])
    is_seen = ~np.isnan(values)
    seen = N * K + np.flatnonzero(is_seen)
    among = covariance[np.ix_(seen, seen)] + np.diag(errors[is_seen])
    gain = np.linalg.solve(among, covariance[seen]).T
    return (
        system,
        Cells(values, STEPS, errors if request.param else None),
        multivariate_normal(mean[seen], among).logpdf(values[is_seen]),
        mean + gain @ (values[is_seen] - mean[seen]),
        covariance - gain @ covariance[seen],
    )


def test_cells_have_the_dense_moments(case):
    system, cells, _, mean, covariance = case
    found = smoother.cell_moments(system, cells)
    assert_allclose(found[0].ravel(), mean[-cells.values.size :], atol=1e-10)
    assert_allclose(found[1].ravel(), covariance.diagonal()[-cells.values.size :], atol=1e-10)
    assert_allclose(smoother.cell_moments(system, cells, 1)[0], found[0])


def test_the_statistics_are_the_dense_sums(case):
    system, cells, log_density, mean, covariance = case
    sums, N = em.expected_statistics(system, cells), len(STEPS)
    moments = covariance + np.outer(mean, mean)
    states, ends = moments[: N * K, : N * K].reshape(N, K, N, K), np.flatnonzero(STEPS == 1)
    assert_allclose(sums.log_likelihood, log_density)
    assert_allclose(sums.across, states[ends, :, ends - 1].sum(0), atol=1e-9)
    assert_allclose(sums.before, states[ends - 1, :, ends - 1].sum(0), atol=1e-9)
    assert_allclose(sums.after, states[ends, :, ends].sum(0), atol=1e-9)
    white = np.hstack([-np.kron(np.eye(N), system.emission), np.eye(N * D)])
    white *= ~np.isnan(cells.values).reshape(-1, 1)
    by_state = (white @ moments[:, : N * K]).reshape(N, D, N, K)
    assert_allclose(sums.noise_by_state, np.einsum("tdtk->dk", by_state), atol=1e-9)
    assert_allclose(sums.noise_squares, np.diag(white @ moments @ white.T).reshape(N, D).sum(0))


def test_draws_have_the_dense_covariance_across_rows(case, rng):
    system, cells, _, _, covariance = case
    size = cells.values.size
    draws = smoother.draw_departures(system, cells, 6000, rng).reshape(size, -1)
    wanted = covariance[-size:, -size:]
    spread = np.sqrt(wanted.diagonal().clip(1e-9))
    assert np.abs((draws @ draws.T / 6000 - wanted) / np.outer(spread, spread)).max() < 0.07
