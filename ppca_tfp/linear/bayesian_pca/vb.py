"""Conjugate variational Bayes for x = W z + μ + noise, with gaps (Bishop, 1999).

The posterior is Π q(w_d, μ_d) Π q(z_n) q(noise), under the priors of `priors`. A `Density` in
working units holds all of it but q(z), which the kernel's E-step makes optimal.
"""

from dataclasses import replace

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import Statistics
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linear.bayesian_pca.analytic import analytic_posterior
from ppca_tfp.linear.bayesian_pca.ard import Rule, fit_ard
from ppca_tfp.linear.bayesian_pca.over_gaps import fit_over_gaps
from ppca_tfp.linear.bayesian_pca.priors import Priors


def fit_vb(
    table: Table,
    max_rank: int,
    rng: np.random.Generator,
    controls: Controls,
    noise: str = "isotropic",
    start: Density | None = None,
    is_rough: bool = False,
) -> Fit[Density]:
    """Fit Bayesian PCA, or Bayesian factor analysis if `noise` is "diagonal".

    Returns a density in the table's working units, with `uncertainty`, that has only the columns
    of W that the data support: from 0 to `max_rank`, strongest first. The history is the ELBO
    per observed cell, and never falls. A `start` in the same units, such as an earlier fit,
    takes the place of the spectral one and of `max_rank`. `is_rough` is as in `fit_ard`.
    """
    table = table.condensed()
    priors = Priors.of(table, noise)

    def update(density: Density, statistics: Statistics) -> tuple[Density, float]:
        columns = priors.regress(density, statistics)
        (coefficients,), (covariance,) = columns.coefficients, columns.covariance
        variances = priors.updated_noise(columns.residual[0], density.noise[0])
        covariance = covariance[: 1 if priors.is_shared else None]
        updated = Density.gaussian(coefficients[:, -1], coefficients[:, :-1], variances, covariance)
        return updated, columns.log_determinant.sum()

    if start is None and priors.is_shared:
        start = analytic_posterior(table, max_rank)
    rule = Rule(update, priors.divergence)
    fit = None
    if start is None and not priors.is_diagonal:
        fit = fit_over_gaps(table, max_rank, controls, rule)
    fit = fit or fit_ard(table, max_rank, rng, controls, priors, rule, start, is_rough)
    density = fit.parameters
    assert density.uncertainty is not None
    uncertainty = np.broadcast_to(
        density.uncertainty, (*density.coefficients.shape, density.rank + 1)
    )
    return replace(fit, parameters=replace(density, uncertainty=uncertainty))
