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


def fit_season(values: Array, line: Timeline, periods: Sequence[float] | None) -> Season:
    """Fit to standardised `values` (N, D) in the timeline's order. With no `periods`, find them."""
    D, positions = values.shape[1], line.positions
    none = Season(np.empty(0), np.empty(0), np.empty((0, D)))
    known = positions[~np.isnan(positions)]
    if len(known) < 2 * _NEIGHBOURS or (periods is not None and not len(periods)):
        return none
    span = int(min(np.ptp(known) + 1, _LONGEST_GRID))
    if span < 2 * _FEWEST_CYCLES:
        return none
    size = 2 * fft.next_fast_len(max(min(_PADDING * span, _LONGEST_GRID) // 2, span), real=True)
    places, series = np.rint(positions - known.min()), line.series
    strongest = np.zeros(size // 2 + 1)
    for column in values.T:
        power, background = _periodogram(
            column, _pairs(column, positions, series), places, span, size
        )
        strongest = np.maximum(strongest, power / background)
    if periods is None:
        periods = _find_periods(strongest, span, D, line.clock.calendar_periods)
    frequencies = _harmonics(periods, span)
    heights = strongest[np.rint(frequencies * size).astype(int)]
    most = min(_MOST_FREQUENCIES, int(np.median((~np.isnan(values)).sum(axis=0))) // 4)
    frequencies = frequencies[np.argsort(-heights, kind="stable")[:most]]
    if not len(frequencies):
        return none
    fits = [_regress(column, positions, series, frequencies, places, span) for column in values.T]
    ratios = np.array([fit.ratios for fit in fits])
    kept = 1 - _DOUBT / np.maximum(ratios, _DOUBT)
    amplitudes = np.column_stack([fit.shrunk(each) for fit, each in zip(fits, kept, strict=True)])
    is_used = amplitudes.reshape(2, len(frequencies), D).any(axis=(0, 2))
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


def _find_periods(heights: Array, span: int, n_columns: int, calendar: list[float]) -> list[float]:
    """Test the calendar's periods, and then take the highest lines that are left."""
    size, given, heights = 2 * (len(heights) - 1), heights, heights.copy()
    periods: list[float] = []

    def height(frequency: float) -> float:
        return float(heights[round(frequency * size)]) if frequency <= 0.5 + FLOOR else 0.0

    def take(period: float) -> None:
        periods.append(period)
        # A strong line has side lobes, and a cycle whose size varies has side bands.
        for frequency in _harmonics([period], span):
            reach = (2 + np.sqrt(height(frequency)) / 2) * size / span
            heights[max(round(frequency * size - reach), 0) : round(frequency * size + reach)] = 0

    for period in calendar:
        if 2 <= period <= span / 2:
            has_line = max(height(k / period) for k in (1, 2, 3)) > _threshold(n_columns / 3)
            if has_line or _is_comb(given, period, periods, span):
                take(period)
    heights[: int(_FEWEST_CYCLES * size / span)] = 0
    while len(periods) < _MOST_PERIODS and heights.max() > _threshold(n_columns * span):
        peak = int(heights.argmax())
        left, top, right = np.log(np.append(heights, heights[-2])[peak - 1 : peak + 2] + FLOOR)
        frequency = min(
            (peak + (right - left) / (2 * (2 * top - left - right) + FLOOR)) / size, 0.5
        )
        # The highest line may be a harmonic.
        order = max(
            k for k in range(1, 7) if k == 1 or height(frequency / k) > _threshold(n_columns)
        )
        period = order / frequency
        is_whole = abs(order / round(period) - frequency) * span < 0.25
        take(float(round(period)) if is_whole else period)
        heights[peak] = 0
    return periods


def _is_comb(heights: Array, period: float, shorter: list[float], span: int) -> bool:
    """Tell whether a period's own harmonics stand above the points between them, by a sign test.

    Over a few cycles they lie so close that they raise the median, and none seems a line.
    """
    own = _harmonics([*shorter, period], span)[len(_harmonics(shorter, span)) :]
    size = 2 * (len(heights) - 1)
    on, off = (heights[np.rint(size * each).astype(int)] for each in (own, own - 0.5 / period))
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
    column: Array, positions: Array, series: Indices, frequencies: Array, places: Array, span: int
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
    noise = background[np.rint(frequencies * size).astype(int)] / (1 - 2 * F / len(white)) ** 2
    power = (gram.diagonal() * amplitudes**2).reshape(2, F).mean(axis=0)
    return _Regression(gram, products, power / noise)
