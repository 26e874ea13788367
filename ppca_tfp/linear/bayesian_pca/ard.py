"""Automatic relevance determination: sweeps that also turn the columns of W, and drop them.

Variational Bayes and the evidence approximation differ only in their `Rule`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import Statistics, expected_statistics
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.em import Coordinates, run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.limits import AFFORDABLE_CELLS
from ppca_tfp.linalg.eigen import RESOLUTION
from ppca_tfp.linalg.threads import row_slices, serial_blas
from ppca_tfp.linear.bayesian_pca.priors import Priors, expected_squares
from ppca_tfp.linear.starts import (
    DOUBTFUL_FALL,
    completed_start,
    is_worth_completing,
    spectral_start,
)
from ppca_tfp.selection.size_search import grow
from ppca_tfp.typing import Array, Mask

_LARGEST_FIRST_RANK = 24
_CROWDED_SHARE = 0.75
# Smothered columns gain more than this, in nats a cell. Marginal ones are not worth another fit.
_TELLING_GAIN = 0.01
# Sweeps wear a spare column down by about this many nats a loading, however long the table is. A
# tolerance for each cell may come to more, and so stop the loop first.
_SPARE_LOADING_GAIN = 0.2
# While a sweep cuts the noise by more than this, a weak column may yet stand out from it.
_SETTLED_NOISE_RATIO = 0.9
# So many leaps in a row may fall by chance.
_CHANCE_FALLS = 3


class _HasRank(Protocol):
    @property
    def rank(self) -> int: ...


Ranked = TypeVar("Ranked", bound=_HasRank)


@dataclass(frozen=True)
class Rule:
    """One way to fit. Each float is Σ_d log |Cov(w_d, μ_d)|, or 0 for a point estimate.

    Attributes
    ----------
    update : the M-step. Its `uncertainty` may be one matrix that the columns share.
    penalty : what the objective subtracts from the kernel's log-likelihood.
    """

    update: Callable[[Density, Statistics], tuple[Density, float]]
    penalty: Callable[[Density, float], float]


def fit_ard(
    table: Table,
    max_rank: int,
    rng: np.random.Generator,
    controls: Controls,
    priors: Priors,
    rule: Rule,
    start: Density | None = None,
    is_rough: bool = False,
) -> Fit[Density]:
    """Apply a rule until it converges. The history is its objective per observed cell.

    Each larger rank starts from the table as the last fit completes it, unless the fits are rough:
    their few steps would not undo the last one's errors.
    """

    def fit_from(density: Density) -> Fit[Density]:
        sweeps = _Sweeps(table, priors, rule)
        leaps = Coordinates(sweeps.flatten, sweeps.unflatten)
        fit = run_em(sweeps.step, sweeps.first_state(density), controls, leaps)
        is_coarse = controls.tol * table.counts.mean() > _SPARE_LOADING_GAIN
        while is_coarse and fit.converged and (n_left := controls.max_iter - len(fit.history)):
            state = sweeps.without_flat_tail(fit.parameters.density, fit.history[-1])
            if state is None:
                break
            rest = run_em(sweeps.step, state, replace(controls, max_iter=n_left), leaps)
            fit = replace(rest, history=np.append(fit.history, rest.history))
        state = fit.parameters
        if (state.density.noise < RESOLUTION * priors.spread).all():
            # With no noise left, rounding can end a fit before it has dropped its dead columns.
            state = _keep_columns(state, stands_out(state.density, table))
        return fit.with_parameters(state.density)

    guide = None

    def fit_at(rank: int) -> Fit[Density]:
        nonlocal guide
        if guide and not is_rough and is_worth_completing(table) and 2 * rank <= table.n_rows:
            first = completed_start(table, guide, rank, rng)
        else:
            first = spectral_start(table, rank, rng)
            least = least_first_noise(table, np.square(first.loadings[0]).sum(axis=0))
            first = replace(first, noise=np.maximum(first.noise, least))
        fit = fit_from(first)
        has_fallen = np.mean(first.noise / fit.parameters.noise) > DOUBTFUL_FALL
        is_in_doubt = has_fallen and is_worth_completing(table)
        while is_in_doubt and fit.parameters.rank < rank:
            again = fit_from(completed_start(table, fit.parameters, rank, rng))
            if again.parameters.rank <= fit.parameters.rank:
                break
            fit, is_in_doubt = again, again.history[-1] - fit.history[-1] > _TELLING_GAIN
        guide = fit.parameters.point_estimate()
        return fit

    with serial_blas():
        if start is not None:
            return fit_from(start)
        return by_doubling(fit_at, table, max_rank)


def by_doubling(fit_at: Callable[[int], Fit[Ranked]], table: Table, max_rank: int) -> Fit[Ranked]:
    """Double the columns of W until a fit leaves some to spare.

    A sweep costs M² a cell, so a generous `max_rank` is paid for only if most columns live. It
    also holds several matrices for each column, so a very wide table starts lower still.
    """
    is_wide = table.n_columns * _LARGEST_FIRST_RANK**2 > AFFORDABLE_CELLS
    return grow(fit_at, _has_room, _LARGEST_FIRST_RANK // (2 if is_wide else 1), max_rank)


def _has_room(fit: Fit[Ranked], rank: int) -> bool:
    return fit.parameters.rank <= _CROWDED_SHARE * rank


def least_first_noise(table: Table, lengths: Array) -> float:
    """If a start's columns all but fit the rows, take the last for the most that noise gives.

    `lengths` (M,) are their squared lengths.
    """
    if 2 * len(lengths) <= table.n_rows:
        return 0.0
    return float(lengths[-1] / (1 + np.sqrt(table.n_columns / table.n_rows)) ** 2)


def strengths(density: Density, table: Table) -> Array:
    """Return each column's signal-to-noise ratio (M,), in units of the least that can be seen.

    For a complete table that is (|w|² / σ²) / √(D / N). Below 1, the sample covariance has no
    eigenvalue that stands apart from the noise's (Baik, Ben Arous and Péché, 2005).
    """
    ratios = (table.counts / density.noise[0]) @ expected_squares(density)[:, :-1]
    return ratios / np.sqrt(table.n_rows * table.n_columns)


def stands_out(density: Density, table: Table) -> Mask:
    """Find the columns of W that are stronger than noise alone would often make one.

    A column of strength g > 1 is a fixed point for a complete table whose squared singular value,
    in units of σ², lies √(N D) (g + 1/g - 2) above (√N + √D)². The largest that noise gives lies
    more than one Tracy-Widom unit above that once in twenty times (Johnstone, 2001).
    """
    strength = np.maximum(strengths(density, table), 1)
    excess = np.sqrt(table.n_rows * table.n_columns) * (strength + 1 / strength - 2)
    return excess >= tracy_widom_unit(table.n_rows, table.n_columns)


def noise_edge(n_rows: float, n_columns: int) -> float:
    """Return how far above N the largest squared singular value of unit noise seldom goes."""
    return 2 * np.sqrt(n_rows * n_columns) + n_columns + tracy_widom_unit(n_rows, n_columns)


def n_above_flat_tail(density: Density, table: Table) -> int:
    """Count the columns of W before the first that is no further above the later ones than noise.

    Many weak columns can each stand out from a noise variance that, between them, they have made
    too small. So each is set against the mean variance of its own and all later directions.
    """
    ratios = (table.counts / density.noise[0]) @ np.square(density.loadings[0])
    levels = np.cumsum(ratios[::-1])[::-1] / (table.n_columns - np.arange(density.rank))
    excess = (ratios - levels) / (1 + levels / table.counts.mean())
    return int(np.argmin(np.append(excess > noise_edge(table.n_rows, table.n_columns), False)))


def tracy_widom_unit(n_rows: float, n_columns: int) -> float:
    """Return the scale on which the largest squared singular value of unit noise varies."""
    roots = np.sqrt([n_rows, n_columns])
    return float(roots.sum() * np.cbrt(np.sum(1 / roots)))


class _State(NamedTuple):
    """Parameters between sweeps.

    log_determinant : Σ_d log |Cov(w_d, μ_d)|.
    frame : (M, M₀), orthonormal rows that undo all the turning and dropping of columns so far.
    statistics : the density's E-step, if it has been made.
    """

    density: Density
    log_determinant: float
    frame: Array
    statistics: Statistics | None = None


class _Sweeps:
    """The step and the coordinates that `run_em` needs.

    Leaps move only the means and the noise. The rest comes from the latest plain step.
    """

    _latest: _State
    _level: float
    _n_falls = 0

    def __init__(self, table: Table, priors: Priors, rule: Rule) -> None:
        self._table, self._priors, self._rule = table, priors, rule
        self._unit = np.sqrt(priors.spread)[:, None]

    def first_state(self, density: Density) -> _State:
        """Sweep once, which gives any density the form that the rule works in."""
        state = _State(density, 0.0, np.eye(density.rank))
        return self.sweep(state, expected_statistics(density, self._table))

    def without_flat_tail(self, density: Density, objective: float) -> _State | None:
        """Hand a flat tail of columns to the noise; None if there is none, or that is worse."""
        rank = n_above_flat_tail(density, self._table)
        if rank == density.rank:
            return None
        variances = np.square(density.loadings[..., rank:]).sum(axis=2)
        noise = density.noise + (variances if self._priors.is_diagonal else variances.mean())
        kept = density.with_latent_map(np.eye(density.rank)[:, :rank])
        state = self.first_state(replace(kept, noise=noise))
        statistics = expected_statistics(state.density, self._table)
        is_better = self._objective(state, statistics) >= objective
        return state._replace(statistics=statistics) if is_better else None

    def step(self, state: _State) -> tuple[float, _State]:
        """Return the objective, and the next state: pruned, if that leaves it no lower."""
        statistics = state.statistics or expected_statistics(state.density, self._table)
        self._level = objective = self._objective(state, statistics)
        self._latest = swept = self.sweep(state, statistics)
        is_settled = np.mean(swept.density.noise / state.density.noise) > _SETTLED_NOISE_RATIO
        if is_settled and not (is_live := stands_out(swept.density, self._table)).all():
            pruned = _keep_columns(swept, is_live)
            statistics = expected_statistics(pruned.density, self._table)
            if self._objective(pruned, statistics) >= objective:
                self._latest = pruned._replace(statistics=statistics)
        return objective, self._latest

    def sweep(self, state: _State, statistics: Statistics) -> _State:
        """Make the M-step, and then move to the best latent basis."""
        density, log_determinant = self._rule.update(state.density, statistics)
        basis, offset = _best_basis(density, statistics, self._priors)
        left, stretches, right = np.linalg.svd(basis)
        log_determinant += 2 * density.n_columns * np.log(stretches).sum()
        frame = (left @ right).T @ state.frame
        return _State(density.with_latent_map(basis, offset), log_determinant, frame)

    def flatten(self, state: _State) -> Array:
        """Return W in the first sweep's frame, μ and log ψ, all free of the data's scale."""
        density = state.density
        coefficients = np.hstack([density.loadings[0] @ state.frame, density.means.T]) / self._unit
        return np.hstack([coefficients, np.log(density.noise.T / self._unit**2) / 2]).ravel()

    def unflatten(self, vector: Array) -> _State:
        """Invert `flatten`, unless columns have just been dropped.

        On a narrow, curved ridge every leap lands beside it, and plain sweeps crawl. Once that
        shows, a leap gets a sweep to settle in, as in SQUAREM (Varadhan and Roland, 2008).
        """
        state = self._latest
        if state.statistics is not None:
            return state
        parts = vector.reshape(len(self._unit), -1)
        coefficients = parts[:, :-1] * self._unit
        moved = replace(
            state.density,
            loadings=(coefficients[:, :-1] @ state.frame.T)[None],
            means=coefficients[None, :, -1],
            noise=self._priors.bounded_noise(2 * parts[:, -1])[None],
        )
        statistics = expected_statistics(moved, self._table)
        leap = state._replace(density=moved, statistics=statistics)
        has_fallen = -np.inf < self._objective(leap, statistics) < self._level
        self._n_falls = self._n_falls + 1 if has_fallen else 0
        return self.sweep(leap, statistics) if self._n_falls > _CHANCE_FALLS else leap

    def _objective(self, state: _State, statistics: Statistics) -> float:
        penalty = self._rule.penalty(state.density, state.log_determinant)
        return (statistics.log_likelihood - penalty) / self._table.n_observed


def _best_basis(density: Density, statistics: Statistics, priors: Priors) -> tuple[Array, Array]:
    """Return the A and b for which writing A z + b for z raises the objective most.

    They centre and whiten z, and make E[WᵀW] diagonal (Luttinen and Ilin, 2010). The fit to the
    data is unchanged, and plain sweeps would need hundreds of steps to get there.
    """
    (mean,), (covariance,) = statistics.latent_moments()
    n_rows, moments = statistics.cluster_sizes[0], priors.second_moments(density)
    gram, cross = moments[:-1, :-1], moments[:-1, -1]
    offset = np.linalg.solve(gram + n_rows * np.eye(len(mean)), n_rows * mean - cross)
    root = np.linalg.cholesky(covariance + np.outer(mean - offset, mean - offset))
    if density.uncertainty is None:
        # A point estimate has no entropy to lose by shrinking, so the prior pulls it further.
        root *= np.sqrt(n_rows / (n_rows + density.n_columns))
    return root @ np.linalg.eigh(root.T @ gram @ root)[1][:, ::-1], offset


def _keep_columns(state: _State, is_live: Mask) -> _State:
    density = replace(state.density, loadings=state.density.loadings[..., is_live])
    if density.uncertainty is None:
        return _State(density, 0.0, state.frame[is_live])
    kept = np.flatnonzero(np.append(is_live, True))
    uncertainty = density.uncertainty.transpose(2, 3, 0, 1)[kept[:, None], kept].transpose(
        2, 3, 0, 1
    )
    # In blocks, so that the copies that LAPACK needs are made within the cache.
    blocks = (
        uncertainty[0, part].copy() for part in row_slices(0, uncertainty.shape[1], len(kept) ** 2)
    )
    each = np.concatenate([np.linalg.slogdet(block)[1] for block in blocks])
    log_determinant = density.n_columns * each.mean()
    return _State(replace(density, uncertainty=uncertainty), log_determinant, state.frame[is_live])
