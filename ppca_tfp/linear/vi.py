"""The linear models by `tfp.vi`. Starts are in working units, and hold the noise if it is known."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.adam import FIRST_RATE
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import Minibatches
from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.inference.vi import Problem, run_vi
from ppca_tfp.joints.bayesian_pca import collapsed_bayesian_pca, precision_factor
from ppca_tfp.linear.latent_surrogate import LatentSurrogate
from ppca_tfp.linear.setting import Setting, first_precisions
from ppca_tfp.linear.surrogate import LinearSurrogate
from ppca_tfp.linear.variational_model import LinearPosterior
from ppca_tfp.typing import Array

# With α free, little holds the length of a column of W, and the jitter of bold steps adds to it.
_RELEVANCE_RATE = 0.0125


def fit_linear(
    setting: Setting, rng: np.random.Generator, controls: Controls, is_collapsed: bool = True
) -> Fit[LinearPosterior]:
    """Fit q(W) q(μ) q(noise): PPCA for "isotropic" or "known" noise, or else factor analysis.

    Collapsed, z is integrated out and steps take minibatches. Otherwise PPCA's surrogate also has
    a factor for every z_nm, and each step takes the whole table.
    """
    table, unit, surrogate = setting.table, setting.unit, LinearSurrogate(setting, is_collapsed)
    joint = partial(setting.gaussian_joint, is_collapsed=is_collapsed)
    if is_collapsed:
        batches = Minibatches.of(table.condensed(), unit, rng)
        return run_vi(surrogate.problem(joint, batches), controls, rng)
    latent = LatentSurrogate(surrogate, table.working_rows() / unit)
    problem = Problem(
        joint=joint,
        batches=Minibatches.whole(table, unit),
        surrogate=lambda: surrogate.factors() | {"latent": latent.factor()},
        variables=[*surrogate.variables, *latent.variables],
        snapshot=lambda: replace(surrogate.posterior(), latent=latent.moments()),
        after_stage=latent.reanchor,
    )
    return run_vi(problem, controls, rng)


def fit_bayesian_pca(
    table: Table,
    start: Density,
    loadings_std: Array,
    rng: np.random.Generator,
    controls: Controls,
    priors: Mapping[str, Any] | None = None,
) -> Fit[LinearPosterior]:
    """Fit q(α) q(W) q(μ) q(σ²), from a conjugate fit and its α^-½ (M,), with its columns.

    Gradients switch a spare column off only slowly, and meanwhile it passes for noise.
    """
    alpha, log_width = first_precisions(table, loadings_std, priors)
    setting = Setting(table, start, "isotropic", priors, alpha**-0.5)
    surrogate, shift = LinearSurrogate(setting), 2 * np.log(setting.unit)
    # Given q(W), the best q(α) under the default prior is known, so it needs no variables.
    is_trained = "precision" in setting.units.priors
    own = tf.Variable(np.array([np.log(alpha) + shift, np.log(log_width)]))

    def factors() -> dict[str, Any]:
        parts = surrogate.factors()
        if is_trained:
            arguments = {"loc": own[0], "scale": tf.exp(own[1])}
        else:
            squares = tf.square(parts["coefficients"].mean()) + parts["coefficients"].variance()
            arguments = precision_factor(tf.stop_gradient(squares)[:, :-1])
        return parts | {"precision": tfd.LogNormal(**arguments)}

    def snapshot() -> LinearPosterior:
        centre, log_std = own.numpy()
        precision = {"loc": centre - shift, "scale": np.exp(log_std)}
        return replace(surrogate.posterior(), precision=precision if is_trained else None)

    shape = table.n_columns, start.rank
    problem = Problem(
        joint=lambda n_rows, mask: collapsed_bayesian_pca(n_rows, *shape, mask, setting.units),
        batches=Minibatches.of(table.condensed(), setting.unit, rng),
        surrogate=factors,
        variables=surrogate.variables + [own] * is_trained,
        snapshot=snapshot,
        after_stage=surrogate.reanchor,
        first_rate=FIRST_RATE if priors else _RELEVANCE_RATE,
    )
    return run_vi(problem, controls, rng)
