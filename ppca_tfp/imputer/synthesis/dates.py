"""Columns of dates and durations as seconds, and back."""

import re
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppca_tfp.data.dates import in_seconds, layout_of
from ppca_tfp.records import record
from ppca_tfp.typing import Array


@record("date_form")
class DateForm(NamedTuple):
    """How a column holds its times, which count from 1970 on the local clock.

    kind : "datetime", "duration", "date" for Python's dates, or the format of text.
    zone : the name of its time zone, if it has one.
    """

    kind: str
    zone: str | None = None

    @classmethod
    def of(cls, column: pd.Series) -> "DateForm | None":
        """Return None for a form that cannot be written back."""
        if column.dtype.kind == "m":
            return cls("duration")
        if isinstance(column.dtype, pd.PeriodDtype):
            return cls("datetime")
        held = pd.api.types.infer_dtype(cells := column.dropna())
        if column.dtype.kind == "M" or held in ("datetime", "date"):
            zone = pd.to_datetime(cells[:1]).dt.tz if held != "date" else None
            return cls("date" if held == "date" else "datetime", zone and _zone_name(zone))
        layout = layout_of(cells.astype("string")) if held == "string" else None
        # Each cell may have its own offset from UTC, which one zone cannot give back.
        return cls(layout) if layout and "%z" not in layout.lower() else None

    def seconds(self, column: pd.Series) -> Array:
        """Return a column's times (N,), with NaN in its gaps."""
        if self.kind == "duration":
            return in_seconds(pd.to_timedelta(column))
        if isinstance(column.dtype, pd.PeriodDtype):
            return in_seconds(column)
        times = pd.to_datetime(column, format=self.kind if "%" in self.kind else None)
        return in_seconds(times.dt.tz_localize(None))

    def column(self, seconds: Array) -> pd.Series:
        """Return times (n,) in this form."""
        spans = pd.Series(np.round(seconds * 1e6).astype("timedelta64[us]"))
        if self.kind == "duration":
            return spans
        times = spans + pd.Timestamp(0).as_unit("s")
        if self.kind == "date":
            return times.dt.date
        if self.zone:
            is_summer = np.ones(len(times), bool)
            return times.dt.tz_localize(self.zone, is_summer, nonexistent="shift_forward")
        return times.dt.strftime(self.kind) if "%" in self.kind else times


def _zone_name(zone: tzinfo) -> str:
    """Return the name by which pandas finds a zone again. dateutil's zones print their file."""
    found = re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", name := str(zone))
    return found[1] if found else "UTC" if name.startswith("tz") else name
