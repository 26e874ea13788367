"""Conjugate variational Bayes for x = W z + μ + noise, with gaps (Bishop, 1999).

The posterior is Π q(w_d, μ_d) Π q(z_n) q(noise), under the priors of `vb_priors`. A `Density` in
working units holds all of it but q(z), which the kernel's E-step makes optimal.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian.bayesian_regression import regress_with_prior
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import Statistics, expected_statistics
from ppca_tfp.gaussian.table import Table
from ppca_tfp.gaussian.threads import serial_blas
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linear.em import spectral_start
from ppca_tfp.linear.vb_priors import Priors
from ppca_tfp.typing import Array

# A column of W is dead once its mean holds less than this share of its second moment.
_DEAD_SHARE = 0.02


class _State(NamedTuple):
    """A posterior, with Σ_d log |Cov(w_d, μ_d)|."""

    density: Density
    log_determinant: float


class _Evaluated(NamedTuple):
    """A posterior, with its E-step and its ELBO per observed cell."""

    density: Density
    statistics: Statistics
    bound: float


def fit_vb(
    table: Table,
    max_rank: int,
    rng: np.random.Generator,
    controls: Controls,
    noise: str = "isotropic",
) -> Fit[Density]:
    """Fit Bayesian PCA, or Bayesian factor analysis if `noise` is "diagonal".

    Returns a density in the table's working units, with `uncertainty`, that has only the columns
    of W that the data support: from 0 to `max_rank`, strongest first. The history is the ELBO
    per observed cell, and never falls.
    """
    table = table.condensed()
    priors = Priors.of(table, noise)

    def evaluate(state: _State) -> _Evaluated:
        statistics = expected_statistics(state.density, table)
        bound = statistics.log_likelihood - priors.divergence(*state)
        return _Evaluated(state.density, statistics, bound / table.n_observed)

    def step(current: _Evaluated) -> tuple[float, _Evaluated]:
        swept = _sweep(current.density, current.statistics, priors)
        if np.mean(swept.density.noise / current.density.noise) > 0.9:
            pruned = evaluate(_prune(swept, priors))
            if pruned.bound >= current.bound:
                return current.bound, pruned
        return current.bound, evaluate(swept)

    with serial_blas():
        start = spectral_start(table, max_rank, rng)
        missing = 1 - table.n_observed / (table.n_rows * table.n_columns)
        start = replace(start, noise=np.maximum(start.noise, missing * priors.spread / 2))
        fit = run_em(
            step, evaluate(_sweep(start, expected_statistics(start, table), priors)), controls
        )
    return Fit(fit.parameters.density, fit.history, fit.converged)


def _sweep(density: Density, statistics: Statistics, priors: Priors) -> _State:
    """Update q(W, μ) and q(noise), then the latent basis."""
    columns = regress_with_prior(statistics, density.noise, priors.precisions(density))
    noise = priors.updated_noise(columns.residual[0], density.noise[0])
    (coefficients,), (covariance,) = columns.coefficients, columns.covariance
    updated = Density.gaussian(coefficients[:, -1], coefficients[:, :-1], noise, covariance)
    basis, offset = _best_basis(priors.second_moments(updated), statistics)
    stretch = 2 * density.n_columns * np.linalg.slogdet(basis)[1]
    return _State(updated.with_latent_map(basis, offset), columns.log_determinant.sum() + stretch)


def _best_basis(moments: Array, statistics: Statistics) -> tuple[Array, Array]:
    """Return the A and b for which writing A z + b for z raises the ELBO most.

    They centre and whiten z, and make E[WᵀW] diagonal (Luttinen and Ilin, 2010). The fit to the
    data is unchanged, and plain sweeps would need hundreds of steps to get there.
    """
    (mean,), (covariance,) = statistics.latent_moments()
    n_rows = statistics.cluster_sizes[0]
    gram, cross = moments[:-1, :-1], moments[:-1, -1]
    offset = np.linalg.solve(gram + n_rows * np.eye(len(mean)), n_rows * mean - cross)
    root = np.linalg.cholesky(covariance + np.outer(mean - offset, mean - offset))
    basis = root @ np.linalg.eigh(root.T @ gram @ root)[1][:, ::-1]
    return basis * np.where(basis.diagonal() < 0, -1, 1), offset


def _prune(state: _State, priors: Priors) -> _State:
    """Drop the columns of W whose precisions are on their way to infinity."""
    density = state.density
    signal = np.square(density.loadings[0]).T @ (1 / priors.spread)
    is_live = signal > _DEAD_SHARE * priors.second_moments(density).diagonal()[:-1]
    if is_live.all():
        return state
    density = density.with_latent_map(np.eye(density.rank)[:, is_live])
    return _State(density, np.linalg.slogdet(density.uncertainty)[1].sum())
