"""Runs of 0/1 columns that encode one category, of which a row can have only one set."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

# A rule is believed if this many rows might have broken it, and none does.
_CONVINCING_ROWS = 8


@record("category")
class Category(NamedTuple):
    """Columns `start` to `stop`. Unless it `is_exhaustive`, a row may also have none of them set.

    Its methods take those columns of a table (N, G), with NaN in the gaps.
    """

    start: int
    stop: int
    is_exhaustive: bool

    def chances(self, cells: Array, means: Array) -> Array:
        """Turn the gaps' means (N, G) into probabilities that agree with the observed cells."""
        is_free = np.isnan(cells) & ~(cells == 1).any(axis=1, keepdims=True)
        chances = np.where(is_free, means + 1e-9, 0)
        total = chances.sum(axis=1, keepdims=True)
        return chances / np.maximum(total, 1e-9 if self.is_exhaustive else 1)

    def drawn(self, cells: Array, chances: Array, scores: Array, rng: np.random.Generator) -> Array:
        """Set one gap in each row that needs it, given standard scores (S, N, G) for the gaps.

        Each level is first drawn by its own score, which keeps its ties to the row's other draws.
        If that gives several levels or none, one is picked at random.
        """
        chances = np.where(np.isnan(cells), chances, 0)
        none = (1 - chances.sum(axis=1, keepdims=True)).clip(0, 1)
        against = -(np.sqrt(chances * (1 - chances)) * scores).sum(axis=2, keepdims=True)
        scores = np.concatenate([scores, against / np.sqrt(none * (1 - none) + 1e-12)], axis=2)
        chances = np.hstack([chances, none * (none > 1e-9)])
        is_set = ndtr(scores) > 1 - chances
        weights = np.where(is_set.any(axis=2, keepdims=True), is_set, chances * (1 - chances))
        level = np.argmax(weights / rng.standard_exponential(weights.shape), axis=2)
        return level[..., None] == np.arange(cells.shape[1])


def runs_with_gaps(
    categories: list[Category], data: Array, columns: Indices
) -> Iterator[tuple[Category, Array, Mask, Mask]]:
    """Yield each category, its cells and gaps (N, G), and its share of all the gaps (C,)."""
    for category in categories:
        cells = data[:, category.start : category.stop]
        if (gaps := np.isnan(cells)).any():
            yield category, cells, gaps, (category.start <= columns) & (columns < category.stop)


def normalised(categories: list[Category], data: Array, mean: Array, columns: Indices) -> Array:
    """Make the means (C,) of the gaps in `data` (N, D) add up within each run, in place."""
    for category, cells, gaps, own in runs_with_gaps(categories, data, columns):
        mean[own] = category.chances(cells, laid_out(mean[own], gaps))[gaps]
    return mean


def laid_out(values: Array, gaps: Mask) -> Array:
    """Put values (..., C) in the gaps of a table (..., N, G) of zeros."""
    table = np.zeros((*values.shape[:-1], *gaps.shape))
    table[..., gaps] = values
    return table


def find_categories(data: Array, is_binary: Mask) -> list[Category]:
    """Find the runs, among a table's (N, D) columns of 0 and 1, as `pandas.get_dummies` makes."""
    found, start = [], 0
    while start < data.shape[1]:
        stop, is_taken = start, np.zeros(len(data), bool)
        while stop < data.shape[1] and is_binary[stop] and not (data[is_taken, stop] == 1).any():
            is_taken |= data[:, stop] == 1
            stop += 1
        if stop > start + 1 and _expected_clashes(data[:, start:stop]) >= _CONVINCING_ROWS:
            is_whole = ~np.isnan(data[:, start:stop]).any(axis=1)
            is_exhaustive = is_whole.sum() >= _CONVINCING_ROWS and is_taken[is_whole].all()
            found.append(Category(start, stop, bool(is_exhaustive)))
            start = stop
        else:
            start += 1
    return found


def _expected_clashes(cells: Array) -> float:
    """Count the pairs of observed cells (N, G) that would both be 1, were columns independent."""
    chances = ~np.isnan(cells) * np.nanmean(cells, axis=0)
    return (np.square(chances.sum(axis=1)).sum() - np.square(chances).sum()) / 2
