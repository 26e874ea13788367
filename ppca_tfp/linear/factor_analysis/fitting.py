"""Factor analysis of a standardised table: EM, the choice of method, and the number of factors."""

from dataclasses import replace
from functools import partial

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linear import em
from ppca_tfp.linear.dimension import MOST_COMPONENTS
from ppca_tfp.linear.factor_analysis.degeneracy import ledermann_bound
from ppca_tfp.linear.factor_analysis.profile import HEYWOOD_FLOOR, fit_profile, refit
from ppca_tfp.linear.model import largest_rank
from ppca_tfp.linear.routes import by_quicker_route, step_costs
from ppca_tfp.linear.starts import spectral_start
from ppca_tfp.selection.criteria import bic, low_rank_parameters
from ppca_tfp.selection.size_search import best_size, climb

# Past this size a step of the profile method, an eigendecomposition, costs too many steps of EM.
_LARGEST_PROFILED = 128
_START = Controls(max_iter=40, tol=1e-5)
_GENTLE, _RIVAL = Controls(max_iter=5), Controls(max_iter=40, tol=1e-4)
_LEAST_FIRST_NOISE = 0.02
_TRIAL_STEPS = 30
# If a column has so small a share of noise, steps over the gaps are worth this much more time.
_SLOW_UNIQUENESS, _WORTHWHILE_RATIO = 0.15, 3
# A trial fit may stop this many nats a column short, which is little beside a factor's penalty.
_TRIAL_SHORTFALL = 0.05
_LEAST_UNSUPPORTED_UNIQUENESS = 0.5


def default_method(table: Table) -> str:
    """Name the quicker of "profile" and "em"."""
    return "profile" if table.complete and _is_small(table) else "em"


def fit_em(table: Table, rank: int, rng: np.random.Generator, controls: Controls) -> Fit[Density]:
    """Run EM from the principal axes or, if a small table has few gaps, from the profile method."""
    table = table.condensed()
    if not _suits_profile_start(table):
        return continue_em(table, spectral_start(table, rank, rng), controls)
    start, least = _profile_start(table, rank, True), _LEAST_FIRST_NOISE * table.variance
    fit = continue_em(table, start, controls)
    # A fit that is cut short must choose the same maximum as a full one, for a warm start's sake.
    is_ample = fit.converged or controls.max_iter >= _TRIAL_STEPS
    own = fit if is_ample else continue_em(table, start, Controls())
    if (own.parameters.noise >= least).all():
        return fit
    # A column that is almost free of noise is the sign of a maximum that has rivals. Steps over z
    # are gentler than the profile method's, and so may lead to one.
    start = spectral_start(table, rank, rng)
    start = em.fit_over_latents(table, start, _GENTLE, False, table.noise_floor).parameters
    rival = continue_em(table, start, _RIVAL)
    if rival.history[-1] <= own.history[-1] + _START.tol:
        return fit
    return continue_em(table, rival.parameters, controls)


def _suits_profile_start(table: Table) -> bool:
    return not table.complete and _is_small(table) and table.counts.min() >= table.n_rows / 2


def _profile_start(table: Table, rank: int, is_thorough: bool) -> Density:
    start = fit_profile(table, rank, _START, is_thorough).parameters
    noise = table.variance - np.square(start.loadings).sum(axis=-1)
    # EM is slow to revive a noise variance that starts near zero.
    return replace(start, noise=np.maximum(noise, _LEAST_FIRST_NOISE * table.variance))


def _is_small(table: Table) -> bool:
    return min(table.n_rows, table.n_columns) <= _LARGEST_PROFILED


def continue_em(table: Table, start: Density, controls: Controls) -> Fit[Density]:
    """Run EM. Over z it crawls as a noise variance nears zero; over the gaps it does not."""
    costs = step_costs(table, start.rank)
    worth = _WORTHWHILE_RATIO if (start.noise < _SLOW_UNIQUENESS * table.variance).any() else 1
    latents = partial(em.fit_over_latents, table, is_isotropic=False, noise_floor=table.noise_floor)
    floor = np.maximum(HEYWOOD_FLOOR * table.variance, table.noise_floor)
    gaps = partial(em.fit_over_gaps, table, refit=partial(refit, floor), noise_floor=floor)
    return by_quicker_route(costs, latents, gaps, start, controls, worth)


def choose_n_factors(table: Table, rng: np.random.Generator, controls: Controls) -> int:
    """Return the number of factors, at least 1, that has the best BIC.

    No more are tried than the covariance can identify, which is Ledermann's bound, or than
    there are rows to support: near an exact fit the likelihood outgrows any penalty.
    """
    n_columns = table.n_columns
    share = table.n_observed / (table.n_rows * n_columns)
    supported = int(table.n_rows * max(share**2 / 3, share / 10))
    most = min(largest_rank(table), MOST_COMPONENTS, ledermann_bound(table), supported)
    if most <= 1:
        return 1
    table = table.condensed()
    trial = replace(
        controls, max_iter=_TRIAL_STEPS, tol=_TRIAL_SHORTFALL * n_columns / table.n_observed
    )

    def score(rank: int) -> float:
        return -_bic(em.log_likelihood(_trial_fit(table, rank, rng, trial), table), rank, table)

    return best_size(climb(score, 1, most))


def _bic(log_likelihood: float, rank: int, table: Table) -> float:
    n_parameters = low_rank_parameters(table.n_columns, rank, is_isotropic=False)
    return bic(log_likelihood, n_parameters, table.n_rows)


def restrained_if_unsupported(
    fit: Fit[Density], table: Table, rng: np.random.Generator, controls: Controls
) -> Fit[Density]:
    """Keep a lone factor from taking over half of any column, if BIC would rather have none.

    The likelihood is then almost flat, and often greatest where the factor copies one column.
    """
    floor = np.maximum(_LEAST_UNSUPPORTED_UNIQUENESS * table.variance, table.noise_floor)
    if fit.parameters.rank > 1 or (fit.parameters.noise >= floor).all():
        return fit
    variance = np.maximum(table.variance, table.noise_floor)
    independent = -table.counts @ (np.log(2 * np.pi * variance) + table.variance / variance) / 2
    if _bic(em.log_likelihood(fit, table), 1, table) < _bic(independent, 0, table):
        return fit
    return em.fit_over_latents(table, spectral_start(table, 1, rng), controls, False, floor)


def _trial_fit(
    table: Table, rank: int, rng: np.random.Generator, controls: Controls
) -> Fit[Density]:
    """Fit well enough to compare ranks. With gaps, further starts would cost too much."""
    if default_method(table) == "profile":
        return fit_profile(table, rank, controls)
    if _suits_profile_start(table):
        return continue_em(table, _profile_start(table, rank, False), controls)
    return continue_em(table, spectral_start(table, rank, rng), controls)
