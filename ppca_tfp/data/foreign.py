"""Polars and Arrow frames, and any other that Narwhals knows, to pandas and back."""

from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from narwhals.dependencies import is_into_dataframe, is_polars_lazyframe


class Form(NamedTuple):
    """What a frame was before it became pandas.

    library : the one that it came from.
    dtypes : for each column, its type in pandas and its own.
    """

    library: Any
    dtypes: dict[str, tuple[Any, Any]]

    def given_to(self, answer: Any) -> Any:
        """Convert the frames in an answer. Those with row labels, as reports have, stay pandas."""
        if type(answer) in (list, tuple):
            return type(answer)(map(self.given_to, answer))
        if type(answer) is dict:
            return {key: self.given_to(value) for key, value in answer.items()}
        if not (
            isinstance(answer, pd.DataFrame) and answer.index.equals(pd.RangeIndex(len(answer)))
        ):
            return answer
        cells = pa.Table.from_pandas(answer.rename(columns=str), preserve_index=False)
        frame = nw.from_arrow(cells.replace_schema_metadata(), backend=self.library)
        schema = frame.schema
        # pandas has one type where others have several, such as Polars' Categorical and Enum.
        casts = [
            nw.col(name).cast(own)
            for name, (converted, own) in self.dtypes.items()
            if name in answer and answer[name].dtype == converted and schema[name] != own
        ]
        return (frame.with_columns(casts) if casts else frame).to_native()


def to_pandas(X: Any) -> tuple[Any, Form | None]:
    """Return another library's frame as pandas, with its `Form`; anything else as it is."""
    if X is None or isinstance(X, np.ndarray | pd.DataFrame):
        return X, None  # Asking every library would take longer than some calls do.
    if is_polars_lazyframe(X):
        raise TypeError("This needs the table in memory. Pass X.collect().")
    if not is_into_dataframe(X):
        return X, None
    frame = nw.from_native(X, eager_only=True)
    cells = frame.to_arrow()
    table = pd.DataFrame({name: _column(cells[name]) for name in frame.columns}, copy=False)
    pairs = zip(table.dtypes, frame.schema.dtypes(), strict=True)
    return table, Form(frame.implementation, dict(zip(frame.columns, pairs, strict=True)))


def as_series(column: pa.ChunkedArray) -> pd.Series:
    """Convert a column. Integers with gaps stay integers, since floats would round long IDs."""
    if column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
        nullable = pd.array(column.slice(0, 0).to_numpy()).dtype
        return column.to_pandas(types_mapper={column.type: nullable}.get).rename(None)
    return column.to_pandas().rename(None)


def _column(column: pa.ChunkedArray) -> pd.Series:
    """Convert one whose answers go back, so that decimals keep their precision and scale."""
    if pa.types.is_decimal(column.type):
        return column.to_pandas(types_mapper=pd.ArrowDtype).rename(None)
    return as_series(column)
