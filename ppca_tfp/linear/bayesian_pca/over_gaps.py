"""Variational Bayes by EM over the gaps, for a table that keeps many columns of W.

A sweep solves a system of size M for every row and every column. Here the gaps are unknowns
instead, so the M-step is `analytic`'s, for the expected scatter of the completed table. Call the
rows of a tall table, or the columns of a wide one, its *lines*. With its own factor (z or w)
integrated out, a line is Gaussian, and the E-step solves one system the size of its gaps. In the
terms of `analytic`, its variance along a principal axis is c σ², where

    c = (1 + r g) (1 + r / g) / (1 + r² + r / g),

and the ELBO is the lines' log-likelihood less, for each axis,

    [N log(1 + r g) + D log(1 + g / r) - max(N, D) log c] / 2.

That bound is a little below the sweeps', since the gaps are independent of the other factor. One
sweep at the end gives each column its own posterior.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.gaussian.kernel import sum_over_columns
from ppca_tfp.gaussian.statistics import Statistics, expected_statistics
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.restarts import ROUGH
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.threads import row_slices, serial_blas, sum_items
from ppca_tfp.linear.bayesian_pca.analytic import Solution, solve
from ppca_tfp.linear.bayesian_pca.ard import Rule
from ppca_tfp.linear.routes import step_costs
from ppca_tfp.linear.spectrum import Spectrum, matrix_spectrum
from ppca_tfp.linear.starts import is_worth_completing
from ppca_tfp.typing import Array

# The bound may dip when a weak column joins, so its gain is judged by the mean of a few steps.
# What remains to be gained is taken for so many times that.
_PATIENCE, _STEPS_TO_COME = 3, 10


def fit_over_gaps(
    table: Table, max_rank: int, controls: Controls, rule: Rule
) -> Fit[Density] | None:
    """Fit with isotropic noise; None if sweeps are quicker at the rank that the table shows."""
    can_transpose = table.is_at_hand and table.given_rows is table.data
    has_lines = table.n_rows >= table.n_columns or can_transpose
    if table.is_partly_known or not (has_lines and is_worth_completing(table)):
        return None
    lines = _Lines(table, max_rank)
    with serial_blas():
        if not lines.favour_gaps(max_rank):
            return None
        start = lines.maximise(block_diag(1, lines.table.covariance()))
        if not lines.favour_gaps(start.solution.rank):
            return None
        guide = run_em(lines.step, start, ROUGH, patience=1).parameters
        each_step = replace(controls, tol=controls.tol / _STEPS_TO_COME)
        fit = run_em(lines.step, lines.with_weak_columns(guide), each_step, patience=_PATIENCE)
        density, log_determinant = rule.update(*lines.for_sweep(fit.parameters))
        log_likelihood = expected_statistics(density, table).log_likelihood
    bound = (log_likelihood - rule.penalty(density, log_determinant)) / table.n_observed
    earlier = fit.history[:-1]
    return replace(fit.with_parameters(density), history=np.append(earlier[earlier < bound], bound))


class _State(NamedTuple):
    """The spectrum of the lines' expected scatter, and the solution for it."""

    spectrum: Spectrum
    solution: Solution


