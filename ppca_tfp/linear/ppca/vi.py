"""PPCA by `tfp.vi`. Starts are in working units, and hold the noise variance if it is known."""

from dataclasses import replace

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import Minibatches
from ppca_tfp.inference.vi import Problem, run_vi
from ppca_tfp.joints.ppca import collapsed_ppca, ppca
from ppca_tfp.linear.ppca.latent_surrogate import LatentSurrogate
from ppca_tfp.linear.surrogate import TableSurrogate
from ppca_tfp.linear.variational_model import LinearPosterior


def fit_collapsed(
    table: Table, start: Density, noise: str, rng: np.random.Generator, controls: Controls
) -> Fit[LinearPosterior]:
    """Fit q(W) q(μ) q(σ²) to the joint with z integrated out; `noise` is "isotropic" or "known"."""
    surrogate = TableSurrogate(table, start, noise)
    unit, units = surrogate.unit, surrogate.units
    known = start.noise[0, 0] / unit**2 if noise == "known" else None
    problem = Problem(
        joint=lambda n, mask: collapsed_ppca(n, table.n_columns, start.rank, known, mask, units),
        batches=Minibatches.of(table.condensed(), unit, rng),
        surrogate=surrogate.factors,
        variables=surrogate.variables,
        snapshot=surrogate.posterior,
        after_stage=surrogate.reanchor,
    )
    return run_vi(problem, controls, rng)


def fit_mean_field(
    table: Table, start: Density, noise: str, rng: np.random.Generator, controls: Controls
) -> Fit[LinearPosterior]:
    """Fit q(W) q(μ) q(σ²) Π q(z_nm) to the full joint, on the whole table at every step."""
    surrogate = TableSurrogate(table, start, noise, is_coupled=False)
    unit, units = surrogate.unit, surrogate.units
    known = start.noise[0, 0] / unit**2 if noise == "known" else None
    latent = LatentSurrogate(surrogate, table.working_rows() / unit)
    problem = Problem(
        joint=lambda n_rows, mask: ppca(n_rows, table.n_columns, start.rank, known, mask, units),
        batches=Minibatches.whole(table, unit),
        surrogate=lambda: surrogate.factors() | {"latent": latent.factor()},
        variables=[*surrogate.variables, *latent.variables],
        snapshot=lambda: replace(surrogate.posterior(), latent=latent.moments()),
        after_stage=latent.reanchor,
    )
    return run_vi(problem, controls, rng)
