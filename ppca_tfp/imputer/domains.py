"""Which values each column can take, as far as its observed cells show."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from ppca_tfp.imputer.categories import (
    Category,
    find_categories,
    laid_out,
    normalised,
    runs_with_gaps,
)
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

_MOST_LEVELS = 20
_CELLS_PER_LEVEL = 5
# With no more values than this, a column is a rating scale, even if an end of it is seldom used.
MOST_RATINGS = 7
FLOOR_SHARE = 1e-3
# An extreme value is a limit of the scale if it recurs in this share of the cells, this often, and
# this many times as often as the value beside it.
_PILE_SHARE, _PILE_CELLS, _PILE_RATIO = 0.03, 4, 1.5
# Without a ceiling, this many cells within this many standard deviations below it, and none above
# it, would be a chance of about 1 in 500.
_CEILING_CELLS, _CEILING_MARGIN = 8, 0.25
_MOST_DECIMALS, _CELLS_PROBED = 6, 200


@record("domain")
class Domain(NamedTuple):
    """The valid values of each column.

    low, high : (D,) limits, such as 0 for amounts or the ends of a rating scale; else infinite.
    is_open : (D,) whether `low` is a floor that values stay above, not one that they pile up on.
    is_piled : (D,) whether a column of more than two values has a pile at either limit.
    is_whole : (D,) whether every value is an integer.
    levels : the sorted values of each column that has only a few, by column number.
    knots : (2, Q) by column, of an increasing map of its draws. Only files of format 1 have any.
    categories : the runs of one-hot columns.
    steps : (D,) what every value is a multiple of, such as 0.01 or 25; else 0.
    """

    low: Array
    high: Array
    is_open: Mask
    is_piled: Mask
    is_whole: Mask
    levels: dict[int, Array]
    knots: dict[int, Array]
    categories: list[Category]
    steps: Array

    @property
    def is_two_valued(self) -> Mask:
        """Which columns (D,) take just two values."""
        marks = np.zeros(len(self.low), bool)
        marks[[column for column, levels in self.levels.items() if len(levels) == 2]] = True
        return marks

    def clip(self, values: Array, columns: Indices) -> Array:
        """Bring values (..., C) of cells in these columns (C,) within the limits."""
        return np.clip(values, self.low[columns], self.high[columns])

    def expected(self, data: Array, mean: Array, columns: Indices) -> Array:
        """Make the means (C,) of the gaps in `data` (N, D) possible ones."""
        return normalised(self.categories, data, self.clip(mean, columns), columns)

    def valid(
        self, data: Array, mean: Array, draws: Array, scores: Array, rng: np.random.Generator
    ) -> Array:
        """Return valid values near the draws (S, C) of the gaps in `data`, with these scores."""
        columns = np.nonzero(np.isnan(data))[1]
        valid = self.nearest(mean, draws, scores, columns)
        for category, cells, gaps, own in runs_with_gaps(self.categories, data, columns):
            chances, shocks = laid_out(mean[own], gaps), laid_out(scores[:, own], gaps)
            valid[:, own] = category.drawn(cells, chances, shocks, rng)[:, gaps]
        return valid

    def margins(self, column: int, values: Array) -> Array:
        """Return how far below and above (2, n) a column's values a draw is rounded to them."""
        if column not in self.levels:
            return np.full((2, len(values)), self.steps[column] / 2)
        levels = self.levels[column]
        halves = np.pad(np.diff(levels) / 2, 1, "edge")
        places = levels.searchsorted(values).clip(0, len(levels) - 1)
        return np.array([halves[places], halves[places + 1]])

    def nearest(self, mean: Array, draws: Array, scores: Array, columns: Indices) -> Array:
        """Treat the columns one by one.

        Rounding would make the rarer of two values too rare. So it is drawn, in the tail that the
        score points to, with the chance that keeps the mean.
        """
        own_cells = by_column(columns, len(self.low))
        for column, knots in self.knots.items():
            own = draws[:, own_cells[column]]
            draws[:, own_cells[column]] = (
                np.interp(own, *knots) + own - own.clip(*knots[0, [0, -1]])
            )
        # Draws below such a floor are folded back between it and the mean.
        rows, cells = np.nonzero(self.is_open[columns] & (draws < self.low[columns]))
        floor = self.low[columns[cells]]
        depth, room = floor - draws[rows, cells], (mean[cells] - floor).clip(0)
        draws[rows, cells] = floor + room * (depth / (depth + room))
        valid = rounded(draws, self.steps[columns], self.low[columns], self.high[columns])
        for column, levels in self.levels.items():
            cells = own_cells[column]
            if len(levels) == 2:
                chance = (mean[cells] - levels[0]) / (levels[1] - levels[0])
                chosen = (ndtr(scores[:, cells]) > 1 - chance).astype(np.intp)
            else:
                chosen = np.searchsorted((levels[1:] + levels[:-1]) / 2, draws[:, cells])
            valid[:, cells] = levels[chosen]
            if len(levels) > MOST_RATINGS:
                # The values may go on, in the same steps, beyond those that were seen.
                step, own = np.diff(levels).min(), draws[:, cells]
                valid[:, cells] += step * np.round((own - own.clip(levels[0], levels[-1])) / step)
        return self.clip(valid, columns)


def by_column(columns: Indices, n_columns: int) -> list[Indices]:
    """List the cells of each column, given the column (C,) of each cell."""
    return np.split(np.argsort(columns), np.cumsum(np.bincount(columns, minlength=n_columns))[:-1])


def sparse_membership(labels: Indices, n_labels: int) -> sparse.csr_array:
    """Return (L, n), which sums n rows by their labels. A dense one would not do for many."""
    rows = np.arange(len(labels))
    return sparse.csr_array((np.ones(len(rows)), (labels, rows)), (n_labels, len(rows)))


