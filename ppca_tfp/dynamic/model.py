"""A fitted model of series, and what it says of gaps."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ppca_tfp.data.readings import INTERVAL, Readings
from ppca_tfp.dynamic.em import FLOOR
from ppca_tfp.dynamic.limits import Limits, cavities, propagate, site_corrections
from ppca_tfp.dynamic.season import Season
from ppca_tfp.dynamic.smoother import Cells, cell_moments, draw_departures, smoothed
from ppca_tfp.dynamic.system import System
from ppca_tfp.dynamic.tails import Tails
from ppca_tfp.dynamic.times import Clock, Timeline
from ppca_tfp.dynamic.volatility import Volatility
from ppca_tfp.likelihoods import interval
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices


def as_readings(X: Array | Readings) -> Readings:
    """Return a plain table as one whose cells are all exact or missing."""
    return X if isinstance(X, Readings) else Readings(np.asarray(X, float))


@record("series_units")
class Units(NamedTuple):
    """The working units, in which a cell is (x - centre) / scale - its seasonal mean."""

    centre: Array
    scale: Array
    season: Season

    def working(self, table: Array, line: Timeline, columns: Indices) -> Array:
        """Return some columns of a table in these units and in the timeline's order."""
        values = table[np.ix_(line.order, columns)]
        values -= self.centre[columns]
        values /= self.scale[columns]
        self.season.of_columns(columns).add_to(values, line.positions, -1)
        return values

    def restore(self, values: Array, line: Timeline) -> Array:
        """Undo `working` for every column, spoiling `values`."""
        self.season.add_to(values, line.positions)
        values *= self.scale
        values += self.centre
        return line.restored(values)

    def cells(
        self, rows: Readings, line: Timeline, columns: Indices
    ) -> tuple[Cells, Limits | None]:
        """Return what some columns say. A cell with limits is still a gap."""
        errors = limits = None
        if rows.errors is not None:
            errors = rows.errors[np.ix_(line.order, columns)] / self.scale[columns] ** 2
        if rows.kinds is not None and rows.kinds[:, columns].any():
            ends = (
                np.where(rows.kinds == INTERVAL, end, np.nan) for end in (rows.first, rows.second)
            )
            limits = Limits(*(self.working(end, line, columns) for end in ends))
        return Cells(self.working(rows.seen, line, columns), line.steps, errors), limits


