"""A mixture of full-covariance Gaussians, each shrunk toward the shape that they share.

    C_k = (S_k + ν B_k T B_k) / (n_k + ν) + ρ B_k² V D / (n_k + D)

S_k is the cluster's scatter, T is mostly the pooled covariance within clusters, and the diagonal
B_k stretches T to the cluster's own spread in each column. The diagonal V holds T's variance of
each column given all the others. Without it, a cluster with fewer rows than columns would only
repeat the values that its gaps started with. Rows should be roughly standardised.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from ppca_tfp.gaussian import full_gaps
from ppca_tfp.gaussian.density import Density
from ppca_tfp.linalg.threads import map_items, row_slices
from ppca_tfp.mixture.full import covariances
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

_PARENT_SHARE = 0.1
# A cluster whose log responsibility is this far below the largest is left out.
_CUTOFF = 8.0
_SMALLEST_VARIANCE = 1e-8
# An empty cluster rests at the origin, and keeps a little weight.
_ORIGIN_ROWS, _WEIGHT_ROWS = 1e-6, 0.5


class Prior(NamedTuple):
    """The covariance (D, D) of the whole table; ν; what B = I is worth in rows; and ρ."""

    covariance: Array
    shape_rows: float
    spread_rows: float
    ridge: float


@record("gaussians_member")
class Gaussians(NamedTuple):
    """log π + ½ log |Λ| (K,), μ (D, K), and the precisions Λ (D, D, K)."""

    log_peaks: Array
    means: Array
    precisions: Array

    def gap_moments(self, data: Array, chosen: Mask) -> Array:
        """Return the mean and variance (2, C) of the chosen gaps in `data` (N, D), by rows."""
        return average_moments([self], data, chosen)

    def step(self, data: Array, row_weights: Array, prior: Prior) -> "Gaussians":
        """Take one EM step on weighted rows (N, D)."""
        n_columns, n_clusters = self.means.shape
        lower = np.zeros((n_clusters, n_columns + 1, n_columns + 1))
        for part in self._slices(len(data)):
            rows = np.ascontiguousarray(data[part])
            unused = np.empty((0, 0, 0))
            full_gaps.condition_rows(rows, self[:], _CUTOFF, row_weights[part], unused, lower)
        return _maximise(lower, prior)

    def completed(self, data: Array, picks: Array, shocks: Array) -> Array:
        """Complete rows (N, D) S times, from uniform picks (N, S) and normal shocks (N, S, D).

        The shocks are overwritten, and returned as (S, N, D).
        """
        for part in self._slices(len(data)):
            full_gaps.draw_rows(data[part].copy(), self[:], _CUTOFF, picks[part], shocks[part])
        return shocks.swapaxes(0, 1)

    def sample_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Complete `data` (N, D) several times, each row's gaps jointly: (n_draws, N, D)."""
        shocks = rng.standard_normal((len(data), n_draws, data.shape[1]))
        return self.completed(data, rng.random(shocks.shape[:2]), shocks)

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw independent rows, (n_rows, D)."""
        return self.sample_gaps(np.full((1, len(self.means)), np.nan), n_rows, rng)[:, 0]

    def _slices(self, n_rows: int) -> list[slice]:
        return row_slices(0, n_rows, 4 * self.means.size)


def average_moments(mixtures: list[Gaussians], data: Array, chosen: Mask) -> Array:
    """Return the mean and variance (2, C) of the chosen gaps under an even blend of mixtures."""
    sums, no_products = np.zeros((2, *data.shape)), np.empty((0, 0, 0))

    def add(part: slice) -> None:
        rows, own = data[part].copy(), np.zeros((2, *data[part].shape))
        ones = np.ones(len(rows))
        for mixture in mixtures:
            full_gaps.condition_rows(rows, mixture[:], _CUTOFF, ones, own, no_products)
        sums[:, part] = own

    map_items(add, mixtures[0]._slices(len(data)))
    mean, square = sums[0][chosen] / len(mixtures), sums[1][chosen] / len(mixtures)
    return np.array([mean, np.maximum(square - mean**2, _SMALLEST_VARIANCE)])


def from_density(density: Density) -> Gaussians:
    """Restate a single low-rank Gaussian by its precision."""
    precision = precision_of(np.linalg.cholesky(covariances(density)[0]))
    return Gaussians(np.zeros(1), density.means.T.copy(), precision[..., None])


def from_partition(filled: Array, labels: Indices, n_clusters: int, prior: Prior) -> Gaussians:
    """Start from rows (N, D) without gaps, and the cluster of each (N,)."""
    rows = np.column_stack([np.ones(len(filled)), filled])
    clusters = (rows[labels == cluster] for cluster in range(n_clusters))
    return _maximise(np.array([own.T @ own for own in clusters]), prior)


def _maximise(products: Array, prior: Prior) -> Gaussians:
    """Find the parameters from each cluster's Σ E[u uᵀ] for u = (1, x), (K, D + 1, D + 1).

    Only lower triangles are read, here and by the Cholesky factorisations.
    """
    sizes, sums = products[:, 0, :1], products[:, 1:, 0]
    means = sums / (sizes + _ORIGIN_ROWS)
    scatter = products[:, 1:, 1:] - sums[:, :, None] * means[:, None]
    shared = (1 - _PARENT_SHARE) * scatter.sum(axis=0) / sizes.sum()
    identity = np.eye(len(shared))
    shared += _PARENT_SHARE * prior.covariance + _SMALLEST_VARIANCE * identity
    ratios = scatter.diagonal(0, 1, 2) / shared.diagonal()
    stretch = np.sqrt((ratios.clip(0) + prior.spread_rows) / (sizes + prior.spread_rows))
    scatter += prior.shape_rows * shared * stretch[:, :, None] * stretch[:, None]
    scatter /= sizes[..., None] + prior.shape_rows
    unexplained = 1 / precision_of(np.linalg.cholesky(shared)).diagonal()
    ridge = prior.ridge * stretch**2 * unexplained / (1 + sizes / len(shared))
    roots = np.linalg.cholesky(scatter + (ridge + _SMALLEST_VARIANCE)[..., None] * identity)
    weights = (sizes[:, 0] + _WEIGHT_ROWS) / (sizes + _WEIGHT_ROWS).sum()
    return Gaussians(
        np.log(weights) - np.log(roots.diagonal(0, 1, 2)).sum(axis=1),
        np.ascontiguousarray(means.T),
        np.ascontiguousarray(np.transpose([precision_of(root) for root in roots])),
    )


def precision_of(root: Array) -> Array:
    """Return C⁻¹ from the lower-triangular L with C = L Lᵀ."""
    inverse = dtrtri(root, lower=True)[0]
    return inverse.T @ inverse
