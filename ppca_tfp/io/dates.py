"""A file's dates and times, in one column or spread over several."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from ppca_tfp.data.dates import guessed_times
from ppca_tfp.data.frames import listing
from ppca_tfp.io.sheet import GAP_WORDS, Sheet
from ppca_tfp.typing import Array

_FIRST_YEAR, _LAST_YEAR = 1700, 2100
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
        times = pd.to_datetime(text, format=date_format) if date_format else guessed_times(text)
    except ValueError as error:
        raise ValueError(
            f"In column {listing(names)}: {str(error).partition('. You might')[0].rstrip('.')}. "
            "Give the layout of the dates, as in --date-format '%d/%m/%Y %H:%M'."
        ) from None
    return times.rename(names[0])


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
