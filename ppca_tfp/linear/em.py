"""EM for x = W z + μ + noise, exact for missing cells. Densities are in working units."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import absorb_latent_moments, expected_statistics, regress_columns
from ppca_tfp.gaussian.table import Table
from ppca_tfp.gaussian.threads import serial_blas
from ppca_tfp.inference.em import Coordinates, run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linear.spectrum import (
    gram_spectrum,
    power_iteration,
)
from ppca_tfp.typing import Array

#: Takes each column's residual sum of squares and count of cells (D,) to noise variances.
NoiseUpdate = Callable[[Array, Array], Array | float]

_START_STEPS = 4
# The length of a column of W, in standard deviations of the noise.
_FAINT_STRENGTH = 0.1


def fit_ppca(
    table: Table, start: Density, controls: Controls, noise_variance: float | None = None
) -> Fit[Density]:
    """Maximise the likelihood of the observed cells with isotropic noise, learned or given."""
    start = Density.gaussian(
        start.means[0], start.loadings[0], noise_variance or start.noise.mean()
    )
    if noise_variance is not None:
        return fit_linear(table, start, controls, lambda *_: noise_variance, noise_variance)
    return fit_linear(
        table, start, controls, lambda residual, n: residual.sum() / n.sum(), table.noise_floor
    )


def fit_linear(
    table: Table,
    start: Density,
    controls: Controls,
    update_noise: NoiseUpdate,
    noise_floor: Array | float,
) -> Fit[Density]:
    """Run EM with any model of the noise. The history is the log-likelihood per observed cell."""
    table = table.condensed()

    def step(density: Density) -> tuple[float, Density]:
        statistics = expected_statistics(density, table)
        (coefficients,), (residual,) = regress_columns(statistics)
        noise = np.maximum(update_noise(residual, statistics.counts[0]), noise_floor)
        updated = Density.gaussian(coefficients[:, -1], coefficients[:, :-1], noise)
        objective = statistics.log_likelihood / table.n_observed
        return objective, absorb_latent_moments(updated, statistics)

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


def spectral_start(table: Table, rank: int, rng: np.random.Generator) -> Density:
    """Start from the principal axes of the table with its gaps at the column means.

    If column d is observed in a share p_d of the rows, that filling shrinks its loadings by
    p_d, which is undone here.
    """
    with serial_blas():
        if table.n_rows <= min(table.n_columns, 20 * rank) and table.is_at_hand:
            spectrum = gram_spectrum(table, rank)
        else:
            spectrum = power_iteration(table, rank, rng, Controls(_START_STEPS)).parameters
    share = table.counts / table.n_rows
    variances = spectrum.variances[:rank]
    filled_noise = spectrum.distortion[rank] / max(table.n_columns - rank, 1)
    # A column of W that starts at zero stays there.
    signal = np.maximum(variances - filled_noise, 0.01 * variances)
    loadings = spectrum.axes * np.sqrt(signal) / share[:, None]
    unexplained = table.typical_variance - np.square(loadings).sum() / table.n_columns
    # The fewer the cells, the rougher these axes, and EM recovers slowly from too little noise.
    roughness = 0.1 * (1 - share.mean()) ** 2 * table.typical_variance
    noise = max(unexplained, roughness, 0.1 * filled_noise, table.noise_floor)
    return Density.gaussian(np.zeros(table.n_columns), loadings, noise)


def random_start(table: Table, rank: int, rng: np.random.Generator) -> Density:
    """Start from loadings that know nothing of the table but its scale."""
    variance = table.typical_variance
    loadings = rng.normal(0, np.sqrt(variance / max(rank, 1)), (table.n_columns, rank))
    return Density.gaussian(np.zeros(table.n_columns), loadings, variance)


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
