"""Noisy ICA by `tfp.vi`."""

from dataclasses import replace

import numpy as np

from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import Minibatches, data_unit
from ppca_tfp.inference.vi import Problem, run_vi
from ppca_tfp.joints.ica import collapsed_ica
from ppca_tfp.linear.ica.fitting import Mixing
from ppca_tfp.linear.surrogate import LinearSurrogate


def fit_variational(
    table: Table, start: Mixing, rng: np.random.Generator, controls: Controls
) -> tuple[Fit[Mixing], np.ndarray | None]:
    """Fit q(A) q(μ) q(σ²) on minibatches of rows. Also return the deviation of log σ²."""
    units = np.full(table.n_columns, data_unit(table))
    surrogate = LinearSurrogate(start.density.scaled(1 / units), table.counts, "isotropic")
    problem = Problem(
        joint=lambda n_rows, mask: collapsed_ica(n_rows, table.n_columns, start.families, mask),
        batches=Minibatches.of(table, units[0], rng),
        surrogate=surrogate.factors,
        variables=surrogate.variables,
        snapshot=lambda: replace(start, density=surrogate.density().scaled(units)),
        after_stage=surrogate.reanchor,
    )
    return run_vi(problem, controls, rng), surrogate.log_noise_std()
