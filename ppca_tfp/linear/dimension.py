"""How many latent dimensions a table supports. Each criterion scores ranks; higher is better."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ppca_tfp.gaussian.cells import cell_moments
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians, Whitener
from ppca_tfp.gaussian.rows import some_rows
from ppca_tfp.gaussian.sparse import ObservedCells
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.inference.holdout import N_FOLDS, hidden_folds
from ppca_tfp.inference.ladder import Scores, best_size, climb, close_in
from ppca_tfp.linear import em
from ppca_tfp.linear.closed_form import ppca_from_covariance
from ppca_tfp.linear.columns import DistinctColumns
from ppca_tfp.linear.model import largest_rank
from ppca_tfp.linear.routes import step_costs
from ppca_tfp.linear.spectrum import decompose, exact_route
from ppca_tfp.linear.starts import completed_start, is_worth_completing, spectral_start
from ppca_tfp.typing import Array, Indices, Mask

#: The most dimensions tried unless more are asked for. A row with gaps costs D M² operations.
MOST_COMPONENTS = 64

_ENOUGH_HIDDEN_CELLS = 2000
_MOST_FOLDS = 5
_ENOUGH_OBSERVED_CELLS = 2_000_000
_FEWEST_TRIAL_STEPS, _MOST_TRIAL_STEPS, _TRIAL_TOLERANCE = 3, 12, 1e-3
# About how many steps a search takes at its highest ranks, which share one loading of Numba.
_SEARCH_STEPS = 150
_CLEAR_RISE = 3
_ROWS_A_FULL_COLUMN = 5
_FEWEST_ROWS, _MOST_DENSE_CELLS = 200, 2**23
_SPARSE_SHARE = 0.12


class Verdict(NamedTuple):
    """The rank that a criterion chooses, and its scores for those that it tried."""

    rank: int
    scores: Scores


def choose_rank(
    table: Table, rng: np.random.Generator, controls: Controls, most: int = MOST_COMPONENTS
) -> int:
    """Return the best rank of at least 1, by the criterion that suits the table."""
    if min(largest_rank(table), most) == 1:
        return 1
    return max(judge_ranks(table, "auto", most, rng, controls)[1].rank, 1)


def judge_ranks(
    table: Table, criterion: str, most: int, rng: np.random.Generator, controls: Controls
) -> tuple[str, Verdict]:
    """Score ranks from 0 to `most` by one of `CRITERIA`, or by "auto", and name the one used.

    Constant columns and copies count for nothing. Cross-validation keeps the former in its fits,
    unscored, since at a high rank they drag the noise of the final fit to zero.
    """
    distinct = DistinctColumns(table).table
    criterion = default_criterion(distinct) if criterion == "auto" else criterion
    judged = DistinctColumns(table, keep_constant=True).table if criterion == "cv" else distinct
    return criterion, CRITERIA[criterion](judged, min(most, largest_rank(distinct)), rng, controls)


def default_criterion(table: Table) -> str:
    """Minka's evidence needs a complete table, and more rows than columns to be reliable."""
    return "minka" if table.complete and table.n_rows > table.n_columns else "cv"


def by_minka(table: Table, most: int, rng: np.random.Generator, controls: Controls) -> Verdict:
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
            + (_n_angles(n_columns, rank) + rank) / 2 * np.log(2 * np.pi)
            - np.log(np.maximum(np.triu(curvature, 1), 1)).sum() / 2
            - rank / 2 * np.log(n_rows)
        )
    return Verdict(best_size(scores), scores)


