"""Error bars corrected by the errors seen on hidden cells, as in split conformal prediction."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ppca_tfp.imputer.domains import by_column
from ppca_tfp.records import record
from ppca_tfp.selection.calibration import PRIOR_CELLS
from ppca_tfp.typing import Array, Indices

_PROBITS = np.linspace(-3, 3, 25)
_MASSES = np.exp(-(_PROBITS**2) / 2) / np.exp(-(_PROBITS**2) / 2).sum()
# How many of a column's own cells it takes to outvote the table on its shape. Fewer show a scale.
_SHAPE_CELLS = 150
_POWERS, _POWER_SPREAD, _LEAST_LEVEL = np.linspace(0.6, 2.5, 39), 0.15, 0.1
_NEARLY_EXACT = 0.01


@record("score_calibration")
class Calibration(NamedTuple):
    """The distribution of each column's scores, (truth - mean) / std.

    scale : (D,) what the models' standard deviations must be multiplied by.
    quantiles : (L, D) of the scores, at evenly spaced probits.
    reach : (D,) the largest std that a hidden cell had.
    powers : (4, D) of `sharpened`. Members that are sure of a cell are seldom sure enough.
    """

    scale: Array
    quantiles: Array
    reach: Array
    powers: Array | None = None

    def spread(self, std: Array, columns: Indices) -> Array:
        """Correct the stated standard deviations (C,) of gaps in these columns."""
        return self._stretched(std, columns, self.scale[columns], 1.0)

    def offsets(self, probits: Array, std: Array, columns: Indices) -> Array:
        """Return how far above their means the gaps' quantiles at probits (..., C) lie."""
        return self._stretched(std, columns, self.scores(probits, columns), probits)

    def _stretched(
        self, std: Array, columns: Indices, learned: Array, gaussian: Array | float
    ) -> Array:
        """Return learned * std, but never narrow the part of std that no hidden cell has tested.

        Where repeated rows make hidden cells easy, an empty row is still as unknown as it seems.
        """
        untested = np.sqrt((std**2 - self.reach[columns] ** 2).clip(0))
        lacking = (gaussian - learned) * ((gaussian - learned) * gaussian > 0)
        return learned * self.sharpened(std, columns) + lacking * untested**2 / std

    def sharpened(self, std: Array, columns: Indices) -> Array:
        """Raise stated standard deviations (C,) to their powers, within the tested range."""
        if self.powers is None:
            return std
        return sharpened(std, self.powers[:, columns], self.reach[columns])

    def scores(self, probits: Array, columns: Indices) -> Array:
        """Return the quantiles at probits (..., C), continuing the last slope beyond the grid."""
        place = (probits - _PROBITS[0]) / (_PROBITS[1] - _PROBITS[0])
        index = place.clip(0, len(_PROBITS) - 2).astype(np.intp)
        below, above = self.quantiles[index, columns], self.quantiles[index + 1, columns]
        return below + (place - index) * (above - below)