@record("series_model")
class SeriesModel(NamedTuple):
    """A system for each block of columns. Only a wide table has several; a constant is in none."""

    clock: Clock
    units: Units
    blocks: list[Indices]
    systems: list[System]
    tails: Tails
    volatility: Volatility

    def fill(self, X: Array | Readings, line: Timeline) -> Array:
        """Return the means of `moments`, in about half the time."""
        rows = as_readings(X)
        if rows.kinds is not None:
            return self.moments(rows, line)[0]
        mean = np.zeros(rows.values.shape)
        for columns, system, cells, _ in self.parts(rows, line):
            mean[:, columns] = cell_moments(system, cells, 1)[0]
        return with_seen(rows, self.units.restore(mean, line))

    def moments(self, X: Array | Readings, line: Timeline) -> tuple[Array, Array]:
        """Return each gap's mean and variance, (N, D), and elsewhere the cell and 0."""
        rows = as_readings(X)
        mean, stated = self._unbounded(rows, line, list(self.parts(rows, line)))
        variance = stated * self.tails.inflation * self.widening(rows, line) ** 2
        if rows.kinds is not None:
            at = rows.kinds == INTERVAL
            cut = interval.truncated(mean[at], stated[at], rows.first[at], rows.second[at])
            mean[at], variance[at] = cut[1:]
        variance[~np.isnan(rows.seen)] = 0
        return with_seen(rows, mean), variance

    def quantiles(self, X: Array | Readings, line: Timeline, levels: Sequence[float]) -> Array:
        """Return each gap's quantiles, (levels, N, D), and elsewhere the cell."""
        rows = as_readings(X)
        mean, stated = self._unbounded(rows, line, list(self.parts(rows, line)))
        scores = ndtri(levels)[:, None, None]
        return self._at_scores(rows, line, mean, stated, scores)

    def draws(
        self, X: Array | Readings, line: Timeline, n_draws: int, rng: np.random.Generator
    ) -> Array:
        """Complete the table several times, (n_draws, N, D), drawing all its gaps jointly."""
        rows = as_readings(X)
        parts = list(self.parts(rows, line))
        mean, stated = self._unbounded(rows, line, parts)
        scores = rng.standard_normal((n_draws, *mean.shape))
        for columns, system, cells, limits in parts:
            variance = stated[np.ix_(line.order, columns)] / self.units.scale[columns] ** 2
            if limits is not None:
                variance = cell_moments(system, cells)[1]
            departures = draw_departures(system, cells, n_draws, rng).transpose(2, 0, 1)
            scores[:, line.order[:, None], columns] = departures / np.sqrt(variance + FLOOR**2)
        return self._at_scores(rows, line, mean, stated, scores)

    def log_densities(self, X: Array | Readings, line: Timeline) -> Array:
        """Return each row's log density given the earlier rows, (N,), leaving out any constant."""
        rows, total = as_readings(X), np.zeros(len(line.order))
        for columns, system, cells, limits in self.parts(rows, line):
            for stretch in smoothed(system, cells, 1):
                total[stretch.rows] += stretch.log_densities
            if limits is not None:
                total += site_corrections(system, cells, limits)
            is_seen = ~np.isnan(rows.seen[np.ix_(line.order, columns)])
            total -= is_seen @ np.log(self.units.scale[columns])
        return line.restored(total)

    def widening(self, rows: Readings, line: Timeline) -> Array:
        """Return the factor (N, D) by which its surroundings widen each cell's interval."""
        if not self.volatility.power:
            return np.broadcast_to(1.0, rows.values.shape)
        values = self.units.working(rows.seen, line, np.arange(rows.values.shape[1]))
        return line.restored(self.volatility.factors(values, line.steps))

    def parts(
        self, rows: Readings, line: Timeline
    ) -> Iterator[tuple[Indices, System, Cells, Limits | None]]:
        """Yield each block's columns, system, cells and limits, with the limits' sites settled."""
        for columns, system in zip(self.blocks, self.systems, strict=True):
            cells, limits = self.units.cells(rows, line, columns)
            settled = cells if limits is None else propagate(system, cells, limits)
            yield columns, system, settled, limits

    def _unbounded(
        self,
        rows: Readings,
        line: Timeline,
        parts: list[tuple[Indices, System, Cells, Limits | None]],
    ) -> tuple[Array, Array]:
        """Return each cell's mean and stated variance, given all but its own limits."""
        mean, variance = np.zeros(rows.values.shape), np.ones(rows.values.shape)
        for columns, system, cells, limits in parts:
            centre, spread = cell_moments(system, cells)
            if limits is not None:
                marks = limits.marks
                centre[marks], spread[marks] = cavities(cells, marks, centre, spread)
            mean[:, columns], variance[:, columns] = centre, spread
        variance *= self.units.scale**2
        return self.units.restore(mean, line), line.restored(variance)

    def _at_scores(
        self, rows: Readings, line: Timeline, mean: Array, stated: Array, scores: Array
    ) -> Array:
        """Return the values that stand at these standard normal scores."""
        values = mean + np.sqrt(stated) * self.widening(rows, line) * self.tails.errors(scores)
        if rows.kinds is not None:
            at = rows.kinds == INTERVAL
            ends, chosen = (rows.first[at], rows.second[at]), np.broadcast_to(scores, values.shape)
            values[..., at] = interval.quantile(mean[at], stated[at], *ends, chosen[..., at])
        return with_seen(rows, values)


def with_seen(rows: Readings, values: Array) -> Array:
    """Put the cells that are seen into tables (..., N, D), in place."""
    seen = rows.seen
    np.copyto(values, seen, where=~np.isnan(seen))
    return values
