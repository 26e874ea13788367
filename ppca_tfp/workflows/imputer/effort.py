"""How much work a table deserves, and what each member costs.

Costs are estimates from the shapes alone, in about a second of one core. No clock is read, so
the same seed gives the same result on any machine, however busy.
"""

from typing import NamedTuple

from ppca_tfp.gaussian.small_systems import packed_size
from ppca_tfp.workflows.imputer import members

_SMALLEST_BUDGET, _LARGEST_BUDGET = 1.0, 80.0
_HIGHEST_RANK = 64
_LINEAR_SHARE, _MIXTURE_SHARE = 0.25, 0.08


class Effort(NamedTuple):
    """The costs of fitting a table of this shape, with the work allowed scaled by `factor`."""

    n_rows: int
    n_columns: int
    n_folds: int
    factor: float

    @property
    def budget(self) -> float:
        """The most to spend on mixtures."""
        wanted = self.n_columns * (0.025 + 1.5e-5 * self.n_rows * (1 + self.n_columns / 100))
        return self.factor * min(max(wanted, _SMALLEST_BUDGET), _LARGEST_BUDGET)

    def linear_rank(self) -> int:
        """Return the highest rank of linear member that is affordable."""
        n_steps = members.LINEAR_STEPS * (self.n_folds + 1)
        return self._highest_rank(1, _LINEAR_SHARE * self.budget / n_steps, lowest=12)

    def mixture_rank(self, n_clusters: int) -> int:
        """Return the highest rank at which a dozen such mixtures are affordable."""
        return self._highest_rank(n_clusters, _MIXTURE_SHARE * self.budget / _passes(), lowest=4)

    def mixture_cost(self, n_clusters: int, rank: int) -> float:
        """Return the cost of fitting, testing and using one mixture."""
        return _passes() * self._step_cost(n_clusters, rank) + 6e-4 * n_clusters

    def _highest_rank(self, n_clusters: int, step_cost: float, lowest: int) -> int:
        ranks = range(lowest, _HIGHEST_RANK + 1)
        affordable = (rank for rank in ranks if self._step_cost(n_clusters, rank) <= step_cost)
        return min(max(affordable, default=lowest), self.n_columns - 1, self.n_rows - 1)

    def _step_cost(self, n_clusters: int, rank: int) -> float:
        """Matrix products, a small system for each row and for each column, and Python's calls."""
        size = packed_size(rank + 1)
        system = 0.4 * rank**3 + 8 * size + 30
        products = 0.08 * size * self.n_rows * self.n_columns
        return 1e-9 * n_clusters * (products + system * (self.n_rows + 2 * self.n_columns)) + 1e-3


def _passes() -> int:
    return members.SOFT_STEPS + members.FINAL_STEPS + 2
