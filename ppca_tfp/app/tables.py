"""Reading a table from a file, as people save them."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.app.columns import choose_columns, flatten, parse_columns
from ppca_tfp.app.delimited import read_delimited
from ppca_tfp.app.numerals import Notation, infer_notation
from ppca_tfp.app.sheet import Grid, ReadOptions, Sheet, Style, file_kind, is_text, unique_names
from ppca_tfp.typing import Array, Mask

_CELLS_SAMPLED = 5_000
_SUMMARY_LABEL = re.compile(r"\s*((grand )?totals?|sum|mean|average)\s*:?\s*", re.IGNORECASE)
_UNREAD_FORMATS = (".xls", ".xlsb", ".ods", ".zip", ".xz", ".npz", ".json", ".sav", ".dta", ".h5")


def read_table(path: str | os.PathLike[str], **options: Any) -> pd.DataFrame:
    """Read CSV, TSV, space-aligned text (each also compressed), xlsx, Parquet or npy.

    Measurements come back as float64 with NaN in the gaps; text, IDs and dates as written. What
    is ambiguous raises a ValueError. The `options` are those of the command line (`na`, `sep`,
    `decimal`, `encoding`, `header`, `skip`, `sheet`, `columns`, `keep`, `numeric`); see
    `ReadOptions`. `read_sheet` also says which columns are which.
    """
    return read_sheet(path, ReadOptions(**options)).frame()


def read_sheet(path: str | os.PathLike[str], options: ReadOptions | None = None) -> Sheet:
    """Read a file's cells, and find the measurements among them."""
    options = options or ReadOptions()
    try:
        return interpret(_read_grid(Path(path).expanduser(), options), options)
    except (ValueError, pa.ArrowException, OSError, EOFError) as error:
        if getattr(error, "filename", None):
            raise
        raise ValueError(f"{path}: {error}") from None


def interpret(grid: Grid, options: ReadOptions) -> Sheet:
    """Name a grid's columns, drop its padding, and read its numbers."""
    if not grid.cells.num_rows or not grid.cells.num_columns:
        raise ValueError("There are no rows of data.")
    grid = _named(grid)
    if grid.line_of:
        grid = _without_blank_rows(grid, grid.line_of)
    notation = _notation(grid, options)
    parsed = parse_columns(grid.cells, notation)
    if grid.line_of:
        _refuse_totals(grid.cells, parsed.values, grid.line_of)
    passed = choose_columns(grid, parsed, options)
    names = pd.Index(grid.cells.column_names)
    is_modelled = ~names.isin(list(passed))
    values = parsed.values[is_modelled] if passed else parsed.values
    measurements = pd.DataFrame(values.T, columns=names[is_modelled], copy=False)
    style = replace(grid.style or Style(), decimal=notation.decimal)
    is_from_text = grid.style is not None
    return Sheet(grid.cells, grid.header, measurements, passed, style, grid.notes, is_from_text)


def _read_grid(path: Path, options: ReadOptions) -> Grid:
    kind = file_kind(path)[0]
    if kind in (".xlsx", ".xlsm"):
        from ppca_tfp.app.workbooks import read_workbook

        return read_workbook(path, options)
    if kind in (".parquet", ".pq"):
        from pyarrow import parquet

        with path.open("rb") as file:
            cells = parquet.ParquetFile(file).read()
        return Grid(cells, cells.column_names)
    if kind == ".npy":
        return _read_array(path)
    if kind in _UNREAD_FORMATS:
        raise ValueError(f"{kind} files are not read. Save it as CSV, xlsx, Parquet or npy.")
    return read_delimited(path, options)


def _read_array(path: Path) -> Grid:
    with path.open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.ndim != 2 or array.dtype.kind not in "fiub":
        raise ValueError(f"Expected a 2D array of numbers; got {array.dtype} {array.shape}.")
    kind = np.uint8 if array.dtype.kind == "b" else array.dtype.newbyteorder("=")
    columns = np.ascontiguousarray(array.T, kind)
    return Grid(pa.table(list(columns), names=[""] * len(columns)), None)


def _named(grid: Grid) -> Grid:
    """Give the columns unique names, without the empty, unnamed ones at either end."""
    header = grid.header or [""] * grid.cells.num_columns

    def is_used(position: int) -> bool:
        is_named = bool(header[position].strip())
        return is_named or not grid.line_of or bool(_is_filled(grid.cells[position]).any())

    positions = range(len(header))
    stop = next((position + 1 for position in reversed(positions) if is_used(position)), 0)
    # Without a header, columns go by position, so an empty first column keeps its place.
    start = next(filter(is_used, positions), 0) if grid.header else 0
    cells = grid.cells if stop - start == len(header) else grid.cells.select(positions[start:stop])
    named = cells.rename_columns(unique_names(header[start:stop]))
    named = named.replace_schema_metadata(grid.cells.schema.metadata)
    return replace(grid, cells=named, header=grid.header and header[start:stop])


def _is_filled(column: pa.ChunkedArray) -> Mask:
    if is_text(column.type):
        column = pc.if_else(pc.utf8_is_space(column), None, column)
    return column.is_valid().to_numpy()


def _without_blank_rows(grid: Grid, line_of: Callable[[int], int]) -> Grid:
    """Drop rows of bare separators, unless they may be observations with every cell missing.

    They may be if every column has gaps elsewhere, so that the table has no ID that they lack.
    """
    cells = grid.cells
    is_used, fullest = np.zeros(len(cells), bool), 0
    for position in range(cells.num_columns):
        is_filled = _is_filled(cells[position])
        is_used, fullest = is_used | is_filled, max(fullest, is_filled.sum())
        if is_used.all():
            return grid
    rows = np.flatnonzero(is_used)
    if not len(rows):
        raise ValueError("There are no rows of data.")
    n_blank = len(cells) - len(rows)
    if fullest < len(rows) <= rows[-1]:
        note = f"Took {n_blank:,} empty row(s) as observations with every cell missing."
        return replace(grid, notes=(*grid.notes, note))
    return replace(
        grid,
        cells=cells.take(rows),
        line_of=lambda row: line_of(rows[row]),
        notes=(*grid.notes, f"Left out {n_blank:,} empty row(s)."),
    )


def _notation(grid: Grid, options: ReadOptions) -> Notation:
    if options.decimal or grid.style is None:
        return Notation(options.decimal or ".", options.decimal is not None, options.na)
    cells = grid.cells.select(range(min(grid.cells.num_columns, 200)))
    n_rows = min(_CELLS_SAMPLED // cells.num_columns, len(cells))
    starts = np.linspace(0, len(cells) - n_rows // 5, 5).astype(int)
    parts = [cells] if n_rows == len(cells) else [cells.slice(at, n_rows // 5) for at in starts]
    sample = flatten([column for part in parts for column in part.columns])
    return infer_notation(sample, grid.style.separator, options.na)


def _refuse_totals(cells: pa.Table, values: Array, line_of: Callable[[int], int]) -> None:
    """Stop at a last row that is labelled as a total or mean, and is one."""
    last = len(cells) - 1
    labels = (str(cells[int(at)][last]) for at in np.flatnonzero(np.isnan(values[:, last]))[:20])
    if last > 1 and any(map(_SUMMARY_LABEL.fullmatch, labels)):
        sums = np.nansum(values[:, :last], axis=1)
        means = sums / np.maximum(np.isfinite(values[:, :last]).sum(axis=1), 1)
        if np.isclose(values[:, last], [sums, means], rtol=0.01).any():
            line = line_of(last)
            raise ValueError(
                f"Line {line} is a total or mean of the others. Leave it out with --skip {line}."
            )
