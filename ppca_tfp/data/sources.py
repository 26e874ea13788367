"""Tables that are not plain arrays in memory: observed cells, memory maps and Dask collections."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from ppca_tfp.arguments import check_count
from ppca_tfp.data import frames
from ppca_tfp.data.rows import Rows
from ppca_tfp.data.sparse import ObservedCells
from ppca_tfp.typing import Array, Indices, TableLike


def observed(
    rows: Any,
    columns: ArrayLike | None = None,
    values: ArrayLike | None = None,
    *,
    shape: tuple[int, int] | None = None,
) -> ObservedCells:
    """Declare a table of which only some cells are known; all the others are gaps.

    Pass a SciPy sparse matrix, whose stored cells (zeros included) are the known ones, or the
    cells' `rows`, `columns` and `values`, with the table's `shape`. A NaN value is a gap.
    """
    if sparse.issparse(rows) and rows.ndim == 2 and columns is values is shape is None:
        if rows.format in ("dia", "bsr"):
            raise TypeError(
                f"A {rows.format} matrix pads itself with zeros, so its stored cells need not "
                "be the known ones. Pass a COO, CSR or CSC matrix."
            )
        stored = rows.tocoo()
        rows, columns, values, shape = stored.row, stored.col, stored.data, stored.shape
    if columns is None or values is None or shape is None or len(shape) != 2:
        raise TypeError("Pass one sparse matrix, or rows, columns, values and shape=(N, D).")
    shape = check_count("shape[0]", shape[0], 0), check_count("shape[1]", shape[1], 1)
    rows, columns = check_cells(rows, columns, shape)
    values = np.ma.asarray(values)
    if values.shape != rows.shape or values.dtype.kind not in "fiub":
        raise ValueError(
            f"values must be {len(rows):,} numbers; got {values.shape} {values.dtype}."
        )
    values = np.ma.filled(values.astype(np.float64, copy=False), np.nan)
    if (is_huge := np.abs(values) > frames.LARGEST_VALUE).any():
        first = is_huge.argmax()
        raise frames.beyond_limit(None, rows[first], columns[first], values[first])
    cells = sparse.csr_array((values, (rows, columns)), shape)
    if cells.nnz < len(values):
        places, counts = np.unique(np.column_stack([rows, columns]), axis=0, return_counts=True)
        row, column = places[counts.argmax()]
        raise ValueError(
            f"The cell in row {row}, column {column} is given {counts.max()} times. Keep one "
            "value a cell, such as their mean."
        )
    is_known = ~np.isnan(cells.data)
    return ObservedCells(cells) if is_known.all() else ObservedCells(cells).keeping(is_known)


def check_cells(
    rows: ArrayLike, columns: ArrayLike, shape: tuple[int, ...]
) -> tuple[Indices, Indices]:
    """Return the positions of some cells of a table, which must lie within its shape."""
    row_numbers, column_numbers = np.asarray(rows), np.asarray(columns)
    if row_numbers.ndim != 1 or row_numbers.shape != column_numbers.shape:
        raise ValueError(
            f"rows and columns must be lists of one length; got shapes {row_numbers.shape} and "
            f"{column_numbers.shape}."
        )
    if len(row_numbers) == 0:
        return np.empty(0, np.intp), np.empty(0, np.intp)
    for name, numbers, size in (
        ("rows", row_numbers, shape[0]),
        ("columns", column_numbers, shape[1]),
    ):
        if numbers.dtype.kind not in "iu":
            raise ValueError(f"{name} must be whole-number positions; got {numbers.dtype} values.")
        for extreme in numbers.min(), numbers.max():
            check_count(f"Each of {name}", extreme.item(), 0, size - 1)
    return row_numbers, column_numbers


def named(cells: Any, column_names: Sequence[str]) -> Rows:
    """Give a memory map's columns the names that a model should remember."""
    frames.check_finite(None, cells)
    return Rows(cells, pd.Index(column_names))


def as_source(X: TableLike) -> Array | Rows:
    """Return a table in a form that can be read by blocks, without loading or densifying it."""
    if isinstance(X, Rows):
        return X
    if frames.is_dask(X):
        from ppca_tfp.data.distributed import DaskRows

        return DaskRows.of(X)
    if isinstance(X, np.memmap) and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        frames.check_finite(X, X)
        return Rows(X)
    return frames.as_array(X)
