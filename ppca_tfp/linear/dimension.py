"""How many latent dimensions a table supports. Each criterion scores ranks; higher is better."""

from bisect import bisect_left
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.inference.restarts import ROUGH
from ppca_tfp.linear import em
from ppca_tfp.linear.columns import DistinctColumns
from ppca_tfp.linear.model import largest_rank
from ppca_tfp.linear.routes import step_costs
from ppca_tfp.linear.spectrum import exact_route, exact_spectrum
from ppca_tfp.linear.starts import PILOT, spectral_start
from ppca_tfp.linear.trials import Trials
from ppca_tfp.selection.criteria import bic, low_rank_parameters
from ppca_tfp.selection.size_search import Choice, Scores, best_size, climb, close_in
from ppca_tfp.selection.validation import make_folds
from ppca_tfp.typing import Array

#: The most dimensions tried unless more are asked for. A row with gaps costs D M² operations.
MOST_COMPONENTS = 64

_CLEAR_RISE = 3
_ROWS_A_FULL_COLUMN = 5
# What an axis gains, in nats a row, if its variance is two thirds above that of the noise.
_MINOR_GAIN = 0.08
# With fewer cells than this times D in a column, noise alone makes axes nearly so strong, and the
# criteria already refuse them.
_ROWS_TO_SEE_MINOR_AXES = 16
_SHORTEST_SCREE = 3


class Verdict(NamedTuple):
    """The rank that a criterion chooses, and its scores for those that it tried.

    `eigenvalues` (D,) are those of the covariance, if the criterion has learned them.
    """

    rank: int
    scores: Scores
    eigenvalues: Array = np.empty(0)


def choose_rank(table: Table, rng: np.random.Generator, controls: Controls) -> Choice:
    """Return the best rank of at least 1, by the criterion that suits the table, and its scores."""
    if largest_rank(table) == 1:
        return 1, {}
    if table.is_partly_known:
        from ppca_tfp.linear.bayesian_pca.vb import fit_vb

        # No uncertain cell can be hidden and scored, but relevance needs only the likelihood.
        distinct = DistinctColumns(table).table
        most, rough = min(largest_rank(distinct), MOST_COMPONENTS), replace(controls, tol=PILOT.tol)
        fitted = fit_vb(distinct, most, rng, rough).parameters
        signal = np.pad(
            np.square(fitted.loadings[0]).sum(axis=0), (0, fitted.n_columns - fitted.rank)
        )
        return max(_without_scree(distinct, signal + fitted.noise[0], fitted.rank), 1), {}
    name, verdict = judge_ranks(table, "auto", MOST_COMPONENTS, rng, controls)
    score = "log_evidence" if name == "minka" else "cv_log_density"
    return max(verdict.rank, 1), {score: verdict.scores}


def judge_ranks(
    table: Table, criterion: str, most: int, rng: np.random.Generator, controls: Controls
) -> tuple[str, Verdict]:
    """Score ranks from 0 to `most` by one of `CRITERIA`, or by "auto", and name the one used.

    Constant columns and copies count for nothing. Cross-validation keeps the former in its fits,
    unscored, since at a high rank they drag the noise of the final fit to zero.

    Enough rows show any departure from equal noise, and a criterion then spends many dimensions
    on it. So where it takes over a third of them, "auto" drops any scree: a last run of axes that
    each gain little.
    """
    distinct = DistinctColumns(table).table
    if table.is_partly_known:
        if criterion not in ("auto", "bic"):
            raise ValueError(
                f"criterion={criterion!r} needs cells that are exact or missing. With limits, "
                "errors or discrete columns, use 'bic'."
            )
        return "bic", by_bic(distinct, min(most, largest_rank(distinct)), rng, controls)
    # Minka's evidence needs a complete table, and more rows than columns to be reliable.
    suited = "minka" if distinct.complete and distinct.n_rows > distinct.n_columns else "cv"
    name = suited if criterion == "auto" else criterion
    judged = DistinctColumns(table, keep_constant=True).table if name == "cv" else distinct
    verdict = CRITERIA[name](judged, min(most, largest_rank(distinct)), rng, controls)
    if criterion == "auto":
        verdict = verdict._replace(rank=_without_scree(distinct, verdict.eigenvalues, verdict.rank))
    return name, verdict


def _without_scree(table: Table, eigenvalues: Array, rank: int) -> int:
    """Drop a last run of minor axes, unless it is a plateau that ends in a step.

    A scree's axes gain less and less, but equal ones gain more and more as the noise falls.
    """
    is_long = table.counts.mean() >= _ROWS_TO_SEE_MINOR_AXES * table.n_columns
    if not is_long or 3 * rank <= table.n_columns:
        return rank
    levels = _log_likelihoods(eigenvalues, rank)
    major = int(np.argmax(levels - _MINOR_GAIN * np.arange(rank + 1)))
    is_concave = levels[major:].mean() > (levels[major] + levels[rank]) / 2
    return major if is_concave and 0 < major <= rank - _SHORTEST_SCREE else rank


