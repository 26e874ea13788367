"""PPCA by `tfp.vi`, from a random start."""

from typing import Any

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import Minibatches, data_unit
from ppca_tfp.inference.vi import Problem, run_vi
from ppca_tfp.joints.ppca import collapsed_ppca, ppca
from ppca_tfp.linear.ppca.latent_surrogate import LatentSurrogate
from ppca_tfp.linear.starts import random_start
from ppca_tfp.linear.surrogate import LinearSurrogate
from ppca_tfp.linear.variational_model import LinearPosterior


def fit_collapsed(
    table: Table, rank: int, noise: float | None, rng: np.random.Generator, controls: Controls
) -> Fit[LinearPosterior]:
    """Fit q(W) q(μ) q(σ²) to the joint with z integrated out, on minibatches of rows."""
    unit = data_unit(table)
    known = None if noise is None else noise / unit**2
    surrogate = _random_surrogate(table, rank, known, unit, rng)
    problem = Problem(
        joint=lambda n_rows, mask: collapsed_ppca(n_rows, table.n_columns, rank, known, mask),
        batches=Minibatches.of(table.condensed(), unit, rng),
        surrogate=surrogate.factors,
        variables=surrogate.variables,
        snapshot=lambda: _posterior(surrogate, unit),
        after_stage=surrogate.reanchor,
    )
    return run_vi(problem, controls, rng)


def fit_mean_field(
    table: Table, rank: int, noise: float | None, rng: np.random.Generator, controls: Controls
) -> Fit[LinearPosterior]:
    """Fit q(W) q(μ) q(σ²) Π q(z_nm) to the full joint, on the whole table at every step."""
    unit = data_unit(table)
    known = None if noise is None else noise / unit**2
    surrogate = _random_surrogate(table, rank, known, unit, rng)
    latent = LatentSurrogate(surrogate, observed=~np.isnan(table.data))
    problem = Problem(
        joint=lambda n_rows, mask: ppca(n_rows, table.n_columns, rank, known, mask),
        batches=Minibatches.whole(table, unit),
        surrogate=lambda: surrogate.factors() | {"latent": latent.factor()},
        variables=[*surrogate.variables, *latent.variables],
        snapshot=lambda: _posterior(surrogate, unit, latent.moments()),
        after_stage=latent.reanchor,
    )
    return run_vi(problem, controls, rng)


def _random_surrogate(
    table: Table, rank: int, known_noise: float | None, unit: float, rng: np.random.Generator
) -> LinearSurrogate:
    start = random_start(table, rank, rng).scaled(np.full(table.n_columns, 1 / unit))
    if known_noise is None:
        return LinearSurrogate(start, table.counts, "isotropic")
    start = Density.gaussian(start.means[0], start.loadings[0], known_noise)
    return LinearSurrogate(start, table.counts, "known")


def _posterior(surrogate: LinearSurrogate, unit: float, latent: Any = None) -> LinearPosterior:
    density = surrogate.density()
    density = density.scaled(np.full(density.n_columns, unit))
    return LinearPosterior(density, surrogate.log_noise_std(), latent)
