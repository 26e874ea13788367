"""A mixture of PPCA by `tfp.vi`, with the labels and latent vectors summed out."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import Minibatches, data_unit
from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.inference.vi import Problem, run_vi
from ppca_tfp.joints.mixture import collapsed_mixture
from ppca_tfp.linear.surrogate import LinearSurrogate
from ppca_tfp.typing import Array


class MixturePosterior(NamedTuple):
    """A fitted surrogate posterior, in working units.

    density : its means, with the covariance of (W, μ) as its `uncertainty`.
    log_noise_std : standard deviation of the log noise variances, (K, 1) or (K, D).
    concentration : of the Dirichlet distribution of the weights, (K,).
    """

    density: Density
    log_noise_std: Array
    concentration: Array


def fit_collapsed(
    table: Table, start: Density, noise: str, rng: np.random.Generator, controls: Controls
) -> Fit[MixturePosterior]:
    """Fit q(π) q(W) q(μ) q(noise) on minibatches of rows. `noise` is "isotropic" or "diagonal"."""
    unit = np.full(table.n_columns, data_unit(table))
    n_clusters, n_columns, rank = start.loadings.shape
    linear = LinearSurrogate(start.scaled(1 / unit), table.counts, noise)
    log_concentration = tf.Variable(np.log(1 + table.n_rows * start.weights))

    def factors() -> dict[str, Any]:
        if n_clusters == 1:
            return linear.factors()
        return linear.factors() | {"weights": tfd.Dirichlet(tf.exp(log_concentration))}

    def snapshot() -> MixturePosterior:
        concentration = np.exp(log_concentration.numpy())
        density = replace(
            linear.density().scaled(unit), weights=concentration / concentration.sum()
        )
        log_noise_std = np.asarray(linear.log_noise_std()).reshape(n_clusters, -1)
        return MixturePosterior(density, log_noise_std, concentration)

    problem = Problem(
        joint=lambda n_rows, mask: collapsed_mixture(
            n_rows, n_columns, n_clusters, rank, noise, mask
        ),
        batches=Minibatches.of(table, unit[0], rng),
        surrogate=factors,
        variables=linear.variables + ([log_concentration] if n_clusters > 1 else []),
        snapshot=snapshot,
        after_stage=linear.reanchor,
    )
    return run_vi(problem, controls, rng)
