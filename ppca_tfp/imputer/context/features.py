"""The F numbers that the layer models: numeric columns, and indicators of a few levels."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self

import numpy as np

from ppca_tfp.data.kinds import FEW_LEVELS
from ppca_tfp.data.readings import Readings
from ppca_tfp.imputer.answers import Answers
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

# Residuals come from this many passes over a table, each of which hides a share of every row.
_MOST_PASSES = 6


Ask = Callable[[Readings], Answers]


@record("context_features")
class Features(NamedTuple):
    """Each one's column and the level that it indicates, or -1 for a number, both (F,).

    A column's commonest level has no indicator. It is the feature's `reference`.
    """

    columns: Indices
    levels: Indices
    references: Indices

    @classmethod
    def of(cls, cells: Array, columns: Indices, categorical: Collection[int]) -> Self:
        """Describe some columns of a table (N, D), less any that has too many levels."""
        found: list[tuple[Any, ...]] = []
        for column in columns.tolist():
            if column not in categorical:
                found.append((column, -1, -1))
                continue
            counts = np.bincount(cells[np.isfinite(cells[:, column]), column].astype(np.intp))
            if len(levels := np.flatnonzero(counts)) <= FEW_LEVELS:
                found += [
                    (column, own, counts.argmax()) for own in levels if own != counts.argmax()
                ]
        return cls(*np.array(found, np.intp).reshape(-1, 3).T)

    def chosen(self, marks: Mask | Indices) -> "Features":
        """Return some of them."""
        return Features(*(part[marks] for part in self))

    def values(self, cells: Array) -> Array:
        """Return (N, F) for cells (N, D), with NaN in the gaps."""
        own = cells[:, self.columns]
        return np.where((self.levels < 0) | np.isnan(own), own, own == self.levels)

    def readings(self, rows: Readings) -> Readings:
        """Return the `values` of rows (N, D), with any error bars."""
        errors = None if rows.errors is None else rows.errors[:, self.columns]
        return Readings(self.values(rows.seen), errors)

    def exchangeable(
        self, ask: Ask, rows: Readings, wanted: Mask, with_variance: bool = True
    ) -> Array:
        """Return the mean and variance (2, N, F) of the gaps in the `wanted` rows (N,)."""
        found = np.zeros((2, len(rows), len(self.columns)))
        if not wanted.any():
            return found
        answers, gaps = ask(rows[wanted]), np.isnan(rows.seen[wanted])
        moments = np.zeros((2, *gaps.shape))
        moments[0, gaps] = answers.mean()
        moments[1, gaps] = answers.std() ** 2 if with_variance else np.nan
        found[:, wanted] = moments[..., self.columns]
        for column in np.unique(self.columns[self.levels >= 0]).tolist():
            if gaps[:, column].any():
                own = np.flatnonzero(self.columns == column)
                chances = answers.chances(column)[:, self.levels[own]]
                places = np.flatnonzero(wanted)[gaps[:, column], None]
                found[:, places, own] = chances, chances * (1 - chances)
        return found

    def residuals(
        self, ask: Ask, rows: Readings, values: Array, with_variance: bool = True
    ) -> tuple[Array, Array]:
        """Return `values` (N, F) less what the rest of each row predicts, and the variance."""
        distinct, places = np.unique(self.columns, return_inverse=True)
        n_passes = min(len(distinct), _MOST_PASSES)
        found = np.full((2, *values.shape), np.nan)
        for turn in range(n_passes):
            own = (places % n_passes == turn) & np.isfinite(values)
            hidden = self.cells(own, rows.values.shape[1])
            found[:, own] = self.exchangeable(
                ask, rows.without(hidden), own.any(axis=1), with_variance
            )[:, own]
        return values - found[0], found[1]

    def cells(self, marks: Mask, n_columns: int) -> Mask:
        """Return the cells (N, D) of some marked features (N, F)."""
        cells = np.zeros((len(marks), n_columns), bool)
        rows, features = np.nonzero(marks)
        cells[rows, self.columns[features]] = True
        return cells
