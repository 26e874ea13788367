"""Columns whose observed cells all agree.

After n equal cells, the next differs with chance 1 / (n + 1). Nothing in the column says by how
much, so the spread is a guess: the size of the value, but no more than the widest range of any
column. For 0, which has no size, it is the narrowest, since the columns may be in unlike units.
Such a guess serves for error bars, but draws keep to the one value that is known to be valid.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ppca_tfp.gaussian.table import Table
from ppca_tfp.records import record
from ppca_tfp.selection.calibration import PRIOR_CELLS
from ppca_tfp.typing import Array, Indices


@record("doubt")
class Doubt(NamedTuple):
    """How a gap may differ from its column's one value, all (D,).

    chance : that it differs; 0 for a column that varies, or is surely constant.
    spread : the standard deviation of the difference, if it does.
    floor : the lowest difference that is allowed.
    """

    chance: Array
    spread: Array
    floor: Array

    @classmethod
    def of(cls, table: Table) -> "Doubt":
        """Judge the columns of a table in its own units."""
        varies = table.variance > 0
        is_doubted = ~varies & (table.counts < PRIOR_CELLS)
        size = np.abs(table.mean)
        data = table.data[:]
        ranges = (np.fmax.reduce(data) - np.fmin.reduce(data))[varies]
        smallest = min(np.append(ranges, size[~varies & (size > 0)]), default=1.0)
        spread = np.minimum(np.where(size > 0, size, smallest), max(ranges, default=np.inf))
        floor = np.where((data < 0).any(), -np.inf, -table.mean)
        return cls(is_doubted / (table.counts + 1), spread, floor)

    def std(self, columns: Indices) -> Array:
        """Return the standard deviation (C,) of gaps in these columns."""
        return (np.sqrt(self.chance) * self.spread)[columns]

    def quantile(self, level: float, columns: Indices) -> Array:
        """Return a quantile of the differences (C,), for gaps in columns that are in doubt."""
        tail = min(level, 1 - level) / self.chance[columns]
        size = -ndtri(np.minimum(tail, 0.5)) * self.spread[columns]
        return np.maximum(np.sign(level - 0.5) * size, self.floor[columns])
