"""The one distribution of a gap that both its intervals and its draws come from.

A member's draw, less its group's mean and over its spread, is a *score*. Its distribution is a
mixture, with the skew and the peaks that the gap's row calls for. A score becomes a value by three
increasing maps, so a quantile of the scores becomes the same quantile of the values:

1. to its probit among all the scores of its column;
2. to the error that hidden cells showed at that probit;
3. through the column's `Shape`, and within its limits.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ppca_tfp.imputer.columns.shape import Shape
from ppca_tfp.imputer.domains import by_column
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

_WIDTH, _REACH, _N_POINTS = 0.5, 3.0, 25
#: The scores at which distributions are tabulated. They lie closest near 0, where most are.
GRID = _WIDTH * np.sinh(np.linspace(-_REACH, _REACH, _N_POINTS))
#: A value is eased toward an open limit within this share of its mean's distance, or of its spread.
EASED_SHARE = 0.25
_MOST_MEMBERS_A_TABLE = 32


@record("predictive")
class Predictive(NamedTuple):
    """The first and last of those maps.

    pooled : (G, D) the probits of each column's scores on the grid.
    shapes : by column, for those with cells enough.
    open_limits : (2, D) those that values approach but never reach; else infinite.
    excess : (D,) the variance between members in each column's distribution, as a multiple of
        its sampling variance. On a long table most of it is due to their random starts.
    """

    pooled: Array
    shapes: dict[int, Shape]
    open_limits: Array
    excess: Array

    def members_a_table(self, columns: Indices) -> int:
        """Return how many members share the rows of a table that has gaps in these columns."""
        return int(min(self.excess[columns].max(initial=1), _MOST_MEMBERS_A_TABLE))

    def probits(self, scores: Array, columns: Indices) -> Array:
        """Place scores (..., C) among those of their columns (C,)."""
        place = (np.arcsinh(scores / _WIDTH) + _REACH) * ((_N_POINTS - 1) / (2 * _REACH))
        left = place.clip(0, _N_POINTS - 2).astype(np.intp)
        below, above = self.pooled[left, columns], self.pooled[left + 1, columns]
        return below + (scores - GRID[left]) / np.diff(GRID)[left] * (above - below)

    def values(self, mean: Array, std: Array, errors: Array, columns: Indices) -> Array:
        """Return the values (..., C) of gaps with these means and spreads (C,), and errors."""
        values, own_cells = mean + errors, by_column(columns, self.pooled.shape[1])
        limits = self.open_limits[:, columns]
        rooms = easing_rooms(mean, std, limits)
        for column, shape in self.shapes.items():
            if len(cells := own_cells[column]):
                values[..., cells] = shape.values(mean[cells], std[cells], errors[..., cells])
                own = mean[cells], std[cells], limits[:, cells]
                limits[:, cells], rooms[:, cells] = shape.easing(*own)
        return eased_within(values, limits, rooms)


def easing_rooms(mean: Array, std: Array, limits: Array) -> Array:
    """Return how far from their limits (2, C) the values of gaps (C,) begin to bend."""
    return EASED_SHARE * np.maximum(np.abs(mean - limits), std)


def eased_within(values: Array, limits: Array, rooms: Array) -> Array:
    """Bend values (..., C) in place, to approach their limits (2, C) but never reach them."""
    for limit, all_rooms, sign in zip(limits, rooms, (1, -1), strict=True):
        if len(cells := np.flatnonzero(np.isfinite(limit))):
            own, room = values[..., cells], all_rooms[cells]
            depth = (room + sign * (limit[cells] - own)).clip(0)
            eased = limit[cells] + sign * room * (room / (room + depth).clip(1e-300))
            values[..., cells] = np.where(depth > 0, eased, own)
    return values


def as_probits(chances: Array) -> Array:
    """Return the probits of a distribution function, which stay finite in its tails."""
    return ndtri(chances.clip(1e-9, 1 - 1e-9))


def score_quantiles(probits: Array, level: float) -> Array:
    """Invert each gap's distribution, given as probits (C, G) on the grid, at one level."""
    wanted, cells = ndtri(level), np.arange(len(probits))
    left = ((probits < wanted).sum(axis=1) - 1).clip(0, _N_POINTS - 2)
    below, above = probits[cells, left], probits[cells, left + 1]
    share = ((wanted - below) / (above - below).clip(1e-9)).clip(-4, 5)
    return GRID[left] + share * np.diff(GRID)[left]
