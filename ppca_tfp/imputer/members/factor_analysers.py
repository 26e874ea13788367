"""A mixture of factor analysers whose prior is one factor analyser fitted to the whole table.

    (w_kd, μ_kd) ~ N((w_d, μ_d), diag(ψ_kd / κ, ..., ψ_kd / κ, s_d)),    ψ_kd ≈ c_k ψ̄_d.

A cluster with few rows keeps the parent's loadings, and one with many learns its own, so dozens
of clusters can be fitted to hundreds of rows. If the parent's noise is isotropic, so is each
cluster's. Densities are in the table's working units.
"""

from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian.bayesian_regression import regress_with_prior
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Kernel
from ppca_tfp.gaussian.statistics import (
    Statistics,
    absorb_latent_moments,
    block_statistics,
    expected_statistics,
)
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.threads import row_slices, sum_items
from ppca_tfp.mixture.prior import column_variances
from ppca_tfp.typing import Array, Indices

# What each prior is worth, in rows.
_LOADING_ROWS = 3.0
_NOISE_ROWS = 15.0
_LATENT_ROWS = 3.0
_SCALE_CELLS = 5.0

_SMALLEST_NOISE_SHARE = 1e-9


class ShrunkMixture(NamedTuple):
    """A mixture, and its parent restated in the latent coordinates of each of its clusters."""

    density: Density
    parent: Density

    def shifted(self, offset: Array) -> "ShrunkMixture":
        """Return the mixture for x + offset."""
        return ShrunkMixture(self.density.shifted(offset), self.parent.shifted(offset))


def split(parent: Density, n_clusters: int) -> ShrunkMixture:
    """Start every cluster as a copy of a single Gaussian."""
    parts = parent.means, parent.loadings, parent.noise
    means, loadings, noise = (part.repeat(n_clusters, axis=0) for part in parts)
    copies = Density(np.full(n_clusters, 1 / n_clusters), means, loadings, noise)
    return ShrunkMixture(copies, copies)


def soft_step(mixture: ShrunkMixture, table: Table) -> ShrunkMixture:
    """Take one EM step toward the posterior mode."""
    return _maximise(mixture, expected_statistics(mixture.density, table), table)


def hard_step(mixture: ShrunkMixture, table: Table, labels: Indices) -> ShrunkMixture:
    """Take one EM step with each row held in its cluster (N,), at 1 / K of the arithmetic."""
    density = mixture.density

    def of_cluster(cluster: int) -> Statistics:
        own = density.means[cluster], density.loadings[cluster], density.noise[cluster]
        kernel, rows = Kernel(Density.gaussian(*own)), np.flatnonzero(labels == cluster)
        slices = row_slices(0, len(rows), max(kernel.width, table.n_columns)) or [slice(0)]
        sums = sum_items(lambda part: block_statistics(kernel, table.block(rows[part])), slices)
        return sums._replace(gram=np.broadcast_to(sums.gram, (len(sums.gram), 1, table.n_columns)))

    likelihood, latent, gram, cross, squares = zip(
        *map(of_cluster, range(density.n_clusters)), strict=True
    )
    statistics = Statistics(
        sum(likelihood), np.hstack(latent), np.hstack(gram), np.hstack(cross), np.vstack(squares)
    )
    return _maximise(mixture, statistics, table)


def _maximise(mixture: ShrunkMixture, statistics: Statistics, table: Table) -> ShrunkMixture:
    density, parent = mixture
    spread = column_variances(table)
    precision = np.repeat(_LOADING_ROWS / density.noise[..., None], density.rank + 1, axis=-1)
    precision[..., -1] = 1 / spread
    columns = regress_with_prior(statistics, density.noise, precision, parent.coefficients)
    residual, counts = columns.residual, statistics.counts
    if np.ptp(parent.noise) == 0:
        residual, counts = (part.sum(axis=1, keepdims=True) for part in (residual, counts))
    noise = _shrunk_noise(residual, counts, parent.noise[0, : counts.shape[1]])
    sizes = statistics.cluster_sizes + 1
    updated = Density(
        weights=sizes / sizes.sum(),
        means=columns.coefficients[..., -1],
        loadings=columns.coefficients[..., :-1],
        noise=np.maximum(noise, _SMALLEST_NOISE_SHARE * spread),
    )
    # Parameter expansion lets a cluster shrink to its own part of the parent's latent space.
    standard = _LATENT_ROWS * small.pack(np.eye(density.rank + 1))[:, None]
    smoothed = statistics._replace(latent=statistics.latent + standard)
    return ShrunkMixture(*(absorb_latent_moments(each, smoothed) for each in (updated, parent)))


def _shrunk_noise(residual: Array, counts: Array, parent_noise: Array) -> Array:
    """Pull each ψ_kd (K, D) toward its column's pooled noise times its cluster's own scale."""
    pooled = (residual.sum(axis=0) + 2 * parent_noise) / (counts.sum(axis=0) + 2)
    scale = ((residual / pooled).sum(axis=1) + _SCALE_CELLS) / (counts.sum(axis=1) + _SCALE_CELLS)
    return (residual + _NOISE_ROWS * np.outer(scale, pooled)) / (counts + _NOISE_ROWS)


def with_rank(parent: Density, rank: int, rng: np.random.Generator) -> Density:
    """Give a Gaussian exactly `rank` factors, keeping the variance of each column.

    Its weakest factors become noise. New ones start small and random, for clusters to grow.
    """
    loadings, noise = parent.loadings[0], parent.noise[0]
    n_new = max(rank - parent.rank, 0)
    new = rng.standard_normal((len(noise), n_new)) * np.sqrt(noise / (4 * max(n_new, 1)))[:, None]
    noise = noise * (0.75 if n_new else 1) + np.square(loadings[:, rank:]).sum(axis=1)
    shared = noise.mean() if np.ptp(parent.noise) == 0 else noise
    return Density.gaussian(parent.means[0], np.hstack([loadings[:, :rank], new]), shared)
