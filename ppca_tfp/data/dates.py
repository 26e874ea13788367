"""Dates and durations: their layouts as text, and their values in seconds."""

import re
import warnings
from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ppca_tfp.typing import Array

# Each is tried once the marks between the fields have become spaces.
_DAYS = "Y m d,d m Y,m d Y,d m y,m d y,y m d,d b Y,d b y,b d Y,d B Y,B d Y,Y m,Y b,Y B,b Y,B Y,Y"
_HOURS = ",H,H M,H M S,I M p,I M S p"
_COMPACT = r"^(\d{4})(\d\d)(\d\d)?(?: ?(\d\d)(\d\d)?(\d\d)?)?\b"
_CLOCKS = "%H:%M", "%H:%M:%S", "%H.%M.00", "%I:%M %p", "%I:%M:%S %p"
_DOTTED = r"\d\d?\.\d\d?\.\d{4}"
_CELLS_GUESSED = 20


def in_seconds(times: pd.Index | pd.Series, origin: float = 0.0) -> Array:
    """Return durations, or moments since 1970, (N,), with NaN in the gaps. A naive date is in UTC.

    The `origin` is subtracted first, so that short waits keep their digits.
    """
    if isinstance(times.dtype, pd.PeriodDtype):
        times = pd.PeriodIndex(times).to_timestamp()
    index = pd.TimedeltaIndex(times) if times.dtype.kind == "m" else pd.DatetimeIndex(times)
    ticks = int(np.timedelta64(1, "s") / np.timedelta64(1, index.unit))
    whole, part = np.divmod(index.asi8, ticks)
    return np.where(index.isna(), np.nan, (whole - origin) + part / ticks)


def layout_of(text: pd.Series, date_format: str | None = None) -> str | None:
    """Return the `strftime` layout of dates or of times of day, if one alone reads every cell."""
    if not len(text := text.dropna().drop_duplicates()):
        return None
    for layout in [*filter(None, [date_format, *(date_format or "").split(" ", 1)]), *_CLOCKS]:
        if pd.to_datetime(text, format=layout, errors="coerce", utc=True).notna().all():
            return layout
    with warnings.catch_warnings(action="ignore"):
        cells = text.iloc[:: len(text) // _CELLS_GUESSED + 1]  # pandas cannot guess from some.
        guesses = [guess_datetime_format(*pair) for pair in product(cells, (False, True))]
    for layout in filter(None, dict.fromkeys(guesses)):
        with suppress(ValueError):
            if (pd.to_datetime(text, format=layout) == guessed_times(text)).all():
                # `strftime` would write UTC as +0000.
                return layout.replace("%z", "Z") if text.str.endswith("Z").all() else layout
    return None


def guessed_times(text: pd.Series) -> pd.Series:
    """Read dates in the only usual layout that fits every cell, or else raise a ValueError."""
    if not text.count():
        raise ValueError("there are no dates")
    first = text[text.first_valid_index()]
    if re.match(r"\d{4}-\d\d-\d\d", first):
        with suppress(ValueError):
            has_zone = bool(re.search(r":.*(Z|[-+][\d:]+)$", first))
            return pd.to_datetime(text, format="ISO8601", utc=has_zone)
    if text.str.fullmatch(r"\d{5}(\.\d+)?").all():  # A spreadsheet's count of days.
        return pd.to_datetime(text.astype(float), unit="D", origin="1899-12-30").dt.round("s")
    fields = text.str.replace(_COMPACT, r"\1 \2 \3 \4 \5 \6", regex=True)
    fields = fields.str.replace(r"\W+", " ", regex=True).str.strip()
    readings: list[pd.Series] = []
    for day, hour in product(_DAYS.split(","), _HOURS.split(",")):
        layout = " ".join(f"%{field}" for field in f"{day} {hour}".split())
        # Those who write 03.11.2021 put the day first.
        is_unlikely = readings and day == "m d Y" and re.match(_DOTTED, first)
        if ("d" in day or not hour) and not is_unlikely:
            with suppress(ValueError):
                datetime.strptime(fields[text.first_valid_index()], layout)
                readings.append(pd.to_datetime(fields, format=layout))
    if not readings:
        raise ValueError(f"no usual layout fits both {first!r} and every other row")
    for other in readings[1:]:
        if (differs := (other != readings[0]) & text.notna()).any():
            row = differs.idxmax()
            raise ValueError(f"{text[row]!r} could be {readings[0][row]} or {other[row]}")
    return readings[0]
