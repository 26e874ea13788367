"""What keeps a cluster from collapsing or vanishing: a prior, and floors under its parameters."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.typing import Array

#: What an empty cluster counts as, so that it can be divided by.
FEWEST_ROWS = 1e-12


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
