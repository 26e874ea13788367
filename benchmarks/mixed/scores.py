"""How near a completed table is to the true one."""

from functools import cached_property

import numpy as np
import pandas as pd

LEVEL = 0.9


class Judge:
    """Scores completed tables on the cells that were hidden."""

    def __init__(self, truth: pd.DataFrame, gaps: pd.DataFrame) -> None:
        self.truth = truth
        self.numbers = truth.select_dtypes("number").columns
        self.categories = truth.columns.drop(self.numbers)
        self.hidden = gaps.isna()

    def error(self, filled: pd.DataFrame) -> float:
        """Return the RMSE on numbers, in each column's standard deviations."""
        return float(np.sqrt(np.mean((self._cells(filled) - self._cells(self.truth)) ** 2)))

    def wrong(self, filled: pd.DataFrame) -> float:
        """Return the share of categories that are wrong, or were left empty."""
        ours, true = (table[self.categories].to_numpy(object) for table in (filled, self.truth))
        return float(np.mean((ours != true)[self.hidden[self.categories]]))

    def energy(self, draws: list[pd.DataFrame]) -> float:
        """Return the mean over draws of Székely's 2 E|x - y| - E|x - x'| - E|y - y'|."""
        true = self._points(self.truth)
        own = [2 * _distance(x, true) - _distance(x, x) for x in map(self._points, draws)]
        return float(np.mean(own) - _distance(true, true))

    def draw_coverage(self, draws: list[pd.DataFrame]) -> float:
        """Return how often a number lies within the range of 19 draws, which should be 18 / 20.

        Ties are broken at random, so that whole numbers are judged as strictly as the rest.
        """
        true = self._cells(self.truth)
        cells = np.array([self._cells(draw) for draw in draws[:19]])
        n_below, n_tied = (cells < true).sum(axis=0), (cells == true).sum(axis=0)
        rank = n_below + np.random.default_rng(0).integers(n_tied + 1)
        return float(np.mean((rank > 0) & (rank < len(cells))))

    def interval_coverage(self, low: pd.DataFrame, high: pd.DataFrame) -> float:
        true = self._cells(self.truth)
        return float(np.mean((self._cells(low) <= true) & (true <= self._cells(high))))

    @cached_property
    def _units(self) -> tuple[np.ndarray, np.ndarray]:
        true = self.truth[self.numbers].to_numpy(float)
        return true.mean(axis=0), true.std(axis=0)

    def _standardised(self, table: pd.DataFrame) -> np.ndarray:
        mean, std = self._units
        return (table[self.numbers].to_numpy(float) - mean) / std

    def _cells(self, table: pd.DataFrame) -> np.ndarray:
        return self._standardised(table)[self.hidden[self.numbers]]

    def _points(self, table: pd.DataFrame) -> np.ndarray:
        """Return the rows as standardised numbers, and a column of 0 or 1 for each level."""
        indicators = [
            table[[name]].to_numpy(object) == np.asarray(self.truth[name].unique(), object)
            for name in self.categories
        ]
        return np.hstack([self._standardised(table), *indicators], dtype=np.float32)


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean distance between a row of one and a row of the other."""
    squares = -2 * first @ second.T
    squares += np.sum(first**2, axis=1)[:, None]
    squares += np.sum(second**2, axis=1)
    return float(np.sqrt(np.abs(squares, out=squares), out=squares).mean(dtype=float))
