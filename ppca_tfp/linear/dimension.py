"""How many latent dimensions a table supports. Each criterion scores ranks; higher is better."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linear import em
from ppca_tfp.linear.columns import DistinctColumns
from ppca_tfp.linear.model import largest_rank
from ppca_tfp.linear.routes import step_costs
from ppca_tfp.linear.spectrum import decompose, exact_route
from ppca_tfp.linear.starts import spectral_start
from ppca_tfp.linear.trials import TRIAL_TOLERANCE, Trials
from ppca_tfp.selection.criteria import bic, low_rank_parameters
from ppca_tfp.selection.size_search import Scores, best_size, climb, close_in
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
    """The rank that a criterion chooses, and its scores for those that it tried."""

    rank: int
    scores: Scores


#: Gives a criterion's verdict when each dimension is charged so many nats a row.
Judge = Callable[[float], Verdict]


def choose_rank(table: Table, rng: np.random.Generator, controls: Controls) -> int:
    """Return the best rank of at least 1, by the criterion that suits the table."""
    if largest_rank(table) == 1:
        return 1
    return max(judge_ranks(table, "auto", MOST_COMPONENTS, rng, controls)[1].rank, 1)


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
    name = default_criterion(distinct) if criterion == "auto" else criterion
    judged = DistinctColumns(table, keep_constant=True).table if name == "cv" else distinct
    judge = CRITERIA[name](judged, min(most, largest_rank(distinct)), rng, controls)
    verdict = judge(0)
    is_long = distinct.counts.mean() >= _ROWS_TO_SEE_MINOR_AXES * distinct.n_columns
    if criterion == "auto" and is_long and 3 * verdict.rank > distinct.n_columns:
        major = judge(_MINOR_GAIN)
        if 0 < major.rank <= verdict.rank - _SHORTEST_SCREE and _fades(major, verdict.rank):
            return name, major
    return name, verdict


def _fades(major: Verdict, last: int) -> bool:
    """A scree's axes gain less and less, but equal ones gain more and more as the noise falls."""
    (first, scores), ranks = major, [rank for rank in major.scores if major.rank < rank < last]
    chord = np.interp(ranks, [first, last], [scores[first], scores[last]])
    return bool(sum(scores[rank] for rank in ranks) > chord.sum())


def default_criterion(table: Table) -> str:
    """Minka's evidence needs a complete table, and more rows than columns to be reliable."""
    return "minka" if table.complete and table.n_rows > table.n_columns else "cv"


def by_minka(table: Table, most: int, rng: np.random.Generator, controls: Controls) -> Judge:
    """Laplace's approximation of log p(table | rank) (Minka, 2000), up to a constant."""
    if not table.complete:
        raise ValueError("Minka's evidence needs a table without gaps. Use 'cv' or 'bic'.")
    n_rows, n_columns = table.n_rows, table.n_columns
    eigenvalues = _all_eigenvalues(table, rng, controls)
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
    return _judge_of_totals(scores, table.n_rows)


def by_bic(table: Table, most: int, rng: np.random.Generator, controls: Controls) -> Judge:
    """The maximum log-likelihood, less ½ log N for each free parameter (-BIC / 2)."""
    table, n_columns = table.condensed(), table.n_columns
    eigenvalues = _all_eigenvalues(table, rng, controls) if table.complete else None

    def score(rank: int) -> float:
        if eigenvalues is None:
            fit = em.fit_ppca(table, spectral_start(table, rank, rng), replace(controls, tol=1e-5))
            per_cell = em.log_likelihood(fit, table) / table.n_observed
        else:
            log_determinant = np.log(eigenvalues[:rank]).sum()
            log_determinant += (n_columns - rank) * np.log(eigenvalues[rank:].mean())
            per_cell = -(np.log(2 * np.pi) + 1 + log_determinant / n_columns) / 2
        log_likelihood = (per_cell - table.log_scale) * table.n_observed
        n_parameters = n_columns + low_rank_parameters(n_columns, rank, is_isotropic=True)
        return -bic(log_likelihood, n_parameters, table.n_rows) / 2

    scores = (
        {rank: score(rank) for rank in range(most + 1)} if table.complete else climb(score, 0, most)
    )
    return _judge_of_totals(scores, table.n_rows)


def by_cross_validation(
    table: Table, most: int, rng: np.random.Generator, controls: Controls
) -> Judge:
    """The mean log predictive density of cells hidden from the fit, in working units.

    Unlike a squared error, this also marks down a model whose error bars are too narrow. Ranks
    just above the true one score nearly as well, so the choice is the smallest rank within one
    standard error of the best, cell for cell. A rank whose squared error is clearly above a lower
    one's is ruled out: narrow bars on a few quiet columns must not pay for worse values elsewhere.
    """
    folds = make_folds(table, rng)
    if not folds:
        return _judge_of_totals({0: 0.0}, table.n_rows)

    trials = [Trials(fold, rng, controls) for fold in folds]
    errors: dict[int, Array] = {}
    densities: dict[int, Array] = {}
    n_rows, n_columns = folds[0].table.data.shape
    most = ceiling = min(most, n_rows - 1, n_columns - 1)
    # Columns in unlike units can leave a valley between the low ranks and a full covariance.
    is_tall = most == n_columns - 1 and n_rows > _ROWS_A_FULL_COLUMN * most
    costs = step_costs(folds[0].table, most)
    tries_full = is_tall and costs.gaps < costs.latents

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
    if tries_full and most not in scores:
        scores = close_in(score, scores | {most: score(most)})

    def scored(rank: int) -> float:
        if rank not in scores:
            scores[rank] = score(rank)
        return scores[rank]

    def judge(price: float) -> Verdict:
        charge = price / n_columns
        charged = {rank: scored(rank) - charge * rank for rank in scores}
        best = best_size(close_in(lambda rank: scored(rank) - charge * rank, charged))

        # The further a trial has to climb, the further short it stops.
        shortfall = TRIAL_TOLERANCE * max(scores[best] - scores[0], 1)

        def is_as_good(rank: int) -> bool:
            allowed = shortfall + charge * (best - rank)
            if scored(rank) == -np.inf:
                return False
            return _in_errors(densities[best] - densities[rank] - allowed) <= 1

        # The ladder closed in on the best, and may have stepped over the first that is as good.
        rank = min(filter(is_as_good, scores))
        below = max((tried for tried in scores if tried < rank), default=-1)
        rank = bisect_left(range(rank), True, below + 1, key=is_as_good)
        return Verdict(rank, {tried: float(densities[tried].mean()) for tried in sorted(densities)})

    return judge


def _judge_of_totals(scores: Scores, n_rows: int) -> Judge:
    """For scores in nats for the whole table."""

    def judge(price: float) -> Verdict:
        charged = {rank: score - price * n_rows * rank for rank, score in scores.items()}
        return Verdict(best_size(charged), scores)

    return judge


def _in_errors(differences: Array) -> float:
    """Return the mean of paired differences, in standard errors."""
    return float(differences.mean() / (differences.std() or 1) * np.sqrt(len(differences)))


CRITERIA = {"minka": by_minka, "bic": by_bic, "cv": by_cross_validation}


def _all_eigenvalues(table: Table, rng: np.random.Generator, controls: Controls) -> Array:
    """All D eigenvalues of the covariance, none below the noise floor."""
    variances = decompose(table, 1, exact_route(table), rng, controls).parameters.variances
    return np.maximum(np.pad(variances, (0, table.n_columns - len(variances))), table.noise_floor)
