"""Rough PPCA fits of a table with hidden cells, to judge a rank."""

from dataclasses import replace

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.sampling import sample_gaps
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linear import em
from ppca_tfp.linear.closed_form import ppca_from_covariance
from ppca_tfp.linear.routes import StepCosts, step_costs
from ppca_tfp.linear.starts import completed_start, is_worth_completing, spectral_start
from ppca_tfp.selection.validation import Fold
from ppca_tfp.typing import Array

#: How far short of its maximum a trial may stop, in nats a cell.
TRIAL_TOLERANCE = 1e-3

_FEWEST_TRIAL_STEPS, _MOST_TRIAL_STEPS = 3, 12
_STEEP_GAIN, _FURTHER_STEPS = 0.01, 30
_N_DRAWS = 8
# About how many steps a search takes at its highest ranks, which share one loading of Numba.
_SEARCH_STEPS = 150


class Trials:
    """PPCA fits of one fold, each started from the nearest fit of lower rank.

    The start is the closed form for the table as that fit completes it, which is nearly the
    answer if gaps are few. EM from the column means would take several times as many steps.
    """

    def __init__(self, fold: Fold, rng: np.random.Generator, controls: Controls) -> None:
        self._fold, self._rng = fold, rng
        self.table = table = fold.table
        self._missing = 1 - table.n_observed / (table.n_rows * table.n_columns)
        # Each step closes about the observed share of what remains.
        n_steps = min(round(_FEWEST_TRIAL_STEPS / (1 - self._missing)), _MOST_TRIAL_STEPS)
        self._controls = replace(controls, max_iter=n_steps, tol=TRIAL_TOLERANCE)
        self._fitted: dict[int, Density] = {}

    def predict(self, rank: int) -> tuple[Array, Array]:
        """Fit with this many components, and return the hidden cells' errors and variances."""
        table, costs = self.table, step_costs(self.table, rank)
        over_gaps, controls = costs.favour_gaps(_SEARCH_STEPS), self._controls
        if costs.gaps < costs.latents:
            # A high rank may overfit only as EM goes on. One route or the other is cheap here.
            controls = replace(controls, max_iter=_MOST_TRIAL_STEPS)
        fit = em.fit_ppca(table, self._start(rank, costs), controls, None, over_gaps)
        self._fitted[rank] = fit.parameters
        if not fit.converged and np.ptp(fit.history[-2:]) > _STEEP_GAIN:
            # Faint noise takes many steps to come down to, for which a higher rank would get the
            # credit. That still starts from the earlier fit, as EM is slow to raise the noise.
            controls = replace(controls, max_iter=_FURTHER_STEPS)
            fit = em.fit_ppca(table, fit.parameters, controls, None, over_gaps)
        return self._fold.predict(fit.parameters, over_gaps)

    def eigenvalues(self, rank: int) -> Array:
        """Return those (D,) of the covariance of a fit that has been made."""
        density = self._fitted[rank]
        signal = np.linalg.svd(density.loadings[0], compute_uv=False) ** 2
        return np.pad(signal, (0, density.n_columns - rank)) + density.noise[0]

    def _start(self, rank: int, costs: StepCosts) -> Density:
        table = self.table
        below = max((tried for tried in self._fitted if tried < rank), default=0)
        if below == 0 or not is_worth_completing(table):
            return spectral_start(table, rank, self._rng)
        guide = self._fitted[below]
        if costs.gaps >= costs.latents:
            start = completed_start(table, guide, rank, self._rng)
            # The filled cells lack noise. Some of the guide's would be signal at this rank.
            return replace(start, noise=start.noise + self._missing * guide.noise / 3)
        if costs.favour_gaps(_SEARCH_STEPS):
            _, mean, covariance = em.complete(guide, table)
        else:
            # A high rank needs the gaps' spread too, which draws give without Numba.
            draws = sample_gaps(guide, table.working_rows(), _N_DRAWS, self._rng)
            drawn = Table(draws.reshape(-1, table.n_columns))
            mean, covariance = drawn.mean, drawn.covariance()
        return ppca_from_covariance(covariance, rank, table.noise_floor).shifted(mean)
