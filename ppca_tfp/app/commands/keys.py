"""A file's times and groups, which reach a model as the index of its table."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ppca_tfp.data.frames import listing
from ppca_tfp.data.kinds import DATE, ID
from ppca_tfp.data.measured import Measured, plain_table
from ppca_tfp.io import Sheet, read_times
from ppca_tfp.io.choices import in_order
from ppca_tfp.io.levels import Levels
from ppca_tfp.typing import TableLike

#: The value of --time or --groups that turns it off.
NONE = "none"


@dataclass(frozen=True)
class Keys:
    """The columns that give the times together, any layout of theirs, and those of labels."""

    time: Sequence[str] = ()
    date_format: Sequence[str] = ()
    groups: Sequence[str] = ()

    @classmethod
    def saved(cls, options: dict[str, list[str]]) -> Self | None:
        """Take what a fit kept out of its reading options; None if it was not fitted here."""
        found = {name: options.pop(name) for name in vars(cls()) if name in options}
        return cls(**found) if found else None

    @classmethod
    def of(cls, sheet: Sheet, time: str | None, groups: str | None, layout: str | None) -> Self:
        """Follow --time and --groups. By default take a date, or a date and a time, and any IDs."""
        names, layouts = sheet.cells.column_names, [layout] if layout else []
        labels = [] if groups in (None, NONE) else in_order(names, groups)
        if len(labels) > 1:
            raise ValueError(f"--groups takes one column; got {listing(labels)}.")
        if groups is None:
            ids = (name for name, why in sheet.passed.items() if why == ID)
            labels = [name for name in ids if len(sheet.cells[name].unique()) < len(sheet.cells)]
        if time is not None:
            return cls([] if time == NONE else in_order(names, time), layouts, labels)
        dates = [name for name, why in sheet.passed.items() if why == DATE]
        try:
            if dates:
                read_times(sheet, dates, layout)
        except ValueError as error:
            advice = " Or name the columns to follow with --time." * bool(dates[1:])
            warnings.warn(f"The dates are not used. {error}{advice}", stacklevel=1)
            dates = []
        return cls(dates, layouts, labels)

    @property
    def options(self) -> dict[str, list[str]]:
        """What a fit keeps of them."""
        return {name: list(names) for name, names in vars(self).items()}

    def indexed(self, table: TableLike, sheet: Sheet, levels: Levels) -> TableLike:
        """Return a sheet's table with the times, and then the labels, as its index."""
        if not {*self.time, *self.groups} <= {*sheet.cells.column_names}:
            return table  # A saved model will say if it misses them.
        keys = [self._times(sheet, levels)] if self.time else []
        keys += [levels.column(sheet, name).rename(name) for name in self.groups]
        return _with_table(table, plain_table(table).set_index(keys)) if keys else table

    def _times(self, sheet: Sheet, levels: Levels) -> pd.Series:
        try:
            return read_times(sheet, self.time, *self.date_format).rename(self.name)
        except ValueError as error:
            if self.time[1:] or self.date_format:
                raise
            cells = levels.column(sheet, self.name)
            numbers = pd.to_numeric(cells, errors="coerce")
            if numbers.count() < cells.count():
                raise error from None
            return numbers.rename(self.name)

    @property
    def name(self) -> str:
        """That of the times' level."""
        return " and ".join(self.time)

    def arguments(
        self, table: TableLike, time: str | None, groups: str | None
    ) -> Mapping[str, Any]:
        """Return the model's arguments for --time and --groups, given the `indexed` table."""
        found: dict[str, Any] = {}
        is_dated = isinstance(table.index.get_level_values(0), pd.DatetimeIndex)
        if time is not None and not is_dated:
            found["time"] = None if time == NONE else self.name
        if groups is not None:
            found["groups"] = None if groups == NONE else self.groups[0]
        return found


def with_key_columns(table: TableLike, model: Any, sheet: Sheet, levels: Levels) -> TableLike:
    """Supply the columns of dates or IDs that an Imputer which was fitted in Python follows."""
    if not (layout := getattr(model, "_layout_", None)):
        return table
    frame = plain_table(table)
    for place in (place for place in layout if place and not place.is_index):
        if place.name not in model.report_.index:
            values: Any = np.nan
            if place.name in sheet.cells.column_names:
                is_dated = place is layout.time and model._context_.clock.kind != "numbers"
                values = (
                    read_times(sheet, [place.name])
                    if is_dated
                    else levels.column(sheet, place.name)
                )
            frame = frame.assign(**{place.name: values})
    return _with_table(table, frame)


def _with_table(table: TableLike, frame: pd.DataFrame) -> TableLike:
    return replace(table, table=frame) if isinstance(table, Measured) else frame
