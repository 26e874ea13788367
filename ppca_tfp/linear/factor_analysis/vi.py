"""Factor analysis of a standardised table by `tfp.vi`, from a random start."""

import numpy as np

from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import Minibatches
from ppca_tfp.inference.vi import Problem, run_vi
from ppca_tfp.joints.factor_analysis import collapsed_factor_analysis
from ppca_tfp.linear.starts import random_start
from ppca_tfp.linear.surrogate import LinearSurrogate
from ppca_tfp.linear.variational_model import LinearPosterior


def fit_collapsed(
    table: Table, rank: int, rng: np.random.Generator, controls: Controls
) -> Fit[LinearPosterior]:
    """Fit q(W) q(μ) q(ψ) to the joint with z integrated out, on minibatches of rows."""
    surrogate = LinearSurrogate(random_start(table, rank, rng), table.counts, "diagonal")
    problem = Problem(
        joint=lambda n_rows, mask: collapsed_factor_analysis(n_rows, table.n_columns, rank, mask),
        batches=Minibatches.of(table.condensed(), 1.0, rng),
        surrogate=surrogate.factors,
        variables=surrogate.variables,
        snapshot=lambda: LinearPosterior(surrogate.density(), surrogate.log_noise_std()),
        after_stage=surrogate.reanchor,
    )
    return run_vi(problem, controls, rng)
