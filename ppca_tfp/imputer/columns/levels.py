"""Which of its class's many levels a row has, at a cost in step with the levels.

Each level has a mean of every predictor, shrunk toward the common one as in a random-effects
model, and the predictors count as independent, with their evidence tempered.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import eigh
from scipy.special import log_softmax

from ppca_tfp.imputer.domains import sparse_membership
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

    temper : the weight of the evidence.
    axes : (F, F) that the predictors are first turned to, if any.
    """

    means: Array
    variances: Array
    temper: float
    axes: Array | None = None

    @classmethod
    def of(cls, values: Array, levels: Indices, n_levels: int) -> Self:
        """Fit to rows (N, F) in random order, with NaN in the gaps, and their levels (N,)."""
        size = min(int(_TESTED_SHARE * len(levels)), _MOST_TESTED)
        counts = np.bincount(levels[size:], minlength=n_levels) + 0.5
        evidence = cls(*_moments(values[size:], levels[size:], n_levels, 1)[:2], 1).evidence(
            values[:size]
        )
        fits = [
            log_softmax(np.log(counts) + temper * evidence, axis=1)[np.arange(size), levels[:size]]
            for temper in _TEMPERS
        ]
        return cls(
            *_moments(values, levels, n_levels, FEWEST_ROWS_BEHIND)[:2],
            _TEMPERS[np.sum(fits, axis=1).argmax()],
        )

    @classmethod
    def imagined(
        cls, values: Array, levels: Indices, n_levels: int, rng: np.random.Generator
    ) -> Self:
        """Fit to complete rows, for drawing the levels of synthetic ones.

        Along the discriminant axes the predictors really are independent. Each level's means are
        drawn, so that rare levels differ as much as real ones do, but not in the same way.
        """
        own = (
            sparse_membership(levels, n_levels)
            @ values
            / np.bincount(levels, minlength=n_levels).clip(1)[:, None]
        )
        residuals, centred = values - own[levels], values - values.mean(axis=0)
        within = residuals.T @ residuals + _LEAST_VARIANCE * len(values) * np.eye(values.shape[1])
        axes = eigh(centred.T @ centred, within / len(values))[1]
        means, variances, least = _moments(values @ axes, levels, n_levels, FEWEST_ROWS_BEHIND)
        means = rng.normal(means, np.sqrt((variances - least).clip(0)))
        return cls(means, np.tile(least, (n_levels, 1)), 1.0, axes)

    def evidence(self, values: Array) -> Array:
        """Return the tempered log-likelihood (n, L) of rows (n, F) under each level."""
        values = values if self.axes is None else values @ self.axes
        is_seen, values, precisions = ~np.isnan(values), np.nan_to_num(values), 1 / self.variances
        constants = self.means**2 * precisions + np.log(self.variances)
        terms = np.hstack([precisions, -2 * self.means * precisions, constants])
        return np.hstack([values**2, values, is_seen]) @ terms.T * (-self.temper / 2)


def _moments(
    values: Array, levels: Indices, n_levels: int, fewest: int
) -> tuple[Array, Array, Array]:
    members = sparse_membership(levels, n_levels)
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
