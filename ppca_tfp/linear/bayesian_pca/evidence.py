"""Bayesian PCA by the evidence approximation (Bishop, 1998): EM, with α_m = D / |w_m|² inside."""

from dataclasses import replace

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import Statistics, expected_statistics
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linear.bayesian_pca.ard import Rule, fit_ard
from ppca_tfp.linear.bayesian_pca.priors import DEAD_VARIANCE, Priors

_MOST_CELLS_SPENT = 0.5


def fit_evidence(
    table: Table,
    max_rank: int,
    rng: np.random.Generator,
    controls: Controls,
    start: Density | None = None,
) -> Fit[Density]:
    """Find a mode of the posterior over W, μ and α, and a Gaussian around it.

    As in the update of α, all γ = D (M + 1) coefficients count as well determined, so σ² is the
    residual sum of squares over n - γ for n observed cells. The history is the approximate log
    evidence per cell, up to a constant. It jumps when a column is dropped, and never falls.

    A mode says little unless cells far outnumber coefficients, so W gets no more columns than
    keeps γ within n / 2.
    """
    table = table.condensed()
    priors = Priors.of(table, "isotropic")
    max_rank = min(max_rank, max(int(_MOST_CELLS_SPENT * table.counts.mean()) - 1, 1))

    def n_determined(density: Density) -> float:
        return min(
            np.minimum(table.counts, density.rank + 1).sum(), _MOST_CELLS_SPENT * table.n_observed
        )

    def update(density: Density, statistics: Statistics) -> tuple[Density, float]:
        (coefficients,) = priors.regress(density, statistics).coefficients
        # At the solution c, gram · c = cross - σ² α c.
        pull = density.noise.T * priors.precisions(density) * coefficients
        residual = statistics.squares.sum() - np.vdot(coefficients, statistics.cross[:, 0].T + pull)
        noise = max(residual / (table.n_observed - n_determined(density)), table.noise_floor)
        return Density.gaussian(coefficients[:, -1], coefficients[:, :-1], noise), 0.0

    def penalty(density: Density, _: float) -> float:
        variances = priors.variances(density)
        of_loadings = np.log(np.maximum(variances[:-1] / DEAD_VARIANCE, 1)).sum()
        occam = n_determined(density) * np.log(table.typical_variance / density.noise[0, 0])
        return (table.n_columns * (of_loadings + variances[-1]) + occam) / 2

    start = start and start.point_estimate()
    fit = fit_ard(table, max_rank, rng, controls, priors, Rule(update, penalty), start)
    mode = fit.parameters
    covariance = priors.regress(mode, expected_statistics(mode, table)).covariance
    return replace(fit, parameters=replace(mode, uncertainty=covariance))
