"""What is known of a table's cells beyond their values, and the table that a model is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.data.frames import listing
from ppca_tfp.data.measured import Measured, measured
from ppca_tfp.typing import Array, TableLike


@dataclass(frozen=True)
class Qualifiers:
    """Limits and errors for a table's N rows, in its own units. Columns are matched by name.

    below, above : (N, any), the limits of gaps, and NaN elsewhere; None if there are none.
    errors : (N, any), the standard errors of observed cells; None if there are none.
    log : the columns that are modelled by their natural logarithms.
    options : the reading options under which another file means the same, for a model to keep.
    """

    below: pd.DataFrame | None = None
    above: pd.DataFrame | None = None
    errors: pd.DataFrame | None = None
    log: Sequence[str] = ()
    options: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, X: Measured, table: pd.DataFrame) -> "Qualifiers":
        """Take those of a measured table, under the names of `table`, which has its cells."""
        gaps = table.isna().to_numpy()
        parts = (X.below, gaps), (X.above, gaps), (X.errors, ~gaps)
        below, above, errors = (
            None if part is None else used_columns(np.where(cells, part, np.nan), table)
            for part, cells in parts
        )
        return cls(below, above, errors)

    @property
    def notes(self) -> list[str]:
        """What a model will be told, in sentences for the user."""
        notes = [
            f"{part.count().sum():,} gap(s) lie {side} a limit, in {listing(list(part))}."
            for side, part in (("below", self.below), ("above", self.above))
            if part is not None
        ]
        if self.errors is not None:
            notes.append(f"Took standard errors for {listing(list(self.errors))}.")
        return notes + [f"Modelling the logarithms of {listing(self.log)}."] * bool(self.log)

    def modelled(self, table: pd.DataFrame) -> TableLike:
        """Return columns (N, D) as a model takes them: measured, if any has a limit or an error."""
        below, above, errors = (_of(part, table) for part in (self.below, self.above, self.errors))
        if (is_log := table.columns.isin(self.log)).any():
            values = table.to_numpy(np.float64)
            errors = None if errors is None else errors / np.where(is_log, values, 1)
            logs, below, above = (_log(part, is_log) for part in (values, below, above))
            if below is not None:  # Or a model might take positive logarithms for amounts.
                above = np.full(below.shape, np.nan) if above is None else above
                above = np.where(is_log & np.isnan(above), -np.inf, above)
            table = pd.DataFrame(logs, table.index, table.columns)
        return table if below is above is errors is None else measured(table, below, above, errors)

    def restored(self, answer: pd.DataFrame) -> pd.DataFrame:
        """Return a model's cells (N, D) in the table's own units."""
        if not (is_log := answer.columns.isin(self.log)).any():
            return answer
        cells = answer.to_numpy(np.float64, copy=True)
        np.exp(cells, out=cells, where=is_log)
        return pd.DataFrame(cells.clip(*self.bounds(answer)), answer.index, answer.columns)

    def spelled_out(self, table: pd.DataFrame, rows: Any, decimal: str) -> pd.DataFrame:
        """Return `table`, which holds these `rows`, with text such as <0.5 in its limited gaps."""
        table = table.copy()
        for sign, part in (("<", self.below), (">", self.above)):
            if part is None:
                continue
            for name in part.columns.intersection(table.columns):
                limits = part[name].to_numpy()[rows]
                if (is_shown := table[name].isna().to_numpy() & ~np.isnan(limits)).any():
                    text = table[name].astype("string").mask(is_shown, sign + limits.astype(str))
                    table[name] = text.str.replace(".", decimal)
        return table

    def free_gaps(self, table: pd.DataFrame) -> pd.DataFrame:
        """Mark the gaps of these columns (N, D) that have no limit."""
        low, high = self.bounds(table)
        return table.isna() & np.isinf(low) & np.isinf(high)

    def bounds(self, table: pd.DataFrame) -> tuple[Array, Array]:
        """Return the least and greatest value, (N, D), that each cell of these columns may take."""
        ends = (_of(self.above, table), -np.inf), (_of(self.below, table), np.inf)
        low, high = (none if part is None else np.nan_to_num(part, nan=none) for part, none in ends)
        return np.broadcast_to(low, table.shape), np.broadcast_to(high, table.shape)


def used_columns(cells: Array, table: pd.DataFrame) -> pd.DataFrame | None:
    """Name cells (N, D) as `table` does, and keep the columns that hold any number."""
    is_used = ~np.isnan(cells).all(axis=0)
    return (
        pd.DataFrame(cells[:, is_used], columns=table.columns[is_used]) if is_used.any() else None
    )


def _of(part: pd.DataFrame | None, table: pd.DataFrame) -> Array | None:
    if part is None or not part.columns.isin(table.columns).any():
        return None
    return part.reindex(columns=table.columns).to_numpy(np.float64)


def _log(cells: Array | None, is_log: np.ndarray) -> Array | None:
    """Take logarithms in some columns. A lower limit of 0 says nothing of them, and goes."""
    if cells is None:
        return None
    return np.log(cells, out=np.where(is_log, np.nan, cells), where=is_log & (cells > 0))
