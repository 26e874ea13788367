"""Error bars corrected by the errors seen on hidden cells, as in split conformal prediction."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ppca_tfp.typing import Array, Indices
from ppca_tfp.workflows.imputer.domains import by_column

_PROBITS = np.linspace(-3, 3, 25)
# How many of a column's own cells it takes to outvote the whole table, and the table a Gaussian.
_SCALE_CELLS, _SHAPE_CELLS, _GAUSSIAN_CELLS = 30, 150, 20


class Calibration(NamedTuple):
    """The distribution of each column's scores, (truth - mean) / std.

    scale : (D,) what the models' standard deviations must be multiplied by.
    quantiles : (L, D) of the scores, at evenly spaced probits.
    """

    scale: Array
    quantiles: Array

    def quantile(self, level: float) -> Array:
        """Return each column's quantile (D,), continuing the last slope beyond the grid."""
        place = (ndtri(level) - _PROBITS[0]) / (_PROBITS[1] - _PROBITS[0])
        index = int(np.clip(place, 0, len(_PROBITS) - 2))
        below, above = self.quantiles[index : index + 2]
        return below + (place - index) * (above - below)


def calibrate(errors: Array, std: Array, columns: Indices, n_columns: int) -> Calibration:
    """Learn from the errors (truth - mean) and the stated std of cells in these columns, all (C,).

    Errors and std are in their column's standard deviations.
    """
    counts = np.bincount(columns, minlength=n_columns)
    # A few very wide cells of a skewed column would otherwise set the scale for all the rest.
    weights = 1 / np.maximum(std, 1) ** 2
    seen, stated = (np.bincount(columns, weights * part**2, n_columns) for part in (errors, std))
    own = np.divide(seen, stated, out=np.ones(n_columns), where=stated > 0)
    overall = _blend(seen.sum() / (stated.sum() or 1), 1.0, len(errors), _GAUSSIAN_CELLS)
    scale = np.sqrt(_blend(own, overall, counts, _SCALE_CELLS))

    scores = errors / std
    shape = _blend(_quantiles(scores / scale[columns]), _PROBITS, len(scores), _GAUSSIAN_CELLS)
    quantiles = np.outer(shape, scale)
    own_scores = [scores[cells] for cells in by_column(columns, n_columns)]
    for column in np.flatnonzero(counts > _GAUSSIAN_CELLS):
        own = _quantiles(own_scores[column])
        quantiles[:, column] = _blend(own, quantiles[:, column], counts[column], _SHAPE_CELLS)
    return Calibration(scale, _levelled(quantiles, own_scores))


def _levelled(quantiles: Array, own_scores: list[Array]) -> Array:
    """Shift all columns' levels together, until the table as a whole is covered as stated.

    Averaging the quantiles of unlike shapes, as shrinking does, would leave it covered too often.
    """
    pairs = zip(own_scores, quantiles.T, strict=True)
    probits = np.concatenate([np.interp(scores, own, _PROBITS) for scores, own in pairs])
    wanted = _blend(_quantiles(probits), _PROBITS, len(probits), _SHAPE_CELLS)
    return np.transpose([np.interp(wanted, _PROBITS, own) for own in quantiles.T])


def _quantiles(scores: Array) -> Array:
    # With Weibull's positions, a new score falls below a quantile with the stated chance.
    return np.quantile(scores, ndtr(_PROBITS), method="weibull") if len(scores) else _PROBITS


def _blend(own: Array, prior: Array | float, count: Indices | int, prior_count: int) -> Array:
    return (count * own + prior_count * prior) / (count + prior_count)
