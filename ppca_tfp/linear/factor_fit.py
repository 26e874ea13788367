"""Maximum-likelihood factor analysis of a standardised table."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.quasi_newton import Slope, run_quasi_newton
from ppca_tfp.linear import em
from ppca_tfp.linear.dimension import MOST_COMPONENTS, _climb, best_rank
from ppca_tfp.linear.model import largest_rank
from ppca_tfp.typing import Array

# Past this size a step of the profile method, an eigendecomposition, costs too many steps of EM.
_LARGEST_PROFILED = 128
_LONGEST_LOG_STEP = 3.0
_MOST_STARTS = 6
# A column with less of its variance as noise may have captured a factor for itself.
_SUSPECT_UNIQUENESS = 0.005
# Below this noise variance, a difference of sums of squares keeps too few digits.
_SMALL_NOISE = 1e-4
_TRIAL_TOLERANCE = 1e-5


def default_method(table: Table) -> str:
    """Name the quicker of "profile" and "em"."""
    is_small = min(table.n_rows, table.n_columns) <= _LARGEST_PROFILED
    return "profile" if table.complete and is_small else "em"


def fit_em(table: Table, rank: int, rng: np.random.Generator, controls: Controls) -> Fit[Density]:
    """Run EM with ψ_d set to column d's mean squared residual, from the principal axes."""
    table = table.condensed()
    start, floor = em.spectral_start(table, rank, rng), noise_floors(table, rank)
    start = replace(start, noise=np.maximum(start.noise, floor))
    return em.fit_linear(table, start, controls, np.divide, floor)


def noise_floors(table: Table, rank: int) -> Array:
    """Return the least noise variance that each column may have, (D,).

    The factors can pass through every cell of a column that is seldom observed, which says
    nothing about its noise.
    """
    is_scarce = (table.counts <= 2 * (rank + 1)) & (table.counts < table.n_rows)
    return np.maximum(is_scarce * table.variance / table.counts, table.noise_floor)


def fit_profile(
    table: Table, rank: int, rng: np.random.Generator, controls: Controls
) -> Fit[Density]:
    """Search over log ψ alone, with W at its best for each ψ (Jöreskog, 1967). No gaps.

    Unlike EM, this does not slow down as a noise variance nears zero. Such a (Heywood) solution is
    often one of several local maxima, so it draws further starts, which are the same every time.
    """
    rows, floor = _covariance_root(table), table.noise_floor
    evaluate = partial(_profile_slope, rows, table.variance, rank, floor)
    climb = partial(run_quasi_newton, evaluate, np.add, longest_step=_LONGEST_LOG_STEP)
    varies = table.variance > 0
    log_variance = np.where(varies, 0.0, 2 * np.log(floor))
    trial = replace(controls, tol=max(controls.tol, _TRIAL_TOLERANCE))
    fit = climb(log_variance - np.log(2), trial)
    if (fit.parameters[varies] < np.log(_SUSPECT_UNIQUENESS)).any():
        shares = np.random.default_rng(0).uniform(-4, 0, (_MOST_STARTS - 1, table.n_columns))
        others = [climb(log_variance + share, trial) for share in shares]
        # Starts that reach the same maximum tie, so that rounding cannot choose between them.
        level = max(each.history[-1] for each in (fit, *others)) - trial.tol
        fit = next(each for each in (fit, *others) if each.history[-1] >= level)
    polished = climb(
        fit.parameters, replace(controls, max_iter=controls.max_iter - len(fit.history) + 1)
    )
    fit = replace(polished, history=np.append(fit.history[:-1], polished.history))
    noise = floor + np.exp(fit.parameters)
    loadings = np.zeros((table.n_columns, rank))
    strengths, projections, _ = _split(rows, table.variance, noise, rank)
    loadings[:, : len(strengths)] = projections.T * np.sqrt(1 - 1 / strengths)
    density = Density.gaussian(np.zeros(table.n_columns), loadings * np.sqrt(noise)[:, None], noise)
    return Fit(density, fit.history, fit.converged)


