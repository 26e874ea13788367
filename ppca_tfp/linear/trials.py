"""Rough PPCA fits of a table with hidden cells, to judge a rank."""

from dataclasses import replace

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linear import em
from ppca_tfp.linear.closed_form import ppca_from_covariance
from ppca_tfp.linear.routes import step_costs
from ppca_tfp.linear.starts import completed_start, is_worth_completing, spectral_start
from ppca_tfp.selection.validation import Fold
from ppca_tfp.typing import Array

#: How far a trial is taken. Most stop within a few steps, but faint noise takes many to reach.
TRIAL = Controls(max_iter=30, tol=3e-3)

# About how many steps a search takes at its highest ranks, which share one loading of Numba.
_SEARCH_STEPS = 150


class Trials:
    """PPCA fits of one fold, each started from the nearest fit of lower rank.

    The start is the closed form for the table as that fit completes it, which is nearly the
    answer if gaps are few. EM from the column means would take several times as many steps.
    """

    def __init__(self, fold: Fold, rng: np.random.Generator, controls: Controls) -> None:
        self._fold, self.table, self._rng = fold, fold.table, rng
        self._controls = replace(TRIAL, report=controls.report)
        self._fitted: dict[int, Density] = {}

    def predict(self, rank: int) -> tuple[Array, Array]:
        """Fit with this many components, and return the hidden cells' errors and variances."""
        over_gaps = step_costs(self.table, rank).favour_gaps(_SEARCH_STEPS)
        fit = em.fit_ppca(self.table, self._start(rank, over_gaps), self._controls, None, over_gaps)
        self._fitted[rank] = fit.parameters
        return self._fold.predict(fit.parameters, over_gaps)

    def eigenvalues(self, rank: int) -> Array:
        """Return those (D,) of the covariance of a fit that has been made."""
        density = self._fitted[rank]
        signal = np.linalg.svd(density.loadings[0], compute_uv=False) ** 2
        return np.pad(signal, (0, density.n_columns - rank)) + density.noise[0]

    def _start(self, rank: int, over_gaps: bool) -> Density:
        table = self.table
        below = max((tried for tried in self._fitted if tried < rank), default=0)
        if below == 0 or not is_worth_completing(table):
            return spectral_start(table, rank, self._rng)
        guide = self._fitted[below]
        if not over_gaps:
            return completed_start(table, guide, rank, self._rng)
        # A high rank needs the gaps' spread too.
        _, mean, covariance = em.complete(guide, table)
        return ppca_from_covariance(covariance, rank, table.noise_floor).shifted(mean)
