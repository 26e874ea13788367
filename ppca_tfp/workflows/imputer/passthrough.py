"""Frames in which some columns hold text, categories or dates, which are carried along."""

from numbers import Number

import numpy as np
import pandas as pd

from ppca_tfp.base import frames
from ppca_tfp.typing import Array, Mask, TableLike


def numeric_columns(frame: pd.DataFrame) -> Mask:
    """Mark the columns to be modelled.

    A column of objects counts if any of them is a number, so that a stray word among numbers is
    reported and does not silently leave the column unfilled.
    """

    def is_numeric(position: int, dtype: np.dtype) -> bool:
        if not pd.api.types.is_object_dtype(dtype):
            return dtype.kind in "fiubc"
        cells = frame.iloc[:, position].dropna()
        return cells.empty or any(isinstance(cell, Number | np.bool_) for cell in cells)

    return np.array([is_numeric(*each) for each in enumerate(frame.dtypes)], dtype=bool)


def merged(X: TableLike, is_numeric: Mask, cells: Array, is_changed: Mask) -> TableLike:
    """Return `X` with those of its numeric columns that changed taken from `cells`.

    The rest of a frame keeps its types, and so every digit of a long integer.
    """
    if not isinstance(X, pd.DataFrame):
        return cells
    if is_changed.all() and is_numeric.all():
        return frames.like(X, cells)
    table = X.copy()
    if is_changed.any():
        table.isetitem(np.flatnonzero(is_numeric)[is_changed], cells[:, is_changed])
    return table
