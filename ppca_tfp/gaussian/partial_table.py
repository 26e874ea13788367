"""A table of partly known cells, as the fitting code sees it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.data.rows import Block, Rows
from ppca_tfp.data.weighted import WeightedRows
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Kernel
from ppca_tfp.gaussian.sampling import sample_underlying
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg.threads import Sums, sum_items
from ppca_tfp.typing import Array, Indices


class PartialTable(Table):
    """Only `expectation` sees the errors and sites. All else sees a plain table that stands in.

    In that stand-in, each uncertain cell is drawn given the cell, under a `guide`: by default
    its column's marginal. That is good for a start, and every E-step then uses the true likelihood.

    Attributes
    ----------
    source : the cells as they are known, and `weights` (N,) any weights of its rows.
    counts : (D,) the cells that are not plain gaps.
    mean, variance : (D,) of the underlying values, as `inference.marginals` found them.
    """

    is_partly_known = True

    def __init__(
        self,
        source: PartlyKnown,
        marginal: Density,
        weights: Array | None = None,
        guide: Density | None = None,
    ) -> None:
        self.source, self.weights, self._marginal = source, weights, marginal
        self._guide = guide or marginal
        super().__init__(_stand_in(source, self._guide), weights=weights)
        self.complete = False  # Which rules out every shortcut that reads the covariance.
        self.mean, self.variance = marginal.means[0], marginal.noise[0] * (self.variance > 0)
        self.seen_counts = self.information = self.counts
        self._blocks: dict[tuple[int, int], Block] = {}

    def expectation(self, statistic: Callable[[Block], Sums], width: int = 0) -> Sums:
        """Add `statistic(block)` over blocks that carry their errors and sites."""
        scale = self.scale if self.standardised else None
        if isinstance(self.data, WeightedRows):
            statistic = self.data.weighing(statistic)
        if not self.source.is_held:
            return self.source.total(statistic, self.mean, scale, width)
        slices, kept = self.source.slices(width), self._blocks
        if (slices[0].start, slices[0].stop) not in kept:
            kept.clear()

        def of_rows(rows: slice) -> Sums:
            if (block := kept.get(key := (rows.start, rows.stop))) is None:
                block = kept[key] = self.source.block(rows, self.mean, scale)._replace(
                    ids=rows, recall={}
                )
            return statistic(block)

        return sum_items(of_rows, slices)

    def kernel(self, density: Density) -> Kernel:
        """Return the kernel for such an E-step, of a density in working units."""
        return Kernel(density, self.n_rows)

    def in_units(self, mean: Array, scale: Array, variance: Array) -> "PartialTable":
        """Return these rows in the working units, and with the variances, of a larger table."""
        table: Any = super().in_units(mean, scale, variance)
        table._blocks = {}
        return table

    def of_rows(self, rows: slice | Indices, jitter: Array | None = None) -> "PartialTable":
        """Return some rows, held in memory and in these working units, plus any `jitter`."""
        readings = self.readings(rows)
        if jitter is not None:
            readings = replace(readings, values=readings.values + jitter)
        table = PartialTable(readings.table(), self._marginal, guide=self._guide)
        table.seen_counts = np.isfinite(readings.seen).sum(axis=0, dtype=np.float64)
        table.information = table.counts * self.information / self.counts
        return table.in_units(self.mean, self.scale, self.variance)

    def of_columns(self, chosen: Indices) -> "PartialTable":
        """Return some columns, in the same working units."""
        source = self.source.changed(partial(_of_columns, chosen), len(chosen))
        mean, variance = self._marginal.means[0, chosen], self._marginal.noise[0, chosen]
        table = PartialTable(source, independent(mean, variance), self.weights)
        table.seen_counts, table.information = self.seen_counts[chosen], self.information[chosen]
        return table.in_units(mean, self.scale[chosen], self.variance[chosen])

    def standardise(self) -> "PartialTable":
        """Return the table in units of its columns' standard deviations."""
        variance = self.variance * self.scale**2
        scale = self._unit_scale(variance)
        table = self.in_units(self.mean, scale, variance / scale**2)
        table.standardised = True
        return table

    def redrawn(self, guide: Density) -> "PartialTable":
        """Return the table with its stand-in drawn under a better guide, in the data's units."""
        table, cells = (
            self.in_units(self.mean, self.scale, self.variance),
            _stand_in(self.source, guide),
        )
        table.data = cells if self.weights is None else WeightedRows(cells, self.weights)
        table._guide = guide
        return table

    def plain(self) -> Table:
        """Return the stand-in as a plain table, in these working units."""
        plain = Table(self.data)
        spread = plain.variance + (plain.mean - self.mean) ** 2
        return plain.in_units(self.mean, self.scale, spread / self.scale**2)

    def condensed(self) -> "PartialTable":
        """Return this table."""
        return self

    def readings(self, rows: slice | Indices) -> Readings:
        """Return all that the chosen rows say, counting each as often as its weight."""
        data: Array | Rows = self.data
        return self.source.readings(data.origins(rows) if isinstance(data, WeightedRows) else rows)


def kernel_for(table: Table, density: Density) -> tuple[Kernel, int]:
    """Return the kernel for any table's `expectation`, and the numbers that it holds for a row."""
    if isinstance(table, PartialTable):
        return (kernel := table.kernel(density)), kernel.partial_width
    return (kernel := Kernel(density, table.n_rows)), kernel.width


def independent(mean: Array, variance: Array) -> Density:
    """Return the Gaussian with independent columns, from moments (D,)."""
    return Density.gaussian(mean, np.empty((len(mean), 0)), variance)


def _stand_in(source: PartlyKnown, guide: Density) -> Array | Rows:
    drawn = source.changed(partial(_drawn, guide))
    return drawn.readings().values if source.is_held else drawn


def _drawn(guide: Density, rows: Readings) -> Readings:
    # Not the model's own seed, or a fit that needs none would give answers that vary.
    return Readings(sample_underlying(guide, rows, np.random.default_rng(0)))


def _of_columns(chosen: Indices, rows: Readings) -> Readings:
    return rows[:, chosen]
