"""PCA by EM in the limit of no noise (Roweis, 1998), for a complete table."""

from dataclasses import replace

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import absorb_latent_moments, expected_statistics, regress_columns
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linear.em import coordinates
from ppca_tfp.linear.spectrum import Spectrum

# In place of zero, so that z has one (shortest) solution even if some axes are empty.
_VANISHING_NOISE = 1e-9


def fit_subspace(table: Table, start: Density, controls: Controls) -> Fit[Density]:
    """Alternate least squares for z and for (W, μ).

    The history is minus the log of the share of the variance left over. The result has the
    noise that the residuals imply, and the most likely variances within the subspace.
    """
    table = table.condensed()
    total = float(table.variance @ table.counts) or 1.0
    vanishing = _VANISHING_NOISE * table.typical_variance

    def least_squares(density: Density) -> tuple[float, Density]:
        statistics = expected_statistics(density, table)
        (coefficients,), residual = regress_columns(statistics)
        updated = Density.gaussian(coefficients[:, -1], coefficients[:, :-1], vanishing)
        left_over = residual.sum() / total + _VANISHING_NOISE
        return -np.log(left_over), absorb_latent_moments(updated, statistics)

    def rescale(density: Density) -> tuple[float, Density]:
        statistics = expected_statistics(density, table)
        objective = statistics.log_likelihood / table.n_observed
        return objective, absorb_latent_moments(density, statistics)

    start = Density.gaussian(start.means[0], start.loadings[0], vanishing)
    fit = run_em(least_squares, start, controls, coordinates(table, vanishing))
    spent = table.n_rows * start.rank  # The degrees of freedom that the rows' own z use up.
    noise = max(
        (np.exp(-fit.history[-1]) - _VANISHING_NOISE) * total / max(table.n_observed - spent, 1),
        table.noise_floor,
    )
    noisy = Density.gaussian(fit.parameters.means[0], fit.parameters.loadings[0], noise)
    return replace(fit, parameters=run_em(rescale, noisy, Controls(tol=controls.tol)).parameters)


def resolution(table: Table) -> float:
    """Return the variance below which this solver cannot tell an axis from none."""
    return 10 * _VANISHING_NOISE * table.typical_variance


def spectrum_of(density: Density) -> Spectrum:
    """Return the first M eigenpairs of the covariance W Wᵀ + σ² I."""
    axes, lengths, _ = np.linalg.svd(density.loadings[0], full_matrices=False)
    noise = density.noise[0]
    return Spectrum(lengths**2 + noise[0], axes, float(lengths @ lengths + noise.sum()))
