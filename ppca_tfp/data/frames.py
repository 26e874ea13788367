"""Users' tables in, as float64 arrays with NaN in the gaps, and answers out in their own form."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppca_tfp.data.rows import Rows, shows_gaps_early
from ppca_tfp.linalg.threads import map_items, row_slices
from ppca_tfp.typing import Array, TableLike

# Sums of squares, and their reciprocals, must stay within double precision.
LARGEST_VALUE = 1e100
LIMIT_SIGNS = ("<", ">", "≤", "≥")

_MOST_NAMES_LISTED = 8


class NotANumberError(ValueError, TypeError):
    """A cell holds something other than a number or a gap."""


def as_array(X: TableLike) -> Array:
    """Return a table as (N, D) float64 with NaN in the gaps. It may share memory with `X`."""
    if sparse.issparse(X):
        raise TypeError(
            "A sparse matrix is ambiguous: its unstored cells may be zeros or gaps. Pass "
            "ppca_tfp.observed(X) if they are gaps, or X.toarray() if they are zeros."
        )
    if isinstance(X, Rows):
        return X[:]
    if is_dask(X):
        raise TypeError(
            "This needs the table in memory. Pass X.compute(), or a sample of its rows."
        )
    data = _from_frame(X) if isinstance(X, pd.DataFrame) else _from_array(X)
    if data.shape[1] == 0:
        raise ValueError(
            f"The table has 0 feature(s) (shape={data.shape}) while a minimum of 1 is required."
        )
    check_finite(X, data)
    return data


def is_dask(X: TableLike) -> bool:
    """Tell whether a table is a Dask array or frame, without importing Dask."""
    return type(X).__module__.startswith(("dask.", "dask_expr."))


def like(X: TableLike, cells: Array) -> TableLike:
    """Give `cells` (N, D) the index and columns of `X`, if that is a DataFrame."""
    if isinstance(X, pd.DataFrame):
        return pd.DataFrame(cells, index=X.index, columns=X.columns, copy=False)
    return cells


def column_names(X: TableLike) -> list[str] | None:
    """Return a table's column labels as text, or None if it has none."""
    labels = getattr(X, "columns", None)
    return [str(label) for label in labels.tolist()] if isinstance(labels, pd.Index) else None


def column_places(argument: str, key: Any, labels: Sequence[Any], n_columns: int) -> list[int]:
    """Return the positions of the columns that an `argument` means by a label, or else a position.

    `labels` is empty for a table that has none. A model remembers labels as text, so 1 matches "1".
    """
    if places := [at for at, label in enumerate(labels) if str(label) == str(key) or label == key]:
        return places
    # A config file can only write a position as text.
    position = int(key) if isinstance(key, str) and key.isdecimal() and not labels else key
    if isinstance(position, Integral) and -n_columns <= int(position) < n_columns:
        return [int(position) % n_columns]
    known = listing(labels) if labels else f"numbered from 0 to {n_columns - 1}"
    raise ValueError(f"{argument} names column {key!r}, but the columns are {known}.")


def check_same_columns(fitted: Sequence[str], given: Sequence[str]) -> None:
    """Require the columns that the model was fitted on, in the same order."""
    if list(fitted) == list(given):
        return
    known, present = set(fitted), set(given)
    faults = {
        "not seen in fit": [name for name in given if name not in known],
        "absent now": [name for name in fitted if name not in present],
    }
    if known == present:
        faults["in another order"] = [a for a, b in zip(given, fitted, strict=False) if a != b]
    details = "; ".join(f"{fault}: {listing(names)}" for fault, names in faults.items() if names)
    raise ValueError(f"The columns differ from those in fit ({details or 'some are repeated'}).")


def listing(names: Sequence[object]) -> str:
    """Quote the first few names for a message."""
    shown = ", ".join(map(repr, names[:_MOST_NAMES_LISTED]))
    hidden = len(names) - _MOST_NAMES_LISTED
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown


