"""EM for mixtures whose covariances are W Wᵀ plus isotropic or diagonal noise.

These are mixtures of PPCA (Tipping and Bishop, 1999) and of factor analysers (Ghahramani and
Hinton, 1996).
"""

from dataclasses import dataclass, replace

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import (
    Statistics,
    expected_statistics,
    imaginary_statistics,
    maximise,
)
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.em import Coordinates, run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linalg.eigen import SPARE_DIRECTIONS, Product, leading_eigenpairs
from ppca_tfp.linalg.threads import add_up
from ppca_tfp.linear.em import fit_over_latents
from ppca_tfp.mixture.covariance_family import PLAIN_STEPS
from ppca_tfp.mixture.groups import Groups
from ppca_tfp.mixture.prior import (
    FEWEST_ROWS,
    Prior,
    column_variances,
    softmax_weights,
    variance_floor,
)
from ppca_tfp.selection.criteria import low_rank_parameters
from ppca_tfp.typing import Array

_POWER_STEPS = 2


@dataclass(frozen=True)
class LowRank:
    """C_k = W_k W_kᵀ + Ψ_k, with W_k (D, `rank`)."""

    rank: int
    is_isotropic: bool

    @property
    def seeks_subspaces(self) -> bool:
        """True unless the rank is 0."""
        return self.rank > 0

    def n_parameters(self, n_columns: int) -> int:
        """Count the entries of W, less its rotations, and the noise variances."""
        return low_rank_parameters(n_columns, self.rank, self.is_isotropic)

    def start(self, groups: Groups, prior_rows: float, rng: np.random.Generator) -> Density:
        """Fit each group's principal axes, with its gaps at its own means."""
        prior_rows = max(prior_rows, FEWEST_ROWS)
        unit = np.sqrt(self._pooled(groups.spread))
        loadings, noise = [], []
        for residuals, counts in zip(groups.residuals(), groups.counts, strict=True):
            residuals /= unit
            # A gap counts as a cell of the usual spread, so a sparse column cannot start collapsed.
            n_imagined = len(residuals) - counts + prior_rows
            squares = np.einsum("nd,nd->d", residuals, residuals)
            squares += n_imagined * groups.spread / unit**2
            variance = squares / (len(residuals) + prior_rows)
            factor = _principal_loadings(residuals, variance.mean(), self.rank, rng)
            explained = np.square(factor).sum(axis=1)
            loadings.append(factor * unit[:, None])
            unexplained = np.maximum(self._pooled(variance - explained), 1e-6 * variance.mean())
            noise.append(np.maximum(unexplained * unit**2, self._pooled(groups.floor)))
        weights = groups.weights(prior_rows)
        return Density(weights, groups.means, np.array(loadings), np.array(noise))

    def conformed(self, density: Density) -> Density:
        """Pool the noise if it is to be isotropic, which a change of units may have undone."""
        return replace(density, noise=self._pooled(density.noise))

    def typical_spread(self, start: Density) -> Array:
        """Return the clusters' mean noise, (D,)."""
        return start.weights @ start.noise

    def run(self, table: Table, start: Density, prior: Prior, controls: Controls) -> Fit[Density]:
        """Run parameter-expanded EM. One cluster with no prior of its own is a linear model."""
        floor = self._pooled(variance_floor(table))
        if start.n_clusters == 1 and self.rank and not prior.n_rows:
            return fit_over_latents(table, start, controls, self.is_isotropic, floor)
        if start.n_clusters == 1 and table.complete:
            table = table.condensed()

        def step(density: Density) -> tuple[float, Density]:
            objective, updated = self.step(table, density, prior)
            noise = np.maximum(updated.noise, floor)
            return objective / table.n_observed, replace(updated, noise=noise)

        unit = np.sqrt(self._pooled(column_variances(table)))
        leaps = _coordinates(start, unit, floor) if controls.max_iter > PLAIN_STEPS else None
        return run_em(step, start, controls, leaps)

    def step(self, table: Table, density: Density, prior: Prior) -> tuple[float, Density]:
        """Return the penalised log-likelihood of `density`, and a better density."""
        statistics = add_up([expected_statistics(density, table), _imagined(density, prior)])
        return statistics.log_likelihood, maximise(statistics, self.is_isotropic, 0.0)

    def _pooled(self, per_column: Array) -> Array:
        """Average (..., D) over the columns, keeping the shape, if they share their noise."""
        if not self.is_isotropic:
            return per_column
        return per_column.mean(axis=-1, keepdims=True).repeat(per_column.shape[-1], axis=-1)


def _principal_loadings(
    residuals: Array, mean_variance: float, rank: int, rng: np.random.Generator
) -> Array:
    """Return about the W (D, M) of PPCA for centred rows (n, D), however few they are."""
    n_rows, n_columns = residuals.shape
    if rank == 0:
        return np.empty((n_columns, 0))
    start = residuals.T @ rng.standard_normal((n_rows, rank + SPARE_DIRECTIONS))
    squares, axes, _ = leading_eigenpairs(
        Product.gram(residuals), rank, rng, start=start, max_steps=_POWER_STEPS
    )
    variances = squares / max(n_rows, 1)
    noise = max(mean_variance * n_columns - variances.sum(), 0) / (n_columns - rank)
    # A column of W that starts at zero stays there.
    return axes * np.sqrt(np.maximum(variances - noise, 0.01 * noise))


def _imagined(density: Density, prior: Prior) -> Statistics:
    """Return the statistics of the prior's rows, with minus the penalty as their likelihood.

    Such a row has E[z | x] = B (x - μ), with B = P⁻¹ Wᵀ Ψ⁻¹ and P = I + Wᵀ Ψ⁻¹ W.
    """
    n_rows, rank = max(prior.n_rows, FEWEST_ROWS), density.rank
    weighted = density.loadings.swapaxes(1, 2) / density.noise[:, None]
    precision = np.eye(rank) + weighted @ density.loadings
    covariance = np.asarray(np.linalg.inv(precision))
    gain = covariance @ weighted
    penalty = prior.penalty(
        density.weights,
        np.log(density.noise).sum(axis=1) + np.linalg.slogdet(precision)[1],
        1 / density.noise - (gain * weighted).sum(axis=1),
    )
    return imaginary_statistics(density, n_rows, prior.variance, gain, covariance, penalty)


def _coordinates(like: Density, unit: Array, floor: Array) -> Coordinates[Density]:
    """log π, log ψ and (W, μ), all free of the data's scale."""
    n_clusters, n_columns = like.means.shape

    def flatten(density: Density) -> Array:
        log_noise, coefficients = np.log(density.noise / floor), density.coefficients
        parts = np.log(density.weights), log_noise / 2, coefficients / unit[:, None]
        return np.concatenate(parts, axis=None)

    def unflatten(vector: Array) -> Density:
        log_weights, log_std, rest = np.split(vector, [n_clusters, n_clusters * (1 + n_columns)])
        coefficients = rest.reshape(n_clusters, n_columns, -1) * unit[:, None]
        noise = floor * np.exp(np.clip(2 * log_std, 0, 100)).reshape(n_clusters, n_columns)
        weights = softmax_weights(log_weights)
        return Density(weights, coefficients[..., -1], coefficients[..., :-1], noise)

    return Coordinates(flatten, unflatten)
