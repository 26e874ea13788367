"""Frames in which some columns hold text, categories or dates, which are carried along."""

from numbers import Number

import numpy as np
import pandas as pd

from ppca_tfp.data import frames
from ppca_tfp.typing import Array, Mask, TableLike

_MOST_STRAY_WORDS = 5


def numeric_columns(frame: pd.DataFrame) -> Mask:
    """Mark the columns to be modelled.

    A column of numbers with a stray word counts, so that the word is reported and does not
    silently leave the column unfilled. pandas reads such a column from a file as all text.
    """

    def is_numeric(position: int, dtype: np.dtype) -> bool:
        if isinstance(dtype, pd.CategoricalDtype) or dtype.kind not in "OU":
            return dtype.kind in "fiubc"
        cells = frame.iloc[:, position].dropna()
        if pd.api.types.is_object_dtype(dtype) and (
            cells.empty or any(isinstance(cell, Number | np.bool_) for cell in cells)
        ):
            return True
        return _are_numbers_with_strays(cells)

    return np.array([is_numeric(*each) for each in enumerate(frame.dtypes)], dtype=bool)


def _are_numbers_with_strays(cells: pd.Series) -> bool:
    """Tell them from text, and from IDs, which are all digits or else have many different forms."""
    distinct = pd.Series(cells.astype(str).unique())
    n_words = pd.to_numeric(distinct, errors="coerce").isna().sum()
    return 0 < n_words <= min(_MOST_STRAY_WORDS, len(distinct) / 3)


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
