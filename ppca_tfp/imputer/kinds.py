"""The kinds of member that the Imputer can average, and which of them suit a table."""

from typing import NamedTuple

from ppca_tfp.imputer.effort import Effort

FACTORS, PCA = "Bayesian factor analysis", "Bayesian PCA"
FIRM, LOOSE = "firm Gaussians", "loose Gaussians"
LOCAL, LOW_RANK = "local Gaussians", "factor analysers"

#: Families that are tried through the better warp only.
DEAR = LOCAL, LOW_RANK
#: The share of the budget that a kind's first two starts may take.
DEAREST_KIND = 0.35

_LADDERS = {
    FIRM: (1, 6, 24),
    LOOSE: (12, 36, 100, 300),
    LOCAL: (1, 6, 16),
    LOW_RANK: (3, 8, 20, 50),
}
_FEWEST_CLUSTER_ROWS, _MOST_CLUSTER_ROWS = 6, 1000
# With fewer columns than this, each can afford its own noise, and a full covariance.
_MANY_COLUMNS = 32
# A table this wide cannot fill a full covariance, which would cost D³ to fit and D² to keep.
_WIDE_RATIO, _WIDE_COLUMNS = 2, 128


class Kind(NamedTuple):
    """A family, the warp that it sees the table through, and its clusters (0 if it is linear)."""

    family: str
    view: int
    n_clusters: int = 0

    @property
    def name(self) -> str:
        """Describe the kind for people."""
        counted = f"{self.n_clusters} {self.family}".removeprefix("0 ")
        return (counted[:-1] if self.n_clusters == 1 else counted) + ", warped" * self.view


def linear_kinds(n_views: int, n_columns: int) -> list[Kind]:
    """Return the linear kinds, which are always tried, and which the mixtures start from."""
    factors = [Kind(FACTORS, view) for view in range(n_views)]
    return factors + [Kind(PCA, 0)] * (n_columns >= _MANY_COLUMNS)


def ladders(effort: Effort) -> dict[str, list[int]]:
    """Return the families of mixture that suit a table, each with the cluster counts to try."""
    return {family: _ladder(family, effort.n_rows) for family in _families(effort)}


def _families(effort: Effort) -> list[str]:
    n_rows, n_columns, _, gaps, budget = effort
    if n_columns >= max(_WIDE_RATIO * n_rows, _WIDE_COLUMNS):
        return [LOW_RANK]
    is_short = n_rows <= 2 * n_columns
    if 2 * effort.full_cost(_LADDERS[LOOSE][0]) <= DEAREST_KIND * budget:
        return [FIRM, LOOSE] + [LOW_RANK] * (is_short and n_columns >= _MANY_COLUMNS)
    is_local_dear = 2 * effort.local_cost(1) > DEAREST_KIND * budget
    return [FIRM, LOCAL] + [LOW_RANK] * (is_short or is_local_dear or gaps > n_columns / 2)


def _ladder(family: str, n_rows: int) -> list[int]:
    """A long table skips the coarsest rung of a dear family."""
    sizes = _LADDERS[family]
    fewest = min(n_rows / _MOST_CLUSTER_ROWS, sizes[1]) if family in DEAR else 1
    return [size for size in sizes if fewest <= size <= n_rows / _FEWEST_CLUSTER_ROWS]
