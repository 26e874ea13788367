"""Detection limits that a table shows by itself."""

from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.data.readings import PLAIN, Readings
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Mask


@record("limits")
class Limits(NamedTuple):
    """Where each column's gaps lie, all (D,).

    above, below : as in `measured`, and infinite where the column has no such limit.
    lost : the share of the column's cells that go missing whatever their value.
    share : that of its cells that are gaps.
    """

    above: Array
    below: Array
    lost: Array
    share: Array

    @classmethod
    def none(cls, n_columns: int) -> Self:
        """Return no limit for any column."""
        return cls(
            np.full(n_columns, -np.inf), np.full(n_columns, np.inf), *np.zeros((2, n_columns))
        )

    @property
    def is_found(self) -> Mask:
        """Which columns (D,) have a limit."""
        return np.isfinite(self.above) | np.isfinite(self.below)

    def of_cells(self, rows: Readings) -> tuple[Array, Array]:
        """Return the limits (2, N, D) of the gaps, and `lost` (N, D). Their own limits prevail."""
        is_plain_gap = plain_gaps(rows)
        limits = np.where(is_plain_gap, [[self.above], [self.below]], [[[-np.inf]], [[np.inf]]])
        if rows.kinds is not None:
            limits = np.where(rows.kinds, [rows.first, rows.second], limits)
        return limits, is_plain_gap * self.lost

    def reported(self, rows: Readings) -> Array:
        """Return the limit (D,) that all of a column's bounded gaps share, or else NaN."""
        found = np.array([self.above, self.below])
        if rows.kinds is not None:
            found = np.vstack([found, *np.where(rows.kinds, [rows.first, rows.second], np.nan)])
        found = np.where(np.isfinite(found), found, np.nan)
        least = np.fmin.reduce(found)
        return np.where(least == np.fmax.reduce(found), least, np.nan)


def plain_gaps(rows: Readings) -> Mask:
    """Mark the cells (N, D) of which nothing was told."""
    gaps = np.isnan(rows.values)
    return gaps if rows.kinds is None else gaps & (rows.kinds == PLAIN)
