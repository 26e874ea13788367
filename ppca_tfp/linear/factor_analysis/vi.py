"""Factor analysis of a standardised table by `tfp.vi`."""

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import Minibatches
from ppca_tfp.inference.vi import Problem, run_vi
from ppca_tfp.joints.factor_analysis import collapsed_factor_analysis
from ppca_tfp.linear.surrogate import TableSurrogate
from ppca_tfp.linear.variational_model import LinearPosterior


def fit_collapsed(
    table: Table, start: Density, rng: np.random.Generator, controls: Controls
) -> Fit[LinearPosterior]:
    """Fit q(W) q(μ) q(ψ) to the joint with z integrated out, on minibatches of rows."""
    surrogate = TableSurrogate(table, start, "diagonal")
    unit, units = surrogate.unit, surrogate.units
    problem = Problem(
        joint=lambda n, mask: collapsed_factor_analysis(
            n, table.n_columns, start.rank, mask, units
        ),
        batches=Minibatches.of(table.condensed(), unit, rng),
        surrogate=surrogate.factors,
        variables=surrogate.variables,
        snapshot=surrogate.posterior,
        after_stage=surrogate.reanchor,
    )
    return run_vi(problem, controls, rng)
