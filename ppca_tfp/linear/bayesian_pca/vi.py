"""Bayesian PCA by `tfp.vi`, with z integrated out, from a random start."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import Minibatches, data_unit
from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.inference.vi import Problem, run_vi
from ppca_tfp.joints.bayesian_pca import collapsed_bayesian_pca
from ppca_tfp.linear.bayesian_pca.ard import fit_with_room, stands_out
from ppca_tfp.linear.bayesian_pca.priors import expected_squares
from ppca_tfp.linear.starts import random_start
from ppca_tfp.linear.surrogate import LinearSurrogate, independent
from ppca_tfp.linear.variational_model import LinearPosterior


def fit_vi(
    table: Table, max_rank: int, rng: np.random.Generator, controls: Controls
) -> Fit[LinearPosterior]:
    """Fit q(α) q(W) q(μ) q(σ²), and keep the directions of W that stand out from the noise."""
    return fit_with_room(
        lambda rank: _fit_at(table, rank, rng, controls),
        max_rank,
        lambda posterior: posterior.density.rank,
    )


def _fit_at(
    table: Table, rank: int, rng: np.random.Generator, controls: Controls
) -> Fit[LinearPosterior]:
    unit, n_columns = data_unit(table), table.n_columns
    start = random_start(table, rank, rng).scaled(np.full(n_columns, 1 / unit))
    surrogate = LinearSurrogate(start, table.counts, "isotropic")

    def factors() -> dict[str, Any]:
        # Given q(W), the best log-normal q(α) is all but known, so it needs no variables.
        parts = surrogate.factors()
        squares = parts["loadings"].mean() ** 2 + parts["loadings"].variance()
        centre = -tf.math.log(tf.reduce_mean(squares, axis=0)) - 1 / n_columns
        precision = tfd.LogNormal(tf.stop_gradient(centre), np.sqrt(2 / n_columns))
        return parts | {"precision": independent(precision)}

    def snapshot() -> LinearPosterior:
        density = surrogate.density().scaled(np.full(n_columns, unit))
        density = density.with_latent_map(np.linalg.svd(density.loadings[0], False)[2].T)
        is_live = stands_out(density.point_estimate(), table)
        # Columns that are switched off still hold a little variance, in no particular direction.
        dropped = expected_squares(density)[:, :-1][:, ~is_live].sum() / n_columns
        density = replace(density, noise=density.noise + dropped)
        return LinearPosterior(
            density.with_latent_map(np.eye(rank)[:, is_live]), surrogate.log_noise_std()
        )

    problem = Problem(
        joint=lambda n_rows, mask: collapsed_bayesian_pca(n_rows, n_columns, rank, mask),
        batches=Minibatches.of(table.condensed(), unit, rng),
        surrogate=factors,
        variables=surrogate.variables,
        snapshot=snapshot,
        after_stage=surrogate.reanchor,
    )
    return run_vi(problem, controls, rng)
