"""A mixture of full-covariance Gaussians, each shrunk toward the shape that they share.

    C_k = (S_k + ν B_k T B_k) / (n_k + ν) + ρ B_k² V D / (n_k + D)

S_k is the cluster's scatter, T is mostly the pooled covariance within clusters, and the diagonal
B_k stretches T to the cluster's own spread in each column. The diagonal V holds T's variance of
each column given all the others. Without it, a cluster with fewer rows than columns would only
repeat the values that its gaps started with. Rows should be roughly standardised.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from ppca_tfp.gaussian.threads import row_slices
from ppca_tfp.mixture import bayesian_gaps
from ppca_tfp.typing import Array, Indices

_PARENT_SHARE = 0.1
_SMALLEST_VARIANCE = 1e-8
# An empty cluster rests at the origin, and keeps a little weight.
_ORIGIN_ROWS, _WEIGHT_ROWS = 1e-6, 0.5


class Prior(NamedTuple):
    """The covariance (D, D) of the whole table; ν; what B = I is worth in rows; and ρ."""

    covariance: Array
    shape_rows: float
    spread_rows: float
    ridge: float


class FullMixture(NamedTuple):
    """π (K,), log π + ½ log |Λ| (K,), μ (D, K), and the precisions Λ (D, D, K)."""

    weights: Array
    log_peaks: Array
    means: Array
    precisions: Array

    def gap_moments(self, data: Array) -> Array:
        """Return the mean and variance (2, N, D) of each gap in `data` (N, D)."""
        return self._condition(data, np.zeros(len(data)))[0]

    def step(self, data: Array, row_weights: Array, prior: Prior) -> "FullMixture":
        """Take one EM step on weighted rows (N, D)."""
        lower = self._condition(data, row_weights)[1]
        return _maximise(lower + np.tril(lower, -1).swapaxes(1, 2), prior)

    def sample_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Complete `data` (N, D) several times, each row's gaps jointly: (n_draws, N, D)."""
        tables = np.empty((n_draws, *data.shape))
        for part, rows, pulls in self._blocks(data):
            draws = rng.standard_normal((n_draws, *rows.shape))
            bayesian_gaps.draw_rows(rows, pulls, self[1:], rng.random(draws.shape[:2]), draws)
            tables[:, part] = np.where(np.isnan(rows), draws, rows)
        return tables

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw independent rows, (n_rows, D)."""
        return self.sample_gaps(np.full((1, len(self.means)), np.nan), n_rows, rng)[:, 0]

    def _condition(self, data: Array, row_weights: Array) -> tuple[Array, Array]:
        n_columns, n_clusters = self.means.shape
        moments = np.empty((2, *data.shape))
        scatter = np.zeros((n_clusters, n_columns + 1, n_columns + 1))
        for part, rows, pulls in self._blocks(data):
            weights = row_weights[part]
            moments[:, part] = bayesian_gaps.condition_rows(rows, pulls, self[1:], weights, scatter)
        np.maximum(moments[1], _SMALLEST_VARIANCE, out=moments[1])
        return moments, scatter

    def _blocks(self, data: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Yield blocks of rows with Λ (x - μ), (n, D, K), for x with 0 in its gaps."""
        n_columns = len(self.means)
        offset = np.einsum("ijk,jk->ik", self.precisions, self.means)
        affine = np.concatenate([self.precisions, -offset[None]]).reshape(n_columns + 1, -1)
        for part in row_slices(0, len(data), 4 * self.means.size):
            rows = data[part].copy()
            pulls = _with_ones(np.where(np.isnan(rows), 0, rows)) @ affine
            yield part, rows, pulls.reshape(len(rows), *self.means.shape)


def from_partition(filled: Array, labels: Indices, n_clusters: int, prior: Prior) -> FullMixture:
    """Start from rows (N, D) without gaps, and the cluster of each (N,)."""
    rows = _with_ones(filled)
    clusters = (rows[labels == cluster] for cluster in range(n_clusters))
    return _maximise(np.array([own.T @ own for own in clusters]), prior)


def _with_ones(rows: Array) -> Array:
    return np.column_stack([rows, np.ones(len(rows))])


def _maximise(products: Array, prior: Prior) -> FullMixture:
    """Find the parameters from each cluster's Σ E[u uᵀ] for u = (x, 1), (K, D + 1, D + 1)."""
    sizes, sums = products[:, -1, -1:], products[:, -1, :-1]
    means = sums / (sizes + _ORIGIN_ROWS)
    scatter = products[:, :-1, :-1] - sums[:, :, None] * means[:, None]
    shared = (1 - _PARENT_SHARE) * scatter.sum(axis=0) / sizes.sum()
    identity = np.eye(len(shared))
    shared += _PARENT_SHARE * prior.covariance + _SMALLEST_VARIANCE * identity
    ratios = np.einsum("kdd->kd", scatter) / shared.diagonal()
    stretch = np.sqrt((ratios.clip(0) + prior.spread_rows) / (sizes + prior.spread_rows))
    scatter += prior.shape_rows * shared * stretch[:, :, None] * stretch[:, None]
    scatter /= sizes[..., None] + prior.shape_rows
    ridge = prior.ridge * stretch**2 / np.linalg.inv(shared).diagonal() / (1 + sizes / len(shared))
    roots = np.linalg.cholesky(scatter + (ridge + _SMALLEST_VARIANCE)[..., None] * identity)
    weights = (sizes[:, 0] + _WEIGHT_ROWS) / (sizes + _WEIGHT_ROWS).sum()
    return FullMixture(
        weights,
        np.log(weights) - np.log(np.einsum("kdd->kd", roots)).sum(axis=1),
        np.ascontiguousarray(means.T),
        np.ascontiguousarray(np.transpose([precision_of(root) for root in roots])),
    )


def precision_of(root: Array) -> Array:
    """Return C⁻¹ from the lower-triangular L with C = L Lᵀ."""
    inverse = dtrtri(root, lower=True)[0]
    return inverse.T @ inverse