def rounded(values: Array, steps: Array, low: Array, high: Array) -> Array:
    """Round values (..., C) to the nearest multiple of their steps (C,) within the limits."""
    if not steps.any():
        return values.clip(low, high)
    units, tens = np.where(steps > 0, steps, 1), 10.0**_MOST_DECIMALS
    lowest, highest = np.ceil(low / units - 1e-9), np.floor(high / units + 1e-9)
    # Dividing whole numbers gives the same floats as reading the decimals would.
    near = np.round(values / units).clip(lowest, highest) * np.round(units * tens) / tens
    return np.where(steps > 0, near, values).clip(low, high) + 0.0


def fit_domain(data: Array, bounds: Array | None = None, is_plain: Mask | None = None) -> Domain:
    """Read the domain of each column from a table (N, D) with NaN in the gaps.

    `bounds` (2, D) replace its limits where they are not NaN. Runs of one-hot columns are sought
    among those that are plain (D,).
    """
    ordered = np.sort(data, axis=0)
    counts = np.isfinite(ordered).sum(axis=0)
    smallest, largest = ordered[0], np.fmax.reduce(ordered)
    n_values = 1 + (np.diff(ordered, axis=0) > 0).sum(axis=0)
    has_levels = (n_values == 1) | (n_values <= np.minimum(_MOST_LEVELS, counts / _CELLS_PER_LEVEL))
    # Amounts among zeros are no scale, however few they are.
    is_new = np.diff(ordered, axis=0, prepend=np.nan, append=np.nan) != 0
    n_single = (is_new[1:] & is_new[:-1] & np.isfinite(ordered)).sum(axis=0)
    has_levels &= (n_values == 1) | (2 * n_single <= n_values)
    is_binary = (n_values == 2) & (smallest == 0) & (largest == 1)
    has_levels |= is_binary
    is_whole = np.nansum(np.abs(ordered - np.round(ordered)), axis=0) == 0

    def is_pile(end: Array) -> Mask:
        distance = np.abs(ordered - end)
        step = np.fmin.reduce(np.where(distance > 0, distance, np.inf))
        pile, beside = (distance == 0).sum(axis=0), (distance == step).sum(axis=0)
        needed = np.maximum(np.maximum(_PILE_SHARE * counts, _PILE_RATIO * beside), _PILE_CELLS)
        return pile >= needed

    is_pile_low, is_pile_high = is_pile(smallest), is_pile(largest)
    is_rating = has_levels & (n_values <= MOST_RATINGS)
    is_open = ~(is_rating | is_pile_low)
    # Just above 0, so that the logarithm of a positive column stays finite.
    floor = np.where(is_whole, np.sign(smallest), FLOOR_SHARE * smallest)
    # A few cells can all be positive by luck, if the table shows that values can be negative.
    has_floor = (smallest >= 0) & ((counts >= _CELLS_PER_LEVEL) | (smallest >= 0).all())
    low = np.where(is_open, np.where(has_floor, floor, -np.inf), smallest)
    high = np.where(is_rating | is_pile_high, largest, _ceilings(ordered))
    if bounds is not None:
        is_open = np.where(np.isnan(bounds[0]), is_open, bounds[0] < smallest)
        low, high = np.where(np.isnan(bounds), [low, high], bounds)
    return Domain(
        low=low,
        high=high,
        is_open=is_open,
        is_piled=(is_pile_low | is_pile_high) & (n_values > 2),
        is_whole=is_whole,
        levels={
            int(column): np.unique(ordered[: counts[column], column])
            for column in np.flatnonzero(has_levels)
        },
        knots={},
        categories=find_categories(data, is_binary if is_plain is None else is_binary & is_plain),
        steps=np.maximum(_steps(ordered, counts, n_values), is_whole),
    )


def _ceilings(ordered: Array) -> Array:
    """Return 1 or 100 for shares and percentages that crowd toward it, and else infinity."""
    largest = np.fmax.reduce(ordered)
    ceiling = np.where(largest <= 1, 1.0, 100.0)
    n_near = (ordered > ceiling - _CEILING_MARGIN * np.nanstd(ordered, axis=0)).sum(axis=0)
    is_share = (ordered[0] >= 0) & (largest <= ceiling) & (n_near >= _CEILING_CELLS)
    return np.where(is_share, ceiling, np.inf)


def _steps(ordered: Array, counts: Indices, n_values: Indices) -> Array:
    """Find the decimals of sorted columns, and any common factor of their last digits."""
    ranks = np.linspace(0, counts - 1, min(_CELLS_PROBED, len(ordered))).astype(np.intp)
    probed, steps = np.take_along_axis(ordered, ranks, axis=0), np.zeros(len(counts))
    for decimals in range(_MOST_DECIMALS + 1):
        scaled = probed * 10.0**decimals
        digits = np.round(scaled)
        # Single precision holds a decimal less closely.
        slack = np.where((probed == probed.astype(np.float32)).all(axis=0), 1e-7, 1e-15)
        is_round = (np.abs(scaled - digits) <= slack * np.abs(digits)) & (
            slack * np.abs(digits) < 0.01
        )
        is_round |= (probed == digits) & (np.abs(digits) < 1e15)
        for column in np.flatnonzero(
            is_round.all(axis=0) & (steps == 0) & (counts >= _CELLS_PER_LEVEL)
        ):
            digits = np.round(ordered[: counts[column], column] * 10.0**decimals).astype(np.int64)
            factor = np.gcd.reduce(digits) if n_values[column] > MOST_RATINGS else 1
            steps[column] = factor / 10.0**decimals
    return steps
