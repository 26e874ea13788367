"""Real, synthetic and unseen rows in one numeric form, in which they can be compared."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppca_tfp.data import frames, kinds
from ppca_tfp.data.dates import in_seconds
from ppca_tfp.data.labels import plain
from ppca_tfp.data.measured import plain_table
from ppca_tfp.typing import Array, Mask, TableLike

COMPARED = kinds.NUMBER, kinds.DATE, kinds.CATEGORY
#: With fewer rows, a fold of the classifier has next to nothing to learn from or to judge.
FEWEST_ROWS = 10
# Rarer levels than the commonest of these count as one, wherever columns are taken together.
_MOST_LEVELS = 50
# A trip through a text file can change a number's last digit.
_BITS = 40


class Tables(NamedTuple):
    """The columns that can be compared: numbers, dates as numbers, and categories as codes.

    cells : (N, D) for "real", "synthetic" and any "unseen", with NaN in the gaps. The codes count
        from the commonest level.
    """

    names: list[Any]
    is_category: Mask
    cells: dict[str, Array]

    def coarse(self, role: str) -> Array:
        """Return a table's cells with its rare levels merged."""
        return np.minimum(self.cells[role], np.where(self.is_category, _MOST_LEVELS, np.inf))

    def indicators(self, role: str, place: int) -> Array:
        """Return a category as a column of 0 or 1 for each level, (N, L), and NaN in its gaps."""
        highest = max(np.fmax.reduce(own[:, place], initial=0) for own in self.cells.values())
        codes = np.minimum(self.cells[role][:, [place]], _MOST_LEVELS)
        return np.where(np.isnan(codes), np.nan, codes == np.arange(min(highest, _MOST_LEVELS) + 1))


def as_frames(**tables: TableLike) -> dict[str, pd.DataFrame]:
    """Return the tables as frames. One without names takes those of the real table."""
    found: dict[str, pd.DataFrame] = {}
    for role, table in tables.items():
        frame = plain_table(table)
        if not isinstance(frame, pd.DataFrame):
            frame = pd.DataFrame(frames.as_array(frame))
        if len(frame) < FEWEST_ROWS:
            raise ValueError(f"{role} needs at least {FEWEST_ROWS} rows; got {len(frame)}.")
        if repeated := frame.columns[frame.columns.duplicated()].tolist():
            raise ValueError(f"{role} has more than one column named {frames.listing(repeated)}.")
        names = (found["real"] if found else frame).columns
        if not all(isinstance(plain_table(t), pd.DataFrame) for t in (table, tables["real"])):
            if frame.shape[1] != len(names):
                raise ValueError(f"real has {len(names)} columns, but {role} has {frame.shape[1]}.")
            frame = frame.set_axis(names, axis=1)
        found[role] = frame
    return found


def comparable(tables: dict[str, pd.DataFrame], kind_of: dict[Any, str]) -> Tables:
    """Encode the numbers, dates and categories of the real table, and the same in the others."""
    names = [n for n, kind in kind_of.items() if kind in COMPARED]
    if not names:
        raise ValueError("The tables share no numbers, dates or categories to compare.")
    for role, table in tables.items():
        if absent := [name for name in names if name not in table or table[name].isna().all()]:
            raise ValueError(
                f"{role} has no values in {frames.listing(absent)}. To compare the other columns, "
                "leave these out of real."
            )
    encoded = [
        _encoded([table[name] for table in tables.values()], kind_of[name]) for name in names
    ]
    is_category, columns = zip(*encoded, strict=True)
    cells = {role: np.column_stack([own[i] for own in columns]) for i, role in enumerate(tables)}
    return Tables(names, np.array(is_category), cells)


def identities(cells: Array) -> np.ndarray:
    """Give equal rows the same number from 0, (N,). A gap equals a gap."""
    fraction, exponent = np.frexp(cells)
    rounded = np.ldexp(np.round(np.ldexp(fraction, _BITS)), exponent - _BITS) + 0.0
    return pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(rounded), index=False))[0]


def _encoded(columns: list[pd.Series], kind: str) -> tuple[bool, list[Array]]:
    """Return whether a column is a category, and its cells in each table."""
    if kind == kinds.NUMBER:
        return False, [frames.as_array(column.to_frame())[:, 0] for column in columns]
    if kind == kinds.DATE:
        try:
            return False, [_seconds(column) for column in columns]
        except (TypeError, ValueError):
            pass  # Such as quarters or clock times, which can still be compared as labels.
    factorised = [(codes, plain(levels)) for codes, levels in map(pd.factorize, columns)]
    # A dict takes True, 1 and 1.0 for one level.
    counts: dict[Any, int] = {}
    for codes, levels in factorised:
        for level, count in zip(levels, np.bincount(codes[codes >= 0]), strict=True):
            counts[level] = counts.get(level, 0) + count
    ranks = {level: i for i, level in enumerate(sorted(counts, key=lambda each: -counts[each]))}
    return True, [np.array([*map(ranks.get, own), np.nan], float)[at] for at, own in factorised]


def _seconds(column: pd.Series) -> Array:
    is_typed = column.dtype.kind == "m" or isinstance(column.dtype, pd.PeriodDtype)
    return in_seconds(column if is_typed else pd.to_datetime(column, utc=True, format="mixed"))
