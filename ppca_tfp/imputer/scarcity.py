"""Caution for columns of only a few cells, too few for hidden cells to show how members do there.

A column of n cells and variance s² mixes its own mean and variance into each prediction. Any two
cells lie on a line, and each further one halves the chance of such a fluke. And a vague prediction,
of variance v, is weighed against a prior of variance n s². So the members keep the share

    (1 - 2^(2 - n)) n s² / (n s² + v).

Each coefficient fitted to the cells makes a variance too small by about (n + 1) / (n - 1), which is
put back. Error bars then widen as Student's t, on n - 1 degrees of freedom, exceeds a Gaussian.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

# The quantile at which error bars match Student's t: the end of a 90% interval.
_MATCHED_LEVEL = 0.95
# What a member is taken to fit for a column: a level and two slopes.
_COEFFICIENTS = 3
# A Gaussian all but never gives a larger score.
_GAUSSIAN_REACH = 6


@record("margins")
class Margins(NamedTuple):
    """The count, mean and variance of each column's cells, all (D,), gross outliers aside."""

    counts: Array
    mean: Array
    variance: Array

    @classmethod
    def of(cls, data: Array) -> "Margins":
        """Measure a table (N, D). A constant column gets a variance of 1, as when it is warped."""
        table = Table(data)
        return cls(table.counts, table.mean, np.where(table.variance > 0, table.variance, 1))

    def of_columns(self, columns: Indices) -> "Margins":
        """Return the margins of the chosen columns, which may repeat."""
        return Margins(*(field[columns] for field in self))

    def without(self, cells: Array) -> "Margins":
        """Take one cell (D,) out of each column. If the rest agree, the variance is kept."""
        rest, offset = self.counts - 1, cells - self.mean
        variance = self.counts / rest * (self.variance - offset**2 / rest)
        varies = variance > RELATIVE_NOISE_FLOOR * self.variance
        return Margins(rest, self.mean - offset / rest, np.where(varies, variance, self.variance))

    def optimism(self) -> Array:
        """Return the factor (D,) by which fitting a column's cells understates its variance."""
        return (1 + 2 / self._freedom) ** _COEFFICIENTS

    def tempered(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Correct the mean and variance (D,) of one prediction in each column."""
        prior = self.counts * self.variance
        kept = (1 - 0.5 ** (self._freedom - 1)) * prior / (prior + variance)
        shift, own = self.mean - mean, self.variance * (1 + 2 / self._freedom)
        variance = kept * variance + (1 - kept) * (own + kept * shift**2)
        return mean + (1 - kept) * shift, variance * self._widening() ** 2

    def gaussian_scores(self, scores: Array) -> Array:
        """Draw in the tails that Student's t explains, for scores (D,) of tempered predictions.

        Otherwise one cell of a very short column could set the intervals of the whole table.
        """
        tail = stdtr(self._freedom, -np.abs(scores) * self._widening())
        return np.sign(scores) * np.minimum(np.abs(scores), -ndtri(tail))

    def bounded_scores(self, scores: Array) -> Array:
        """Rein in the standard scores (..., D) of a member that has run wild.

        No column of n cells can show a tail that reaches beyond a score of √n (Samuelson, 1968).
        """
        reach = np.maximum(np.sqrt(self.counts), _GAUSSIAN_REACH)
        return scores.clip(-reach, reach)

    @property
    def _freedom(self) -> Array:
        return np.maximum(self.counts - 1, 1)

    def _widening(self) -> Array:
        distinct, places = np.unique(self._freedom, return_inverse=True)
        return stdtrit(distinct, _MATCHED_LEVEL)[places] / ndtri(_MATCHED_LEVEL)
