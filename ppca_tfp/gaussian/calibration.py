"""Corrections to a model's predictions of gaps. `selection.calibration` learns them."""

from types import EllipsisType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

#: The column of each value, or `EVERY_COLUMN` for values (..., D).
Columns = Indices | slice
EVERY_COLUMN = slice(None)

#: An array, or `Rows`.
Cells = TypeVar("Cells", bound=Any)


@record("shrinkage")
class Shrinkage(NamedTuple):
    """m' = centre + trust (clip(m, low, high) - centre), with every field (D,)."""

    centre: Array
    trust: Array
    low: Array
    high: Array

    def __call__(self, mean: Array, columns: Columns = EVERY_COLUMN) -> Array:
        """Return the corrected means."""
        centre, trust, low, high = (field[columns] for field in self)
        return centre + trust * (mean.clip(low, high) - centre)


@record("widening")
class Widening(NamedTuple):
    """v' = actual max(φ(v / stated), floor), with every field (D,).

    `stated` is the model's variance of a column and `actual` the data's, so φ takes the share of
    the variance that the model says a row leaves unexplained to the share that it really leaves.
    φ is piecewise linear through (`claimed`, `found`), as seen on hidden cells, and (1, 1), since
    an empty row explains nothing. See `share` for the two ends.
    """

    stated: Array
    actual: Array
    claimed: Array
    found: Array
    is_untested: Mask
    floor: Array

    @property
    def typical_factor(self) -> Array:
        """What a standard deviation at the knee is multiplied by, (D,)."""
        return np.sqrt(self.actual * self.found / (self.stated * self.claimed))

    def __call__(self, variance: Array, columns: Columns = EVERY_COLUMN) -> Array:
        """Return the corrected variances."""
        knee = self.claimed, self.found, self.is_untested
        shares = share(variance / self.stated[columns], *knee, columns)
        return self.actual[columns] * np.maximum(shares, self.floor[columns])


def share(
    stated: Array,
    claimed: Array,
    found: Array,
    is_untested: Mask | bool = False,
    columns: Columns | EllipsisType = ...,
) -> Array:
    """Return φ(stated), for the knees of these `columns`.

    Below the knee it is proportional, and so it is above 1, which only a mixture reaches. But where
    a column `is_untested`, what the model claims to know beyond the knee counts as error.
    """
    start = np.where(is_untested, found + claimed, 0)
    end, top = np.maximum(claimed, 1), np.where(claimed < 1, np.maximum(found, 1), found)
    slopes = (
        (found - start) / claimed,
        (top - found) / np.where(claimed < 1, end - claimed, 1),
        top / end,
    )
    start, knee, end, first, second, third = (
        np.asarray(part)[columns] for part in (start, claimed, end, *slopes)
    )
    below, within = np.minimum(stated, knee), np.minimum(stated, end)
    return start + below * first + (within - below) * second + (stated - within) * third


@record("calibration")
class Calibration(NamedTuple):
    """Corrections to the mean and to the variance. None leaves the model's own.

    doubts_tails : whether gaps beyond a limit allow for a tail that is not Gaussian.
    """

    shrinkage: Shrinkage | None = None
    widening: Widening | None = None
    doubts_tails: bool = False

    @property
    def is_exact(self) -> bool:
        """Whether neither moment is corrected."""
        return self.shrinkage is None and self.widening is None

    def winsorised(self, data: Cells) -> Cells:
        """Return rows (N, D) as the model should read them, with any strays at the fences."""
        if self.shrinkage is None or np.isinf(self.shrinkage.low).all():
            return data
        return data.clip(self.shrinkage.low, self.shrinkage.high)

    def mean(self, mean: Array, columns: Columns = EVERY_COLUMN) -> Array:
        """Correct predictive means."""
        return mean if self.shrinkage is None else self.shrinkage(mean, columns)

    def variance(self, variance: Array, columns: Columns = EVERY_COLUMN) -> Array:
        """Correct predictive variances."""
        return variance if self.widening is None else self.widening(variance, columns)

    def transport(
        self, mean: Array, variance: Array, within: Array | None, columns: Indices
    ) -> tuple[Array, ...]:
        """Return a, g and τ² for which a + g x + N(0, τ²) has the corrected moments, (C,).

        Here x is the model's own predictive, with these moments. Moving and stretching it keeps
        the correlations between gaps, but can put sharp peaks in the wrong places. So a mixture
        whose components have the variance `within` is blurred until they are as wide as their move.
        """
        centre, wanted = self.mean(mean, columns), self.variance(variance, columns)
        variance, blur = np.where(variance > 0, variance, 1), np.zeros(mean.shape)
        if within is not None:
            gain = np.sqrt(wanted) / np.sqrt(variance)
            moved = np.square(centre - mean) + np.square(gain - 1) * (variance - within)
            blur = np.clip(moved - np.square(gain) * within, 0, wanted)
        gain = np.sqrt(wanted - blur) / np.sqrt(variance)
        return centre - gain * mean, gain, blur


#: Leaves every prediction as the model makes it.
EXACT = Calibration()
