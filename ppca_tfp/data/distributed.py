"""Dask arrays and frames: fits by map and reduce, and answers that stay lazy."""

import copy
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.base import get_scheduler
from sklearn import config_context, get_config

from ppca_tfp.data import frames
from ppca_tfp.data.measured import Measured
from ppca_tfp.data.rows import Block, Rows
from ppca_tfp.linalg.heap import scratch_space
from ppca_tfp.linalg.threads import Sums, add_up
from ppca_tfp.typing import Array, Indices, TableLike

# How many partitions' statistics one task adds, so that the client receives only their sum.
_FAN_IN = 16


class DaskRows(Rows):
    """A table whose `cells` are a list of lazy float64 partitions, each of whole rows."""

    def __init__(self, cells: list[Any], columns: Any, shapes: list[tuple[int, int]]) -> None:
        super().__init__(cells, columns)
        self._starts = np.cumsum([0, *(n_rows for n_rows, _ in shapes)])
        self._n_columns = shapes[0][1]

    @classmethod
    def of(cls, X: Any) -> "DaskRows":
        """Validate a Dask array or frame. On a cluster, its workers then hold the rows."""
        is_array = isinstance(X, da.Array)
        parts = np.ravel(_whole_rows(X).to_delayed()) if is_array else X.to_delayed()
        cells = [dask.delayed(_checked)(part, number) for number, part in enumerate(parts)]
        # Workers spill what they cannot hold, but a local scheduler would fill the memory.
        if hasattr(get_scheduler(collections=cells), "__self__"):
            cells = list(dask.persist(*cells))
        shapes = dask.compute(*(dask.delayed(np.shape)(part) for part in cells))
        filled = [index for index, shape in enumerate(shapes) if shape[0]] or [0]
        columns = getattr(X, "columns", None)
        return cls([cells[i] for i in filled], columns, [shapes[i] for i in filled])

    @property
    def shape(self) -> tuple[int, int]:
        """(N, D)."""
        return int(self._starts[-1]), self._n_columns

    def _read(self, rows: slice | Indices) -> Array:
        wanted = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        homes = np.searchsorted(self._starts, wanted, side="right") - 1
        tasks = {
            home: dask.delayed(np.take)(
                self.cells[home], wanted[homes == home] - self._starts[home], 0
            )
            for home in np.unique(homes).tolist()
        }
        gathered = np.empty((len(wanted), self._n_columns))
        for home, part in dask.compute(tasks)[0].items():
            gathered[homes == home] = part
        return gathered

    def lookup(self, rows: Indices, columns: Indices) -> Array:
        """Return the cells (rows[i], columns[i]), with NaN for gaps."""
        distinct, places = np.unique(rows, return_inverse=True)
        return self[distinct][places, columns]

    def slices(self, width: int) -> list[slice]:
        """Fetch a partition at a time, if the rows must come to this process."""
        return [slice(*bounds) for bounds in zip(self._starts, self._starts[1:], strict=False)]

    def total(
        self, statistic: Callable[[Block], Sums], centre: Array, scale: Array | None, width: int
    ) -> Sums:
        """Send the statistic, with the parameters that it holds, to the rows; add the answers."""

        def of_partition(cells: Array, first: int) -> Sums:
            def of_block(block: Any) -> Sums:
                ids = slice(first + block.ids.start, first + block.ids.stop)
                return statistic(block._replace(ids=ids))

            with scratch_space():
                return Rows(cells).total(of_block, centre, scale, width)

        task = dask.delayed(of_partition, traverse=False)
        terms = list(map(task, self.cells, self._starts.tolist()))
        while len(terms) > 1:
            groups = (terms[first : first + _FAN_IN] for first in range(0, len(terms), _FAN_IN))
            terms = [dask.delayed(add_up)(group) for group in groups]
        return terms[0].compute(optimize_graph=False)


def map_rows(model: Any, method: str, X: Any) -> Any:
    """Return `model.method(X)` as a lazy collection, computed a partition at a time."""
    # The copy keeps a later refit from changing an answer that is still pending.
    call, output = getattr(copy.copy(model), method), get_config()["transform_output"]

    def answer(part: TableLike) -> Any:
        # scikit-learn's settings belong to a thread, and Dask has no place for Polars frames.
        with config_context(transform_output=output), scratch_space():
            found = call(part)
        return found if isinstance(found, pd.DataFrame) else np.asarray(found)

    # A made-up row need not hold a discrete column's levels.
    return map_partitions(answer, X, n_examples=0 if getattr(model, "_coding_", None) else 1)


def map_partitions(answer: Callable[[TableLike], Any], X: Any, n_examples: int = 1) -> Any:
    """Apply a function of rows, which gives an array or a frame, to each partition, lazily."""
    if isinstance(X, Measured):
        rebuild, (X, *parts) = X.for_partitions(), X.tables
        of_tables: Callable[..., Any] = lambda *tables: answer(rebuild(*tables))  # noqa: E731
    else:
        of_tables, parts = answer, []
    if not isinstance(X, da.Array):
        rows = slice(None if n_examples else 0)
        unknown = [part._meta_nonempty.iloc[rows] * np.nan for part in parts]
        meta = of_tables(X._meta_nonempty.iloc[rows], *unknown)[:0]
        return X.map_partitions(of_tables, *parts, meta=meta)
    X = _whole_rows(X)
    shape = n_examples, X.shape[1]
    example = of_tables(np.zeros(shape), *np.full((len(parts), *shape), np.nan))
    cells = da.map_blocks(
        lambda *tables: np.asarray(of_tables(*tables)),
        X,
        *parts,
        chunks=(X.chunks[0], *example.shape[1:]),
        drop_axis=1 if example.ndim == 1 else None,
        meta=np.asarray(example)[:0],
    )
    is_frame = isinstance(example, pd.DataFrame)
    return cells.to_dask_dataframe(example.columns.tolist()) if is_frame else cells


def partitioned_like(X: Any, part: Any, name: str) -> Any:
    """Return a table that goes with the Dask table `X`, cut into the same partitions."""
    if isinstance(X, da.Array) and isinstance(part, da.Array | np.ndarray):
        if part.shape != X.shape:
            raise ValueError(f"{name} must have the shape of X, {X.shape}; got {part.shape}.")
        return da.asarray(part).rechunk(_whole_rows(X).chunks)
    if type(part) is not type(X) or part.npartitions != X.npartitions:
        raise ValueError(f"A table of {name} must be a Dask collection with the partitions of X.")
    return part


def _whole_rows(X: Any) -> Any:
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D table with one observation a row; got shape {X.shape}.")
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def _checked(part: np.ndarray | pd.DataFrame, number: int) -> Array:
    try:
        return np.ascontiguousarray(frames.as_array(part))
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from None
