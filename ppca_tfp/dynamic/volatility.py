"""Calm and restless stretches and series, whose gaps need narrower and wider intervals.

A cell's unrest is the log of the mean size of its column's changes round it, over their usual size.
Its stated deviation is multiplied by exp(power × unrest). Rows follow a timeline's order.
"""

from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.dynamic.neighbours import sums_and_counts
from ppca_tfp.dynamic.times import BEGINS
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

#: How far "round it" may reach: a few steps, a few dozen, or the whole series.
DECAYS = (0.8, 0.97, 1.0)
_POWERS = (0.25, 0.5, 0.75, 1.0)
# The usual size counts as so many changes. A power must gain so many nats for each column.
_PRIOR_CHANGES, _PRICE = 1.0, 2.0


@record("series_volatility")
class Volatility(NamedTuple):
    """The `usual` size (D,) of a change, and the decay and power that hidden cells favoured."""

    usual: Array
    decay: float = 1.0
    power: float = 0.0

    @classmethod
    def of(cls, values: Array, steps: Indices) -> Self:
        """Measure rows (N, D). It changes nothing until it is `tuned`."""
        moves = (own[own > 0] for own in _changes(values, steps).T)
        return cls(np.array([np.median(own) if len(own) else 1.0 for own in moves]))

    def unrest(self, values: Array, steps: Indices, decays: tuple[float, ...] = DECAYS) -> Array:
        """Return each cell's, (decays, N, D)."""
        changes = _changes(values, steps) / self.usual
        pairs = (sums_and_counts(changes, steps, np.full(len(self.usual), own)) for own in decays)
        return np.log(
            [(sums + _PRIOR_CHANGES) / (counts + _PRIOR_CHANGES) for sums, counts in pairs]
        )

    def tuned(self, errors: Array, unrest: Array, columns: Indices) -> tuple[Self, Array]:
        """Fit to standard errors (C,) by Laplace's likelihood. Also return their factors (C,)."""
        counts = np.bincount(columns)

        def cost(logs: Array) -> float:
            sums = np.bincount(columns, np.abs(errors) * np.exp(-logs))
            return float(counts @ np.log(sums + np.finfo(float).tiny) + logs.sum())

        best, logs = self, np.zeros(len(errors))
        least = cost(logs) - _PRICE * int(np.count_nonzero(counts))
        for decay, own in zip(DECAYS, unrest, strict=True):
            for power in _POWERS:
                if (found := cost(power * own)) < least:
                    best, logs, least = self._replace(decay=decay, power=power), power * own, found
        return best, np.exp(logs)

    def factors(self, values: Array, steps: Indices) -> Array:
        """Return what each cell's deviation is multiplied by, (N, D)."""
        if not self.power:
            return np.broadcast_to(1.0, values.shape)
        return np.exp(self.power * self.unrest(values, steps, (self.decay,))[0])


def _changes(values: Array, steps: Indices) -> Array:
    """Return each value's distance from the last in its series, over the root of the wait."""
    changes = np.full(values.shape, np.nan)
    series, clock = np.cumsum(steps == BEGINS), np.cumsum(steps.clip(0), dtype=float)
    for column, own in zip(values.T, changes.T, strict=True):
        rows = np.flatnonzero(~np.isnan(column))
        sizes = np.abs(np.diff(column[rows])) / np.sqrt(np.diff(clock[rows]).clip(1))
        own[rows[1:]] = np.where(np.diff(series[rows]) == 0, sizes, np.nan)
    return changes