def by_minka(table: Table, most: int, rng: np.random.Generator, controls: Controls) -> Verdict:
    """Laplace's approximation of log p(table | rank) (Minka, 2000), up to a constant."""
    if not table.complete:
        raise ValueError("Minka's evidence needs a table without gaps. Use 'cv' or 'bic'.")
    n_rows, n_columns = table.n_rows, table.n_columns
    eigenvalues = _all_eigenvalues(table)
    # Where eigenvalues tie the posterior is flat, and no flatter than the prior: the curvature
    # along a rotation is kept at 1 or more, in place of the formula's zero.
    scores = {}
    for rank in range(most + 1):
        kept = eigenvalues[:rank]
        smoothed = np.append(kept, np.full(n_columns - rank, eigenvalues[rank:].mean()))
        curvature = n_rows * (1 / smoothed - 1 / kept[:, None]) * (kept[:, None] - eigenvalues)
        half_sizes = (n_columns - np.arange(rank)) / 2
        log_prior = np.sum(gammaln(half_sizes) - half_sizes * np.log(np.pi) - np.log(2))
        scores[rank] = float(
            log_prior
            - n_rows / 2 * np.log(smoothed).sum()
            + (low_rank_parameters(n_columns, rank, is_isotropic=True) - 1) / 2 * np.log(2 * np.pi)
            - np.log(np.maximum(np.triu(curvature, 1), 1)).sum() / 2
            - rank / 2 * np.log(n_rows)
        )
    return Verdict(best_size(scores), scores, eigenvalues)


def by_bic(table: Table, most: int, rng: np.random.Generator, controls: Controls) -> Verdict:
    """The maximum log-likelihood, less ½ log N for each free parameter (-BIC / 2)."""
    table, n_columns = table.condensed(), table.n_columns

    def score(rank: int, log_likelihood: float) -> float:
        n_parameters = n_columns + low_rank_parameters(n_columns, rank, is_isotropic=True)
        in_units = log_likelihood - table.log_scale * table.n_observed
        return -bic(in_units, n_parameters, table.n_rows) / 2

    def score_of_fit(rank: int) -> float:
        fit = em.fit_ppca(table, spectral_start(table, rank, rng), replace(controls, tol=1e-5))
        return score(rank, em.log_likelihood(fit, table))

    if table.complete:
        levels = table.n_rows * _log_likelihoods(_all_eigenvalues(table), most)
        scores = {rank: score(rank, level) for rank, level in enumerate(levels)}
    else:
        scores = climb(score_of_fit, 0, most)
    return Verdict(best_size(scores), scores)


def by_cross_validation(
    table: Table, most: int, rng: np.random.Generator, controls: Controls
) -> Verdict:
    """The mean log predictive density of cells hidden from the fit, in working units.

    Unlike a squared error, this also marks down a model whose error bars are too narrow. Ranks
    just above the true one score nearly as well, so the choice is the smallest rank within one
    standard error of the best, cell for cell. A rank whose squared error is clearly above a lower
    one's is ruled out: narrow bars on a few quiet columns must not pay for worse values elsewhere.
    """
    trials = [Trials(fold, rng, controls) for fold in make_folds(table, rng)]
    if not trials:
        return Verdict(0, {0: 0.0})
    errors: dict[int, Array] = {}
    densities: dict[int, Array] = {}
    n_rows, n_columns = trials[0].table.data.shape
    most = ceiling = min(most, n_rows - 1, n_columns - 1)
    # Columns in unlike units can leave a valley between the low ranks and a full covariance.
    is_tall = most == n_columns - 1 and n_rows > _ROWS_A_FULL_COLUMN * most
    costs = step_costs(trials[0].table, most)
    tries_full = is_tall and costs.gaps < costs.latents

    @cache
    def score(rank: int) -> float:
        nonlocal ceiling
        if rank > ceiling and not (tries_full and rank == most):
            return -np.inf
        misses, variance = np.concatenate([fits.predict(rank) for fits in trials], axis=1)
        errors[rank] = misses**2
        densities[rank] = -(np.log(2 * np.pi * variance) + errors[rank] / variance) / 2
        rises = (_in_errors(errors[rank] - errors[lower]) for lower in errors if lower < rank)
        if max(rises, default=0) <= _CLEAR_RISE:
            return float(densities[rank].mean())
        if 2 * rank > n_columns:
            # The noise is collapsing. Beyond here, a good score would be luck.
            ceiling = min(ceiling, rank)
        return -np.inf

    scores = climb(score, 0, most)
    if tries_full:
        scores = close_in(score, scores | {most: score(most)})
    best = best_size(scores)
    # The further a trial has to climb, the further short it stops.
    shortfall = ROUGH.tol * max(scores[best] - scores[0], 1)

    def is_as_good(rank: int) -> bool:
        is_allowed = score(rank) > -np.inf
        return is_allowed and _in_errors(densities[best] - densities[rank] - shortfall) <= 1

    # The ladder closed in on the best, and may have stepped over the first that is as good.
    rank = min(filter(is_as_good, scores))
    below = max((tried for tried in scores if tried < rank), default=-1)
    rank = bisect_left(range(rank), True, below + 1, key=is_as_good)
    means = {tried: float(densities[tried].mean()) for tried in sorted(densities)}
    return Verdict(rank, means, trials[0].eigenvalues(rank))


CRITERIA = {"minka": by_minka, "bic": by_bic, "cv": by_cross_validation}


def _in_errors(differences: Array) -> float:
    """Return the mean of paired differences, in standard errors."""
    return float(differences.mean() / (differences.std() or 1) * np.sqrt(len(differences)))


def _all_eigenvalues(table: Table) -> Array:
    """All D eigenvalues of the covariance, none below the noise floor."""
    variances = exact_spectrum(table, 1, exact_route(table)).variances
    return np.maximum(np.pad(variances, (0, table.n_columns - len(variances))), table.noise_floor)


def _log_likelihoods(eigenvalues: Array, most: int) -> Array:
    """Return PPCA's greatest log-likelihood per row at each rank from 0 to `most`."""
    n_left = np.arange(len(eigenvalues), 0, -1)
    noise = np.cumsum(eigenvalues[::-1])[::-1] / n_left
    log_determinants = np.append(0, np.log(eigenvalues[:-1]).cumsum()) + n_left * np.log(noise)
    return -(len(eigenvalues) * (1 + np.log(2 * np.pi)) + log_determinants[: most + 1]) / 2
