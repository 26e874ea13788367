"""Each column by itself, as its neighbours in time or in a group predict it.

A cell is predicted by Σ w r / (λ + Σ w) over the other cells r of its series, where w = ρ^steps.
With ρ = 1 that is the partially pooled mean of a group whose intraclass correlation is 1 / (1 + λ).
Rows follow the timeline's order.
"""

from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.dynamic.neighbours import neighbour_sums, sums_and_counts
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

_DECAYS = 1 - 0.95 * 0.45 ** np.arange(9)
_PRIOR_COUNTS = np.append(np.geomspace(1e-3, 300, 16), np.inf)


@record("pooling")
class Pooling(NamedTuple):
    """ρ and λ for each column, (D,). λ is infinite where the neighbours tell nothing."""

    decay: Array
    prior_count: Array

    @classmethod
    def of(cls, residuals: Array, steps: Indices, has_times: bool) -> Self:
        """Choose what best predicts each of the `residuals` (N, D) from the others."""
        decays, n_columns = np.append(_DECAYS if has_times else [], 1.0), residuals.shape[1]
        is_seen, values = ~np.isnan(residuals), np.nan_to_num(residuals)
        errors = np.empty((len(decays), len(_PRIOR_COUNTS), n_columns))
        for own, decay in zip(errors, decays, strict=True):
            sums, counts = sums_and_counts(residuals, steps, np.full(n_columns, decay))
            sums *= is_seen
            own[:] = [np.square(values - sums / (counts + k)).sum(axis=0) for k in _PRIOR_COUNTS]
        best = np.unravel_index(errors.reshape(-1, n_columns).argmin(axis=0), errors.shape[:2])
        return cls(decays[best[0]], _PRIOR_COUNTS[best[1]])

    def predict(self, residuals: Array, steps: Indices) -> tuple[Array, Array]:
        """Return each cell's expected residual, and the share of its variance left, (N, D)."""
        sums, counts = sums_and_counts(residuals, steps, self.decay)
        total = counts + self.prior_count
        return sums / total, 1 - counts / total / (1 + self.prior_count)


def explained_shares(values: Array, steps: Indices, has_times: bool) -> Array:
    """Return the share (D,) of each column's variance that its neighbours explain."""
    values = values - np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0).clip(1)
    predicted = Pooling.of(values, steps, has_times).predict(values, steps)[0]
    left, total = (np.nansum(part**2, axis=0) for part in (values - predicted, values))
    return 1 - np.divide(left, total, out=np.ones(len(total)), where=total > 0)


def dependence(values: Array, steps: Indices, decay: float) -> Array:
    """Return a score (D,) of each column's likeness to its neighbours: about N(0, 1) if none.

    It is Moran's (1950) statistic, with a variance that allows for cells of unlike sizes.
    """
    counts = np.isfinite(values).sum(axis=0).clip(1)
    centred = np.nan_to_num(values - np.nansum(values, axis=0) / counts)
    decays, squares = np.full(values.shape[1], decay), centred**2
    products = (centred * neighbour_sums(centred, steps, decays)).sum(axis=0)
    variance = 2 * (squares * neighbour_sums(squares, steps, decays**2)).sum(axis=0)
    return products / np.sqrt(np.where(variance > 0, variance, np.inf))
