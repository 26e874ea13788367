"""A mixture of PPCA by `tfp.vi`, with the labels and latent vectors summed out."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import Minibatches
from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.inference.vi import Problem, run_vi
from ppca_tfp.joints.mixture import collapsed_mixture
from ppca_tfp.linear.setting import Setting
from ppca_tfp.linear.surrogate import LinearSurrogate
from ppca_tfp.linear.variational_model import LinearPosterior
from ppca_tfp.typing import Array


class MixturePosterior(NamedTuple):
    """A fitted surrogate posterior, in working units.

    clusters : that of every cluster's W, μ and noise.
    concentration : of the Dirichlet distribution of the weights, (K,).
    """

    clusters: LinearPosterior
    concentration: Array


def fit_collapsed(
    table: Table, start: Density, noise: str, rng: np.random.Generator, controls: Controls
) -> Fit[MixturePosterior]:
    """Fit q(π) q(W) q(μ) q(noise) on minibatches of rows. `noise` is "isotropic" or "diagonal"."""
    n_clusters, n_columns, rank = start.loadings.shape
    setting = Setting(table, start, noise)
    linear, unit, units = LinearSurrogate(setting), setting.unit, setting.units
    log_concentration = tf.Variable(np.log(1 + table.n_rows * start.weights))

    def factors() -> dict[str, Any]:
        if n_clusters == 1:
            return linear.factors()
        return linear.factors() | {"weights": tfd.Dirichlet(tf.exp(log_concentration))}

    def snapshot() -> MixturePosterior:
        concentration = np.exp(log_concentration.numpy())
        clusters = linear.posterior()
        density = replace(clusters.density, weights=concentration / concentration.sum())
        return MixturePosterior(replace(clusters, density=density), concentration)

    problem = Problem(
        joint=lambda n_rows, mask: collapsed_mixture(
            n_rows, n_columns, n_clusters, rank, noise, mask, units
        ),
        batches=Minibatches.of(table, unit, rng),
        surrogate=factors,
        variables=linear.variables + ([log_concentration] if n_clusters > 1 else []),
        snapshot=snapshot,
        after_stage=linear.reanchor,
    )
    return run_vi(problem, controls, rng)
