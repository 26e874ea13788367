"""Factor analysis of a standardised table: EM, the choice of method, and the number of factors."""

from dataclasses import replace

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.ladder import best_size, climb
from ppca_tfp.linear import em
from ppca_tfp.linear.dimension import MOST_COMPONENTS
from ppca_tfp.linear.factor_profile import fit_profile
from ppca_tfp.linear.model import largest_rank
from ppca_tfp.typing import Array

# Past this size a step of the profile method, an eigendecomposition, costs too many steps of EM.
_LARGEST_PROFILED = 128
_START = Controls(max_iter=40, tol=1e-5)
_LEAST_FIRST_NOISE = 0.02
_TRIAL_STEPS = 30
# A trial fit may stop this many nats a column short, which is little beside a factor's penalty.
_TRIAL_SHORTFALL = 0.005


def default_method(table: Table) -> str:
    """Name the quicker of "profile" and "em"."""
    return "profile" if table.complete and _is_small(table) else "em"


def fit_em(table: Table, rank: int, rng: np.random.Generator, controls: Controls) -> Fit[Density]:
    """Run EM from the principal axes or, if a small table has few gaps, from the profile method."""
    table = table.condensed()
    if table.complete or not _is_small(table) or table.counts.min() < table.n_rows / 2:
        return continue_em(table, em.spectral_start(table, rank, rng), controls)
    start = fit_profile(table, rank, rng, _START).parameters
    noise = table.variance - np.square(start.loadings).sum(axis=-1)
    # EM is slow to revive a noise variance that starts near zero.
    least = _LEAST_FIRST_NOISE * table.variance
    start = replace(start, noise=np.maximum(noise, least))
    fit = continue_em(table, start, controls)
    # A fit that is cut short must choose the same maximum as a full one, for a warm start's sake.
    is_ample = fit.converged or controls.max_iter >= _TRIAL_STEPS
    own = fit if is_ample else continue_em(table, start, Controls())
    if (own.parameters.noise >= least).all():
        return fit
    # A column that is almost free of noise is the sign of a maximum that has rivals.
    start = em.spectral_start(table, rank, rng)
    other = continue_em(table, start, controls)
    rival = other if is_ample else continue_em(table, start, Controls())
    return other if rival.history[-1] > own.history[-1] + _START.tol else fit


def _is_small(table: Table) -> bool:
    return min(table.n_rows, table.n_columns) <= _LARGEST_PROFILED


def continue_em(table: Table, start: Density, controls: Controls) -> Fit[Density]:
    """Run EM, with ψ_d set to column d's mean squared residual."""
    floor = noise_floors(table, start.rank)
    start = replace(start, noise=np.maximum(start.noise, floor))
    return em.fit_linear(table, start, controls, False, floor)


def noise_floors(table: Table, rank: int) -> Array:
    """Return the least noise variance that each column may have, (D,).

    The factors can pass through every cell of a column that is seldom observed, which says
    nothing about its noise.
    """
    is_scarce = (table.counts <= 2 * (rank + 1)) & (table.counts < table.n_rows)
    return np.maximum(is_scarce * table.variance / table.counts, table.noise_floor)


SOLVERS = {"profile": fit_profile, "em": fit_em}


def choose_n_factors(table: Table, rng: np.random.Generator, controls: Controls) -> int:
    """Return the number of factors, at least 1, that has the best BIC.

    No more are tried than the covariance can identify, which is Ledermann's bound, or than
    there are rows to support: near an exact fit the likelihood outgrows any penalty.
    """
    n_columns = table.n_columns
    identifiable = int((2 * n_columns + 1 - np.sqrt(8 * n_columns + 1)) / 2)
    share = table.n_observed / (table.n_rows * n_columns)
    supported = int(table.n_rows * max(share**2 / 3, share / 10))
    most = min(largest_rank(table), MOST_COMPONENTS, identifiable, supported)
    if most <= 1:
        return 1
    table, solve = table.condensed(), SOLVERS[default_method(table)]
    trial = replace(
        controls, max_iter=_TRIAL_STEPS, tol=_TRIAL_SHORTFALL * n_columns / table.n_observed
    )

    def score(rank: int) -> float:
        n_loadings = n_columns * rank - rank * (rank - 1) / 2
        log_likelihood = solve(table, rank, rng, trial).history[-1] * table.n_observed
        return float(log_likelihood - n_loadings / 2 * np.log(table.n_rows))

    return best_size(climb(score, 1, most))
