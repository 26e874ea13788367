"""PPCA by `tfp.vi`. Starts are in working units, and hold the noise variance if it is known."""

from dataclasses import replace

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import Minibatches, data_unit
from ppca_tfp.inference.vi import Problem, run_vi
from ppca_tfp.joints.ppca import collapsed_ppca, ppca
from ppca_tfp.joints.units import Units
from ppca_tfp.linear.ppca.latent_surrogate import LatentSurrogate
from ppca_tfp.linear.surrogate import LinearSurrogate
from ppca_tfp.linear.variational_model import LinearPosterior


def fit_collapsed(
    table: Table, start: Density, noise: str, rng: np.random.Generator, controls: Controls
) -> Fit[LinearPosterior]:
    """Fit q(W) q(μ) q(σ²) to the joint with z integrated out; `noise` is "isotropic" or "known"."""
    unit, units = data_unit(table), Units.of(table).standardised()
    known = start.noise[0, 0] / unit**2 if noise == "known" else None
    surrogate = LinearSurrogate.of(table, start, noise)
    problem = Problem(
        joint=lambda n, mask: collapsed_ppca(n, table.n_columns, start.rank, known, mask, units),
        batches=Minibatches.of(table.condensed(), unit, rng),
        surrogate=surrogate.factors,
        variables=surrogate.variables,
        snapshot=lambda: surrogate.posterior(unit),
        after_stage=surrogate.reanchor,
    )
    return run_vi(problem, controls, rng)


def fit_mean_field(
    table: Table, start: Density, noise: str, rng: np.random.Generator, controls: Controls
) -> Fit[LinearPosterior]:
    """Fit q(W) q(μ) q(σ²) Π q(z_nm) to the full joint, on the whole table at every step."""
    unit, units = data_unit(table), Units.of(table).standardised()
    known = start.noise[0, 0] / unit**2 if noise == "known" else None
    surrogate = LinearSurrogate.of(table, start, noise, is_coupled=False)
    latent = LatentSurrogate(surrogate, table.working_rows() / unit)
    problem = Problem(
        joint=lambda n_rows, mask: ppca(n_rows, table.n_columns, start.rank, known, mask, units),
        batches=Minibatches.whole(table, unit),
        surrogate=lambda: surrogate.factors() | {"latent": latent.factor()},
        variables=[*surrogate.variables, *latent.variables],
        snapshot=lambda: replace(surrogate.posterior(unit), latent=latent.moments()),
        after_stage=latent.reanchor,
    )
    return run_vi(problem, controls, rng)
