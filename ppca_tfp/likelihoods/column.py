"""What the discrete likelihoods share. Each reads a column's cells as evidence on Gaussian values.

A column has `width` underlying values y. `read` says what each cell tells of them, `draw` makes
cells from them, and the other calls take a `Belief` about them to an answer in the column's terms.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppca_tfp.data.readings import INTERVAL, Readings
from ppca_tfp.typing import Array, Indices, Mask

#: What an outcome that was never seen counts as, in cells. It is Jeffreys's prior for a share.
UNSEEN_COUNT = 0.5


class Belief(NamedTuple):
    """The mean (C, width) and covariance (C, width, width) of the values underlying C cells.

    `widening` (C, width) is what calibration has multiplied the model's own variances by.
    """

    mean: Array
    covariance: Array
    widening: Array | float = 1.0

    @property
    def lone(self) -> tuple[Array, Array]:
        """The mean and variance (C,) of a column that has one underlying value."""
        return self.mean[:, 0], self.covariance[:, 0, 0]


class Margin(NamedTuple):
    """What a column's own cells say of its underlying values, each (width,).

    mean, variance : of a Gaussian that fits those cells.
    varies : false where all the cells agree, so that there is nothing to fit.
    is_scale_free : true where only the sign of y shows, so that its variance is a convention.
    """

    mean: Array
    variance: Array
    varies: Mask
    is_scale_free: Mask


@dataclass(frozen=True, eq=False)
class Column:
    """A likelihood, with what it has learned of one column. Cells are (n,), with NaN for gaps."""

    @property
    def width(self) -> int:
        """How many values underlie a cell."""
        return 1

    @property
    def margin(self) -> Margin:
        """Their distribution over the whole column."""
        raise NotImplementedError

    def faults(self, cells: Array) -> tuple[Mask, str]:
        """Mark the cells that the likelihood rules out, and say why."""
        return np.zeros(len(cells), bool), ""

    def unseen(self, cells: Array) -> Mask:
        """Mark the cells that are allowed but unknown to the fit, which are read as gaps."""
        return np.zeros(len(cells), bool)

    def read(self, cells: Array) -> Readings:
        """Return what the cells say of their underlying values, (n, width)."""
        raise NotImplementedError

    def draw(self, underlying: Array, rng: np.random.Generator) -> Array:
        """Draw the cells (n,) that go with underlying values (n, width)."""
        raise NotImplementedError

    def fill(self, belief: Belief) -> Array:
        """Return the best guess at each cell, (C,)."""
        raise NotImplementedError

    def std(self, belief: Belief) -> Array:
        """Return each cell's standard deviation, (C,)."""
        raise NotImplementedError

    def quantile(self, belief: Belief, level: float) -> Array:
        """Return the least values (C,) at which the distribution functions reach `level`."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Levelled(Column):
    """A column of L `levels`, which are increasing numbers, with `counts` (L,) of their cells."""

    levels: Array
    counts: Array

    def probabilities(self, belief: Belief) -> Array:
        """Return each level's, (C, L)."""
        raise NotImplementedError

    def unseen(self, cells: Array) -> Mask:
        """Mark the cells at none of the levels."""
        return ~(self._places(cells)[1] | np.isnan(cells))

    def fill(self, belief: Belief) -> Array:
        """Return the most probable levels, (C,)."""
        return self.levels[self.probabilities(belief).argmax(axis=1)]

    def _places(self, cells: Array) -> tuple[Indices, Mask]:
        """Return each cell's position among the levels, and whether it has one."""
        places = self.levels.searchsorted(cells).clip(max=len(self.levels) - 1)
        return places, self.levels[places] == cells

    def _between(self, cells: Array, low: Array, high: Array) -> Readings:
        """Read each level as the limits `low` < y < `high`, (L, width), of which both may lack."""
        ends = np.array([low, high])
        n_ends = np.isfinite(ends).sum(axis=0)
        guess = np.where(np.isfinite(ends), ends, 0).sum(axis=0) / np.maximum(n_ends, 1)
        places, is_known = self._places(cells)
        is_site = (n_ends > 0)[places] & is_known[:, None]
        kinds = np.where(is_site, np.int8(INTERVAL), np.int8(0))
        values = np.where(is_site, guess[places], np.nan)
        return Readings(values, None, kinds, low[places], high[places])
