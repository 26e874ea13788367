"""EM for a mixture of Gaussians with full covariances, exact for missing cells."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians, Whitener
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.em import Coordinates, run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.mixture.covariance_family import PLAIN_STEPS
from ppca_tfp.mixture.groups import Groups
from ppca_tfp.mixture.prior import (
    FEWEST_ROWS,
    Prior,
    column_variances,
    softmax_weights,
    variance_floor,
)
from ppca_tfp.typing import Array


@dataclass(frozen=True)
class Full:
    """Any covariance (D, D). In a `Density` it is a diagonal plus a term of rank D - 1."""

    n_columns: int
    seeks_subspaces = False

    @property
    def rank(self) -> int:
        """D - 1."""
        return self.n_columns - 1

    def n_parameters(self, n_columns: int) -> int:
        """Count the entries of a triangle."""
        return n_columns * (n_columns + 1) // 2

    def start(self, groups: Groups, prior_rows: float, rng: np.random.Generator) -> Density:
        """Take each group's covariance, counting its gaps as independent cells of usual spread."""
        prior_rows = max(prior_rows, FEWEST_ROWS)
        scatter = np.array([residuals.T @ residuals for residuals in groups.residuals()])
        sizes = groups.sizes[:, None] + prior_rows
        _diagonals(scatter)[:] += (sizes - groups.counts) * groups.spread + sizes * groups.floor
        return full_density(groups.weights(prior_rows), groups.means, scatter / sizes[..., None])

    def conformed(self, density: Density) -> Density:
        """Return the density, since any covariance will do."""
        return density

    def typical_spread(self, start: Density) -> Array:
        """Return the clusters' mean variance in each column, (D,)."""
        return start.weights @ (start.noise + np.square(start.loadings).sum(axis=2))

    def run(self, table: Table, start: Density, prior: Prior, controls: Controls) -> Fit[Density]:
        """Run EM on the Cholesky factors."""
        floor = variance_floor(table)

        def step(gaussians: Gaussians) -> tuple[float, Gaussians]:
            whitener = Whitener(gaussians)
            log_likelihood, products = whitener.moments(table)
            penalty = prior.penalty(
                gaussians.weights, whitener.log_determinants, _diagonals(whitener.precisions)
            )
            updated = _maximise(products, gaussians.means, prior, floor)
            return (log_likelihood - penalty) / table.n_observed, updated

        leaps = _coordinates(start.n_clusters, table) if controls.max_iter > PLAIN_STEPS else None
        fit = run_em(step, _floored(_factorised(start), floor), controls, leaps)
        return fit.with_parameters(_as_density(fit.parameters))


def stepwise(density: Density, n_rows: float, batch: Table) -> tuple[float, Density]:
    """Return a batch's log-likelihood, and a density for it and the `n_rows` that came before."""
    log_likelihood, products = Whitener(_factorised(density)).moments(batch)
    means = np.insert(density.means, 0, 1, axis=1)
    implied = means[:, :, None] * means[:, None]
    implied[:, 1:, 1:] += covariances(density)
    products += n_rows * density.weights[:, None, None] * implied
    updated = _maximise(products, density.means, Prior(0, batch.variance), variance_floor(batch))
    return log_likelihood, _as_density(updated)


def _maximise(products: Array, means: Array, prior: Prior, floor: Array) -> Gaussians:
    """The M-step, from `Moments.products`. An empty cluster keeps its row of `means`."""
    imagined, real, sums = max(prior.n_rows, FEWEST_ROWS), products[:, :1, 0], products[:, 1:, 0]
    means = np.divide(sums, real, out=means.copy(), where=real > FEWEST_ROWS)
    scatter = products[:, 1:, 1:] - sums[:, :, None] * means[:, None]
    sizes = real + imagined
    _diagonals(scatter)[:] += imagined * prior.variance
    # Rounding grows with a cluster's distance from the origin, and must not leave a variance at 0.
    rounding = 1e-14 * len(floor) * _diagonals(products)[:, 1:] / sizes
    matrices = _at_least(scatter / sizes[..., None], np.maximum(floor, rounding))
    return Gaussians(sizes[:, 0] / sizes.sum(), means, _cholesky(matrices))


