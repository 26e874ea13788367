"""The labels and dtypes of a frame's columns, so that new rows can take the same form."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ppca_tfp.data.labels import plain
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Mask, TableLike


@record("column_types")
class ColumnTypes(NamedTuple):
    """What a model remembers of the frame that it was fitted to, for each of D columns.

    labels : text, numbers, or tuples of them. Any other label stands as its text.
    dtypes : their names.
    thresholds : (D,) above which a number stands for True, in a column of booleans.
    """

    labels: list[Any]
    dtypes: list[str]
    thresholds: Array

    @classmethod
    def of(cls, frame: TableLike) -> "ColumnTypes":
        """Describe a pandas frame, or a Dask one without computing it."""
        dtypes = frame.dtypes.tolist()
        # pandas reads the name of Arrow's string type as that of its own.
        names = {own: str(own).replace("string[pyarrow]", "utf8[pyarrow]") for own in set(dtypes)}
        found, thresholds = [names[dtype] for dtype in dtypes], np.full(len(dtypes), 0.5)
        for place, dtype in enumerate(dtypes if isinstance(frame, pd.DataFrame) else []):
            if dtype.kind == "b" or found[place] == "object":
                column = frame.iloc[:, place].dropna()
                if len(column) and pd.api.types.infer_dtype(column) == "boolean":
                    found[place] = found[place] if dtype.kind == "b" else "bool"
                    thresholds[place] = _threshold(column.astype(bool).mean())
        columns = frame.columns.tolist()
        is_nested = frame.columns.nlevels > 1
        labels = [tuple(plain(label)) for label in columns] if is_nested else plain(columns)
        return cls(labels, found, thresholds)

    def of_columns(self, chosen: Mask) -> "ColumnTypes":
        """Keep some of the columns."""
        places = np.flatnonzero(chosen).tolist()
        labels, dtypes = ([own[place] for place in places] for own in (self.labels, self.dtypes))
        return ColumnTypes(labels, dtypes, self.thresholds[places])

    def frame(self, rows: TableLike, exact: Mapping[int, Mask]) -> pd.DataFrame:
        """Give rows (n, D) these labels and dtypes, rounding where those hold whole numbers.

        `exact` marks cells (n,) of some columns. A column stays as it is if those would change.
        """
        table = pd.DataFrame(rows, copy=False).set_axis(range(len(self.labels)), axis=1)
        if set(self.dtypes) != {"float64"}:
            # One column at a time would take seconds on a wide table.
            alike: dict[tuple[str, bool], list[int]] = {}
            for place, dtype in enumerate(table.dtypes.tolist()):
                alike.setdefault((self.dtypes[place], dtype.kind == "f"), []).append(place)
            parts = [
                _typed(table[at], name, self.thresholds[at]) for (name, _), at in alike.items()
            ]
            drawn, table = table, pd.concat(parts, axis=1).sort_index(axis=1)
            for place, is_exact in exact.items():
                if (
                    table[place].dtype.kind != "f"
                    and (table[place] != drawn[place])[is_exact].any()
                ):
                    table[place] = drawn[place]
        return table.set_axis(pd.Index(self.labels), axis=1)

    def cast(self, place: int, column: pd.Series) -> pd.Series:
        """Give values that are not numbers their column's dtype."""
        return _typed(column.to_frame(), self.dtypes[place], self.thresholds[[place]]).iloc[:, 0]

    def empty(self, place: int, n_rows: int) -> pd.Series:
        """Return nothing but gaps, in a column's dtype, or in its nullable form."""
        return self.cast(place, pd.Series([None] * n_rows, dtype=object))


def _threshold(share: float) -> float:
    """Return where a Gaussian with the moments of a 0/1 column leaves that column's share above.

    It lies between 0 and 1, so it also suits a model that draws only those two values.
    """
    return share - np.sqrt(share * (1 - share)) * ndtri(share) if 0 < share < 1 else 0.5


def _typed(columns: pd.DataFrame, name: str, thresholds: Array) -> pd.DataFrame:
    try:
        dtype = pd.api.types.pandas_dtype(name)
    except (TypeError, NotImplementedError):
        return columns  # Such as Arrow's decimals, which pandas cannot build from their name.
    if isinstance(dtype, np.dtype) and dtype.kind in "iub" and columns.isna().any(axis=None):
        dtype = pd.array(np.empty(0, dtype)).dtype  # The nullable one.
    if columns.dtypes.iloc[0].kind != "f":
        return columns if name == "category" else columns.astype(dtype)
    if dtype.kind == "b":
        return (columns > thresholds).astype(dtype).mask(columns.isna())
    if dtype.kind in "iu":
        span = np.iinfo(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)))
        highest = span.max if span.bits < 64 else np.nextafter(float(span.max), 0)
        return columns.round().clip(float(span.min), highest).astype(dtype)
    return columns.astype(dtype) if dtype.kind == "f" else columns
