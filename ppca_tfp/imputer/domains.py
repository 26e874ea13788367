"""Which values each column can take, as far as its observed cells show."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ppca_tfp.imputer import piles
from ppca_tfp.imputer.categories import Category, find_categories
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

_MOST_LEVELS = 20
_CELLS_PER_LEVEL = 5
# With no more values than this, a column is a rating scale, even if an end of it is seldom used.
_MOST_RATINGS = 7
FLOOR_SHARE = 1e-3
# An extreme value is a limit of the scale if it recurs in this share of the cells, this often, and
# this many times as often as the value beside it.
_PILE_SHARE, _PILE_CELLS, _PILE_RATIO = 0.03, 4, 1.5


@record("domain")
class Domain(NamedTuple):
    """The valid values of each column.

    low, high : (D,) limits, such as 0 for amounts or the ends of a rating scale; else infinite.
    is_open : (D,) whether `low` is a floor that values stay above, not one that they pile up on.
    is_piled : (D,) whether a column of more than two values has a pile at either limit.
    is_whole : (D,) whether every value is an integer.
    levels : the sorted values of each column that has only a few, by column number.
    knots : of the map in `piles` for each piled column, by column number.
    categories : the runs of one-hot columns.
    """

    low: Array
    high: Array
    is_open: Mask
    is_piled: Mask
    is_whole: Mask
    levels: dict[int, Array]
    knots: dict[int, Array]
    categories: list[Category]

    def clip(self, values: Array, columns: Indices) -> Array:
        """Bring values (..., C) of cells in these columns (C,) within the limits."""
        return np.clip(values, self.low[columns], self.high[columns])

    def expected(self, data: Array, mean: Array, columns: Indices) -> Array:
        """Make the means (C,) of the gaps in `data` (N, D) possible ones."""
        mean = self.clip(mean, columns)
        for category, cells, gaps, own in self._categories(data, columns):
            mean[own] = category.chances(cells, _laid_out(mean[own], gaps))[gaps]
        return mean

    def valid(
        self, data: Array, mean: Array, std: Array, scores: Array, rng: np.random.Generator
    ) -> Array:
        """Return valid values near mean + std * scores, for scores (S, C) of the gaps in `data`."""
        columns = np.nonzero(np.isnan(data))[1]
        valid = self._each_valid(mean, std, scores, columns)
        for category, cells, gaps, own in self._categories(data, columns):
            chances, shocks = _laid_out(mean[own], gaps), _laid_out(scores[:, own], gaps)
            valid[:, own] = category.drawn(cells, chances, shocks, rng)[:, gaps]
        return valid

    def _categories(
        self, data: Array, columns: Indices
    ) -> Iterator[tuple[Category, Array, Mask, Mask]]:
        """Yield each category, its cells and gaps (N, G), and its share of all the gaps (C,)."""
        for category in self.categories:
            cells = data[:, category.start : category.stop]
            if (gaps := np.isnan(cells)).any():
                yield category, cells, gaps, (category.start <= columns) & (columns < category.stop)

    def _each_valid(self, mean: Array, std: Array, scores: Array, columns: Indices) -> Array:
        """Treat the columns one by one.

        Rounding would make the rarer of two values too rare. So it is drawn, in the tail that the
        score points to, with the chance that keeps the mean.
        """
        draws, own_cells = mean + std * scores, by_column(columns, len(self.low))
        for column, knots in self.knots.items():
            draws[:, own_cells[column]] = piles.mapped(draws[:, own_cells[column]], knots)
        # Draws below such a floor are folded back between it and the mean.
        rows, cells = np.nonzero(self.is_open[columns] & (draws < self.low[columns]))
        floor = self.low[columns[cells]]
        depth, room = floor - draws[rows, cells], (mean[cells] - floor).clip(0)
        draws[rows, cells] = floor + room * (depth / (depth + room))
        valid = self.clip(np.where(self.is_whole[columns], np.round(draws), draws), columns)
        for column, levels in self.levels.items():
            cells = own_cells[column]
            if len(levels) == 2:
                chance = (mean[cells] - levels[0]) / (levels[1] - levels[0])
                chosen = (ndtr(scores[:, cells]) > 1 - chance).astype(np.intp)
            else:
                chosen = np.searchsorted((levels[1:] + levels[:-1]) / 2, draws[:, cells])
            valid[:, cells] = levels[chosen]
            if len(levels) > _MOST_RATINGS:
                # The values may go on, in the same steps, beyond those that were seen.
                step, own = np.diff(levels).min(), draws[:, cells]
                valid[:, cells] += step * np.round((own - own.clip(levels[0], levels[-1])) / step)
        return self.clip(valid, columns)


def by_column(columns: Indices, n_columns: int) -> list[Indices]:
    """List the cells of each column, given the column (C,) of each cell."""
    return np.split(np.argsort(columns), np.cumsum(np.bincount(columns, minlength=n_columns))[:-1])


def _laid_out(values: Array, gaps: Mask) -> Array:
    """Put values (..., C) in the gaps of a table (..., N, G) of zeros."""
    table = np.zeros((*values.shape[:-1], *gaps.shape))
    table[..., gaps] = values
    return table


def fit_domain(data: Array) -> Domain:
    """Read the domain of each column from a table (N, D) with NaN in the gaps."""
    ordered = np.sort(data, axis=0)
    counts = np.isfinite(ordered).sum(axis=0)
    smallest, largest = ordered[0], np.fmax.reduce(ordered)
    n_values = 1 + (np.diff(ordered, axis=0) > 0).sum(axis=0)
    has_levels = (n_values == 1) | (n_values <= np.minimum(_MOST_LEVELS, counts / _CELLS_PER_LEVEL))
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
    is_rating = has_levels & (n_values <= _MOST_RATINGS)
    is_open = ~(is_rating | is_pile_low)
    # Just above 0, so that the logarithm of a positive column stays finite.
    floor = np.where(is_whole, np.sign(smallest), FLOOR_SHARE * smallest)
    # A few cells can all be positive by luck, if the table shows that values can be negative.
    has_floor = (smallest >= 0) & ((counts >= _CELLS_PER_LEVEL) | (smallest >= 0).all())
    return Domain(
        low=np.where(is_open, np.where(has_floor, floor, -np.inf), smallest),
        high=np.where(is_rating | is_pile_high, largest, np.inf),
        is_open=is_open,
        is_piled=(is_pile_low | is_pile_high) & (n_values > 2),
        is_whole=is_whole,
        levels={
            int(column): np.unique(ordered[: counts[column], column])
            for column in np.flatnonzero(has_levels)
        },
        knots={},
        categories=find_categories(data, is_binary),
    )