SOLVERS = {"profile": fit_profile, "em": fit_em}


def choose_n_factors(table: Table, rng: np.random.Generator, controls: Controls) -> int:
    """Return the number of factors, at least 1, that has the best BIC.

    No more are tried than the covariance can identify, which is Ledermann's bound.
    """
    n_columns = table.n_columns
    identifiable = int((2 * n_columns + 1 - np.sqrt(8 * n_columns + 1)) / 2)
    most = min(largest_rank(table), MOST_COMPONENTS, identifiable, table.n_rows // 3)
    if most <= 1:
        return 1
    table, solve = table.condensed(), SOLVERS[default_method(table)]
    trial = replace(controls, tol=min(_TRIAL_TOLERANCE, 0.1 / table.n_observed))

    def score(extra: int) -> float:
        rank = extra + 1
        n_loadings = n_columns * rank - rank * (rank - 1) / 2
        log_likelihood = solve(table, rank, rng, trial).history[-1] * table.n_observed
        return float(log_likelihood - n_loadings / 2 * np.log(table.n_rows))

    return best_rank(_climb(score, most - 1)) + 1


def _covariance_root(table: Table) -> Array:
    """Return Y (min(N, D), D) with Yᵀ Y = S."""
    if table.n_rows <= table.n_columns:
        return table.block().values / np.sqrt(table.n_rows)
    variances, axes = np.linalg.eigh(table.covariance())
    return (axes * np.sqrt(np.maximum(variances, 0))).T * (table.variance > 0)


class _Split(NamedTuple):
    """Rows divided between m principal axes and the rest.

    strengths : (m,) the eigenvalues θ.
    projections : (m, D) the axes, each of length √θ.
    unexplained : (D,) the sum of squares left in each column.
    """

    strengths: Array
    projections: Array
    unexplained: Array


def _split(rows: Array, variance: Array, noise: Array, rank: int) -> _Split:
    """Take from Y Ψ^-½ up to `rank` axes whose variance exceeds that of the noise, which is 1."""
    whitened = rows * noise**-0.5
    projector = np.linalg.eigh(whitened @ whitened.T)[1][:, : -rank - 1 : -1]
    projections = projector.T @ whitened
    strengths = np.einsum("md,md->m", projections, projections)
    kept = strengths > 1
    strengths, projections = strengths[kept], projections[kept]
    if noise.min() > _SMALL_NOISE:
        return _Split(strengths, projections, variance / noise - (projections**2).sum(axis=0))
    whitened -= projector[:, kept] @ projections
    return _Split(strengths, projections, np.einsum("nd,nd->d", whitened, whitened))


def _profile_slope(
    rows: Array, variance: Array, rank: int, floor: float, log_excess: Array
) -> Slope:
    """The log-likelihood per cell at ψ = floor + exp(log_excess), and its slope.

    -2 log p = Σ_d (log 2πψ_d + unexplained_d) + Σ_m (log θ_m + 1). With h_d the share of column
    d's direction that lies outside the axes, its derivative in log ψ_d is h_d - unexplained_d,
    and its second derivative about h_d².
    """
    excess = np.exp(log_excess)
    noise, per_cell = floor + excess, 0.5 / len(excess)
    strengths, projections, unexplained = _split(rows, variance, noise, rank)
    deviance = (np.log(2 * np.pi * noise) + unexplained).sum() + (np.log(strengths) + 1).sum()
    outside = 1 - (1 / strengths) @ projections**2
    slope = (unexplained - outside) * (excess / noise)
    # As ψ nears zero the likelihood levels off like -ψ, whose curvature in log ψ is its slope.
    curvature = per_cell * ((outside * excess / noise) ** 2 + np.abs(slope) / 2 + 1e-12)
    return Slope(-per_cell * deviance, per_cell * slope, lambda gradient: gradient / curvature)
