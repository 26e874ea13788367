"""Cells known only to lie between limits, as sites: a value and an error, found by propagation."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.dynamic.em import FLOOR
from ppca_tfp.dynamic.smoother import Cells, cell_moments
from ppca_tfp.dynamic.system import System
from ppca_tfp.likelihoods.interval import truncated
from ppca_tfp.typing import Array, Mask

# Neighbouring sites say much the same, so they overshoot if all move the whole way at once.
_STEP = 0.6
_MOST_ROUNDS, _SETTLED = 30, 0.01


class Limits(NamedTuple):
    """The limits (N, D) of some `Cells`, in their units. A cell with none has NaN in both."""

    low: Array
    high: Array

    @property
    def marks(self) -> Mask:
        """Which cells have them."""
        return ~np.isnan(self.low)


def cavities(cells: Cells, marks: Mask, mean: Array, variance: Array) -> tuple[Array, Array]:
    """Return the marked cells' means and variances, (C,), without what their own sites say."""
    precision, shift = _sites(cells, marks)
    spread = np.maximum(variance[marks], FLOOR)
    cavity = spread / np.maximum(1 - spread * precision, FLOOR)
    return cavity * (mean[marks] / spread - shift), cavity


def propagate(system: System, cells: Cells, limits: Limits, rounds: int = _MOST_ROUNDS) -> Cells:
    """Return the cells with their sites updated, until they settle or for so many rounds."""
    marks = limits.marks
    for _ in range(rounds):
        before, spread = cell_moments(system, cells)
        mean, variance = cavities(cells, marks, before, spread)
        _, cut_mean, cut_variance = truncated(mean, variance, limits.low[marks], limits.high[marks])
        cut_variance = np.maximum(cut_variance, FLOOR * variance)
        wanted = 1 / cut_variance - 1 / variance, cut_mean / cut_variance - mean / variance
        precision, shift = _STEP * np.array(wanted) + (1 - _STEP) * np.array(_sites(cells, marks))
        precision = np.where(precision * variance > FLOOR, precision, np.nan)
        values = cells.values.copy()
        errors = np.zeros(values.shape) if cells.errors is None else cells.errors.copy()
        values[marks], errors[marks] = shift / precision, np.nan_to_num(1 / precision)
        cells = Cells(values, cells.steps, errors)
        if np.all(np.abs(cut_mean - before[marks]) < _SETTLED * np.sqrt(variance)):
            break
    return cells


def site_corrections(system: System, cells: Cells, limits: Limits) -> Array:
    """Return what a row's log density lacks if its sites are scored as values, (N,)."""
    marks = limits.marks
    mean, variance = cavities(cells, marks, *cell_moments(system, cells))
    log_mass = truncated(mean, variance, limits.low[marks], limits.high[marks])[0]
    variance = variance + (0 if cells.errors is None else cells.errors[marks])
    as_value = -(np.log(2 * np.pi * variance) + (cells.values[marks] - mean) ** 2 / variance) / 2
    corrections = np.zeros(marks.shape)
    corrections[marks] = log_mass - np.nan_to_num(as_value)
    return corrections.sum(axis=1)


def _sites(cells: Cells, marks: Mask) -> tuple[Array, Array]:
    """Return each site's precision, and its value times that."""
    values = cells.values[marks]
    errors = np.inf if cells.errors is None else cells.errors[marks]
    precision = 1 / np.where(np.isnan(values), np.inf, errors)
    return precision, np.nan_to_num(values) * precision
