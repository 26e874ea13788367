"""Giving the columns of a completed frame the dtypes that they had with gaps."""

from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ppca_tfp.typing import Array, TableLike


def with_dtypes_of(given: TableLike, filled: TableLike) -> TableLike:
    """Return `filled`, with each float64 column in its dtype in `given` if that holds the fills.

    Floats and decimals round a fill to their precision. Integers and booleans take only fills
    that they hold exactly, since a rounded expected value would be biased.
    """
    if not (isinstance(given, pd.DataFrame) and isinstance(filled, pd.DataFrame)):
        return filled
    dtypes = given.dtypes.tolist()
    if set(dtypes) == {np.dtype(np.float64)}:
        return filled
    if set(dtypes) == {np.dtype(np.float32)} and set(filled.dtypes) == {np.dtype(np.float64)}:
        cells = filled.to_numpy()  # One column at a time would take long on a wide table.
        return filled.astype(np.float32) if _is_in_range(cells, np.float32) else filled
    pairs = zip(given.items(), filled.items(), strict=True)
    columns = [_typed(own, new) for (_, own), (_, new) in pairs]
    table = pd.concat([column.reset_index(drop=True) for column in columns], axis=1)
    return table.set_axis(filled.index).set_axis(filled.columns, axis=1)


def _typed(given: pd.Series, filled: pd.Series) -> pd.Series:
    """Put the fills in a copy of the given column, which so keeps every digit, if they fit it."""
    if filled.dtype != np.float64 or given.dtype == np.float64:
        return filled
    is_gap = given.isna().to_numpy()
    # Dask declares the dtype of no rows for all of them, so that one must hold a fraction.
    fills = _stored(given, filled.to_numpy()[is_gap] if len(given) else np.array([0.5]))
    if fills is None:
        return filled
    column = given.copy()
    if is_gap.any():
        column.iloc[is_gap] = fills
    return column


def _stored(given: pd.Series, fills: Array) -> Any:
    """Return the fills as the column would store them, or None if it cannot."""
    dtype = given.dtype
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_decimal(kind := dtype.pyarrow_dtype):
        rounded = fills.round(kind.scale)
        fits = np.abs(rounded) < 10.0 ** (kind.precision - kind.scale)
        fits &= (kind.scale > 0) | (rounded == fills)
        return pd.array(pa.array(rounded).cast(kind), dtype) if fits.all() else None
    if pd.api.types.is_object_dtype(dtype) and pd.api.types.infer_dtype(given) == "decimal":
        return [Decimal(repr(fill)) for fill in fills.tolist()]
    if dtype.kind not in "fiub" or isinstance(dtype, pd.SparseDtype):
        return None
    stored = getattr(dtype, "numpy_dtype", dtype)
    if dtype.kind == "f":
        return fills.astype(stored) if _is_in_range(fills, stored) else None
    with np.errstate(invalid="ignore"):
        whole = fills.astype(stored)
    return whole if (whole == fills).all() else None


def _is_in_range(cells: Array, dtype: Any) -> bool:
    return not (np.abs(cells) > float(np.finfo(dtype).max)).any()
