"""Factor analysis of a standardised table: EM, the choice of method, and the number of factors."""

from dataclasses import replace
from functools import partial

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.restarts import first_of_best
from ppca_tfp.linear import em
from ppca_tfp.linear.dimension import MOST_COMPONENTS
from ppca_tfp.linear.factor_analysis.degeneracy import ledermann_bound
from ppca_tfp.linear.factor_analysis.profile import HEYWOOD_FLOOR, SIDE_FIT, fit_profile, refit
from ppca_tfp.linear.model import largest_rank
from ppca_tfp.linear.routes import by_quicker_route
from ppca_tfp.linear.starts import spectral_start
from ppca_tfp.selection.criteria import bic, low_rank_parameters
from ppca_tfp.selection.size_search import Choice, best_size, climb

# Past this size a step of the profile method, an eigendecomposition, costs too many steps of EM.
_LARGEST_PROFILED = 128
_LEAST_FIRST_NOISE = 0.02
# Over z, EM crawls as a noise variance nears zero. A step over the gaps is then worth so many.
_WORTH_OF_GAPS = 3
# A trial fit may stop this many nats a column short, which is little beside a factor's penalty.
_TRIAL_SHORTFALL = 0.05
_LEAST_UNSUPPORTED_UNIQUENESS = 0.5


def default_method(table: Table) -> str:
    """Name the quicker of "profile" and "em"."""
    return "profile" if table.complete and min(table.data.shape) <= _LARGEST_PROFILED else "em"


def fit_em(table: Table, rank: int, rng: np.random.Generator, controls: Controls) -> Fit[Density]:
    """Run EM, and again from the principal axes if the profile method led to a Heywood case."""
    table = table.condensed()
    start = _profile_start(table, rank)
    fit = continue_em(table, start or spectral_start(table, rank, rng), controls)
    is_suspect = (fit.parameters.noise < _LEAST_FIRST_NOISE * table.variance).any()
    if start is None or not (is_suspect and fit.converged):
        return fit
    rival = continue_em(table, spectral_start(table, rank, rng), SIDE_FIT)
    is_better = first_of_best([fit, rival], SIDE_FIT.tol) is rival
    return continue_em(table, rival.parameters, controls) if is_better else fit


def _profile_start(table: Table, rank: int, is_thorough: bool = True) -> Density | None:
    """Start near any small noise variances, which EM is slow to reach, if gaps are few."""
    has_few_gaps = not table.complete and table.counts.min() >= table.n_rows / 2
    if not has_few_gaps or min(table.data.shape) > _LARGEST_PROFILED:
        return None
    table = table.plain()
    start = fit_profile(table, rank, SIDE_FIT, is_thorough).parameters
    noise = table.variance - np.square(start.loadings).sum(axis=-1)
    # EM is as slow to revive a noise variance that starts near zero.
    return replace(start, noise=np.maximum(noise, _LEAST_FIRST_NOISE * table.variance))


def continue_em(table: Table, start: Density, controls: Controls) -> Fit[Density]:
    """Run EM from a start, by the quicker route."""
    latents = partial(em.fit_over_latents, table, is_isotropic=False, noise_floor=table.noise_floor)
    floor = np.maximum(HEYWOOD_FLOOR * table.variance, table.noise_floor)
    gaps = partial(em.fit_over_gaps, table, refit=partial(refit, floor), noise_floor=floor)
    return by_quicker_route(table, latents, gaps, start, controls, _WORTH_OF_GAPS)


def choose_n_factors(table: Table, rng: np.random.Generator, controls: Controls) -> Choice:
    """Return the number of factors, at least 1, that has the best BIC, and each one's BIC.

    No more are tried than the covariance can identify, which is Ledermann's bound, or than
    there are rows to support: near an exact fit the likelihood outgrows any penalty.
    """
    n_columns = table.n_columns
    share = table.n_observed / (table.n_rows * n_columns)
    supported = int(table.n_rows * max(share**2 / 3, share / 10))
    most = min(largest_rank(table), MOST_COMPONENTS, ledermann_bound(table), supported)
    if most <= 1:
        return 1, {}
    table = table.condensed()
    tol = _TRIAL_SHORTFALL * n_columns / table.n_observed
    trial = replace(controls, max_iter=SIDE_FIT.max_iter, tol=tol)

    def score(rank: int) -> float:
        if default_method(table) == "profile":
            fit = fit_profile(table, rank, trial)
        else:  # With gaps, further starts would cost too much.
            start = _profile_start(table, rank, is_thorough=False)
            fit = continue_em(table, start or spectral_start(table, rank, rng), trial)
        return -_bic(em.log_likelihood(fit, table), rank, table)

    scores = climb(score, 1, most)
    # In the data's units, and with the means counted, it is what the model's `bic` gives.
    rest = bic(-table.log_scale * table.n_observed, n_columns, table.n_rows)
    return best_size(scores), {"bic": {rank: rest - value for rank, value in scores.items()}}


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
