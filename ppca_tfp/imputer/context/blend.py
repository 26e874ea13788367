"""Weights for K experts' forecasts, which differ by column and follow each expert's variance.

An expert's weight is proportional to exp(a) / v^p. So a series model counts for much beside a seen
cell, and for less deep in an outage. Forecasts are (K, 2, C): the mean and variance of C cells, in
standardised units. An expert that has no say in a cell gives it infinite variance.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from ppca_tfp.records import record
from ppca_tfp.selection.calibration import PRIOR_CELLS
from ppca_tfp.typing import Array, Indices, Mask

_TINY = 1e-12
# A chance hit must not steer a regression of log errors, nor a far level follow it.
_LEAST_SCORE, _FARTHEST_LEVEL, _TILT_SPREAD = 0.05, 2.5, 0.25
# The prior deviations of an expert's typical a, of its columns' a about that, and of p about 1.
_TABLE_SPREAD, _COLUMN_SPREAD, _POWER_SPREAD = 2.0, 1.0, 0.5
# The first expert was fitted to the hidden cells, and can recall them if the rest of a row gives
# away its stretch or group. No gap inside an outage has that help, so its a is lowered by up to
# this much.
_HANDICAP = 6.0


@record("blend")
class Blend(NamedTuple):
    """a (K, F) and p, and the factors (K, F) that bring each expert's variance to its errors.

    The blend's deviation is then multiplied by exp(tilt × mean), with `tilts` (F,). For under a
    logarithm, a straight expert is far too sure of large cells, and too vague about small ones.
    """

    merits: Array
    power: float
    factors: Array
    tilts: Array

    @classmethod
    def of(
        cls,
        forecasts: Array,
        truth: Array,
        columns: Indices,
        counts: Indices,
        recall: Array,
        is_bent: Mask,
    ) -> "Blend":
        """Minimise the log of each column's squared error, with partial pooling of the columns.

        `counts` (F,) say how many independent errors each column's cells amount to. `recall` (F,),
        from 0 to 1, is how well the other columns tell a row's place. Only a column that
        `is_bent` (F,) gets a tilt.
        """
        errors, variances = forecasts[:, 0] - truth, forecasts[:, 1]
        shape = len(errors), (n_columns := len(counts))

        def sums(values: Array) -> Array:
            return np.array([np.bincount(columns, own, n_columns) for own in values])

        has_say = np.isfinite(variances)
        ratios = (sums(has_say * errors**2) + _TINY) / (
            sums(np.where(has_say, variances, 0)) + _TINY
        )
        factors = np.where(sums(has_say) > 0, ratios ** (counts / (counts + PRIOR_CELLS)), 1)
        logs = np.where(has_say, np.log(variances * factors[:, columns] + _TINY), 0)

        def unpacked(flat: Array) -> Blend:
            own, typical = flat[len(errors) + 1 :].reshape(shape), flat[1 : len(errors) + 1, None]
            merits = _TABLE_SPREAD * typical + _COLUMN_SPREAD * own
            return cls(merits, float(1 + _POWER_SPREAD * flat[0]), factors, np.zeros(n_columns))

        def loss(flat: Array) -> tuple[float, Array]:
            weights = unpacked(flat).weights(variances, columns)
            error = (weights * errors).sum(axis=0)
            squares = np.bincount(columns, error**2, n_columns) + _TINY
            slopes = (counts / squares)[columns] * error * weights * (errors - error)
            own = sums(slopes)
            gradient = np.r_[
                -_POWER_SPREAD * np.vdot(slopes, logs),
                _TABLE_SPREAD * own.sum(axis=1),
                _COLUMN_SPREAD * own.ravel(),
            ]
            return (counts @ np.log(squares) + flat @ flat) / 2, gradient + flat

        start = np.zeros(1 + len(errors) * (1 + n_columns))
        best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60})
        blend, n_cells = unpacked(best.x), np.bincount(columns, minlength=n_columns).clip(1)
        blend.merits[0] -= _HANDICAP * recall * (1 - counts / n_cells)
        mean, std, _ = blend(forecasts, columns)
        levels = mean.clip(-_FARTHEST_LEVEL, _FARTHEST_LEVEL)
        levels -= (np.bincount(columns, levels, n_columns) / n_cells)[columns]
        sizes = np.log(np.abs(truth - mean) / std + _LEAST_SCORE)
        products, squares = sums(levels * np.array([sizes, levels]))
        ridge = n_cells / counts.clip(1) / _TILT_SPREAD**2
        return blend._replace(tilts=is_bent * products / (squares + ridge))

    def weights(self, variances: Array, columns: Indices) -> Array:
        """Return the experts' weights (K, C), given their variances."""
        has_say = np.isfinite(variances)
        logs = np.log(np.where(has_say, variances, 1) * self.factors[:, columns] + _TINY)
        return softmax(np.where(has_say, self.merits[:, columns] - self.power * logs, -np.inf), 0)

    def __call__(self, forecasts: Array, columns: Indices) -> tuple[Array, Array, Array]:
        """Return the mean and standard deviation (C,) of the mixture, and its weights (K, C)."""
        means, variances = forecasts.swapaxes(0, 1)
        weights = self.weights(variances, columns)
        mean = (weights * means).sum(axis=0)
        own = np.where(weights > 0, variances, 0) * self.factors[:, columns]
        std = np.sqrt((weights * (own + (means - mean) ** 2)).sum(axis=0) + _TINY)
        levels = mean.clip(-_FARTHEST_LEVEL, _FARTHEST_LEVEL)
        return mean, std * np.exp(self.tilts[columns] * levels), weights
