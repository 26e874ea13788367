"""EM for x = W z + μ + noise, exact for missing cells. Densities are in working units.

There are two routes to the same maximum. One hides z, and regresses the columns on it. The other
hides only the gaps, and refits the model to the expected covariance. Either's history is the
log-likelihood less the penalty of `WeakPrior`, per observed cell.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.gaussian.statistics import expected_statistics, maximise
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.em import Coordinates, run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.restarts import ROUGH, first_of_best
from ppca_tfp.linalg.eigen import facing
from ppca_tfp.linear.closed_form import ppca_from_covariance
from ppca_tfp.linear.prior import Ridge, WeakPrior
from ppca_tfp.linear.routes import by_quicker_route
from ppca_tfp.linear.starts import DOUBTFUL_FALL, completed_start, spectral_start
from ppca_tfp.typing import Array

#: Takes a covariance (D, D) and the present density to a centred one that is likelier for it.
Refit = Callable[[Array, Density], Density]

# The length of a column of W, in standard deviations of the noise.
_FAINT_STRENGTH = 0.1
_UNLIKE_VARIANCES = 100


def search_ppca(
    table: Table,
    rank: int,
    rng: np.random.Generator,
    controls: Controls,
    noise: float | None,
    start: Density | None = None,
) -> Fit[Density]:
    """Fit from `start`; or from the principal axes, and again if that maximum may be a local one.

    It may be if some columns dwarf others. Their gaps then swamp the starting noise, and the weak
    axes are settled one by one as it falls, in an order that depends on the start. The second
    start is the table as a rough and roomier fit to its standardised columns completes it.
    """
    table = table.condensed()
    first = start or spectral_start(table, rank, rng)
    fit = fit_ppca(table, first, controls, noise)
    has_fallen = first.noise.mean() > DOUBTFUL_FALL * fit.parameters.noise.mean()
    is_uneven = table.variance.max() > _UNLIKE_VARIANCES * np.median(table.variance) > 0
    if start or table.complete or not (has_fallen and is_uneven and fit.converged):
        return fit
    even = Table(table.data, standardise=True).condensed()
    guide = spectral_start(even, min(2 * rank + 2, min(table.data.shape) - 1), rng)
    guide = fit_ppca(even, guide, ROUGH).parameters.scaled(even.scale / table.scale)
    rival = fit_ppca(table, completed_start(table, guide, rank, rng), controls, noise)
    return first_of_best([fit, rival], 10 * controls.tol)


def with_noise(density: Density, noise: float | None) -> Density:
    """Give a density this one noise variance, if it is known."""
    return Density.gaussian(density.means[0], density.loadings[0], noise) if noise else density


def fit_ppca(
    table: Table,
    start: Density,
    controls: Controls,
    noise: float | None = None,
    over_gaps: bool | None = None,
) -> Fit[Density]:
    """Climb from `start` with isotropic noise, learned or given; by default, the quicker way."""
    floor = noise or table.noise_floor
    start = with_noise(start, noise or start.noise.mean())

    def refit(covariance: Array, _: Density) -> Density:
        return ppca_from_covariance(covariance, start.rank, floor, noise)

    latents = partial(
        fit_over_latents, table, is_isotropic=True, noise_floor=floor, is_noise_known=bool(noise)
    )
    gaps = partial(fit_over_gaps, table, refit=refit, noise_floor=floor)
    if over_gaps is None:
        return by_quicker_route(table, latents, gaps, start, controls)
    return (gaps if over_gaps else latents)(start, controls)


def fit_over_latents(
    table: Table,
    start: Density,
    controls: Controls,
    is_isotropic: bool,
    noise_floor: Array | float,
    is_noise_known: bool = False,
) -> Fit[Density]:
    """Run EM, with one noise variance or one a column. Known noise stays as it is in `start`."""
    table, prior = table.condensed(), WeakPrior.of(table, start.rank)
    ridge = None if table.ridge is None else Ridge(table.ridge, table.n_rows)

    def step(density: Density) -> tuple[float, Density]:
        statistics = prior.add_to_statistics(expected_statistics(density, table), density)
        statistics = ridge.add_to_statistics(statistics, density) if ridge else statistics
        updated = maximise(statistics, is_isotropic, noise_floor)
        updated = ridge.shrunk(updated) if ridge else updated
        if is_noise_known:
            updated = replace(updated, noise=start.noise)
        return statistics.log_likelihood / table.n_observed, updated

    run = partial(run_em, step, coordinates=coordinates(table, noise_floor))
    fit = run(_above_floor(start, noise_floor), controls)
    while len(fit.history) < controls.max_iter and (revived := _revived(fit.parameters)):
        again = run(revived, replace(controls, max_iter=controls.max_iter - len(fit.history)))
        if again.history[-1] <= fit.history[-1] + controls.tol:
            break
        fit = replace(
            again, history=np.append(fit.history, again.history[again.history > fit.history[-1]])
        )
    return fit


def fit_over_gaps(
    table: Table, start: Density, controls: Controls, refit: Refit, noise_floor: Array | float
) -> Fit[Density]:
    """Run EM with only the gaps hidden."""
    prior = WeakPrior.of(table, start.rank)

    def step(density: Density) -> tuple[float, Density]:
        per_cell, mean, covariance = complete(density, table)
        penalty, covariance = prior.add_to_covariance(covariance, table.n_rows, density)
        objective = per_cell - penalty / table.n_observed
        updated = refit(covariance, density).shifted(mean)
        # Leaps can follow W only if it does not turn from step to step.
        return objective, replace(updated, loadings=facing(updated.loadings, density.loadings[0]))

    return run_em(step, _above_floor(start, noise_floor), controls, coordinates(table, noise_floor))


def _above_floor(start: Density, noise_floor: Array | float) -> Density:
    """From below the floor the first step would fall, since the M-step cannot stay there."""
    return replace(start, noise=np.maximum(start.noise, noise_floor))


def log_likelihood(fit: Fit[Density], table: Table) -> float:
    """Return that of all the observed cells, without the prior's penalty."""
    penalty = WeakPrior.of(table, fit.parameters.rank).penalty(fit.parameters)
    if table.ridge is not None:
        penalty += Ridge(table.ridge, table.n_rows).penalty(fit.parameters)
    return float(fit.history[-1] * table.n_observed + penalty)


def complete(density: Density, table: Table) -> tuple[float, Array, Array]:
    """Return the log-likelihood per observed cell, and the expected mean (D,) and covariance."""
    log_likelihood, (products,) = Gaussians.of(density).moments(table)
    mean = products[0, 1:] / table.n_rows
    covariance = products[1:, 1:] / table.n_rows - np.outer(mean, mean)
    return log_likelihood / table.n_observed, mean, covariance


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
