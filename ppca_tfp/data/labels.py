"""Columns of text or categories, as numbers and back."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppca_tfp.records import record
from ppca_tfp.typing import Array


@record("labels")
class Labels(NamedTuple):
    """The levels of one column. A cell's code is the position of its level.

    names : each is text, a number or a boolean. Any other level, such as an interval of `pd.cut`,
        stands as its text, so that a model file can hold it.
    kind : "text", "category" or "ordered".
    """

    names: list[Any]
    kind: str

    @classmethod
    def of(cls, column: pd.Series) -> "Labels":
        """Take a column's categories, or else its distinct cells, sorted."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            kind = "ordered" if column.dtype.ordered else "category"
            return cls(plain(column.dtype.categories), kind)
        names = set(plain(column.dropna().unique()))
        return cls(sorted(names, key=lambda name: (isinstance(name, str), name)), "text")

    def codes(self, column: pd.Series) -> Array:
        """Return each cell's code (N,): NaN for a gap, and -1 for a level that is not listed."""
        places, distinct = pd.factorize(column)
        known = {name: code for code, name in enumerate(self.names)}
        return np.array([known.get(name, -1) for name in plain(distinct)] + [np.nan])[places]

    def column(self, codes: Array, like: pd.Series | None = None) -> pd.Series:
        """Return the levels with these codes, in the type of the column `like` if it can hold them.

        A cell of `like` stays as it is where its code is -1.
        """
        names, places = self.names, np.nan_to_num(codes, nan=-1).astype(np.intp)
        cells = np.array([*names, np.nan], object)[places]
        if like is None:
            dtype = pd.CategoricalDtype(names, self.kind == "ordered")
            return (
                pd.Series(cells).infer_objects()
                if self.kind == "text"
                else pd.Series(cells, dtype=dtype)
            )
        dtype = like.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            own = dict(zip(plain(dtype.categories), dtype.categories, strict=True))
            cells = np.array([*(own.get(name, name) for name in names), np.nan], object)[places]
            if lacking := [name for name in names if name not in own]:
                is_within = len(own) + len(lacking) == len(names)
                every = [own.get(n, n) for n in names] if is_within else [*own.values(), *lacking]
                dtype = pd.CategoricalDtype(every, dtype.ordered)
        elif dtype.kind not in "OU" or not all(isinstance(name, str) for name in names):
            dtype = object  # pandas reads a column of nothing but gaps as floats.
        cells[codes == -1] = like.to_numpy(object)[codes == -1]
        return pd.Series(cells, like.index, dtype)


def plain(levels: Any) -> list[Any]:
    """Return levels as a model file can hold them: text, numbers and booleans."""
    levels = (level.item() if isinstance(level, np.generic) else level for level in levels)
    return [level if isinstance(level, str | int | float) else str(level) for level in levels]
