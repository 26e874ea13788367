"""Times and group labels, as an order of the rows and a whole number of steps between them."""

from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppca_tfp.data.dates import in_seconds
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

#: In place of a number of steps: the row begins a series, or follows after an unknown time.
BEGINS, RESUMES = -2, -1

_DAY = 86_400.0
_SHORTEST_MONTH = 27.5 * _DAY
_CALENDAR = {"seconds": (_DAY, 7 * _DAY, 365.2425 * _DAY), "months": (12.0,), "numbers": ()}
_MOST_STEPS = 2.0**40
# Longer waits are rounded to so many binary digits, so that few transitions are needed.
_DIGITS = 6


@record("clock")
class Clock(NamedTuple):
    """How times are counted: in steps of `unit` "seconds", "months" or "numbers" from `origin`."""

    kind: str
    origin: float
    unit: float

    @property
    def calendar_periods(self) -> list[float]:
        """The day, the week and the year, in steps."""
        return [period / self.unit for period in _CALENDAR[self.kind]]

    def steps(self, length: Any) -> Any:
        """Return a duration in steps, and anything else as it is."""
        if not isinstance(length, str | timedelta | np.timedelta64):
            return length
        if self.kind == "numbers":
            raise ValueError(f"The times are not dates, so give {length!r} as a number of steps.")
        seconds = pd.Timedelta(length).total_seconds()
        if self.kind == "months":
            return round(12 * seconds / _CALENDAR["seconds"][-1]) / self.unit
        return seconds / self.unit

    def positions(self, times: pd.Index) -> Array:
        """Return times from `read_times` in steps, with NaN for unknown."""
        is_dated = isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex)
        if is_dated == (self.kind == "numbers") and times.notna().any():
            fitted, given = ("numbers", "dates") if is_dated else ("dates", "numbers")
            raise ValueError(f"The times were {fitted} in fit, but these are {given}.")
        if not is_dated:
            return (times.to_numpy(float) - self.origin) / self.unit
        if self.kind == "months" and isinstance(times, pd.DatetimeIndex):
            # A month's last day is as far through it as any other month's.
            months = 12 * times.year + times.month + (times.day - 1) / times.days_in_month
            return (months.to_numpy(float) - self.origin) / self.unit
        return in_seconds(times, self.origin) / self.unit


class Timeline(NamedTuple):
    """The rows of a table, series by series and in order of time.

    order : (N,) the table's rows in that order, which the other arrays follow.
    steps : (N,) how many steps each comes after the one before, or `BEGINS` or `RESUMES`.
    positions : (N,) each one's time in steps, or NaN.
    """

    order: Indices
    steps: Indices
    positions: Array
    clock: Clock

    @property
    def series(self) -> Indices:
        """(N,) the number of each row's series."""
        return np.cumsum(self.steps == BEGINS) - 1

    def restored(self, ordered: np.ndarray) -> np.ndarray:
        """Put rows that follow the timeline back in the table's order."""
        rows = np.empty_like(ordered)
        rows[self.order] = ordered
        return rows


def timeline(
    times: Any, groups: Any = None, clock: Clock | None = None, n_rows: int = 0
) -> Timeline:
    """Arrange rows by their `groups` and `times`, each (N,). Without times, rows are a step apart.

    A step is the usual short wait between rows, unless a `clock` says otherwise. Rows with the same
    time are no steps apart, and others at least one. A row without a label is a series by itself.
    """
    n_rows = next((len(each) for each in (times, groups) if each is not None), n_rows)
    codes = np.zeros(n_rows, np.intp) if groups is None else _codes(groups)
    times = plain_times(groups, n_rows) if times is None else read_times(times)
    counted = clock or _plain_clock(times)
    positions = counted.positions(times)
    order = np.lexsort((positions, codes))
    positions, begins = positions[order], np.diff(codes[order], prepend=-1) != 0
    waits = np.where(begins, np.nan, np.diff(positions, prepend=np.nan))
    if clock is None:
        unit = _usual_wait(waits)
        if isinstance(times, pd.DatetimeIndex) and unit >= _SHORTEST_MONTH:
            counted = Clock("months", 0.0, 1.0)
            positions = counted.positions(times)[order]
            waits = np.where(begins, np.nan, np.diff(positions, prepend=np.nan))
            unit = float(max(round(_usual_wait(waits)), 1))
        counted, positions, waits = counted._replace(unit=unit), positions / unit, waits / unit
    fraction, exponent = np.frexp(np.clip(waits, waits > 0, _MOST_STEPS))
    steps = np.rint(np.ldexp(np.rint(np.ldexp(fraction, _DIGITS)), exponent - _DIGITS))
    steps = np.where(begins, BEGINS, np.nan_to_num(steps, nan=RESUMES))
    return Timeline(order, steps.astype(np.intp), positions, counted)


def plain_times(groups: Any, n_rows: int) -> pd.Index:
    """Return the times of rows that have none: 0, 1, 2, ... within each group."""
    if groups is None:
        return pd.Index(np.arange(n_rows, dtype=float))
    codes = _codes(groups)
    return pd.Index(pd.Series(codes).groupby(codes).cumcount(), float)


def read_times(times: Any) -> pd.Index:
    """Return dates, durations or numbers as an index of one of those types."""
    index = pd.Index(times)
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(np.asarray(index))
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        return index
    try:
        numbers = pd.to_numeric(index).to_numpy(float, na_value=np.nan)
        return pd.Index(np.where(np.isfinite(numbers), numbers, np.nan))
    except (TypeError, ValueError):
        pass
    try:
        return pd.to_datetime(index, utc=True, format="ISO8601")
    except (TypeError, ValueError):
        raise ValueError(
            f"Times must be dates, durations or numbers; got values like {index.dropna()[0]!r}. "
            "Convert them with pandas.to_datetime."
        ) from None


def period_of(times: Any) -> str | None:
    """Return the frequency of times that are periods, such as "M", or else None."""
    return times.array.freqstr if isinstance(times.dtype, pd.PeriodDtype) else None


def _codes(groups: Any) -> Indices:
    codes = pd.factorize(groups if isinstance(groups, pd.Index) else pd.Series(groups))[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


def _plain_clock(times: pd.Index) -> Clock:
    if not isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex):
        return Clock("numbers", 0.0, 1.0)
    seconds = in_seconds(times.dropna())
    return Clock("seconds", float(seconds.min() // _DAY * _DAY) if len(seconds) else 0.0, 1.0)


def _usual_wait(waits: Array) -> float:
    """The middle of the waits near their lower quartile, which a logger's jitter does not move."""
    waits = waits[waits > 0]
    if not len(waits):
        return 1.0
    quartile = np.quantile(waits, 0.25, method="lower")
    return float(np.median(waits[np.abs(waits / quartile - 1) < 0.5]))
