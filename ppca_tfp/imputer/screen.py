"""Gross errors: cells that lie beyond their column's bulk, and that the rest of their row denies.

Such a *suspect* is either real, and then its distance z from the row's prediction follows Student's
t, or it is an error, of either sign and with a size that is log-uniform over a decade. The share of
errors is learned by EM, so a table with few wild cells keeps its moderate extremes, and one with
many does not.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import beta

from ppca_tfp.data.readings import INTERVAL, PLAIN, Readings
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer.cavities import cavities
from ppca_tfp.imputer.warps import Warp, fit_warps
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linalg.threads import row_slices
from ppca_tfp.linear.bayesian_pca.vb import fit_vb
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

# In widths of a column's bulk. For a Gaussian column, 4.2 standard deviations from the mean.
_FENCE = 0.7
_CONTROLS, _HIGHEST_RANK, _MOST_CELLS, _FEWEST_ROWS = Controls(8, 1e-2), 10, 100_000, 500
_FREEDOM, _EM_STEPS = 4, 30
# A straight line is trusted this far, as a share of its prediction, where relations may bend.
_BEND = 0.25
# A known error explains a cell that lies this many of it beyond the fence.
_KNOWN_ERRORS = 3


@record("screen")
class Screen(NamedTuple):
    """A warp whose fences mark the suspects, and a linear model of the other cells in its units.

    n_errors : how many the fit found, of its `n_cells`.
    """

    warp: Warp
    linear: Density
    n_errors: float
    n_cells: float

    @classmethod
    def of(cls, rows: Readings, rng: np.random.Generator) -> Self:
        """Fit to a table (N, D). A rough linear model is enough to show what is grossly wrong."""
        seen = rows.seen
        if (is_unseen := np.isnan(seen).all(axis=0)).any():
            seen = np.where(is_unseen, rows.values, seen)
        warp = fit_warps(seen, _FENCE)[-1]
        size = max(_MOST_CELLS // seen.shape[1], _FEWEST_ROWS)
        sample = seen if len(seen) <= size else seen[rng.permutation(len(seen))[:size]]
        table = Table(warp.forward(sample, keep_corroborated=False))
        rank = min(_HIGHEST_RANK, table.n_columns - 1, table.n_rows - 1)
        linear = fit_vb(table, rank, rng, _CONTROLS, "diagonal").parameters.point_estimate()
        screen = cls(warp, linear.shifted(table.mean), 0.0, float(np.isfinite(seen).sum()))
        ratios = screen._suspects(rows)[1]
        screen = screen._replace(n_errors=float(len(ratios)))
        for _ in range(_EM_STEPS):
            screen = screen._replace(n_errors=float(screen._chances(ratios).sum()))
        return screen

    def distrusted(self, rows: Readings) -> Mask:
        """Mark the cells (N, D) that are more likely errors than not."""
        marks, (places, ratios) = np.zeros(rows.values.shape, bool), self._suspects(rows)
        marks.put(places, self._chances(ratios) > 0.5)
        return marks

    def _chances(self, ratios: Array) -> Array:
        share = (self.n_errors + 1) / (self.n_cells + 2)
        return share / (share + (1 - share) * ratios)

    def _suspects(self, rows: Readings) -> tuple[Indices, Array]:
        """Return their places in the table, and how much likelier each is if real, both (C,)."""
        seen, warp = rows.seen, self.warp
        slack = 0 if rows.errors is None else _KNOWN_ERRORS * np.sqrt(rows.errors)
        is_suspect = (seen < warp.inverse(warp.low) - slack) | (
            seen > warp.inverse(warp.high) + slack
        )
        chosen, ratios = np.flatnonzero(is_suspect.any(axis=1)), [np.empty(0)]
        for part in row_slices(0, len(chosen), seen.shape[1]):
            own, y = is_suspect[chosen[part]], warp.unfenced(seen[chosen[part]])
            mean, variance = cavities(self.linear, Readings(sound := np.where(own, np.nan, y)))
            # A row whose other cells are hard to predict, as in Student's t, excuses more.
            squares = (sound - mean) ** 2 / variance
            unrest = (np.nansum(squares, axis=1) + _FREEDOM) / (
                np.isfinite(sound).sum(1) + _FREEDOM
            )
            std = np.sqrt(variance * unrest.clip(1)[:, None] + (_BEND * mean) ** 2)[own]
            distance = np.abs(y - mean)[own]
            if_real = (1 + (distance / std) ** 2 / _FREEDOM) ** (-(_FREEDOM + 1) / 2)
            if_real /= np.sqrt(_FREEDOM) * beta(0.5, _FREEDOM / 2) * std
            ratios.append(if_real * 2 * np.log(10) * np.maximum(distance, np.abs(y[own])))
        return np.flatnonzero(is_suspect), np.concatenate(ratios)


def without(rows: Readings, cells: Mask) -> Readings:
    """Let some cells (N, D) say nothing. They become the whole line: a gap may imply a limit."""
    if not cells.any():
        return rows
    errors = None if rows.errors is None else np.where(cells, 0, rows.errors)
    own = (PLAIN, -np.inf, np.inf) if rows.kinds is None else (rows.kinds, rows.first, rows.second)
    line = INTERVAL, -np.inf, np.inf
    kinds, first, second = (np.where(cells, a, b) for a, b in zip(line, own, strict=True))
    return Readings(
        np.where(cells, np.nan, rows.values), errors, kinds.astype(np.int8), first, second
    )
