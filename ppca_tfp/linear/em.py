"""EM for x = W z + μ + noise, exact for missing cells. Densities are in working units."""

from dataclasses import replace
from functools import partial

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import expected_statistics, maximise
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.em import Coordinates, run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linear.starts import random_start, spectral_start  # noqa: F401
from ppca_tfp.typing import Array

# The length of a column of W, in standard deviations of the noise.
_FAINT_STRENGTH = 0.1


def fit_ppca(
    table: Table, start: Density, controls: Controls, noise_variance: float | None = None
) -> Fit[Density]:
    """Maximise the likelihood of the observed cells with isotropic noise, learned or given."""
    start = Density.gaussian(
        start.means[0], start.loadings[0], noise_variance or start.noise.mean()
    )
    floor = noise_variance or table.noise_floor
    return fit_linear(table, start, controls, True, floor, is_noise_known=bool(noise_variance))


def fit_linear(
    table: Table,
    start: Density,
    controls: Controls,
    is_isotropic: bool,
    noise_floor: Array | float,
    is_noise_known: bool = False,
) -> Fit[Density]:
    """Run EM, with one noise variance or one a column. Known noise stays as it is in `start`.

    The history is the log-likelihood per observed cell.
    """
    table = table.condensed()

    def step(density: Density) -> tuple[float, Density]:
        statistics = expected_statistics(density, table)
        updated = maximise(statistics, is_isotropic, noise_floor)
        if is_noise_known:
            updated = replace(updated, noise=start.noise)
        return statistics.log_likelihood / table.n_observed, updated

    run = partial(run_em, step, coordinates=coordinates(table, noise_floor))
    fit = run(start, controls)
    while len(fit.history) < controls.max_iter and (revived := _revived(fit.parameters)):
        again = run(revived, replace(controls, max_iter=controls.max_iter - len(fit.history)))
        if again.history[-1] <= fit.history[-1] + controls.tol:
            break
        fit = replace(
            again, history=np.append(fit.history, again.history[again.history > fit.history[-1]])
        )
    return fit


def _revived(density: Density) -> Density | None:
    """Give new strength to any axis of W that has all but vanished; None if none has.

    Early noise can shrink a real but weak axis so far that its regrowth looks like convergence.
    """
    std = np.sqrt(density.noise.T)
    whitened = density.loadings[0] / std
    if np.linalg.eigvalsh(whitened.T @ whitened).min(initial=1) > _FAINT_STRENGTH**2:
        return None
    axes, strengths, _ = np.linalg.svd(whitened, full_matrices=False)
    strengths[strengths <= _FAINT_STRENGTH] = 1
    return replace(density, loadings=(std * axes * strengths)[None])


def coordinates(table: Table, noise_floor: Array | float) -> Coordinates[Density]:
    """(W, μ) and log ψ, both free of the data's scale."""
    unit, n_columns = np.sqrt(table.typical_variance), table.n_columns

    def flatten(density: Density) -> Array:
        log_noise = np.log(density.noise[0] / noise_floor)
        return np.concatenate([density.coefficients.ravel() / unit, log_noise / 2])

    def unflatten(vector: Array) -> Density:
        coefficients = vector[:-n_columns].reshape(n_columns, -1) * unit
        noise = noise_floor * np.exp(np.clip(2 * vector[-n_columns:], 0, 100))
        return Density.gaussian(coefficients[:, -1], coefficients[:, :-1], noise)

    return Coordinates(flatten, unflatten)