class _Lines:
    """A table's lines, in its working units, and the steps of EM on them."""

    def __init__(self, table: Table, max_rank: int) -> None:
        self._whole, self._max_rank = table, max_rank
        self._is_wide = table.n_rows < table.n_columns
        self.table = table
        if self._is_wide:
            ones = np.ones(table.n_rows)
            self.table = Table(table.working_rows().T.copy()).in_units(0 * ones, ones, ones)

    def favour_gaps(self, rank: int) -> bool:
        """Say whether these steps are quicker than sweeps at this rank."""
        return step_costs(self.table, rank).favour_gaps(small.USUAL_STEPS)

    def maximise(self, sums: Array) -> _State:
        """Make the M-step, from any multiple of Σ E[(1, x) (1, x)ᵀ] over the lines."""
        mean, products = sums[0, 1:] / sums[0, 0], sums[1:, 1:] / sums[0, 0]
        if self._is_wide:  # μ takes each line's own mean, and the lines have none in common.
            centring = np.eye(len(mean)) - 1 / len(mean)
            scatter = centring @ products @ centring * self.table.n_rows / len(mean)
            mean = np.zeros(len(mean))
        else:
            scatter = products - np.outer(mean, mean)
        spectrum = replace(matrix_spectrum(scatter, self._max_rank), centre=mean)
        return _State(spectrum, solve(self._whole, spectrum, self._max_rank))

    def step(self, state: _State) -> tuple[float, _State]:
        """Return the ELBO per observed cell, but for the noise's prior, and the next state."""
        gaussian, penalty = self._model(state)
        log_likelihood, (sums,) = gaussian.moments(self.table)
        return (log_likelihood - penalty) / self._whole.n_observed, self.maximise(sums)

    def with_weak_columns(self, state: _State) -> _State:
        """Make an M-step as if the fills were exact.

        Along an axis that a fit lacks it expects only noise in the gaps, which hides a weak one.
        """
        gaussian, size = self._model(state)[0], self.table.n_columns

        def sums_of(rows: slice) -> Array:
            filled = np.insert(gaussian.filled(self.table.working_rows(rows)), 0, 1, axis=1)
            return filled.T @ filled

        return self.maximise(sum_items(sums_of, row_slices(0, self.table.n_rows, size)))

    def for_sweep(self, state: _State) -> tuple[Density, Statistics]:
        """Return a density with the solution's α and σ², and the statistics of its q(z)."""
        table, (spectrum, solution) = self._whole, state
        if not self._is_wide:
            density = solution.posterior(table, np.asarray(spectrum.centre), spectrum.axes)
            return density, expected_statistics(density, table)
        # Here the axes are those of z, and W is yet to be found: only its lengths count.
        axes = np.eye(table.n_columns, solution.rank)
        spreads = 1 / (1 + solution.strengths * np.sqrt(table.n_columns / table.n_rows))
        latent = spectrum.axes[:, : solution.rank] * np.sqrt(table.n_rows * (1 - spreads))
        means = np.vstack([latent.T, np.ones(table.n_rows)])[:, None]
        moments = small.packed_outer(means)
        moments[small.packed_diagonal(solution.rank)] += spreads[:, None, None]
        values, mask = np.nan_to_num(self.table.data), 1.0 - np.isnan(self.table.data)
        statistics = Statistics(
            log_likelihood=np.nan,
            latent=moments.sum(axis=-1),
            gram=sum_over_columns(moments, mask),
            cross=sum_over_columns(means, values),
            squares=np.vecdot(values, values)[None],
        )
        return solution.posterior(table, np.zeros(table.n_columns), axes), statistics

    def _model(self, state: _State) -> tuple[Gaussians, float]:
        """Return the distribution of a line, and what the ELBO subtracts from its likelihood."""
        table, noise, strengths = self._whole, state.solution.noise, state.solution.strengths
        n_rows, n_columns, size = table.n_rows, table.n_columns, self.table.n_columns
        ratio = np.sqrt(n_columns / n_rows)
        excess = ratio * strengths / (1 + ratio**2 + ratio / strengths)
        costs = n_rows * np.log1p(ratio * strengths) + n_columns * np.log1p(strengths / ratio)
        penalty = np.sum(costs - self.table.n_rows * np.log1p(excess)) / 2
        loadings = state.spectrum.axes[:, : len(excess)] * np.sqrt(noise * excess)
        if self._is_wide:
            loadings = np.column_stack([loadings, np.full(size, np.sqrt(table.typical_variance))])
        else:
            penalty += n_columns * np.log1p(n_rows * table.typical_variance / noise) / 2
        line = Density.gaussian(np.asarray(state.spectrum.centre), loadings, noise)
        return Gaussians.of(line), penalty
