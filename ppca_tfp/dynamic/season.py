"""The periods of a table, and each column's mean round them, as a sum of harmonics.

A column is first whitened as an autoregression, so that neither a trend nor a gap leaks into the
harmonics. A cycle is then a line in its periodogram, far above the median of the power nearby.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from ppca_tfp.dynamic.em import FLOOR
from ppca_tfp.dynamic.start import lag_one_slope
from ppca_tfp.dynamic.times import Timeline
from ppca_tfp.linalg.threads import row_slices
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

_FALSE_ALARMS = 0.01
_FEWEST_CYCLES = 2.5
_MOST_PERIODS, _MOST_HARMONICS, _MOST_FREQUENCIES = 5, 84, 64
_LONGEST_GRID, _MOST_PAIRS = 2**20, 20_000
# A periodogram has about so many points to each one that is independent.
_PADDING = 4
_NEIGHBOURS = 12
# A wave is dropped unless its power is so many times the noise's.
_DOUBT = 2.0


@record("season")
class Season(NamedTuple):
    """Periods (P,) in steps, their harmonics (F,) in cycles a step, and amplitudes (2F, D)."""

    periods: Array
    frequencies: Array
    amplitudes: Array

    @classmethod
    def none(cls, n_columns: int) -> "Season":
        """Return the season that adds nothing."""
        return cls(np.empty(0), np.empty(0), np.empty((0, n_columns)))

    def of_columns(self, columns: Indices) -> "Season":
        """Return the season of some columns."""
        return self._replace(amplitudes=self.amplitudes[:, columns])

    def add_to(self, values: Array, positions: Array, sign: float = 1.0) -> None:
        """Add each row's seasonal mean to `values` (N, D). It is 0 where the time is unknown."""
        if len(self.frequencies):
            for rows in row_slices(0, len(values), len(self.amplitudes)):
                values[rows] += sign * _waves(positions[rows], self.frequencies) @ self.amplitudes


class _Pairs(NamedTuple):
    """A column's successive values, and the weights that whiten them."""

    earlier: Indices
    later: Indices
    carried: Array
    weights: Array

    def whiten(self, before: Array, after: Array) -> Array:
        return (after - self.carried * before) * self.weights


class _Regression(NamedTuple):
    """A column's normal equations, (2F, 2F) and (2F,), and each wave's power over the noise's."""

    gram: Array
    products: Array
    ratios: Array

    def shrunk(self, kept: Array) -> Array:
        """Return the amplitudes under a ridge that keeps about these shares (F,) of them."""
        sizes = self.gram.diagonal().reshape(2, -1).mean(axis=0) + FLOOR
        ridge = np.tile(sizes * (1e-3 + 1 / np.maximum(kept, FLOOR) - 1), 2)
        return np.linalg.solve(self.gram + np.diag(ridge), self.products) * np.tile(kept > 0, 2)


class _Grid(NamedTuple):
    """Each row's position, its series, and its place among `span` steps, or beyond them."""

    positions: Array
    series: Indices
    places: Array
    span: int


def fit_season(values: Array, line: Timeline, periods: Sequence[float] | None) -> Season:
    """Fit to standardised `values` (N, D) in the timeline's order. With no `periods`, find them."""
    D, known = values.shape[1], line.positions[~np.isnan(line.positions)]
    if len(known) < 2 * _NEIGHBOURS or (periods is not None and not len(periods)):
        return Season.none(D)
    # A stray date must not stretch the grid.
    low, high = np.quantile(known, [0.02, 0.98])
    known = known[np.abs(2 * known - low - high) <= 2 * (high - low)]
    span, places = int(min(np.ptp(known) + 1, _LONGEST_GRID)), np.rint(line.positions - known.min())
    if span < 2 * _FEWEST_CYCLES:
        return Season.none(D)
    grid = _Grid(line.positions, line.series, np.where(places < 0, span, places), span)
    heights = _heights(values, grid)
    if periods is not None:
        return _fit_harmonics(values, grid, heights, periods)
    found = _calendar_periods(heights, span, D, line.clock.calendar_periods)
    while True:
        season = _fit_harmonics(values, grid, heights, found)
        period = _next_period(heights, span, D, found) if len(found) < _MOST_PERIODS else None
        if period and found:  # Through regular gaps, a cycle casts lines that go when it does.
            rest = values.copy()
            season.add_to(rest, line.positions, -1)
            period = _next_period(_heights(rest, grid), span, D, found)
        if not period:
            return season
        found.append(period)


