"""Shrunk full-covariance Gaussians for hundreds of columns, with each row in one cluster only.

Responsibilities would take a factorisation for every row and cluster, and with so many columns
they are all but 0 or 1. So a row goes to the nearest centre, and takes one factorisation.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtpttr, strttp

from ppca_tfp.caching import cached_property
from ppca_tfp.data.rows import centred_block
from ppca_tfp.imputer.members.gaussians import Gaussians, precision_of
from ppca_tfp.mixture.nearest import nearest
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

# The pooled covariance counts as this many rows for each column.
_PRIOR_ROWS_PER_COLUMN = 0.3
_RIDGE_SHARE = 0.1
_SMALLEST_VARIANCE = 1e-8


class _Saved(NamedTuple):
    weights: Array
    centres: Array
    means: Array
    roots: Array


@record("local_gaussians_member")
class LocalGaussians(_Saved):
    """π (K,), the centres that claim rows (K, D), μ (K, D), and the covariances' Cholesky factors.

    The factors are packed triangles in single precision, a quarter the size of the covariances.
    Rounding a factor, unlike its covariance, cannot make it invalid.
    """

    def impute(self, data: Array) -> Array:
        """Return `data` (N, D) with each gap at its conditional mean."""
        return self._completed(data, np.zeros((len(data), 1, data.shape[1])))[0]

    def gap_moments(self, data: Array, chosen: Mask) -> Array:
        """Return the mean and variance (2, C) of the chosen gaps in `data` (N, D), by rows."""
        moments, owners = np.empty((2, chosen.sum())), np.nonzero(chosen)[0]
        for k, rows in _clusters(data, self.centres):
            own = self._gaussians[k].gap_moments(data[rows], chosen[rows])
            moments[:, np.isin(owners, rows)] = own
        return moments

    def sample_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Complete `data` (N, D) several times, each row's gaps jointly: (n_draws, N, D)."""
        return self._completed(data, rng.standard_normal((len(data), n_draws, data.shape[1])))

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw independent rows, (n_rows, D)."""
        labels = rng.choice(len(self.weights), n_rows, p=self.weights)
        rows = rng.standard_normal((n_rows, self.means.shape[1]))
        for k in np.unique(labels):
            rows[labels == k] = self.means[k] + rows[labels == k] @ self._root(k).T
        return rows

    @cached_property
    def _gaussians(self) -> list[Gaussians]:
        return [
            Gaussians(np.zeros(1), mean[:, None], precision_of(self._root(k))[..., None])
            for k, mean in enumerate(self.means)
        ]

    def _root(self, k: int) -> Array:
        return dtpttr(self.means.shape[1], self.roots[k], uplo="L")[0]

    def _completed(self, data: Array, shocks: Array) -> Array:
        """Turn standard normal shocks (N, S, D) into completed tables (S, N, D)."""
        tables = shocks.swapaxes(0, 1)
        for k, rows in _clusters(data, self.centres):
            picks = np.zeros((len(rows), len(tables)))
            tables[:, rows] = self._gaussians[k].completed(data[rows], picks, shocks[rows])
        return tables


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
    roots = [
        strttp(np.linalg.cholesky((matrix + prior) / (size + prior_rows) + ridge), uplo="L")[0]
        for matrix, size in zip(matrices, sizes, strict=True)
    ]
    centres = centres[[k for k, _ in clusters]]
    return LocalGaussians(sizes / len(data), centres, means, np.array(roots))


def _clusters(data: Array, centres: Array) -> Iterator[tuple[int, Indices]]:
    """Yield each centre that claims any rows, and those rows."""
    labels = nearest(centred_block(data, np.zeros(data.shape[1])), centres)
    for k in np.unique(labels):
        yield k, np.flatnonzero(labels == k)
