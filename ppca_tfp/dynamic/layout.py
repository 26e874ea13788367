"""Where a frame keeps its times and its groups: in a column, or in a level of its index."""

from typing import Any, NamedTuple

import pandas as pd

from ppca_tfp.arguments import is_auto
from ppca_tfp.data import frames
from ppca_tfp.data.kinds import DATE, kind_of
from ppca_tfp.records import record
from ppca_tfp.typing import TableLike

_DATED = pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex


@record("frame_place")
class Place(NamedTuple):
    """The position of a column, or of a level of the index, and its name."""

    is_index: bool
    position: int
    name: str | None

    def read(self, X: TableLike, role: str) -> Any:
        """Return the values there, (N,), in a table laid out like the one that was fitted."""
        if isinstance(X, pd.DataFrame):
            if not self.is_index:
                return X.iloc[:, self.position]
            if self.position < X.index.nlevels:
                level = X.index.get_level_values(self.position)
                if isinstance(level, _DATED) or _text(level.name) == self.name:
                    return level
        where = "in its index" if self.is_index else f"in column {self.name!r}"
        raise ValueError(f"This model needs a DataFrame with the {role} {where}, as in fit.")


def find_time(X: TableLike, time: Any) -> Place | None:
    """Find the times that `time` names. "auto" means a time index or the one date column."""
    if not is_auto(time):
        return find_place(X, "time", time)
    if not isinstance(X, pd.DataFrame):
        return None
    for level in range(X.index.nlevels):
        if isinstance(values := X.index.get_level_values(level), _DATED):
            return Place(True, level, _text(values.name))
    dates = [
        Place(False, position, str(label))
        for position, (label, column) in enumerate(X.items())
        if column.dtype.kind not in "fiub" and kind_of(str(label), column) == DATE
    ]
    if len(dates) > 1:
        names = frames.listing([place.name for place in dates])
        raise ValueError(f"Columns {names} all hold dates. Name the one to follow with time=.")
    return dates[0] if dates else None


def find_place(X: TableLike, argument: str, label: Any) -> Place | None:
    """Find the column, or else the level of the index, that an `argument` names; None for None."""
    if label is None:
        return None
    if not pd.api.types.is_scalar(label):
        raise TypeError(
            f"{argument} must be the name of a column. Put the values in the frame, "
            "or join several columns into one."
        )
    if not isinstance(X, pd.DataFrame):
        raise ValueError(f"{argument}={label!r} names a column, so the table must be a DataFrame.")
    for is_index, labels in (False, X.columns), (True, X.index.names):
        if str(label) in (names := [_text(each) for each in labels]):
            return Place(is_index, names.index(str(label)), str(label))
    raise ValueError(
        f"{argument}={label!r} is neither a column nor a level of the index. The columns are "
        f"{frames.listing(X.columns.tolist())}."
    )


def check_distinct(time: Place | None, groups: Place | None) -> None:
    """Refuse one column as both."""
    if time and time == groups:
        raise ValueError(f"{time.name!r} cannot be both the times and the groups.")


def _text(label: Any) -> str | None:
    return None if label is None else str(label)