def _at_least(matrices: Array, floor: Array) -> Array:
    """Return the likeliest C ⪰ diag(floor) for each covariance (K, D, D); `floor` is (K, D).

    Adding the floor would not do: gaps hand it back to the next step, which adds it again.
    """
    excess = matrices.copy()
    _diagonals(excess)[:] -= floor
    if all(dpotrf(matrix)[1] == 0 for matrix in excess):
        return matrices
    std = np.sqrt(floor)[..., None]
    variances, axes = np.linalg.eigh(matrices / (std * std.swapaxes(1, 2)))
    lift = std * axes * np.sqrt(np.maximum(1 - variances, 0))[:, None]
    return matrices + lift @ lift.swapaxes(1, 2)


def _floored(gaussians: Gaussians, floor: Array) -> Gaussians:
    matrices = gaussians.roots @ gaussians.roots.swapaxes(1, 2)
    floors = np.broadcast_to(floor, gaussians.means.shape)
    return gaussians._replace(roots=_cholesky(_at_least(matrices, floors)))


def _cholesky(matrices: Array) -> Array:
    return np.linalg.cholesky(matrices).astype(np.float64, copy=False)


def _factorised(density: Density) -> Gaussians:
    return Gaussians(density.weights, density.means, _cholesky(covariances(density)))


def _as_density(gaussians: Gaussians) -> Density:
    weights, means, roots = gaussians
    return full_density(weights, means, roots @ roots.swapaxes(1, 2))


def covariances(density: Density) -> Array:
    """Return every cluster's covariance in full, (K, D, D)."""
    matrices = density.loadings @ density.loadings.swapaxes(1, 2)
    _diagonals(matrices)[:] += density.noise
    return matrices


def full_density(weights: Array, means: Array, matrices: Array) -> Density:
    """State positive-definite covariances (K, D, D) as diagonal plus rank D - 1.

    The smallest eigenvalue of the correlations goes on the diagonal, so units cost no precision.
    """
    std = np.sqrt(_diagonals(matrices))[..., None]
    variances, axes = np.linalg.eigh(matrices / (std * std.swapaxes(1, 2)))
    variances = np.maximum(variances, 1e-15 * variances[:, -1:])
    signal = np.sqrt(variances[:, :0:-1] - variances[:, :1])
    loadings = std * axes[..., :0:-1] * signal[:, None]
    return Density(weights, means, loadings, variances[:, :1] * std[..., 0] ** 2)


def _diagonals(matrices: Array) -> Array:
    """Return a writeable view (K, D) of the diagonals of (K, D, D)."""
    return np.einsum("kdd->kd", matrices)


def _coordinates(n_clusters: int, table: Table) -> Coordinates[Gaussians]:
    """log π, μ, and L with the log of its diagonal, all free of the columns' units."""
    unit, n_columns = np.sqrt(column_variances(table)), table.n_columns
    lowest = np.log(variance_floor(table) / unit**2) / 2

    def flatten(gaussians: Gaussians) -> Array:
        roots = gaussians.roots / unit[:, None]
        _diagonals(roots)[:] = np.log(_diagonals(roots))
        return np.concatenate([np.log(gaussians.weights), gaussians.means / unit, roots], axis=None)

    def unflatten(vector: Array) -> Gaussians:
        log_weights, means, roots = np.split(vector, [n_clusters, n_clusters * (1 + n_columns)])
        roots = roots.reshape(n_clusters, n_columns, n_columns)
        _diagonals(roots)[:] = np.exp(np.clip(_diagonals(roots), lowest, 50))
        means = means.reshape(n_clusters, n_columns) * unit
        return Gaussians(softmax_weights(log_weights), means, roots * unit[:, None])

    return Coordinates(flatten, unflatten)
