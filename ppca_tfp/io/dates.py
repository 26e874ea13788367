"""Dates and times as people write them, in one column or spread over several."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from ppca_tfp.data.frames import listing
from ppca_tfp.io.sheet import GAP_WORDS, Sheet
from ppca_tfp.typing import Array

# Each is tried once the marks between the fields have become spaces.
_DAYS = "Y m d,d m Y,m d Y,d m y,m d y,y m d,d b Y,d b y,b d Y,d B Y,B d Y,Y m,Y b,Y B,b Y,B Y,Y"
_HOURS = ",H,H M,H M S,I M p,I M S p"
_COMPACT = r"^(\d{4})(\d\d)(\d\d)?(?: ?(\d\d)(\d\d)?(\d\d)?)?\b"
_CLOCKS = "%H:%M", "%H:%M:%S", "%H.%M.00", "%I:%M %p", "%I:%M:%S %p"
_DOTTED = r"\d\d?\.\d\d?\.\d{4}"
_FIRST_YEAR, _LAST_YEAR, _CELLS_GUESSED = 1700, 2100, 20
# One number of six digits in eight could be YYYYMM, so a few of them prove nothing.
_FEWEST_MONTHS = 6


def read_times(sheet: Sheet, names: Sequence[str], date_format: str | None = None) -> pd.Series:
    """Return the moments (N,) that columns give together, such as a date and a time of day.

    `date_format` is that of `strptime`, for the cells joined by spaces. Without it, the order
    of day and month must be the only one that fits every row.
    """
    columns = [sheet.cells[name] for name in names]
    if len(columns) == 1 and pa.types.is_timestamp(columns[0].type):
        return columns[0].to_pandas().rename(names[0])
    parts = [pd.Series(column.to_pylist(), dtype="string").str.strip() for column in columns]
    parts = [part.mask(part.isin(GAP_WORDS)).str.removesuffix(".0") for part in parts]
    text = parts[0]
    if parts[1:]:  # Typed files may hold a day as its midnight.
        text = text.str.removesuffix(" 00:00:00").str.cat(parts[1:], sep=" ")
    try:
        times = pd.to_datetime(text, format=date_format) if date_format else _guessed(text)
    except ValueError as error:
        raise ValueError(
            f"In column {listing(names)}: {str(error).partition('. You might')[0].rstrip('.')}. "
            "Give the layout of the dates, as in --date-format '%d/%m/%Y %H:%M'."
        ) from None
    return times.rename(names[0])


def layout_of(text: pd.Series, date_format: str | None = None) -> str | None:
    """Return the `strftime` layout of dates or of times of day, if one alone reads every cell."""
    if not len(text := text.dropna()):
        return None
    for layout in [*filter(None, [date_format, *(date_format or "").split(" ", 1)]), *_CLOCKS]:
        if pd.to_datetime(text, format=layout, errors="coerce", utc=True).notna().all():
            return layout
    with warnings.catch_warnings(action="ignore"):
        cells = text.iloc[:: len(text) // _CELLS_GUESSED + 1]  # pandas cannot guess from some.
        guesses = [guess_datetime_format(*pair) for pair in product(cells, (False, True))]
    for layout in filter(None, dict.fromkeys(guesses)):
        with suppress(ValueError):
            if (pd.to_datetime(text, format=layout) == _guessed(text)).all():
                return layout
    return None


def are_compact_dates(values: Array, low: float, high: float) -> bool:
    """Say whether whole numbers (N,) are all YYYYMM, YYYYMMDD, or that with a time of day."""
    n_digits = len(f"{high:.0f}")
    unit = 10 ** (n_digits - 4)
    if n_digits not in (6, 8, 10, 12, 14) or low < _FIRST_YEAR * unit or high > _LAST_YEAR * unit:
        return False
    distinct = np.unique(values[~np.isnan(values)])
    fields = [distinct // 10**power % 100 for power in range(n_digits - 6, -1, -2)]
    ranges = zip(fields, (1, 1, 0, 0, 0), (12, 31, 24, 59, 59), strict=False)
    is_valid = all(least <= field.min() and field.max() <= most for field, least, most in ranges)
    return is_valid and (n_digits > 6 or len(distinct) >= _FEWEST_MONTHS)


def _guessed(text: pd.Series) -> pd.Series:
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
