"""What a kind of mixture must offer to be fitted, and the prior that all kinds share."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.mixture.partition import membership
from ppca_tfp.typing import Array, Indices

#: What an empty cluster counts as, so that it can be divided by.
FEWEST_ROWS = 1e-12

#: A run of so few steps gains nothing by extrapolating them.
PLAIN_STEPS = 4

# Keeps the prior in force for a column that happens to be constant within each first cluster.
_SMALLEST_SPREAD = 1e-6


class Prior(NamedTuple):
    """Each cluster is also given `n_rows` imaginary rows, from N(its own mean, diag(`variance`)).

    The likelihood of a mixture is unbounded, since a cluster can shrink onto a few rows. With
    a = `n_rows` and V = diag(`variance`), EM maximises it less the penalty

        a Σ_k [KL(N(0, V) ‖ N(0, C_k)) - log K π_k].
    """

    n_rows: float
    variance: Array

    def penalty(self, weights: Array, log_determinants: Array, precisions: Array) -> float:
        """Evaluate the penalty from π (K,), log |C_k| (K,) and the diagonals of C_k⁻¹ (K, D)."""
        own = np.log(self.variance).sum() + len(self.variance)
        divergences = (precisions @ self.variance + log_determinants - own) / 2
        return self.n_rows * float(np.sum(divergences - np.log(len(weights) * weights)))


class Family(Protocol):
    """A shape of covariance. Densities are in the table's working units."""

    @property
    def rank(self) -> int:
        """M, the rank of the covariance beyond its diagonal."""

    @property
    def seeks_subspaces(self) -> bool:
        """Whether clusters lie near subspaces, which EM finds slowly and k-means poorly."""

    def n_parameters(self, n_columns: int) -> int:
        """Count the free parameters of one cluster's covariance."""

    def start(self, groups: "Groups", prior_rows: float, rng: np.random.Generator) -> Density:
        """Fit each group of rows by itself, roughly."""

    def conformed(self, density: Density) -> Density:
        """Return the nearest density of this family to one of the same rank."""

    def typical_spread(self, start: Density) -> Array:
        """Return the variances (D,) for the prior's imaginary rows."""

    def run(self, table: Table, start: Density, prior: Prior, controls: Controls) -> Fit[Density]:
        """Run EM. The history is the penalised log-likelihood per observed cell."""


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
        values, mask = table.block()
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


def column_variances(table: Table) -> Array:
    """Return each column's variance (D,), with a typical one for a constant column."""
    return np.where(table.variance > 0, table.variance, table.typical_variance)


def variance_floor(table: Table) -> Array:
    """Return the smallest variance (D,) that a cluster may have in each column."""
    return 10 * RELATIVE_NOISE_FLOOR * column_variances(table)


def softmax_weights(log_weights: Array) -> Array:
    """Return weights (K,) that sum to 1 and are all positive."""
    weights = np.exp(np.maximum(log_weights - log_weights.max(), -100))
    return weights / weights.sum()
