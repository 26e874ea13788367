"""The linear models by `tfp.vi`. Starts are in working units, and hold the noise if it is known."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import Minibatches
from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.inference.vi import Problem, run_vi
from ppca_tfp.joints.bayesian_pca import collapsed_bayesian_pca, precision_factor
from ppca_tfp.joints.factor_analysis import collapsed_factor_analysis
from ppca_tfp.joints.factors import independent
from ppca_tfp.joints.ppca import collapsed_ppca, ppca
from ppca_tfp.linear.latent_surrogate import LatentSurrogate
from ppca_tfp.linear.surrogate import TableSurrogate
from ppca_tfp.linear.variational_model import LinearPosterior
from ppca_tfp.typing import Array

# With α free, little holds the length of a column of W, and the jitter of bold steps adds to it.
_RELEVANCE_RATE = 0.0125


def fit_linear(
    table: Table,
    start: Density,
    noise: str,
    rng: np.random.Generator,
    controls: Controls,
    is_collapsed: bool = True,
) -> Fit[LinearPosterior]:
    """Fit q(W) q(μ) q(noise): PPCA for "isotropic" or "known" noise, or else factor analysis.

    Collapsed, z is integrated out and steps take minibatches. Otherwise PPCA's surrogate also has
    a factor for every z_nm, and each step takes the whole table.
    """
    surrogate = TableSurrogate(table, start, noise, is_coupled=is_collapsed)
    unit, units, shape = surrogate.unit, surrogate.units, (table.n_columns, start.rank)
    known = start.noise[0, 0] / unit**2 if noise == "known" else None

    def joint(n_rows: int, mask: Any) -> Any:
        if noise == "diagonal":
            return collapsed_factor_analysis(n_rows, *shape, mask, units)
        return (collapsed_ppca if is_collapsed else ppca)(n_rows, *shape, known, mask, units)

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
    table: Table, start: Density, loadings_std: Array, rng: np.random.Generator, controls: Controls
) -> Fit[LinearPosterior]:
    """Fit q(α) q(W) q(μ) q(σ²), from a conjugate fit and its α^-½ (M,), with its columns.

    Gradients switch a spare column off only slowly, and meanwhile it passes for noise.
    """
    surrogate = TableSurrogate(table, start, "isotropic", loadings_std)

    def factors() -> dict[str, Any]:
        # Given q(W), the best q(α) is known, so it needs no variables.
        parts = surrogate.factors()
        squares = parts["loadings"].mean() ** 2 + parts["loadings"].variance()
        arguments = precision_factor(tf.stop_gradient(squares))
        return parts | {"precision": independent(tfd.LogNormal(**arguments))}

    problem = surrogate.problem(
        lambda n_rows, mask: collapsed_bayesian_pca(n_rows, table.n_columns, start.rank, mask),
        Minibatches.of(table.condensed(), surrogate.unit, rng),
    )
    return run_vi(replace(problem, surrogate=factors, first_rate=_RELEVANCE_RATE), controls, rng)
