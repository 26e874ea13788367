"""Cells that are held out of a fit, and the errors that a system makes on them."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.data.readings import Readings
from ppca_tfp.dynamic.em import FLOOR
from ppca_tfp.dynamic.excerpts import Excerpt
from ppca_tfp.dynamic.limits import propagate
from ppca_tfp.dynamic.model import Units
from ppca_tfp.dynamic.outages import hide_like_outages
from ppca_tfp.dynamic.season import fit_season
from ppca_tfp.dynamic.smoother import cell_moments
from ppca_tfp.dynamic.system import System
from ppca_tfp.dynamic.times import Timeline
from ppca_tfp.dynamic.volatility import Volatility
from ppca_tfp.typing import Array, Indices, Mask

# With more rows than this, a season learns next to nothing from the hidden cells themselves.
_MOST_ROWS_TO_REFIT = 20_000


class Fold(NamedTuple):
    """The hidden cells (N, D) in the timeline's order, and units whose season has not seen them."""

    marks: Mask
    units: Units


def hide(rows: Readings, line: Timeline, units: Units, rng: np.random.Generator) -> Fold:
    """Hide cells like the table's gaps."""
    marks = (hide_like_outages(np.isnan(rows.values), line, rng) & ~np.isnan(rows.seen))[line.order]
    if len(units.season.frequencies) and len(marks) <= _MOST_ROWS_TO_REFIT:
        values = np.where(marks, np.nan, (rows.values[line.order] - units.centre) / units.scale)
        units = units._replace(season=fit_season(values, line, units.season.periods.tolist()))
    return Fold(marks, units)


class Trial:
    """An excerpt of some columns, less a fold's cells. `columns` (C,) says where those were."""

    def __init__(
        self, rows: Readings, line: Timeline, fold: Fold, columns: Indices, part: Excerpt
    ) -> None:
        cells, self.limits = part.of(*fold.units.cells(rows, line, columns))
        self._marks = marks = part.take(fold.marks[:, columns], False)
        self.cells = cells._replace(values=np.where(marks, np.nan, cells.values))
        self.columns, self._truth = np.nonzero(marks)[1], cells.values[marks]
        self._known_variance = 0.0 if cells.errors is None else cells.errors[marks]

    def cost(self, system: System) -> float:
        """Return the sum over the hidden cells of the log of their column's mean absolute error."""
        sizes = np.bincount(self.columns, np.abs(self._errors(system)[0]))
        counts = np.bincount(self.columns)
        return float(counts @ np.log(sizes / np.maximum(counts, 1) + FLOOR))

    def standard_errors(self, system: System) -> Array:
        """Return the errors (C,), each over the deviation that the system states for it."""
        errors, variances = self._errors(system)
        return errors / np.sqrt(variances + self._known_variance)

    def unrest(self, volatility: Volatility) -> Array:
        """Return that of the hidden cells, (decays, C)."""
        return volatility.unrest(self.cells.values, self.cells.steps)[:, self._marks]

    def _errors(self, system: System) -> tuple[Array, Array]:
        cells = self.cells if self.limits is None else propagate(system, self.cells, self.limits, 3)
        mean, variance = cell_moments(system, cells)
        return self._truth - mean[self._marks], variance[self._marks]
