"""Bayesian PCA by `tfp.vi`, with z integrated out."""

from typing import Any

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import Minibatches
from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.inference.vi import Problem, run_vi
from ppca_tfp.joints.bayesian_pca import collapsed_bayesian_pca, precision_factor
from ppca_tfp.joints.factors import independent
from ppca_tfp.linear.bayesian_pca.priors import expected_squares
from ppca_tfp.linear.surrogate import TableSurrogate
from ppca_tfp.linear.variational_model import LinearPosterior

# With α free, little holds the length of a column of W, and the jitter of bold steps adds to it.
_FIRST_RATE = 0.0125


def fit_vi(
    table: Table, start: Density, rng: np.random.Generator, controls: Controls
) -> Fit[LinearPosterior]:
    """Fit q(α) q(W) q(μ) q(σ²), with the columns of `start`, a conjugate fit in working units.

    Gradients switch a spare column off only slowly, and meanwhile it passes for noise.
    """
    n_columns = table.n_columns
    loadings_std = np.sqrt(expected_squares(start)[:, :-1].mean(axis=0))
    surrogate = TableSurrogate(table, start, "isotropic", loadings_std)

    def factors() -> dict[str, Any]:
        # Given q(W), the best q(α) is known, so it needs no variables.
        parts = surrogate.factors()
        squares = parts["loadings"].mean() ** 2 + parts["loadings"].variance()
        arguments = precision_factor(tf.stop_gradient(squares))
        return parts | {"precision": independent(tfd.LogNormal(**arguments))}

    problem = Problem(
        joint=lambda n_rows, mask: collapsed_bayesian_pca(n_rows, n_columns, start.rank, mask),
        batches=Minibatches.of(table.condensed(), surrogate.unit, rng),
        surrogate=factors,
        variables=surrogate.variables,
        snapshot=surrogate.posterior,
        after_stage=surrogate.reanchor,
        first_rate=_FIRST_RATE,
    )
    return run_vi(problem, controls, rng)
