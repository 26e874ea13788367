"""The shape of a gap's distribution: a Student t, sized to the errors made on hidden cells."""

from typing import NamedTuple

import numpy as np
from scipy import special

from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

_FREEDOMS = (3.0, 4.0, 6.0, 10.0, 20.0, 100.0)
# A column's width leans on the table's, and that on the model's, as on so many cells.
_PRIOR_CELLS = 10
# Hidden cells show nothing of scores beyond this, where a t would give absurd draws.
_FARTHEST_SCORE = 3.0


@record("series_tails")
class Tails(NamedTuple):
    """A gap's error is its stated deviation, times its column's width (D,), times a Student t.

    Its farthest tails fall as a Gaussian's do.
    """

    widths: Array
    freedom: float

    @classmethod
    def gaussian(cls, n_columns: int) -> "Tails":
        """Return the tails that change nothing."""
        return cls(np.ones(n_columns), 1e12)

    @property
    def inflation(self) -> Array:
        """(D,) what a stated variance is multiplied by."""
        scores = np.linspace(-8, 8, 1601)
        weights = special.softmax(-(scores**2) / 2)
        return self.widths**2 * (weights @ self._stretched(scores) ** 2)

    def errors(self, scores: Array | float) -> Array:
        """Return the errors (..., D), in stated deviations, at standard normal `scores`."""
        return self._stretched(scores) * self.widths

    def _stretched(self, scores: Array | float) -> Array:
        grid = np.linspace(0.01, _FARTHEST_SCORE, 300)
        ratios = -special.stdtrit(self.freedom, special.ndtr(-grid)) / grid
        return scores * np.interp(np.abs(scores), grid, ratios)


def fit_tails(errors: Array, columns: Indices, n_values: Indices) -> Tails:
    """Fit to the errors (C,) on hidden cells, each in units of its stated deviation.

    Those cells helped to standardise their columns, so the widths also allow for a mean and a
    variance that come from `n_values` (D,).
    """
    n_columns, n_values = len(n_values), np.maximum(n_values, 2)
    allowance = np.sqrt((n_values + 1) / (n_values - 1))
    squares, counts = errors**2, np.bincount(columns, minlength=n_columns)
    best, found = -np.inf, Tails.gaussian(n_columns)
    for freedom in _FREEDOMS if len(errors) > _PRIOR_CELLS else ():
        variances, common = np.ones(n_columns), 1.0
        for _ in range(20):
            weighted = squares * (freedom + 1) / (freedom + squares / variances[columns])
            sums = np.bincount(columns, weighted, n_columns)
            variances = (sums + _PRIOR_CELLS * common) / (counts + _PRIOR_CELLS)
            common = float(np.exp(counts @ np.log(variances) / (len(errors) + _PRIOR_CELLS)))
        spread = freedom * variances[columns]
        cost = (np.log(spread) + (freedom + 1) * np.log1p(squares / spread)).sum() / 2
        if (score := -cost - len(errors) * special.betaln(freedom / 2, 0.5)) > best:
            best, found = score, Tails(np.sqrt(variances), freedom)
    return found._replace(widths=found.widths * allowance)
