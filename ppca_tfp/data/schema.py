"""What each column of a fitted table is, and the way from a user's table to numbers and back."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppca_tfp.data import frames, kinds
from ppca_tfp.data.column_types import ColumnTypes
from ppca_tfp.data.measured import Measured, plain_table
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Mask, TableLike

_MOST_STRAY_WORDS = 5


@record("schema")
class Schema(NamedTuple):
    """The columns that a model was fitted to.

    names : their labels as text, or None if the table had none.
    is_numeric : (D,) whether each is modelled. The rest, such as IDs, are carried along.
    underlying : the names of the values that are modelled in their place, if any is discrete.
    types : their labels and dtypes, if the table was a frame.
    """

    names: list[str] | None
    is_numeric: Mask
    underlying: list[Any] | None = None
    types: ColumnTypes | None = None

    @property
    def labels(self) -> Sequence[Any]:
        """The modelled columns' names, or else their positions."""
        if self.underlying is not None:
            return self.underlying
        places = np.flatnonzero(self.is_numeric).tolist()
        return [self.names[place] for place in places] if self.names else range(len(places))

    def numbers(self, X: TableLike) -> TableLike:
        """Require any names of `X` to be these, and return its modelled columns."""
        if self.names is not None and (given := frames.column_names(X)) is not None:
            frames.check_same_columns(self.names, given)
        if self.is_numeric.all():
            return X
        if not isinstance(plain_table(X), pd.DataFrame):
            raise ValueError(
                "This model was fitted on a DataFrame with text, category or date columns, so it "
                "needs a DataFrame with the same columns."
            )
        return of_columns(X, self.is_numeric)

    def new_table(self, rows: TableLike, held: Mapping[int, pd.Series]) -> TableLike:
        """Give new rows of the modelled columns the form of the table that was fitted.

        Values that were `held`, by their column's position in that table, are never rounded.
        """
        if self.names is None:
            return rows
        places = np.flatnonzero(self.is_numeric).tolist()
        if self.types is None:  # It was fitted to rows on disk, or comes from a file of format 1.
            return pd.DataFrame(rows).set_axis([self.names[place] for place in places], axis=1)
        exact = {own: held[d].notna().to_numpy() for own, d in enumerate(places) if d in held}
        return self.types.of_columns(self.is_numeric).frame(rows, exact)

    def merged(self, X: TableLike, cells: Array, is_changed: Mask) -> TableLike:
        """Return `X` with those of its modelled columns that changed taken from `cells`.

        The rest of a frame keeps its types, and so every digit of a long integer.
        """
        if not isinstance(X, pd.DataFrame) or (is_changed.all() and self.is_numeric.all()):
            return frames.like(X, cells)
        table = X.copy()
        if is_changed.any():
            table.isetitem(np.flatnonzero(self.is_numeric)[is_changed], cells[:, is_changed])
        return table


def of_columns(X: TableLike, chosen: Mask) -> TableLike:
    """Return some columns of a frame, which may be measured."""
    return X.of_columns(chosen) if isinstance(X, Measured) else X.iloc[:, chosen]


def kinds_of_columns(frame: pd.DataFrame) -> list[str]:
    """Name the kind of each column, as `kinds` does.

    A column of numbers with a stray word counts as numbers, so that the word is reported and does
    not silently turn them into levels. pandas reads such a column from a file as all text.
    """
    found = [kinds.NUMBER] * frame.shape[1]
    for place, (name, dtype) in enumerate(frame.dtypes.items()):
        if dtype.kind != "f" or kinds.kind_by_name(str(name)):
            column = frame.iloc[:, place]
            kind = kinds.kind_of(str(name), column)
            is_text = dtype.kind in "OU" and not isinstance(dtype, pd.CategoricalDtype)
            if kind != kinds.NUMBER and not (is_text and _are_numbers_with_strays(column.dropna())):
                found[place] = kind
    return found


def holds_words(column: pd.Series) -> bool:
    """Tell text from numbers, even if those are written as text or have a stray word among them."""
    if column.dtype.kind not in "OU":
        return False
    cells = pd.Series(column.dropna().drop_duplicates().to_numpy(object))
    if cells.empty or pd.api.types.infer_dtype(cells) != "string":
        return False
    first = cells[: 2 * _MOST_STRAY_WORDS]  # Enough to settle a long column of IDs.
    is_limit = first.str.lstrip().str.startswith(frames.LIMIT_SIGNS)
    if _count_words(first[~is_limit]) > _MOST_STRAY_WORDS:
        return True
    return _count_words(cells) > 0 and not _are_numbers_with_strays(cells)


def _count_words(cells: pd.Series) -> int:
    return int(pd.to_numeric(cells, errors="coerce").isna().sum())


def _are_numbers_with_strays(cells: pd.Series) -> bool:
    """Tell them from text, and from IDs, which are all digits or else have many different forms."""
    distinct = pd.Series(cells.astype(str).unique())
    is_word = pd.to_numeric(distinct, errors="coerce").isna()
    is_limit = distinct.astype(str).str.lstrip().str.startswith(frames.LIMIT_SIGNS)
    # Each sample may have a detection limit of its own.
    if is_limit.any() and (is_word == is_limit).all():
        return not is_word.all()
    n_words = is_word.sum()
    return 0 < n_words <= min(_MOST_STRAY_WORDS, len(distinct) / 3)
