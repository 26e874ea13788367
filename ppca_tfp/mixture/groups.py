"""The moments of a table's rows, split by label, from which EM starts."""

from collections.abc import Iterator

import numpy as np

from ppca_tfp.gaussian.table import Table
from ppca_tfp.mixture.nearest import membership
from ppca_tfp.mixture.prior import FEWEST_ROWS, variance_floor
from ppca_tfp.typing import Array, Indices

# Keeps the prior in force for a column that happens to be constant within each first cluster.
_SMALLEST_SPREAD = 1e-6


class Groups:
    """The rows of a table, split by label.

    Attributes
    ----------
    sizes : (K,) rows in each group.
    counts : (K, D) observed cells.
    means : (K, D) of those cells; the table's mean where there are none.
    spread : (D,) variance about those means, pooled over the groups. Always positive.
    floor : (D,) the smallest variances that arithmetic on the table can resolve.
    """

    def __init__(self, table: Table, labels: Indices, n_clusters: int) -> None:
        values, mask, *_ = table.block()
        members = membership(labels, n_clusters)
        self.sizes = members.sum(axis=1)
        counts = self.sizes[:, None] if mask is None else members @ mask
        self.counts = np.broadcast_to(counts, (n_clusters, table.n_columns))
        self.means = members @ values / np.maximum(self.counts, 1)
        values -= self.means[labels]
        if mask is not None:
            values *= mask
        self._labels, self._residuals = labels, values
        # One more row with the table's own variance speaks for a column that is barely observed.
        is_scarce = self.counts.max(axis=0) < 2
        squares = np.einsum("nd,nd->d", values, values) + is_scarce * table.variance
        within = squares / (self.counts.sum(axis=0) + is_scarce)
        self.floor = variance_floor(table)
        self.spread = np.maximum(within, np.maximum(_SMALLEST_SPREAD * table.variance, self.floor))

    def weights(self, prior_rows: float) -> Array:
        """Return each group's share of the rows, real and imaginary, (K,)."""
        sizes = self.sizes + max(prior_rows, FEWEST_ROWS)
        return sizes / sizes.sum()

    def residuals(self) -> Iterator[Array]:
        """Yield each group's rows less its mean, (n_k, D), with 0 in the gaps."""
        return (self._residuals[self._labels == k] for k in range(len(self.sizes)))