def _heights(values: Array, grid: _Grid) -> Array:
    """Return the most, among the columns, of the power over its background at each frequency."""
    half = max(min(_PADDING * grid.span, _LONGEST_GRID) // 2, grid.span)
    size = 2 * fft.next_fast_len(half, real=True)
    heights = np.zeros(size // 2 + 1)
    for column in values.T:
        pairs = _pairs(column, grid.positions, grid.series)
        power, background = _periodogram(column, pairs, grid.places, grid.span, size)
        heights = np.maximum(heights, power / background)
    return heights


def _at(heights: Array, frequencies: Array) -> Array:
    """Look up frequencies in a periodogram. It is 0 beyond the highest that the steps can show."""
    places = np.rint(2 * (len(heights) - 1) * frequencies).astype(int)
    return np.where(places < len(heights), heights.take(places, mode="clip"), 0)


def _fit_harmonics(values: Array, grid: _Grid, heights: Array, periods: Sequence[float]) -> Season:
    frequencies = _harmonics(periods, grid.span)
    most = min(_MOST_FREQUENCIES, int(np.median((~np.isnan(values)).sum(axis=0))) // 4)
    frequencies = frequencies[np.argsort(-_at(heights, frequencies), kind="stable")[:most]]
    if not len(frequencies):
        return Season.none(values.shape[1])
    fits = (_regress(column, frequencies, *grid) for column in values.T)
    amplitudes = np.column_stack([fit.shrunk(1 - _DOUBT / fit.ratios.clip(_DOUBT)) for fit in fits])
    is_used = amplitudes.reshape(2, len(frequencies), -1).any(axis=(0, 2))
    return Season(np.array(periods, float), frequencies[is_used], amplitudes[np.tile(is_used, 2)])


def _waves(positions: Array, frequencies: Array) -> Array:
    turns = np.nan_to_num(positions)[:, None] * frequencies
    # Single precision is many times quicker, and ample once the whole turns are gone.
    angles = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
    return np.hstack([np.cos(angles), np.sin(angles)], dtype=float) * ~np.isnan(positions)[:, None]


def _pairs(column: Array, positions: Array, series: Indices) -> _Pairs:
    seen = np.flatnonzero(~np.isnan(column + positions))
    is_pair = np.diff(series[seen]) == 0
    earlier, later = seen[:-1][is_pair], seen[1:][is_pair]
    waits = np.maximum(positions[later] - positions[earlier], 1)
    is_near = waits <= (1.5 * np.median(waits) if len(waits) else 0)
    rho = float(lag_one_slope(column[earlier[is_near]], column[later[is_near]]))
    rho = min(rho, 0.999) ** (1 / waits[is_near].mean()) if is_near.any() else 0.0
    return _Pairs(earlier, later, rho**waits, np.sqrt((1 - rho**2) / (1 - rho ** (2 * waits))))


def _periodogram(
    column: Array, pairs: _Pairs, places: Array, span: int, size: int
) -> tuple[Array, Array]:
    """Return the power at `size` // 2 + 1 frequencies, and what it would be without any line."""
    white, at = pairs.whiten(column[pairs.earlier], column[pairs.later]), places[pairs.later]
    white, at = white[at < span], at[at < span].astype(int)
    white = white - white.sum() / max(len(white), 1)
    power = np.abs(fft.rfft(np.bincount(at, white, size))) ** 2 / max(len(white), 1)
    # Windows widen with the frequency, as far as the spectrum of a process stays level.
    width = _NEIGHBOURS * size // span
    middles = [0]
    while middles[-1] < len(power) - 1:
        middles.append(min(middles[-1] + max(width // 2, middles[-1] // 20), len(power) - 1))
    reach = np.maximum(width, np.array(middles) // 20)
    medians = [
        np.median(power[max(m - r, 0) : m + r : 1 + r // 500])
        for m, r in zip(middles, reach, strict=True)
    ]
    return power, np.interp(np.arange(len(power)), middles, medians) / np.log(2) + FLOOR


def _threshold(n_tests: float) -> float:
    """The height that noise passes rarely, allowing for the error of the median beneath it."""
    return _NEIGHBOURS * ((n_tests / _FALSE_ALARMS) ** (1 / _NEIGHBOURS) - 1)


def _calendar_periods(
    heights: Array, span: int, n_columns: int, calendar: list[float]
) -> list[float]:
    """Return those of the calendar's periods that show. Being few, they need less evidence."""
    periods: list[float] = []
    for period in calendar:
        if 2 <= period <= span / 2:
            lines = _at(_without(heights, span, periods), np.arange(1, 4) / period)
            if lines.max() > _threshold(n_columns / 3) or _is_comb(heights, period, periods, span):
                periods.append(period)
    return periods


def _next_period(heights: Array, span: int, n_columns: int, known: list[float]) -> float | None:
    """Return the period of the highest line that the `known` ones leave, if there is one."""
    size, heights = 2 * (len(heights) - 1), _without(heights, span, known)
    heights[: int(_FEWEST_CYCLES * size / span)] = 0
    if heights[peak := int(heights.argmax())] <= _threshold(n_columns * span):
        return None
    left, top, right = np.log(np.append(heights, heights[-2])[peak - 1 : peak + 2] + FLOOR)
    frequency = min((peak + (right - left) / (2 * (2 * top - left - right) + FLOOR)) / size, 0.5)
    # The highest line may be a harmonic.
    orders = np.arange(1, 7)
    order = orders[_at(heights, frequency / orders) > _threshold(n_columns)].max(initial=1)
    whole = round(order / frequency)
    return float(whole if abs(order / whole - frequency) * span < 0.25 else order / frequency)


def _without(heights: Array, span: int, periods: list[float]) -> Array:
    """Clear the periods' harmonics, with their side lobes and the side bands of a varying size."""
    size, frequencies, left = 2 * (len(heights) - 1), _harmonics(periods, span), heights.copy()
    reaches = (2 + np.sqrt(_at(heights, frequencies)) / 2) * size / span
    for middle, reach in zip(frequencies * size, reaches, strict=True):
        left[max(round(middle - reach), 0) : round(middle + reach)] = 0
    return left


def _is_comb(heights: Array, period: float, shorter: list[float], span: int) -> bool:
    """Tell whether a period's own harmonics stand above the points between them, by a sign test.

    Over a few cycles they lie so close that they raise the median, and none seems a line.
    """
    own = _harmonics([*shorter, period], span)[len(_harmonics(shorter, span)) :]
    on, off = _at(heights, own), _at(heights, own - 0.5 / period)
    return len(own) > 0 and special.bdtr((on <= off).sum(), len(own), 0.5) < _FALSE_ALARMS


def _harmonics(periods: Sequence[float], span: int) -> Array:
    """Return the periods' harmonics that a series of this span can tell apart."""
    found: list[float] = []
    for period in sorted(periods):
        for frequency in np.arange(1, min(int(period / 2 + 1e-6), _MOST_HARMONICS) + 1) / period:
            if not found or np.abs(np.array(found) - frequency).min() * span > 0.5:
                found.append(min(frequency, 0.5))
    return np.array(found)


def _regress(
    column: Array, frequencies: Array, positions: Array, series: Indices, places: Array, span: int
) -> _Regression:
    """Regress a column on the waves."""
    amplitudes, rest, F = np.zeros(2 * len(frequencies)), column, len(frequencies)
    pairs = _pairs(column, positions, series)
    if len(pairs.later) < 3 * F:
        return _Regression(np.eye(2 * F), amplitudes, np.zeros(F))
    # Of a long column, take runs of pairs from all through it.
    stride = -(-len(pairs.later) // _MOST_PAIRS)
    chosen = np.arange(len(pairs.later)) // 1000 % stride == 0
    before, after = (_waves(positions[rows[chosen]], frequencies).T for rows in pairs[:2])
    for _ in range(2):  # The second time, ρ is that of the column without its season.
        pairs = _Pairs(*(each[chosen] for each in _pairs(rest, positions, series)))
        waves, white = pairs.whiten(before, after), pairs.whiten(*(column[r] for r in pairs[:2]))
        waves -= waves.mean(axis=1, keepdims=True)
        gram, products = waves @ waves.T, waves @ white
        amplitudes = _Regression(gram, products, np.empty(0)).shrunk(np.ones(F))
        rest = column.copy()
        rest[pairs.earlier] = column[pairs.earlier] - amplitudes @ before
        rest[pairs.later] = column[pairs.later] - amplitudes @ after
    size = 2 * fft.next_fast_len(min(span, _MOST_PAIRS), real=True)
    background = _periodogram(rest, pairs, places % (size // 2), size // 2, size)[1]
    noise = _at(background, frequencies) / (1 - 2 * F / len(white)) ** 2
    power = (gram.diagonal() * amplitudes**2).reshape(2, F).mean(axis=0)
    return _Regression(gram, products, power / noise)
