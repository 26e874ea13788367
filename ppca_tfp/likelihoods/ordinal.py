"""Ordered levels: a cell is at level l if τ_(l-1) < y < τ_l. This is the ordered probit model.

The thresholds give each level its share of the column when y ~ N(0, 1), as they do in the two-step
estimate of a polychoric correlation. With two levels, the threshold is put at 0 and the mean moves.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from ppca_tfp.data.readings import Readings
from ppca_tfp.likelihoods.column import UNSEEN_COUNT, Belief, Levelled, Margin
from ppca_tfp.records import record
from ppca_tfp.typing import Array


@record("ordinal")
@dataclass(frozen=True, eq=False)
class Ordinal(Levelled):
    """Ratings, grades or any other values of which only the order counts."""

    @property
    def thresholds(self) -> Array:
        """τ, (L - 1,)."""
        return np.zeros(1) if len(self.levels) == 2 else self._normal_scores

    @property
    def margin(self) -> Margin:
        """y has variance 1."""
        is_binary = np.array([len(self.levels) == 2])
        mean = -self._normal_scores if is_binary[0] else np.zeros(1)
        return Margin(mean, np.ones(1), np.array([np.count_nonzero(self.counts) > 1]), is_binary)

    def read(self, cells: Array) -> Readings:
        """Each cell lies between two thresholds."""
        ends = np.concatenate([[-np.inf], self.thresholds, [np.inf]])[:, None]
        return self._between(cells, ends[:-1], ends[1:])

    def draw(self, underlying: Array, rng: np.random.Generator) -> Array:
        """Cut the values at the thresholds."""
        return self.levels[self.thresholds.searchsorted(underlying[:, 0])]

    def probabilities(self, belief: Belief) -> Array:
        """Return each level's, (C, L)."""
        mean, variance = belief.lone
        scores = (self.thresholds - mean[:, None]) / np.sqrt(variance)[:, None]
        # Φ keeps its digits only in the lower tail.
        from_below = np.diff(ndtr(scores), prepend=0, append=1)
        from_above = -np.diff(ndtr(-scores), prepend=1, append=0)
        return np.where(np.insert(scores > 0, 0, False, axis=1), from_above, from_below)

    def std(self, belief: Belief) -> Array:
        """Return that of the levels as numbers, (C,)."""
        shares = self.probabilities(belief)
        return np.sqrt(np.vecdot(shares, np.square(self.levels - (shares @ self.levels)[:, None])))

    def quantile(self, belief: Belief, level: float) -> Array:
        """Return the level in which that quantile of y falls, (C,)."""
        mean, variance = belief.lone
        return self.levels[self.thresholds.searchsorted(mean + ndtri(level) * np.sqrt(variance))]

    @property
    def _normal_scores(self) -> Array:
        totals = np.where(self.counts > 0, self.counts, UNSEEN_COUNT).cumsum()
        return ndtri(totals[:-1] / totals[-1])
