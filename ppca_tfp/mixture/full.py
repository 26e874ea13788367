"""EM for a mixture of Gaussians with full covariances, exact for missing cells."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians, diagonals
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.em import Coordinates, run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.mixture.covariance_family import PLAIN_STEPS
from ppca_tfp.mixture.groups import Groups
from ppca_tfp.mixture.low_rank import LowRank
from ppca_tfp.mixture.prior import (
    FEWEST_ROWS,
    Prior,
    column_variances,
    softmax_weights,
    variance_floor,
)
from ppca_tfp.mixture.shrinkage import Shrinkage
from ppca_tfp.typing import Array

_STAND_IN_RANK = 5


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
        diagonals(scatter)[:] += (sizes - groups.counts) * groups.spread + sizes * groups.floor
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
        leaps = _coordinates(start.n_clusters, table) if controls.max_iter > PLAIN_STEPS else None
        fit = run_em(
            partial(step, table, prior=_Floored(prior, floor)),
            _factorised(start, floor),
            controls,
            leaps,
        )
        return fit.with_parameters(_as_density(fit.parameters))


@dataclass(frozen=True)
class NearlyFull(LowRank):
    """A few factors, which stand for a full covariance where each cell has a precision of its own.

    A row would otherwise cost D³ in every round that finds those.
    """

    seeks_subspaces = False

    @classmethod
    def of(cls, n_columns: int) -> "NearlyFull":
        """Return the family for so many columns."""
        return cls(min(n_columns - 1, _STAND_IN_RANK), is_isotropic=False)

    def n_parameters(self, n_columns: int) -> int:
        """Count those of the covariance that it stands for."""
        return Full(n_columns).n_parameters(n_columns)


class _Floored(NamedTuple):
    """A prior's imaginary rows, with the constraint C ⪰ diag(floor)."""

    prior: Prior
    floor: Array

    def penalty(self, gaussians: Gaussians) -> float:
        """Return what the objective subtracts from the log-likelihood."""
        precisions = gaussians.precision_diagonals
        return self.prior.penalty(gaussians.weights, gaussians.log_determinants, precisions)

    def maximise(self, products: Array, means: Array) -> Gaussians:
        """Make the M-step from `Moments.products`. An empty cluster keeps its row of `means`."""
        imagined = max(self.prior.n_rows, FEWEST_ROWS)
        real, sums = products[:, :1, 0], products[:, 1:, 0]
        means = np.divide(sums, real, out=means.copy(), where=real > FEWEST_ROWS)
        scatter = products[:, 1:, 1:] - sums[:, :, None] * means[:, None]
        sizes = real + imagined
        diagonals(scatter)[:] += imagined * self.prior.variance
        # Rounding grows with a cluster's distance from the origin, and must not leave a variance 0.
        rounding = 1e-14 * len(self.floor) * diagonals(products)[:, 1:] / sizes
        matrices = _at_least(scatter / sizes[..., None], np.maximum(self.floor, rounding))
        return Gaussians.from_covariances(sizes[:, 0] / sizes.sum(), means, matrices)


def step(
    table: Table, gaussians: Gaussians, prior: _Floored | Shrinkage
) -> tuple[float, Gaussians]:
    """Return the penalised log-likelihood per observed cell, and the Gaussians after a step."""
    log_likelihood, products = gaussians.moments(table)
    objective = (log_likelihood - prior.penalty(gaussians)) / table.n_observed
    return objective, prior.maximise(products, gaussians.means)


def stepwise(density: Density, n_rows: float, batch: Table) -> tuple[float, Density]:
    """Return a batch's log-likelihood, and a density for it and the `n_rows` that came before."""
    log_likelihood, products = _factorised(density).moments(batch)
    means = np.insert(density.means, 0, 1, axis=1)
    implied = means[:, :, None] * means[:, None]
    implied[:, 1:, 1:] += covariances(density)
    products += n_rows * density.weights[:, None, None] * implied
    prior = _Floored(Prior(0, batch.variance), variance_floor(batch))
    return log_likelihood, _as_density(prior.maximise(products, density.means))