def _from_frame(frame: pd.DataFrame) -> Array:
    if all(dtype.kind in "fiub" for dtype in set(frame.dtypes.tolist())):
        return frame.to_numpy(np.float64, na_value=np.nan)
    return _from_objects(frame, frame.to_numpy(object))


def _from_array(X: TableLike) -> Array:
    if isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X)):
        X = np.ma.stack(X)
    cells = np.asarray(X)
    if cells.ndim != 2:
        raise ValueError(
            f"Expected a 2D table with one observation a row; got shape {cells.shape}. Reshape "
            "your data: X.reshape(1, -1) is one row, and X.reshape(-1, 1) is one column."
        )
    if cells.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if cells.dtype.kind in "mM":
        raise NotANumberError(f"The table holds {cells.dtype} values, not numbers.")
    hidden = np.ma.getmask(X) if np.ma.isMaskedArray(X) else None
    if hidden is not None:
        cells = np.where(hidden, np.nan, cells)
    if cells.dtype.kind in "fiub":
        return cells.astype(np.float64, copy=False)
    return _from_objects(X, cells.astype(object))


def _from_objects(X: TableLike, cells: Any) -> Array:
    cells = np.where(pd.isna(cells), np.nan, cells)
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        for (row, column), cell in np.ndenumerate(cells):
            try:
                float(cell)
            except (TypeError, ValueError) as error:
                advice = "Set it to NaN if it marks a gap, or leave the column out."
                if isinstance(X, pd.DataFrame):
                    advice += " If it is a level, name the column in Imputer(categorical=...)."
                if isinstance(cell, str) and cell.lstrip().startswith(LIMIT_SIGNS):
                    advice = (
                        "If it is a limit, read the file with ppca_tfp.read_table, or set the cell "
                        "to NaN and give the limit to ppca_tfp.measured."
                    )
                raise NotANumberError(
                    f"{cell_name(X, row, column)} holds {cell!r}, which is not a number "
                    f"({error}). {advice}"
                ) from None
        raise


def check_finite(X: TableLike, data: np.ndarray) -> None:
    """Refuse infinity, or a number too large to square, in the cells `data` of the table `X`."""
    if _has_modest_squares(data):
        return

    def check(rows: slice) -> None:
        part = data[rows]
        largest = np.fmax(
            np.fmax.reduce(part, None), -float(np.fmin.reduce(part, None)), dtype=float
        )
        if largest > LARGEST_VALUE:
            row, column = np.argwhere(np.abs(part, dtype=float) > LARGEST_VALUE)[0]
            raise beyond_limit(X, rows.start + row, column, part[row, column])

    map_items(check, row_slices(0, *data.shape))


def _has_modest_squares(data: np.ndarray) -> bool:
    """Clear a complete array of floats by one dot product, which is quicker than its extremes."""
    if data.dtype != np.float64 or not data.flags.forc or shows_gaps_early(data):
        return False
    cells = data.ravel("K")
    parts = row_slices(0, len(cells), 1)
    return sum(map_items(lambda part: np.vdot(cells[part], cells[part]), parts)) < LARGEST_VALUE


def beyond_limit(X: TableLike, row: int, column: int, value: float) -> ValueError:
    """Return the error for a cell that is infinite or too large."""
    fault = "infinity" if np.isinf(value) else f"{value:g}, beyond the limit of {LARGEST_VALUE}"
    return ValueError(
        f"{cell_name(X, row, column)} holds {fault}. Set it to NaN to treat it as a gap."
    )


def empty_columns(names: Sequence[object]) -> ValueError:
    """Return the error for columns that hold nothing but gaps."""
    return ValueError(
        f"Every cell is missing in column {listing(names)}, so nothing can be learned about it. "
        "Leave it out of the table."
    )


def cell_name(X: TableLike, row: int, column: int) -> str:
    """Begin a message about one cell."""
    if isinstance(X, pd.DataFrame):
        row, column = X.index[row : row + 1].tolist()[0], X.columns.tolist()[column]
        return f"The cell in row {row!r}, column {column!r}"
    return f"The cell in row {row}, column {column}"
