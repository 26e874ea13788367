"""How much work a table deserves, and what a step of EM costs, in multiply-adds.

They are counted from the shapes alone. No clock is read, so a seed gives the same result however
busy the machine is.
"""

from bisect import bisect
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.typing import Array, Mask

# Starting a loop, or taking a step that is not vectorised, counts as this many operations.
_LOOP = 16
# And the interpreter's calls in one step of EM count as this many.
_CALLS = 5e6
# A table may take the work of forming its covariance this many times, and some steps a column.
_COVARIANCES, _STEPS_PER_COLUMN, _LARGEST_BUDGET = 17_000, 85, 1.4e12
# A small one needs more: a few steps for each cell, within these limits.
_SMALL_STEPS = 350, 5000
_HIGHEST_RANK = 64


class Effort(NamedTuple):
    """The shape of a table, and what may be spent on it.

    gaps : the cube-root mean cube of the number of gaps in a row, hidden cells included.
    budget : the most operations to spend on mixtures.
    """

    n_rows: int
    n_columns: int
    n_folds: int
    gaps: float
    budget: float

    @classmethod
    def of(cls, data: Array, hidden: list[Mask], factor: float) -> Self:
        """Allow work that grows with the table (N, D), times `factor`."""
        n_rows, n_columns = data.shape
        gaps = (np.isnan(data) | hidden[0]).sum(axis=1, dtype=np.float64)
        wanted = _COVARIANCES * data.size * (n_columns + _LOOP)
        wanted += _STEPS_PER_COLUMN * _CALLS * n_columns
        least = _CALLS * np.clip(2.5 * data.size, *_SMALL_STEPS)
        budget = factor * float(np.clip(wanted, least, _LARGEST_BUDGET))
        return cls(n_rows, n_columns, len(hidden), float(np.cbrt(np.mean(gaps**3))), budget)

    @property
    def is_short(self) -> bool:
        """Whether there are too few rows to estimate a full covariance without shrinking it."""
        return self.n_rows <= 2 * self.n_columns

    def full_step(self, n_clusters: int, is_local: bool = False) -> float:
        """A row meets a precision and factorises its gaps, and a cluster inverts its covariance.

        Unless it `is_local`, a row does so for every cluster at once, and then makes its sums in
        the one or two that are responsible for it.
        """
        width = self.n_columns + _LOOP
        times = 1 if is_local else n_clusters + _LOOP * min(n_clusters, 2)
        return _CALLS + self.n_rows * times * (width**2 + self.gaps**3) + 5 * n_clusters * width**3

    def low_rank_step(self, n_clusters: int, rank: int) -> float:
        """Matrix products over the cells, and a small system for each row and twice each column."""
        n_systems, size = self.n_rows + 2 * self.n_columns, rank + 2
        cells = self.n_rows * self.n_columns
        return 5 * _CALLS + n_clusters * size**2 * (cells + _LOOP * size * n_systems)

    def highest_rank(self, n_clusters: int, share: float, lowest: int) -> int:
        """Return the highest rank at which a step on every fold fits a share of the budget.

        It is at least `lowest`. Beyond that, more factors than a column has cells would only drown
        the real ones at the start.
        """
        ranks = range(min(_HIGHEST_RANK + 1, int(self.n_rows * (1 - self.gaps / self.n_columns))))
        step_cost = share * self.budget / self.n_folds
        affordable = bisect(ranks, step_cost, key=partial(self.low_rank_step, n_clusters)) - 1
        return min(max(affordable, lowest), self.n_columns - 1, self.n_rows - 1)
