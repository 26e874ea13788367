"""Shrunk full-covariance Gaussians for hundreds of columns, with each row in one cluster only.

Responsibilities would take a factorisation for every row and cluster, and with so many columns
they are all but 0 or 1. So a row goes to the nearest centre, and takes one factorisation.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian.table import centred_block
from ppca_tfp.mixture.bayesian_full import precision_of
from ppca_tfp.mixture.bayesian_gaps import solve_rows
from ppca_tfp.mixture.partition import nearest
from ppca_tfp.typing import Array, Indices

# The pooled covariance counts as this many rows for each column.
_PRIOR_ROWS_PER_COLUMN = 0.3
_RIDGE_SHARE = 0.1
_SMALLEST_VARIANCE = 1e-8


class LocalGaussians(NamedTuple):
    """π (K,), the centres that claim rows (K, D), μ (K, D), and the precisions Λ (K, D, D)."""

    weights: Array
    centres: Array
    means: Array
    precisions: Array

    def impute(self, data: Array) -> Array:
        """Return `data` (N, D) with each gap at its conditional mean."""
        return self._solve(data, np.zeros((1, *data.shape)))[0][0]

    def gap_moments(self, data: Array) -> Array:
        """Return the mean and variance (2, N, D) of each gap in `data` (N, D)."""
        (mean,), variance = self._solve(data, np.zeros((1, *data.shape)), with_variance=True)
        return np.array([mean, variance])

    def sample_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Complete `data` (N, D) several times, each row's gaps jointly: (n_draws, N, D)."""
        return self._solve(data, rng.standard_normal((n_draws, *data.shape)))[0]

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw independent rows, (n_rows, D)."""
        labels = rng.choice(len(self.weights), n_rows, p=self.weights)
        rows = rng.standard_normal((n_rows, self.means.shape[1]))
        for k in np.unique(labels):
            root = np.linalg.cholesky(self.precisions[k])
            rows[labels == k] = self.means[k] + np.linalg.solve(root.T, rows[labels == k].T).T
        return rows

    def _solve(
        self, data: Array, shocks: Array, with_variance: bool = False
    ) -> tuple[Array, Array]:
        """Turn standard normal shocks (S, N, D) into completed tables, in place."""
        variance = np.zeros(data.shape)
        for k, rows in _clusters(data, self.centres):
            own, mean, precision = data[rows], self.means[k], self.precisions[k]
            gaps, drawn = np.isnan(own), shocks.take(rows, axis=1)
            pulls = np.where(gaps, 0, own - mean) @ precision
            variance[rows] = solve_rows(gaps, pulls, precision, drawn, with_variance)
            shocks[:, rows] = np.where(gaps, mean + drawn, own)
        return shocks, variance


def fit_to_filled(data: Array, filled: Array, centres: Array, noise: Array) -> LocalGaussians:
    """Estimate each cluster from rows (N, D) with gaps, and the same rows with the gaps filled.

    Filled cells lack their noise, so a linear model's noise variances (D,) are added back.
    """
    clusters = list(_clusters(data, centres))
    sizes = np.array([len(rows) for _, rows in clusters])
    means = np.array([filled[rows].mean(axis=0) for _, rows in clusters])
    matrices = np.empty((len(clusters), len(noise), len(noise)))
    for scatter, mean, (_, rows) in zip(matrices, means, clusters, strict=True):
        centred = filled[rows] - mean
        scatter[:] = centred.T @ centred + np.diag(np.isnan(data[rows]).sum(axis=0) * noise)
    prior_rows = _PRIOR_ROWS_PER_COLUMN * len(noise)
    prior = matrices.sum(axis=0) * (prior_rows / len(data))
    ridge = np.diag(_RIDGE_SHARE * noise + _SMALLEST_VARIANCE)
    for matrix, size in zip(matrices, sizes, strict=True):
        matrix[:] = precision_of(np.linalg.cholesky((matrix + prior) / (size + prior_rows) + ridge))
    return LocalGaussians(sizes / len(data), centres[[k for k, _ in clusters]], means, matrices)


def _clusters(data: Array, centres: Array) -> Iterator[tuple[int, Indices]]:
    """Yield each centre that claims any rows, and those rows."""
    labels = nearest(centred_block(data, np.zeros(data.shape[1])), centres)
    for k in np.unique(labels):
        yield k, np.flatnonzero(labels == k)