def by_bic(table: Table, most: int, rng: np.random.Generator, controls: Controls) -> Verdict:
    """The maximum log-likelihood, less ½ log N for each free parameter (-BIC / 2)."""
    table, n_columns = table.condensed(), table.n_columns
    eigenvalues = _all_eigenvalues(table, rng, controls) if table.complete else None

    def score(rank: int) -> float:
        if eigenvalues is None:
            start = spectral_start(table, rank, rng)
            per_cell = em.fit_ppca(table, start, replace(controls, tol=1e-5)).history[-1]
        else:
            log_determinant = np.log(eigenvalues[:rank]).sum()
            log_determinant += (n_columns - rank) * np.log(eigenvalues[rank:].mean())
            per_cell = -(np.log(2 * np.pi) + 1 + log_determinant / n_columns) / 2
        n_parameters = _n_angles(n_columns, rank) + rank + n_columns + 1
        penalty = n_parameters / 2 * np.log(table.n_rows)
        return float((per_cell - table.log_scale) * table.n_observed - penalty)

    scores = (
        {rank: score(rank) for rank in range(most + 1)} if table.complete else climb(score, 0, most)
    )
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
    sample = _sample(table, rng)
    rows, columns = sample.cells.tocoo().coords
    n_folds = min(-(-_ENOUGH_HIDDEN_CELLS * N_FOLDS // len(columns)), _MOST_FOLDS)
    varies = (np.bincount(columns, np.abs(sample.cells.data)) > 0)[columns]
    folds = [
        (hidden, _Trials(_training_table(sample, hidden), rng, controls))
        for fold in hidden_folds(columns, n_folds, rng)
        if (hidden := fold & varies).any()
    ]
    if not folds:
        return Verdict(0, {0: 0.0})

    truth = np.concatenate([sample.cells.data[hidden] for hidden, _ in folds])
    errors: dict[int, Array] = {}
    densities: dict[int, Array] = {}
    n_rows, n_columns = sample.shape
    most = ceiling = min(most, n_rows - 1, n_columns - 1)
    # Columns in unlike units can leave a valley between the low ranks and a full covariance.
    is_tall = most == n_columns - 1 and n_rows > _ROWS_A_FULL_COLUMN * most
    costs = step_costs(folds[0][1].table, most)
    tries_full = is_tall and costs.gaps < costs.latents

    def score(rank: int) -> float:
        nonlocal ceiling
        if rank > ceiling and not (tries_full and rank == most):
            return -np.inf
        parts = [fits.predict(rank, rows[hidden], columns[hidden]) for hidden, fits in folds]
        mean, variance = np.concatenate(parts, axis=1)
        errors[rank] = (truth - mean) ** 2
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
    best = densities[best_size(scores)]
    rank = min(r for r in scores if scores[r] > -np.inf and _in_errors(best - densities[r]) <= 1)
    return Verdict(rank, {tried: float(densities[tried].mean()) for tried in sorted(densities)})


def _in_errors(differences: Array) -> float:
    """Return the mean of paired differences, in standard errors."""
    return float(differences.mean() / (differences.std() or 1) * np.sqrt(len(differences)))


CRITERIA = {"minka": by_minka, "bic": by_bic, "cv": by_cross_validation}


class _Trials:
    """PPCA fits of one table, each started from the nearest fit of lower rank.

    The start is the closed form for the table as that fit completes it, which is nearly the
    answer if gaps are few. EM from the column means would take several times as many steps.
    """

    def __init__(self, table: Table, rng: np.random.Generator, controls: Controls) -> None:
        self.table, self._rng = table, rng
        self._missing = 1 - table.n_observed / (table.n_rows * table.n_columns)
        # Each step closes about the observed share of what remains.
        n_steps = min(round(_FEWEST_TRIAL_STEPS / (1 - self._missing)), _MOST_TRIAL_STEPS)
        self._controls = replace(controls, max_iter=n_steps, tol=_TRIAL_TOLERANCE)
        self._fitted: dict[int, Density] = {}

    def predict(self, rank: int, rows: Indices, columns: Indices) -> tuple[Array, Array]:
        """Fit with this many components, and return the mean and variance of some gaps."""
        table, costs = self.table, step_costs(self.table, rank)
        over_gaps, controls = costs.favour_gaps(_SEARCH_STEPS), self._controls
        if costs.gaps < costs.latents:
            # A high rank may overfit only as EM goes on. One route or the other is cheap here.
            controls = replace(controls, max_iter=_MOST_TRIAL_STEPS)
        fit = em.fit_ppca(table, self._start(rank, over_gaps), controls, None, over_gaps)
        self._fitted[rank] = fit.parameters
        density = fit.parameters.shifted(table.mean)
        if not over_gaps:
            return cell_moments(density, table.data, rows, columns)
        mean, variance = Whitener(Gaussians.of(density)).gap_moments(table.data[:])
        return mean[rows, columns], variance[rows, columns]

    def _start(self, rank: int, over_gaps: bool) -> Density:
        below = max((tried for tried in self._fitted if tried < rank), default=0)
        if below == 0 or not is_worth_completing(self.table):
            return spectral_start(self.table, rank, self._rng)
        guide = self._fitted[below]
        if over_gaps:
            _, mean, covariance = em.complete(guide, self.table)
            return ppca_from_covariance(covariance, rank, self.table.noise_floor).shifted(mean)
        start = completed_start(self.table, guide, rank, self._rng)
        # The filled cells lack noise. Some of the guide's would be signal at this rank.
        return replace(start, noise=start.noise + self._missing * guide.noise / 3)


def _all_eigenvalues(table: Table, rng: np.random.Generator, controls: Controls) -> Array:
    """All D eigenvalues of the covariance, none below the noise floor."""
    variances = decompose(table, 1, exact_route(table), rng, controls).parameters.variances
    return np.maximum(np.pad(variances, (0, table.n_columns - len(variances))), table.noise_floor)


def _n_angles(n_columns: int, rank: int) -> float:
    """The degrees of freedom of `rank` orthonormal axes."""
    return n_columns * rank - rank * (rank + 1) / 2


def _sample(table: Table, rng: np.random.Generator) -> ObservedCells:
    """Enough of the table's rows to choose by, in working units, less any empty columns."""
    n_rows = max(table.n_rows * _ENOUGH_OBSERVED_CELLS // table.n_observed, _FEWEST_ROWS)
    stored = table.data
    if not isinstance(stored, ObservedCells):
        n_rows = min(n_rows, max(_MOST_DENSE_CELLS // table.n_columns, _FEWEST_ROWS))
    rows = some_rows(table.n_rows, n_rows, rng)
    if isinstance(stored, ObservedCells):
        cells = stored.cells[rows]
    else:
        cells = ObservedCells.from_dense(stored[rows]).cells
    working = ObservedCells(cells).block(slice(0, cells.shape[0]), table.mean, table.scale).values
    return ObservedCells(working[:, np.unique(cells.indices)])


def _training_table(sample: ObservedCells, hidden: Mask) -> Table:
    kept = sample.keeping(~hidden)
    return Table(kept if kept.cells.nnz < _SPARSE_SHARE * np.prod(kept.shape) else kept[:])