def calibrate(errors: Array, std: Array, columns: Indices, demand: Array) -> Calibration:
    """Learn from the errors (truth - mean) and the stated std of cells in these columns, all (C,).

    Errors and std are in their column's standard deviations. What the table lends to each column
    is weighted by `demand` (D,), how often a column will be asked for. Otherwise the fullest
    columns, which have the most hidden cells, would speak for those with the most gaps.
    """
    n_columns = len(demand)
    counts = np.bincount(columns, minlength=n_columns)
    cell_votes = demand / counts.clip(1)
    votes = cell_votes[columns]
    # Kish's effective number of cells.
    size = votes.sum() ** 2 / (votes @ votes or 1)
    # A few very wide cells of a skewed column would otherwise set the scale for all the rest.
    weights = 1 / np.maximum(std, 1) ** 2
    seen, stated = (np.bincount(columns, weights * part**2, n_columns) for part in (errors, std))
    own = np.divide(seen, stated, out=np.ones(n_columns), where=stated > 0)
    overall = _blend(cell_votes @ seen / (cell_votes @ stated or 1), 1.0, size, PRIOR_CELLS)
    scale = np.sqrt(_blend(own, overall, counts, PRIOR_CELLS))

    scores, own_cells = errors / std, by_column(columns, n_columns)
    shape = _blend(_quantiles(scores / scale[columns], votes), _PROBITS, size, PRIOR_CELLS)
    quantiles, probits = np.outer(shape, scale), np.empty(len(scores))
    for column, cells in enumerate(own_cells):
        if len(cells) > PRIOR_CELLS:
            own = _quantiles(scores[cells], votes[cells])
            quantiles[:, column] = _blend(own, quantiles[:, column], len(cells), _SHAPE_CELLS)
        probits[cells] = np.interp(scores[cells], quantiles[:, column], _PROBITS)
    # Averaging the quantiles of unlike shapes leaves the table covered too often. So all columns'
    # levels are shifted together, until it is covered as stated.
    wanted = _blend(_quantiles(probits, votes), _PROBITS, size, _SHAPE_CELLS)
    quantiles = np.transpose([np.interp(wanted, _PROBITS, q) for q in quantiles.T])
    # The errors' mean is mostly chance, which would bias every draw of the column alike.
    quantiles -= _MASSES @ quantiles
    scale = np.maximum(scale, np.sqrt(_MASSES @ quantiles**2))
    return Calibration(scale, quantiles, reach=np.full(n_columns, np.inf))


def sharpened(std: Array, powers: Array, reach: Array | float = np.inf) -> Array:
    """Return std · (std / typical)^(power - 1), (C,), where the ratio keeps to the tested range.

    `powers` (4, C) are a floor, the least tested std, the typical one, and the power.
    """
    floor, least, typical, power = powers
    std = np.maximum(std, floor)
    return std * (std.clip(least, np.maximum(reach, typical)) / typical) ** (power - 1)


def fit_powers(errors: Array, std: Array, columns: Indices, unit: Array) -> Array:
    """Return `Calibration.powers`, at the posterior mode for errors with Laplace's distribution.

    Errors and std (C,) are in the data's units, in which the columns' spreads are `unit` (D,).
    """
    n_columns = len(unit)
    counts = np.bincount(columns, minlength=n_columns)

    def means(values: Array) -> Array:
        return np.bincount(columns, values, n_columns) / counts.clip(1)

    least = np.array(
        [
            np.quantile(std[cells], _LEAST_LEVEL) if len(cells) else 1
            for cells in by_column(columns, n_columns)
        ]
    )
    # EM goes on shrinking the variance of a nearly exact relation after the cells have tested it.
    floor = np.where(least < _NEARLY_EXACT * unit, least, 0)
    std = np.maximum(std, floor[columns])
    typical = np.where(counts > 0, np.exp(means(np.log(std))), 1)
    logs = np.log(np.maximum(std, least[columns]) / typical[columns])
    sizes = np.abs(errors) / std
    fits = [
        -counts
        * (np.log(means(sizes * np.exp((1 - power) * logs)) + 1e-300) + (power - 1) * means(logs))
        - ((power - 1) / _POWER_SPREAD) ** 2 / 2
        for power in _POWERS
    ]
    return np.array([floor * (counts > 0), least, typical, _POWERS[np.argmax(fits, axis=0)]])


def _quantiles(scores: Array, votes: Array) -> Array:
    """With Weibull's positions, a new score falls below a quantile with the stated chance."""
    if len(scores) == 0:
        return _PROBITS
    order = np.argsort(scores)
    votes, new = votes[order], votes @ votes / votes.sum()
    positions = (np.cumsum(votes) + (new - votes) / 2) / (votes.sum() + new)
    return np.interp(ndtr(_PROBITS), positions, scores[order])


def _blend(own: Array, prior: Array | float, count: Indices | float, prior_count: int) -> Array:
    return (count * own + prior_count * prior) / (count + prior_count)
