"""Which of its class's many levels a row has, at a cost in step with the levels.

Each level has a mean of every predictor, shrunk toward the common one as in a random-effects
model, and the predictors count as independent, with their evidence tempered.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from ppca_tfp.limits import FEWEST_ROWS_BEHIND
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

_TEMPERS = 0.0, 0.1, 0.2, 0.35, 0.6, 1.0
# No predictor, in standard deviations, is taken to be quite constant within a level.
_LEAST_VARIANCE = 1e-3
_TESTED_SHARE, _MOST_TESTED = 0.2, 1000


@record("level_means")
class LevelMeans(NamedTuple):
    """The mean and variance (L, F) of the predictors in each level.

    within : (F,) the variance about a mean that is known.
    temper : the weight of the evidence.
    """

    means: Array
    variances: Array
    within: Array
    temper: float

    @classmethod
    def of(cls, values: Array, levels: Indices, n_levels: int) -> Self:
        """Fit to rows (N, F) in random order, with NaN in the gaps, and their levels (N,)."""
        size = min(int(_TESTED_SHARE * len(levels)), _MOST_TESTED)
        counts = np.bincount(levels[size:], minlength=n_levels) + 0.5
        evidence = cls(*_moments(values[size:], levels[size:], n_levels, 1), 1).evidence(
            values[:size]
        )
        fits = [
            log_softmax(np.log(counts) + temper * evidence, axis=1)[np.arange(size), levels[:size]]
            for temper in _TEMPERS
        ]
        return cls(
            *_moments(values, levels, n_levels, FEWEST_ROWS_BEHIND),
            _TEMPERS[np.sum(fits, axis=1).argmax()],
        )

    def imagined(self, rng: np.random.Generator) -> Self:
        """Draw each level's means, so that rare levels differ as much as real ones do."""
        least = np.broadcast_to(self.within, self.means.shape)
        means = rng.normal(self.means, np.sqrt((self.variances - least).clip(0)))
        return self._replace(means=means, variances=least.copy())

    def evidence(self, values: Array) -> Array:
        """Return the tempered log-likelihood (n, L) of rows (n, F) under each level."""
        is_seen, values, precisions = ~np.isnan(values), np.nan_to_num(values), 1 / self.variances
        constants = self.means**2 * precisions + np.log(self.variances)
        terms = np.hstack([precisions, -2 * self.means * precisions, constants])
        return np.hstack([values**2, values, is_seen]) @ terms.T * (-self.temper / 2)


def _moments(
    values: Array, levels: Indices, n_levels: int, fewest: int
) -> tuple[Array, Array, Array]:
    rows = np.arange(len(levels))
    members = sparse.csr_array((np.ones(len(rows)), (levels, rows)), (n_levels, len(rows)))
    is_seen, values = ~np.isnan(values), np.nan_to_num(values)
    counts, sums = members @ is_seen.astype(float), members @ values
    n_cells, own = counts.sum(axis=0).clip(1), sums / counts.clip(1)
    centre = sums.sum(axis=0) / n_cells
    squares = np.square(values).sum(axis=0)
    within = (squares - (own * sums).sum(axis=0) + 1) / (n_cells - (counts > 0).sum(axis=0) + 1)
    within = within.clip(_LEAST_VARIANCE)
    between = (squares / n_cells - centre**2 - within).clip(0)
    trust = counts * between / (counts * between + within) * (counts >= fewest)
    return centre + trust * (own - centre), within + (1 - trust) * between, within
