"""Straight lines for the gaps that lie beyond every row in which their column was observed.

Hidden cells say nothing about such gaps, and clusters and warps bend a trend as they leave the
data. Let u be a linear model's prediction of a cell from the rest of its row. Each column is
regressed on its u, which undoes any shrinkage, and the line takes over as u leaves its range.
"""

from typing import NamedTuple

import numpy as np

from ppca_tfp.data.readings import Readings
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR
from ppca_tfp.imputer.cavities import cavities
from ppca_tfp.imputer.folds import HiddenCells
from ppca_tfp.imputer.members import FEW_COLUMNS, Member, PackedDensity
from ppca_tfp.imputer.warps import Warp
from ppca_tfp.records import record
from ppca_tfp.selection.calibration import PRIOR_CELLS
from ppca_tfp.typing import Array, Indices

# The line has taken over this far beyond the range of u, in standard deviations of u.
_HANDOVER = 0.5
# A curve counts by as much as it exceeds this many standard errors.
_CURVE_ERRORS = 3


@record("lines")
class Lines(NamedTuple):
    """y = level + slope (u - centre), for each column (D,).

    low, high, spread : the range and standard deviation of u where the column was observed.
    noise, slope_variance : the variances of y about the line, and of its slope.
    curvature : the size of a further term in (u - centre)², if there clearly is one.
    trust : falls from 1 as the line does worse than the average on hidden cells.
    need : rises from 0 to 1 with the number of the table's own gaps beyond the range.
    """

    centre: Array
    level: Array
    slope: Array
    low: Array
    high: Array
    spread: Array
    noise: Array
    slope_variance: Array
    curvature: Array
    trust: Array
    need: Array


@record("trend")
class Trend(NamedTuple):
    """A straight warp, a linear model in its units, and each column's line."""

    warp: Warp
    linear: Member
    lines: Lines

    def extended(
        self, data: Array, mean: Array, variance: Array, columns: Indices
    ) -> tuple[Array, Array]:
        """Correct the mean and variance (C,) of the gaps in `data`, which are in these columns."""
        u = self.linear.gap_moments(self.warp.forward(data), np.isnan(data))[0]
        beyond = np.maximum(u - self.lines.high[columns], self.lines.low[columns] - u)
        if len(cells := np.flatnonzero(beyond > 0)) == 0:
            return mean, variance
        u, beyond, warp = u[cells], beyond[cells], self.warp.of_columns(columns[cells])
        line = Lines(*(field[columns[cells]] for field in self.lines))
        shift = warp.inverse(line.level + line.slope * (u - line.centre)) - mean[cells]
        # Members disagree where they bend, which the line does not, but its noise may grow.
        own = np.minimum(variance[cells], np.sqrt(variance[cells] * line.noise) * warp.unit)
        # A stray extreme row is left to the average, unless the line clearly disagrees with it.
        need = np.maximum(line.need, shift**2 / (shift**2 + 4 * own))
        handover = np.minimum(beyond / (_HANDOVER * line.spread), 1)
        share = handover * line.trust * need
        # A relation that bends where it is seen may as well level off where it is not.
        bend = np.minimum(line.curvature * (u - line.centre) ** 2, line.slope * beyond)
        doubt = handover * line.slope_variance * (u - line.centre) ** 2 + bend**2
        mean, variance = mean.copy(), variance.copy()
        mean[cells] += share * shift
        variance[cells] += share * (own - variance[cells] + (1 - share) * shift**2)
        variance[cells] += doubt * warp.unit**2
        return mean, variance


def fit_trend(
    data: Array, warp: Warp, density: Density, hidden: HiddenCells, errors: Array
) -> Trend:
    """Fit the lines to a table (N, D), given the average's errors (C,) on its hidden cells."""
    y, density = warp.forward(data, keep_corroborated=False), density.point_estimate()
    u = np.where(np.isnan(y), np.nan, cavities(density, Readings(y))[0])
    counts = np.isfinite(y).sum(axis=0)
    centre, level = np.nanmean(u, axis=0), np.nanmean(y, axis=0)
    varies = np.nanvar(u, axis=0) > RELATIVE_NOISE_FLOOR
    spread = np.where(varies, np.nanstd(u, axis=0), 1)
    slope = np.nanmean((u - centre) * (y - level), axis=0) / spread**2
    residuals = y - level - slope * (u - centre)
    noise = np.maximum(np.nanmean(residuals**2, axis=0), RELATIVE_NOISE_FLOOR)

    has_line = (counts >= PRIOR_CELLS) & varies & (slope > 0)
    low = np.where(has_line, np.nanmin(u, axis=0), -np.inf)
    high = np.where(has_line, np.nanmax(u, axis=0), np.inf)
    linear = Gaussians.of(density) if len(noise) <= FEW_COLUMNS else PackedDensity(density)
    gaps = np.isnan(y)
    columns, predicted = np.nonzero(gaps)[1], linear.gap_moments(y, gaps)[0]
    is_beyond = (predicted < low[columns]) | (predicted > high[columns])
    by_chance = 2 * gaps.sum(axis=0) / counts
    # Only gaps beyond three times what chance gives show a need.
    excess = (np.bincount(columns, is_beyond, len(noise)) - 3 * by_chance).clip(0)
    # A line's errors often grow with u, which leaves its slope less certain (White, 1980).
    leaning = np.maximum(np.nanmean(((u - centre) / spread * residuals) ** 2, axis=0), noise)
    # The line meets the hidden cells as the average did. It is judged most where it will be used:
    # toward its ends, and in rows that tell enough to place a cell there.
    own, rows = hidden.columns, warp.forward(data)
    tried, variance = np.hstack(
        [linear.gap_moments(np.where(mask, np.nan, rows), mask) for mask in hidden.masks]
    )
    offsets = tried - centre[own]
    by_line = warp.of_columns(own).inverse(level[own] + slope[own] * offsets)
    weights = (1 + (offsets / spread[own]) ** 2) * np.minimum(noise[own] / variance, 1) ** 2
    of_average, of_line = (
        np.bincount(own, weights * part**2, len(noise)) + PRIOR_CELLS * noise
        for part in (errors, hidden.errors(by_line))
    )
    lines = Lines(
        centre,
        level,
        slope,
        low,
        high,
        spread,
        noise=noise,
        slope_variance=leaning / (counts * spread**2),
        curvature=_curvature((u - centre) / spread, residuals) / spread**2,
        trust=np.minimum(of_average / of_line, 1) ** 2,
        need=excess**2 / (excess**2 + PRIOR_CELLS**2),
    )
    return Trend(warp, linear, lines)


def _curvature(scores: Array, residuals: Array) -> Array:
    """Regress a line's residuals (N, D) on the squares of its standardised predictor."""
    squares = scores**2 - 1 - np.nanmean(scores**3, axis=0) * scores
    products, total = squares * residuals, np.nansum(squares**2, axis=0) + 1
    excess = np.nansum(products, axis=0) ** 2 - _CURVE_ERRORS**2 * np.nansum(products**2, axis=0)
    return np.sqrt(excess.clip(0)) / total