def _at_least(matrices: Array, floor: Array) -> Array:
    """Return the likeliest C ⪰ diag(floor) for each covariance (K, D, D); `floor` is (K, D).

    Adding the floor would not do: gaps hand it back to the next step, which adds it again.
    """
    excess = matrices.copy()
    diagonals(excess)[:] -= floor
    if all(dpotrf(matrix)[1] == 0 for matrix in excess):
        return matrices
    std = np.sqrt(floor)[..., None]
    variances, axes = np.linalg.eigh(matrices / (std * std.swapaxes(1, 2)))
    lift = std * axes * np.sqrt(np.maximum(1 - variances, 0))[:, None]
    return matrices + lift @ lift.swapaxes(1, 2)


def _factorised(density: Density, floor: Array | None = None) -> Gaussians:
    matrices = covariances(density)
    if floor is not None:
        matrices = _at_least(matrices, np.broadcast_to(floor, density.means.shape))
    return Gaussians.from_covariances(density.weights, density.means, matrices)


def _as_density(gaussians: Gaussians) -> Density:
    return full_density(gaussians.weights, gaussians.means, gaussians.covariances)


def covariances(density: Density) -> Array:
    """Return every cluster's covariance in full, (K, D, D)."""
    matrices = density.loadings @ density.loadings.swapaxes(1, 2)
    diagonals(matrices)[:] += density.noise
    return matrices


def full_density(
    weights: Array, means: Array, matrices: Array, units: Array | None = None
) -> Density:
    """State positive-definite covariances (K, D, D) as diagonal plus rank D - 1.

    The smallest eigenvalue of the correlations goes on the diagonal, so units cost no precision.
    With `units` (K, D), the diagonal is in proportion to those variances.
    """
    std = np.sqrt(diagonals(matrices) if units is None else units)[..., None]
    variances, axes = np.linalg.eigh(matrices / (std * std.swapaxes(1, 2)))
    variances = np.maximum(variances, 1e-15 * variances[:, -1:])
    signal = np.sqrt(variances[:, :0:-1] - variances[:, :1])
    loadings = std * axes[..., :0:-1] * signal[:, None]
    return Density(weights, means, loadings, variances[:, :1] * std[..., 0] ** 2)


def with_most_noise(density: Density) -> Density:
    """Restate a density so that its diagonal follows each column's variance given the others."""
    matrices = covariances(density)
    std = np.sqrt(diagonals(matrices))
    precisions = np.linalg.inv(matrices / (std[..., None] * std[:, None])).diagonal(0, 1, 2)
    return full_density(density.weights, density.means, matrices, std**2 / np.abs(precisions))


def _coordinates(n_clusters: int, table: Table) -> Coordinates[Gaussians]:
    """log π, μ, and L with the log of its diagonal, all free of the columns' units."""
    unit, n_columns = np.sqrt(column_variances(table)), table.n_columns
    lowest = np.log(variance_floor(table) / unit**2) / 2
    units = small.pack(unit[:, None] * np.ones(n_columns))[:, None]
    pivots = small.packed_diagonal(n_columns)

    def flatten(gaussians: Gaussians) -> Array:
        roots = gaussians.packed_roots / units
        roots[pivots] = np.log(roots[pivots])
        return np.concatenate([np.log(gaussians.weights), gaussians.means / unit, roots], axis=None)

    def unflatten(vector: Array) -> Gaussians:
        log_weights, means, roots = np.split(vector, [n_clusters, n_clusters * (1 + n_columns)])
        roots = roots.reshape(-1, n_clusters)
        roots[pivots] = np.exp(np.clip(roots[pivots], lowest[:, None], 50))
        means = means.reshape(n_clusters, n_columns) * unit
        return Gaussians(softmax_weights(log_weights), means, roots * units)

    return Coordinates(flatten, unflatten)
