"""How much work a table deserves, and what each member costs.

Costs are estimates from the shapes alone, in about a second of one core. No clock is read, so
a seed gives the same result however busy the machine is.
"""

from typing import NamedTuple

import numpy as np

from ppca_tfp.imputer.members import trials
from ppca_tfp.linalg.small_systems import packed_size
from ppca_tfp.typing import Array

_BUDGET_FLOORS, _LARGEST_BUDGET = (0.07, 1.0), 55.0
_HIGHEST_RANK = 64
# Of the budget, for one kind of linear member and for one start of a low-rank mixture.
_LINEAR_SHARE, _MIXTURE_SHARE = 0.12, 0.08
_SETTLING_SHARE, _SETTLING_ROWS_PER_COLUMN = 0.2, 2
# Testing a member and imputing with it take about a step each.
_LOW_RANK_PASSES = trials.SOFT_STEPS + trials.FINAL_SOFT_STEPS + 2


class Effort(NamedTuple):
    """The costs of fitting a table. One *start* is a member on each fold.

    gaps : the cube-root mean cube of the number of gaps in a row.
    budget : the most to spend on mixtures.
    """

    n_rows: int
    n_columns: int
    n_folds: int
    gaps: float
    budget: float

    @classmethod
    def of(cls, data: Array, n_folds: int, factor: float) -> "Effort":
        """Allow work that grows with the table (N, D), up to a cap, times `factor`."""
        n_rows, n_columns = data.shape
        gaps = 0.9 * np.isnan(data).sum(axis=1) + 0.1 * n_columns
        wanted = n_columns * (0.017 + n_rows * (0.9e-5 + 7e-7 * n_columns))
        # The lowest floor buys one full Gaussian, which a few rows need most.
        floor = float(np.clip(data.size / 2000, *_BUDGET_FLOORS))
        budget = factor * min(max(wanted, floor), _LARGEST_BUDGET)
        return cls(n_rows, n_columns, n_folds, float(np.cbrt(np.mean(gaps**3))), budget)

    def linear_rank(self) -> int:
        """Return the highest rank of linear member that is affordable."""
        n_steps = trials.LINEAR_STEPS * self.n_folds + trials.FINAL_LINEAR_STEPS
        return self._highest_rank(1, _LINEAR_SHARE * self.budget / n_steps, lowest=8)

    def mixture_rank(self, n_clusters: int) -> int:
        """Return the highest rank at which a dozen low-rank mixtures are affordable."""
        step_cost = _MIXTURE_SHARE * self.budget / _LOW_RANK_PASSES
        return self._highest_rank(n_clusters, step_cost, lowest=4)

    def low_rank_cost(self, n_clusters: int, rank: int) -> float:
        """Return the cost of one start of a mixture of factor analysers."""
        hard_step = self._step_cost(1, rank) + n_clusters * 5e-4
        soft_step = self._step_cost(n_clusters, rank)
        return self.n_folds * (_LOW_RANK_PASSES * soft_step + trials.HARD_STEPS * hard_step)

    def full_cost(self, n_clusters: int) -> float:
        """Return the cost of one start of a mixture with full covariances."""
        square, cube = self.n_columns**2, self.gaps**3
        row = 500 + min(n_clusters, 3) * 0.25 * (square + cube)
        row += (n_clusters + 8) * (10 + self.n_columns + 0.04 * (square + cube))
        cluster = 5000 + 15 * square + 0.15 * square * self.n_columns
        step = 1e-9 * (self.n_rows * row + n_clusters * cluster) + 2e-4
        return self.n_folds * (sum(trials.full_steps(n_clusters)) + 2) * step

    def can_settle(self) -> bool:
        """Say whether one full Gaussian has the rows, and the time, to run until it converges."""
        cost = self.full_cost(1) * trials.SETTLING_STEPS / sum(trials.full_steps(1))
        has_rows = self.n_rows >= _SETTLING_ROWS_PER_COLUMN * self.n_columns
        return has_rows and cost <= _SETTLING_SHARE * self.budget

    def local_cost(self, n_clusters: int) -> float:
        """Return the cost of one start of local Gaussians."""
        square = self.n_columns**2
        row = 2000 + 0.08 * square + 3 * self.gaps**2 + 0.012 * self.gaps**3
        step = 1e-9 * (self.n_rows * row + n_clusters * square * (10 + 0.06 * self.n_columns))
        return self.n_folds * (trials.LOCAL_STEPS + trials.FINAL_LOCAL_STEPS + 4) * (step + 1e-3)

    def _highest_rank(self, n_clusters: int, step_cost: float, lowest: int) -> int:
        ranks = range(lowest, _HIGHEST_RANK + 1)
        affordable = (rank for rank in ranks if self._step_cost(n_clusters, rank) <= step_cost)
        return min(max(affordable, default=lowest), self.n_columns - 1, self.n_rows - 1)

    def _step_cost(self, n_clusters: int, rank: int) -> float:
        """Matrix products, a small system for each row and for each column, and Python's calls."""
        size = packed_size(rank + 1)
        system = 0.5 * rank**3 + 10 * size + 30
        products = 0.08 * size * self.n_rows * self.n_columns
        return 1e-9 * n_clusters * (products + system * (self.n_rows + 2 * self.n_columns)) + 1e-3
